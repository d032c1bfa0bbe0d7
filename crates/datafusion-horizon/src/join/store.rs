//! Holds one input's rows in memory for as long as they fit, and then spills them in sorted runs.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use horizon_kernels::{KeyEncoder, KeyedRows, RightIndex};
use parking_lot::Mutex;

use super::job::Job;
use super::memory::{Lease, working_size};
use super::merge::{self, Merged};
use super::queue::HeldIndex;
use super::read::{Chunk, Rows, Sink};
use super::runs::{RunLayout, RunWriter, Runs};

/// Sorting and writing a larger run would delay a cancellation.
const MAX_RUN_BYTES: usize = 256 << 20;

pub(super) struct Store {
    job: Arc<Job>,
    max_bytes: usize,
    held: Mutex<Held>,
    writer: Arc<RunWriter>,
}

struct Held {
    chunks: VecDeque<(Chunk, usize)>,
    bytes: usize,
    rows: usize,
    /// Covers `bytes`, except while chunks that the pool refused are on their way to disk.
    lease: Lease,
    spilling: bool,
}

impl Held {
    /// Removes the oldest chunks, to make a run of about `bytes`.
    fn take_run(&mut self, bytes: usize) -> (Vec<Chunk>, Lease) {
        let (mut run, mut taken) = (Vec::new(), 0);
        while taken < bytes
            && let Some((chunk, size)) = self.chunks.pop_front()
        {
            taken += size;
            run.push(chunk);
        }
        self.bytes -= taken;
        (run, self.lease.split(taken))
    }
}

impl Store {
    pub fn new(job: &Arc<Job>, layout: RunLayout, max_bytes: usize) -> Self {
        let lease = job.budget.lease();
        let held = Held {
            chunks: VecDeque::new(),
            bytes: 0,
            rows: 0,
            lease,
            spilling: false,
        };
        let writer = Arc::new(RunWriter::new(job, layout));
        Self {
            job: Arc::clone(job),
            max_bytes,
            held: Mutex::new(held),
            writer,
        }
    }

    pub fn has_spilled(&self) -> bool {
        self.held.lock().spilling
    }

    /// Each thread may be writing one run while the next one fills.
    fn run_bytes(&self) -> usize {
        (self.max_bytes / self.job.threads().clamp(2, 4)).clamp(1, MAX_RUN_BYTES)
    }

    /// Writes runs while at least `least` bytes are held.
    async fn spill(&self, least: usize) -> Result<()> {
        loop {
            let (run, lease) = match &mut *self.held.lock() {
                held if held.bytes >= least => held.take_run(self.run_bytes()),
                _ => return Ok(()),
            };
            self.writer.write(run, lease).await?;
        }
    }

    /// Indexes the rows of a store that has not spilled. `keys` is the encoder of sieved rows.
    pub async fn index(
        &self,
        table: usize,
        keys: Option<Arc<KeyEncoder>>,
        pairs: usize,
    ) -> Result<Arc<HeldIndex>> {
        let (mut chunks, mut lease) = self.held.lock().take_run(usize::MAX);
        chunks.sort_by_key(|chunk| chunk.ordinal);
        let rows = chunks.iter().map(|chunk| chunk.batch().num_rows()).sum();
        let build = self.job.compute(rows, move |job, workers| {
            let _timer = job.metrics.index_time.timer();
            let right = &job.rights[table];
            let mut own_keys = right.new_encoder()?;
            let keyed = chunks.into_iter().map(|chunk| match chunk.rows {
                Rows::Sieved(rows) => Ok(rows),
                Rows::Plain(batch) => {
                    workers.check()?;
                    KeyedRows::intern(batch, &right.layout, &mut own_keys)
                }
            });
            let keyed = keyed.collect::<Result<_, _>>()?;
            let keys = keys.unwrap_or_else(|| Arc::new(own_keys));
            let index =
                RightIndex::build(keyed, keys, &right.layout, &right.gathered, pairs, workers)?;
            lease.try_resize(index.size())?;
            Ok(Arc::new(HeldIndex {
                index,
                _lease: lease,
            }))
        });
        build.await
    }

    /// Merges `left` with the rows of a store that has not spilled. If either is out of order, the
    /// rows stay in the store.
    pub async fn merge(self: &Arc<Self>, left: &[RecordBatch]) -> Result<Option<Arc<Merged>>> {
        let (store, left) = (Arc::clone(self), left.to_vec());
        let rows = left.iter().map(RecordBatch::num_rows).sum();
        let merge = self.job.compute(rows, move |job, workers| {
            let _timer = job.metrics.index_time.timer();
            let held = &mut *store.held.lock();
            let chunks = held.chunks.make_contiguous();
            chunks.sort_by_key(|(chunk, _)| chunk.ordinal);
            let right: Vec<_> = chunks
                .iter()
                .map(|(chunk, _)| chunk.batch().clone())
                .collect();
            let Some(found) = merge::find(job, &left, &right, workers)? else {
                return Ok(None);
            };
            let (_, lease) = held.take_run(usize::MAX);
            Merged::new(job, found, right, lease, workers).map(Some)
        });
        merge.await
    }

    /// All rows as sorted runs. They stay in memory only if none was spilled and they take no
    /// more than `keep_bytes`.
    pub async fn take_runs(&self, keep_bytes: usize) -> Result<Runs> {
        let keep = matches!(&*self.held.lock(), held if !held.spilling && held.bytes <= keep_bytes);
        if keep {
            let (chunks, lease) = self.held.lock().take_run(usize::MAX);
            return self.writer.keep(chunks, lease).await;
        }
        self.spill(1).await?;
        self.writer.finish()
    }

    /// Stores left rows, which need no ordinals.
    pub async fn push_batch(&self, batch: RecordBatch) -> Result<()> {
        self.push(Chunk {
            ordinal: 0,
            rows: Rows::Plain(batch),
        })
        .await
    }
}

impl Sink for Store {
    async fn push(&self, chunk: Chunk) -> Result<()> {
        let size = working_size(chunk.batch());
        let least = {
            let held = &mut *self.held.lock();
            held.rows += chunk.batch().num_rows();
            held.bytes += size;
            held.chunks.push_back((chunk, size));
            let refused = held.lease.try_resize(held.bytes).is_err();
            held.spilling |=
                refused || held.bytes > self.max_bytes || held.rows > RightIndex::MAX_ROWS;
            match (refused, held.spilling) {
                (true, _) => 1,
                (_, true) => self.run_bytes(),
                _ => return Ok(()),
            }
        };
        self.spill(least).await
    }
}
