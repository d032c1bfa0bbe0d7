//! The window operator, through SQL.

mod general;
mod memory;
mod metrics;
mod plans;
mod properties;
mod reference;
mod streams;

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use datafusion::catalog::MemTable;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::SortExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext, col};
use datafusion_horizon::{HorizonExt, HorizonWindowExec};
use futures::stream::BoxStream;

type Plan = Arc<dyn ExecutionPlan>;
type Batches = BoxStream<'static, Result<RecordBatch>>;

fn config(batch_size: usize) -> SessionConfig {
    SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(batch_size)
}

fn session(batch_size: usize) -> SessionContext {
    SessionContext::new_with_config(config(batch_size)).with_horizon()
}

/// Rows of `symbol` and `ts`, with a `price` that follows from the time.
fn ticks(rows: impl IntoIterator<Item = (i64, i64)>) -> RecordBatch {
    let (symbols, times): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let prices = Float64Array::from_iter_values(times.iter().map(|time| (time * 37 % 101) as f64));
    RecordBatch::try_from_iter([
        ("symbol", Arc::new(Int64Array::from(symbols)) as ArrayRef),
        ("ts", Arc::new(Int64Array::from(times))),
        ("price", Arc::new(prices)),
    ])
    .unwrap()
}

fn ascending(columns: &[&str]) -> Vec<SortExpr> {
    columns
        .iter()
        .map(|name| col(*name).sort(true, false))
        .collect()
}

/// Registers the memory table `t`, which declares this order.
fn register(context: &SessionContext, batches: Vec<RecordBatch>, order: &[&str]) {
    let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
    let orders = (!order.is_empty()).then(|| ascending(order));
    context
        .register_table(
            "t",
            Arc::new(table.with_sort_order(orders.into_iter().collect())),
        )
        .unwrap();
}

struct Source(SchemaRef, Box<dyn Fn() -> Batches + Send + Sync>);

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Source")
    }
}

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), self.1()))
    }
}

/// Registers the unbounded table `t`, which declares this order.
fn register_stream(
    context: &SessionContext,
    schema: SchemaRef,
    order: &[&str],
    batches: impl Fn() -> Batches + Send + Sync + 'static,
) {
    let source = Arc::new(Source(Arc::clone(&schema), Box::new(batches)));
    let table = StreamingTable::try_new(schema, vec![source])
        .unwrap()
        .with_infinite_table(true);
    context
        .register_table("t", Arc::new(table.with_sort_order(ascending(order))))
        .unwrap();
}

async fn plan(context: &SessionContext, sql: &str) -> Result<Plan> {
    context.sql(sql).await?.create_physical_plan().await
}

async fn run(context: &SessionContext, sql: &str) -> Result<(Plan, Vec<RecordBatch>)> {
    let plan = plan(context, sql).await?;
    let batches = collect(Arc::clone(&plan), context.task_ctx()).await?;
    Ok((plan, batches))
}

fn nodes(plan: &Plan) -> Vec<Plan> {
    std::iter::once(Arc::clone(plan))
        .chain(plan.children().into_iter().flat_map(nodes))
        .collect()
}

/// The topmost window operator of ours.
fn operator(plan: &Plan) -> Plan {
    nodes(plan)
        .into_iter()
        .find(|node| node.is::<HorizonWindowExec>())
        .expect("the plan has our operator")
}

fn metric(plan: &Plan, name: &str) -> usize {
    let metrics = operator(plan).metrics().unwrap();
    let named = metrics
        .iter()
        .filter(|metric| metric.value().name() == name);
    named
        .map(|metric| metric.value().as_usize())
        .reduce(|a, b| a + b)
        .expect("there is such a metric")
}

/// Each row's values, with spaces between them.
fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let cell = |column: &ArrayRef, row| {
        if column.is_null(row) {
            "NULL".to_owned()
        } else {
            array_value_to_string(column, row).unwrap()
        }
    };
    let line = |batch: &RecordBatch, row| {
        batch
            .columns()
            .iter()
            .map(|column| cell(column, row))
            .collect::<Vec<_>>()
            .join(" ")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| line(batch, row)))
        .collect()
}
