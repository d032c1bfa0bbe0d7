//! Which rows a function sees.

use arrow::array::timezone::Tz;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{DateTime, Months, Offset, TimeDelta, TimeZone};

use super::words::{Codes, NULL_FIRST, NULL_LAST, Twist};
use crate::{NANOS_PER_DAY, nanos_per_tick};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// A frame that ends before `UNBOUNDED FOLLOWING`. Both ends are inclusive and negative before the
/// current row. Without a start it begins at the key's first row.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// Distances in rows.
    Rows(Option<i64>, i64),
    /// Distances in groups of peers.
    Groups(Option<i64>, i64),
    /// Distances in the value of the one `ORDER BY` column.
    Range(RangeFrame),
}

impl Frame {
    /// Whether it starts at the key's first row.
    pub fn is_growing(&self) -> bool {
        matches!(
            self,
            Self::Rows(None, _)
                | Self::Groups(None, _)
                | Self::Range(RangeFrame { start: None, .. })
        )
    }
}

/// How far one end of a `RANGE` frame is from the current row: negative before it.
#[derive(Clone, Copy, Debug)]
pub enum Distance {
    /// In the column's own integer or decimal units.
    Units(i128),
    /// For a float column.
    Float(f64),
    /// For a temporal column.
    Interval(IntervalMonthDayNano),
}

/// A `RANGE` frame, fitted to its column.
#[derive(Clone, Debug, PartialEq)]
pub struct RangeFrame {
    pub(super) options: SortOptions,
    pub(super) start: Option<Step>,
    pub(super) end: Step,
}

impl RangeFrame {
    /// The frame, or `None` if these distances cannot be measured in such a column.
    pub fn new(
        column: &DataType,
        options: SortOptions,
        start: Option<Distance>,
        end: Distance,
    ) -> Option<Self> {
        let step = |distance, is_start| Step::new(column, options.descending, distance, is_start);
        let start = match start {
            Some(start) => Some(step(start, true)?),
            None => None,
        };
        Codes::supports(column).then_some(Self {
            options,
            start,
            end: step(end, false)?,
        })
    }
}

/// Moves a row's code to the code of one end of its frame.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Fixed(i128),
    Float {
        by: f64,
        single: bool,
        descending: bool,
    },
    Calendar(Calendar),
}

/// Whole ticks that keep the frame exact: a start rounds up and an end down.
fn round(nanos: i128, tick: i128, is_start: bool) -> i128 {
    if is_start {
        -(-nanos).div_euclid(tick)
    } else {
        nanos.div_euclid(tick)
    }
}

impl Step {
    fn new(
        column: &DataType,
        descending: bool,
        distance: Distance,
        is_start: bool,
    ) -> Option<Self> {
        Some(match distance {
            Distance::Units(units) => Self::Fixed(units),
            Distance::Float(by) => Self::Float {
                by,
                single: *column == DataType::Float32,
                descending,
            },
            Distance::Interval(by) => {
                let tick = nanos_per_tick(column)?.into();
                let zone = match column {
                    DataType::Timestamp(_, Some(zone)) => Some(zone.as_ref()),
                    _ => None,
                };
                if by.months == 0 && (by.days == 0 || zone.is_none()) {
                    let nanos = i128::from(by.days) * i128::from(NANOS_PER_DAY)
                        + i128::from(by.nanoseconds);
                    Self::Fixed(round(nanos, tick, is_start))
                } else {
                    let zone = Zone(zone.unwrap_or("+00:00").parse().ok()?);
                    Self::Calendar(Calendar {
                        by,
                        zone,
                        tick,
                        descending,
                        is_start,
                    })
                }
            }
        })
    }

    /// A NULL's frame is the other NULLs, and no distance leads from a value to a NULL.
    #[inline(always)]
    pub fn apply(&self, code: i128) -> i128 {
        match (self, i64::try_from(code)) {
            (Self::Fixed(by), Ok(_)) if i64::try_from(*by).is_ok() => code + by,
            _ => self.apply_slowly(code),
        }
    }

    #[inline(never)]
    fn apply_slowly(&self, code: i128) -> i128 {
        if code == NULL_FIRST || code == NULL_LAST {
            return code;
        }
        let moved = match self {
            Self::Fixed(by) => code.saturating_add(*by),
            Self::Float {
                by,
                single,
                descending,
            } => {
                let reverse = -i64::from(*descending);
                let value = f64::from_bits(Twist::FLOAT.apply(code as i64 ^ reverse) as u64);
                let by = if *descending { -by } else { *by };
                let moved = match value + by {
                    _ if value.is_nan() || by == 0.0 => value,
                    moved if moved.is_nan() => by,
                    moved if *single => f64::from(moved as f32),
                    moved => moved,
                };
                (Twist::FLOAT.apply(moved.to_bits() as i64) ^ reverse).into()
            }
            Self::Calendar(calendar) => calendar.apply(code),
        };
        moved.clamp(NULL_FIRST + 1, NULL_LAST - 1)
    }
}

#[derive(Clone, Debug)]
struct Zone(Tz);

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

/// A step of months, or of days in a time zone, whose length depends on where it starts.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Calendar {
    by: IntervalMonthDayNano,
    zone: Zone,
    tick: i128,
    descending: bool,
    is_start: bool,
}

impl Calendar {
    fn apply(&self, code: i128) -> i128 {
        let (sign, ticks) = if self.descending {
            (-1, !code)
        } else {
            (1, code)
        };
        let seconds = (ticks * self.tick).div_euclid(NANOS_PER_SECOND);
        match self.seconds_moved(seconds, sign) {
            Some(moved) => {
                let nanos =
                    i128::from(moved * sign) * NANOS_PER_SECOND + i128::from(self.by.nanoseconds);
                code + round(nanos, self.tick, self.is_start)
            }
            // Beyond the calendar, so beyond every row.
            None if (self.by.months, self.by.days) < (0, 0) => i128::MIN,
            None => i128::MAX,
        }
    }

    /// A time that the clock shows twice means the first. One that it skips is read by the old clock.
    fn seconds_moved(&self, seconds: i128, sign: i64) -> Option<i64> {
        let zone = &self.zone.0;
        let from = DateTime::from_timestamp(seconds.try_into().ok()?, 0)?.naive_utc();
        let local = from.checked_add_offset(zone.offset_from_utc_datetime(&from).fix())?;
        let months = Months::new(self.by.months.unsigned_abs());
        let local = if i64::from(self.by.months) * sign < 0 {
            local.checked_sub_months(months)
        } else {
            local.checked_add_months(months)
        }?;
        let local = local.checked_add_signed(TimeDelta::days(i64::from(self.by.days) * sign))?;
        let offset = match zone.offset_from_local_datetime(&local).earliest() {
            Some(offset) => offset,
            None => zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?),
        };
        Some((local.checked_sub_offset(offset.fix())? - from).num_seconds())
    }
}
