//! Columns as integers that sort as their values do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, make_array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};

use super::Result;

/// The types that a column passes through to become words: its storage, then 64 bits.
fn route(data_type: &DataType) -> Option<(DataType, DataType)> {
    use DataType::*;
    Some(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => {
            (data_type.clone(), Int64)
        }
        UInt64 => (UInt64, UInt64),
        Float16 | Float32 | Float64 => (data_type.clone(), Float64),
        Date32 | Time32(_) | Decimal32(..) => (Int32, Int64),
        Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => (Int64, Int64),
        _ => return None,
    })
}

/// The same bytes under another type of the same width.
pub(super) fn retype(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    let data = array.to_data().into_builder().data_type(data_type.clone());
    Ok(make_array(data.build()?))
}

/// Turns 64 stored bits into a word that compares as the value does, and back again.
#[derive(Clone, Copy)]
pub(super) struct Twist {
    always: i64,
    if_negative: i64,
}

impl Twist {
    pub const FLOAT: Self = Self {
        always: 0,
        if_negative: i64::MAX,
    };

    fn of(wide: &DataType) -> Self {
        match wide {
            DataType::Float64 => Self::FLOAT,
            DataType::UInt64 => Self {
                always: i64::MIN,
                if_negative: 0,
            },
            _ => Self {
                always: 0,
                if_negative: 0,
            },
        }
    }

    #[inline(always)]
    pub fn apply(self, bits: i64) -> i64 {
        bits ^ self.always ^ ((bits >> 63) & self.if_negative)
    }
}

/// A column of at most 64 bits a value.
pub(super) struct Words {
    pub bits: ScalarBuffer<i64>,
    pub twist: Twist,
}

impl Words {
    pub fn supports(data_type: &DataType) -> bool {
        route(data_type).is_some()
    }

    pub fn of(array: &dyn Array) -> Result<Self> {
        let (stored, wide) = route(array.data_type()).expect("the type was checked when planning");
        let widened = cast(&retype(array, &stored)?, &wide)?;
        let bits = retype(&widened, &DataType::Int64)?;
        Ok(Self {
            bits: bits.as_primitive::<Int64Type>().values().clone(),
            twist: Twist::of(&wide),
        })
    }

    pub fn build(
        mut words: Vec<i64>,
        nulls: Option<NullBuffer>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let (stored, wide) = route(data_type).expect("the type was checked when planning");
        let twist = Twist::of(&wide);
        words.iter_mut().for_each(|word| *word = twist.apply(*word));
        let bits: ArrayRef = Arc::new(Int64Array::new(words.into(), nulls));
        retype(&cast(&retype(&bits, &wide)?, &stored)?, data_type)
    }
}

/// The code of a NULL that sorts first. `i128::MIN` is left to mean "before any row".
pub(super) const NULL_FIRST: i128 = i128::MIN + 1;
/// The code of a NULL that sorts last. `i128::MAX` is left to mean "after every row".
pub(super) const NULL_LAST: i128 = i128::MAX - 1;

enum Values {
    Words(Words),
    Wide(ScalarBuffer<i128>),
}

/// An `ORDER BY` column as codes that ascend, with its direction and its NULLs folded in.
pub(super) struct Codes {
    values: Values,
    nulls: Option<NullBuffer>,
    null: i128,
    /// All ones when descending: `!value` reverses the order and keeps distances.
    reverse: i64,
}

impl Codes {
    pub fn supports(data_type: &DataType) -> bool {
        Words::supports(data_type) || matches!(data_type, DataType::Decimal128(..))
    }

    pub fn of(array: &dyn Array, options: SortOptions) -> Result<Self> {
        Ok(Self {
            values: match array.as_primitive_opt::<Decimal128Type>() {
                Some(wide) => Values::Wide(wide.values().clone()),
                None => Values::Words(Words::of(array)?),
            },
            nulls: array
                .nulls()
                .filter(|nulls| nulls.null_count() > 0)
                .cloned(),
            null: if options.nulls_first {
                NULL_FIRST
            } else {
                NULL_LAST
            },
            reverse: -i64::from(options.descending),
        })
    }

    #[inline]
    pub fn get(&self, row: usize) -> i128 {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return self.null;
        }
        match &self.values {
            Values::Words(words) => (words.twist.apply(words.bits[row]) ^ self.reverse).into(),
            Values::Wide(values) => values[row] ^ i128::from(self.reverse),
        }
    }

    /// The codes, if they are the column's own values: ascending times or integers.
    pub fn as_stored(&self) -> Option<&[i64]> {
        match (&self.values, &self.nulls, self.reverse) {
            (
                Values::Words(Words {
                    bits,
                    twist:
                        Twist {
                            always: 0,
                            if_negative: 0,
                        },
                }),
                None,
                0,
            ) => Some(bits),
            _ => None,
        }
    }

    /// The codes without a branch for each row, if they are all words.
    pub fn plain(&self) -> Option<impl Iterator<Item = i64> + Clone> {
        let (Values::Words(words), None) = (&self.values, &self.nulls) else {
            return None;
        };
        let twist = Twist {
            always: words.twist.always ^ self.reverse,
            ..words.twist
        };
        Some(words.bits.iter().map(move |&bits| twist.apply(bits)))
    }
}
