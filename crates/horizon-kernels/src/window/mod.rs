//! Window functions over rows whose keys are interleaved.
//!
//! The kernels need only that each key's rows arrive in `ORDER BY` order. Rows pass through in
//! chunks of one or more batches:
//!
//! ```text
//! keys ─► LinearSearcher ─► Runs ─► Shard (one for each core) ─► Results ─► rows, in arrival order
//!         dense ids         a slice   frames and functions         scatter
//!                           per key   with state for each key
//! ```
//!
//! A key's state is plain values that it owns, so a quiet key pins no batch.

mod builtin;
mod cells;
mod floats;
mod folds;
mod frame;
mod function;
mod history;
mod order;
mod pick;
mod rank;
mod results;
mod searcher;
mod shard;
mod sliding;
mod sums;
mod walker;
mod words;

pub use builtin::{Builtin, Statistic};
pub use frame::{Distance, Frame, RangeFrame};
pub use function::{Frames, KeyStates, State, Visit, WindowFunction};
pub use order::{OrderCheck, Verdict, sort_runs};
pub use results::Results;
pub use searcher::{LinearSearcher, Runs};
pub use shard::{Call, Chunk, Evaluated, Shard};

type Result<T> = std::result::Result<T, arrow::error::ArrowError>;
