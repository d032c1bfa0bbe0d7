//! Result values without their Arrow types, so that both answers compare plainly.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::error::ArrowError;

use super::clock::tick;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    Null,
    /// An integer, or a time in nanoseconds.
    Int(i128),
    Text(String),
}

impl Cell {
    pub fn int(value: Option<impl Into<i128>>) -> Self {
        value.map_or(Self::Null, |value| Self::Int(value.into()))
    }

    pub fn text(value: Option<impl Into<String>>) -> Self {
        value.map_or(Self::Null, |value| Self::Text(value.into()))
    }

    /// Twelve digits, which leaves room for another order of operations.
    pub fn float(value: Option<f64>) -> Self {
        Self::text(value.map(|value| format!("{value:.11e}")))
    }
}

pub(super) fn rows_of(batches: &[RecordBatch]) -> Result<Vec<Vec<Cell>>, ArrowError> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter().map(cells);
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let row = |row: usize| columns.iter().map(|cells| cells[row].clone()).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(rows)
}

fn cells(column: &ArrayRef) -> Result<Vec<Cell>, ArrowError> {
    let data_type = column.data_type();
    Ok(if data_type.is_floating() {
        let floats = cast(column, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>();
        floats.iter().map(Cell::float).collect()
    } else if data_type.is_integer() || data_type.is_temporal() {
        let ticks = cast(column, &DataType::Int64)?;
        let scaled = |value: Option<i64>| value.map(|value| i128::from(value) * tick(data_type));
        let ticks = ticks.as_primitive::<Int64Type>();
        ticks.iter().map(scaled).map(Cell::int).collect()
    } else {
        let texts = cast(column, &DataType::Utf8)?;
        texts.as_string::<i32>().iter().map(Cell::text).collect()
    })
}
