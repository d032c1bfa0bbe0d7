//! How much of the right a join reads, as its metrics tell it.

mod adaptive_scan;
mod encodings;
mod merging;
mod pruning;
mod reuse;
mod table;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Int64Type;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::{HorizonExt, HorizonJoinExec};

/// A time in microseconds, and a symbol's number.
type Tick = (i64, usize);

/// `ts`, `symbol`, and `id` counting from `first_id`.
fn batch(ticks: &[Tick], first_id: usize) -> RecordBatch {
    let times = TimestampMicrosecondArray::from_iter_values(ticks.iter().map(|tick| tick.0));
    let symbols = StringArray::from_iter_values(ticks.iter().map(|tick| format!("S{}", tick.1)));
    let ids = Int64Array::from_iter_values((first_id as i64..).take(ticks.len()));
    let columns: [(_, ArrayRef); 3] = [
        ("ts", Arc::new(times)),
        ("symbol", Arc::new(symbols)),
        ("id", Arc::new(ids)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn write_parquet(path: &Path, batch: &RecordBatch, properties: WriterProperties) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = std::fs::File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

fn context() -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4)).with_horizon()
}

async fn register_files(context: &SessionContext, table: &str, path: &Path) {
    context
        .register_parquet(table, path.to_str().unwrap(), Default::default())
        .await
        .unwrap();
}

struct Metrics(MetricsSet);

impl Metrics {
    fn get(&self, name: &str) -> usize {
        self.0
            .sum_by_name(name)
            .unwrap_or_else(|| panic!("no metric {name}"))
            .as_usize()
    }
}

/// Joins `trades` with the table `quotes`, which holds `quotes`, each symbol's in time order.
/// Checks each match by a plain search, and returns the join's metrics.
async fn join(
    context: &SessionContext,
    trades: &[Tick],
    quotes: &[Tick],
    operator: &str,
) -> Metrics {
    context.deregister_table("trades").unwrap();
    context.register_batch("trades", batch(trades, 0)).unwrap();
    let sql = format!(
        "SELECT q.id FROM trades t HORIZON JOIN quotes q ON t.symbol = q.symbol AND t.ts {operator} q.ts \
         LIST (0) AS h ORDER BY t.id"
    );
    let plan = context
        .horizon_sql(&sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let batches = collect(Arc::clone(&plan), context.task_ctx())
        .await
        .unwrap();
    let found: Vec<_> = batches
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>())
        .collect();
    let mut rows_of: HashMap<usize, Vec<usize>> = HashMap::new();
    quotes
        .iter()
        .enumerate()
        .for_each(|(row, quote)| rows_of.entry(quote.1).or_default().push(row));
    let expected = trades.iter().map(|&(time, symbol)| {
        let rows = &rows_of[&symbol];
        let row = match operator {
            ">=" => rows[..rows.partition_point(|&row| quotes[row].0 <= time)].last(),
            _ => rows.get(rows.partition_point(|&row| quotes[row].0 < time)),
        };
        row.map(|&row| row as i64)
    });
    assert_eq!(found, expected.collect::<Vec<_>>());

    let mut node: &Arc<dyn ExecutionPlan> = &plan;
    while !node.is::<HorizonJoinExec>() {
        node = node.children()[0];
    }
    Metrics(node.metrics().unwrap())
}
