//! Finds each key's rows among rows whose keys are interleaved.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, partition, take};
use arrow::datatypes::DataType;

use super::Result;
use crate::KeyEncoder;

/// Counting costs a slot for every known key. Beyond this many a row, sorting the rows is cheaper,
/// and keeps the cost of a batch independent of the keys that it does not touch.
const MAX_COUNTERS_PER_ROW: usize = 8;

/// Setting up a comparison costs as much as hashing a few dozen rows.
const MIN_ROWS_TO_COMPARE: usize = 64;

/// Gives keys dense ids, and brings each key's rows together with one permutation.
///
/// The two steps are apart so that several batches can share a permutation, found on another thread.
pub struct LinearSearcher {
    encoder: KeyEncoder,
}

impl LinearSearcher {
    /// A searcher for keys of these types.
    pub fn new(key_types: &[DataType]) -> Result<Self> {
        Ok(Self {
            encoder: KeyEncoder::new(key_types)?,
        })
    }

    /// The id of each row's key. A key keeps its id until [`Self::clear`].
    pub fn identify(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        if is_one_key(keys, rows)? {
            let first: Vec<_> = keys.iter().map(|key| key.slice(0, 1)).collect();
            self.encoder.intern(&first, 1, &mut ids)?;
            return Ok(vec![ids[0]; rows]);
        }
        self.encoder.intern(keys, rows, &mut ids)?;
        Ok(ids)
    }

    /// Groups the rows of consecutive batches, whose ids are all below `keys`.
    pub fn group(batches: &[&[u32]], keys: usize) -> Runs {
        let rows = batches.iter().map(|ids| ids.len()).sum();
        let ids = || batches.iter().copied().flatten().copied();
        let mut runs = Runs::default();
        if batches.iter().all(|ids| ids.is_sorted())
            && batches
                .iter()
                .flat_map(|ids| [ids.first(), ids.last()])
                .flatten()
                .is_sorted()
        {
            for run in batches.iter().flat_map(|ids| ids.chunk_by(|a, b| a == b)) {
                runs.extend(run[0], run.len());
            }
        } else if keys <= rows * MAX_COUNTERS_PER_ROW {
            let mut next = vec![0_u32; keys];
            ids().for_each(|id| next[id as usize] += 1);
            let mut start = 0;
            for (id, count) in next.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
                runs.extend(id as u32, *count as usize);
                start += std::mem::replace(count, start);
            }
            let mut permutation = vec![0; rows];
            ids().enumerate().for_each(|(row, id)| {
                let next = &mut next[id as usize];
                permutation[*next as usize] = row as u32;
                *next += 1;
            });
            runs.permutation = Some(permutation.into());
        } else {
            let mut pairs: Vec<u64> = ids()
                .zip(0..)
                .map(|(id, row)| u64::from(id) << 32 | row)
                .collect();
            pairs.sort_unstable();
            pairs
                .iter()
                .for_each(|pair| runs.extend((pair >> 32) as u32, 1));
            runs.permutation = Some(UInt32Array::from_iter_values(
                pairs.iter().map(|&pair| pair as u32),
            ));
        }
        runs
    }

    /// How many keys have an id.
    pub fn keys(&self) -> usize {
        self.encoder.len()
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        self.encoder.clear();
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.encoder.size()
    }
}

/// Whether a long batch has one key, as most do in a file sorted by symbol. Comparing neighbours is
/// several times faster than hashing, but not than looking up a dictionary's codes.
fn is_one_key(keys: &[ArrayRef], rows: usize) -> Result<bool> {
    let is_flat = |key: &ArrayRef| {
        key.data_type().is_integer() || key.data_type().is_temporal() || key.data_type().is_string()
    };
    if rows < MIN_ROWS_TO_COMPARE || keys.is_empty() || !keys.iter().all(is_flat) {
        return Ok(false);
    }
    for key in keys {
        if make_comparator(key, key, SortOptions::default())?(0, rows - 1).is_ne() {
            return Ok(false);
        }
    }
    Ok(partition(keys)?.len() == 1)
}

/// Rows grouped by key: one slice for each key, in the order of the ids, each in arrival order.
#[derive(Debug, Default)]
pub struct Runs {
    /// Each id, with the end of its slice.
    ends: Vec<(u32, u32)>,
    permutation: Option<UInt32Array>,
}

impl Runs {
    #[inline]
    fn extend(&mut self, id: u32, rows: usize) {
        let end = (self.rows() + rows) as u32;
        match self.ends.last_mut() {
            Some(last) if last.0 == id => last.1 = end,
            _ => self.ends.push((id, end)),
        }
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.ends.last().map_or(0, |&(_, end)| end as usize)
    }

    /// Each id that occurs, with its slice of the grouped rows.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, Range<usize>)> {
        let mut start = 0;
        self.ends.iter().map(move |&(id, end)| {
            (
                id,
                std::mem::replace(&mut start, end as usize)..end as usize,
            )
        })
    }

    /// Where each grouped row arrived, or `None` if the rows arrived grouped.
    pub fn permutation(&self) -> Option<&[u32]> {
        self.permutation.as_ref().map(|rows| &rows.values()[..])
    }

    /// Where one grouped row arrived.
    #[inline]
    pub fn arrival(&self, row: usize) -> usize {
        self.permutation().map_or(row, |rows| rows[row] as usize)
    }

    /// The column in grouped order. It is not copied if the rows arrived grouped.
    pub fn gather(&self, column: &dyn Array) -> Result<ArrayRef> {
        match &self.permutation {
            Some(rows) => take(column, rows, None),
            None => Ok(column.slice(0, column.len())),
        }
    }
}
