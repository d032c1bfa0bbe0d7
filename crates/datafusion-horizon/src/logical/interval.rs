//! An offset or tolerance as the user gave it.

use std::fmt;
use std::time::Duration;

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, lit};

use crate::length::{DAY, Length, SECOND, no_fixed_length};

/// An offset or a tolerance.
///
/// It converts from text as SQL spells it (`"-500ms"`), from a [`Duration`], from an integer (for
/// integer time columns), and from a DataFusion duration, interval or query parameter. A value that
/// is none of these is reported when the join is built.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Interval(Expr);

impl From<Expr> for Interval {
    fn from(expr: Expr) -> Self {
        // Binding a parameter wraps its value in an alias.
        Self(expr.unalias())
    }
}

impl From<ScalarValue> for Interval {
    fn from(value: ScalarValue) -> Self {
        Self(lit(value))
    }
}

impl From<&str> for Interval {
    fn from(text: &str) -> Self {
        Self(lit(text))
    }
}

impl From<String> for Interval {
    fn from(text: String) -> Self {
        Self(lit(text))
    }
}

impl From<i64> for Interval {
    fn from(ticks: i64) -> Self {
        Self(lit(ticks))
    }
}

impl From<Duration> for Interval {
    fn from(duration: Duration) -> Self {
        format!("{}ns", duration.as_nanos()).into()
    }
}

impl Interval {
    /// The expression, while it still awaits a parameter or constant folding.
    pub(super) fn pending(&self) -> Option<&Expr> {
        (!matches!(self.0, Expr::Literal(..))).then_some(&self.0)
    }

    pub(super) fn length(&self) -> Result<Length> {
        length(self.value()?)
    }

    /// The items of a list, as `LIST ($1)` binds one, or `None` for a single value.
    pub(super) fn items(&self) -> Result<Option<arrow::array::ArrayRef>> {
        Ok(match self.value()? {
            ScalarValue::List(list) if list.is_valid(0) => Some(list.value(0)),
            ScalarValue::LargeList(list) if list.is_valid(0) => Some(list.value(0)),
            ScalarValue::FixedSizeList(list) if list.is_valid(0) => Some(list.value(0)),
            _ => None,
        })
    }

    fn value(&self) -> Result<&ScalarValue> {
        match &self.0 {
            Expr::Literal(value, _) => Ok(value),
            other => plan_err!(
                "an offset or tolerance must be a constant, but {other} has no value; bind the parameter"
            ),
        }
    }
}

pub(super) fn length(value: &ScalarValue) -> Result<Length> {
    let nanos = |count: i64, size: i128| Ok(Length::Nanos(i128::from(count) * size));
    if let Some(Some(text)) = value.try_as_str() {
        return text.parse().map_err(DataFusionError::Plan);
    }
    match *value {
        ScalarValue::DurationSecond(Some(count)) => nanos(count, SECOND),
        ScalarValue::DurationMillisecond(Some(count)) => nanos(count, 1_000_000),
        ScalarValue::DurationMicrosecond(Some(count)) => nanos(count, 1_000),
        ScalarValue::DurationNanosecond(Some(count)) => nanos(count, 1),
        ScalarValue::IntervalDayTime(Some(v)) => Ok(Length::Nanos(
            i128::from(v.days) * DAY + i128::from(v.milliseconds) * 1_000_000,
        )),
        ScalarValue::IntervalMonthDayNano(Some(v)) if v.months == 0 => Ok(Length::Nanos(
            i128::from(v.days) * DAY + i128::from(v.nanoseconds),
        )),
        ScalarValue::IntervalMonthDayNano(Some(v)) => {
            plan_err!("{}", no_fixed_length(&format!("{} months", v.months)))
        }
        ScalarValue::IntervalYearMonth(Some(months)) => {
            plan_err!("{}", no_fixed_length(&format!("{months} months")))
        }
        _ if value.data_type().is_integer()
            && let ScalarValue::Decimal128(Some(count), ..) =
                value.cast_to(&DataType::Decimal128(38, 0))? =>
        {
            Ok(Length::Plain(count))
        }
        _ => plan_err!(
            "an offset or tolerance is a duration, an interval or text such as '5s', not {value} of type {}",
            value.data_type()
        ),
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.length() {
            Ok(length) => length.fmt(f),
            Err(_) => self.0.human_display().fmt(f),
        }
    }
}
