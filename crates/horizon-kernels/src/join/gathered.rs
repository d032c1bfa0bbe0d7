//! The columns of a right table that reach the output.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::time_index::NO_ROW;
use crate::columns::{cast_to, column_parts, column_size, concat_parts, take_parts};
use crate::parallel::Workers;

/// Whole columns, by their place in the input.
#[derive(Debug)]
pub struct Gathered(Vec<(usize, ArrayRef)>);

impl Gathered {
    /// Joins these `columns` of `batches`. With an `order`, it takes those rows.
    pub fn new(
        batches: Vec<RecordBatch>,
        columns: &[usize],
        order: Option<&UInt32Array>,
        workers: &Workers,
    ) -> Result<Self, ArrowError> {
        // Each column's parts are freed as soon as they are joined.
        let parts: Vec<_> = (columns.iter().filter(|_| !batches.is_empty()))
            .map(|&column| (column, column_parts(&batches, column)))
            .collect();
        drop(batches);
        let within_column = match parts.len() {
            1 => workers.clone(),
            _ => Workers::new(1),
        };
        let columns = workers.map(parts, |(column, parts)| {
            let whole = match order {
                Some(rows) => take_parts(parts, rows, &within_column)?,
                None => concat_parts(parts, &within_column)?,
            };
            Ok((column, whole))
        });
        columns.map(Self)
    }

    /// A column's values at `matches`, as `data_type`.
    pub fn gather(
        &self,
        column: usize,
        matches: &UInt32Array,
        data_type: &DataType,
    ) -> Result<ArrayRef, ArrowError> {
        match self.0.iter().find(|(index, _)| *index == column) {
            Some((_, values)) if matches.null_count() < matches.len() => {
                cast_to(&take(values, matches, None)?, data_type)
            }
            _ => Ok(new_null_array(data_type, matches.len())),
        }
    }

    /// Bytes held.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, column)| column_size(column)).sum()
    }
}

/// Replaces each `u32::MAX`, which stands for no match, with row 0, and returns where they were.
pub fn take_unmatched(found: &mut [u32]) -> Option<NullBuffer> {
    let any_unmatched = found.iter().fold(false, |any, &at| any | (at == NO_ROW));
    any_unmatched.then(|| {
        let matched = BooleanBuffer::collect_bool(found.len(), |pair| found[pair] != NO_ROW);
        found
            .iter_mut()
            .for_each(|at| *at = if *at == NO_ROW { 0 } else { *at });
        NullBuffer::new(matched)
    })
}
