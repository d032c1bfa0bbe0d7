//! Whole joins over tables in memory, from SQL text to the last row.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::sum;
use arrow::datatypes::Int64Type;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use datafusion::prelude::SessionContext;
use datafusion_horizon::{HorizonExt, TimeOrderedTable};
use horizon_benches::Market;
use tokio::runtime::Runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_ROWS: usize = 1 << 20;

/// Name, quotes, trades, symbols, and the first, last and step of the offsets in seconds.
const MARKOUTS: [(&str, usize, usize, i32, [i64; 3]); 5] = [
    ("small", 100_000, 1_000, 10, [0, 30, 5]),
    ("few trades", 10_000_000, 5_000, 50, [0, 30, 5]),
    ("many symbols", 10_000_000, 5_000, 5_000, [0, 30, 5]),
    ("many trades", 1_000_000, 100_000, 30, [-30, 30, 1]),
    ("many offsets", 3_600_000, 1_000, 30, [-600, 600, 1]),
];

fn session(quotes: usize, trades: usize, symbols: i32) -> SessionContext {
    let market = Market {
        quotes,
        trades,
        symbols,
        seed: 1,
    };
    let context = SessionContext::new().with_horizon();
    let quotes: Vec<RecordBatch> = market.quotes(BATCH_ROWS).collect();
    let trades: Vec<RecordBatch> = market.trades(BATCH_ROWS).collect();
    for (name, batches) in [("market_data", quotes), ("fx_trades", trades)] {
        let table = TimeOrderedTable::try_new(batches[0].schema(), batches, "timestamp").unwrap();
        context.register_table(name, Arc::new(table)).unwrap();
    }
    context
}

/// Times a query whose first column counts its `pairs`.
fn bench(criterion: &mut Criterion, name: &str, context: &SessionContext, sql: &str, pairs: usize) {
    let runtime = Runtime::new().unwrap();
    let run = || {
        let answer = runtime.block_on(async { context.horizon_sql(sql).await?.collect().await });
        let counts = |batch: &RecordBatch| sum(batch.column(0).as_primitive::<Int64Type>());
        let counted: i64 = answer.unwrap().iter().filter_map(counts).sum();
        assert_eq!(counted as usize, pairs);
    };
    criterion
        .benchmark_group("join")
        .sample_size(20)
        .throughput(Throughput::Elements(pairs as u64))
        .bench_function(name, |bencher| bencher.iter(run));
}

fn markouts(criterion: &mut Criterion) {
    for (name, quotes, trades, symbols, [first, last, step]) in MARKOUTS {
        let sql = format!(
            "SELECT count(), t.symbol, t.side, h.seconds,
                    avg(CASE t.side WHEN 'buy' THEN (m.best_bid + m.best_ask) / 2 - t.price
                                    ELSE t.price - (m.best_bid + m.best_ask) / 2 END)
             FROM fx_trades t HORIZON JOIN market_data m ON (symbol)
             RANGE FROM {first}s TO {last}s STEP {step}s AS h"
        );
        let pairs = trades * ((last - first) / step + 1) as usize;
        let context = session(quotes, trades, symbols);
        bench(
            criterion,
            &format!("markout, {name}"),
            &context,
            &sql,
            pairs,
        );
    }
}

fn asof(criterion: &mut Criterion) {
    const ROWS: usize = 1_000_000;
    let sql = "SELECT count(*), sum(m.best_bid - t.price)
               FROM fx_trades t ASOF JOIN market_data m ON (symbol)";
    for symbols in [1, 100, 100_000] {
        let context = session(ROWS, ROWS, symbols);
        bench(
            criterion,
            &format!("asof, {symbols} keys"),
            &context,
            sql,
            ROWS,
        );
    }
}

criterion_group!(benches, markouts, asof);
criterion_main!(benches);
