//! Reads a bounded right table on all cores, through the sieve if the left is held.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt};
use horizon_kernels::{KeyEncoder, KeyedRows, Sieve, Survivors, Witnesses, concat_rows};
use parking_lot::Mutex;

use super::job::{Job, task_failed};
use super::late::LateColumns;
use super::left;
use super::memory::Lease;
use super::zones::{Schedule, Zone};
use crate::scan::{Interest, Segments};

/// Bits of an ordinal that number the rows of a segment. The rest number the segments.
pub(super) const ROW_BITS: u32 = 40;
/// A batch this long is a frame by itself: joining it to others would cost more than scanning it.
const LONE_FRAME_ROWS: usize = 1 << 15;

/// Rows in input order. Their ordinals count up from `ordinal`.
pub(super) struct Chunk {
    pub ordinal: u64,
    pub rows: Rows,
}

pub(super) enum Rows {
    Sieved(KeyedRows),
    Plain(RecordBatch),
}

impl Chunk {
    pub fn batch(&self) -> &RecordBatch {
        match &self.rows {
            Rows::Sieved(rows) => &rows.batch,
            Rows::Plain(batch) => batch,
        }
    }

    pub fn batch_mut(&mut self) -> &mut RecordBatch {
        match &mut self.rows {
            Rows::Sieved(rows) => &mut rows.batch,
            Rows::Plain(batch) => batch,
        }
    }
}

/// Where chunks go, from several tasks at once.
pub(super) trait Sink: Send + Sync + 'static {
    fn push(&self, chunk: Chunk) -> impl Future<Output = Result<()>> + Send;
}

pub(super) async fn segments(job: &Job, table: usize) -> Result<Arc<Segments>> {
    let right = &job.rights[table];
    let interest = Interest {
        time: Some(right.layout.time),
        keys: right.layout.keys.clone(),
    };
    let plan = match &right.recording {
        Some(recording) => recording.replay(job, &right.plan).await?,
        None => Arc::clone(&right.plan),
    };
    Ok(Arc::new(
        Segments::with_interest(&plan, &job.context, &interest).await?,
    ))
}

/// Sends `sink` all rows that `left` can match, or without a left every row. Returns the encoder
/// of sieved rows' ids.
pub(super) async fn read_right<S: Sink>(
    job: &Arc<Job>,
    table: usize,
    segments: Arc<Segments>,
    left: Option<&[RecordBatch]>,
    sink: Arc<S>,
) -> Result<Option<Arc<KeyEncoder>>> {
    let _timer = job.metrics.read_time.timer();
    let (sieve, key_values) = match left {
        None => (None, None),
        Some(left) => {
            let rows = left.iter().map(RecordBatch::num_rows).sum();
            let (left, segments) = (left.to_vec(), Arc::clone(&segments));
            let build = job.compute(rows, move |job, workers| {
                left::sieve(job, table, &left, &segments, workers)
            });
            let (sieve, key_values) = build.await?;
            (Some(sieve), key_values)
        }
    };
    let forward = job.rights[table].clock.looks_forward();
    let mut schedule = match sieve.as_ref().filter(|_| job.options.prune) {
        Some(sieve) => Schedule::pruned(&segments, sieve, key_values.as_ref(), forward).await?,
        None => Schedule::all(&segments),
    };
    let mut round = schedule.first_round();
    if !forward && sieve.as_ref().is_some_and(Sieve::pays) {
        // Newest first, so that the rows kept early are those that make others needless.
        round.reverse();
    }
    let seen = sieve
        .as_ref()
        .filter(|_| schedule.has_gaps())
        .map(|sieve| Mutex::new(sieve.witnesses()));
    let reader = Arc::new(Reader {
        job: Arc::clone(job),
        segments: Arc::clone(&segments),
        table,
        sieve,
        sieve_lease: Mutex::new(job.budget.lease()),
        seen,
        sink,
    });
    let mut files = HashSet::new();
    loop {
        job.metrics.segments_read.add(round.len());
        files.extend(
            round
                .iter()
                .filter_map(|zone| Some(&segments.summary(zone.segment).file.as_ref()?.0)),
        );
        reader.read_round(round).await?;
        let next = reader
            .seen
            .as_ref()
            .map(|seen| schedule.next_round(&seen.lock(), job.threads()));
        round = next.unwrap_or_default();
        if round.is_empty() {
            break;
        }
    }
    job.metrics.files_read.add(files.len());
    job.metrics.segments_pruned.add(schedule.pruned);
    Ok(reader.sieve.as_ref().map(|sieve| Arc::clone(sieve.keys())))
}

struct Reader<S> {
    job: Arc<Job>,
    table: usize,
    segments: Arc<Segments>,
    sieve: Option<Sieve>,
    sieve_lease: Mutex<Lease>,
    seen: Option<Mutex<Witnesses>>,
    sink: Arc<S>,
}

impl<S: Sink> Reader<S> {
    async fn read_round(self: &Arc<Self>, zones: Vec<Zone>) -> Result<()> {
        if let [only] = &zones[..] {
            return self.read_zone(only.clone()).await;
        }
        let workers = self.segments.parallelism().min(zones.len());
        let zones = Arc::new(Mutex::new(zones.into_iter()));
        let mut tasks = JoinSet::new();
        for _ in 0..workers {
            let (reader, zones) = (Arc::clone(self), Arc::clone(&zones));
            tasks.spawn(async move {
                while let Some(zone) = { || zones.lock().next() }() {
                    reader.read_zone(zone).await?;
                }
                Ok::<_, DataFusionError>(())
            });
        }
        while let Some(outcome) = tasks.join_next().await {
            outcome.map_err(task_failed)??;
        }
        Ok(())
    }

    async fn read_zone(&self, zone: Zone) -> Result<()> {
        let ordered = self.segments.summary(zone.segment).time_ordered;
        let mut first_row = zone.rows.as_ref().map_or(0, |rows| rows.start);
        let right = &self.job.rights[self.table];
        let mut late = (self.sieve.as_ref())
            .and_then(|sieve| LateColumns::new(right, sieve, &self.segments, &zone));
        let mut batches = match &late {
            Some(late) => late.read_searched(),
            None => self.segments.open(zone.segment, zone.rows)?.boxed(),
        };
        let (mut kept, mut kept_rows) = (Vec::new(), 0);
        let (mut frame, mut rows) = (Vec::new(), 0);
        loop {
            let next = batches.try_next().await?;
            let added = next.as_ref().map_or(0, RecordBatch::num_rows);
            let ended = next.is_none();
            frame.extend(next.filter(|_| added > 0));
            rows += added;
            if rows > 0 && (ended || added >= LONE_FRAME_ROWS || rows >= self.segments.batch_rows())
            {
                let mut batch = concat_rows(&std::mem::take(&mut frame))?;
                if let Some(late) = &late {
                    batch = late.widen(&batch)?;
                }
                let (survivors, places) = self.sieve_frame(batch, ordered)?;
                let chunk = Chunk {
                    ordinal: (zone.segment as u64) << ROW_BITS | first_row as u64,
                    rows: survivors,
                };
                if let count @ 1.. = chunk.batch().num_rows() {
                    if let Some(late) = &mut late {
                        let all = || (0..count as u32).collect();
                        late.want(first_row as u32, places.unwrap_or_else(all));
                    }
                    kept_rows += count;
                    kept.push(chunk);
                }
                first_row += std::mem::take(&mut rows);
                // Tokio's budget counts batches, and allows too many of this size.
                tokio::task::yield_now().await;
            }
            if kept_rows > 0 && (ended || late.is_none() || kept_rows >= self.segments.batch_rows())
            {
                self.job
                    .metrics
                    .rows_kept
                    .add(std::mem::take(&mut kept_rows));
                if let Some(late) = &mut late {
                    late.fill_in(&mut kept).await?;
                }
                for chunk in std::mem::take(&mut kept) {
                    self.sink.push(chunk).await?;
                }
            }
            if ended {
                return Ok(());
            }
        }
    }

    /// The survivors, and their places in the frame unless they are all of it.
    fn sieve_frame(&self, frame: RecordBatch, ordered: bool) -> Result<(Rows, Option<Vec<u32>>)> {
        self.job.metrics.rows_read.add(frame.num_rows());
        let Some(sieve) = &self.sieve else {
            return Ok((Rows::Plain(frame), None));
        };
        let Survivors {
            rows,
            places,
            counts,
        } = sieve.apply(frame, ordered)?;
        // It is within its share of the limit. If the pool is full, the survivors spill instead.
        drop(self.sieve_lease.lock().try_resize(sieve.size()));
        self.job.metrics.add_scan(counts);
        if let Some(seen) = &self.seen {
            seen.lock().record(&rows);
        }
        Ok((Rows::Sieved(rows), places))
    }
}
