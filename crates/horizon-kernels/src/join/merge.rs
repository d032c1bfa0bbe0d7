//! An as-of match of two tables that are both in memory and in time order, in one pass.
//!
//! Where nearly every right row is some left row's match, a sieve drops nothing and an index is
//! read once. Walking both tables together, with each key's latest right row, needs neither.
//!
//! Each thread takes a run of the left. It numbers that run's keys, walks back from the run's
//! start until it has seen them all, and then merges. Looking forward, both tables are mirrored.

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::clock::{Clock, left_times};
use super::exclude_nulls;
use super::time_index::NO_ROW;
use crate::keys::KeyEncoder;
use crate::parallel::Workers;
use crate::time::{ascends, ticks};

/// Rows whose times and key ids stay in the cache while they are merged.
const BLOCK_ROWS: usize = 4096;

/// The least blocks that are worth a thread.
const BLOCKS_PER_THREAD: usize = 16;

/// The right row that each left row matches, or `u32::MAX`, for a clock with the one offset 0.
///
/// Each table's first column is its time, and the rest are its keys, in which NULL matches
/// nothing. Gives `None` unless both times are in order and never NULL.
pub fn merge_ordered(
    left: &[RecordBatch],
    right: &[RecordBatch],
    clock: &Clock,
    workers: &Workers,
) -> Result<Option<Vec<u32>>, ArrowError> {
    let rows: usize = left.iter().map(RecordBatch::num_rows).sum();
    let alone = Workers::new(1);
    let is_short = left.len() < BLOCKS_PER_THREAD && rows < BLOCKS_PER_THREAD * BLOCK_ROWS;
    let workers = if is_short { &alone } else { workers };
    let ordered = workers.map([left, right], |table| {
        Block::split(table, clock.looks_forward())
    })?;
    let [Some(left), Some(right)] = &ordered[..] else {
        return Ok(None);
    };
    let mut matches = vec![0; rows];
    let mut rest = &mut matches[..];
    let run_blocks = left
        .len()
        .div_ceil(workers.threads())
        .max(BLOCKS_PER_THREAD);
    let runs = left.chunks(run_blocks).map(|run| {
        let places = run.iter().map(|block| match block.mirrored {
            true => rest.split_off_mut(rest.len() - block.times.len()..),
            false => rest.split_off_mut(..block.times.len()),
        });
        (run, places.flatten().collect())
    });
    workers.map(runs, |(run, places)| {
        merge_run(run, places, right, clock, workers)
    })?;
    Ok(Some(matches))
}

/// A few rows of one table. Where it is mirrored, they are read last first, and their times are
/// complemented so that they still rise.
struct Block {
    first_row: usize,
    column: ArrayRef,
    times: Int64Array,
    keys: Vec<ArrayRef>,
    mirrored: bool,
}

impl Block {
    /// The table's blocks in the order of reading, or `None` if it cannot be merged.
    fn split(table: &[RecordBatch], mirrored: bool) -> Result<Option<Vec<Self>>, ArrowError> {
        let (mut blocks, mut rows, mut latest) = (Vec::new(), 0, i64::MIN);
        for batch in table.iter().filter(|batch| batch.num_rows() > 0) {
            let times = ticks(batch.column(0))?;
            if times.null_count() > 0 || times.value(0) < latest || !ascends(times.values()) {
                return Ok(None);
            }
            latest = times.value(times.len() - 1);
            for start in (0..times.len()).step_by(BLOCK_ROWS) {
                let len = BLOCK_ROWS.min(times.len() - start);
                let mut columns = batch
                    .columns()
                    .iter()
                    .map(|column| column.slice(start, len));
                blocks.extend(columns.next().map(|column| Self {
                    first_row: rows + start,
                    column,
                    times: times.slice(start, len),
                    keys: columns.collect(),
                    mirrored,
                }));
            }
            rows += times.len();
        }
        if mirrored {
            blocks.reverse();
        }
        // No cut lies beyond the greatest time, so a mirrored one could not exclude it.
        Ok((latest < i64::MAX && rows < NO_ROW as usize).then_some(blocks))
    }

    fn in_reading_order<T>(&self, mut values: Vec<T>) -> Vec<T> {
        if self.mirrored {
            values.reverse();
        }
        values
    }

    /// A left block's targets, and the latest time that each may match.
    fn cuts(&self, clock: &Clock) -> Result<(Int64Array, Vec<i64>), ArrowError> {
        let targets = left_times(&self.column, clock.offsets())?;
        let mut cuts = targets.values().to_vec();
        clock.cut_all(&mut cuts);
        if self.mirrored {
            cuts.iter_mut()
                .for_each(|cut| *cut = (!*cut).saturating_sub(1));
        }
        Ok((targets, self.in_reading_order(cuts)))
    }

    /// A right block's latest time.
    fn end(&self) -> i64 {
        match self.mirrored {
            true => !self.times.value(0),
            false => self.times.value(self.times.len() - 1),
        }
    }

    /// A right block's rows, with `spare` for the id of a key that `keys` lacks.
    fn rows(&self, keys: &KeyEncoder, spare: u32) -> Result<Vec<Row>, ArrowError> {
        let ids = keys.lookup(&self.keys, self.times.len())?;
        let flip = -i64::from(self.mirrored);
        let rows = (self.times.values().iter().zip(ids).enumerate()).map(|(at, (time, id))| Row {
            time: time ^ flip,
            id: id.min(spare),
            number: (self.first_row + at) as u32,
        });
        Ok(self.in_reading_order(rows.collect()))
    }
}

#[derive(Clone, Copy)]
struct Row {
    time: i64,
    id: u32,
    number: u32,
}

const NONE: Row = Row {
    time: 0,
    id: 0,
    number: NO_ROW,
};

/// Fills the `places` of each block of `run`, which hold its key ids in the meantime.
fn merge_run(
    run: &[Block],
    mut places: Vec<&mut [u32]>,
    right: &[Block],
    clock: &Clock,
    workers: &Workers,
) -> Result<(), ArrowError> {
    let types: Vec<DataType> = run[0]
        .keys
        .iter()
        .map(|key| key.data_type().clone())
        .collect();
    let (mut keys, mut ids) = (KeyEncoder::new(&types)?, Vec::new());
    for (block, places) in run.iter().zip(&mut places) {
        workers.check()?;
        keys.intern(&block.keys, places.len(), &mut ids)?;
        for key in &block.keys {
            exclude_nulls(&mut ids, key.logical_nulls().as_ref());
        }
        places.copy_from_slice(&ids);
    }

    // After the keys come a slot that takes unwanted writes, and one that is never written.
    let (spare, empty) = (keys.len() as u32, keys.len() as u32 + 1);
    let mut latest = vec![NONE; keys.len() + 2];
    let first_cut = run[0].cuts(clock)?.1[0];
    let (earlier, later) = right.split_at(right.partition_point(|block| block.end() <= first_cut));
    let mut unseen = keys.len();
    for block in earlier.iter().rev() {
        workers.check()?;
        for row in block.rows(&keys, spare)?.into_iter().rev() {
            if row.id != spare && latest[row.id as usize].number == NO_ROW {
                latest[row.id as usize] = row;
                unseen -= 1;
            }
        }
        if unseen == 0 {
            break;
        }
    }

    let (mut later, mut rows, mut next) = (later.iter(), Vec::new(), 0);
    let mut found = vec![NONE; BLOCK_ROWS];
    for (block, places) in run.iter().zip(places) {
        let (targets, cuts) = block.cuts(clock)?;
        let ids = block.in_reading_order(places.iter().map(|&id| id.min(empty)).collect());
        let (found, mut done) = (&mut found[..cuts.len()], 0);
        loop {
            workers.check()?;
            (done, next) = step(&cuts, &ids, &rows, &mut latest, found, (done, next));
            match (done < cuts.len()).then(|| later.next()).flatten() {
                Some(block) => (rows, next) = (block.rows(&keys, spare)?, 0),
                None => break,
            }
        }
        for (found, &id) in found[done..].iter_mut().zip(&ids[done..]) {
            *found = latest[id as usize];
        }

        if block.mirrored {
            found.reverse();
        }
        for (place, row) in places.iter_mut().zip(&*found) {
            *place = row.number;
        }
        if clock.has_tolerance() {
            let flip = -i64::from(block.mirrored);
            for ((place, row), &target) in places.iter_mut().zip(&*found).zip(targets.values()) {
                *place = if clock.tolerates(target, row.time ^ flip) {
                    *place
                } else {
                    NO_ROW
                };
            }
        }
    }
    Ok(())
}

/// Merges until `cuts` or `rows` run out, and gives how far each got. Which side is next cannot
/// be predicted, so every turn does both sides' work and only the positions differ.
fn step(
    cuts: &[i64],
    ids: &[u32],
    rows: &[Row],
    latest: &mut [Row],
    found: &mut [Row],
    (mut done, mut next): (usize, usize),
) -> (usize, usize) {
    let (ids, found) = (&ids[..cuts.len()], &mut found[..cuts.len()]);
    let spare = latest.len() - 2;
    while done < cuts.len() && next < rows.len() {
        let passed = rows[next].time <= cuts[done];
        found[done] = latest[ids[done] as usize];
        latest[std::hint::select_unpredictable(passed, rows[next].id as usize, spare)] = rows[next];
        next += usize::from(passed);
        done += usize::from(!passed);
    }
    (done, next)
}
