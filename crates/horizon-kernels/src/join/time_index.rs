//! Times grouped by key and sorted, with a directory that finds any time in constant steps.
//!
//! ```text
//! spans      key 0          key 1
//! directory  0 2 2 5        5 6 8       where each equal slice of the key's time range starts
//! times      1 3 9 9 11     2 6 7
//! ```
//!
//! A lookup depends on no earlier one, so the processor overlaps their cache misses, and the
//! order of the targets does not matter. A crowded slice falls back on binary search.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

use arrow::error::ArrowError;

use crate::keys::NO_KEY;
use crate::parallel::Workers;
use crate::time::ascends;

/// The position given where no row matches.
pub(super) const NO_ROW: u32 = u32::MAX;
/// Times compared at once. Slices average 2 to 4 rows, so 98% fit.
pub(super) const WINDOW: usize = 8;
/// Rows in one job of the build, between checks for cancellation.
const JOB_ROWS: usize = 1 << 18;

/// Times and their key ids. Rows with [`NO_KEY`] are left out of the index.
pub(super) type KeyedTimes<'a> = (&'a [i64], &'a [u32]);
/// Orders two rows of one key and time, by their row numbers.
pub(super) type Tiebreak<'a> = Option<&'a (dyn Fn(usize, usize) -> Ordering + Sync)>;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Span {
    first_time: i64,
    pub start: u32,
    pub end: u32,
    last_slice: u32,
    shift: u32,
}

impl Span {
    fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline(always)]
    pub fn slice_of(&self, time: i64) -> usize {
        let distance = time.max(self.first_time).wrapping_sub(self.first_time) as u64;
        (distance >> self.shift).min(self.last_slice.into()) as usize
    }
}

/// Where a key's directory begins. Each key has room for half its rows and three entries more.
pub(super) fn directory_start(key: usize, start: u32) -> usize {
    start as usize / 2 + 3 * key
}

#[derive(Debug)]
pub(super) struct TimeIndex {
    pub(super) spans: Vec<Span>,
    pub(super) directory: Vec<u32>,
    /// Followed by [`WINDOW`] entries of padding.
    pub(super) times: Vec<i64>,
}

impl TimeIndex {
    /// Sorts rows by key, time, tiebreak and row number. Also returns the row at each position.
    /// Rows are numbered through all `chunks`, and must be fewer than [`NO_ROW`].
    pub fn build(
        chunks: &[KeyedTimes<'_>],
        keys: usize,
        tiebreak: Tiebreak<'_>,
        workers: &Workers,
    ) -> Result<(Self, Vec<u32>), ArrowError> {
        let (mut spans, mut times, mut rows) = group_by_key(chunks, keys, workers)?;
        let mut directory = vec![0; directory_start(keys, rows.len() as u32)];
        let mut jobs = Vec::new();
        let mut rest = (
            &mut spans[..],
            &mut times[..],
            &mut rows[..],
            &mut directory[..],
        );
        let mut key = 0;
        while let Some(start) = rest.0.first().map(|span| span.start) {
            let count = rest
                .0
                .partition_point(|span| ((span.start - start) as usize) < JOB_ROWS);
            let end = rest.0[count - 1].end;
            let entries = directory_start(key + count, end) - directory_start(key, start);
            let (spans, times, rows, directory) = (
                rest.0.split_at_mut(count),
                rest.1.split_at_mut((end - start) as usize),
                rest.2.split_at_mut((end - start) as usize),
                rest.3.split_at_mut(entries),
            );
            jobs.push((spans.0, times.0, rows.0, directory.0));
            rest = (spans.1, times.1, rows.1, directory.1);
            key += count;
        }
        workers.map(jobs, |(spans, times, rows, directory)| {
            let base = spans[0].start;
            for (key, span) in spans.iter_mut().enumerate() {
                let range = (span.start - base) as usize..(span.end - base) as usize;
                let times = &mut times[range.clone()];
                sort_key(times, &mut rows[range], tiebreak);
                let at = directory_start(key, span.start) - directory_start(0, base);
                fill_directory(span, times, &mut directory[at..]);
            }
            Ok(())
        })?;
        Ok((
            Self {
                spans,
                directory,
                times,
            },
            rows,
        ))
    }

    /// The time at each position.
    pub fn times(&self) -> &[i64] {
        &self.times[..self.times.len() - WINDOW]
    }

    /// Each key's positions.
    pub fn key_ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.spans
            .iter()
            .map(|span| span.start as usize..span.end as usize)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.spans[..]) + size_of_val(&self.directory[..]) + size_of_val(self.times())
    }
}

/// Each key's span, and the time and row at each position.
type Grouped = (Vec<Span>, Vec<i64>, Vec<u32>);

/// A stable counting sort by key, with a run of the rows for each thread.
fn group_by_key(
    chunks: &[KeyedTimes<'_>],
    keys: usize,
    workers: &Workers,
) -> Result<Grouped, ArrowError> {
    let total: usize = chunks.iter().map(|(times, _)| times.len()).sum();
    // Each share counts every key, so many keys and few rows make few shares.
    let share_count = workers.threads().min(total / (keys + JOB_ROWS / 4)).max(1);
    let mut shares = vec![Vec::new(); share_count];
    let mut row = 0;
    for (times, ids) in chunks {
        for (times, ids) in times.chunks(JOB_ROWS / 4).zip(ids.chunks(JOB_ROWS / 4)) {
            shares[row * share_count / total].push((row as u32, times, ids));
            row += times.len();
        }
    }
    let mut cursors = workers.map(&shares, |share| {
        let mut counts = vec![0u32; keys];
        for (_, _, ids) in share {
            workers.check()?;
            count_ids(ids, &mut counts);
        }
        Ok(counts)
    })?;
    let mut next = 0;
    let spans = (0..keys).map(|key| {
        let start = next;
        for cursor in &mut cursors {
            next += std::mem::replace(&mut cursor[key], next);
        }
        Span {
            start,
            end: next,
            ..Span::default()
        }
    });
    let spans: Vec<Span> = spans.collect();

    // Threads write disjoint, interleaved places. Relaxed stores are plain ones, and the
    // conversions to and from atomics reuse the allocation.
    let len = next as usize;
    let all_times: Vec<_> = vec![0; len + WINDOW]
        .into_iter()
        .map(AtomicI64::new)
        .collect();
    let all_rows: Vec<_> = vec![0; len].into_iter().map(AtomicU32::new).collect();
    workers.map(shares.iter().zip(cursors), |(share, mut cursors)| {
        let (all_times, all_rows, cursors) = (&all_times[..len], &all_rows[..], &mut cursors[..]);
        for &(first_row, times, ids) in share {
            workers.check()?;
            for ((&time, &id), row) in times.iter().zip(ids).zip(first_row..) {
                if let Some(cursor) = cursors.get_mut(id as usize) {
                    let at = std::mem::replace(cursor, *cursor + 1) as usize;
                    all_times[at].store(time, Relaxed);
                    all_rows[at].store(row, Relaxed);
                }
            }
        }
        Ok(())
    })?;
    Ok((
        spans,
        all_times.into_iter().map(AtomicI64::into_inner).collect(),
        all_rows.into_iter().map(AtomicU32::into_inner).collect(),
    ))
}

fn count_ids(ids: &[u32], counts: &mut [u32]) {
    if let [only] = counts {
        *only += ids.iter().map(|&id| u32::from(id != NO_KEY)).sum::<u32>();
        return;
    }
    for &id in ids {
        if let Some(count) = counts.get_mut(id as usize) {
            *count += 1;
        }
    }
}

fn sort_key(times: &mut [i64], rows: &mut [u32], tiebreak: Tiebreak<'_>) {
    if !ascends(times) {
        let mut entries: Vec<(i64, u32)> =
            times.iter().copied().zip(rows.iter().copied()).collect();
        super::sort::sort_by_time(&mut entries);
        for ((time, row), entry) in times.iter_mut().zip(rows.iter_mut()).zip(entries) {
            (*time, *row) = entry;
        }
    }
    let Some(tiebreak) = tiebreak else { return };
    let mut start = 0;
    for tied in times.chunk_by(|a, b| a == b) {
        rows[start..start + tied.len()].sort_by(|&a, &b| tiebreak(a as usize, b as usize));
        start += tied.len();
    }
}

fn fill_directory(span: &mut Span, times: &[i64], directory: &mut [u32]) {
    if let (Some(&first), Some(&last)) = (times.first(), times.last()) {
        let range = last.abs_diff(first);
        let most_slices = (span.len() as u64 / 2 + 1).max(2);
        span.first_time = first;
        span.shift = (range / most_slices)
            .checked_ilog2()
            .map_or(0, |bits| bits + 1)
            .min(63);
        span.last_slice = (range >> span.shift) as u32;
    }
    let directory = &mut directory[..span.last_slice as usize + 2];
    for (&time, end) in times.iter().zip(span.start + 1..) {
        directory[span.slice_of(time) + 1] = end;
    }
    let mut start = span.start;
    for entry in directory {
        start = start.max(*entry);
        *entry = start;
    }
}
