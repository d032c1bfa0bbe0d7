//! Markouts of a feed that never ends, each with a rolling mean over its symbol's last second.
//!
//! `cargo run --example live_markouts [ROWS]` prints each result as soon as it is final.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionContext, col};
use datafusion_horizon::HorizonExt;
use futures::{StreamExt, TryStreamExt};

const QUERY: &str = "
    SELECT t.ts, t.symbol, round(q.price - t.price, 3) AS markout,
           round(avg(q.price - t.price) OVER (PARTITION BY t.symbol ORDER BY t.ts
                                              RANGE INTERVAL '1 second' PRECEDING), 3) AS rolling
    FROM trades t
    HORIZON JOIN quotes q ON symbol
    LIST (250ms) AS h";

/// Stands in for a market data connection: one tick every `period_ms`, for ever.
#[derive(Debug)]
struct Feed {
    schema: SchemaRef,
    period_ms: i64,
}

fn tick(number: i64, period_ms: i64) -> Result<RecordBatch> {
    let time = number * period_ms;
    let (symbol, level) = [("ABC", 100.0), ("XYZ", 40.0)][number as usize % 2];
    let price = level + (time as f64 / 700.0).sin();
    let columns: [(_, ArrayRef); 3] = [
        ("ts", Arc::new(TimestampMillisecondArray::from(vec![time]))),
        ("symbol", Arc::new(StringArray::from(vec![symbol]))),
        ("price", Arc::new(Float64Array::from(vec![price]))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let period_ms = self.period_ms;
        let start = tokio::time::Instant::now();
        let ticks = futures::stream::iter(0..).then(move |number: i64| async move {
            let due = start + Duration::from_millis((number * period_ms) as u64);
            tokio::time::sleep_until(due).await;
            tick(number, period_ms)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), ticks))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let wanted = std::env::args().nth(1).and_then(|rows| rows.parse().ok());
    print_markouts(wanted.unwrap_or(usize::MAX)).await
}

async fn print_markouts(mut wanted: usize) -> Result<()> {
    let ctx = SessionContext::new().with_horizon();
    for (name, period_ms) in [("trades", 100), ("quotes", 10)] {
        let schema = tick(0, period_ms)?.schema();
        let feed = Feed {
            schema: schema.clone(),
            period_ms,
        };
        // The declared order is what tells the join and the window when a row is final.
        let table = StreamingTable::try_new(schema, vec![Arc::new(feed)])?
            .with_infinite_table(true)
            .with_sort_order(vec![col("ts").sort(true, false)]);
        ctx.register_table(name, Arc::new(table))?;
    }

    let mut markouts = ctx.horizon_sql(QUERY).await?.execute_stream().await?;
    let mut output = arrow::csv::Writer::new(std::io::stdout());
    while wanted > 0
        && let Some(batch) = markouts.try_next().await?
    {
        let rows = batch.num_rows().min(wanted);
        output.write(&batch.slice(0, rows))?;
        wanted -= rows;
    }
    Ok(())
}

#[tokio::test]
async fn markouts_arrive_while_the_feeds_run() {
    let printed = tokio::time::timeout(Duration::from_secs(60), print_markouts(5));
    printed.await.unwrap().unwrap();
}
