//! Sieves rows that come in any order, against each key's own targets.
//!
//! A row can match only if it is the nearest to the first target that sees it. That target's slot
//! holds the nearest time so far, and a row survives only by equalling or beating it.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::targets::Targets;
use super::time_index::TimeIndex;
use crate::parallel::Workers;

/// Rows looked up at once, to stay in the first-level cache.
const BLOCK_ROWS: usize = 2_048;

#[derive(Debug)]
pub(super) struct Slots {
    cuts: TimeIndex,
    /// The nearest time in each slot, inverted when looking forward so that greater is nearer.
    /// Threads may overwrite it with a farther one, which only keeps more rows.
    nearest: Vec<AtomicI64>,
    forward: bool,
}

impl Slots {
    /// Bytes that a target costs while the slots are built.
    pub const BYTES_PER_TARGET: usize = 48;

    pub fn new(left: &Targets) -> Self {
        let (times, ids) = left.by_time();
        let offsets = left.clock.offsets();
        let cuts = left.clock.cuts(times, offsets);
        let ids: Vec<u32> = ids
            .iter()
            .flat_map(|&id| offsets.iter().map(move |_| id))
            .collect();
        let (cuts, _) = TimeIndex::build(&[(&cuts, &ids)], left.keys(), None, &Workers::new(1))
            .expect("nothing cancels these workers");
        let nearest = cuts
            .times()
            .iter()
            .map(|_| AtomicI64::new(i64::MIN))
            .collect();
        Self {
            cuts,
            nearest,
            forward: left.clock.looks_forward(),
        }
    }

    pub fn size(&self) -> usize {
        self.cuts.size() + size_of_val(&self.nearest[..])
    }

    /// The rows that survive, in order.
    pub fn sieve(&self, times: &[i64], ids: &[u32]) -> Vec<u32> {
        let invert = -i64::from(self.forward);
        let mut candidates = Vec::new();
        let mut earlier = Vec::new();
        // Newest first: in a sorted run, the first row to reach a slot then wins it.
        let blocks = times
            .chunks(BLOCK_ROWS)
            .zip(ids.chunks(BLOCK_ROWS))
            .enumerate()
            .rev();
        for (block, (times, ids)) in blocks {
            // A row is at or before a cut when the tick before it is before the cut.
            earlier.clear();
            earlier.extend(times.iter().map(|time| time.saturating_sub(1)));
            let slots = self.cuts.find(ids, &earlier, !self.forward);
            for (row, (&time, &slot)) in times.iter().zip(&slots).enumerate().rev() {
                let Some(nearest) = self.nearest.get(slot as usize) else {
                    continue;
                };
                if time ^ invert >= nearest.load(Relaxed) {
                    nearest.store(time ^ invert, Relaxed);
                    candidates.push(((block * BLOCK_ROWS + row) as u32, slot));
                }
            }
        }
        let still_nearest = |&(row, slot): &(u32, u32)| {
            times[row as usize] ^ invert >= self.nearest[slot as usize].load(Relaxed)
        };
        candidates
            .into_iter()
            .rev()
            .filter(still_nearest)
            .map(|(row, _)| row)
            .collect()
    }
}
