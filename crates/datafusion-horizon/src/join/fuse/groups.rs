//! Numbers the groups of pairs, from the group of the left row and the group of the offset.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use horizon_kernels::{KeyEncoder, NO_KEY, concat_column, copy_rows, first_rows, rows_size};

use super::plan::{Expr, KeyPlace, evaluate};
use crate::join::probe::Block;

fn types(columns: &[ArrayRef]) -> Vec<DataType> {
    columns
        .iter()
        .map(|column| column.data_type().clone())
        .collect()
}

#[derive(Debug)]
pub(super) struct OffsetGroups {
    /// Each offset's group.
    ids: Vec<u32>,
    count: usize,
    /// Each key's value in each group.
    values: Vec<ArrayRef>,
}

impl OffsetGroups {
    pub fn new(keys: &[Expr], offsets: &RecordBatch) -> Result<Self> {
        let columns = evaluate(keys, offsets)?;
        let (mut encoder, mut ids) = (KeyEncoder::new(&types(&columns))?, Vec::new());
        encoder.intern(&columns, offsets.num_rows(), &mut ids)?;
        Ok(Self {
            values: take_arrays(&columns, &first_rows(&ids, 0), None)?,
            count: encoder.len(),
            ids,
        })
    }
}

/// Accumulators take every group below the count that they are given to have had a row, so groups
/// are numbered as their first pairs arrive.
#[derive(Default)]
pub(super) struct Groups {
    left: Option<KeyEncoder>,
    /// The left keys' values, a row for each left group.
    left_values: Vec<RecordBatch>,
    left_value_bytes: usize,
    /// The group of each left group at each offset group.
    table: Vec<u32>,
    /// Each group's place in `table`.
    cells: Vec<usize>,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// The left group of each of `rows` rows with these keys.
    pub fn of_left(
        &mut self,
        keys: Vec<ArrayRef>,
        rows: usize,
        offsets: &OffsetGroups,
    ) -> Result<Vec<u32>> {
        let encoder = match &mut self.left {
            Some(encoder) => encoder,
            None => self.left.insert(KeyEncoder::new(&types(&keys))?),
        };
        let (known, mut ids) = (encoder.len(), Vec::new());
        encoder.intern(&keys, rows, &mut ids)?;
        if encoder.len() > known {
            let keys = RecordBatch::try_from_iter_with_nullable(
                keys.into_iter().map(|key| ("", key, true)),
            )?;
            let values = copy_rows(&keys, &first_rows(&ids, known))?;
            self.left_value_bytes += rows_size(&values);
            self.left_values.push(values);
        }
        self.table.resize(encoder.len() * offsets.count, NO_KEY);
        Ok(ids)
    }

    /// Overwrites `groups` with the group of each pair of `block` that passes the `masks`.
    pub fn of_pairs(
        &mut self,
        left_groups: &[u32],
        offsets: &OffsetGroups,
        block: &Block,
        masks: &[BooleanArray],
        groups: &mut Vec<usize>,
    ) {
        groups.clear();
        let offset_groups = &offsets.ids[block.offsets.clone()];
        for &left in &left_groups[block.rows.clone()] {
            let first = left as usize * offsets.count;
            groups.extend(offset_groups.iter().map(|&offset| first + offset as usize));
        }
        for mask in masks {
            let mut passes = mask.iter();
            groups.retain(|_| passes.next() == Some(Some(true)));
        }
        let table = &mut self.table[..];
        for cell in groups {
            if table[*cell] == NO_KEY {
                table[*cell] = self.cells.len() as u32;
                self.cells.push(*cell);
            }
            *cell = table[*cell] as usize;
        }
    }

    /// Each key's value in each group.
    pub fn into_keys(self, keys: &[KeyPlace], offsets: &OffsetGroups) -> Result<Vec<ArrayRef>> {
        let rows = |of_cell: fn(usize, usize) -> usize| {
            UInt32Array::from_iter_values(
                self.cells
                    .iter()
                    .map(|&cell| of_cell(cell, offsets.count) as u32),
            )
        };
        let (left, offset) = (
            rows(|cell, count| cell / count),
            rows(|cell, count| cell % count),
        );
        let columns = keys.iter().map(|key| match *key {
            KeyPlace::Left(column) => take(&concat_column(&self.left_values, column)?, &left, None),
            KeyPlace::Offset(column) => take(&offsets.values[column], &offset, None),
        });
        Ok(columns.collect::<Result<_, _>>()?)
    }

    pub fn size(&self) -> usize {
        self.left.as_ref().map_or(0, KeyEncoder::size)
            + self.left_value_bytes
            + size_of_val(&self.table[..])
            + size_of_val(&self.cells[..])
    }
}
