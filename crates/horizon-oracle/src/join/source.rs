//! The kinds of table that a case's rows are read from.

use std::fs::{File, create_dir};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{CsvReadOptions, ParquetReadOptions, SessionContext, col};
use datafusion_horizon::TimeOrderedTable;
use rand::Rng;
use rand::rngs::StdRng;

use super::pick;
use super::table::Table;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Source {
    Memory,
    TimeOrdered,
    Parquet,
    Csv,
    /// Declared endless and in time order. It does end, so that the answer can be compared.
    Stream,
}

impl Source {
    pub fn declares_order(self) -> bool {
        matches!(self, Self::TimeOrdered | Self::Stream)
    }

    pub fn can_hold(self, schema: &Schema) -> bool {
        use DataType::*;
        let has_no_text_form = |data_type: &DataType| match data_type {
            Dictionary(_, values) => **values != Utf8,
            other => other.is_binary() || matches!(other, Duration(_) | LargeUtf8),
        };
        let mut types = schema.fields().iter().map(|field| field.data_type());
        self != Self::Csv || !types.any(has_no_text_form)
    }
}

/// Registers `table` in `ctx`, writing any files under `folder`.
pub(super) async fn register(
    rng: &mut StdRng,
    table: &Table,
    ctx: &SessionContext,
    folder: &Path,
) -> Result<()> {
    let (name, schema) = (table.name.as_str(), table.batch.schema());
    ctx.deregister_table(name)?;
    let provider: Arc<dyn TableProvider> = match table.source {
        Source::Memory => {
            let partitions = cut(rng, &table.batch, 4);
            let partitions = partitions.iter().map(|rows| cut(rng, rows, 5));
            Arc::new(MemTable::try_new(schema, partitions.collect())?)
        }
        Source::TimeOrdered => {
            let batches = cut(rng, &table.batch, 6);
            Arc::new(TimeOrderedTable::try_new(schema, batches, "ts")?)
        }
        Source::Stream => Arc::new(stream(rng, table)?),
        Source::Parquet | Source::Csv => {
            return register_files(rng, table, ctx, &folder.join(name)).await;
        }
    };
    ctx.register_table(name, provider)?;
    Ok(())
}

/// Cuts rows into at most `most` consecutive pieces, some of which may be empty.
fn cut(rng: &mut StdRng, rows: &RecordBatch, most: usize) -> Vec<RecordBatch> {
    let inner = rng.random_range(0..most);
    let mut ends = vec![0, rows.num_rows()];
    ends.extend((0..inner).map(|_| rng.random_range(0..=rows.num_rows())));
    ends.sort_unstable();
    let pieces = ends.windows(2);
    pieces
        .map(|end| rows.slice(end[0], end[1] - end[0]))
        .collect()
}

async fn register_files(
    rng: &mut StdRng,
    table: &Table,
    ctx: &SessionContext,
    folder: &Path,
) -> Result<()> {
    create_dir(folder)?;
    let path = format!("{}/", folder.display());
    let schema = table.batch.schema();
    let files = cut(rng, &table.batch, 5).into_iter().enumerate();
    if table.source == Source::Csv {
        for (number, rows) in files {
            let file = File::create(folder.join(format!("{number}.csv")))?;
            arrow::csv::Writer::new(file).write(&rows)?;
        }
        let options = CsvReadOptions::new().schema(&schema);
        return ctx.register_csv(&table.name, path, options).await;
    }
    for (number, rows) in files {
        use EnabledStatistics::*;
        let group_rows = rows.num_rows() / pick(rng, &[1, 3, 10]) + 1;
        let page_rows = group_rows / pick(rng, &[1, 4]) + 1;
        let statistics = pick(rng, &[Page, Page, Chunk, None]);
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(group_rows))
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows)
            .set_statistics_enabled(statistics)
            .set_dictionary_enabled(rng.random_bool(0.8));
        let file = File::create(folder.join(format!("{number}.parquet")))?;
        let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build()))?;
        writer.write(&rows)?;
        writer.close()?;
    }
    let options = ParquetReadOptions::new();
    ctx.register_parquet(&table.name, path, options).await
}

/// Rows of one time share a partition, since streams have no order between them.
fn stream(rng: &mut StdRng, table: &Table) -> Result<StreamingTable> {
    let count = pick(rng, &[1, 1, 3]);
    let mut partitions: Vec<Arc<dyn PartitionStream>> = Vec::new();
    for partition in 0..count {
        let times = table.rows.iter().filter_map(|row| row.ts);
        let own: BooleanArray = times
            .map(|time| Some(time.rem_euclid(7) % count == partition))
            .collect();
        partitions.push(Arc::new(Replay {
            schema: table.batch.schema(),
            batches: cut(rng, &filter_record_batch(&table.batch, &own)?, 30),
        }));
    }
    Ok(StreamingTable::try_new(table.batch.schema(), partitions)?
        .with_infinite_table(true)
        .with_sort_order(vec![col("ts").sort(true, false)]))
}

#[derive(Debug)]
struct Replay {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl PartitionStream for Replay {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let stream = MemoryStream::try_new(self.batches.clone(), Arc::clone(&self.schema), None);
        Box::pin(stream.expect("there is no projection to fail"))
    }
}
