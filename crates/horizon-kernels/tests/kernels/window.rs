use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use horizon_kernels::window::{LinearSearcher, Runs};

fn search(searcher: &mut LinearSearcher, keys: ArrayRef) -> Runs {
    let rows = keys.len();
    let ids = searcher.identify(&[keys], rows).unwrap();
    LinearSearcher::group(&[&ids], searcher.keys())
}

fn symbols(keys: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(keys.to_vec()))
}

#[test]
fn interleaved_and_null_keys_get_one_slice_each_in_arrival_order() {
    let searcher = &mut LinearSearcher::new(&[DataType::Utf8]).unwrap();
    let runs = search(
        searcher,
        symbols(&[Some("b"), None, Some(""), Some("b"), None, Some("b")]),
    );
    assert_eq!(runs.permutation(), Some(&[0, 3, 5, 1, 4, 2][..]));
    assert_eq!(
        runs.iter().collect::<Vec<_>>(),
        [(0, 0..3), (1, 3..5), (2, 5..6)]
    );

    let runs = search(searcher, symbols(&[Some("new"), None, Some("new")]));
    assert_eq!(runs.permutation(), Some(&[1, 0, 2][..]));
    assert_eq!(runs.iter().collect::<Vec<_>>(), [(1, 0..1), (3, 1..3)]);
}

#[test]
fn one_key_needs_no_gather() {
    let runs = search(
        &mut LinearSearcher::new(&[DataType::Utf8]).unwrap(),
        symbols(&[Some("a"); 3]),
    );
    let column = Int64Array::from(vec![1, 2, 3]);
    let gathered = runs.gather(&column).unwrap();
    assert_eq!(runs.permutation(), None);
    assert!(
        gathered
            .as_primitive::<Int64Type>()
            .values()
            .ptr_eq(column.values())
    );
}

/// The hash is seeded at random, so the collisions come from numbers: among this many keys,
/// thousands share a slot whatever the seed.
#[test]
fn keys_whose_hashes_collide_stay_apart() {
    const KEYS: u32 = 100_000;
    let keys = |rows: &mut dyn Iterator<Item = u32>| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(
            rows.map(|row| format!("a long shared prefix {}", row % KEYS)),
        ))
    };
    let searcher = &mut LinearSearcher::new(&[DataType::Utf8]).unwrap();
    let runs = search(searcher, keys(&mut (0..2 * KEYS)));
    let expected: Vec<_> = (0..KEYS).flat_map(|key| [key, key + KEYS]).collect();
    assert_eq!(runs.permutation(), Some(&expected[..]));

    // A few rows among many keys are sorted, not counted.
    let runs = search(searcher, keys(&mut [90_000, 7, 90_000, 7].into_iter()));
    assert_eq!(runs.permutation(), Some(&[1, 3, 0, 2][..]));
    assert_eq!(runs.iter().collect::<Vec<_>>(), [(7, 0..2), (90_000, 2..4)]);
}
