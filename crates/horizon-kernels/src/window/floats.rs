//! Sums, averages and moments of floats.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::Float64Type;

use super::Result;
use super::builtin::Statistic;
use super::sliding::Fold;

/// A float or NULL, in 64 bits. NULL takes the place of one NaN, which changes its payload.
#[derive(Clone, Copy)]
pub(super) struct Float(u64);

impl Default for Float {
    fn default() -> Self {
        Self(u64::MAX)
    }
}

impl Float {
    #[inline(always)]
    fn new(value: &f64) -> Self {
        Self(value.to_bits() - u64::from(value.to_bits() == u64::MAX))
    }

    #[inline(always)]
    fn get(self) -> Option<f64> {
        (self.0 != u64::MAX).then_some(f64::from_bits(self.0))
    }
}

fn floats(column: &ArrayRef) -> ScalarBuffer<f64> {
    column.as_primitive::<Float64Type>().values().clone()
}

fn float_column(values: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(Arc::new(Float64Array::new(values.into(), nulls)))
}

pub(super) struct FloatSum<const AVERAGE: bool>;

impl<const AVERAGE: bool> Fold for FloatSum<AVERAGE> {
    type Item = Float;
    /// The sum and the count.
    type Partial = (f64, i64);
    type Input = ScalarBuffer<f64>;
    type Value = f64;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input> {
        Ok(floats(&args[0]))
    }

    fn items(input: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = Float> {
        input[rows].iter().map(Float::new)
    }

    #[inline(always)]
    fn add((sum, count): (f64, i64), item: &Float) -> (f64, i64) {
        (
            sum + item.get().unwrap_or(0.0),
            count + i64::from(item.get().is_some()),
        )
    }

    #[inline(always)]
    fn combine(a: &(f64, i64), b: &(f64, i64)) -> (f64, i64) {
        (a.0 + b.0, a.1 + b.1)
    }

    #[inline(always)]
    fn finish(&self, (sum, count): (f64, i64)) -> Option<f64> {
        (count > 0).then(|| if AVERAGE { sum / count as f64 } else { sum })
    }

    fn build(&self, values: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        float_column(values, nulls)
    }
}

/// The sums of some values' distances from one of them, and of the squares of those.
///
/// Unlike a mean, such an origin takes no division. Being among the values, it is near enough to
/// their mean that little cancels, and every distance in a flat series is exactly 0.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    count: i64,
    origin: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    #[inline(always)]
    fn add(self, value: f64) -> Self {
        if self.count == 0 {
            return Self {
                count: 1,
                origin: value,
                ..self
            };
        }
        let distance = value - self.origin;
        Self {
            count: self.count + 1,
            origin: self.origin,
            sum: self.sum + distance,
            squares: self.squares + distance * distance,
        }
    }

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        if self.count == 0 {
            return other;
        }
        if other.count == 0 {
            return self;
        }
        let gap = other.origin - self.origin;
        let moved = other.sum + gap * other.count as f64;
        Self {
            count: self.count + other.count,
            origin: self.origin,
            sum: self.sum + moved,
            squares: self.squares + other.squares + gap * (other.sum + moved),
        }
    }

    /// The count times the sum of squared distances from the mean.
    #[inline(always)]
    fn spread(self) -> f64 {
        let spread = self.squares * self.count as f64 - self.sum * self.sum;
        if spread < 0.0 { 0.0 } else { spread }
    }

    fn has_nan(self) -> bool {
        self.origin.is_nan() || self.sum.is_nan()
    }
}

impl Statistic {
    /// The statistic, from the count times the sum of products of distances from the mean.
    #[inline(always)]
    fn divide(self, spread: f64, count: i64) -> Option<f64> {
        let divisor = count - i64::from(self == Self::Sample);
        (divisor > 0).then(|| spread / (count as f64 * divisor as f64))
    }
}

pub(super) struct Variance {
    pub of: Statistic,
    pub root: bool,
}

impl Fold for Variance {
    type Item = Float;
    type Partial = Moments;
    type Input = ScalarBuffer<f64>;
    type Value = f64;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input> {
        Ok(floats(&args[0]))
    }

    fn items(input: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = Float> {
        input[rows].iter().map(Float::new)
    }

    #[inline(always)]
    fn add(moments: Moments, item: &Float) -> Moments {
        item.get().map_or(moments, |value| moments.add(value))
    }

    #[inline(always)]
    fn combine(a: &Moments, b: &Moments) -> Moments {
        a.combine(*b)
    }

    #[inline(always)]
    fn finish(&self, moments: Moments) -> Option<f64> {
        self.of.divide(moments.spread(), moments.count)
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
    /// The sum of the products of the distances from the two origins.
    products: f64,
}

/// A covariance or, without a statistic, the correlation.
pub(super) struct Covariance(pub Option<Statistic>);

impl Fold for Covariance {
    type Item = [Float; 2];
    type Partial = CoMoments;
    type Input = [ScalarBuffer<f64>; 2];
    type Value = f64;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Self::Input> {
        Ok([floats(&args[0]), floats(&args[1])])
    }

    fn items([x, y]: &Self::Input, rows: Range<usize>) -> impl Iterator<Item = [Float; 2]> {
        rows.map(|row| [Float::new(&x[row]), Float::new(&y[row])])
    }

    #[inline(always)]
    fn add(partial: CoMoments, [a, b]: &[Float; 2]) -> CoMoments {
        let Some((a, b)) = a.get().zip(b.get()) else {
            return partial;
        };
        let (x, y) = (partial.x.add(a), partial.y.add(b));
        CoMoments {
            x,
            y,
            products: partial.products + (a - x.origin) * (b - y.origin),
        }
    }

    #[inline(always)]
    fn combine(a: &CoMoments, b: &CoMoments) -> CoMoments {
        let mut products = a.products + b.products;
        if a.x.count > 0 && b.x.count > 0 {
            let (x_gap, y_gap) = (b.x.origin - a.x.origin, b.y.origin - a.y.origin);
            products += x_gap * b.y.sum + y_gap * (b.x.sum + x_gap * b.x.count as f64);
        }
        CoMoments {
            x: a.x.combine(b.x),
            y: a.y.combine(b.y),
            products,
        }
    }

    fn finish(&self, CoMoments { x, y, products }: CoMoments) -> Option<f64> {
        let spread = products * x.count as f64 - x.sum * y.sum;
        if let Some(statistic) = self.0 {
            return statistic.divide(spread, x.count);
        }
        // As in DataFusion: NaN if both sides hold one, NULL if one does or is flat.
        match (x.has_nan(), y.has_nan()) {
            (true, true) => Some(f64::NAN),
            (false, false) if x.spread() != 0.0 && y.spread() != 0.0 => {
                Some((spread / x.spread().sqrt() / y.spread().sqrt()).clamp(-1.0, 1.0))
            }
            _ => None,
        }
    }

    fn build(&self, values: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        float_column(values, nulls)
    }
}
