//! Aggregates over a moving frame, in constant time a row and without subtraction.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;

use super::Result;
use super::function::{Frames, KeyStates, Output, State, Visit, WindowFunction, any_nulls};
use super::history::History;

/// An aggregate whose partial results can be combined.
pub(super) trait Fold: Send + 'static {
    /// The partial result of adjacent rows. The default is that of no rows.
    type Partial: Clone + Default + Send;
    type Input;
    type Value: Default;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input>;
    /// The partial result of each row alone. Those of NULL rows are discarded.
    fn lift(input: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = Self::Partial>;
    fn combine(earlier: &Self::Partial, later: &Self::Partial) -> Self::Partial;
    fn finish(&self, partial: Self::Partial) -> Option<Self::Value>;
    fn build(&self, values: Vec<Self::Value>, nulls: Option<NullBuffer>) -> Result<ArrayRef>;

    /// The bytes that a typical partial result owns on the heap.
    fn heap(&self) -> usize {
        0
    }
}

/// Two stacks in one buffer.
///
/// ```text
///          start            split            end
/// partials:  | each row..split |  single rows  |  single rows, not yet in a frame
///                               `-- `back` ---'
/// ```
///
/// A frame's result is `partials[start]` combined with `back`. When `start` passes `split`, the
/// frame's rows are summed again from its end. So no result holds a trace of a row outside its
/// frame, and each row is combined three times.
#[derive(Default)]
struct Stacks<P> {
    partials: History<P>,
    split: u64,
    end: u64,
    back: P,
}

impl<P: Default> State for Stacks<P> {
    fn heap(&self) -> usize {
        self.partials.heap()
    }
}

pub(super) struct Sliding<F: Fold> {
    fold: F,
    /// A frame that never drops a row needs only `back`.
    growing: bool,
    keys: KeyStates<Stacks<F::Partial>>,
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
        for visit in visits {
            self.keys.visit(visit, |key| {
                let lifted = F::lift(&input, visit.arrived.clone());
                match &nulls {
                    None => key.partials.values.extend(lifted),
                    Some(nulls) => {
                        key.partials
                            .values
                            .extend(lifted.zip(visit.arrived.clone()).map(|(partial, row)| {
                                if nulls.is_valid(row) {
                                    partial
                                } else {
                                    F::Partial::default()
                                }
                            }))
                    }
                }

                let first = key.partials.first;
                let partials = &mut key.partials.values[..];
                let index = |position: u64| (position - first) as usize;
                let (mut split, mut summed, mut back) =
                    (key.split, key.end, std::mem::take(&mut key.back));
                let mut needed = first;
                frames.for_each(visit, |start, end| {
                    if start > split {
                        let mut suffix = F::Partial::default();
                        for partial in partials[index(start)..index(end)].iter_mut().rev() {
                            suffix = F::combine(partial, &suffix);
                            *partial = suffix.clone();
                        }
                        (split, summed, back) = (end, end, F::Partial::default());
                    }
                    while summed < end {
                        back = F::combine(&back, &partials[index(summed)]);
                        summed += 1;
                    }
                    let total = if start < split {
                        F::combine(&partials[index(start)], &back)
                    } else {
                        back.clone()
                    };
                    output.push(self.fold.finish(total));
                    needed = start;
                });
                (key.split, key.end, key.back) = (split, summed, back);
                key.partials
                    .forget_before(if self.growing { summed } else { needed });
            });
        }
        let (values, nulls) = output.finish();
        self.fold.build(values, nulls)
    }

    fn clear(&mut self) {
        self.keys.clear();
    }

    fn size(&self) -> usize {
        self.keys
            .size_with(size_of::<F::Partial>(), self.fold.heap())
    }
}
