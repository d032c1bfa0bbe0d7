//! Joins inputs that are live or spilled, by sliding a window of right rows through time.
//!
//! Each step reads what it can, indexes the windows, queues the left rows that have become final,
//! and trims each window to what later left rows can match.
//!
//! ```text
//!              trail of the earliest      lead of a left row      right watermark
//!              left row still to come     that is final
//! right  ─ ─ ─ ─ ─ ─ ─ ─┼──────────────────────────┼────────────────────┼ ─ ─ ─ ─►  the sweep
//!        each key's last│                    the window                 │ not yet read
//! ```

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, filter_record_batch, not};
use datafusion::common::Result;
use futures::StreamExt;
use horizon_kernels::{KeyedRows, RightIndex, concat_rows, copy_rows, left_scale, rows_size};

use super::feed::{Arrival, Feed, Sweep};
use super::job::Job;
use super::left;
use super::memory::{Lease, working_size};
use super::queue::{Answers, HeldIndex, Piece, Queue};

pub(super) enum SlideRight {
    /// It fits in memory whole.
    Indexed(Arc<HeldIndex>),
    Sliding(Feed),
}

/// The rows read from a feed and not yet done with.
struct Buffer {
    /// `None` once it has ended.
    feed: Option<Feed>,
    watermark: i64,
    batches: Vec<RecordBatch>,
    lease: Lease,
    /// Bytes that the last step left behind.
    carried: usize,
}

impl Buffer {
    fn new(job: &Job, feed: Feed) -> Self {
        Self {
            feed: Some(feed),
            watermark: i64::MIN,
            batches: Vec::new(),
            lease: job.budget.lease(),
            carried: 0,
        }
    }

    /// Reads once, and returns the batch that it added, if any.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<RecordBatch>>> {
        let Some(feed) = &mut self.feed else {
            return Poll::Ready(Ok(None));
        };
        feed.arrivals.poll_next_unpin(cx).map(|arrival| {
            let Some(Arrival { batch, watermark }) = arrival.transpose()? else {
                (self.feed, self.watermark) = (None, i64::MAX);
                return Ok(None);
            };
            self.watermark = watermark;
            if batch.num_rows() == 0 {
                return Ok(None);
            }
            self.lease.try_grow(working_size(&batch))?;
            self.batches.push(batch.clone());
            Ok(Some(batch))
        })
    }

    fn is_past(&self, place: i64) -> bool {
        self.feed.is_none() || self.watermark > place
    }

    fn carry(&mut self, batch: RecordBatch) -> Result<()> {
        self.batches = Vec::from_iter((batch.num_rows() > 0).then_some(batch));
        self.carried = self.batches.iter().map(working_size).sum();
        self.lease.try_resize(self.carried)
    }

    /// A step indexes the carried rows again, so it waits for new ones in proportion.
    fn is_full(&self, step: usize) -> bool {
        self.lease.size() - self.carried >= step.max(self.carried / 4)
    }
}

pub(super) struct Slide {
    job: Arc<Job>,
    sweep: Sweep,
    offsets: Range<usize>,
    left: Buffer,
    /// The place of each buffered left row, in the unit of the offsets.
    places: Vec<i64>,
    /// The least and greatest of `places`.
    extent: Option<(i64, i64)>,
    indexed: Vec<Option<Arc<HeldIndex>>>,
    windows: Vec<(usize, Buffer)>,
}

impl Slide {
    pub fn new(
        job: &Arc<Job>,
        sweep: Sweep,
        offsets: Range<usize>,
        left: Feed,
        rights: Vec<SlideRight>,
    ) -> Self {
        let mut windows = Vec::new();
        let indexed = rights
            .into_iter()
            .enumerate()
            .map(|(table, right)| match right {
                SlideRight::Indexed(index) => Some(index),
                SlideRight::Sliding(feed) => {
                    windows.push((table, Buffer::new(job, feed)));
                    None
                }
            });
        let (indexed, left) = (indexed.collect(), Buffer::new(job, left));
        Self {
            job: Arc::clone(job),
            sweep,
            offsets,
            left,
            places: Vec::new(),
            extent: None,
            indexed,
            windows,
        }
    }

    pub async fn run(mut self, queue: &Queue) -> Result<()> {
        loop {
            // Tokio's budget makes a busy feed look idle, so idle means idle after a yield too.
            while poll_fn(|cx| self.poll_read(cx)).await? {
                tokio::task::yield_now().await;
            }
            if self.left.feed.is_none() && self.places.is_empty() {
                return Ok(());
            }
            let (left, mut lease) = self.take_final_rows()?;
            let indexes = self.index_windows().await?;
            lease.try_grow(left.iter().map(rows_size).sum())?;
            queue
                .send(
                    &self.job,
                    left,
                    Piece {
                        offsets: self.offsets.clone(),
                        answers: Answers::Indexes(indexes),
                        _lease: lease,
                    },
                )
                .await;
        }
    }

    fn right_step(&self) -> usize {
        self.job
            .budget
            .step_bytes()
            .div_ceil(self.windows.len().max(1))
    }

    /// A left row's first and last target in sweep order.
    fn targets(&self, place: i64) -> (i64, i64) {
        let offsets = &self.job.spec.offsets[self.offsets.clone()];
        let [first, last] = [offsets[0], offsets[offsets.len() - 1]].map(|offset| {
            self.sweep
                .place(place)
                .saturating_add(offset)
                .max(i64::MIN + 1)
        });
        if self.sweep == Sweep::Ascending {
            (first, last)
        } else {
            (last, first)
        }
    }

    /// The furthest place in right `table` that the left row at `place` can match.
    fn lead(&self, table: usize, place: i64) -> i64 {
        let (earliest, latest) = self.job.rights[table].clock.reach(self.targets(place).1);
        self.sweep.place(if self.sweep == Sweep::Ascending {
            latest
        } else {
            earliest
        })
    }

    fn is_final(&self, place: i64) -> bool {
        self.windows
            .iter()
            .all(|(table, window)| window.is_past(self.lead(*table, place)))
    }

    /// The left's watermark, in the unit of the offsets.
    fn left_watermark(&self) -> i64 {
        let scale = left_scale(
            self.job
                .left
                .schema()
                .field(self.job.spec.left_time)
                .data_type(),
        );
        self.sweep
            .place(self.sweep.place(self.left.watermark).saturating_mul(scale))
    }

    fn wants_left(&self) -> bool {
        // Without a row at or below the watermark, the next to become final is not here yet.
        let starved = self
            .extent
            .is_none_or(|(least, _)| least > self.left_watermark());
        self.left.feed.is_some()
            && (starved || self.left.lease.size() < self.job.budget.step_bytes())
    }

    fn wants_right(&self, (table, window): &(usize, Buffer)) -> bool {
        let watermark = self.left_watermark();
        let furthest = self
            .extent
            .map_or(watermark, |(_, greatest)| greatest.min(watermark));
        // A live feed is drained a little early, in case its sender also feeds the left.
        let drain = window.feed.as_ref().is_some_and(|feed| feed.live)
            && window.lease.size() < self.right_step();
        (drain || !window.is_past(self.lead(*table, furthest)))
            && !window.is_full(self.right_step())
    }

    /// Reads from each feed that is wanted. Gives `true` if it read anything, `false` if it is
    /// time for a step, and waits otherwise.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        const BATCHES_PER_POLL: usize = 64;
        if self.left.feed.is_none() && self.places.is_empty() {
            return Poll::Ready(Ok(false));
        }
        let (mut read, mut waits_for_disk, mut waits_for_live) = (false, false, false);
        for side in 0..=self.windows.len() {
            for _ in 0..BATCHES_PER_POLL {
                let buffer = match side.checked_sub(1) {
                    None if self.wants_left() => &mut self.left,
                    Some(window) if self.wants_right(&self.windows[window]) => {
                        &mut self.windows[window].1
                    }
                    _ => break,
                };
                let live = buffer.feed.as_ref().is_some_and(|feed| feed.live);
                let Poll::Ready(batch) = buffer.poll(cx)? else {
                    *(if live {
                        &mut waits_for_live
                    } else {
                        &mut waits_for_disk
                    }) = true;
                    break;
                };
                read = true;
                if let Some(batch) = batch.filter(|_| side == 0) {
                    self.note_places(&batch, live)?;
                }
            }
        }
        let has_work = self.extent.is_some_and(|(least, _)| self.is_final(least))
            || self
                .windows
                .iter()
                .any(|(_, window)| window.is_full(self.right_step()));
        match !read && (waits_for_disk || (waits_for_live && !has_work)) {
            true => Poll::Pending,
            false => Poll::Ready(Ok(read)),
        }
    }

    fn note_places(&mut self, batch: &RecordBatch, live: bool) -> Result<()> {
        // A NULL time is final at once, but in a live left it must not overtake earlier rows.
        let (mut least, mut greatest) = self.extent.unwrap_or((i64::MAX, i64::MIN));
        for time in &left::times(&self.job, batch)? {
            let place = time.map_or(if live { greatest } else { i64::MIN }, |time| {
                self.sweep.place(time)
            });
            (least, greatest) = (least.min(place), greatest.max(place));
            self.places.push(place);
        }
        self.extent = Some((least, greatest));
        Ok(())
    }

    fn take_final_rows(&mut self) -> Result<(Vec<RecordBatch>, Lease)> {
        let lease = self.job.budget.lease();
        let Some((least, greatest)) = self.extent.filter(|&(least, _)| self.is_final(least)) else {
            return Ok((Vec::new(), lease));
        };
        let (mut last_final, mut bound) = (least, greatest);
        while last_final < bound {
            let middle = bound - (bound.abs_diff(last_final) / 2) as i64;
            if self.is_final(middle) {
                last_final = middle
            } else {
                bound = middle - 1
            }
        }
        let all = concat_rows(&self.left.batches)?;
        let is_final =
            BooleanArray::from_iter(self.places.iter().map(|&place| place <= last_final));
        self.places.retain(|&place| place > last_final);
        self.extent = self.places.iter().min().map(|&least| (least, greatest));
        self.left
            .carry(filter_record_batch(&all, &not(&is_final)?)?)?;
        Ok((vec![filter_record_batch(&all, &is_final)?], lease))
    }

    /// Indexes each window, and then trims it for the left rows that are not final yet.
    async fn index_windows(&mut self) -> Result<Vec<Arc<HeldIndex>>> {
        let earliest = self
            .extent
            .map_or(i64::MAX, |(least, _)| least)
            .min(self.left_watermark());
        let (trail, ascending) = (self.targets(earliest).0, self.sweep == Sweep::Ascending);
        let mut indexes = self.indexed.clone();
        for (table, window) in &mut self.windows {
            let (table, batches) = (*table, std::mem::take(&mut window.batches));
            let rows = batches.iter().map(RecordBatch::num_rows).sum();
            let step = self.job.compute(rows, move |job, workers| {
                let _timer = job.metrics.index_time.timer();
                let right = &job.rights[table];
                let mut layout = right.layout.clone();
                layout
                    .tiebreak
                    .push((right.schema.fields().len(), SortOptions::default()));
                let mut keys = right.new_encoder()?;
                let all = (!batches.is_empty())
                    .then(|| concat_rows(&batches))
                    .transpose()?;
                drop(batches);
                let keyed = all
                    .iter()
                    .map(|all| KeyedRows::intern(all.clone(), &layout, &mut keys));
                let keyed = keyed.collect::<Result<_, _>>()?;
                let index =
                    RightIndex::build(keyed, Arc::new(keys), &layout, &right.gathered, 0, workers)?;
                let kept = all.map(|all| {
                    copy_rows(&all, &index.rows_beyond(right.clock.cut(trail), ascending))
                });
                Ok((index, kept.transpose()?))
            });
            let (index, kept) = step.await?;
            kept.map_or(Ok(()), |kept| window.carry(kept))?;
            let mut lease = self.job.budget.lease();
            lease.try_grow(index.size())?;
            indexes[table] = Some(Arc::new(HeldIndex {
                index,
                _lease: lease,
            }));
        }
        Ok(indexes.into_iter().flatten().collect())
    }
}
