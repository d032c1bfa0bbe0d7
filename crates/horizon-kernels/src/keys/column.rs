//! Numbers one key column, hashing each dictionary value once instead of once a row.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AnyDictionaryArray, Array, ArrayData, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, UInt32Type};
use arrow::error::ArrowError;

use super::values::{Value, ValueTable, map_values, raw_values, row_converter};

/// A dictionary this many times longer than its batch is unpacked, not translated whole.
const MAX_VALUES_PER_ROW: usize = 16;
/// Translations kept: one for each input that a few threads may be reading at once.
const CACHED_TRANSLATIONS: usize = 8;

#[derive(Debug)]
pub(super) struct ColumnEncoder {
    table: ValueTable,
    /// The dictionary last interned, and one more than each value's id, or 0 if it has none yet.
    interned: Option<(ArrayData, Vec<u32>)>,
    /// Dictionaries lately looked up, with each value's id.
    translations: Mutex<Vec<(ArrayData, Arc<[u32]>)>>,
}

impl ColumnEncoder {
    pub fn new(data_type: &DataType) -> Result<Self, ArrowError> {
        row_converter(data_type)?;
        Ok(Self {
            table: ValueTable::default(),
            interned: None,
            translations: Mutex::default(),
        })
    }

    pub fn intern(&mut self, column: &dyn Array, ids: &mut Vec<u32>) -> Result<(), ArrowError> {
        self.translations = Mutex::default();
        match column.as_any_dictionary_opt() {
            None => map_values(column, ids, |value| self.table.intern(value)),
            Some(dictionary) if is_nested(dictionary) => self.intern(&unpack(dictionary)?, ids),
            Some(dictionary) => self.intern_dictionary(dictionary, ids),
        }
    }

    fn intern_dictionary(
        &mut self,
        dictionary: &dyn AnyDictionaryArray,
        ids: &mut Vec<u32>,
    ) -> Result<(), ArrowError> {
        let values = dictionary.values().to_data();
        let null_code = values.len() as u32;
        self.interned.take_if(|(known, _)| !known.ptr_eq(&values));
        let (_, known) = self
            .interned
            .get_or_insert_with(|| (values, vec![0; null_code as usize + 1]));
        let codes = dictionary_codes(dictionary)?;
        let start = ids.len();
        ids.extend(
            codes
                .iter()
                .map(|&code| known[code as usize].wrapping_sub(1)),
        );
        if ids[start..]
            .iter()
            .fold(0, |greatest, &id| id.max(greatest))
            != u32::MAX
        {
            return Ok(());
        }
        let mut new_codes = Vec::new();
        for &code in &codes {
            if known[code as usize] == 0 {
                known[code as usize] = u32::MAX;
                new_codes.push(code);
            }
        }
        let picks: UInt32Array = new_codes
            .iter()
            .map(|&c| (c != null_code).then_some(c))
            .collect();
        let mut new_ids = Vec::new();
        map_values(
            &take(dictionary.values(), &picks, None)?,
            &mut new_ids,
            |value| self.table.intern(value),
        )?;
        for (code, id) in new_codes.into_iter().zip(new_ids) {
            known[code as usize] = id + 1;
        }
        ids.truncate(start);
        ids.extend(codes.iter().map(|&code| known[code as usize] - 1));
        Ok(())
    }

    pub fn lookup(&self, column: &dyn Array) -> Result<Vec<u32>, ArrowError> {
        let mut ids = Vec::with_capacity(column.len());
        match column.as_any_dictionary_opt() {
            None => map_values(column, &mut ids, |value| self.table.get(value))?,
            Some(dictionary) if dictionary.values().len() > MAX_VALUES_PER_ROW * column.len() => {
                return self.lookup(&unpack(dictionary)?);
            }
            Some(dictionary) => {
                let translation = self.translation(dictionary.values())?;
                let codes = dictionary_codes(dictionary)?;
                ids.extend(codes.iter().map(|&code| translation[code as usize]));
            }
        }
        Ok(ids)
    }

    /// The id of each dictionary value, and then the id of NULL.
    pub fn translation(&self, values: &dyn Array) -> Result<Arc<[u32]>, ArrowError> {
        let data = values.to_data();
        let cache = || {
            self.translations
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some((_, ids)) = cache().iter().find(|(known, _)| known.ptr_eq(&data)) {
            return Ok(Arc::clone(ids));
        }
        let mut ids = self.lookup(values)?;
        ids.push(self.table.get(Value::Null));
        let ids: Arc<[u32]> = ids.into();
        let mut cache = cache();
        cache.insert(0, (data, Arc::clone(&ids)));
        cache.truncate(CACHED_TRANSLATIONS);
        Ok(ids)
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn clear(&mut self) {
        self.table.clear();
        self.interned = None;
        self.translations = Mutex::default();
    }

    pub fn size(&self) -> usize {
        self.table.size()
            + self
                .interned
                .as_ref()
                .map_or(0, |(_, ids)| size_of_val(&ids[..]))
    }
}

/// Each row's place in the dictionary. A NULL row's is the dictionary's length.
pub(crate) fn dictionary_codes(
    dictionary: &dyn AnyDictionaryArray,
) -> Result<ScalarBuffer<u32>, ArrowError> {
    let keys = dictionary.keys();
    let codes = match keys.data_type() {
        DataType::Int32 | DataType::UInt32 => raw_values(keys),
        _ => cast(keys, &DataType::UInt32)?
            .as_primitive::<UInt32Type>()
            .values()
            .clone(),
    };
    let null_code = dictionary.values().len() as u32;
    Ok(match keys.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => codes,
        Some(nulls) => codes
            .iter()
            .zip(nulls)
            .map(|(&c, valid)| if valid { c } else { null_code })
            .collect(),
    })
}

fn is_nested(dictionary: &dyn AnyDictionaryArray) -> bool {
    dictionary.values().as_any_dictionary_opt().is_some()
}

fn unpack(dictionary: &dyn AnyDictionaryArray) -> Result<Arc<dyn Array>, ArrowError> {
    take(dictionary.values(), dictionary.keys(), None)
}
