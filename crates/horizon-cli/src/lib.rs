//! The `horizon` shell, and what it shares with the Python package: one way to build a context,
//! to open files, to run a query that can be interrupted, and to word an error.

mod cluster;
mod files;
mod message;
mod progress;
mod query;
mod session;
mod shell;

pub use cluster::ClusterOptions;
pub use files::{CsvOptions, open};
pub use message::describe;
pub use progress::Progress;
pub use query::{Query, wait};
pub use session::{Session, SessionOptions, parse_size};
pub use shell::{Preview, run_shell};
