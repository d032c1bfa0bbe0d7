//! Key values in a few fixed shapes, and the table that numbers them.

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, GenericByteViewArray, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    ArrowNativeType, ByteArrayType, ByteViewType, DataType, Float32Type, Float64Type,
};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;

use super::NO_KEY;

/// The longest string that an Arrow view holds inline.
const INLINE_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    /// A value of up to 64 bits.
    Word(u64),
    /// A 128-bit value, or short bytes laid out as an Arrow view so that views need no decoding.
    Wide(u128),
    Long(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline(always)]
    fn of_bytes(bytes: &'a [u8]) -> Self {
        if bytes.len() > INLINE_BYTES {
            return Self::Long(bytes);
        }
        let packed = bytes
            .iter()
            .rev()
            .fold(0, |packed, &byte| packed << 8 | u128::from(byte));
        Self::Wide(packed << 32 | bytes.len() as u128)
    }
}

#[derive(Debug, Default)]
pub(super) struct ValueTable {
    null: Option<u32>,
    words: HashMap<u64, u32>,
    /// Two halves, since a `u128`'s alignment would pad each entry by a third.
    wide: HashMap<(u64, u64), u32>,
    long: HashMap<Box<[u8]>, u32>,
    long_bytes: usize,
    len: u32,
}

impl ValueTable {
    #[inline(always)]
    pub fn get(&self, value: Value<'_>) -> u32 {
        let id = match value {
            Value::Null => self.null.as_ref(),
            Value::Word(word) => self.words.get(&word),
            Value::Wide(wide) => self.wide.get(&halves(wide)),
            Value::Long(bytes) => self.long.get(bytes),
        };
        id.copied().unwrap_or(NO_KEY)
    }

    #[inline(always)]
    pub fn intern(&mut self, value: Value<'_>) -> u32 {
        match self.get(value) {
            NO_KEY => self.insert(value),
            id => id,
        }
    }

    #[inline(never)]
    fn insert(&mut self, value: Value<'_>) -> u32 {
        let id = self.len;
        match value {
            Value::Null => self.null.replace(id),
            Value::Word(word) => self.words.insert(word, id),
            Value::Wide(wide) => self.wide.insert(halves(wide), id),
            Value::Long(bytes) => {
                self.long_bytes += bytes.len();
                self.long.insert(bytes.into(), id)
            }
        };
        self.len += 1;
        id
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn size(&self) -> usize {
        self.words.allocation_size()
            + self.wide.allocation_size()
            + self.long.allocation_size()
            + self.long_bytes
    }
}

fn halves(wide: u128) -> (u64, u64) {
    (wide as u64, (wide >> 64) as u64)
}

/// Appends `id_of` each value of a column that is not a dictionary.
pub(super) fn map_values(
    column: &dyn Array,
    ids: &mut Vec<u32>,
    id_of: impl FnMut(Value<'_>) -> u32,
) -> Result<(), ArrowError> {
    let sink = Sink { column, ids, id_of };
    match column.data_type() {
        DataType::Utf8 => sink.bytes(column.as_string::<i32>()),
        DataType::LargeUtf8 => sink.bytes(column.as_string::<i64>()),
        DataType::Binary => sink.bytes(column.as_binary::<i32>()),
        DataType::LargeBinary => sink.bytes(column.as_binary::<i64>()),
        DataType::Utf8View => sink.views(column.as_string_view()),
        DataType::BinaryView => sink.views(column.as_binary_view()),
        // Adding zero turns -0.0 into 0.0, which DataFusion takes to be the same key.
        DataType::Float64 => {
            let values = column.as_primitive::<Float64Type>().values();
            sink.fill(values.iter().map(|v| Value::Word((v + 0.0).to_bits())));
        }
        DataType::Float32 => {
            let values = column.as_primitive::<Float32Type>().values();
            sink.fill(
                values
                    .iter()
                    .map(|v| Value::Word((v + 0.0).to_bits().into())),
            );
        }
        other => match other.primitive_width() {
            Some(1) => sink.words::<u8>(),
            Some(2) => sink.words::<u16>(),
            Some(4) => sink.words::<u32>(),
            Some(8) if !matches!(other, DataType::Interval(_)) => sink.words::<u64>(),
            _ => {
                let column: ArrayRef = make_array(column.to_data());
                let rows = row_converter(other)?.convert_columns(&[column])?;
                sink.fill((0..rows.num_rows()).map(|row| Value::of_bytes(rows.row(row).data())));
            }
        },
    }
    Ok(())
}

pub(super) fn row_converter(data_type: &DataType) -> Result<RowConverter, ArrowError> {
    RowConverter::new(vec![SortField::new(data_type.clone())])
}

/// A fixed-width column's values as `T`, whatever its logical type.
pub(crate) fn raw_values<T: ArrowNativeType>(column: &dyn Array) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// Appends `id_of` each value. Input that starts with a long run, as when it is sorted by key, is
/// hashed once for each run; elsewhere that test would be a branch that is often mispredicted.
#[inline(always)]
pub(super) fn extend_ids<'v>(
    ids: &mut Vec<u32>,
    values: impl Iterator<Item = Value<'v>> + Clone,
    mut id_of: impl FnMut(Value<'_>) -> u32,
) {
    const LONG_RUN: usize = 16;
    let mut start = values.clone().take(LONG_RUN);
    let Some(mut last) = start.next() else { return };
    if !start.all(|value| value == last) {
        return ids.extend(values.map(id_of));
    }
    let mut id = id_of(last);
    ids.extend(values.map(move |value| {
        if value != last {
            (last, id) = (value, id_of(value));
        }
        id
    }));
}

struct Sink<'a, F> {
    column: &'a dyn Array,
    ids: &'a mut Vec<u32>,
    id_of: F,
}

impl<F: FnMut(Value<'_>) -> u32> Sink<'_, F> {
    #[inline(always)]
    fn fill<'v>(mut self, values: impl Iterator<Item = Value<'v>> + Clone) {
        match self
            .column
            .logical_nulls()
            .filter(|nulls| nulls.null_count() > 0)
        {
            None => extend_ids(self.ids, values, self.id_of),
            Some(nulls) => self.ids.extend(
                values
                    .zip(&nulls)
                    .map(|(value, valid)| (self.id_of)(if valid { value } else { Value::Null })),
            ),
        }
    }

    fn words<T: ArrowNativeType + Into<u64>>(self) {
        let values = raw_values::<T>(self.column);
        self.fill(values.iter().map(|&word| Value::Word(word.into())));
    }

    fn bytes<T: ByteArrayType>(self, column: &GenericByteArray<T>) {
        let data = column.value_data();
        let bounds = column.value_offsets().windows(2);
        self.fill(bounds.map(|at| Value::of_bytes(&data[at[0].as_usize()..at[1].as_usize()])));
    }

    fn views<T: ByteViewType>(self, column: &GenericByteViewArray<T>) {
        self.fill(column.views().iter().enumerate().map(|(row, &view)| {
            if view as u32 as usize <= INLINE_BYTES || column.is_null(row) {
                Value::Wide(view)
            } else {
                Value::Long(column.value(row).as_ref())
            }
        }));
    }
}
