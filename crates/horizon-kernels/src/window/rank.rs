//! `row_number`, `rank` and `dense_rank`.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};

use super::Result;
use super::function::{Frames, KeyStates, State, Visit, WindowFunction};

pub(super) struct RowNumber;

impl WindowFunction for RowNumber {
    fn evaluate(&mut self, _: &[ArrayRef], visits: &[Visit], _: &Frames) -> Result<ArrayRef> {
        let mut numbers = Vec::with_capacity(visits.iter().map(Visit::results).sum());
        visits
            .iter()
            .for_each(|visit| numbers.extend(visit.done + 1..visit.ready + 1));
        Ok(Arc::new(UInt64Array::from(numbers)))
    }

    fn clear(&mut self) {}

    fn size(&self) -> usize {
        0
    }
}

#[derive(Default)]
struct Ranks {
    latest: u64,
    /// The ranks of rows that another function holds back.
    waiting: VecDeque<u64>,
}

impl State for Ranks {
    fn heap(&self) -> usize {
        self.waiting.capacity() * size_of::<u64>()
    }
}

/// Its one argument tells whether each row starts a group of peers.
pub(super) struct Rank {
    dense: bool,
    keys: KeyStates<Ranks>,
}

impl Rank {
    pub fn new(dense: bool) -> Self {
        Self {
            dense,
            keys: KeyStates::default(),
        }
    }
}

impl WindowFunction for Rank {
    fn evaluate(&mut self, args: &[ArrayRef], visits: &[Visit], _: &Frames) -> Result<ArrayRef> {
        let starts = args[0].as_boolean().values();
        let mut ranks = Vec::with_capacity(visits.iter().map(Visit::results).sum());
        for visit in visits {
            self.keys.visit(visit, |key| {
                ranks.extend(key.waiting.drain(..visit.results().min(key.waiting.len())));
                for (at, row) in visit.arrived.clone().zip(visit.first_new()..) {
                    if starts.value(at) {
                        key.latest = if self.dense { key.latest } else { row } + 1;
                    }
                    if row < visit.ready {
                        ranks.push(key.latest);
                    } else {
                        key.waiting.push_back(key.latest);
                    }
                }
            });
        }
        Ok(Arc::new(UInt64Array::from(ranks)))
    }

    fn clear(&mut self) {
        self.keys.clear();
    }

    fn size(&self) -> usize {
        self.keys.size()
    }
}
