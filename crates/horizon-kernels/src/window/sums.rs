//! Exact sums and averages.

use std::marker::PhantomData;
use std::ops::Range;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, AsArray, Decimal128Array, Decimal256Array, Int32Array, Int64Array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Decimal256Type, i256};
use arrow::error::ArrowError;

use super::Result;
use super::sliding::Fold;
use super::words::{Codes, retype};

/// An integer so much wider than the column that only a frame's own sum can be too large.
pub(super) trait Wide: ArrowNativeTypeOp {
    fn widen(value: i128) -> Self;
    fn from_i256(value: i256) -> Self;
    fn to_i256(self) -> i256;
}

impl Wide for i128 {
    fn widen(value: i128) -> Self {
        value
    }

    fn from_i256(value: i256) -> Self {
        value.as_i128()
    }

    fn to_i256(self) -> i256 {
        i256::from_i128(self)
    }
}

impl Wide for i256 {
    fn widen(value: i128) -> Self {
        i256::from_i128(value)
    }

    fn from_i256(value: i256) -> Self {
        value
    }

    fn to_i256(self) -> i256 {
        self
    }
}

/// The count of a partial sum that even the wide integer cannot hold.
const OVERFLOWED: u64 = u64::MAX;

pub(super) enum Integers {
    /// The codes, with what must be added to make them the values.
    Coded(Codes, i128),
    Widest(ScalarBuffer<i256>),
}

/// The sum or the truncated average of integers, decimals or durations.
pub(super) struct ExactSum<W> {
    result: DataType,
    /// For an average, how many decimal places it has beyond the column's.
    extra_places: Option<u32>,
    wide: PhantomData<W>,
}

impl<W> ExactSum<W> {
    pub fn new(result: DataType, extra_places: Option<u32>) -> Self {
        Self {
            result,
            extra_places,
            wide: PhantomData,
        }
    }
}

impl<W: Wide> Fold for ExactSum<W> {
    type Item = (W, u64);
    type Partial = (W, u64);
    type Input = Integers;
    type Value = W;

    fn read(&mut self, args: &[ArrayRef]) -> Result<Integers> {
        let column = &args[0];
        if let Some(widest) = column.as_primitive_opt::<Decimal256Type>() {
            return Ok(Integers::Widest(widest.values().clone()));
        }
        let bias = if *column.data_type() == DataType::UInt64 {
            1 << 63
        } else {
            0
        };
        Ok(Integers::Coded(
            Codes::of(column, SortOptions::default())?,
            bias,
        ))
    }

    fn items(input: &Integers, rows: Range<usize>) -> impl Iterator<Item = (W, u64)> {
        rows.map(move |row| match input {
            Integers::Coded(codes, bias) => (W::widen(codes.get(row).wrapping_add(*bias)), 1),
            Integers::Widest(values) => (W::from_i256(values[row]), 1),
        })
    }

    #[inline(always)]
    fn add(partial: (W, u64), item: &(W, u64)) -> (W, u64) {
        Self::combine(&partial, item)
    }

    #[inline(always)]
    fn combine(a: &(W, u64), b: &(W, u64)) -> (W, u64) {
        let sum = a.0.add_wrapping(b.0);
        let wrapped = sum.is_lt(a.0) != b.0.is_lt(W::ZERO);
        (
            sum,
            if wrapped {
                OVERFLOWED
            } else {
                a.1.saturating_add(b.1)
            },
        )
    }

    #[inline(always)]
    fn finish(&self, (sum, count): (W, u64)) -> Option<W> {
        // No result type holds the greatest wide integer, so `build` refuses it.
        match (count, self.extra_places) {
            (0, _) => None,
            (OVERFLOWED, _) => Some(W::MAX_TOTAL_ORDER),
            (_, None) => Some(sum),
            (_, Some(places)) => Some(match sum.mul_checked(W::widen(10).pow_wrapping(places)) {
                Ok(scaled) => scaled.div_wrapping(W::widen(count.into())),
                Err(_) => W::MAX_TOTAL_ORDER,
            }),
        }
    }

    fn build(&self, values: Vec<W>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        use DataType::*;
        let (least, most) = match self.result {
            Decimal32(digits, _)
            | Decimal64(digits, _)
            | Decimal128(digits, _)
            | Decimal256(digits, _) => {
                let most = W::widen(10)
                    .pow_wrapping(digits.into())
                    .sub_wrapping(W::ONE);
                (most.neg_wrapping(), most)
            }
            UInt64 => (W::ZERO, W::widen(u64::MAX.into())),
            _ => (W::widen(i64::MIN.into()), W::widen(i64::MAX.into())),
        };
        if values
            .iter()
            .any(|value| value.is_lt(least) || value.is_gt(most))
        {
            return Err(ArrowError::ArithmeticOverflow(format!(
                "the sum of a window frame does not fit in {}; cast the argument to a wider DECIMAL or to DOUBLE",
                self.result
            )));
        }
        let values = values.into_iter().map(W::to_i256);
        match self.result {
            Decimal256(..) => retype(&Decimal256Array::new(values.collect(), nulls), &self.result),
            Decimal128(..) => retype(
                &Decimal128Array::new(values.map(i256::as_i128).collect(), nulls),
                &self.result,
            ),
            Decimal32(..) => retype(
                &Int32Array::new(values.map(|v| v.as_i128() as i32).collect(), nulls),
                &self.result,
            ),
            _ => retype(
                &Int64Array::new(values.map(|v| v.as_i128() as i64).collect(), nulls),
                &self.result,
            ),
        }
    }
}
