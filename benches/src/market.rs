//! A seeded market of any length, produced batch by batch.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int32Array, RecordBatch, StringArray,
    TimestampMicrosecondArray, TimestampNanosecondArray,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// 2025-01-06T00:00:00.
const START_US: i64 = 1_736_121_600_000_000;
const MAX_QUOTE_GAP_US: u32 = 400;

/// Quotes and trades in time order over the same span, with symbols drawn uniformly.
///
/// The rows depend on these fields alone, and not on the size of the batches.
#[derive(Clone, Copy, Debug)]
pub struct Market {
    pub quotes: usize,
    pub trades: usize,
    pub symbols: i32,
    pub seed: u64,
}

impl Market {
    /// `(timestamp µs, symbol, best_bid, best_ask)`, 0 to 400 µs apart.
    pub fn quotes(self, batch_rows: usize) -> impl Iterator<Item = RecordBatch> + Send {
        let mut draws = Draws::new(self.seed, START_US, MAX_QUOTE_GAP_US.into());
        let names = self.names();
        batch_lengths(self.quotes, batch_rows).map(move |rows| {
            let (times, symbols, bids) = draws.next(rows, &names);
            let asks: Float64Array = bids.unary(|bid| bid + 0.02);
            batch([
                (
                    "timestamp",
                    Arc::new(TimestampMicrosecondArray::from(times)),
                ),
                ("symbol", symbols),
                ("best_bid", Arc::new(bids)),
                ("best_ask", Arc::new(asks)),
            ])
        })
    }

    /// `(timestamp ns, symbol, side, price, quantity)`.
    pub fn trades(self, batch_rows: usize) -> impl Iterator<Item = RecordBatch> + Send {
        let max_gap_ns =
            u64::from(MAX_QUOTE_GAP_US) * 1000 * self.quotes as u64 / self.trades.max(1) as u64;
        let mut draws = Draws::new(!self.seed, START_US * 1000, max_gap_ns);
        let names = self.names();
        let sides: ArrayRef = Arc::new(StringArray::from(vec!["buy", "sell"]));
        batch_lengths(self.trades, batch_rows).map(move |rows| {
            let (times, symbols, prices) = draws.next(rows, &names);
            let side: Int32Array = times.iter().map(|time| (time % 2) as i32).collect();
            let side = DictionaryArray::new(side, Arc::clone(&sides));
            let quantities: Float64Array = prices.unary(|price| price.floor());
            batch([
                ("timestamp", Arc::new(TimestampNanosecondArray::from(times))),
                ("symbol", symbols),
                ("side", Arc::new(side)),
                ("price", Arc::new(prices)),
                ("quantity", Arc::new(quantities)),
            ])
        })
    }

    fn names(self) -> ArrayRef {
        let names = (0..self.symbols).map(|code| format!("S{code:05}"));
        Arc::new(StringArray::from_iter_values(names))
    }
}

/// Times, symbols and prices, cut from one random word a row so that a stream is cheap to feed.
struct Draws {
    rng: SmallRng,
    now: i64,
    max_gap: u64,
}

impl Draws {
    fn new(seed: u64, now: i64, max_gap: u64) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self { rng, now, max_gap }
    }

    fn next(&mut self, rows: usize, names: &ArrayRef) -> (Vec<i64>, ArrayRef, Float64Array) {
        let words: Vec<u64> = (0..rows).map(|_| self.rng.random()).collect();
        let below = |bits: u64, bound: u64| ((bits & 0xFF_FFFF) * bound) >> 24;
        let times = words.iter().map(|&word| {
            self.now += below(word, self.max_gap + 1) as i64;
            self.now
        });
        let symbols = names.len() as u64;
        let codes = words.iter().map(|word| below(word >> 24, symbols) as i32);
        let prices = words.iter().map(|word| 100.0 + (word >> 51) as f64 / 64.0);
        let symbols = DictionaryArray::new(Int32Array::from_iter_values(codes), Arc::clone(names));
        let prices = Float64Array::from_iter_values(prices);
        (times.collect(), Arc::new(symbols), prices)
    }
}

fn batch_lengths(rows: usize, batch_rows: usize) -> impl Iterator<Item = usize> {
    (0..rows)
        .step_by(batch_rows)
        .map(move |start| batch_rows.min(rows - start))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).expect("the columns have one length")
}
