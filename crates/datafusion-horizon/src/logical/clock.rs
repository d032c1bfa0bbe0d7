//! What a time column's type allows: which columns it compares with, and which intervals it takes.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Column, Result, plan_err};
use horizon_kernels::offset_nanos;

use crate::length::Length;

/// Times compare only within one kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Zoned,
    /// A timestamp without a zone, or a date.
    Naive,
    TimeOfDay,
    Duration,
    Integer,
}

fn kind(data_type: &DataType) -> Option<Kind> {
    match data_type {
        DataType::Timestamp(_, Some(_)) => Some(Kind::Zoned),
        DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64 => Some(Kind::Naive),
        DataType::Time32(_) | DataType::Time64(_) => Some(Kind::TimeOfDay),
        DataType::Duration(_) => Some(Kind::Duration),
        other => other.is_integer().then_some(Kind::Integer),
    }
}

pub fn can_be_time(data_type: &DataType) -> bool {
    kind(data_type).is_some()
}

/// The remedy for an integer column that holds a time.
pub fn cast_to_timestamp(column: &str) -> String {
    format!(
        "cast the column in a subquery, as in to_timestamp_nanos({column}) or to_timestamp_micros({column})"
    )
}

/// A time column, with a type that a time can have.
pub struct Clock<'a> {
    column: &'a Column,
    data_type: &'a DataType,
    kind: Kind,
}

impl<'a> Clock<'a> {
    pub fn try_new(column: &'a Column, data_type: &'a DataType) -> Result<Self> {
        let Some(kind) = kind(data_type) else {
            return plan_err!(
                "a time column is a timestamp, date, time, duration or integer, but {column} is {data_type}; \
                 name another, or cast it in a subquery, as in CAST({} AS TIMESTAMP)",
                column.name
            );
        };
        Ok(Self {
            column,
            data_type,
            kind,
        })
    }

    pub fn is_integer(&self) -> bool {
        self.kind == Kind::Integer
    }

    pub fn check_comparable(&self, other: &Clock) -> Result<()> {
        let (this, that) = (self.column, other.column);
        let remedy = match (self.kind, other.kind) {
            (a, b) if a == b => return Ok(()),
            (Kind::Zoned, Kind::Naive) => return other.check_comparable(self),
            (Kind::Naive, Kind::Zoned) => format!(
                "say in a subquery which zone {this} is written in, as in {} AT TIME ZONE 'UTC'",
                this.name
            ),
            (Kind::Integer, _) => cast_to_timestamp(&this.name),
            (_, Kind::Integer) => cast_to_timestamp(&that.name),
            _ => "cast one to the other's type in a subquery".to_owned(),
        };
        plan_err!(
            "the time columns {this} ({}) and {that} ({}) do not compare; {remedy}",
            self.data_type,
            other.data_type
        )
    }

    /// The type of `h.timestamp`: in the unit of `h.offset`, so that it holds any offset.
    pub fn shifted_type(&self) -> DataType {
        let unit = if self.offset_unit() == 1 {
            TimeUnit::Nanosecond
        } else {
            TimeUnit::Microsecond
        };
        match (self.kind, self.data_type) {
            (_, DataType::Timestamp(_, zone)) => DataType::Timestamp(unit, zone.clone()),
            (Kind::Zoned | Kind::Naive, _) => DataType::Timestamp(unit, None),
            (Kind::TimeOfDay, _) => DataType::Time64(unit),
            (Kind::Duration, _) => DataType::Duration(unit),
            (Kind::Integer, _) => DataType::Int64,
        }
    }

    /// A length in nanoseconds, or in an integer column's own scale.
    pub fn measure(&self, length: Length) -> Result<i128> {
        let column = self.column;
        match (length, self.is_integer()) {
            (Length::Nanos(count), false)
            | (Length::Plain(count), true)
            | (Length::Plain(count @ 0), _) => Ok(count),
            (Length::Plain(count), false) => plan_err!(
                "the interval {count} needs a unit, as in {count}s or {count}ms, because {column} is {}",
                self.data_type
            ),
            (Length::Nanos(_), true) => plan_err!(
                "the interval {length} has a unit, but the time column {column} is an integer; \
                 write a plain number in its own scale, or {}",
                cast_to_timestamp(&column.name)
            ),
        }
    }

    /// How much of [`Self::measure`] makes one unit of `h.offset`.
    pub fn offset_unit(&self) -> i128 {
        offset_nanos(self.data_type).map_or(1, i128::from)
    }

    /// A length in the unit of `h.offset`.
    pub fn offset(&self, length: Length) -> Result<i64> {
        let measured = self.measure(length)?;
        if measured % self.offset_unit() != 0 {
            let finer = match self.shifted_type() {
                DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone),
                DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
                _ => DataType::Duration(TimeUnit::Nanosecond),
            };
            return plan_err!(
                "offsets from {} are whole microseconds, but {length} is finer; cast the column to \
                 nanoseconds in a subquery, as in arrow_cast({}, '{finer}')",
                self.column,
                self.column.name
            );
        }
        i64::try_from(measured / self.offset_unit()).or_else(|_| {
            plan_err!("the offset {length} overflows the 64 bits of h.offset; use a shorter one")
        })
    }
}
