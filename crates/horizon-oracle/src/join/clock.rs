//! Time columns. The oracle holds every time and interval as exact nanoseconds, or as the plain
//! value of an integer column.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use rand::Rng;
use rand::rngs::StdRng;

use super::pick;

const MICROSECOND: i128 = 1_000;
const MILLISECOND: i128 = 1_000_000;
const SECOND: i128 = 1_000_000_000;
const HOUR: i128 = 3_600 * SECOND;
const DAY: i128 = 24 * HOUR;

/// Each unit's length, its short spellings, and its name in an `INTERVAL`.
const UNITS: [(i128, &[&str], &str); 7] = [
    (DAY, &["d"], "days"),
    (HOUR, &["h"], "hours"),
    (60 * SECOND, &["m", "min"], "minutes"),
    (SECOND, &["s"], "seconds"),
    (MILLISECOND, &["T", "ms"], "milliseconds"),
    (MICROSECOND, &["U", "us"], "microseconds"),
    (1, &["n", "ns"], "nanoseconds"),
];

/// What one stored step of a type is worth.
pub(super) fn tick(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => match unit {
            TimeUnit::Second => SECOND,
            TimeUnit::Millisecond => MILLISECOND,
            TimeUnit::Microsecond => MICROSECOND,
            TimeUnit::Nanosecond => 1,
        },
        DataType::Date32 => DAY,
        DataType::Date64 => MILLISECOND,
        _ => 1,
    }
}

pub(super) fn time_array(
    data_type: &DataType,
    times: impl Iterator<Item = Option<i128>>,
) -> ArrayRef {
    let ticks = times.map(|time| time.map(|time| (time / tick(data_type)) as i64));
    let mut array: ArrayRef = Arc::new(ticks.collect::<Int64Array>());
    if matches!(data_type, DataType::Date32 | DataType::Time32(_)) {
        array = cast(&array, &DataType::Int32).expect("the times are small");
    }
    cast(&array, data_type).expect("integers cast to times")
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Family {
    Naive,
    Zoned,
    Date,
    TimeOfDay,
    Duration,
    Integer,
}

/// The time columns of one case. Times lie on a common grid, or one tick beside it, so that
/// matches fall on, just before and just after their targets whatever the units.
#[derive(Debug)]
pub(super) struct Clock {
    pub family: Family,
    /// The left's type, then each right's.
    pub types: Vec<DataType>,
    origin: i128,
    pub grid: i128,
    /// The data covers this many steps of the grid.
    pub span: i128,
}

impl Clock {
    pub fn draw(rng: &mut StdRng, tables: usize) -> Self {
        use Family::*;
        let family = match rng.random_bool(0.65) {
            true => pick(rng, &[Naive, Zoned]),
            false => pick(rng, &[Date, TimeOfDay, Duration, Integer]),
        };
        let mut types: Vec<_> = (0..tables).map(|_| draw_type(rng, family)).collect();
        if rng.random_bool(0.4) {
            types = vec![types[0].clone(); tables];
        }
        let coarsest = types.iter().map(tick).max().expect("there is a left");
        let grid = match family {
            Date => DAY,
            _ => coarsest * pick(rng, &[1, 1, 3]),
        };
        let span = pick(rng, &[3, 20, 200, 2_000]);
        let origin = match family {
            TimeOfDay => 12 * HOUR,
            _ if rng.random_bool(0.3) => -span / 2 * grid,
            Integer => 1_000_000,
            _ => 19_000 * DAY,
        };
        Self {
            family,
            types,
            origin,
            grid,
            span,
        }
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self.family, Family::Naive | Family::Zoned)
    }

    pub fn time(&self, rng: &mut StdRng, table: usize, step: i128) -> i128 {
        let beside = match self.family {
            Family::Date => 0,
            _ => pick(rng, &[-1, 0, 0, 0, 1]) * tick(&self.types[table]),
        };
        self.origin + step * self.grid + beside
    }

    /// The unit of `h.offset`.
    pub fn offset_unit(&self) -> i128 {
        match (self.family, tick(&self.types[0])) {
            (Family::Integer, _) | (_, 1) => 1,
            _ => MICROSECOND,
        }
    }

    /// A length of about `steps` of the grid that `h.offset` can hold.
    pub fn length(&self, rng: &mut StdRng, steps: i128) -> i128 {
        let unit = self.offset_unit();
        (steps * self.grid / unit + pick(rng, &[-1, 0, 0, 0, 1])) * unit
    }

    pub fn spell(&self, rng: &mut StdRng, length: i128) -> String {
        if self.family == Family::Integer || (length == 0 && rng.random_bool(0.5)) {
            return length.to_string();
        }
        let exact = UNITS.iter().filter(|(unit, ..)| length % unit == 0);
        let (unit, short, long) = pick(rng, &exact.take(2).collect::<Vec<_>>());
        match rng.random_range(0..6) {
            0 => format!("INTERVAL '{} {long}'", length / unit),
            1 => format!("{:+}{}", length / unit, pick(rng, short)),
            _ => format!("{}{}", length / unit, pick(rng, short)),
        }
    }
}

fn draw_type(rng: &mut StdRng, family: Family) -> DataType {
    use TimeUnit::*;
    let unit = pick(rng, &[Second, Millisecond, Microsecond, Nanosecond]);
    match family {
        Family::Naive => DataType::Timestamp(unit, None),
        Family::Zoned => {
            let zone = pick(rng, &["UTC", "+05:30", "America/New_York"]);
            DataType::Timestamp(unit, Some(zone.into()))
        }
        Family::Date => pick(rng, &[DataType::Date32, DataType::Date64]),
        Family::TimeOfDay if matches!(unit, Second | Millisecond) => DataType::Time32(unit),
        Family::TimeOfDay => DataType::Time64(unit),
        Family::Duration => DataType::Duration(unit),
        Family::Integer => pick(rng, &[DataType::Int64, DataType::Int32]),
    }
}
