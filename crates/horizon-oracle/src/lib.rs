//! Seeded random queries, and their answers worked out the slow and obvious way.
//!
//! Nothing here calls the code under test: a case registers its tables in the session it is
//! given, so the same cases check one process and a cluster.

mod join;
mod paths;
mod seeds;
mod window;

pub use join::{JoinCase, JoinProfile};
pub use paths::Paths;
pub use seeds::seeds;
pub use window::{WindowCase, WindowSource};
