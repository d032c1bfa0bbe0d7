//! `horizon demo`: a markout query on generated ticks.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int8Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};
use datafusion::common::Result;
use datafusion::datasource::MemTable;
use indicatif::HumanCount;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::runner::{Runner, Stop};

const QUERY: &str = "\
SELECT h.seconds, count(q.bid) AS trades,
       round(avg(10_000 * t.side * ((q.bid + q.ask) / 2 - t.price) / t.price), 2) AS markout_bps
FROM trades t
HORIZON JOIN quotes q ON (symbol) LIST (-1s, 0, 100ms, 1s, 5s, 30s, 1m) AS h
GROUP BY h.seconds
ORDER BY h.seconds;";

const SYMBOLS: [&str; 8] = [
    "ACME", "BOLT", "CRUX", "DUNE", "ECHO", "FERN", "GALE", "HALO",
];

/// 2025-03-04 14:30:00 UTC.
const OPEN: i64 = 1_741_098_600_000_000_000;

const QUOTES_PER_TRADE: u32 = 200;
const HALF_SPREAD: f64 = 0.01;

/// How far a trade moves the mid in the end, and the share of that which each quote takes.
const IMPACT: f64 = 0.02;
const ABSORPTION: f64 = 0.005;

pub fn run(mut runner: Runner<'_>, quotes: usize) -> Result<(), Stop> {
    let (trades, quotes) = generate(quotes)?;
    let count = |batch: &RecordBatch| HumanCount(batch.num_rows() as u64);
    writeln!(
        io::stderr(),
        "What did the price do around each of {} generated trades, given {} quotes?\n\n{QUERY}\n",
        count(&trades),
        count(&quotes),
    )?;
    for (name, batch) in [("trades", trades), ("quotes", quotes)] {
        let table = MemTable::try_new(batch.schema(), vec![vec![batch]])?;
        (runner.session.context()).register_table(name, Arc::new(table))?;
    }
    runner.timing = true;
    runner.run_script(QUERY.as_bytes())
}

/// A time, a symbol and two numbers for each tick.
#[derive(Default)]
struct Ticks {
    times: Vec<i64>,
    symbols: Vec<i8>,
    values: [Vec<f64>; 2],
}

impl Ticks {
    fn push(&mut self, time: i64, symbol: usize, values: [f64; 2]) {
        self.times.push(time);
        self.symbols.push(symbol as i8);
        self.values[0].push(values[0]);
        self.values[1].push(values[1]);
    }

    fn finish(self, names: [&str; 2]) -> Result<RecordBatch> {
        let symbols = Arc::new(StringArray::from(SYMBOLS.to_vec()));
        let [first, second] = self.values.map(Float64Array::from);
        let columns: [ArrayRef; 4] = [
            Arc::new(TimestampNanosecondArray::from(self.times).with_timezone("UTC")),
            Arc::new(DictionaryArray::try_new(
                Int8Array::from(self.symbols),
                symbols,
            )?),
            Arc::new(first),
            Arc::new(second),
        ];
        let names = ["ts", "symbol", names[0], names[1]];
        Ok(RecordBatch::try_from_iter(names.into_iter().zip(columns))?)
    }
}

/// Trades cross the spread, and the price then drifts their way.
fn generate(count: usize) -> Result<(RecordBatch, RecordBatch)> {
    let mut random = SmallRng::seed_from_u64(1);
    let (mut trades, mut quotes) = (Ticks::default(), Ticks::default());
    let mut mids = [100.0; SYMBOLS.len()];
    let mut pressures = [0.0; SYMBOLS.len()];
    let mut time = OPEN;
    for _ in 0..count {
        time += random.random_range(1_000..4_000_000);
        let symbol = random.random_range(0..SYMBOLS.len());
        let (mid, pressure) = (&mut mids[symbol], &mut pressures[symbol]);
        *mid += *pressure * ABSORPTION + random.random_range(-0.001..0.001);
        *pressure *= 1.0 - ABSORPTION;
        quotes.push(time, symbol, [*mid - HALF_SPREAD, *mid + HALF_SPREAD]);
        if random.random_ratio(1, QUOTES_PER_TRADE) {
            let side = if random.random() { 1.0 } else { -1.0 };
            *pressure += side * IMPACT;
            trades.push(time + 500, symbol, [side, *mid + side * HALF_SPREAD]);
        }
    }
    Ok((
        trades.finish(["side", "price"])?,
        quotes.finish(["bid", "ask"])?,
    ))
}
