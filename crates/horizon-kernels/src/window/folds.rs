//! Counts, extremes and moments.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::Float64Type;

use super::Result;
use super::builtin::Statistic;
use super::cells::Cells;
use super::sliding::Fold;

pub(super) fn floats(column: &ArrayRef) -> ScalarBuffer<f64> {
    column.as_primitive::<Float64Type>().values().clone()
}

pub(super) fn float_column(values: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(Arc::new(Float64Array::new(values.into(), nulls)))
}

pub(super) struct Count;

impl Fold for Count {
    type Partial = i64;
    type Input = ();
    type Value = i64;

    fn read(&mut self, _: &[ArrayRef]) -> Result<()> {
        Ok(())
    }

    fn lift(_: &(), rows: Range<usize>) -> impl Iterator<Item = i64> {
        rows.map(|_| 1)
    }

    fn combine(earlier: &i64, later: &i64) -> i64 {
        earlier + later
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
    type Partial = Option<C::Cell>;
    type Input = C::Column;
    type Value = C::Cell;

    fn read(&mut self, args: &[ArrayRef]) -> Result<C::Column> {
        self.0.read(&args[0])
    }

    fn lift(input: &C::Column, rows: Range<usize>) -> impl Iterator<Item = Self::Partial> {
        C::get(input, rows).map(Some)
    }

    #[inline(always)]
    fn combine(earlier: &Self::Partial, later: &Self::Partial) -> Self::Partial {
        match (earlier.clone(), later.clone()) {
            (Some(a), Some(b)) => Some(if MAX { a.max(b) } else { a.min(b) }),
            (a, b) => a.or(b),
        }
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

/// A count, a mean and the sum of squared deviations from it. Chan's formula combines two from the
/// difference of their means, which is exactly 0 for a flat series.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self {
            count: 1.0,
            mean: value,
            squares: 0.0,
        }
    }

    #[inline(always)]
    fn combine(&self, later: &Self) -> Self {
        if self.count == 0.0 {
            return *later;
        }
        if later.count == 0.0 {
            return *self;
        }
        let count = self.count + later.count;
        let gap = later.mean - self.mean;
        let shift = gap * (later.count / count);
        Self {
            count,
            mean: self.mean + shift,
            squares: self.squares + later.squares + gap * shift * self.count,
        }
    }
}

impl Statistic {
    #[inline(always)]
    fn divide(self, total: f64, count: f64) -> Option<f64> {
        let divisor = count - f64::from(self == Self::Sample);
        (divisor > 0.0).then(|| total / divisor)
    }
}

pub(super) struct Variance {
    pub of: Statistic,
    pub root: bool,
}

impl Fold for Variance {
    type Partial = Moments;
    type Input = ScalarBuffer<f64>;
    type Value = f64;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input> {
        Ok(floats(&args[0]))
    }

    fn lift(input: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = Moments> {
        input[rows].iter().copied().map(Moments::of)
    }

    #[inline(always)]
    fn combine(earlier: &Moments, later: &Moments) -> Moments {
        earlier.combine(later)
    }

    #[inline(always)]
    fn finish(&self, moments: Moments) -> Option<f64> {
        self.of.divide(moments.squares, moments.count)
    }

    fn build(&self, mut values: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        if self.root {
            values.iter_mut().for_each(|value| *value = value.sqrt());
        }
        float_column(values, nulls)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct CoMoments {
    x: Moments,
    y: Moments,
    products: f64,
}

/// A covariance or, without a statistic, the correlation.
pub(super) struct Covariance(pub Option<Statistic>);

impl Fold for Covariance {
    type Partial = CoMoments;
    type Input = [ScalarBuffer<f64>; 2];
    type Value = f64;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input> {
        Ok([floats(&args[0]), floats(&args[1])])
    }

    fn lift([x, y]: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = CoMoments> {
        rows.map(|row| CoMoments {
            x: Moments::of(x[row]),
            y: Moments::of(y[row]),
            products: if x[row].is_finite() && y[row].is_finite() {
                0.0
            } else {
                f64::NAN
            },
        })
    }

    #[inline(always)]
    fn combine(a: &CoMoments, b: &CoMoments) -> CoMoments {
        let mut products = a.products + b.products;
        if a.x.count > 0.0 && b.x.count > 0.0 {
            let weight = a.x.count * (b.x.count / (a.x.count + b.x.count));
            products += (b.x.mean - a.x.mean) * (b.y.mean - a.y.mean) * weight;
        }
        CoMoments {
            x: a.x.combine(&b.x),
            y: a.y.combine(&b.y),
            products,
        }
    }

    fn finish(&self, CoMoments { x, y, products }: CoMoments) -> Option<f64> {
        if let Some(statistic) = self.0 {
            return statistic.divide(products, x.count);
        }
        // As in DataFusion: NaN if both sides hold one, NULL if one does or is flat.
        match (x.mean.is_nan(), y.mean.is_nan()) {
            (true, true) => Some(f64::NAN),
            (false, false) if x.squares != 0.0 && y.squares != 0.0 => {
                Some((products / x.squares.sqrt() / y.squares.sqrt()).clamp(-1.0, 1.0))
            }
            _ => None,
        }
    }

    fn build(&self, values: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        float_column(values, nulls)
    }
}
