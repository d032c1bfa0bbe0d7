//! Tables of like size are merged if both are in time order, and otherwise indexed.

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonExt;
use tempfile::TempDir;

use super::{Metrics, Tick, batch, context, join, register_files, write_parquet};

fn ticks(rows: usize, step: i64) -> Vec<Tick> {
    (0..rows)
        .map(|row| (row as i64 / 2 * step, row * row % 11))
        .collect()
}

async fn from_a_file(trades: &[Tick], quotes: &[Tick], operator: &str) -> Metrics {
    let (context, folder) = (context(), TempDir::new().unwrap());
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(5_000));
    let path = folder.path().join("quotes.parquet");
    write_parquet(&path, &batch(quotes, 0), properties.build());
    register_files(&context, "quotes", &path).await;
    join(&context, trades, quotes, operator).await
}

#[tokio::test]
async fn ordered_tables_are_merged_across_morsels_and_row_groups() {
    for operator in [">=", "<="] {
        let metrics = from_a_file(&ticks(40_000, 3), &ticks(30_000, 4), operator).await;
        assert_eq!(metrics.get("merged"), 1);
    }
}

#[tokio::test]
async fn one_row_out_of_order_on_either_side_falls_back_on_the_index() {
    for side in 0..2 {
        let mut tables = [ticks(10_000, 3), ticks(10_000, 3)];
        tables[side].swap(7_003, 7_004);
        let metrics = from_a_file(&tables[0], &tables[1], ">=").await;
        assert_eq!(metrics.get("merged"), 0);
    }
}

#[tokio::test]
async fn a_right_that_reaches_far_beyond_the_left_is_pruned_instead() {
    let metrics = from_a_file(&ticks(20_000, 1), &ticks(30_000, 10), ">=").await;
    assert_eq!(
        (metrics.get("merged"), metrics.get("segments_read")),
        (0, 1)
    );
}

#[tokio::test]
async fn a_right_that_fits_only_when_sieved_is_not_merged() {
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .with_sort_spill_reservation_bytes(0);
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(3_600_000, 1.0);
    let context =
        SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap()).with_horizon();
    let trades: Vec<Tick> = (0..10_000).map(|row| (row * 2, 0)).collect();
    let quotes: Vec<Tick> = (0..19_999).map(|row| (row as i64, row % 500)).collect();
    context.register_batch("quotes", batch(&quotes, 0)).unwrap();
    let metrics = join(&context, &trades, &quotes, ">=").await;
    assert_eq!((metrics.get("left_held"), metrics.get("merged")), (1, 0));
    assert!(metrics.get("rows_kept") < 100);
}
