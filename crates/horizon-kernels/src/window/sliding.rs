//! Aggregates over a moving frame, in constant time a row and without subtraction.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;

use super::Result;
use super::function::{Frames, KeyStates, Output, State, Visit, WindowFunction, any_nulls};
use super::history::History;

/// A partial result can be four times the size of a value, so only one in this many is kept.
/// Keeping them all made a 1,000-row deviation over 5,000 keys wait on memory most of its time.
const BLOCK: usize = 16;

/// An aggregate whose partial results can be combined, in any order.
pub(super) trait Fold: Send + 'static {
    /// What is kept of a row. The default stands for NULL.
    type Item: Default + Send;
    /// The partial result of some rows. The default is that of none.
    type Partial: Clone + Default + Send;
    type Input;
    type Value: Default;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input>;
    /// The items of some rows. Those of NULL rows are discarded.
    fn items(input: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = Self::Item>;
    fn add(partial: Self::Partial, item: &Self::Item) -> Self::Partial;
    fn combine(a: &Self::Partial, b: &Self::Partial) -> Self::Partial;
    fn finish(&self, partial: Self::Partial) -> Option<Self::Value>;
    fn build(&self, values: Vec<Self::Value>, nulls: Option<NullBuffer>) -> Result<ArrayRef>;

    /// The bytes that a typical item owns on the heap.
    fn heap(&self) -> usize {
        0
    }
}

/// Two stacks in one buffer.
///
/// ```text
///          start            split            end
/// items:     |     front      |     back      |  not yet in a frame
/// marks:         |---|---|--->|
/// ```
///
/// A frame's result combines that of `start..split`, which is the nearest mark and at most a block
/// of items, with `back`. When `start` passes `split`, the whole frame becomes the front. So no
/// result holds a trace of a row outside its frame, and each row is added three times.
struct Stacks<F: Fold> {
    items: History<F::Item>,
    /// `marks[i]` is the result of the `i + 1` blocks before `split`.
    marks: Vec<F::Partial>,
    split: u64,
    end: u64,
    back: F::Partial,
}

impl<F: Fold> Default for Stacks<F> {
    fn default() -> Self {
        Self {
            items: History::default(),
            marks: Vec::new(),
            split: 0,
            end: 0,
            back: F::Partial::default(),
        }
    }
}

impl<F: Fold> State for Stacks<F> {
    fn heap(&self) -> usize {
        self.items.heap() + self.marks.capacity() * size_of::<F::Partial>()
    }
}

#[inline(never)]
fn mark<F: Fold>(front: &[F::Item], marks: &mut Vec<F::Partial>) {
    let mut total = F::Partial::default();
    marks.clear();
    marks.extend(front.rchunks_exact(BLOCK).map(|block| {
        total = F::combine(&total, &block.iter().fold(F::Partial::default(), F::add));
        total.clone()
    }));
}

/// Fills `near[i]` with the result of `mark` and the last `i + 1` of `items`.
#[inline(never)]
fn unfold<F: Fold>(mark: Option<&F::Partial>, items: &[F::Item], near: &mut [F::Partial; BLOCK]) {
    let mut total = mark.cloned().unwrap_or_default();
    for (item, near) in items.iter().rev().zip(near) {
        total = F::add(total, item);
        *near = total.clone();
    }
}

pub(super) struct Sliding<F: Fold> {
    fold: F,
    /// A frame that never drops a row needs only `back`.
    growing: bool,
    keys: KeyStates<Stacks<F>>,
}

impl<F: Fold> Sliding<F> {
    pub fn boxed(fold: F, growing: bool) -> Box<dyn WindowFunction> {
        Box::new(Self {
            fold,
            growing,
            keys: KeyStates::default(),
        })
    }
}

impl<F: Fold> WindowFunction for Sliding<F> {
    fn evaluate(
        &mut self,
        args: &[ArrayRef],
        visits: &[Visit],
        frames: &Frames,
    ) -> Result<ArrayRef> {
        let input = self.fold.read(args)?;
        let nulls = any_nulls(args);
        let mut output = Output::for_visits(visits);
        let mut near: [F::Partial; BLOCK] = Default::default();
        for visit in visits {
            self.keys.visit(visit, |key| {
                let arrived = F::items(&input, visit.arrived.clone());
                match &nulls {
                    None => key.items.values.extend(arrived),
                    Some(nulls) => key
                        .items
                        .values
                        .extend(arrived.zip(visit.arrived.clone()).map(|(item, row)| {
                            if nulls.is_valid(row) {
                                item
                            } else {
                                F::Item::default()
                            }
                        })),
                }

                let (items, first) = (&key.items.values[..], key.items.first);
                let index = |position: u64| (position - first) as usize;
                let (mut split, mut added, mut back) =
                    (key.split, key.end, std::mem::take(&mut key.back));
                let (mut needed, mut near_end) = (first, 0);
                output.extend(frames.of(visit).map(|(start, end)| {
                    if start >= added {
                        (split, added, back) = (start, start, F::Partial::default());
                    } else if start > split {
                        mark::<F>(&items[index(start)..index(end)], &mut key.marks);
                        (split, added, back) = (end, end, F::Partial::default());
                    }
                    while added < end {
                        back = F::add(std::mem::take(&mut back), &items[index(added)]);
                        added += 1;
                    }
                    needed = start;
                    if start == split {
                        return self.fold.finish(back.clone());
                    }
                    if start >= near_end {
                        let blocks = (split - start - 1) as usize / BLOCK;
                        near_end = split - (blocks * BLOCK) as u64;
                        unfold::<F>(
                            key.marks[..blocks].last(),
                            &items[index(start)..index(near_end)],
                            &mut near,
                        );
                    }
                    self.fold.finish(F::combine(
                        &near[(near_end - start - 1) as usize % BLOCK],
                        &back,
                    ))
                }));
                (key.split, key.end, key.back) = (split, added, back);
                key.items
                    .forget_before(if self.growing { added } else { needed });
            });
        }
        let (values, nulls) = output.finish();
        self.fold.build(values, nulls)
    }

    fn clear(&mut self) {
        self.keys.clear();
    }

    fn size(&self) -> usize {
        self.keys.size_with(size_of::<F::Item>(), self.fold.heap())
    }
}
