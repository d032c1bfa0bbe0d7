//! Walks one frame along each key's rows, for all the functions that share it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{ArrayRef, AsArray};

use super::Result;
use super::frame::{Frame, Step};
use super::function::{Frames, KeyStates, State, Visit};
use super::history::History;
use super::shard::Chunk;
use super::words::Codes;

/// Farther than any key has rows, yet safe to add to a row number.
pub(super) const FAR: i64 = 1 << 61;

pub(super) enum Walker {
    Rows { start: i64, end: i64 },
    Coded(Box<CodedWalker>),
}

impl Walker {
    pub fn new(frame: &Frame) -> Self {
        let coded = |start, end, by_value| {
            Self::Coded(Box::new(CodedWalker {
                start,
                end,
                by_value,
                keys: KeyStates::default(),
                alarms: BinaryHeap::new(),
            }))
        };
        match frame {
            Frame::Rows(start, end) => Self::Rows {
                start: start.unwrap_or(-FAR).clamp(-FAR, FAR),
                end: (*end).clamp(-FAR, FAR),
            },
            Frame::Groups(start, end) => coded(
                start.map(|by| Step::Fixed(by.into())),
                Step::Fixed((*end).into()),
                None,
            ),
            Frame::Range(range) => {
                coded(range.start.clone(), range.end.clone(), Some(range.options))
            }
        }
    }

    /// Adds the keys that have a frame which the chunk's last row closes.
    pub fn wake(&mut self, chunk: &Chunk, woken: &mut Vec<usize>) -> Result<()> {
        if let Self::Coded(walker) = self {
            let watermark = walker.watermark(chunk)?;
            while let Some(&Reverse((at, key))) = walker.alarms.peek()
                && at < watermark
            {
                walker.alarms.pop();
                walker
                    .keys
                    .update(key as usize, |state| state.alarmed = false);
                woken.push(key as usize);
            }
        }
        Ok(())
    }

    /// Takes in the new rows, and lowers `ready` to the rows whose frames are closed.
    pub fn hold_back(&mut self, chunk: &Chunk, visits: &mut [Visit]) -> Result<()> {
        match self {
            Self::Rows { end, .. } if *end > 0 => {
                for visit in visits.iter_mut().filter(|visit| !visit.ended) {
                    visit.ready = visit.ready.min(visit.rows.saturating_sub(*end as u64));
                }
            }
            Self::Rows { .. } => {}
            Self::Coded(walker) => walker.hold_back(chunk, visits)?,
        }
        Ok(())
    }

    pub fn frames(&mut self, visits: &[Visit]) -> Frames {
        match self {
            Self::Rows { start, end } => Frames::Sliding {
                start: *start,
                end: *end + 1,
            },
            Self::Coded(walker) => Frames::Listed(walker.frames(visits)),
        }
    }

    pub fn clear(&mut self) {
        if let Self::Coded(walker) = self {
            walker.keys.clear();
            walker.alarms.clear();
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Rows { .. } => 0,
            Self::Coded(walker) => {
                walker.keys.size() + walker.alarms.capacity() * size_of::<(i128, u32)>()
            }
        }
    }
}

#[derive(Default)]
struct Cursors {
    /// Never empty once the key has a row: a group's number follows from the last.
    codes: History<i128>,
    start: u64,
    end: u64,
    /// The rows before this one have closed frames.
    closed: u64,
    /// The place in the input of the key's last row.
    last_ordinal: u64,
    alarmed: bool,
}

impl State for Cursors {
    fn heap(&self) -> usize {
        self.codes.heap()
    }
}

/// `RANGE` and `GROUPS` are one walk over a code for each row: its value, or its group's number.
pub(super) struct CodedWalker {
    start: Option<Step>,
    end: Step,
    by_value: Option<arrow::compute::SortOptions>,
    keys: KeyStates<Cursors>,
    /// The watermark that must be passed to close a key's next frame: at most one for each key.
    alarms: BinaryHeap<Reverse<(i128, u32)>>,
}

impl CodedWalker {
    /// No later row has a smaller code or, for groups, is the peer of a row with a smaller ordinal.
    fn watermark(&self, chunk: &Chunk) -> Result<i128> {
        let rows = chunk.runs.rows();
        Ok(match (chunk.watermark, self.by_value) {
            (Some(_), Some(options)) if rows > 0 => {
                Codes::of(chunk.latest_value(), options)?.get(0)
            }
            (Some(ordinal), None) => ordinal.into(),
            _ => i128::MIN,
        })
    }

    fn hold_back(&mut self, chunk: &Chunk, visits: &mut [Visit]) -> Result<()> {
        let watermark = self.watermark(chunk)?;
        let values = self
            .by_value
            .map(|options| Codes::of(chunk.order_value(), options))
            .transpose()?;
        let starts: Option<&ArrayRef> = values.is_none().then(|| chunk.peer_starts());
        let starts = starts.map(|starts| starts.as_boolean().values());
        for visit in visits {
            self.keys.update(visit.key, |key| {
                let codes = &mut key.codes.values;
                if let Some(values) = &values {
                    codes.extend(visit.arrived.clone().map(|row| values.get(row)));
                } else if let Some(starts) = starts {
                    let mut group = codes.last().copied().unwrap_or(0);
                    codes.extend(visit.arrived.clone().map(|row| {
                        group += i128::from(starts.value(row));
                        group
                    }));
                    if let Some(last) = visit.arrived.clone().last() {
                        key.last_ordinal = chunk.ordinal(last);
                    }
                }
                if visit.ended {
                    return;
                }
                let last = *codes.last().expect("a visited key has had a row");
                let known = match values {
                    Some(_) => last.max(watermark),
                    None => last + i128::from(i128::from(key.last_ordinal) < watermark),
                };
                let reach = |row| self.end.apply(*key.codes.at(row));
                // Most frames close at once, so count the open ones, where ends cannot move back.
                let mut closed = key.closed;
                if matches!(self.end, Step::Fixed(_)) {
                    let open = (closed..visit.rows)
                        .rev()
                        .take_while(|&row| row >= visit.first_new() && reach(row) >= known)
                        .count();
                    if open < visit.arrived.len() {
                        closed = visit.rows - open as u64;
                    }
                }
                while closed < visit.rows && reach(closed) < known {
                    closed += 1;
                }
                if closed < visit.rows && chunk.watermark.is_some() && !key.alarmed {
                    let alarm = match values {
                        Some(_) => Some(reach(closed)),
                        None => (reach(closed) == last).then_some(key.last_ordinal.into()),
                    };
                    key.alarmed = alarm.is_some();
                    self.alarms
                        .extend(alarm.map(|at| Reverse((at, visit.key as u32))));
                }
                key.closed = closed;
                visit.ready = visit.ready.min(closed);
            });
        }
        Ok(())
    }

    fn frames(&mut self, visits: &[Visit]) -> Vec<(u64, u64)> {
        let ends_at_peers = self.end == Step::Fixed(0);
        let mut frames = Vec::with_capacity(visits.iter().map(Visit::results).sum());
        for visit in visits {
            self.keys.visit(visit, |key| {
                let (codes, first) = (&key.codes.values[..], key.codes.first);
                let index = |position: u64| position.saturating_sub(first) as usize;
                let (mut start, mut end) = (index(key.start), index(key.end));
                frames.extend(
                    codes[index(visit.done)..index(visit.ready)]
                        .iter()
                        .map(|&code| {
                            if ends_at_peers {
                                while codes.get(end).is_some_and(|&next| next <= code) {
                                    end += 1;
                                }
                            } else {
                                let to = self.end.apply(code);
                                end = advance(codes, end, |code| code <= to);
                            }
                            let Some(step) = &self.start else {
                                return (0, first + end as u64);
                            };
                            let from = step.apply(code);
                            start = advance(codes, start, |code| code < from);
                            end = end.max(start);
                            (first + start as u64, first + end as u64)
                        }),
                );
                (key.start, key.end) = (first + start as u64, first + end as u64);
                let needed = if self.start.is_some() {
                    key.start
                } else {
                    key.end
                };
                key.codes
                    .forget_before(needed.min(visit.ready).min(visit.rows - 1));
            });
        }
        frames
    }
}

/// The first index from `at` whose code is not `passed`.
#[inline(always)]
fn advance(codes: &[i128], mut at: usize, passed: impl Fn(i128) -> bool) -> usize {
    while codes.get(at).is_some_and(|&code| passed(code)) {
        at += 1;
    }
    at
}
