//! The stages of the join, each on its own: keys, sieve, index and probe.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::{cast, sum, take};
use arrow::datatypes::DataType;
use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use horizon_benches::Market;
use horizon_kernels::{
    Clock, Comparison, KeyEncoder, KeyedRows, RightIndex, RightLayout, ScanMode, ScanOptions,
    Sieve, SieveOptions, Targets, Workers, left_times, ticks,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const QUOTES: usize = 4_000_000;
const TRADES: usize = 2_000;
const SYMBOLS: [i32; 2] = [50, 5_000];
const OFFSETS_NS: [i64; 4] = [0, 1_000_000_000, 5_000_000_000, 30_000_000_000];
/// Where both tables have these columns.
const TIME: usize = 0;
const SYMBOL: usize = 1;

/// The quotes as one frame, and the trades as the kernels take them.
struct Join {
    quotes: RecordBatch,
    layout: RightLayout,
    clock: Clock,
    keys: Arc<KeyEncoder>,
    times: Int64Array,
    ids: Vec<u32>,
}

impl Join {
    fn new(symbols: i32) -> Self {
        let market = Market {
            quotes: QUOTES,
            trades: TRADES,
            symbols,
            seed: 1,
        };
        let quotes = market.quotes(QUOTES).next().unwrap();
        let trades = market.trades(TRADES).next().unwrap();
        let clock = Clock::new(
            trades.column(TIME).data_type(),
            quotes.column(TIME).data_type(),
            OFFSETS_NS.into(),
            Comparison::default(),
            None,
        );
        let (keys, ids) = intern(trades.column(SYMBOL));
        Self {
            quotes,
            layout: RightLayout {
                time: TIME,
                keys: vec![SYMBOL],
                ..RightLayout::default()
            },
            clock,
            keys: Arc::new(keys),
            times: left_times(trades.column(TIME), &OFFSETS_NS).unwrap(),
            ids,
        }
    }

    fn sieve(&self, mode: ScanMode, enabled: bool) -> Sieve {
        let left = vec![(self.times.values().clone(), self.ids.clone())];
        let targets =
            Targets::new(self.clock.clone(), left, self.keys.len(), &Workers::new(1)).unwrap();
        let options = SieveOptions {
            scan: ScanOptions {
                mode,
                ..ScanOptions::default()
            },
            enabled,
            max_listed_targets: usize::MAX,
            right_rows: Some(QUOTES),
        };
        Sieve::new(targets, self.keys.clone(), self.layout.clone(), options)
    }

    fn survivors(&self, sieve: &Sieve) -> KeyedRows {
        sieve.apply(self.quotes.clone(), true).unwrap().rows
    }

    fn index(&self, rows: KeyedRows) -> RightIndex {
        let (keys, pairs) = (self.keys.clone(), TRADES * OFFSETS_NS.len());
        RightIndex::build(vec![rows], keys, &self.layout, &[], pairs, &Workers::new(1)).unwrap()
    }

    /// A checksum of the times of the rows that match.
    fn matches(&self, rows: KeyedRows) -> Option<i64> {
        let times = rows.batch.column(TIME).clone();
        let index = self.index(rows);
        let found = index.probe(&self.clock, self.times.values(), &self.ids, &OFFSETS_NS);
        sum(&ticks(&take(&times, &found, None).unwrap()).unwrap())
    }
}

fn intern(column: &ArrayRef) -> (KeyEncoder, Vec<u32>) {
    let mut keys = KeyEncoder::new(&[column.data_type().clone()]).unwrap();
    let mut ids = Vec::new();
    keys.intern(std::slice::from_ref(column), column.len(), &mut ids)
        .unwrap();
    (keys, ids)
}

fn keys(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("keys");
    group.throughput(Throughput::Elements(QUOTES as u64));
    for symbols in SYMBOLS {
        let dictionary = Join::new(symbols).quotes.column(SYMBOL).clone();
        let views = cast(&dictionary, &DataType::Utf8View).unwrap();
        for (name, column) in [("dictionary", dictionary), ("string views", views)] {
            assert_eq!(intern(&column).0.len(), symbols as usize);
            group.bench_function(BenchmarkId::new(name, symbols), |bencher| {
                bencher.iter(|| intern(&column))
            });
        }
    }
}

fn sieve(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sieve");
    group.throughput(Throughput::Elements(QUOTES as u64));
    for symbols in SYMBOLS {
        let join = Join::new(symbols);
        let unsieved = join.matches(join.survivors(&join.sieve(ScanMode::Adaptive, false)));
        for mode in [ScanMode::Adaptive, ScanMode::Backward, ScanMode::Forward] {
            let survivors = join.survivors(&join.sieve(mode, true));
            assert_eq!(join.matches(survivors), unsieved);
            group.bench_function(BenchmarkId::new(mode.to_string(), symbols), |bencher| {
                let fresh = || join.sieve(mode, true);
                bencher.iter_batched(fresh, |sieve| join.survivors(&sieve), BatchSize::SmallInput)
            });
        }
    }
}

fn index(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("index");
    for symbols in SYMBOLS {
        let join = Join::new(symbols);
        let rows = join.survivors(&join.sieve(ScanMode::Adaptive, false));
        group.throughput(Throughput::Elements(rows.batch.num_rows() as u64));
        group.bench_function(BenchmarkId::new("build", symbols), |bencher| {
            bencher.iter_batched(
                || rows.clone(),
                |rows| join.index(rows),
                BatchSize::LargeInput,
            )
        });

        let index = join.index(rows);
        group.throughput(Throughput::Elements((TRADES * OFFSETS_NS.len()) as u64));
        group.bench_function(BenchmarkId::new("probe", symbols), |bencher| {
            bencher.iter(|| index.probe(&join.clock, join.times.values(), &join.ids, &OFFSETS_NS))
        });
    }
}

criterion_group!(benches, keys, sieve, index);
criterion_main!(benches);
