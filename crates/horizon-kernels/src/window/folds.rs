//! Counts and extremes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use super::Result;
use super::cells::{Cells, WordCells};
use super::sliding::Fold;
use super::words::Words;

pub(super) struct Count;

impl Fold for Count {
    type Item = bool;
    type Partial = i64;
    type Input = ();
    type Value = i64;

    fn read(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn items(_: &(), rows: Range<usize>) -> impl Iterator<Item = bool> {
        rows.map(|_| true)
    }

    fn add(count: i64, counts: &bool) -> i64 {
        count + i64::from(*counts)
    }

    fn combine(a: &i64, b: &i64) -> i64 {
        a + b
    }

    fn finish(&self, count: i64) -> Option<i64> {
        Some(count)
    }

    fn build(&self, values: Vec<i64>, _: Option<NullBuffer>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(values)))
    }
}

pub(super) struct Extreme<C, const MAX: bool>(pub C);

impl<C: Cells, const MAX: bool> Fold for Extreme<C, MAX> {
    type Item = Option<C::Cell>;
    type Partial = Option<C::Cell>;
    type Input = C::Column;
    type Value = C::Cell;

    fn read(&mut self, args: &[ArrayRef]) -> Result<C::Column> {
        self.0.read(&args[0])
    }

    fn items(input: &C::Column, rows: Range<usize>) -> impl Iterator<Item = Self::Item> {
        C::get(input, rows).map(Some)
    }

    #[inline(always)]
    fn add(partial: Self::Partial, item: &Self::Item) -> Self::Partial {
        match (partial, item.clone()) {
            (Some(a), Some(b)) => Some(if MAX { a.max(b) } else { a.min(b) }),
            (a, b) => a.or(b),
        }
    }

    #[inline(always)]
    fn combine(a: &Self::Partial, b: &Self::Partial) -> Self::Partial {
        Self::add(a.clone(), b)
    }

    fn finish(&self, partial: Self::Partial) -> Option<C::Cell> {
        partial
    }

    fn build(&self, values: Vec<C::Cell>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        self.0.build(values, nulls)
    }

    fn heap(&self) -> usize {
        self.0.heap()
    }
}

/// [`Extreme`] for floats, in half the room and without a branch. Each becomes a number that is
/// greater the more extreme it is. 0 is NULL, and the one NaN that would be 0 changes its payload.
pub(super) struct FloatExtreme<const MAX: bool>(pub DataType);

impl<const MAX: bool> FloatExtreme<MAX> {
    const FLIP: i64 = if MAX { i64::MIN } else { i64::MAX };
}

impl<const MAX: bool> Fold for FloatExtreme<MAX> {
    type Item = u64;
    type Partial = u64;
    type Input = Words;
    type Value = i64;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Words> {
        Words::of(&args[0])
    }

    fn items(input: &Words, rows: Range<usize>) -> impl Iterator<Item = u64> {
        WordCells::get(input, rows).map(|word| ((word ^ Self::FLIP) as u64).max(1))
    }

    fn add(partial: u64, item: &u64) -> u64 {
        partial.max(*item)
    }

    fn combine(a: &u64, b: &u64) -> u64 {
        *a.max(b)
    }

    fn finish(&self, partial: u64) -> Option<i64> {
        (partial != 0).then_some(partial as i64 ^ Self::FLIP)
    }

    fn build(&self, values: Vec<i64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        Words::build(values, nulls, &self.0)
    }
}
