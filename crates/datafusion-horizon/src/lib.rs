//! HORIZON JOIN, ASOF JOIN and fast per-key windows for Apache DataFusion.

mod config;
mod copy;
mod dataframe;
mod date_trunc;
mod join;
mod length;
mod logical;
mod scan;
mod session;
mod sql;
mod table;
mod window;

pub use config::{HorizonOptions, Scan};
pub use dataframe::HorizonDataFrameExt;
pub use horizon_kernels::{Comparison, ScanMode};
pub use join::{HorizonJoinExec, HorizonSieveExec, JoinKey, JoinSpec, OutputColumn, RightSpec};
pub use logical::{HorizonExtensionPlanner, Interval, MatchOptions, Offsets};
pub use scan::{InputOrderExec, MemoryScan};
pub use session::{HorizonBuilderExt, HorizonExt};
pub use sql::{parse_sql, plan_statement, rewrite_sql};
pub use table::TimeOrderedTable;
pub use window::{HorizonWindowExec, Reading, WindowCall, WindowInput};
