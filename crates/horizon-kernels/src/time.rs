//! One representation for every time column: `i64` ticks in the column's own unit.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;

/// Nanoseconds in a day of 24 hours.
pub const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Nanoseconds in one tick of a temporal type, or `None` for any other type.
pub fn nanos_per_tick(data_type: &DataType) -> Option<i64> {
    use DataType::{Date32, Date64, Dictionary, Duration, Time32, Time64, Timestamp};
    match data_type {
        Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => Some(match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        }),
        Date32 => Some(NANOS_PER_DAY),
        Date64 => Some(1_000_000),
        Dictionary(_, values) => nanos_per_tick(values),
        _ => None,
    }
}

/// Nanoseconds in one unit of `h.offset` for this left time type, or `None` for an integer.
pub fn offset_nanos(left_time: &DataType) -> Option<i64> {
    nanos_per_tick(left_time).map(|nanos| nanos.min(1_000))
}

/// A temporal or integer column as ticks, without a copy where it is 64 bits wide.
pub fn ticks(column: &dyn Array) -> Result<Int64Array, ArrowError> {
    Ok(cast_exactly(column, &DataType::Int64)?
        .as_primitive()
        .clone())
}

/// The inverse of [`ticks`]. A value that the type cannot hold is an error.
pub fn from_ticks(ticks: &Int64Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    match data_type {
        DataType::Date32 | DataType::Time32(_) => {
            cast_exactly(&cast_exactly(ticks, &DataType::Int32)?, data_type)
        }
        _ => cast_exactly(ticks, data_type),
    }
}

fn cast_exactly(column: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(column, to, &options)
}

/// The least and greatest time, unless all are NULL.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
pub(crate) fn extent(times: &Int64Array) -> Option<(i64, i64)> {
    let widen = |(least, greatest): (i64, i64), time: i64| (least.min(time), greatest.max(time));
    let (least, greatest) = match times.null_count() {
        0 => times
            .values()
            .iter()
            .copied()
            .fold((i64::MAX, i64::MIN), widen),
        _ => times.iter().flatten().fold((i64::MAX, i64::MIN), widen),
    };
    (least <= greatest).then_some((least, greatest))
}

/// The first row whose time is below an earlier one, or below `floor`. NULLs are skipped.
pub fn first_descent(times: &Int64Array, floor: i64) -> Option<usize> {
    let values = times.values();
    if times.null_count() == 0 && values.first().is_none_or(|&t| t >= floor) && ascends(values) {
        return None;
    }
    let mut latest = floor;
    times
        .iter()
        .position(|time| time.is_some_and(|t| t < std::mem::replace(&mut latest, t)))
}

/// Whether no value is below the one before it.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn ascends(values: &[i64]) -> bool {
    // A block is checked without a branch, so that it vectorises.
    const BLOCK: usize = 256;
    let later = values.get(1..).unwrap_or_default();
    std::iter::zip(values.chunks(BLOCK), later.chunks(BLOCK))
        .all(|(a, b)| std::iter::zip(a, b).fold(true, |sorted, (a, b)| sorted & (a <= b)))
}
