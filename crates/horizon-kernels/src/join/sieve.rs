//! Drops the right rows that no target can match. Keeping too many is harmless, so each frame
//! is sieved on its own, in any order and on any thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, Int64Array, RecordBatch, UInt32Array};
use arrow::error::ArrowError;

use super::frame::{Codes, sieve_frame};
use super::rows::{KeyedRows, RightLayout};
use super::scan::{ScanCounts, ScanOptions};
use super::slots::Slots;
use super::targets::Targets;
use crate::columns::copy_rows;
use crate::keys::KeyEncoder;
use crate::time::{ascends, ticks};

/// Each frame keeps a row for every key. Once that exceeds this many rows for each target, the
/// slots thin the survivors out.
const SURVIVORS_PER_TARGET: usize = 16;
const CACHED_FRAME_ROWS: usize = 1 << 18;
const FRAME_ROWS_PER_KEY: usize = 256;

/// How a [`Sieve`] works.
#[derive(Debug, Clone, Copy)]
pub struct SieveOptions {
    /// For time-ordered frames.
    pub scan: ScanOptions,
    /// Whether to sieve at all. Otherwise only rows of unknown keys or out of reach are dropped.
    pub enabled: bool,
    /// The most targets to list in memory for rows that are not in time order.
    pub max_listed_targets: usize,
    /// At most how many rows the right has, if known.
    pub right_rows: Option<usize>,
}

/// What a [`Sieve`] leaves of a frame.
#[derive(Debug)]
pub struct Survivors {
    /// The rows that may match, in order.
    pub rows: KeyedRows,
    /// Their places in the frame, unless they are all of it.
    pub places: Option<Vec<u32>>,
    /// The work of the scan.
    pub counts: ScanCounts,
}

impl Survivors {
    fn all(rows: KeyedRows) -> Self {
        let (places, counts) = Default::default();
        Self {
            rows,
            places,
            counts,
        }
    }
}

/// The sieve of one right table.
#[derive(Debug)]
pub struct Sieve {
    pub(super) targets: Targets,
    keys: Arc<KeyEncoder>,
    layout: RightLayout,
    options: SieveOptions,
    rows_seen: AtomicUsize,
    rows_kept: AtomicUsize,
    slots: OnceLock<Slots>,
    /// The right ticks within each key's reach.
    reach: OnceLock<Vec<(i64, i64)>>,
}

impl Sieve {
    /// With fewer right rows than this for each target, most survive and keeping them all is faster.
    pub const ROWS_PER_TARGET: usize = 2;
    /// Bytes that a listed target costs.
    pub const BYTES_PER_TARGET: usize = Slots::BYTES_PER_TARGET;

    /// A sieve for `targets`, whose ids come from `keys`.
    pub fn new(
        targets: Targets,
        keys: Arc<KeyEncoder>,
        layout: RightLayout,
        options: SieveOptions,
    ) -> Self {
        let (rows_seen, rows_kept) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let (slots, reach) = (OnceLock::new(), OnceLock::new());
        let sieve = Self {
            targets,
            keys,
            layout,
            options,
            rows_seen,
            rows_kept,
            slots,
            reach,
        };
        if sieve.pays() {
            // Sorted here, or else every thread would wait for it inside its first frame.
            sieve.targets.by_time();
        }
        sieve
    }

    /// The encoder of the survivors' ids.
    pub fn keys(&self) -> &Arc<KeyEncoder> {
        &self.keys
    }

    /// The number of targets.
    pub fn pairs(&self) -> usize {
        self.targets.pairs()
    }

    /// Bytes held for the keys and for listed targets, which are made only when a frame needs them.
    pub fn size(&self) -> usize {
        self.keys.size() + self.slots.get().map_or(0, Slots::size)
    }

    /// Whether the right is known to have at least so many `rows` for each target, and is sieved.
    pub fn keeps_one_in(&self, rows: usize) -> bool {
        let right_rows = self.options.right_rows.unwrap_or(0);
        self.options.enabled && right_rows.max(self.rows_seen.load(Relaxed)) / rows >= self.pairs()
    }

    /// Whether the right is known to be large enough to be worth sieving.
    pub fn pays(&self) -> bool {
        self.keeps_one_in(Self::ROWS_PER_TARGET)
    }

    /// The best length for a frame that is decoded just before it is sieved: short enough to stay in
    /// the processor's cache, unless the row that it keeps of every key would add up.
    pub fn frame_rows(&self) -> usize {
        (self.keys.len() * FRAME_ROWS_PER_KEY).max(CACHED_FRAME_ROWS)
    }

    /// Sieves one frame. `ordered` vouches for its time order.
    pub fn apply(&self, frame: RecordBatch, ordered: bool) -> Result<Survivors, ArrowError> {
        let rows = frame.num_rows();
        self.rows_seen.fetch_add(rows, Relaxed);
        let times = ticks(frame.column(self.layout.time))?;
        let columns = self.layout.key_columns(&frame);
        if self.pays() && self.keys.len() <= rows && self.is_ordered(&frame, &times, ordered)? {
            let codes = Codes::new(&self.keys, &columns, rows)?;
            let scanned = sieve_frame(&self.targets, times.values(), &codes, &self.options.scan);
            if let Some((kept, counts)) = scanned {
                let total = self.rows_kept.fetch_add(kept.len(), Relaxed);
                let mut kept = Survivors {
                    rows: self.copy(&frame, &kept, |row| codes.id_at(row))?,
                    places: Some(kept),
                    counts,
                };
                if total / SURVIVORS_PER_TARGET > self.pairs() {
                    kept = self.sieve_any_order(kept)?;
                }
                return Ok(kept);
            }
        }
        let all = KeyedRows::new(frame, &times, self.keys.lookup(&columns, rows)?);
        self.sieve_any_order(Survivors::all(all))
    }

    fn is_ordered(
        &self,
        frame: &RecordBatch,
        times: &Int64Array,
        vouched: bool,
    ) -> Result<bool, ArrowError> {
        if times.is_empty() || times.null_count() > 0 || !(vouched || ascends(times.values())) {
            return Ok(false);
        }
        let times = times.values();
        let tiebreaker = self
            .layout
            .tiebreaker(|column| Ok(Arc::clone(frame.column(column))))?;
        Ok(tiebreaker.is_none_or(|columns| {
            let mut ties = (1..times.len()).filter(|&row| times[row - 1] == times[row]);
            ties.all(|row| columns.compare(row - 1, row).is_le())
        }))
    }

    fn sieve_any_order(&self, so_far: Survivors) -> Result<Survivors, ArrowError> {
        let rows = &so_far.rows;
        let mut kept = if self.pays() && self.pairs() <= self.options.max_listed_targets {
            self.slots
                .get_or_init(|| Slots::new(&self.targets))
                .sieve(&rows.times, &rows.ids)
        } else {
            let reach = self.reach.get_or_init(|| {
                (0..self.keys.len() as u32)
                    .map(|key| self.targets.reach(Some(key)))
                    .collect()
            });
            let in_reach = |&row: &usize| {
                let within = |&(first, last)| (first..=last).contains(&rows.times[row]);
                reach.get(rows.ids[row] as usize).is_some_and(within)
            };
            // A copy pays only if it drops most rows, which a sample shows well enough.
            let sample = (0..rows.ids.len()).step_by(rows.ids.len() / 256 + 1);
            if sample.clone().filter(in_reach).count() * 2 > sample.len() {
                return Ok(so_far);
            }
            (0..rows.ids.len())
                .filter(in_reach)
                .map(|row| row as u32)
                .collect()
        };
        let rows = self.copy(&rows.batch, &kept, |row| rows.ids[row])?;
        if let Some(places) = &so_far.places {
            kept.iter_mut().for_each(|row| *row = places[*row as usize]);
        }
        Ok(Survivors {
            rows,
            places: Some(kept),
            counts: so_far.counts,
        })
    }

    fn copy(
        &self,
        frame: &RecordBatch,
        rows: &[u32],
        id_at: impl Fn(usize) -> u32,
    ) -> Result<KeyedRows, ArrowError> {
        let ids = rows.iter().map(|&row| id_at(row as usize)).collect();
        let batch = copy_rows(frame, &UInt32Array::from(rows.to_vec()))?;
        let times = ticks(batch.column(self.layout.time))?;
        Ok(KeyedRows::new(batch, &times, ids))
    }
}
