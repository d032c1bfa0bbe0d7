//! As-of matching: the sieve that drops right rows, the index of the rest, and its probe.

mod clock;
mod find;
mod frame;
mod gathered;
mod index;
mod merge;
mod prefetch;
mod prune;
mod rows;
mod scan;
mod sieve;
mod slots;
mod sort;
mod targets;
mod time_index;

pub use clock::{Clock, Comparison, left_scale, left_times, targets};
pub use gathered::{Gathered, take_unmatched};
pub use index::RightIndex;
pub use merge::merge_ordered;
pub use prune::{Gap, Need, Witnesses};
pub use rows::{KeyedRows, RightLayout, exclude_nulls};
pub use scan::{ScanCounts, ScanMode, ScanOptions};
pub use sieve::{Sieve, SieveOptions, Survivors};
pub use sort::sort_by_time;
pub use targets::Targets;
