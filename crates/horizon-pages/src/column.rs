//! Turns a column's pages into Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryBuilder, DictionaryArray, Int32Array, StringArray,
    make_array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{ArrowNativeType, DataType, Int32Type};
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::page::{Pages, Values, is_coded};
use crate::runs::Runs;
use crate::{Rows, damaged, ends_early};

/// Reads one column of one row group, from its first row towards its last.
pub struct ColumnReader {
    pages: Pages,
    dictionary: Dictionary,
    data_type: DataType,
}

enum Dictionary {
    Narrow(Vec<u32>),
    Wide(Vec<u64>),
    Strings(ArrayRef),
}

/// Whether the footer suggests that all of a column's pages hold dictionary codes. A writer falls
/// back on plain pages when its dictionary fills.
pub fn is_dictionary_only(column: &ColumnChunkMetaData) -> bool {
    match column.page_encoding_stats_mask() {
        Some(mask) => mask.encodings().all(is_coded),
        None => column.dictionary_page_offset().is_some(),
    }
}

impl ColumnReader {
    /// Whether the footer suggests that `column` can be read as `data_type`. That is the Arrow type
    /// of the file's own schema, or for strings any string type or an `Int32` dictionary of one.
    pub fn suits(column: &ColumnChunkMetaData, data_type: &DataType) -> bool {
        let descriptor = column.column_descr();
        let is_number =
            data_type.is_integer() || data_type.is_floating() || data_type.is_temporal();
        let width = data_type.primitive_width().filter(|_| is_number);
        let stored_alike = match column.column_type() {
            Type::INT32 | Type::FLOAT => width == Some(4),
            Type::INT64 | Type::DOUBLE => width == Some(8),
            Type::BYTE_ARRAY => value_type(data_type).is_string() && is_dictionary_only(column),
            _ => false,
        };
        #[expect(deprecated, reason = "writers still list it for absent levels")]
        let usual = |encoding| {
            is_coded(encoding)
                || matches!(
                    encoding,
                    Encoding::PLAIN | Encoding::RLE | Encoding::BIT_PACKED
                )
        };
        let start = column
            .dictionary_page_offset()
            .unwrap_or(column.data_page_offset());
        stored_alike
            && start.min(column.compressed_size()) >= 0
            && descriptor.max_rep_level() == 0
            && descriptor.max_def_level() <= 1
            && column.encodings().all(usual)
    }

    /// A reader of `chunk`, the bytes of a column that [suits](Self::suits). `None` if its pages
    /// turn out to need the `parquet` crate's reader.
    pub fn new(
        chunk: Bytes,
        column: &ColumnChunkMetaData,
        data_type: &DataType,
    ) -> Result<Option<Self>> {
        let width = data_type.primitive_width();
        let Some(mut pages) = Pages::new(chunk, column, width.is_some()) else {
            return Ok(None);
        };
        let (bytes, len) = pages.dictionary()?;
        let dictionary = match width {
            Some(4) => Dictionary::Narrow(words(&bytes, len)?),
            Some(_) => Dictionary::Wide(words(&bytes, len)?),
            None => Dictionary::Strings(cast(&strings(&bytes, len)?, value_type(data_type))?),
        };
        Ok(Some(Self {
            pages,
            dictionary,
            data_type: data_type.clone(),
        }))
    }

    /// The values of `rows`.
    ///
    /// # Panics
    ///
    /// May panic unless `rows` ascend, from no earlier than the last row read.
    pub fn read(&mut self, rows: Rows<'_>) -> Result<ArrayRef> {
        let len = rows.count();
        let (values, nulls) = match &self.dictionary {
            Dictionary::Narrow(dictionary) => read_words(&mut self.pages, rows, dictionary)?,
            Dictionary::Wide(dictionary) => read_words(&mut self.pages, rows, dictionary)?,
            Dictionary::Strings(dictionary) => {
                let is_picked = matches!(rows, Rows::Picked(_));
                let coded = read_strings(&mut self.pages, rows, dictionary)?;
                if !self.data_type.is_string() {
                    return Ok(Arc::new(coded));
                }
                let strings = take(dictionary, coded.keys(), None)?;
                return Ok(match strings.as_string_view_opt() {
                    // A few views would keep the whole dictionary alive.
                    Some(views) if is_picked => Arc::new(views.gc()),
                    _ => strings,
                });
            }
        };
        let data = ArrayData::builder(self.data_type.clone()).len(len);
        Ok(make_array(data.add_buffer(values).nulls(nulls).build()?))
    }
}

fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(key, values) if **key == DataType::Int32 => values,
        other => other,
    }
}

/// The bits of a number or a time.
trait Word: ArrowNativeType {
    fn all(bytes: &[u8]) -> impl ExactSizeIterator<Item = Self>;
}

impl Word for u32 {
    fn all(bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> {
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| Self::from_le_bytes(word))
    }
}

impl Word for u64 {
    fn all(bytes: &[u8]) -> impl ExactSizeIterator<Item = Self> {
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| Self::from_le_bytes(word))
    }
}

fn words<T: Word>(bytes: &[u8], len: usize) -> Result<Vec<T>> {
    let mut words = Vec::new();
    read_plain(bytes, Rows::Run(0..len), &mut words)?;
    Ok(words)
}

fn strings(mut bytes: &[u8], len: usize) -> Result<StringArray> {
    let mut strings = BinaryBuilder::with_capacity(len.min(bytes.len()), bytes.len());
    for _ in 0..len {
        let string = (bytes.split_off(..4))
            .and_then(|len| bytes.split_off(..u32::all(len).next()? as usize));
        strings.append_value(string.ok_or_else(ends_early)?);
    }
    Ok(StringArray::try_from_binary(strings.finish())?)
}

fn read_plain<T: Word>(bytes: &[u8], positions: Rows<'_>, values: &mut Vec<T>) -> Result<()> {
    let width = size_of::<T>();
    if positions
        .span()
        .is_some_and(|span| span.end * width > bytes.len())
    {
        return Err(ends_early());
    }
    match positions {
        Rows::Run(run) if run.is_empty() => {}
        Rows::Run(run) => values.extend(T::all(&bytes[run.start * width..run.end * width])),
        Rows::Picked(positions) => values.extend(positions.iter().map(|&position| {
            let word = &bytes[position as usize * width..][..width];
            T::all(word).next().unwrap_or_default()
        })),
    }
    Ok(())
}

/// Appends the codes at `positions`, all of which are then below `dictionary_len`.
fn read_codes(
    runs: &Runs,
    positions: Rows<'_>,
    dictionary_len: usize,
    codes: &mut Vec<u32>,
) -> Result<()> {
    let start = codes.len();
    runs.read(positions, codes);
    match codes.len() > start && greatest(&codes[start..]) as usize >= dictionary_len {
        true => Err(damaged("a code lies outside its dictionary")),
        false => Ok(()),
    }
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn greatest(codes: &[u32]) -> u32 {
    codes.iter().copied().fold(0, u32::max)
}

fn read_words<T: Word>(
    pages: &mut Pages,
    rows: Rows<'_>,
    dictionary: &[T],
) -> Result<(Buffer, Option<NullBuffer>)> {
    let (mut words, mut codes) = (Vec::with_capacity(rows.count()), Vec::new());
    let nulls = pages.visit(rows, |values, positions| match values {
        Values::Plain(bytes) => read_plain(bytes, positions, &mut words),
        Values::Coded(runs) => {
            codes.clear();
            read_codes(runs, positions, dictionary.len(), &mut codes)?;
            words.extend(codes.iter().map(|&code| dictionary[code as usize]));
            Ok(())
        }
    })?;
    Ok((spread(words, nulls.as_ref()), nulls))
}

fn read_strings(
    pages: &mut Pages,
    rows: Rows<'_>,
    dictionary: &ArrayRef,
) -> Result<DictionaryArray<Int32Type>> {
    let mut codes = Vec::with_capacity(rows.count() + Runs::SPARE_VALUES);
    let nulls = pages.visit(rows, |values, positions| match values {
        Values::Plain(_) => unreachable!("a column with plain strings has no reader"),
        Values::Coded(runs) => read_codes(runs, positions, dictionary.len(), &mut codes),
    })?;
    let keys = Int32Array::new(spread(codes, nulls.as_ref()).into(), nulls);
    // SAFETY: `read_codes` found each code below the dictionary's length, which a page header
    // gives as an `i32`. Arrow's own check, one key at a time, adds 5% to a join from Parquet.
    Ok(unsafe { DictionaryArray::new_unchecked(keys, Arc::clone(dictionary)) })
}

/// Moves `values` apart, to leave a place for each NULL.
fn spread<T: ArrowNativeType>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Buffer {
    let Some(nulls) = nulls else {
        return Buffer::from_vec(values);
    };
    let mut spread = vec![T::default(); nulls.len()];
    for (row, value) in nulls.valid_indices().zip(values) {
        spread[row] = value;
    }
    Buffer::from_vec(spread)
}
