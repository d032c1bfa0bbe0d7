//! The window operator, and the rules that put it in place of `BoundedWindowAggExec`.
//!
//! Planning: `filtered` and `call` read a stock node, `rule` replaces it with `exec`, and `native`
//! and `program` choose a kernel for each function. Running: `keyer` (after `collect` and `sort`,
//! where no order is declared), `chunker`, `pipeline`, `output`.

mod accumulate;
mod call;
mod chunker;
mod collect;
mod evaluator;
mod exec;
mod filtered;
mod input;
mod keyer;
mod native;
mod output;
mod pipeline;
mod program;
mod rule;
mod run;
mod sort;

pub use call::WindowCall;
pub use exec::HorizonWindowExec;
pub(crate) use filtered::ExposeWindowFilters;
pub use input::{Reading, WindowInput};
pub(crate) use rule::{InstallWindows, ReplaceSortedWindows};
