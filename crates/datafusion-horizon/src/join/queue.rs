//! Hands morsels of work from the driver to whichever partition asks first.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use horizon_kernels::RightIndex;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::job::Job;
use super::memory::Lease;
use super::merge::Merged;

/// A morsel is large enough to pay for its set-up, and small enough to share out evenly.
const MORSEL_PAIRS: Range<usize> = 1 << 14..1 << 22;
const MAX_MORSEL_ROWS: usize = 1 << 16;
/// So that the last morsels leave no thread idle for long.
const MORSELS_PER_THREAD: usize = 4;

pub(super) struct HeldIndex {
    pub index: RightIndex,
    pub _lease: Lease,
}

#[derive(Clone)]
pub(super) enum Answers {
    /// One for each right table.
    Indexes(Vec<Arc<HeldIndex>>),
    Merged(Arc<Merged>),
}

/// What answers some left rows at some of the offsets.
pub(super) struct Piece {
    pub offsets: Range<usize>,
    pub answers: Answers,
    /// For the left rows.
    pub _lease: Lease,
}

pub(super) struct Morsel {
    pub left: RecordBatch,
    /// The place of its first row among those sent with it.
    pub first_row: usize,
    pub piece: Arc<Piece>,
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes every waiter, since any one of them may never be polled again.
    changed: Notify,
}

#[derive(Default)]
struct State {
    morsels: VecDeque<Morsel>,
    end: Option<Result<(), Arc<DataFusionError>>>,
}

impl Queue {
    /// Queues `left` in morsels, and returns once they are all taken.
    pub async fn send(&self, job: &Job, left: Vec<RecordBatch>, piece: Piece) {
        let width = piece.offsets.len();
        let rows: usize = left.iter().map(RecordBatch::num_rows).sum();
        let pairs = (rows
            .saturating_mul(width)
            .div_ceil(job.threads() * MORSELS_PER_THREAD))
        .clamp(MORSEL_PAIRS.start, MORSEL_PAIRS.end)
        .min(job.budget.morsel_pairs());
        let morsel_rows = pairs.div_ceil(width).clamp(1, MAX_MORSEL_ROWS);
        let piece = Arc::new(piece);
        let mut end = 0;
        let morsels = left.into_iter().flat_map(move |batch| {
            let first_row = end;
            end += batch.num_rows();
            let piece = Arc::clone(&piece);
            (0..batch.num_rows())
                .step_by(morsel_rows)
                .map(move |start| Morsel {
                    left: batch.slice(start, morsel_rows.min(batch.num_rows() - start)),
                    first_row: first_row + start,
                    piece: Arc::clone(&piece),
                })
        });
        self.update(|state| {
            if state.end.is_none() {
                state.morsels.extend(morsels);
            }
        });
        self.wait(|state| state.morsels.is_empty().then_some(()))
            .await;
    }

    /// The next morsel, or `None` at the end.
    pub async fn receive(&self) -> Result<Option<Morsel>> {
        let next = self.wait(|state| match state.morsels.pop_front() {
            Some(morsel) => Some(Ok(Some(morsel))),
            None => state.end.clone().map(|end| end.map(|()| None)),
        });
        let next = next.await.map_err(DataFusionError::Shared)?;
        if next.is_some() && self.state.lock().morsels.is_empty() {
            self.changed.notify_waiters();
        }
        Ok(next)
    }

    /// Drops what is queued and ends the queue, unless it has ended.
    pub fn close(&self, end: Result<()>) {
        self.update(|state| {
            state.morsels.clear();
            state.end.get_or_insert(end.map_err(Arc::new));
        });
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }

    async fn wait<T>(&self, ready: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = ready(&mut self.state.lock()) {
                return value;
            }
            changed.await;
        }
    }
}
