//! The index of one right table, and the probe that answers targets from it.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::error::ArrowError;

use super::clock::{Clock, targets};
use super::gathered::{Gathered, take_unmatched};
use super::prefetch::{AHEAD, prefetch};
use super::rows::{KeyedRows, RightLayout};
use super::time_index::{NO_ROW, TimeIndex};
use crate::columns::concat_column;
use crate::keys::KeyEncoder;
use crate::parallel::Workers;

/// Once there are this many pairs for each row, copying the columns into index order costs less
/// than the cache misses that it saves.
const PAIRS_PER_ROW_TO_REORDER: usize = 3;

/// A right table's rows in per-key time order.
#[derive(Debug)]
pub struct RightIndex {
    keys: Arc<KeyEncoder>,
    index: TimeIndex,
    /// The row at each position of the index, unless `columns` are in that order themselves.
    rows: Option<ScalarBuffer<u32>>,
    columns: Gathered,
}

impl RightIndex {
    /// Bytes a row costs while the index is built, beside two copies of its columns.
    pub const BYTES_PER_ROW: usize = 24;
    /// The most rows that one index holds.
    pub const MAX_ROWS: usize = NO_ROW as usize - 1;

    /// Indexes `chunks`, which are in input order and have ids from `keys`, to answer about
    /// `pairs` targets with the columns `gathered`.
    pub fn build(
        chunks: Vec<KeyedRows>,
        keys: Arc<KeyEncoder>,
        layout: &RightLayout,
        gathered: &[usize],
        pairs: usize,
        workers: &Workers,
    ) -> Result<Self, ArrowError> {
        let batches: Vec<RecordBatch> = chunks.iter().map(|chunk| chunk.batch.clone()).collect();
        let tiebreaker = match batches.is_empty() {
            true => None,
            false => layout.tiebreaker(|column| concat_column(&batches, column))?,
        };
        let compare = tiebreaker.map(|columns| move |a, b| columns.compare(a, b));
        let keyed: Vec<_> = chunks
            .iter()
            .map(|chunk| (&chunk.times[..], &chunk.ids[..]))
            .collect();
        let (index, rows) = TimeIndex::build(
            &keyed,
            keys.len(),
            compare.as_ref().map(|f| f as _),
            workers,
        )?;
        drop((chunks, compare));
        let rows = UInt32Array::from(rows);
        let reorder = pairs / PAIRS_PER_ROW_TO_REORDER > rows.len();
        let columns = Gathered::new(batches, gathered, reorder.then_some(&rows), workers)?;
        Ok(Self {
            keys,
            index,
            rows: (!reorder).then(|| rows.into_parts().1),
            columns,
        })
    }

    /// The encoder whose ids [`Self::probe`] takes.
    pub fn keys(&self) -> &KeyEncoder {
        &self.keys
    }

    /// The match of each left row at each offset, left row by left row.
    pub fn probe(&self, clock: &Clock, times: &[i64], ids: &[u32], offsets: &[i64]) -> UInt32Array {
        let mut found = self
            .index
            .find(ids, &clock.cuts(times, offsets), clock.looks_forward());
        if clock.has_tolerance() {
            let right_times = self.index.times();
            for (at, target) in found.iter_mut().zip(targets(times, offsets)) {
                let near = right_times
                    .get(*at as usize)
                    .is_some_and(|&t| clock.tolerates(target, t));
                *at = if near { *at } else { NO_ROW };
            }
        }
        let nulls = take_unmatched(&mut found);
        if let Some(rows) = self.rows.as_deref().filter(|rows| !rows.is_empty()) {
            for pair in 0..found.len() {
                found
                    .get(pair + AHEAD)
                    .inspect(|&&ahead| prefetch(rows, ahead as usize));
                found[pair] = rows[found[pair] as usize];
            }
        }
        UInt32Array::new(found.into(), nulls)
    }

    /// The columns that [`Self::probe`] gives positions in.
    pub fn columns(&self) -> &Gathered {
        &self.columns
    }

    /// The rows that can still match once every cut is at or after `cut` (or, without `ascending`,
    /// at or before it): those on that side, and each key's nearest on the other. Rows are
    /// numbered through the chunks that were indexed. The index must be built for no pairs.
    pub fn rows_beyond(&self, cut: i64, ascending: bool) -> UInt32Array {
        let rows = self.rows.as_deref().unwrap_or_default();
        let mut kept = Vec::new();
        for range in self.index.key_ranges() {
            let passed = self.index.times()[range.clone()].partition_point(|&time| time <= cut);
            let rows = &rows[range];
            kept.extend_from_slice(match ascending {
                true => &rows[passed.saturating_sub(1)..],
                false => &rows[..rows.len().min(passed + 1)],
            });
        }
        kept.into()
    }

    /// Bytes held.
    pub fn size(&self) -> usize {
        let rows = self.rows.as_deref().map_or(0, size_of_val);
        self.columns.size() + self.index.size() + self.keys.size() + rows
    }
}
