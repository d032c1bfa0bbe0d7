//! Values of any type in a form that a key can own and compare.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, new_null_array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::row::{RowConverter, Rows, SortField};

use super::Result;
use super::words::{Words, retype};

/// Converts between a column and its cells.
pub(super) trait Cells: Send + 'static {
    type Cell: Clone + Default + Ord + Send;
    type Column;

    fn read(&mut self, array: &ArrayRef) -> Result<Self::Column>;
    fn get(column: &Self::Column, rows: Range<usize>) -> impl Iterator<Item = Self::Cell>;
    fn build(&self, cells: Vec<Self::Cell>, nulls: Option<NullBuffer>) -> Result<ArrayRef>;

    /// The bytes that a typical cell owns on the heap.
    fn heap(&self) -> usize {
        0
    }
}

/// Types of at most 64 bits.
pub(super) struct WordCells(pub DataType);

impl Cells for WordCells {
    type Cell = i64;
    type Column = Words;

    fn read(&mut self, array: &ArrayRef) -> Result<Words> {
        Words::of(array)
    }

    fn get(column: &Words, rows: Range<usize>) -> impl Iterator<Item = i64> {
        let twist = column.twist;
        column.bits[rows].iter().map(move |&bits| twist.apply(bits))
    }

    fn build(&self, cells: Vec<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        Words::build(cells, nulls, &self.0)
    }
}

/// 128-bit decimals.
pub(super) struct DecimalCells(pub DataType);

impl Cells for DecimalCells {
    type Cell = i128;
    type Column = ScalarBuffer<i128>;

    fn read(&mut self, array: &ArrayRef) -> Result<Self::Column> {
        Ok(array.as_primitive::<Decimal128Type>().values().clone())
    }

    fn get(column: &Self::Column, rows: Range<usize>) -> impl Iterator<Item = i128> {
        column[rows].iter().copied()
    }

    fn build(&self, cells: Vec<i128>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        retype(&Decimal128Array::new(cells.into(), nulls), &self.0)
    }
}

/// Every other type, in Arrow's row format.
pub(super) struct RowCells {
    converter: RowConverter,
    null: Rows,
    bytes_read: usize,
    rows_read: usize,
}

impl RowCells {
    pub fn supports(data_type: &DataType) -> bool {
        // The row format gives a dictionary back as its values, which changes the type.
        Self::new(data_type).is_ok_and(|cells| {
            let built = cells.build(vec![None], None);
            built.is_ok_and(|array| array.data_type() == data_type)
        })
    }

    pub fn new(data_type: &DataType) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
        let null = converter.convert_columns(&[new_null_array(data_type, 1)])?;
        Ok(Self {
            converter,
            null,
            bytes_read: 0,
            rows_read: 0,
        })
    }
}

impl Cells for RowCells {
    type Cell = Option<Arc<[u8]>>;
    type Column = Rows;

    fn read(&mut self, array: &ArrayRef) -> Result<Rows> {
        let rows = self
            .converter
            .convert_columns(std::slice::from_ref(array))?;
        self.bytes_read += rows.size();
        self.rows_read += array.len();
        Ok(rows)
    }

    fn get(column: &Rows, rows: Range<usize>) -> impl Iterator<Item = Self::Cell> {
        rows.map(|row| Some(column.row(row).data().into()))
    }

    fn build(&self, cells: Vec<Self::Cell>, _: Option<NullBuffer>) -> Result<ArrayRef> {
        let parser = self.converter.parser();
        let rows = cells.iter().map(|cell| match cell {
            Some(bytes) => parser.parse(bytes),
            None => self.null.row(0),
        });
        Ok(self.converter.convert_rows(rows)?.remove(0))
    }

    fn heap(&self) -> usize {
        self.bytes_read / self.rows_read.max(1)
    }
}
