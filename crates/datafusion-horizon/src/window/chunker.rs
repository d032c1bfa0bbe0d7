//! Joins batches into chunks long enough that a visit to a key pays for itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use horizon_kernels::window::{Chunk, LinearSearcher};
use horizon_kernels::{cast_to, concat_column, rows_size};

use super::keyer::Keyed;
use super::run::{Flow, Run};

/// A visit misses the cache and mispredicts its loops. With 32 rows a key, a moving average over
/// 5,000 keys took half as long again.
const ROWS_PER_KEY: usize = 128;
/// A chunk of this many batches stays in the cache, and still dwarfs the cost of its tasks.
pub(super) const MIN_BATCHES: usize = 8;
/// A chunk of this many takes tens of milliseconds, which is how long a cancellation may wait.
const MAX_BATCHES: usize = 256;
/// Wide rows end a chunk early: at this many bytes for each row that it was meant to have.
const BYTES_PER_ROW: usize = 64;
/// A dozen chunks may be in flight, each with a grouped copy.
const CHUNKS_PER_MEMORY_LIMIT: usize = 64;

/// The batches of one chunk.
pub(super) struct Pieces {
    pieces: Vec<Keyed>,
    first_ordinal: u64,
    rows: usize,
    ends_keys: bool,
    /// Whether the ids so far ascend, so that the rows need no gather.
    grouped: bool,
    has_single_key_batch: bool,
    reservation: MemoryReservation,
}

/// A chunk, with the batches that it was made of.
pub(super) struct Grouped {
    pub chunk: Chunk,
    pub batches: Vec<RecordBatch>,
    pub reservation: MemoryReservation,
}

impl Pieces {
    /// Permutes and gathers the columns that the kernels read.
    pub fn group(self, run: &Run) -> Result<Grouped> {
        let program = &run.program;
        let last = self.pieces.last();
        let ids: Vec<_> = self.pieces.iter().map(|piece| &piece.ids[..]).collect();
        let runs = LinearSearcher::group(&ids, last.map_or(0, |last| last.keys));
        run.metrics
            .gathers
            .add(usize::from(runs.permutation().is_some()));
        run.metrics.keys_touched.add(runs.iter().len());

        let batches: Vec<_> = self
            .pieces
            .iter()
            .map(|piece| piece.batch.clone())
            .collect();
        let mut columns = Vec::new();
        let mut order = None;
        for (index, &column) in program.gathered.iter().enumerate() {
            let data_type = program.prepared.field(column).data_type();
            let joined = match last {
                Some(_) => cast_to(&concat_column(&batches, column)?, data_type)?,
                None => new_empty_array(data_type),
            };
            if program.range == Some(index) {
                order = Some((
                    index,
                    joined.slice(self.rows.saturating_sub(1), self.rows.min(1)),
                ));
            }
            columns.push(runs.gather(&joined)?);
        }
        let starts = program.needs_starts().then_some(columns.len());
        if starts.is_some() {
            let flags: Vec<bool> = self
                .pieces
                .iter()
                .flat_map(|piece| &piece.starts)
                .copied()
                .collect();
            columns.push(runs.gather(&(Arc::new(BooleanArray::from(flags)) as ArrayRef))?);
        }
        let watermark = last.and_then(|last| last.watermark);
        let chunk = Chunk {
            runs,
            columns,
            order,
            starts,
            first_ordinal: self.first_ordinal,
            watermark,
            ends_keys: self.ends_keys,
        };
        Ok(Grouped {
            chunk,
            batches,
            reservation: self.reservation,
        })
    }
}

struct Chunker {
    run: Arc<Run>,
    input: Flow<Keyed>,
    /// A piece that could not join the last chunk.
    carried: Option<Keyed>,
    rows: u64,
    finished: bool,
    reservation: MemoryReservation,
}

/// The last chunk ends all keys, and may have no rows.
pub(super) fn chunks(run: &Arc<Run>, input: Flow<Keyed>) -> Flow<Pieces> {
    let chunker = Chunker {
        run: Arc::clone(run),
        input,
        carried: None,
        rows: 0,
        finished: false,
        reservation: run.reserve("chunks", false),
    };
    stream::try_unfold(chunker, |mut chunker| async move {
        Ok(if chunker.finished {
            None
        } else {
            Some((chunker.next().await?, chunker))
        })
    })
    .boxed()
}

impl Chunker {
    async fn next(&mut self) -> Result<Pieces> {
        let mut chunk = Pieces {
            pieces: vec![],
            first_ordinal: self.rows,
            rows: 0,
            ends_keys: false,
            grouped: true,
            has_single_key_batch: false,
            reservation: self.reservation.new_empty(),
        };
        loop {
            let piece = match self.carried.take() {
                Some(piece) => Some(piece),
                None => self.input.try_next().await?,
            };
            let Some(piece) = piece else {
                (self.finished, chunk.ends_keys) = (true, true);
                return Ok(chunk);
            };

            let ascends = piece.ids.is_sorted();
            let latest = chunk.pieces.last().and_then(|last| last.ids.last());
            let grouped = chunk.grouped
                && ascends
                && piece.ids.first().is_none_or(|first| Some(first) >= latest);
            let single_key =
                chunk.has_single_key_batch || (ascends && piece.ids.first() == piece.ids.last());
            // The batch itself exists whether or not the pool has room, so the first is always taken.
            let bytes = 2 * rows_size(&piece.batch);
            if chunk.pieces.is_empty() {
                chunk.reservation.grow(bytes);
            } else if (single_key && !grouped) || chunk.reservation.try_grow(bytes).is_err() {
                self.carried = Some(piece);
                return Ok(chunk);
            }

            (chunk.grouped, chunk.has_single_key_batch, chunk.ends_keys) =
                (grouped, single_key, piece.ends_keys);
            chunk.rows += piece.batch.num_rows();
            self.rows += piece.batch.num_rows() as u64;
            let wanted = self.wanted_rows(if grouped { 0 } else { piece.keys });
            let most_bytes =
                (wanted * BYTES_PER_ROW).min(self.run.memory_limit() / CHUNKS_PER_MEMORY_LIMIT);
            chunk.pieces.push(piece);
            if self.run.live
                || chunk.ends_keys
                || chunk.rows >= wanted
                || chunk.reservation.size() / 2 >= most_bytes
            {
                return Ok(chunk);
            }
        }
    }

    fn wanted_rows(&self, keys: usize) -> usize {
        let batch_size = self.run.batch_size();
        // DataFusion's evaluators are too slow for a longer chunk to be cancelled promptly.
        let most = if self.run.program.is_native() {
            MAX_BATCHES
        } else {
            MIN_BATCHES
        };
        (keys * ROWS_PER_KEY).clamp(MIN_BATCHES * batch_size, most * batch_size)
    }
}
