//! The closed list of functions that have a kernel.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, i256};

use super::Result;
use super::cells::{Cells, DecimalCells, RowCells, WordCells};
use super::floats::{Covariance, FloatSum, Variance};
use super::folds::{Count, Extreme, FloatExtreme};
use super::frame::Frame;
use super::function::WindowFunction;
use super::pick::{Choice, Pick};
use super::rank::{Rank, RowNumber};
use super::sliding::Sliding;
use super::sums::ExactSum;
use super::words::Words;

/// A 128-bit sum of decimals this long has room for four more places and a billion rows.
const MAX_DIGITS_SUMMED_IN_128_BITS: u8 = 25;

/// Whether a variance divides by the count, or by one less.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// Divides by one less than the count.
    Sample,
    /// Divides by the count.
    Population,
}

/// A function with a kernel. The aggregates skip each row that has a NULL argument.
#[derive(Clone, Debug)]
pub enum Builtin {
    /// `count`, of any number of arguments.
    Count,
    /// `sum`. One that does not fit its type is an error.
    Sum,
    /// `avg`.
    Average,
    /// `min`.
    Min,
    /// `max`.
    Max,
    /// `var_samp` or `var_pop`.
    Variance(Statistic),
    /// `stddev_samp` or `stddev_pop`.
    Deviation(Statistic),
    /// `covar_samp` or `covar_pop`.
    Covariance(Statistic),
    /// `corr`.
    Correlation,
    /// `nth_value`, and so `first_value` and `last_value`.
    Nth {
        /// Counts from 1 at the frame's start, or from -1 at its end.
        nth: i64,
        /// Whether NULLs are passed over.
        ignore_nulls: bool,
    },
    /// `lead` or `lag`.
    Shift {
        /// How many rows ahead to look: negative for `lag`.
        by: i64,
        /// Whether NULLs are passed over.
        ignore_nulls: bool,
        /// One value, for where there is no such row.
        default: ArrayRef,
    },
    /// `row_number`.
    RowNumber,
    /// `rank` or `dense_rank`. Its argument is the chunk's column of peer starts.
    Rank {
        /// Whether ties leave no gap.
        dense: bool,
    },
}

/// The precision and scale of a decimal.
fn decimal(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    match data_type {
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => Some((*p, *s)),
        _ => None,
    }
}

impl Builtin {
    /// The frame that the function sees whatever the query says, if it has one.
    pub fn own_frame(&self) -> Option<Frame> {
        match *self {
            Self::Shift {
                by: ..=-1,
                ignore_nulls: true,
                ..
            } => Some(Frame::Rows(None, -1)),
            Self::Shift {
                by: 1..,
                ignore_nulls: true,
                ..
            } => Some(Frame::Rows(Some(1), 1)),
            Self::Shift { by, .. } => Some(Frame::Rows(Some(by), by)),
            Self::RowNumber | Self::Rank { .. } => Some(Frame::Rows(Some(0), 0)),
            _ => None,
        }
    }

    /// Whether there is a kernel for these types.
    pub fn supports(&self, args: &[DataType], result: &DataType) -> bool {
        use DataType::*;
        match (self, args) {
            (Self::Count | Self::RowNumber | Self::Rank { .. }, _) => true,
            (Self::Sum, [arg @ (Int64 | UInt64)])
            | (Self::Sum | Self::Average, [arg @ (Float64 | Duration(_))]) => arg == result,
            (Self::Sum | Self::Average, [arg]) => decimal(arg)
                .zip(decimal(result))
                .is_some_and(|(arg, result)| arg.1 <= result.1),
            (Self::Variance(_) | Self::Deviation(_), [Float64]) => true,
            (Self::Covariance(_) | Self::Correlation, [Float64, Float64]) => true,
            (Self::Min | Self::Max, [arg]) if arg.is_nested() => false,
            (Self::Min | Self::Max | Self::Nth { .. } | Self::Shift { .. }, [arg]) => {
                arg == result && RowCells::supports(arg)
            }
            _ => false,
        }
    }

    /// The kernel for types that it [supports](Self::supports), with no keys yet.
    pub fn create(
        &self,
        args: &[DataType],
        result: &DataType,
        frame: &Frame,
    ) -> Result<Box<dyn WindowFunction>> {
        let growing = frame.is_growing();
        Ok(match *self {
            Self::Count => Sliding::boxed(Count, growing),
            Self::Sum if result.is_floating() => Sliding::boxed(FloatSum::<false>, growing),
            Self::Average if result.is_floating() => Sliding::boxed(FloatSum::<true>, growing),
            Self::Sum | Self::Average => {
                let (digits, scale) = decimal(&args[0]).unwrap_or_default();
                let places = decimal(result).unwrap_or_default().1.abs_diff(scale).into();
                let places = matches!(self, Self::Average).then_some(places);
                if digits > MAX_DIGITS_SUMMED_IN_128_BITS
                    || matches!(result, DataType::Decimal256(..))
                {
                    Sliding::boxed(ExactSum::<i256>::new(result.clone(), places), growing)
                } else {
                    Sliding::boxed(ExactSum::<i128>::new(result.clone(), places), growing)
                }
            }
            Self::Variance(of) => Sliding::boxed(Variance { of, root: false }, growing),
            Self::Deviation(of) => Sliding::boxed(Variance { of, root: true }, growing),
            Self::Covariance(of) => Sliding::boxed(Covariance(Some(of)), growing),
            Self::Correlation => Sliding::boxed(Covariance(None), growing),
            Self::Min if result.is_floating() => {
                Sliding::boxed(FloatExtreme::<false>(result.clone()), growing)
            }
            Self::Max if result.is_floating() => {
                Sliding::boxed(FloatExtreme::<true>(result.clone()), growing)
            }
            Self::RowNumber => Box::new(RowNumber),
            Self::Rank { dense } => Box::new(Rank::new(dense)),
            Self::Min | Self::Max | Self::Nth { .. } | Self::Shift { .. } => match result {
                DataType::Decimal128(..) => self.moving(DecimalCells(result.clone()), growing)?,
                _ if Words::supports(result) => self.moving(WordCells(result.clone()), growing)?,
                _ => self.moving(RowCells::new(result)?, growing)?,
            },
        })
    }

    /// The kernel of a function that only compares or moves values.
    fn moving<C: Cells>(&self, cells: C, growing: bool) -> Result<Box<dyn WindowFunction>> {
        let choice = |nth, ignore_nulls, unlimited| Choice {
            nth,
            ignore_nulls,
            growing,
            unlimited,
        };
        match *self {
            Self::Nth { nth, ignore_nulls } => {
                Pick::boxed(cells, choice(nth, ignore_nulls, false), None)
            }
            Self::Shift {
                by,
                ignore_nulls: true,
                ref default,
            } if by != 0 => Pick::boxed(cells, choice(by, true, by > 0), Some(default)),
            Self::Shift { ref default, .. } => {
                Pick::boxed(cells, choice(-1, false, false), Some(default))
            }
            Self::Min => Ok(Sliding::boxed(Extreme::<C, false>(cells), growing)),
            _ => Ok(Sliding::boxed(Extreme::<C, true>(cells), growing)),
        }
    }
}
