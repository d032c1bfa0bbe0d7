//! HORIZON JOIN, ASOF JOIN and fast per-key windows for Apache DataFusion.

mod config;
mod copy;
mod dataframe;
mod join;
mod length;
mod logical;
mod session;
mod sql;

pub use config::HorizonOptions;
pub use dataframe::HorizonDataFrameExt;
pub use logical::{HorizonExtensionPlanner, Interval, MatchOptions, Offsets};
pub use session::{HorizonBuilderExt, HorizonExt};
pub use sql::{parse_sql, plan_statement, rewrite_sql};
