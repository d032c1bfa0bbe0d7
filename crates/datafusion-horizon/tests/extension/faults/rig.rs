//! A session whose memory, spill folder and tasks can be inspected, and a query for each mode.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonExt;
use tempfile::TempDir;

use super::feed::Tripwire;

/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(60);

pub const ROOMY: usize = 64 << 20;
pub const TIGHT: usize = 256 << 10;

pub const JOIN: &str = "SELECT t.price AS traded, h.offset, q.price AS quoted
    FROM trades t HORIZON JOIN quotes q ON symbol LIST (-1s, 2s) AS h";
pub const MARKOUT: &str = "SELECT h.offset, sum(q.price - t.price), count(*)
    FROM trades t HORIZON JOIN quotes q ON symbol LIST (-1s, 2s) AS h";
pub const WINDOW: &str = "SELECT ts, sum(price) OVER (PARTITION BY symbol ORDER BY ts
    RANGE INTERVAL '20 seconds' PRECEDING) FROM trades";

/// A query, and inputs and a limit that put its operator in one mode.
#[derive(Debug, Clone, Copy)]
pub struct Mode {
    pub sql: &'static str,
    pub limit: usize,
    pub live: bool,
    /// The batches of `trades` and `quotes`.
    pub batches: [i64; 2],
    /// Words that one node of the executed plan shows in this mode.
    pub evidence: &'static [&'static str],
}

const fn mode(
    sql: &'static str,
    limit: usize,
    live: bool,
    batches: [i64; 2],
    evidence: &'static [&'static str],
) -> Mode {
    Mode {
        sql,
        limit,
        live,
        batches,
        evidence,
    }
}

pub const JOIN_SPILLS: Mode = mode(
    JOIN,
    TIGHT,
    false,
    [14, 14],
    &["HorizonJoin", "spill_count"],
);
pub const WINDOW_SPILLS: Mode = mode(
    WINDOW,
    2 * TIGHT,
    false,
    [24, 0],
    &["Horizon", "spill_count"],
);

pub const MODES: [Mode; 8] = [
    mode(JOIN, ROOMY, false, [2, 6], &["left_held"]),
    mode(
        MARKOUT,
        ROOMY,
        false,
        [2, 6],
        &["HorizonJoin", "aggregate="],
    ),
    mode(JOIN, TIGHT, false, [14, 1], &["left_streamed"]),
    JOIN_SPILLS,
    mode(JOIN, ROOMY, true, [4, 4], &["slid"]),
    mode(WINDOW, ROOMY, false, [5, 0], &["Horizon"]),
    mode(WINDOW, ROOMY, true, [5, 0], &["Horizon"]),
    WINDOW_SPILLS,
];

pub struct Rig {
    pub ctx: SessionContext,
    spills: TempDir,
}

impl Rig {
    pub fn new(memory: usize) -> Self {
        Self::with_disk(memory, u64::MAX)
    }

    pub fn with_disk(memory: usize, disk: u64) -> Self {
        let spills = tempfile::tempdir().unwrap();
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_limit(memory, 1.0)
            .with_temp_file_path(spills.path())
            .with_max_temp_directory_size(disk);
        let config = SessionConfig::new()
            .with_target_partitions(2)
            .with_batch_size(1_000)
            .with_sort_spill_reservation_bytes(16 << 10);
        let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
        Self {
            ctx: ctx.with_horizon(),
            spills,
        }
    }

    pub fn load(&self, mode: Mode, wire: &Arc<Tripwire>) {
        for (name, count) in ["trades", "quotes"].into_iter().zip(mode.batches) {
            self.ctx.deregister_table(name).unwrap();
            let table = wire.table(mode.live, count);
            self.ctx.register_table(name, table).unwrap();
        }
    }

    pub async fn start(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        self.ctx.horizon_sql(sql).await?.execute_stream().await
    }

    /// Waits for the runtime to drop aborted tasks, then requires that nothing is left.
    pub async fn assert_clean(&self, after: &str) {
        let tasks = tokio::runtime::Handle::current().metrics();
        let left = || {
            let reserved = self.ctx.runtime_env().memory_pool.reserved();
            [reserved, files(self.spills.path()), tasks.num_alive_tasks()]
        };
        let settled = tokio::time::timeout(HANG, async {
            while left() != [0; 3] {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        let settled = settled.await.is_ok();
        assert!(settled, "bytes, files and tasks {:?} after {after}", left());
    }
}

fn files(folder: &Path) -> usize {
    let count = |entry: std::fs::DirEntry| match entry.path().is_dir() {
        true => files(&entry.path()),
        false => 1,
    };
    folder.read_dir().unwrap().flatten().map(count).sum()
}

/// The rows as sorted text, for comparing answers that come in any order.
pub fn sorted_rows(batches: &[arrow::array::RecordBatch]) -> Vec<String> {
    let mut csv = arrow::csv::WriterBuilder::new()
        .with_header(false)
        .build(Vec::new());
    batches.iter().for_each(|batch| csv.write(batch).unwrap());
    let text = String::from_utf8(csv.into_inner()).unwrap();
    let mut rows: Vec<_> = text.lines().map(String::from).collect();
    rows.sort();
    rows
}
