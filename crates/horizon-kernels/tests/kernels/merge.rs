//! The merge of two ordered tables, against a search of each key's rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use horizon_kernels::{Clock, Comparison, Workers, merge_ordered};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

type Tick = (i64, Option<i32>);

/// Times tie often. Low keys are common, high ones rare, and 0 is NULL.
fn ticks(random: &mut SmallRng, rows: usize) -> Vec<Tick> {
    let mut time = -1000;
    let tick = |_| {
        time += random.random_range(0..3);
        let keys = 1 << random.random_range(0..16);
        (
            time,
            Some(random.random_range(0..=keys)).filter(|&key| key != 0),
        )
    };
    (0..rows).map(tick).collect()
}

fn batches(ticks: &[Tick], rows: usize) -> Vec<RecordBatch> {
    let batch = |ticks: &[Tick]| {
        let times: ArrayRef = Arc::new(Int64Array::from_iter_values(ticks.iter().map(|t| t.0)));
        let keys: ArrayRef = Arc::new(Int32Array::from_iter(ticks.iter().map(|t| t.1)));
        RecordBatch::try_from_iter([("time", times), ("key", keys)]).unwrap()
    };
    ticks.chunks(rows).map(batch).collect()
}

fn search(left: &[Tick], right: &[Tick], comparison: Comparison, limit: Option<i128>) -> Vec<u32> {
    let mut by_key: HashMap<i32, Vec<(i64, u32)>> = HashMap::new();
    for (&(time, key), row) in right.iter().zip(0..) {
        key.into_iter()
            .for_each(|key| by_key.entry(key).or_default().push((time, row)));
    }
    let find = |&(time, key): &Tick| {
        let rows = by_key.get(&key?)?;
        let before = rows.partition_point(|row| row.0 < time);
        let through = rows.partition_point(|row| row.0 <= time);
        let (found, row) = *rows.get(match comparison {
            Comparison::AtOrBefore => through.checked_sub(1)?,
            Comparison::Before => before.checked_sub(1)?,
            Comparison::AtOrAfter => before,
            Comparison::After => through,
        })?;
        (limit.is_none_or(|limit| i128::from(found - time).abs() <= limit)).then_some(row)
    };
    left.iter()
        .map(|tick| find(tick).unwrap_or(u32::MAX))
        .collect()
}

fn clock(comparison: Comparison, tolerance: Option<i128>) -> Clock {
    Clock::new(
        &DataType::Int64,
        &DataType::Int64,
        [0].into(),
        comparison,
        tolerance,
    )
}

#[test]
fn agrees_with_a_search_on_any_threads_and_batches() {
    use Comparison::*;
    let mut random = SmallRng::seed_from_u64(7);
    for (left_rows, right_rows, batch_rows) in [
        (0, 5, 1),
        (5, 0, 1),
        (200, 150, 1),
        (500, 900, 7),
        (20_000, 9_000, 5_000),
    ] {
        let (left, right) = (
            ticks(&mut random, left_rows),
            ticks(&mut random, right_rows),
        );
        let tables = [&left, &right].map(|ticks| batches(ticks, batch_rows));
        for comparison in [AtOrBefore, Before, AtOrAfter, After] {
            for (threads, tolerance) in [(1, Some(4)), (3, None), (8, Some(0))] {
                let (clock, workers) = (clock(comparison, tolerance), Workers::new(threads));
                let merged = merge_ordered(&tables[0], &tables[1], &clock, &workers).unwrap();
                let expected = search(&left, &right, comparison, tolerance);
                assert!(
                    merged == Some(expected),
                    "{left_rows} rows, {comparison:?}, {threads}"
                );
            }
        }
    }
}

#[test]
fn declines_tables_out_of_order() {
    let ordered = batches(&[(1, None), (2, None)], 2);
    let (clock, workers) = (clock(Comparison::AtOrBefore, None), Workers::new(2));
    for batch_rows in [1, 2] {
        let falling = batches(&[(2, None), (1, None)], batch_rows);
        assert_eq!(
            merge_ordered(&ordered, &falling, &clock, &workers).unwrap(),
            None
        );
        assert_eq!(
            merge_ordered(&falling, &ordered, &clock, &workers).unwrap(),
            None
        );
    }
}
