//! The sieve, index and probe against a plain search, at sizes that reach their vector loops,
//! radix passes and threads.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use horizon_kernels::{
    Clock, Comparison, KeyEncoder, KeyedRows, RightIndex, RightLayout, ScanMode, ScanOptions,
    Sieve, SieveOptions, Targets, Workers, sort_by_time,
};
use rand::prelude::*;

/// Times in bursts: mostly close or tied, with a few long pauses.
fn ticks(rows: usize, keys: i64, rng: &mut StdRng) -> Vec<(i64, i64)> {
    let mut time = -1_000;
    let mut tick = |_| {
        time += if rng.random_ratio(1, 500) {
            rng.random_range(0..3_000)
        } else {
            rng.random_range(0..3)
        };
        (
            time,
            rng.random_range(0..keys).min(rng.random_range(0..keys)),
        )
    };
    (0..rows).map(&mut tick).collect()
}

fn column(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

/// `sorted` holds (key, time, row).
fn search(
    sorted: &[(i64, i64, i64)],
    key: i64,
    target: i64,
    comparison: Comparison,
) -> Option<i64> {
    let below = sorted.partition_point(|&(k, time, _)| (k, time) < (key, target));
    let through = sorted.partition_point(|&(k, time, _)| (k, time) <= (key, target));
    let place = match comparison {
        Comparison::AtOrBefore => through.checked_sub(1)?,
        Comparison::Before => below.checked_sub(1)?,
        Comparison::AtOrAfter => below,
        Comparison::After => through,
    };
    sorted
        .get(place)
        .filter(|found| found.0 == key)
        .map(|found| found.2)
}

#[test]
fn sieved_rows_give_every_match() {
    use Comparison::{After, AtOrAfter, AtOrBefore, Before};
    for seed in 0..72 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let keys = *[1, 4, 300].choose(rng).unwrap();
        // The largest are indexed whole, on several threads.
        let (rows, enabled) = if seed % 24 == 0 {
            (300_000, false)
        } else {
            (rng.random_range(1..12_000), true)
        };
        let mut right = ticks(rows, keys, rng);
        let span = right[0].0 - 50..right[rows - 1].0 + 50;
        match seed % 5 {
            0 => right.shuffle(rng),
            1 => right.sort_by_key(|tick| tick.1),
            _ => {}
        }
        let left = (0..rng.random_range(1..300))
            .map(|_| (rng.random_range(span.clone()), rng.random_range(0..=keys)));
        let (times, left_keys): (Vec<i64>, Vec<i64>) = left.unzip();
        let offsets: Arc<[i64]> = (-2..rng.random_range(-1..5))
            .map(|step| step * 37)
            .collect();
        let comparison = *[AtOrBefore, Before, AtOrAfter, After].choose(rng).unwrap();

        let clock = Clock::new(
            &DataType::Int64,
            &DataType::Int64,
            Arc::clone(&offsets),
            comparison,
            None,
        );
        let (mut encoder, mut ids) = (KeyEncoder::new(&[DataType::Int64]).unwrap(), Vec::new());
        encoder
            .intern(&[column(left_keys.iter().copied())], times.len(), &mut ids)
            .unwrap();
        let targets = Targets::new(
            clock.clone(),
            vec![(times.clone().into(), ids.clone())],
            encoder.len(),
            &Workers::new(1),
        )
        .unwrap();
        let mode = *[ScanMode::Adaptive, ScanMode::Backward, ScanMode::Forward]
            .choose(rng)
            .unwrap();
        let scan = ScanOptions {
            mode,
            min_gap: 64,
            max_walk: 2_000,
            ..ScanOptions::default()
        };
        let options = SieveOptions {
            scan,
            enabled,
            max_listed_targets: usize::MAX,
            right_rows: Some(rows),
        };
        let layout = RightLayout {
            time: 0,
            keys: vec![1],
            tiebreak: Vec::new(),
        };
        let sieve = Sieve::new(targets, Arc::new(encoder), layout.clone(), options);

        let columns = [
            column(right.iter().map(|t| t.0)),
            column(right.iter().map(|t| t.1)),
            column(0..rows as i64),
        ];
        let batch =
            RecordBatch::try_from_iter(["time", "key", "row"].into_iter().zip(columns)).unwrap();
        let frame = rng.random_range(rows.div_ceil(6)..=rows);
        let frames = (0..rows)
            .step_by(frame)
            .map(|start| batch.slice(start, frame.min(rows - start)));
        let kept = frames
            .map(|frame| sieve.apply(frame, false).unwrap().rows)
            .collect();
        let pairs = times.len() * offsets.len();
        let index = RightIndex::build(
            kept,
            Arc::clone(sieve.keys()),
            &layout,
            &[2],
            pairs,
            &Workers::new(3),
        )
        .unwrap();
        let found = index
            .columns()
            .gather(
                2,
                &index.probe(&clock, &times, &ids, &offsets),
                &DataType::Int64,
            )
            .unwrap();

        let mut sorted: Vec<_> = right
            .iter()
            .zip(0..)
            .map(|(&(time, key), row)| (key, time, row))
            .collect();
        sorted.sort_unstable();
        let pairs = times
            .iter()
            .zip(&left_keys)
            .flat_map(|(time, key)| offsets.iter().map(move |offset| (*key, time + offset)));
        let expected: Int64Array = pairs
            .map(|(key, target)| search(&sorted, key, target, comparison))
            .collect();
        assert_eq!(found.as_primitive::<Int64Type>(), &expected, "seed {seed}");
    }
}

#[test]
fn the_sort_is_stable_over_any_range() {
    let rng = &mut StdRng::seed_from_u64(1);
    for bits in [0, 3, 22, 23, 40, 63] {
        let outliers = [i64::MIN, i64::MAX].into_iter().take(bits % 3);
        let times = (0..5_000)
            .map(|_| rng.random::<i64>() >> (63 - bits))
            .chain(outliers);
        let mut entries: Vec<_> = times.zip(0..).collect();
        let mut expected = entries.clone();
        expected.sort_unstable();
        sort_by_time(&mut entries);
        assert_eq!(entries, expected, "{bits} bits");
    }
}

#[test]
fn cancelled_workers_stop() {
    let workers = Workers::new(2);
    assert_eq!(workers.map(0..3, |job| Ok(job * 2)).unwrap(), [0, 2, 4]);
    workers.cancel();
    assert!(workers.map(0..3, Ok).is_err());
}

#[test]
fn columns_copied_into_key_order_keep_their_rows() {
    const ROWS: i64 = 100_000;
    let layout = RightLayout {
        time: 0,
        keys: vec![1],
        tiebreak: Vec::new(),
    };
    let clock = Clock::new(
        &DataType::Int64,
        &DataType::Int64,
        [0].into(),
        Comparison::AtOrBefore,
        None,
    );
    // Few keys make long runs of rows, and many make short ones. Each row is its own match.
    for keys in [1, 7, 40_000] {
        let mut encoder = KeyEncoder::new(&[DataType::Int64]).unwrap();
        let columns = [
            ("time", column(0..ROWS)),
            ("key", column((0..ROWS).map(|row| row % keys))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let chunks = [batch.slice(0, 40_001), batch.slice(40_001, 59_999)]
            .map(|chunk| KeyedRows::intern(chunk, &layout, &mut encoder).unwrap());
        let ids = encoder
            .lookup(&batch.columns()[1..], ROWS as usize)
            .unwrap();
        let workers = Workers::new(3);
        let index = RightIndex::build(
            chunks.into(),
            Arc::new(encoder),
            &layout,
            &[0],
            usize::MAX,
            &workers,
        )
        .unwrap();
        let matches = index.probe(&clock, &Vec::from_iter(0..ROWS), &ids, &[0]);
        let found = index
            .columns()
            .gather(0, &matches, &DataType::Int64)
            .unwrap();
        assert!(&found == batch.column(0), "{keys} keys");
    }
}
