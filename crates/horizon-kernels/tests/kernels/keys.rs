//! The key encoder against a list of the keys seen.

use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Float64Array, Int8Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use horizon_kernels::{KeyEncoder, NO_KEY};
use rand::prelude::*;

const WORDS: [Option<&str>; 7] = [
    None,
    Some(""),
    Some("A"),
    Some("A\0"),
    Some("twelve bytes"),
    Some("thirteen byte"),
    Some("thirteen bytf"),
];

/// The words in any of the encodings that must give the same ids.
fn encode(words: Vec<Option<&str>>, rng: &mut StdRng) -> ArrayRef {
    let dictionary = |key| DataType::Dictionary(Box::new(key), Box::new(DataType::Utf8));
    let types = [
        DataType::Utf8,
        DataType::LargeUtf8,
        DataType::Utf8View,
        dictionary(DataType::Int32),
        dictionary(DataType::UInt8),
    ];
    match types.get(rng.random_range(0..=types.len())) {
        Some(data_type) => cast(&StringArray::from(words), data_type).unwrap(),
        // A dictionary with repeated and NULL values.
        None => {
            let codes = Int8Array::from_iter_values(0..words.len() as i8);
            Arc::new(DictionaryArray::new(
                codes,
                Arc::new(StringArray::from(words)),
            ))
        }
    }
}

#[test]
fn ids_follow_first_appearance_in_any_encoding() {
    for seed in 0..200 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let columns = rng.random_range(1..=2);
        let mut encoder = KeyEncoder::new(&[DataType::Utf8, DataType::Int64][..columns]).unwrap();
        let mut seen = Vec::new();
        for _ in 0..4 {
            let number = |rng: &mut StdRng| {
                rng.random_bool(0.8)
                    .then(|| rng.random_range(-1..2))
                    .filter(|_| columns == 2)
            };
            let keys: Vec<_> = (0..rng.random_range(0..9))
                .map(|_| (*WORDS.choose(rng).unwrap(), number(rng)))
                .collect();
            let words = encode(keys.iter().map(|key| key.0).collect(), rng);
            let arrays = &[
                words,
                Arc::new(Int64Array::from_iter(keys.iter().map(|key| key.1))),
            ][..columns];
            let ids_in = |seen: &[_]| -> Vec<u32> {
                keys.iter()
                    .map(|key| {
                        seen.iter()
                            .position(|known| known == key)
                            .map_or(NO_KEY, |id| id as u32)
                    })
                    .collect()
            };
            assert_eq!(
                encoder.lookup(arrays, keys.len()).unwrap(),
                ids_in(&seen),
                "seed {seed}"
            );
            for key in &keys {
                if !seen.contains(key) {
                    seen.push(*key);
                }
            }
            let mut ids = Vec::new();
            encoder.intern(arrays, keys.len(), &mut ids).unwrap();
            assert_eq!(
                (ids, encoder.len()),
                (ids_in(&seen), seen.len()),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn both_zeros_are_one_key() {
    let (mut encoder, mut ids) = (KeyEncoder::new(&[DataType::Float64]).unwrap(), Vec::new());
    let column: ArrayRef = Arc::new(Float64Array::from(vec![0.0, f64::NAN, -0.0, f64::NAN]));
    encoder.intern(&[column], 4, &mut ids).unwrap();
    assert_eq!(ids, [0, 1, 0, 1]);
}
