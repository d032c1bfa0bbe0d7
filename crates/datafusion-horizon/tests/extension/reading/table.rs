//! The time-ordered memory table.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use datafusion::common::Result;
use datafusion_horizon::{HorizonExt, TimeOrderedTable};

use super::{Tick, batch, context, join, register_files};

fn table(batches: &[&[Option<i64>]]) -> Result<TimeOrderedTable> {
    let batches = batches.iter().map(|times| {
        RecordBatch::try_from_iter_with_nullable([(
            "ts",
            Arc::new(Int64Array::from(times.to_vec())) as _,
            true,
        )])
        .unwrap()
    });
    let batches: Vec<_> = batches.collect();
    TimeOrderedTable::try_new(batches[0].schema(), batches, "ts")
}

#[test]
fn a_row_out_of_order_is_named() {
    let message = |batches| table(batches).unwrap_err().to_string();
    assert!(table(&[&[Some(1), Some(1)], &[], &[Some(1), Some(2)]]).is_ok());
    assert!(
        message(&[&[Some(1), Some(5), Some(4)]]).contains("row 2 (counting from 0) is 4, earlier")
    );
    assert!(
        message(&[&[Some(1), Some(5)], &[], &[Some(3)]])
            .contains("row 2 (counting from 0) is 3, earlier")
    );
    assert!(message(&[&[Some(1)], &[None]]).contains("row 1 (counting from 0) is NULL"));
}

#[test]
fn the_order_must_be_by_a_time() {
    let quotes = batch(&[(1, 1)], 0);
    let error = TimeOrderedTable::try_new(quotes.schema(), vec![quotes], "symbol").unwrap_err();
    assert!(
        error.to_string().contains("Column 'symbol' is Utf8"),
        "{error}"
    );
}

#[tokio::test]
async fn a_join_skips_the_frames_that_no_trade_needs() {
    let quotes: Vec<Tick> = (0..10_000).map(|row| (row as i64, row % 5)).collect();
    let (context, whole) = (context(), batch(&quotes, 0));
    let table = TimeOrderedTable::try_new(whole.schema(), vec![whole], "ts").unwrap();
    context.register_table("quotes", Arc::new(table)).unwrap();
    context
        .horizon_sql("SET horizon.frame_rows = 100")
        .await
        .unwrap();
    let metrics = join(&context, &[(2_050, 1), (7_000, 3)], &quotes, ">=").await;
    assert_eq!(metrics.get("rows_read"), 300);
}

#[tokio::test]
async fn a_stored_scan_keeps_the_order_of_its_ties() {
    let (quotes, folder) = (vec![(5, 1); 4_000], tempfile::TempDir::new().unwrap());
    // Long files come first, so that their rows would arrive last.
    for (file, rows) in [0..3_000, 3_000..3_900, 3_900..3_990, 3_990..4_000]
        .into_iter()
        .enumerate()
    {
        let path = folder.path().join(format!("{file}.parquet"));
        super::write_parquet(
            &path,
            &batch(&quotes[rows.clone()], rows.start),
            Default::default(),
        );
    }
    let created = &["CREATE TABLE quotes AS SELECT * FROM files WHERE id >= 0"][..];
    let inserted = &[
        "CREATE TABLE quotes (ts TIMESTAMP, symbol TEXT, id BIGINT)",
        "INSERT INTO quotes SELECT * FROM files",
    ];
    for statements in [created, inserted] {
        let context = context();
        register_files(&context, "files", folder.path()).await;
        context
            .horizon_sql("SET datafusion.execution.batch_size = 7")
            .await
            .unwrap();
        for sql in statements {
            context
                .horizon_sql(sql)
                .await
                .unwrap()
                .collect()
                .await
                .unwrap();
        }
        for operator in [">=", "<="] {
            join(&context, &[(5, 1)], &quotes, operator).await;
        }
    }
}
