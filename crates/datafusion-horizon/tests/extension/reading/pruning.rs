//! Parquet files, row groups and pages that no trade needs are not read.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_horizon::HorizonExt;
use tempfile::TempDir;

use super::{Tick, batch, context, join, register_files, write_parquet};

const DAY: i64 = 86_400_000_000;
const DAILY_ROWS: usize = 200;
/// Quoted on the first day only. Its name sorts among the others.
const DELISTED: usize = 20;

fn month() -> Vec<Tick> {
    let tick = |row: usize| {
        let time = (row / DAILY_ROWS) as i64 * DAY + (row % DAILY_ROWS) as i64 * 1_000;
        (time, if row == 7 { DELISTED } else { row % 5 })
    };
    (0..30 * DAILY_ROWS).map(tick).collect()
}

/// Some come before the day's first quote of their symbol, and some after its last.
fn trades_on(day: i64) -> Vec<Tick> {
    (0..21)
        .map(|trade| (day * DAY + trade as i64 * 9_990, (trade + 3) % 5))
        .collect()
}

async fn daily_files(hive: bool, statistics: EnabledStatistics) -> (SessionContext, TempDir) {
    let (context, folder) = (context(), TempDir::new().unwrap());
    for (day, quotes) in month().chunks(DAILY_ROWS).enumerate() {
        let name = if hive {
            format!("day={day:02}/quotes.parquet")
        } else {
            format!("{day:02}.parquet")
        };
        let properties = WriterProperties::builder()
            .set_statistics_enabled(statistics)
            .build();
        write_parquet(
            &folder.path().join(name),
            &batch(quotes, day * DAILY_ROWS),
            properties,
        );
    }
    let partitions = Vec::from_iter(hive.then(|| ("day".to_owned(), DataType::Int32)));
    let options = ParquetReadOptions::default().table_partition_cols(partitions);
    context
        .register_parquet("quotes", folder.path().to_str().unwrap(), options)
        .await
        .unwrap();
    (context, folder)
}

async fn one_file(quotes: &[Tick], properties: WriterProperties) -> (SessionContext, TempDir) {
    let (context, folder) = (context(), TempDir::new().unwrap());
    write_parquet(
        &folder.path().join("quotes.parquet"),
        &batch(quotes, 0),
        properties,
    );
    register_files(&context, "quotes", folder.path()).await;
    (context, folder)
}

#[tokio::test]
async fn one_days_trades_read_two_daily_files() {
    for hive in [false, true] {
        let (context, _folder) = daily_files(hive, EnabledStatistics::Chunk).await;
        for operator in [">=", "<="] {
            let metrics = join(&context, &trades_on(20), &month(), operator).await;
            assert_eq!(
                (metrics.get("files_read"), metrics.get("segments_pruned")),
                (2, 28)
            );
        }
    }
}

#[tokio::test]
async fn a_key_last_quoted_on_the_first_day_still_matches() {
    let (context, _folder) = daily_files(false, EnabledStatistics::Chunk).await;
    let trades = [trades_on(20), vec![(20 * DAY + 500, DELISTED)]].concat();
    assert_eq!(
        join(&context, &trades, &month(), ">=")
            .await
            .get("files_read"),
        21
    );
}

#[tokio::test]
async fn without_statistics_or_pruning_every_file_is_read() {
    let (bare, _folder) = daily_files(false, EnabledStatistics::None).await;
    let (unpruned, _other) = daily_files(false, EnabledStatistics::Chunk).await;
    unpruned
        .horizon_sql("SET horizon.prune = false")
        .await
        .unwrap();
    for context in [bare, unpruned] {
        assert_eq!(
            join(&context, &trades_on(20), &month(), ">=")
                .await
                .get("files_read"),
            30
        );
    }
}

#[tokio::test]
async fn a_page_index_narrows_a_row_group() {
    let properties = WriterProperties::builder()
        .set_data_page_row_count_limit(100)
        .set_write_batch_size(100);
    let (context, _folder) = one_file(&month(), properties.build()).await;
    for operator in [">=", "<="] {
        let metrics = join(&context, &trades_on(20), &month(), operator).await;
        assert!(
            metrics.get("rows_read") <= 2 * DAILY_ROWS,
            "read {}",
            metrics.get("rows_read")
        );
    }
}

#[tokio::test]
async fn row_groups_of_other_keys_are_skipped() {
    let by_symbol: Vec<Tick> = (0..5_000)
        .map(|row| (row as i64 % 1_000, row / 1_000))
        .collect();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(1_000));
    let (context, _folder) = one_file(&by_symbol, properties.build()).await;
    let metrics = join(&context, &[(10, 3), (990, 3)], &by_symbol, ">=").await;
    assert_eq!(
        (metrics.get("segments_read"), metrics.get("segments_pruned")),
        (1, 4)
    );
}

#[tokio::test]
async fn statistics_do_not_hide_a_nan() {
    let (context, folder) = (context(), TempDir::new().unwrap());
    let path = folder.path().join("quotes.parquet").display().to_string();
    let run = async |sql: &str| {
        context
            .horizon_sql(sql)
            .await
            .unwrap()
            .collect()
            .await
            .unwrap()
    };
    run(&format!(
        "COPY (SELECT * FROM (VALUES (1, 1.5::DOUBLE), (2, 'NaN'::DOUBLE)) v(ts, bid)) TO '{path}'"
    ))
    .await;
    context
        .register_parquet("quotes", &path, Default::default())
        .await
        .unwrap();
    let found =
        run("SELECT q.bid FROM (SELECT 3 AS ts) t ASOF JOIN quotes q ON t.ts >= q.ts").await;
    assert!(
        found[0]
            .column(0)
            .as_primitive::<Float64Type>()
            .value(0)
            .is_nan()
    );
}
