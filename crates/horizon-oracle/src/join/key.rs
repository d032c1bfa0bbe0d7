//! Key columns. The oracle holds a key as a small number, which each table stores in its own type.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use rand::Rng;
use rand::rngs::StdRng;

use super::pick;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum KeyKind {
    Text,
    Binary,
    Integer,
    Float,
    Decimal,
    Boolean,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Key {
    pub kind: KeyKind,
    distinct: u8,
}

impl Key {
    pub fn draw(rng: &mut StdRng) -> Self {
        use KeyKind::*;
        let kind = match rng.random_bool(0.7) {
            true => pick(rng, &[Text, Text, Integer]),
            false => pick(rng, &[Binary, Float, Decimal, Boolean]),
        };
        let distinct = match kind {
            Boolean => 2,
            _ => pick(rng, &[1, 2, 3, 8, 60]),
        };
        Self { kind, distinct }
    }

    /// Low values are common and high ones rare.
    pub fn value(&self, rng: &mut StdRng) -> u8 {
        let bound = rng.random_range(0..self.distinct);
        rng.random_range(0..=bound)
    }

    pub fn draw_type(&self, rng: &mut StdRng) -> DataType {
        use DataType::*;
        let dictionary = |key, value| Dictionary(Box::new(key), Box::new(value));
        let types = match self.kind {
            KeyKind::Text => vec![
                Utf8,
                LargeUtf8,
                Utf8View,
                dictionary(Int32, Utf8),
                dictionary(UInt16, LargeUtf8),
            ],
            KeyKind::Binary => vec![Binary, LargeBinary, BinaryView],
            KeyKind::Integer => vec![Int8, Int32, Int64, UInt16, UInt64, dictionary(Int32, Int64)],
            KeyKind::Float => vec![Float32, Float64],
            KeyKind::Decimal => vec![Decimal128(9, 1), Decimal128(20, 4)],
            KeyKind::Boolean => vec![Boolean],
        };
        pick(rng, &types)
    }

    pub fn array(&self, data_type: &DataType, keys: impl Iterator<Item = Option<u8>>) -> ArrayRef {
        let plain: ArrayRef = match self.kind {
            KeyKind::Text => Arc::new(keys.map(|key| key.map(text)).collect::<StringArray>()),
            KeyKind::Binary => {
                let texts: StringArray = keys.map(|key| key.map(text)).collect();
                cast(&texts, &DataType::Binary).expect("text is bytes")
            }
            KeyKind::Integer | KeyKind::Boolean => {
                Arc::new(keys.map(|key| key.map(i64::from)).collect::<Int64Array>())
            }
            KeyKind::Float | KeyKind::Decimal => {
                let number = |key| match key {
                    // Parquet statistics leave NaN out, which tempts pruning.
                    2 if self.kind == KeyKind::Float => f64::NAN,
                    _ => f64::from(key) / 2.0 - 2.0,
                };
                Arc::new(keys.map(|key| key.map(number)).collect::<Float64Array>())
            }
        };
        cast(&plain, data_type).expect("every key type holds these values")
    }
}

/// String views inline twelve bytes, so some keys are shorter and some differ only after that.
fn text(key: u8) -> String {
    match key % 3 {
        0 => format!("S{key}"),
        1 => format!("a-long-shared-prefix-{key}"),
        _ => format!("é{key:010}"),
    }
}
