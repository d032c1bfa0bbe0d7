//! What a window function sees, and what it must do.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::NullBuffer;

use super::Result;

/// One key's share of a chunk. Its rows are numbered from 0, over all chunks.
#[derive(Debug)]
pub struct Visit {
    /// The key's index among its shard's keys.
    pub key: usize,
    /// The slice of the argument columns that holds its new rows.
    pub arrived: Range<usize>,
    /// How many rows it has had, the new ones included.
    pub rows: u64,
    /// How many of them have a result already.
    pub done: u64,
    /// How many will have one after this visit.
    pub ready: u64,
    /// Where its results start in the chunk's results.
    pub output: usize,
    /// Whether the key can have no more rows.
    pub ended: bool,
}

impl Visit {
    /// The number of the first new row.
    #[inline]
    pub fn first_new(&self) -> u64 {
        self.rows - self.arrived.len() as u64
    }

    /// How many results the visit yields.
    #[inline]
    pub fn results(&self) -> usize {
        (self.ready - self.done) as usize
    }
}

/// The frame of each row that gets a result. Neither end ever moves back within a key.
#[derive(Debug)]
pub enum Frames {
    /// From the row's number plus `start` up to, and without, its number plus `end`.
    Sliding {
        /// The distance to the frame's first row.
        start: i64,
        /// The distance to the row after its last.
        end: i64,
    },
    /// One range of row numbers for each result.
    Listed(Vec<(u64, u64)>),
}

impl Frames {
    /// The start and end of each frame of the visit.
    #[inline(always)]
    pub fn of(&self, visit: &Visit) -> impl Iterator<Item = (u64, u64)> {
        let (listed, from, to) = match self {
            Self::Sliding { start, end } => {
                (&[][..], visit.done as i64 + start, visit.done as i64 + end)
            }
            Self::Listed(frames) => (&frames[visit.output..], 0, 0),
        };
        let rows = visit.rows as i64;
        // One iterator for both, so that its consumer is inlined once. The branch never changes.
        (0..visit.results()).map(move |result| {
            let bound = |first: i64| (first + result as i64).max(0).min(rows) as u64;
            listed
                .get(result)
                .copied()
                .unwrap_or_else(|| (bound(from), bound(to)))
        })
    }
}

/// A window function, with state for each key of one shard.
pub trait WindowFunction: Send {
    /// Lowers `ready` where the function must wait for more than its frame. It is called once for
    /// each chunk, before [`Self::evaluate`].
    fn hold_back(&mut self, _args: &[ArrayRef], _visits: &mut [Visit]) -> Result<()> {
        Ok(())
    }

    /// Takes in the new rows, and returns the results from `done` to `ready` of each visit in turn.
    fn evaluate(
        &mut self,
        args: &[ArrayRef],
        visits: &[Visit],
        frames: &Frames,
    ) -> Result<ArrayRef>;

    /// Forgets every key.
    fn clear(&mut self);

    /// The bytes held.
    fn size(&self) -> usize;
}

/// What a function remembers of one key.
pub trait State: Default {
    /// The bytes that it owns on the heap.
    fn heap(&self) -> usize;
}

/// The states of all keys, with a running total of their size.
#[derive(Default)]
pub struct KeyStates<S> {
    states: Vec<S>,
    heap: usize,
}

impl<S: State> KeyStates<S> {
    /// Lets `change` work on one key's state.
    #[inline(always)]
    pub fn update<R>(&mut self, key: usize, change: impl FnOnce(&mut S) -> R) -> R {
        if key >= self.states.len() {
            self.states.resize_with(key + 1, S::default);
        }
        let state = &mut self.states[key];
        let before = state.heap();
        let result = change(state);
        self.heap = self.heap + state.heap() - before;
        result
    }

    /// As [`Self::update`], and then drops the state if the key has ended.
    #[inline(always)]
    pub fn visit<R>(&mut self, visit: &Visit, change: impl FnOnce(&mut S) -> R) -> R {
        self.update(visit.key, |state| {
            let result = change(state);
            if visit.ended {
                *state = S::default();
            }
            result
        })
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        self.states.clear();
        self.heap = 0;
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.states.capacity() * size_of::<S>() + self.heap
    }

    /// The bytes held, if each `cell` bytes on the heap own `extra` more.
    pub(super) fn size_with(&self, cell: usize, extra: usize) -> usize {
        self.size() + self.heap / cell * extra
    }
}

/// A column of results in the making. NULLs cost nothing until there is one.
pub(super) struct Output<T> {
    values: Vec<T>,
    nulls: Vec<usize>,
}

impl<T: Default> Output<T> {
    pub fn for_visits(visits: &[Visit]) -> Self {
        let results = visits.last().map_or(0, |last| last.output + last.results());
        Self {
            values: Vec::with_capacity(results),
            nulls: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn extend(&mut self, results: impl Iterator<Item = Option<T>>) {
        let (first, nulls) = (self.values.len(), &mut self.nulls);
        self.values.extend(results.enumerate().map(|(at, result)| {
            result.unwrap_or_else(|| {
                nulls.push(first + at);
                T::default()
            })
        }));
    }

    pub fn finish(self) -> (Vec<T>, Option<NullBuffer>) {
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.values.len());
            valid.append_n(self.values.len(), true);
            self.nulls.iter().for_each(|&row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        (self.values, nulls)
    }
}

/// The NULLs of any of the columns, if there is one.
pub(super) fn any_nulls(columns: &[ArrayRef]) -> Option<NullBuffer> {
    let nulls = columns.iter().fold(None, |all, column| {
        NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref())
    });
    nulls.filter(|nulls| nulls.null_count() > 0)
}
