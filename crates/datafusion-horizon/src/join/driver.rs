//! Reads the inputs, picks a mode by what fits, and queues the work of the output partitions.
//!
//! | Inputs | Mode |
//! |---|---|
//! | The left fits | Hold it, and sieve and prune the rights by it, or merge it with one. |
//! | The left does not fit, or never ends | Index the rights whole, and stream the left. |
//! | What is kept of a right does not fit, or it never ends | Slide through both in time order. |

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, resources_err};
use futures::stream::{StreamExt, TryStreamExt};
use horizon_kernels::rows_size;

use super::feed::Sweep;
use super::job::Job;
use super::left;
use super::live::{self, declared_order, is_live};
use super::memory::Buffered;
use super::merge::{self, Merged};
use super::queue::{Answers, HeldIndex, Piece, Queue};
use super::read;
use super::runs::{RunLayout, Runs};
use super::slide::{Slide, SlideRight};
use super::spec::RightSpec;
use super::store::Store;
use crate::scan::Segments;

enum Right {
    Indexed(Arc<HeldIndex>),
    Spilled(Runs),
    Live,
}

pub(super) async fn drive(job: Arc<Job>, queue: &Queue) -> Result<()> {
    let left = match is_live(&job.left) {
        true => None,
        false => Some(left::read(&job).await?),
    };
    let held = match &left {
        Some(Buffered::Held(batches, _)) if batches.is_empty() => return Ok(()),
        Some(Buffered::Held(batches, _)) => Some(&batches[..]),
        _ => None,
    };
    let sweep = choose_sweep(&job);
    let mut rights = Vec::new();
    for table in 0..job.rights.len() {
        match prepare_right(&job, table, held, sweep).await? {
            Continue(right) => rights.push(right),
            Break(merged) => return probe(&job, left, Answers::Merged(merged), queue).await,
        }
    }
    let indexes = rights.iter().map(|right| match right {
        Right::Indexed(index) => Some(Arc::clone(index)),
        _ => None,
    });
    match indexes.collect() {
        Some(indexes) => probe(&job, left, Answers::Indexes(indexes), queue).await,
        None => slide(&job, left, &rights, sweep, queue).await,
    }
}

/// A match without a tolerance reaches without bound, which a sweep can serve only behind itself.
fn choose_sweep(job: &Job) -> Sweep {
    let unbounded = || {
        job.spec
            .rights
            .iter()
            .filter(|right| right.tolerance.is_none())
    };
    let all_forward =
        unbounded().count() > 0 && unbounded().all(|right| right.comparison.looks_forward());
    let live = is_live(&job.left) || job.rights.iter().any(|right| is_live(&right.plan));
    if all_forward && !live {
        Sweep::Descending
    } else {
        Sweep::Ascending
    }
}

/// Reads a right table. A merge answers the whole join.
async fn prepare_right(
    job: &Arc<Job>,
    table: usize,
    left: Option<&[RecordBatch]>,
    sweep: Sweep,
) -> Result<ControlFlow<Arc<Merged>, Right>> {
    if is_live(&job.rights[table].plan) {
        return Ok(Continue(Right::Live));
    }
    let max_bytes = job.budget.right_bytes() / job.rights.len();
    let store = Arc::new(Store::new(
        job,
        RunLayout::right(job, table, sweep),
        max_bytes,
    ));
    let segments = read::segments(job, table).await?;
    let (sieve_by, merge_with) = match left {
        Some(left) if merge::is_promising(job, left, &segments)? => (None, Some(left)),
        _ => (left, None),
    };
    let keys = read::read_right(job, table, segments, sieve_by, Arc::clone(&store)).await?;
    if store.has_spilled() {
        return Ok(Continue(Right::Spilled(store.take_runs(0).await?)));
    }
    if let Some(left) = merge_with
        && let Some(merged) = store.merge(left).await?
    {
        return Ok(Break(merged));
    }
    let rows = left.map_or(usize::MAX, |left| {
        left.iter().map(RecordBatch::num_rows).sum()
    });
    let pairs = rows.saturating_mul(job.spec.offsets.len());
    Ok(Continue(Right::Indexed(
        store.index(table, keys, pairs).await?,
    )))
}

/// `left` is `None` if it is live.
async fn probe(job: &Job, left: Option<Buffered>, answers: Answers, queue: &Queue) -> Result<()> {
    let piece = |lease| Piece {
        offsets: 0..job.spec.offsets.len(),
        answers: answers.clone(),
        _lease: lease,
    };
    let mut batches = match left {
        Some(Buffered::Held(batches, lease)) => {
            job.metrics.left_held.add(1);
            queue.send(job, batches, piece(lease)).await;
            return Ok(());
        }
        Some(Buffered::Streamed(batches)) => batches,
        None if declared_order(&job.left, job.spec.left_time).is_some() => live::feed(job, None)
            .await?
            .arrivals
            .map_ok(|arrival| arrival.batch)
            .boxed(),
        None => Segments::new(&job.left, &job.context)
            .await?
            .into_any_order()
            .boxed(),
    };
    job.metrics.left_streamed.add(1);
    while let Some(batch) = batches.try_next().await? {
        let mut lease = job.budget.lease();
        // A batch in passing is in memory whether or not the pool has room to count it.
        drop(lease.try_grow(rows_size(&batch)));
        queue.send(job, vec![batch], piece(lease)).await;
    }
    Ok(())
}

async fn slide(
    job: &Arc<Job>,
    left: Option<Buffered>,
    rights: &[Right],
    sweep: Sweep,
    queue: &Queue,
) -> Result<()> {
    job.metrics.slid.add(1);
    let left = match left {
        Some(left) => Some(sort_left(job, left, sweep).await?),
        None if declared_order(&job.left, job.spec.left_time).is_some() => None,
        None => {
            return resources_err!(
                "A join's right input exceeds the memory limit, and its left input never ends and \
                 declares no time order. Declare that order, or raise the limit"
            );
        }
    };
    if job.metrics.spills.spill_file_count.value() > 0 {
        job.budget.keep_room_to_slide();
    }
    let can_repeat = left.is_some() && !rights.iter().any(|right| matches!(right, Right::Live));
    for offsets in offset_passes(job, rights, can_repeat) {
        let mut feeds = Vec::new();
        for (table, right) in rights.iter().enumerate() {
            feeds.push(match right {
                Right::Indexed(index) => SlideRight::Indexed(Arc::clone(index)),
                Right::Spilled(runs) => SlideRight::Sliding(runs.feed()),
                Right::Live => SlideRight::Sliding(live::feed(job, Some(table)).await?),
            });
        }
        let left = match &left {
            Some(runs) => runs.feed(),
            None => live::feed(job, None).await?,
        };
        let slide = Slide::new(job, sweep, offsets, left, feeds);
        slide
            .run(queue)
            .await
            .map_err(|error| explain_exhaustion(job, sweep, error))?;
    }
    Ok(())
}

fn explain_exhaustion(job: &Job, sweep: Sweep, error: DataFusionError) -> DataFusionError {
    let looks_ahead = |right: &RightSpec| {
        right.tolerance.is_none() && right.comparison.looks_forward() == (sweep == Sweep::Ascending)
    };
    match error {
        DataFusionError::ResourcesExhausted(_) if job.spec.rights.iter().any(looks_ahead) => error.context(
            "A join must hold all of a right input in which it looks forward without a TOLERANCE, when \
             it also looks backward or its left never ends. Add a TOLERANCE, or raise the memory limit",
        ),
        _ => error,
    }
}

async fn sort_left(job: &Arc<Job>, left: Buffered, sweep: Sweep) -> Result<Runs> {
    let store = Store::new(job, RunLayout::left(job, sweep), job.budget.right_bytes());
    left.into_stream()
        .try_for_each_concurrent(job.threads(), |batch| store.push_batch(batch))
        .await?;
    store.take_runs(job.budget.held_bytes()).await
}

/// Splits the offsets into passes, each spanning so little time that its window fits in memory.
fn offset_passes(job: &Job, rights: &[Right], can_repeat: bool) -> Vec<Range<usize>> {
    let stretches = job
        .rights
        .iter()
        .zip(rights)
        .filter_map(|(table, right)| match right {
            Right::Spilled(runs) if can_repeat => Some((
                &table.clock,
                runs.longest_stretch(job.budget.window_bytes() / rights.len()),
            )),
            _ => None,
        });
    let stretches: Vec<_> = stretches.collect();
    let (offsets, mut passes) = (&job.spec.offsets, Vec::new());
    let mut start = 0;
    while start < offsets.len() {
        let fits = |&offset: &i64| {
            let span = i128::from(offset) - i128::from(offsets[start]);
            stretches
                .iter()
                .all(|(clock, stretch)| clock.right_ticks(span) <= *stretch)
        };
        let end = start + offsets[start..].partition_point(fits).max(1);
        passes.push(std::mem::replace(&mut start, end)..end);
    }
    passes
}
