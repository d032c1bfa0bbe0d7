//! Turns a column's text into its type, and refuses what does not fit.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, StringArray,
    Time64NanosecondArray, TimestampNanosecondArray,
};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};

use super::moment::{Pattern, time_of_day, timestamp_type};
use super::number::Digits;

/// How a column writes its values.
#[derive(Debug, Clone)]
pub enum Notation {
    Text,
    Boolean,
    Integer(Digits),
    Float(Digits),
    Time,
    Date(Pattern),
    Timestamp { pattern: Pattern, zoned: bool },
}

impl Notation {
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Text => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::Integer(_) => DataType::Int64,
            Self::Float(_) => DataType::Float64,
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Date(_) => DataType::Date32,
            Self::Timestamp { zoned, .. } => timestamp_type(*zoned),
        }
    }

    /// The typed column, or the row of the first value that does not fit.
    pub fn read(&self, cells: &StringArray) -> Result<ArrayRef, usize> {
        Ok(match self {
            Self::Text => Arc::new(StringArray::from_iter(
                (cells.iter()).map(|cell| cell.map(str::trim).filter(|text| !text.is_empty())),
            )),
            Self::Boolean => Arc::new(BooleanArray::from(each(cells, boolean)?)),
            Self::Integer(digits) => {
                Arc::new(Int64Array::from(each(cells, |text| digits.integer(text))?))
            }
            Self::Float(digits) => {
                Arc::new(Float64Array::from(each(cells, |text| digits.float(text))?))
            }
            Self::Time => Arc::new(Time64NanosecondArray::from(each(cells, time_of_day)?)),
            Self::Date(pattern) => Arc::new(Date32Array::from(each(cells, |text| {
                let moment = pattern.read(text).filter(|moment| !moment.timed)?;
                Some(Date32Type::from_naive_date(moment.at.date()))
            })?)),
            Self::Timestamp { pattern, zoned } => {
                let nanoseconds = each(cells, |text| {
                    let moment = pattern.read(text).filter(|moment| moment.zoned == *zoned)?;
                    moment.at.and_utc().timestamp_nanos_opt()
                })?;
                let times = TimestampNanosecondArray::from(nanoseconds);
                Arc::new(times.with_data_type(self.data_type()))
            }
        })
    }

    /// Why `value` does not belong in `column`, and what settles it.
    pub fn refusal(&self, column: &str, value: &str) -> String {
        let (holds, remedy) = match self {
            Self::Text => ("text", "text"),
            Self::Boolean => ("true or false", "text"),
            Self::Integer(digits) if digits.float(value.trim()).is_some() => {
                ("whole numbers", "float")
            }
            Self::Integer(_) => ("whole numbers", "text"),
            Self::Float(_) => ("numbers", "text"),
            Self::Time => ("times of day", "text"),
            Self::Date(pattern) if pattern.read(value.trim()).is_some() => ("dates", "timestamp"),
            Self::Date(_) => ("dates", "text"),
            Self::Timestamp { zoned: true, .. } => ("timestamps with a time zone", "text"),
            Self::Timestamp { .. } => ("timestamps without a time zone", "text"),
        };
        let pattern = match self {
            Self::Date(_) | Self::Timestamp { .. } => ", or set timestamp_format",
            _ => "",
        };
        format!(
            "column '{column}' holds {holds}, but has '{value}'; correct the value, or set the \
             CSV option types to {column}:{remedy}{pattern}"
        )
    }
}

fn each<T>(cells: &StringArray, read: impl Fn(&str) -> Option<T>) -> Result<Vec<Option<T>>, usize> {
    let mut values = Vec::with_capacity(cells.iter().len());
    for (row, cell) in cells.iter().enumerate() {
        let text = cell.unwrap_or_default().trim();
        let value = read(text);
        if value.is_none() && !is_missing(text) && !text.eq_ignore_ascii_case("nan") {
            return Err(row);
        }
        values.push(value);
    }
    Ok(values)
}

/// Whether `text` stands for no value, in a column that is not text.
pub fn is_missing(text: &str) -> bool {
    [
        "", "na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n",
    ]
    .iter()
    .any(|word| word.eq_ignore_ascii_case(text))
}

pub fn boolean(text: &str) -> Option<bool> {
    let is = |word: &str| word.eq_ignore_ascii_case(text);
    (is("true") || is("false")).then(|| is("true"))
}
