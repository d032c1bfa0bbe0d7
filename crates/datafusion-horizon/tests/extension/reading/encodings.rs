//! However a Parquet file stores its columns, a join gathers what a memory table would give.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::util::pretty::pretty_format_batches;
use datafusion::common::Result;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
use datafusion::prelude::SessionContext;
use datafusion_horizon::HorizonExt;
use tempfile::TempDir;

use super::{context, register_files, write_parquet};

const QUOTES: &str = "
    SELECT value AS ts, 'S' || (value * value % 7) AS symbol, nullif(value % 11, 3) / 4.0 AS bid,
           (value % 1000)::INT AS size, 'V' || nullif(value % 3, 0) AS venue,
           (value / 8.0)::DECIMAL(12, 3) AS ask, value % 5 = 0 AS firm
    FROM range(6000) ORDER BY ts";

async fn run(context: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    context.horizon_sql(sql).await?.collect().await
}

async fn quotes() -> RecordBatch {
    let batches = run(&context(), QUOTES).await.unwrap();
    concat_batches(batches[0].schema_ref(), &batches).unwrap()
}

/// Trades `step` ticks apart decide whether few, many or all quotes are kept.
async fn markouts(context: &SessionContext, columns: &str, step: usize) -> Result<String> {
    let sql = format!(
        "SELECT {columns} FROM (SELECT value AS ts, 'S' || (value % 5) AS symbol FROM range(0, 6000, {step})) t
         HORIZON JOIN quotes q ON t.symbol = q.symbol AND t.ts >= q.ts LIST (0, 40) AS h
         ORDER BY t.ts, h.offset"
    );
    Ok(pretty_format_batches(&run(context, &sql).await?)?.to_string())
}

async fn from_files(folder: &Path) -> SessionContext {
    let context = context();
    register_files(&context, "quotes", folder).await;
    // Several frames to a row group, which end within pages.
    run(&context, "SET horizon.frame_rows = 333").await.unwrap();
    context
}

#[tokio::test]
async fn files_of_mixed_encodings_give_the_memory_tables_answer() {
    let (quotes, folder) = (quotes().await, TempDir::new().unwrap());
    let usual = || {
        WriterProperties::builder()
            .set_data_page_row_count_limit(100)
            .set_write_batch_size(100)
    };
    let storages = [
        usual().set_compression(Compression::SNAPPY),
        usual().set_compression(Compression::ZSTD(Default::default())),
        usual().set_dictionary_enabled(false),
        usual().set_dictionary_page_size_limit(64),
        usual().set_writer_version(WriterVersion::PARQUET_2_0),
        (usual().set_column_dictionary_enabled("bid".into(), false))
            .set_column_encoding("bid".into(), Encoding::BYTE_STREAM_SPLIT),
    ];
    for (file, storage) in storages.into_iter().enumerate() {
        // Columns are found by name, so each file may have its own order.
        let mut order: Vec<_> = (0..quotes.num_columns()).collect();
        order.rotate_left(file);
        let rows = quotes.slice(file * 1_000, 1_000).project(&order).unwrap();
        let path = folder.path().join(format!("{file}.parquet"));
        write_parquet(&path, &rows, storage.build());
    }
    let (files, memory) = (from_files(folder.path()).await, context());
    memory.register_batch("quotes", quotes).unwrap();
    for columns in [
        "q.bid, q.size, q.venue, q.symbol, q.ts",
        "q.bid, q.ask, q.firm",
    ] {
        for step in [301, 13, 3] {
            assert_eq!(
                markouts(&files, columns, step).await.unwrap(),
                markouts(&memory, columns, step).await.unwrap()
            );
        }
    }
}

#[tokio::test]
async fn a_damaged_page_is_an_error_that_names_the_file() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("monday.parquet");
    write_parquet(&path, &quotes().await, WriterProperties::default());
    let mut bytes = std::fs::read(&path).unwrap();
    let file = std::fs::File::open(&path).unwrap();
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&file)
        .unwrap();
    let (start, len) = footer.row_group(0).column(3).byte_range();
    bytes[(start + len) as usize - 2_000..][..1_500].fill(0xff);
    std::fs::write(&path, bytes).unwrap();
    let outcome = markouts(&from_files(folder.path()).await, "q.size", 13).await;
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("monday.parquet is damaged"), "{message}");
}
