//! Evaluates a window's functions for a share of its keys.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::ArrayRef;

use super::Result;
use super::frame::Frame;
use super::function::{KeyStates, State, Visit, WindowFunction};
use super::searcher::Runs;
use super::walker::Walker;

/// Consecutive rows of the input, grouped by key.
pub struct Chunk {
    /// Where each key's rows are.
    pub runs: Runs,
    /// What the functions and frames read, in grouped order.
    pub columns: Vec<ArrayRef>,
    /// For a `RANGE` frame: which column holds the `ORDER BY` value, and that value in the last row
    /// to arrive.
    pub order: Option<(usize, ArrayRef)>,
    /// For a `GROUPS` frame: which column tells whether a row starts a group of its key's peers.
    pub starts: Option<usize>,
    /// How many rows came before the chunk.
    pub first_ordinal: u64,
    /// Set if the whole input is in `ORDER BY` order, so that any key's row closes frames of the
    /// others: no later row is the peer of a row with a smaller ordinal than this.
    pub watermark: Option<u64>,
    /// Whether all keys so far end with this chunk. Their ids may then be given to others.
    pub ends_keys: bool,
}

impl Chunk {
    pub(super) fn ordinal(&self, row: usize) -> u64 {
        self.first_ordinal + self.runs.arrival(row) as u64
    }

    fn order(&self) -> &(usize, ArrayRef) {
        self.order
            .as_ref()
            .expect("a RANGE frame is given its values")
    }

    pub(super) fn order_value(&self) -> &ArrayRef {
        &self.columns[self.order().0]
    }

    pub(super) fn latest_value(&self) -> &ArrayRef {
        &self.order().1
    }

    pub(super) fn peer_starts(&self) -> &ArrayRef {
        &self.columns[self.starts.expect("a GROUPS frame is given its peers")]
    }
}

/// A function, and what it is applied to.
pub struct Call {
    /// The function, with no keys yet.
    pub function: Box<dyn WindowFunction>,
    /// Its arguments among the chunk's columns.
    pub args: Vec<usize>,
    /// Its frame.
    pub frame: Frame,
}

/// What one shard made of a chunk.
#[derive(Default)]
pub struct Evaluated {
    /// A column for each call.
    pub(super) results: Vec<ArrayRef>,
    /// Grouped rows of this chunk that are final, with the place of the first one's result.
    pub(super) spans: Vec<(Range<u32>, u32)>,
    /// Ordinals of earlier chunks' rows that are now final, with the place of each one's result.
    pub(super) released: Vec<(u64, u32)>,
    /// How many keys were visited.
    pub visited: usize,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    rows: u64,
    done: u64,
}

/// The ordinals of a key's rows that have no result yet.
#[derive(Default)]
struct Waiting(VecDeque<u64>);

impl State for Waiting {
    fn heap(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}

/// The state of every key whose id leaves one remainder.
///
/// A row gets the results of all functions at once, when the last of them is ready, and a key's
/// rows get theirs in order. A key is visited only if it has new rows or one of its frames closes.
pub struct Shard {
    index: u32,
    shards: u32,
    walkers: Vec<Walker>,
    /// Each call with its walker.
    calls: Vec<(Call, usize)>,
    progress: Vec<Progress>,
    waiting: KeyStates<Waiting>,
}

impl Shard {
    /// Shard number `index` of `shards`.
    pub fn new(index: usize, shards: usize, calls: Vec<Call>) -> Self {
        let mut frames = Vec::new();
        let with_walker = |call: Call| {
            let walker = frames
                .iter()
                .position(|frame| *frame == call.frame)
                .unwrap_or_else(|| {
                    frames.push(call.frame.clone());
                    frames.len() - 1
                });
            (call, walker)
        };
        Self {
            index: index as u32,
            shards: shards as u32,
            calls: calls.into_iter().map(with_walker).collect(),
            walkers: frames.iter().map(Walker::new).collect(),
            progress: Vec::new(),
            waiting: KeyStates::default(),
        }
    }

    /// Takes in its keys' rows of the next chunk, and returns the results that became final.
    pub fn evaluate(&mut self, chunk: &Chunk) -> Result<Evaluated> {
        let mut visits = self.visits(chunk)?;
        let args = |call: &Call| -> Vec<_> {
            call.args
                .iter()
                .map(|&arg| chunk.columns[arg].clone())
                .collect()
        };
        let mut evaluated = Evaluated::default();
        if !visits.is_empty() {
            for walker in &mut self.walkers {
                walker.hold_back(chunk, &mut visits)?;
            }
            for (call, _) in &mut self.calls {
                call.function.hold_back(&args(call), &mut visits)?;
            }
            evaluated = self.settle(chunk, &mut visits);
            let frames: Vec<_> = self
                .walkers
                .iter_mut()
                .map(|walker| walker.frames(&visits))
                .collect();
            for (call, walker) in &mut self.calls {
                evaluated.results.push(call.function.evaluate(
                    &args(call),
                    &visits,
                    &frames[*walker],
                )?);
            }
        }
        if chunk.ends_keys {
            self.progress.clear();
            self.waiting.clear();
            self.walkers.iter_mut().for_each(Walker::clear);
            self.calls
                .iter_mut()
                .for_each(|(call, _)| call.function.clear());
        }
        Ok(evaluated)
    }

    /// The keys with new rows, then those without whose frames close.
    fn visits(&mut self, chunk: &Chunk) -> Result<Vec<Visit>> {
        let visit = |key, arrived, Progress { rows, done }| Visit {
            key,
            arrived,
            rows,
            done,
            ready: rows,
            output: 0,
            ended: chunk.ends_keys,
        };
        let mut visits = Vec::with_capacity(chunk.runs.iter().len().div_ceil(self.shards as usize));
        for (id, arrived) in chunk
            .runs
            .iter()
            .filter(|(id, _)| id % self.shards == self.index)
        {
            let key = (id / self.shards) as usize;
            if key >= self.progress.len() {
                self.progress.resize(key + 1, Progress::default());
            }
            self.progress[key].rows += arrived.len() as u64;
            visits.push(visit(key, arrived, self.progress[key]));
        }

        let mut woken = Vec::new();
        if chunk.ends_keys {
            woken.extend(0..self.progress.len());
        } else {
            for walker in &mut self.walkers {
                walker.wake(chunk, &mut woken)?;
            }
            woken.sort_unstable();
            woken.dedup();
        }
        let mut touched = visits.iter().map(|visit| visit.key).peekable();
        woken.retain(|&key| {
            while touched.next_if(|&touched| touched < key).is_some() {}
            touched.peek() != Some(&key) && self.progress[key].done < self.progress[key].rows
        });
        visits.extend(
            woken
                .into_iter()
                .map(|key| visit(key, 0..0, self.progress[key])),
        );
        Ok(visits)
    }

    /// Gives each visit its place in the results, and notes which rows those belong to.
    fn settle(&mut self, chunk: &Chunk, visits: &mut [Visit]) -> Evaluated {
        let mut evaluated = Evaluated {
            visited: visits.len(),
            spans: Vec::with_capacity(visits.len()),
            ..Evaluated::default()
        };
        let mut output = 0;
        for visit in visits {
            visit.output = output;
            output += visit.results();
            self.progress[visit.key].done = visit.ready;

            let old = visit
                .results()
                .min((visit.first_new() - visit.done) as usize);
            let Range { start, end } = visit.arrived;
            let first_open = start + visit.results() - old;
            if start < first_open {
                evaluated
                    .spans
                    .push((start as u32..first_open as u32, (visit.output + old) as u32));
            }
            if old > 0 || first_open < end {
                self.waiting.update(visit.key, |Waiting(ordinals)| {
                    evaluated
                        .released
                        .extend(ordinals.drain(..old).zip(visit.output as u32..));
                    ordinals.extend((first_open..end).map(|row| chunk.ordinal(row)));
                    ordinals.shrink_to(4 * ordinals.len() + 4);
                });
            }
        }
        evaluated
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        self.progress.capacity() * size_of::<Progress>()
            + self.waiting.size()
            + self.walkers.iter().map(Walker::size).sum::<usize>()
            + self
                .calls
                .iter()
                .map(|(call, _)| call.function.size())
                .sum::<usize>()
    }
}
