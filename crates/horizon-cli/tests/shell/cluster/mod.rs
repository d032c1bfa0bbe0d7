//! Queries on real worker processes, over loopback.

mod answers;
mod codec;
mod failures;
mod security;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::{HorizonBuilderExt, HorizonExt};
use horizon_distributed::{Cluster, ClusterExt, Credentials, TOKEN_VARIABLE};
use tempfile::TempDir;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(60);

const TOKEN: &str = "a-secret-for-tests";

/// Small inputs otherwise never leave the coordinator.
const SMALL_TASKS: &str = "SET distributed.file_scan_config_bytes_per_partition = 1";

const MARKOUT: &str = "SELECT h.offset, count(q.price), sum(q.price)
    FROM trades t HORIZON JOIN quotes q ON symbol LIST (-1s, 0, 7s) AS h ORDER BY h.offset";

fn horizon(token: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_horizon"));
    command.env(TOKEN_VARIABLE, token).stdin(Stdio::null());
    command
}

/// A `horizon worker` process, which ends when this is dropped.
struct Worker {
    process: Child,
    url: String,
}

impl Worker {
    fn start(token: &str, options: &[&str]) -> Self {
        let mut command = horizon(token);
        command.args(["worker", "--listen", "127.0.0.1:0", "--threads", "2"]);
        let process = command.args(options).stderr(Stdio::piped()).spawn();
        let mut worker = Self {
            process: process.unwrap(),
            url: String::new(),
        };
        let mut line = String::new();
        let mut log = BufReader::new(worker.process.stderr.as_mut().unwrap());
        log.read_line(&mut line).unwrap();
        worker.url = line
            .strip_prefix("listening on ")
            .expect(&line)
            .trim()
            .into();
        worker
    }

    fn three() -> [Self; 3] {
        [(); 3].map(|()| Self::start(TOKEN, &[]))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn credentials() -> Credentials {
    Credentials::new(TOKEN).unwrap()
}

fn cluster(workers: &[Worker], credentials: Credentials) -> Cluster {
    Cluster::new(workers.iter().map(|worker| &worker.url), credentials).unwrap()
}

async fn coordinator(cluster: &Cluster) -> SessionContext {
    coordinator_with(cluster, SessionConfig::new().with_target_partitions(2)).await
}

async fn coordinator_with(cluster: &Cluster, config: SessionConfig) -> SessionContext {
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_horizon()
        .with_cluster(cluster.clone());
    let ctx = SessionContext::new_with_state(state.build());
    ctx.sql(SMALL_TASKS).await.unwrap();
    ctx
}

/// Folders `trades` and `quotes` of Parquet files, with tied quotes in different files.
struct Ticks(TempDir);

impl Ticks {
    async fn write(trades: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        let files = [("trades", 0, trades, 37), ("quotes", 0, 8_000, 1)];
        let files = files
            .into_iter()
            .chain((1..4).map(|file| ("quotes", file, 8_000, 1)));
        for (table, file, rows, spacing) in files {
            let path = folder.path().join(format!("{table}/{file}.parquet"));
            let sql = format!(
                "COPY (SELECT to_timestamp_seconds({file} * 4000 + value * {spacing}) AS ts,
                    'S' || (value % 10) AS symbol, {file} * 100000 + value AS price
                 FROM range({rows})) TO '{}' OPTIONS (max_row_group_size 2000)",
                path.display()
            );
            ctx.sql(&sql).await.unwrap().collect().await.unwrap();
        }
        Self(folder)
    }

    fn folder(&self) -> &Path {
        self.0.path()
    }

    async fn register(&self, ctx: SessionContext) -> SessionContext {
        for table in ["trades", "quotes"] {
            let path = format!("{}/{table}/", self.folder().display());
            let registered = ctx.register_parquet(table, path, Default::default());
            registered.await.unwrap();
        }
        ctx
    }

    async fn alone(&self) -> SessionContext {
        self.register(SessionContext::new().with_horizon()).await
    }
}

async fn answer(ctx: &SessionContext, sql: &str) -> datafusion::error::Result<String> {
    Ok(table(&ctx.horizon_sql(sql).await?.collect().await?))
}

fn table(batches: &[RecordBatch]) -> String {
    arrow::util::pretty::pretty_format_batches(batches)
        .unwrap()
        .to_string()
}
