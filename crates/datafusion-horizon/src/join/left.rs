//! Reads the left, and turns its rows into the targets of each right table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::NullBuffer;
use datafusion::common::Result;
use horizon_kernels::{
    ScanOptions, Sieve, SieveOptions, Targets, Workers, exclude_nulls, first_rows, left_times,
    rows_size,
};

use super::job::Job;
use super::memory::Buffered;
use super::spec::RightSpec;
use super::zones::KeyValues;
use crate::scan::Segments;

/// Holds a bounded left if it fits.
pub(super) async fn read(job: &Job) -> Result<Buffered> {
    let batches = Segments::new(&job.left, &job.context)
        .await?
        .into_any_order();
    let cost = |batch: &RecordBatch| rows_size(batch) + batch.num_rows() * Targets::BYTES_PER_ROW;
    Buffered::read(batches, &job.budget, cost).await
}

/// The left's times in the unit of the offsets.
pub(super) fn times(job: &Job, left: &RecordBatch) -> Result<Int64Array> {
    Ok(left_times(
        left.column(job.spec.left_time),
        &job.spec.offsets,
    )?)
}

pub(super) fn key_columns(right: &RightSpec, left: &RecordBatch) -> Vec<ArrayRef> {
    right
        .keys
        .iter()
        .map(|key| Arc::clone(left.column(key.left)))
        .collect()
}

/// Takes the id from each left row that stays unmatched whatever the right holds.
pub(super) fn exclude_unmatchable(
    right: &RightSpec,
    left: &RecordBatch,
    times: &Int64Array,
    ids: &mut [u32],
) {
    exclude_nulls(ids, times.nulls());
    for key in right.keys.iter().filter(|key| !key.null_equals_null) {
        exclude_nulls(ids, left.column(key.left).logical_nulls().as_ref());
    }
    if let Some(condition) = right.left_condition.map(|column| left.column(column)) {
        exclude_nulls(ids, condition.logical_nulls().as_ref());
        let holds = condition
            .as_boolean_opt()
            .map(|holds| NullBuffer::new(holds.values().clone()));
        exclude_nulls(ids, holds.as_ref());
    }
}

/// The sieve of one right table, and the left's keys if the table has statistics to test them on.
pub(super) fn sieve(
    job: &Job,
    table: usize,
    left: &[RecordBatch],
    segments: &Segments,
    workers: &Workers,
) -> Result<(Sieve, Option<KeyValues>)> {
    let (spec, right) = (&job.spec.rights[table], &job.rights[table]);
    let mut values = KeyValues::wanted(job, segments).then(Vec::new);
    let mut keys = right.new_encoder()?;
    let mut chunks = Vec::new();
    let times = workers.map(left, |batch| {
        left_times(batch.column(job.spec.left_time), &job.spec.offsets)
    })?;
    for (batch, times) in left.iter().zip(times) {
        workers.check()?;
        let columns = key_columns(spec, batch);
        let (known, mut ids) = (keys.len(), Vec::new());
        keys.intern(&columns, batch.num_rows(), &mut ids)?;
        if let Some(values) = &mut values {
            values.push((columns, first_rows(&ids, known)));
        }
        exclude_unmatchable(spec, batch, &times, &mut ids);
        chunks.push((times.values().clone(), ids));
    }
    let options = SieveOptions {
        scan: ScanOptions {
            mode: job.options.scan.0,
            factor: job.options.switch_factor,
            min_gap: job.options.switch_min_gap,
            max_walk: job.options.switch_rows,
        },
        enabled: job.options.sieve,
        max_listed_targets: job.budget.listed_targets(),
        right_rows: segments.rows(),
    };
    let targets = Targets::new(right.clock.clone(), chunks, keys.len(), workers)?;
    let sieve = Sieve::new(targets, Arc::new(keys), right.layout.clone(), options);
    Ok((
        sieve,
        values
            .map(|values| KeyValues::new(spec, &values))
            .transpose()?,
    ))
}
