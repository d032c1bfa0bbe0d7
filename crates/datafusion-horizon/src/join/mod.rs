//! The physical join.
//!
//! ```text
//! right ──► read, prune, sieve ──► store ──► index ──┐
//!                      ▲             └─► runs ─► slide ├──► queue ──► probe ──► pairs, or a
//! left ────────────────┴─────────────────────────────┘                        partial aggregate
//! ```
//!
//! One task, the driver, does everything left of the queue. The output partitions take morsels
//! of left rows from the queue, each with the indexes that answer them.

mod describe;
mod driver;
mod exec;
mod feed;
mod fuse;
mod job;
mod late;
mod left;
mod live;
mod memory;
mod merge;
mod metrics;
mod probe;
mod queue;
mod read;
mod runs;
mod shared;
mod sieve_exec;
mod slide;
mod spec;
mod store;
mod stream;
mod zones;

pub use exec::HorizonJoinExec;
pub(crate) use fuse::FuseAggregate;
pub(crate) use job::task_failed;
pub(crate) use shared::SharedInput;
pub use sieve_exec::HorizonSieveExec;
pub use spec::{JoinKey, JoinSpec, OutputColumn, RightSpec};
