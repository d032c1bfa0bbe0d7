//! Copying and measuring the columns that an operator holds.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions, UInt32Array, downcast_primitive_array, make_array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::keys::raw_values;
use crate::parallel::Workers;

/// A batch of `rows` rows whose fields take the types of `columns`, which may be encoded
/// otherwise than `schema` says.
pub fn batch_like(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let pairs = || schema.fields().iter().zip(&columns);
    let schema = if pairs().all(|(field, column)| field.data_type() == column.data_type()) {
        Arc::clone(schema)
    } else {
        let fields = pairs().map(|(f, c)| f.as_ref().clone().with_data_type(c.data_type().clone()));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    };
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options)
}

/// A batch of `rows` rows with `columns` cast to the types of `schema`.
pub fn batch_as(
    schema: &SchemaRef,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let columns = schema
        .fields()
        .iter()
        .zip(columns)
        .map(|(f, c)| cast_to(c, f.data_type()));
    batch_like(schema, columns.collect::<Result<_, _>>()?, rows)
}

/// `column` as `data_type`, at no cost if it has that type.
pub fn cast_to(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    match column.data_type() == data_type {
        true => Ok(Arc::clone(column)),
        false => cast(column, data_type),
    }
}

/// The given rows, copied so that they keep none of the batch's string buffers alive.
pub fn copy_rows(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(|column| {
        let taken = take(column, rows, None)?;
        Ok(match taken.data_type() {
            DataType::Utf8View => Arc::new(taken.as_string_view().gc()) as ArrayRef,
            DataType::BinaryView => Arc::new(taken.as_binary_view().gc()),
            _ => taken,
        })
    });
    batch_like(
        batch.schema_ref(),
        columns.collect::<Result<_, ArrowError>>()?,
        rows.len(),
    )
}

/// Each value `times` times over.
pub fn repeat_each(values: &dyn Array, times: usize) -> Result<ArrayRef, ArrowError> {
    fn fill<T: Copy>(values: impl ExactSizeIterator<Item = T>, times: usize) -> Vec<T> {
        let mut repeated = Vec::with_capacity(values.len() * times);
        values.for_each(|value| repeated.extend(std::iter::repeat_n(value, times)));
        repeated
    }
    downcast_primitive_array!(
        values => {
            let nulls = values.nulls().map(|nulls| nulls.expand(times));
            Ok(like(values, fill(values.values().iter().copied(), times), nulls))
        }
        _ => take(values, &UInt32Array::from(fill(0..values.len() as u32, times)), None)
    )
}

fn like<T: ArrowPrimitiveType>(
    model: &PrimitiveArray<T>,
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(
        PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(model.data_type().clone()),
    )
}

/// One column of several batches, joined. It is re-encoded where the parts' encodings differ, or
/// where 32-bit offsets or a dictionary's key type cannot hold the whole.
pub fn concat_column(batches: &[RecordBatch], column: usize) -> Result<ArrayRef, ArrowError> {
    concat_parts(column_parts(batches, column), &Workers::new(1))
}

pub(crate) fn column_parts(batches: &[RecordBatch], column: usize) -> Vec<ArrayRef> {
    batches
        .iter()
        .map(|batch| Arc::clone(batch.column(column)))
        .collect()
}

/// The common 64-bit columns are copied on all of `workers`.
pub(crate) fn concat_parts(
    parts: Vec<ArrayRef>,
    workers: &Workers,
) -> Result<ArrayRef, ArrowError> {
    fn roomy(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Dictionary(_, values) => roomy(values),
            DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
            DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
            other => other.clone(),
        }
    }
    let join = |parts: &[ArrayRef]| concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    if workers.threads() > 1 && parts.len() > 1 && are_words(&parts) {
        let mut whole = vec![0u64; parts.iter().map(|part| part.len()).sum()];
        let mut rest = &mut whole[..];
        let jobs = parts
            .iter()
            .flat_map(|part| Some((rest.split_off_mut(..part.len())?, part)));
        workers.map(jobs, |(target, part)| {
            target.copy_from_slice(&raw_values(part));
            Ok(())
        })?;
        return from_words(whole, parts[0].data_type());
    }
    join(&parts).or_else(|_| {
        let widened = parts
            .iter()
            .map(|part| cast_to(part, &roomy(part.data_type())));
        join(&widened.collect::<Result<Vec<_>, _>>()?)
    })
}

/// `rows` of the joined `parts`. Where those are a few ascending runs, as when rows in time order
/// are grouped by key, all runs take from one block of a 64-bit column while it is in the cache.
pub(crate) fn take_parts(
    parts: Vec<ArrayRef>,
    rows: &UInt32Array,
    workers: &Workers,
) -> Result<ArrayRef, ArrowError> {
    const BLOCK_ROWS: usize = 1 << 14;
    let blocks: usize = parts
        .iter()
        .map(|part| part.len().div_ceil(BLOCK_ROWS))
        .sum();
    let most_runs = (rows.len() / blocks.max(1)).min(BLOCK_ROWS);
    let runs: Vec<_> = rows
        .values()
        .chunk_by(|a, b| a < b)
        .take(most_runs)
        .collect();
    if runs.len() == most_runs || !are_words(&parts) {
        return take(&concat_parts(parts, workers)?, rows, None);
    }
    let mut taken = vec![0u64; rows.len()];
    let mut rest = &mut taken[..];
    let runs = runs
        .into_iter()
        .flat_map(|run| Some((run, rest.split_off_mut(..run.len())?)));
    let mut runs: Vec<_> = runs.collect();
    let share = runs.len().div_ceil(workers.threads()).max(1);
    workers.map(runs.chunks_mut(share), |runs| {
        let mut start = 0;
        for part in &parts {
            workers.check()?;
            for block in raw_values::<u64>(part).chunks(BLOCK_ROWS) {
                for (rows, places) in runs.iter_mut() {
                    let values = rows
                        .iter()
                        .map_while(|&row| block.get(row as usize - start));
                    let count = places
                        .iter_mut()
                        .zip(values)
                        .map(|(to, from)| *to = *from)
                        .count();
                    (*rows, *places) = (&rows[count..], &mut std::mem::take(places)[count..]);
                }
                start += block.len();
            }
        }
        Ok(())
    })?;
    from_words(taken, parts[0].data_type())
}

/// Whether all `parts` have one 64-bit type and no NULL.
fn are_words(parts: &[ArrayRef]) -> bool {
    parts
        .first()
        .map(Array::data_type)
        .is_some_and(|data_type| {
            data_type.primitive_width() == Some(8)
                && !matches!(data_type, DataType::Interval(_))
                && (parts.iter())
                    .all(|part| part.data_type() == data_type && part.null_count() == 0)
        })
}

fn from_words(words: Vec<u64>, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let data = ArrayData::builder(data_type.clone()).len(words.len());
    Ok(make_array(
        data.add_buffer(Buffer::from_vec(words)).build()?,
    ))
}

/// One or more batches as one, by [`concat_column`].
pub fn concat_rows(batches: &[RecordBatch]) -> Result<RecordBatch, ArrowError> {
    let first = match batches {
        [only] => return Ok(only.clone()),
        _ => &batches[0],
    };
    let columns = (0..first.num_columns()).map(|column| concat_column(batches, column));
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    batch_like(first.schema_ref(), columns.collect::<Result<_, _>>()?, rows)
}

/// The bytes of a batch's own rows. Slices of one array share its buffers and its dictionary, so
/// counting those whole would count them once for each slice.
pub fn rows_size(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| column_size(column))
        .sum()
}

/// [`rows_size`] for one column.
pub fn column_size(column: &dyn Array) -> usize {
    if let Some(dictionary) = column.as_any_dictionary_opt() {
        let values = dictionary.values();
        let used = values.len().min(column.len());
        return column_size(dictionary.keys()) + column_size(&values.slice(0, used));
    }
    let views = size_of::<u128>() * column.len();
    match column.data_type() {
        DataType::Utf8View => views + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + column.as_binary_view().total_buffer_bytes_used(),
        _ => column
            .to_data()
            .get_slice_memory_size()
            .unwrap_or(column.get_buffer_memory_size()),
    }
}
