//! Two days of US equity ticks, against answers from other engines.

use std::path::Path;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::{concat_batches, take_record_batch};
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use datafusion_horizon::HorizonExt;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::{outside, query};

async fn open(folder: &Path, partitions: usize) -> SessionContext {
    // By default, files this small are not split.
    let config = SessionConfig::new()
        .with_target_partitions(partitions)
        .with_repartition_file_min_size(1);
    let ctx = SessionContext::new_with_config(config).with_horizon();
    for table in ["trades", "quotes"] {
        let path = folder.join(format!("{table}.parquet"));
        ctx.register_parquet(table, path.to_str().unwrap(), Default::default())
            .await
            .unwrap();
    }
    ctx
}

async fn shuffle(ctx: &SessionContext, table: &str, columns: &[&str]) {
    let batches = ctx
        .table(table)
        .await
        .unwrap()
        .select_columns(columns)
        .unwrap()
        .collect()
        .await
        .unwrap();
    let whole = concat_batches(&batches[0].schema(), &batches).unwrap();
    let mut order: Vec<u32> = (0..whole.num_rows() as u32).collect();
    order.shuffle(&mut SmallRng::seed_from_u64(1));
    let shuffled = order
        .chunks(8_192)
        .map(|rows| take_record_batch(&whole, &UInt32Array::from(rows.to_vec())).unwrap());
    let table_of_them = MemTable::try_new(whole.schema(), vec![shuffled.collect()]).unwrap();
    ctx.deregister_table(table).unwrap();
    ctx.register_table(table, Arc::new(table_of_them)).unwrap();
}

fn csv_rows(path: &Path) -> Vec<String> {
    std::fs::read_to_string(path)
        .unwrap()
        .lines()
        .skip(1)
        .map(str::to_owned)
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn picks_the_rows_that_questdb_picks() {
    let Some(folder) = outside("HORIZON_TICKS") else {
        return;
    };
    let sql = "SELECT t.symbol, h.offset / 1_000 AS ms, count(), count(q.seq), sum(q.seq) FROM trades t
               HORIZON JOIN quotes q ON (symbol) LIST (-1m, -1s, 0, 50T, 1s, 15s, 5m) AS h ORDER BY t.symbol, ms";
    for partitions in [1, 2, 16] {
        let found = query(&open(&folder, partitions).await, sql).await;
        assert_eq!(
            found,
            csv_rows(&folder.join("matches.csv")),
            "{partitions} partitions"
        );
    }
}

async fn check_study(partitions: usize, shuffled: bool) {
    let (Some(folder), Some(cases)) = (outside("HORIZON_TICKS"), outside("HORIZON_CASES")) else {
        return;
    };
    let ctx = open(&folder, partitions).await;
    let mut expected = csv_rows(&cases.join("study/expected.csv"));
    // The whole study takes minutes in a debug build, and its symbols are independent.
    if cfg!(debug_assertions) {
        expected.retain(|row| row.starts_with("IBM,"));
        for table in ["trades", "quotes"] {
            let ibm = ctx
                .table(table)
                .await
                .unwrap()
                .filter(col("symbol").eq(lit("IBM")));
            ctx.deregister_table(table).unwrap();
            ctx.register_table(table, ibm.unwrap().into_view()).unwrap();
        }
    }
    if shuffled {
        shuffle(&ctx, "trades", &["symbol", "ts", "price"]).await;
        shuffle(&ctx, "quotes", &["symbol", "ts", "seq", "bid", "ask"]).await;
    }
    let found = query(
        &ctx,
        &std::fs::read_to_string(cases.join("study/horizon.sql")).unwrap(),
    )
    .await;
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        let [(found, mean), (expected, expected_mean)] = [found, expected].map(|row| {
            let (counts, mean) = row.rsplit_once(',').unwrap();
            (counts, mean.parse::<f64>().unwrap())
        });
        assert_eq!(found, expected);
        assert!(
            (mean - expected_mean).abs() <= 1e-9,
            "{found}: {mean} is not {expected_mean}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_study_agrees_with_duckdb() {
    for partitions in [1, 2, 16] {
        check_study(partitions, false).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_study_agrees_with_duckdb_on_shuffled_input() {
    check_study(2, true).await;
}
