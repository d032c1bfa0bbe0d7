//! Each rule of the adaptive scan, with default settings. A quote's time is its row number.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use datafusion_horizon::{HorizonExt, TimeOrderedTable};
use tempfile::TempDir;

use super::{Metrics, Tick, batch, context, join, register_files, write_parquet};

const FREQUENT: usize = 10;
const RARE: usize = 1_000_000;

/// Ten frequent symbols in turn, but for `rare` rows at the start that each have their own.
fn quotes(rows: usize, rare: usize) -> Vec<Tick> {
    (0..rows)
        .map(|row| {
            (
                row as i64,
                if row < rare {
                    RARE + row
                } else {
                    row % FREQUENT
                },
            )
        })
        .collect()
}

fn in_small_batches(quotes: &[Tick]) -> SessionContext {
    let whole = batch(quotes, 0);
    let starts = (0..quotes.len()).step_by(8_192);
    let batches = starts
        .map(|start| whole.slice(start, 8_192.min(quotes.len() - start)))
        .collect();
    let context = context();
    context
        .register_table(
            "quotes",
            Arc::new(MemTable::try_new(whole.schema(), vec![batches]).unwrap()),
        )
        .unwrap();
    context
}

async fn in_files(quotes: &[Tick], file_rows: usize) -> (SessionContext, TempDir) {
    let (context, folder) = (context(), TempDir::new().unwrap());
    for (index, part) in quotes.chunks(file_rows).enumerate() {
        let path = folder.path().join(format!("{index}.parquet"));
        write_parquet(&path, &batch(part, index * file_rows), Default::default());
    }
    register_files(&context, "quotes", folder.path()).await;
    (context, folder)
}

fn switches(metrics: &Metrics) -> (usize, usize) {
    (
        metrics.get("relative_switches"),
        metrics.get("absolute_switches"),
    )
}

#[tokio::test]
async fn frequent_keys_with_spaced_targets_never_switch() {
    let quotes = quotes(100_000, 0);
    let trades: Vec<Tick> = (1..50)
        .map(|trade| (trade as i64 * 2_000, trade % FREQUENT))
        .collect();
    let metrics = join(&in_small_batches(&quotes), &trades, &quotes, ">=").await;
    assert_eq!(switches(&metrics), (0, 0));
    assert_eq!(metrics.get("rows_scanned_forward"), 0);
    assert!(metrics.get("rows_scanned_backward") <= trades.len() * FREQUENT);
    assert!(metrics.get("rows_kept") <= trades.len() + FREQUENT);
    assert!(metrics.get("peak_memory") > 0);
}

#[tokio::test]
async fn a_key_quoted_only_in_row_zero_trips_the_relative_rule() {
    let quotes = quotes(100_000, 1);
    let trades = [(50_000, RARE), (52_000, 1), (54_000, 2)];
    let metrics = join(&in_small_batches(&quotes), &trades, &quotes, ">=").await;
    assert_eq!(switches(&metrics), (1, 0));
    assert!(metrics.get("rows_scanned_forward") > 0);
}

#[tokio::test]
async fn a_rare_key_across_a_boundary_trips_the_absolute_rule() {
    let mut quotes = quotes(290_000, 1);
    let trades = [(280_000, RARE)];
    let metrics = join(&in_small_batches(&quotes), &trades, &quotes, ">=").await;
    assert_eq!(switches(&metrics), (0, 1));

    // With another quote after the trade, the second file has the key and must be searched.
    quotes[280_001].1 = RARE;
    let (context, _folder) = in_files(&quotes, 145_000).await;
    let metrics = join(&context, &trades, &quotes, ">=").await;
    assert_eq!(switches(&metrics).0, 0);
    assert!(switches(&metrics).1 >= 1);
    assert_eq!(metrics.get("files_read"), 2);
}

#[tokio::test]
async fn the_costs_of_close_targets_add_up() {
    // Targets are 100 rows apart and each walks 1,500: none is near a threshold alone.
    let quotes: Vec<Tick> = (0..50_000).map(|row| (row as i64, row % 2_003)).collect();
    let trades: Vec<Tick> = (20..120)
        .map(|trade| trade * 100)
        .map(|row| (row, quotes[row as usize - 1_500].1))
        .collect();
    let metrics = join(&in_small_batches(&quotes), &trades, &quotes, ">=").await;
    assert_eq!(switches(&metrics), (1, 0));
    assert!(metrics.get("rows_scanned_backward") < 20 * 1_500);
}

#[tokio::test]
async fn keys_injected_at_the_start_cost_a_few_passes_at_most() {
    let quotes = quotes(300_000, 10);
    let symbol = |trade: usize| {
        if trade % 100 == 50 {
            RARE + trade / 100
        } else {
            trade % FREQUENT
        }
    };
    let trades: Vec<Tick> = (0..1_000)
        .map(|trade| (trade as i64 * 299, symbol(trade)))
        .collect();

    let table = batch(&quotes, 0);
    let memory = context();
    let table = TimeOrderedTable::try_new(table.schema(), vec![table], "ts").unwrap();
    memory.register_table("quotes", Arc::new(table)).unwrap();
    let (files, _folder) = in_files(&quotes, 100_000).await;
    for context in [memory, files] {
        let metrics = join(&context, &trades, &quotes, ">=").await;
        let scanned = metrics.get("rows_scanned_backward") + metrics.get("rows_scanned_forward");
        assert!(
            (1..=3 * quotes.len()).contains(&scanned),
            "scanned {scanned}"
        );
    }
}

#[tokio::test]
async fn a_forced_mode_scans_one_way() {
    let quotes = quotes(20_000, 1);
    let trades = [(15_000, RARE), (16_100, 1), (19_000, 2)];
    let context = in_small_batches(&quotes);
    for (mode, unused) in [
        ("backward", "rows_scanned_forward"),
        ("forward", "rows_scanned_backward"),
    ] {
        context
            .horizon_sql(&format!("SET horizon.scan = '{mode}'"))
            .await
            .unwrap();
        let metrics = join(&context, &trades, &quotes, ">=").await;
        assert_eq!((metrics.get(unused), switches(&metrics)), (0, (0, 0)));
        assert!(metrics.get(&format!("rows_scanned_{mode}")) >= 15_000);
    }
}
