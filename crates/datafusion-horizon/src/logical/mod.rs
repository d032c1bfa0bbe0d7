//! The logical node of both joins: how it is built, checked, optimised and handed to the operator.

mod build;
mod clock;
mod columns;
mod filters;
mod interval;
mod lower;
mod node;
mod offsets;
mod options;
mod planner;
mod predicates;
mod prune;
mod repeats;
mod ties;
mod time_column;

pub use build::{check_depth, join};
pub use clock::cast_to_timestamp;
pub use columns::joined_schema;
pub use filters::PushFiltersPastJoins;
pub use interval::Interval;
pub use offsets::Offsets;
pub use options::MatchOptions;
pub use planner::{HorizonExtensionPlanner, HorizonQueryPlanner, has_join};
pub use predicates::compares_times;
pub use prune::PruneJoinOutput;
