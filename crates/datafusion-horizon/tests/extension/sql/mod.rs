//! From SQL text or a DataFrame call to the operator. What SQL alone can check is in the `.slt` suites.

mod dataframe;
mod hosts;
mod limits;
mod mangled;
mod plans;
mod real_ticks;
mod references;

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_horizon::HorizonExt;

/// Three trades and four quotes, with times in seconds since 1970.
async fn add_ticks(ctx: &SessionContext) {
    for table in [
        "CREATE TABLE trades (id INT, sym VARCHAR, ts TIMESTAMP(6), qty INT) AS VALUES
           (1, 'A', to_timestamp(10), 100), (2, 'B', to_timestamp(11), 200), (3, 'A', to_timestamp(20), 300)",
        "CREATE TABLE quotes (sym VARCHAR, ts TIMESTAMP(6), bid INT, seq INT) AS VALUES
           ('A', to_timestamp(10), 110, 2), ('A', to_timestamp(10), 111, 1),
           ('B', to_timestamp(12), 212, 3), ('A', to_timestamp(15), 115, 4)",
    ] {
        ctx.sql(table).await.unwrap();
    }
}

async fn ticks() -> SessionContext {
    let ctx = SessionContext::new().with_horizon();
    add_ticks(&ctx).await;
    ctx
}

/// Each row, as its cells with commas between.
fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = vec![];
    for batch in batches {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|c| ArrayFormatter::try_new(c, &options).unwrap())
            .collect();
        let line = |row| {
            columns
                .iter()
                .map(|c| c.value(row).to_string())
                .collect::<Vec<_>>()
                .join(",")
        };
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines
}

async fn rows(frame: DataFrame) -> Vec<String> {
    lines(&frame.collect().await.unwrap())
}

async fn query(ctx: &SessionContext, sql: &str) -> Vec<String> {
    rows(ctx.horizon_sql(sql).await.unwrap()).await
}

/// The folder of outside data that `variable` names.
fn outside(variable: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        eprintln!("skipped: {variable} is not set");
    }
    folder
}
