//! One timed run of a query.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, Float64Type};
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::TableProvider;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonExt;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::tables::Tables;

/// A query, and what to do with it.
#[derive(clap::Args, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// The query.
    #[arg(default_value = "", hide_default_value = true)]
    pub sql: String,
    /// A setting, such as horizon.scan=forward. Repeatable.
    #[arg(long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Write the answer here, as an Arrow IPC stream.
    #[arg(long)]
    answer: Option<PathBuf>,
    /// Keep only the row count and each numeric column's sum, for results too large to hold.
    #[arg(long)]
    totals: bool,
    /// Cancel the query after this long, and report how long it took to stop.
    #[arg(long, value_name = "SECONDS")]
    cancel_after: Option<f64>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub seconds: f64,
    pub rows: usize,
}

/// Loaded tables, and the threads and memory pool that queries on them share.
pub struct Bench {
    runtime: Runtime,
    environment: Arc<RuntimeEnv>,
    config: SessionConfig,
    tables: Vec<(String, Arc<dyn TableProvider>)>,
}

impl Bench {
    pub fn new(tables: &Tables, threads: usize, memory_limit: Option<usize>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()?;
        let mut environment = RuntimeEnvBuilder::new();
        if let Some(bytes) = memory_limit {
            environment = environment.with_memory_limit(bytes, 1.0);
        }
        let environment = environment.build_arc()?;
        let config = SessionConfig::new().with_target_partitions(threads);
        let context = SessionContext::new_with_config_rt(config.clone(), Arc::clone(&environment));
        let tables = runtime.block_on(tables.open(&context.with_horizon()))?;
        Ok(Self {
            runtime,
            environment,
            config,
            tables,
        })
    }

    pub fn run(&self, request: &Request) -> Result<Outcome> {
        let context = self.session(&request.settings)?;
        let idle_tasks = self.runtime.metrics().num_alive_tasks();
        let start = Instant::now();
        // Spawned, so that this thread does none of the work and `threads` is exact.
        let task = self.runtime.spawn(answer(context, request.clone()));
        if let Some(delay) = request.cancel_after {
            sleep(Duration::from_secs_f64(delay));
            let cancelled = Instant::now();
            task.abort();
            while self.runtime.metrics().num_alive_tasks() > idle_tasks {
                sleep(Duration::from_micros(100));
            }
            let seconds = cancelled.elapsed().as_secs_f64();
            return Ok(Outcome { seconds, rows: 0 });
        }
        let finished = self.runtime.block_on(task);
        let seconds = start.elapsed().as_secs_f64();
        let batches = finished.map_err(|error| DataFusionError::ExecutionJoin(error.into()))??;
        if let Some(path) = &request.answer {
            write(path, &batches)?;
        }
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        Ok(Outcome { seconds, rows })
    }

    pub fn explain_analyze(&self, request: &Request) -> Result<Vec<RecordBatch>> {
        let context = self.session(&request.settings)?;
        let request = Request {
            sql: format!("EXPLAIN ANALYZE {}", request.sql),
            ..Request::default()
        };
        self.runtime.block_on(answer(context, request))
    }

    fn session(&self, settings: &[String]) -> Result<SessionContext> {
        let environment = Arc::clone(&self.environment);
        let context =
            SessionContext::new_with_config_rt(self.config.clone(), environment).with_horizon();
        for (name, table) in &self.tables {
            context.register_table(name, Arc::clone(table))?;
        }
        for setting in settings {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let state = context.state_ref();
            state.write().config_mut().options_mut().set(name, value)?;
        }
        Ok(context)
    }
}

/// At least one batch.
async fn answer(context: SessionContext, request: Request) -> Result<Vec<RecordBatch>> {
    let frame = context.horizon_sql(&request.sql).await?;
    let mut stream = frame.execute_stream().await?;
    let empty = RecordBatch::new_empty(stream.schema());
    if !request.totals {
        let mut batches: Vec<_> = stream.try_collect().await?;
        batches.push(empty);
        return Ok(batches);
    }
    let mut running = totals(&empty)?;
    while let Some(batch) = stream.try_next().await? {
        for (total, part) in running.iter_mut().zip(totals(&batch)?) {
            *total += part;
        }
    }
    let columns = running.into_iter().enumerate().map(|(index, total)| {
        let column: ArrayRef = Arc::new(Float64Array::from(vec![total]));
        (format!("total_{index}"), column)
    });
    Ok(vec![RecordBatch::try_from_iter(columns)?])
}

/// The row count, then the sum of each numeric column.
fn totals(batch: &RecordBatch) -> Result<Vec<f64>> {
    let mut totals = vec![batch.num_rows() as f64];
    for column in batch.columns() {
        if column.data_type().is_numeric() {
            let column = cast(column, &DataType::Float64)?;
            totals.push(sum(column.as_primitive::<Float64Type>()).unwrap_or_default());
        }
    }
    Ok(totals)
}

fn write(path: &Path, batches: &[RecordBatch]) -> Result<()> {
    let mut writer = StreamWriter::try_new_buffered(File::create(path)?, batches[0].schema_ref())?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.finish()?)
}
