//! The left's targets, each time plus each offset, kept implicit and listed a range at a time.

use std::ops::Range;
use std::sync::OnceLock;

use arrow::buffer::ScalarBuffer;
use arrow::error::ArrowError;

use super::clock::Clock;
use super::sort::sort_by_time;
use super::time_index::TimeIndex;
use crate::keys::NO_KEY;
use crate::parallel::Workers;

/// What the left asks of one right table. Its orderings are built only if they are needed.
#[derive(Debug)]
pub struct Targets {
    pub(super) clock: Clock,
    chunks: Vec<(ScalarBuffer<i64>, Vec<u32>)>,
    rows: usize,
    /// Each key's earliest and latest left time; reversed for a key with no row.
    extents: Vec<(i64, i64)>,
    extent: (i64, i64),
    by_time: OnceLock<(Vec<i64>, Vec<u32>)>,
    by_key: OnceLock<(Vec<i64>, Vec<Range<usize>>)>,
}

impl Targets {
    /// Bytes that a left row can cost here.
    pub const BYTES_PER_ROW: usize = 32;

    /// Takes the left's times, from [`left_times`](super::left_times), and ids below `keys`.
    pub fn new(
        clock: Clock,
        chunks: Vec<(ScalarBuffer<i64>, Vec<u32>)>,
        keys: usize,
        workers: &Workers,
    ) -> Result<Self, ArrowError> {
        let widen = |(first, last): (i64, i64), (a, b): (i64, i64)| (first.min(a), last.max(b));
        let shares = chunks.chunks(chunks.len().div_ceil(workers.threads()).max(1));
        let shares = workers.map(shares, |share| {
            let (mut extents, mut rows) = (vec![(i64::MAX, i64::MIN); keys], 0);
            for (times, ids) in share {
                workers.check()?;
                for (&time, &id) in times.iter().zip(ids) {
                    if let Some(extent) = extents.get_mut(id as usize) {
                        *extent = widen(*extent, (time, time));
                        rows += 1;
                    }
                }
            }
            Ok((extents, rows))
        })?;
        let rows = shares.iter().map(|(_, rows)| rows).sum();
        let of_key = |key| {
            shares
                .iter()
                .map(move |(extents, _)| extents[key])
                .fold((i64::MAX, i64::MIN), widen)
        };
        let extents: Vec<_> = (0..keys).map(|key: usize| of_key(key)).collect();
        let extent = extents.iter().copied().fold((i64::MAX, i64::MIN), widen);
        let (by_time, by_key) = (OnceLock::new(), OnceLock::new());
        Ok(Self {
            clock,
            chunks,
            rows,
            extents,
            extent,
            by_time,
            by_key,
        })
    }

    /// The number of targets.
    pub fn pairs(&self) -> usize {
        self.rows.saturating_mul(self.clock.offsets().len())
    }

    pub(super) fn keys(&self) -> usize {
        self.extents.len()
    }

    /// The first and last target of one key, or of all, unless there are none.
    pub(super) fn extent(&self, key: Option<u32>) -> Option<(i64, i64)> {
        let (first, last) = key.map_or(Some(&self.extent), |id| self.extents.get(id as usize))?;
        let offsets = self.clock.offsets();
        (first <= last).then(|| (first + offsets[0], last + offsets[offsets.len() - 1]))
    }

    /// The earliest and latest right ticks that can match one key, or any.
    pub(super) fn reach(&self, key: Option<u32>) -> (i64, i64) {
        self.extent(key)
            .map_or((i64::MAX, i64::MIN), |(first, last)| {
                (self.clock.reach(first).0, self.clock.reach(last).1)
            })
    }

    /// The left's times in order, and their key ids.
    pub(super) fn by_time(&self) -> (&[i64], &[u32]) {
        let (times, ids) = self.by_time.get_or_init(|| {
            let rows = self
                .chunks
                .iter()
                .flat_map(|(times, ids)| times.iter().zip(ids));
            let mut rows: Vec<_> = rows
                .filter(|(_, id)| **id != NO_KEY)
                .map(|(&time, &id)| (time, id))
                .collect();
            if !rows.is_sorted_by_key(|&(time, _)| time) {
                sort_by_time(&mut rows);
            }
            rows.into_iter().unzip()
        });
        (times, ids)
    }

    /// One key's left times, in order.
    pub(super) fn of_key(&self, key: u32) -> &[i64] {
        let (times, ranges) = self.by_key.get_or_init(|| {
            let (index, _) =
                TimeIndex::build(&[self.by_time()], self.keys(), None, &Workers::new(1))
                    .expect("nothing cancels these workers");
            (index.times().to_vec(), index.key_ranges().collect())
        });
        ranges
            .get(key as usize)
            .map_or(&[], |range| &times[range.clone()])
    }

    /// The pairs whose cut lies in `ticks`, as runs of `times` and of the offsets.
    pub(super) fn cuts_in<'a>(
        &'a self,
        times: &'a [i64],
        ticks: Range<i64>,
    ) -> impl Iterator<Item = (Range<usize>, &'a [i64])> {
        let offsets = self.clock.offsets();
        let [from, to] =
            [ticks.start, ticks.end].map(|t| self.clock.first_target_cutting(t.into()));
        let rows = count_below(times, from - i128::from(offsets[offsets.len() - 1]))
            ..count_below(times, to - i128::from(offsets[0]));
        let within = move |values: &[i64], other: i64| {
            count_below(values, from - i128::from(other))
                ..count_below(values, to - i128::from(other))
        };
        (0..rows.len().min(offsets.len())).map(move |index| {
            if rows.len() < offsets.len() {
                let row = rows.start + index;
                return (row..row + 1, &offsets[within(offsets, times[row])]);
            }
            let found = within(&times[rows.clone()], offsets[index]);
            (
                rows.start + found.start..rows.start + found.end,
                &offsets[index..=index],
            )
        })
    }

    /// Of one key or of all, the nearest target that has all of `first..=last` on the side it
    /// looks towards.
    pub(super) fn next_target(&self, key: Option<u32>, (first, last): (i64, i64)) -> Option<i64> {
        let forward = self.clock.looks_forward();
        let edge = self
            .clock
            .first_target_cutting(if forward { first } else { last }.into());
        let (earliest, latest) = self.extent(key)?;
        match (edge <= earliest.into(), edge > latest.into()) {
            (true, _) => return (!forward).then_some(earliest),
            (_, true) => return forward.then_some(latest),
            _ => {}
        }
        let times = key.map_or_else(|| self.by_time().0, |key| self.of_key(key));
        let offsets = self.clock.offsets();
        let from = count_below(times, edge - i128::from(offsets[offsets.len() - 1]));
        let to = count_below(times, edge - i128::from(offsets[0]));
        let times = &times[from.saturating_sub(1)..times.len().min(to + 1)];
        let (few, many) = if times.len() < offsets.len() {
            (times, offsets)
        } else {
            (offsets, times)
        };
        let nearest = few.iter().filter_map(|&one| {
            let below = count_below(many, edge - i128::from(one));
            many.get(below.checked_sub(forward.into())?)
                .map(|other| one + other)
        });
        if forward {
            nearest.max()
        } else {
            nearest.min()
        }
    }
}

fn count_below(sorted: &[i64], bound: i128) -> usize {
    match i64::try_from(bound) {
        Ok(bound) => sorted.partition_point(|&value| value < bound),
        Err(_) if bound < 0 => 0,
        Err(_) => sorted.len(),
    }
}
