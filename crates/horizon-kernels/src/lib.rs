//! The algorithms behind `datafusion-horizon`, on Arrow alone: no DataFusion and no async, so
//! they build and benchmark in seconds.

mod columns;
mod join;
mod keys;
mod parallel;
mod time;
pub mod window;

pub use columns::{
    batch_as, batch_like, cast_to, column_size, concat_column, concat_rows, copy_rows, repeat_each,
    rows_size,
};
pub use join::{
    Clock, Comparison, Gap, Gathered, KeyedRows, Need, RightIndex, RightLayout, ScanCounts,
    ScanMode, ScanOptions, Sieve, SieveOptions, Survivors, Targets, Witnesses, exclude_nulls,
    left_scale, left_times, merge_ordered, sort_by_time, take_unmatched, targets,
};
pub use keys::{KeyEncoder, NO_KEY, first_rows};
pub use parallel::Workers;
pub use time::{
    NANOS_PER_DAY, ascends, first_descent, from_ticks, nanos_per_tick, offset_nanos, ticks,
};
