//! Functions that return one row's value: `first_value`, `last_value`, `nth_value`, `lag`, `lead`.

use std::collections::VecDeque;

use arrow::array::ArrayRef;

use super::Result;
use super::cells::Cells;
use super::function::{Frames, KeyStates, Output, State, Visit, WindowFunction, any_nulls};
use super::history::History;

/// Which of a frame's candidates to return.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    /// Counts from 1 at the frame's start, or from -1 at its end. 0 is no row.
    pub nth: i64,
    /// Whether only rows with a value are candidates.
    pub ignore_nulls: bool,
    /// Whether the frame starts at the key's first row.
    pub growing: bool,
    /// Whether to look past the frame's end, as far as it takes: `lead` that ignores NULLs.
    pub unlimited: bool,
}

/// A key's candidates, which are numbered on their own.
struct Candidates<T> {
    cells: History<Option<T>>,
    /// Each candidate's row, where NULLs are ignored. Otherwise the two numbers are the same.
    rows: History<u64>,
    start: u64,
    end: u64,
}

impl<T> Default for Candidates<T> {
    fn default() -> Self {
        Self {
            cells: History::default(),
            rows: History::default(),
            start: 0,
            end: 0,
        }
    }
}

impl<T> State for Candidates<T> {
    fn heap(&self) -> usize {
        self.cells.heap() + self.rows.heap()
    }
}

/// The rows of a key's last `nth` values.
#[derive(Default)]
struct Latest(VecDeque<u64>);

impl State for Latest {
    fn heap(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}

pub(super) struct Pick<C: Cells> {
    cells: C,
    choice: Choice,
    /// The result where there is no such candidate.
    default: Option<C::Cell>,
    keys: KeyStates<Candidates<C::Cell>>,
    latest: KeyStates<Latest>,
}

impl<C: Cells> Pick<C> {
    pub fn boxed(
        mut cells: C,
        choice: Choice,
        default: Option<&ArrayRef>,
    ) -> Result<Box<dyn WindowFunction>> {
        let default = match default.filter(|default| default.logical_null_count() == 0) {
            Some(default) => C::get(&cells.read(default)?, 0..1).next(),
            None => None,
        };
        Ok(Box::new(Self {
            cells,
            choice,
            default,
            keys: KeyStates::default(),
            latest: KeyStates::default(),
        }))
    }
}

impl<C: Cells> WindowFunction for Pick<C> {
    fn hold_back(&mut self, args: &[ArrayRef], visits: &mut [Visit]) -> Result<()> {
        if !self.choice.unlimited {
            return Ok(());
        }
        let nulls = any_nulls(args);
        let wanted = self.choice.nth as usize;
        for visit in visits.iter_mut().filter(|visit| !visit.ended) {
            self.latest.update(visit.key, |Latest(latest)| {
                for (at, row) in visit.arrived.clone().zip(visit.first_new()..) {
                    if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
                        if latest.len() == wanted {
                            latest.pop_front();
                        }
                        latest.push_back(row);
                    }
                }
                visit.ready = visit
                    .ready
                    .min(if latest.len() == wanted { latest[0] } else { 0 });
            });
        }
        Ok(())
    }

    fn evaluate(
        &mut self,
        args: &[ArrayRef],
        visits: &[Visit],
        frames: &Frames,
    ) -> Result<ArrayRef> {
        let Choice {
            nth,
            ignore_nulls,
            growing,
            unlimited,
        } = self.choice;
        let reach = nth.unsigned_abs();
        let column = self.cells.read(&args[0])?;
        let nulls = any_nulls(args);
        let is_valid = |at: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at));
        // Counting from the key's first row, later candidates never matter.
        let most = if growing && nth >= 0 { reach } else { u64::MAX };
        let mut output = Output::for_visits(visits);
        for visit in visits {
            self.keys.visit(visit, |key| {
                let room = usize::try_from(most - key.cells.end()).unwrap_or(usize::MAX);
                let cells = C::get(&column, visit.arrived.clone()).zip(visit.arrived.clone());
                if ignore_nulls {
                    for ((cell, _), row) in cells
                        .zip(visit.first_new()..)
                        .filter(|((_, at), _)| is_valid(*at))
                        .take(room)
                    {
                        key.cells.values.push(Some(cell));
                        key.rows.values.push(row);
                    }
                } else {
                    key.cells.values.extend(
                        cells
                            .take(room)
                            .map(|(cell, at)| is_valid(at).then_some(cell)),
                    );
                }

                let count = key.cells.end();
                let (mut start, mut end) = (key.start, key.end);
                output.extend(frames.of(visit).map(|(first_row, end_row)| {
                    if ignore_nulls {
                        while !growing && start < count && *key.rows.at(start) < first_row {
                            start += 1;
                        }
                        while end < count && (unlimited || *key.rows.at(end) < end_row) {
                            end += 1;
                        }
                    } else {
                        (start, end) = (first_row, end_row.min(count));
                    }
                    match nth {
                        _ if reach == 0 || end - start < reach => self.default.clone(),
                        ..0 => key.cells.at(end - reach).clone(),
                        _ => key.cells.at(start + reach - 1).clone(),
                    }
                }));
                (key.start, key.end) = (start, end);
                key.cells.forget_before(if nth < 0 {
                    start.max(end.saturating_sub(reach))
                } else {
                    start
                });
                if ignore_nulls {
                    key.rows.forget_before(if growing { end } else { start });
                }
            });
        }
        let (cells, nulls) = output.finish();
        self.cells.build(cells, nulls)
    }

    fn clear(&mut self) {
        self.keys.clear();
        self.latest.clear();
    }

    fn size(&self) -> usize {
        self.keys
            .size_with(size_of::<Option<C::Cell>>(), self.cells.heap())
            + self.latest.size()
    }
}
