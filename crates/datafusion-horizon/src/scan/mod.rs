//! Reads a plan in input order: path order, then row order.
//!
//! DataFusion does not keep that order. Scans steal work, files split across partitions, and
//! memory tables are dealt out by size. So an operator takes its input apart when it executes,
//! into segments that it can read in parallel and whose order it knows.

mod chain;
mod keep_order;
mod memory;
mod parquet;
mod prepare;
mod row_group;
mod segments;
mod stream;

pub use keep_order::InputOrderExec;
pub use memory::MemoryScan;

pub(crate) use chain::{Chain, Step, has_input_order, order_is_defined, scanned_files};
pub(crate) use keep_order::{KeepInputOrder, store_in_one_partition};
pub(crate) use prepare::prepare_scans;
pub(crate) use row_group::{Part, Picker};
pub(crate) use segments::{Interest, Page, Segments};
