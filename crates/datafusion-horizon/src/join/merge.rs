//! Answers an `ASOF JOIN` of two tables of like size, both in time order, by merging them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::common::Result;
use horizon_kernels::{
    Gathered, RightIndex, Sieve, Workers, left_times, merge_ordered, take_unmatched,
};

use super::job::{Job, Right};
use super::memory::Lease;
use crate::scan::Segments;

/// A merge reads every segment, so at most one in this many may be such that pruning would skip it.
const SEGMENTS_PER_NEEDLESS: usize = 8;
/// So many rows of each left batch show most disorder.
const SAMPLED_ROWS: usize = 64;

/// The match of every left row.
pub(super) struct Merged {
    found: Vec<u32>,
    pub columns: Gathered,
    _lease: Lease,
}

/// Whether to read the whole right for a merge. Only the merge itself proves the order.
pub(super) fn is_promising(job: &Job, left: &[RecordBatch], segments: &Segments) -> Result<bool> {
    let ([spec], [0]) = (&job.spec.rights[..], &job.spec.offsets[..]) else {
        return Ok(false);
    };
    let is_plain = spec.tiebreak.is_empty()
        && spec.left_condition.is_none()
        && spec.keys.iter().all(|key| !key.null_equals_null);
    let left_rows = left.iter().map(RecordBatch::num_rows).sum();
    let is_short = segments.rows().is_some_and(|rows| {
        rows / Sieve::ROWS_PER_TARGET < left_rows
            && rows.saturating_mul(row_bytes(&job.rights[0])) <= job.budget.right_bytes()
    });
    if !(is_plain && is_short) {
        return Ok(false);
    }
    let mut cuts = Vec::new();
    for batch in left {
        let rows = batch.num_rows() as u32;
        let sampled = (0..rows).step_by(batch.num_rows().div_ceil(SAMPLED_ROWS));
        let sampled = UInt32Array::from_iter_values(sampled.chain([rows - 1]));
        let times = left_times(
            &take(batch.column(job.spec.left_time), &sampled, None)?,
            &[0],
        )?;
        cuts.extend(
            times
                .iter()
                .map(|time| Some(job.rights[0].clock.cut(time?))),
        );
    }
    let bounds = (0..segments.len()).filter_map(|segment| segments.summary(segment).times);
    let ascend = cuts.is_sorted() && bounds.clone().flat_map(<[i64; 2]>::from).is_sorted();
    let (true, &[Some(first), .., Some(last)]) = (ascend, &cuts[..]) else {
        return Ok(false);
    };
    let needless = bounds.filter(|&(from, to)| to < first || from > last);
    Ok(needless.count() * SEGMENTS_PER_NEEDLESS <= segments.len())
}

/// A generous guess at what a stored row costs. Unsieved, the right must not spill.
fn row_bytes(Right { schema, layout, .. }: &Right) -> usize {
    const KEY_BYTES: usize = 32;
    const TEXT_BYTES: usize = 256;
    let widths = schema.fields().iter().enumerate().map(|(column, field)| {
        let unfixed = if layout.keys.contains(&column) {
            KEY_BYTES
        } else {
            TEXT_BYTES
        };
        field.data_type().primitive_width().unwrap_or(unfixed)
    });
    2 * widths.sum::<usize>() + RightIndex::BYTES_PER_ROW
}

/// The right row that each left row matches, or `None` if either table is out of order.
pub(super) fn find(
    job: &Job,
    left: &[RecordBatch],
    right: &[RecordBatch],
    workers: &Workers,
) -> Result<Option<Vec<u32>>> {
    let spec = &job.spec.rights[0];
    let (left_columns, right_columns): (Vec<_>, Vec<_>) = [(job.spec.left_time, spec.time)]
        .into_iter()
        .chain(spec.keys.iter().map(|key| (key.left, key.right)))
        .unzip();
    let project = |table: &[RecordBatch], columns: &[usize]| {
        let batches = table.iter().map(|batch| batch.project(columns));
        batches.collect::<Result<Vec<_>, _>>()
    };
    let (left, right) = (
        project(left, &left_columns)?,
        project(right, &right_columns)?,
    );
    Ok(merge_ordered(&left, &right, &job.rights[0].clock, workers)?)
}

impl Merged {
    /// `lease` covers `right`. The left's own lease has room for what was `found`.
    pub fn new(
        job: &Job,
        found: Vec<u32>,
        right: Vec<RecordBatch>,
        mut lease: Lease,
        workers: &Workers,
    ) -> Result<Arc<Self>> {
        let columns = Gathered::new(right, &job.rights[0].gathered, None, workers)?;
        lease.try_resize(columns.size())?;
        job.metrics.merged.add(1);
        Ok(Arc::new(Self {
            found,
            columns,
            _lease: lease,
        }))
    }

    pub fn matches(&self, left_rows: Range<usize>) -> UInt32Array {
        let mut found = self.found[left_rows].to_vec();
        let nulls = take_unmatched(&mut found);
        UInt32Array::new(found.into(), nulls)
    }
}
