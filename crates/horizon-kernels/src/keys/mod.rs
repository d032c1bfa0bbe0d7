//! Turns key columns of any type into dense `u32` ids.

mod column;
mod values;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use column::ColumnEncoder;
pub(crate) use column::dictionary_codes;
pub(crate) use values::raw_values;
use values::{Value, ValueTable, extend_ids};

/// The id of a key that an encoder has not seen, or of a row that must not match.
pub const NO_KEY: u32 = u32::MAX;

/// Numbers distinct keys from 0, in the order they are first seen.
///
/// NULL is a key like any other, and no columns at all make one key. A column may arrive
/// dictionary-encoded or plain, and as any string type, whichever type it was declared with.
#[derive(Debug)]
pub struct KeyEncoder {
    columns: Vec<ColumnEncoder>,
    /// `pairs[i]` numbers the pairs of the id of columns `..=i` and the id of column `i + 1`.
    pairs: Vec<ValueTable>,
}

impl KeyEncoder {
    /// An encoder for keys of these column types.
    pub fn new(types: &[DataType]) -> Result<Self, ArrowError> {
        Ok(Self {
            columns: types
                .iter()
                .map(ColumnEncoder::new)
                .collect::<Result<_, _>>()?,
            pairs: types
                .iter()
                .skip(1)
                .map(|_| ValueTable::default())
                .collect(),
        })
    }

    /// Overwrites `ids` with the id of each of `rows` keys, numbering the new ones.
    pub fn intern(
        &mut self,
        columns: &[ArrayRef],
        rows: usize,
        ids: &mut Vec<u32>,
    ) -> Result<(), ArrowError> {
        ids.clear();
        let Some((first, rest)) = self.columns.split_first_mut() else {
            ids.resize(rows, 0);
            return Ok(());
        };
        first.intern(&columns[0], ids)?;
        for ((encoder, pairs), column) in rest.iter_mut().zip(&mut self.pairs).zip(&columns[1..]) {
            let mut next = Vec::new();
            encoder.intern(column, &mut next)?;
            combine(ids, &next, |pair| pairs.intern(pair));
        }
        Ok(())
    }

    /// The id of each of `rows` keys, or [`NO_KEY`] for one never interned.
    pub fn lookup(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>, ArrowError> {
        let Some((first, rest)) = self.columns.split_first() else {
            return Ok(vec![0; rows]);
        };
        let mut ids = first.lookup(&columns[0])?;
        for ((encoder, pairs), column) in rest.iter().zip(&self.pairs).zip(&columns[1..]) {
            combine(&mut ids, &encoder.lookup(column)?, |pair| pairs.get(pair));
        }
        Ok(ids)
    }

    /// For a key of one dictionary column, the id of each of the dictionary's `values`.
    pub(crate) fn lookup_dictionary(&self, values: &dyn Array) -> Result<Arc<[u32]>, ArrowError> {
        self.columns[0].translation(values)
    }

    /// One more than the greatest id so far.
    pub fn len(&self) -> usize {
        match (self.pairs.last(), self.columns.first()) {
            (Some(pairs), _) => pairs.len(),
            (None, Some(column)) => column.len(),
            (None, None) => 1,
        }
    }

    /// Whether no key has an id.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(ColumnEncoder::clear);
        self.pairs.iter_mut().for_each(ValueTable::clear);
    }

    /// Bytes held.
    pub fn size(&self) -> usize {
        let columns = self.columns.iter().map(ColumnEncoder::size);
        columns.chain(self.pairs.iter().map(ValueTable::size)).sum()
    }
}

/// The first row of each key among interned `ids` that is new since the encoder had `known` keys.
pub fn first_rows(ids: &[u32], known: usize) -> UInt32Array {
    let mut rows = Vec::new();
    for (&id, row) in ids.iter().zip(0..) {
        if id as usize == known + rows.len() {
            rows.push(row);
        }
    }
    rows.into()
}

fn combine(ids: &mut Vec<u32>, next: &[u32], id_of: impl FnMut(Value<'_>) -> u32) {
    let earlier = std::mem::take(ids);
    let pairs = earlier.iter().zip(next);
    extend_ids(
        ids,
        pairs.map(|(&id, &next)| Value::Word(u64::from(id) << 32 | u64::from(next))),
        id_of,
    );
}
