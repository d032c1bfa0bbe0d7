//! Splits a stock Parquet scan into row groups and pages, with what their statistics say.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    CachedParquetFileReaderFactory, ParquetAccessPlan, ParquetFileReaderFactory,
    ParquetRowSelection,
};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use horizon_kernels::ticks;
use horizon_pages::{ColumnReader, is_dictionary_only};

use super::chain::{Step, only_passes, source_column};
use super::row_group::RowGroup;
use super::segments::{Interest, Page, Summary};

/// What the row groups of one scan share.
pub(super) struct ParquetScan {
    /// The scan's configuration, without its files.
    template: Arc<FileScanConfig>,
    pub schema: SchemaRef,
    pub context: Arc<TaskContext>,
    /// The rows read directly, counted on the stock scan.
    pub output_rows: Count,
    /// The stock source, with a reader that caches footers.
    plain: Arc<dyn FileSource>,
    /// The same, reading `dictionary_keys` as dictionaries.
    dictionary: Arc<dyn FileSource>,
    readers: Arc<dyn ParquetFileReaderFactory>,
    /// Columns of the table, where the columns of interest are stored ones.
    time: Option<usize>,
    keys: Vec<Option<usize>>,
    dictionary_keys: Vec<usize>,
    /// For each of the scan's columns, the table's column that it is a copy of, in every row.
    copied: Vec<Option<usize>>,
}

impl ParquetScan {
    /// `None` if the scan is not Parquet, or does something to its files that only it can do.
    pub fn new(
        config: &Arc<FileScanConfig>,
        files: &[PartitionedFile],
        steps: &[Step],
        interest: &Interest,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Arc<Self>>> {
        let Some(source) = config.file_source.downcast_ref::<ParquetSource>() else {
            return Ok(None);
        };
        let options = source.table_parquet_options();
        let customised = files.iter().any(|file| {
            file.arrow_schema.is_some()
                || file.extension::<ParquetAccessPlan>().is_some()
                || file.extension::<ParquetRowSelection>().is_some()
        });
        let encrypted =
            options.crypto.file_decryption.is_some() || options.crypto.factory_id.is_some();
        let adapted = config.expr_adapter_factory.is_some();
        let Some(projection) = source
            .projection()
            .filter(|_| !(customised || encrypted || adapted))
        else {
            return Ok(None);
        };

        let schema = config.projected_schema()?;
        let mut all_steps: Vec<_> = source.filter().map(Step::Filter).into_iter().collect();
        all_steps.push(Step::Project(
            projection.expr_iter().collect(),
            Arc::clone(&schema),
        ));
        let copied = (0..schema.fields().len())
            .map(|column| source_column(&all_steps, column).filter(|_| source.filter().is_none()))
            .collect();
        all_steps.extend(steps.iter().cloned());
        let table = source.table_schema();
        let keys: Vec<_> = interest
            .keys
            .iter()
            .map(|&key| source_column(&all_steps, key))
            .collect();
        let is_string = |key: usize| {
            table
                .file_schema()
                .fields()
                .get(key)
                .is_some_and(|f| f.data_type().is_string())
        };
        let dictionary_keys: Vec<_> = (keys.iter().flatten().copied())
            .filter(|&key| is_string(key) && only_passes(&all_steps, key))
            .collect();

        let runtime = context.runtime_env();
        let readers = match source.parquet_file_reader_factory() {
            Some(readers) => Arc::clone(readers),
            None => Arc::new(CachedParquetFileReaderFactory::new(
                runtime.object_store(&config.object_store_url)?,
                runtime.cache_manager.get_file_metadata_cache(),
            )),
        };
        let table = TableSchema::builder(with_dictionaries(table.file_schema(), &dictionary_keys))
            .with_table_partition_cols(table.table_partition_cols().clone())
            .with_virtual_columns(table.virtual_columns().clone());
        let mut dictionary = ParquetSource::new(table.build())
            .with_table_parquet_options(options.clone())
            .with_parquet_file_reader_factory(Arc::clone(&readers));
        if let Some(predicate) = source.filter() {
            dictionary = dictionary.with_predicate(predicate);
        }
        let Some(dictionary) = dictionary.try_pushdown_projection(projection)? else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Self {
            template: Arc::clone(config),
            schema,
            context: Arc::clone(context),
            output_rows: MetricBuilder::new(source.metrics()).output_rows(0),
            plain: Arc::new(
                source
                    .clone()
                    .with_parquet_file_reader_factory(Arc::clone(&readers)),
            ),
            dictionary,
            readers,
            time: interest
                .time
                .and_then(|time| source_column(&all_steps, time)),
            keys,
            dictionary_keys,
            copied,
        })))
    }

    pub fn has_filter(&self) -> bool {
        self.plain.filter().is_some()
    }

    /// The stock scan, without files.
    pub fn config(&self, dictionary_keys: bool) -> FileScanConfig {
        let mut config = self.template.as_ref().clone();
        config.file_source = Arc::clone(match dictionary_keys {
            true => &self.dictionary,
            false => &self.plain,
        });
        config
    }

    pub async fn fetch(
        &self,
        file: &PartitionedFile,
        ranges: Vec<Range<u64>>,
    ) -> Result<Vec<Bytes>> {
        let metrics = self.plain.metrics();
        let mut reader = self.readers.create_reader(0, file.clone(), None, metrics)?;
        Ok(reader.get_byte_ranges(ranges).await?)
    }

    async fn metadata(
        &self,
        file: &PartitionedFile,
        pages: PageIndexPolicy,
    ) -> Result<Arc<ParquetMetaData>> {
        let unused = ExecutionPlanMetricsSet::new();
        let mut reader =
            self.readers
                .create_reader(0, file.clone(), file.metadata_size_hint, &unused)?;
        let options = ArrowReaderOptions::new().with_page_index_policy(pages);
        Ok(reader.get_metadata(Some(&options)).await?)
    }

    /// The statistics of a table column, if the file stores it in the table's own type. Direct reads
    /// rely on that too, since they convert nothing.
    fn statistics<'a>(
        &self,
        column: usize,
        stored: &'a Schema,
        metadata: &'a ParquetMetaData,
    ) -> Option<StatisticsConverter<'a>> {
        let field = self
            .plain
            .table_schema()
            .file_schema()
            .fields()
            .get(column)?;
        let (wanted, found) = (
            field.data_type(),
            stored.field_with_name(field.name()).ok()?.data_type(),
        );
        let alike = wanted == found || (wanted.is_string() && found.is_string());
        let descriptor = metadata.file_metadata().schema_descr();
        StatisticsConverter::try_new(field.name(), stored, descriptor)
            .ok()
            .filter(|_| alike)
    }

    /// The row groups that the stock scan would read for `file`.
    pub async fn row_groups(
        self: Arc<Self>,
        file: PartitionedFile,
    ) -> Result<Vec<(RowGroup, Summary)>> {
        let metadata = self.metadata(&file, PageIndexPolicy::Skip).await?;
        let stored = stored_schema(&metadata)?;
        let groups = metadata.row_groups();
        let file_columns = self.plain.table_schema().file_schema().fields().len();
        let ranges = |column: Option<usize>| -> Option<(ArrayRef, ArrayRef)> {
            if let Some(partition) = column?.checked_sub(file_columns) {
                let value = file
                    .partition_values
                    .get(partition)?
                    .to_array_of_size(groups.len())
                    .ok()?;
                return Some((Arc::clone(&value), value));
            }
            let statistics = self.statistics(column?, &stored, &metadata)?;
            statistics
                .row_group_mins(groups)
                .ok()
                .zip(statistics.row_group_maxes(groups).ok())
        };
        let times = ranges(self.time).and_then(|(least, greatest)| tick_bounds(&least, &greatest));
        let keys: Vec<_> = self.keys.iter().map(|&key| ranges(key)).collect();

        let leaf = |column| {
            self.statistics(column, &stored, &metadata)?
                .parquet_column_index()
        };
        let time_leaf = self.time.and_then(leaf);
        let key_leaves: Option<Vec<_>> =
            self.dictionary_keys.iter().map(|&key| leaf(key)).collect();
        let table = self.plain.table_schema().file_schema();
        let stored_keys = self
            .dictionary_keys
            .iter()
            .flat_map(|&key| stored.index_of(table.field(key).name()));
        let dictionary_schema = with_dictionaries(&stored, &stored_keys.collect::<Vec<_>>());
        let copied = self.copied.iter().map(|&column| {
            let (column, leaf) = column.zip(leaf(column?))?;
            let data_type = match self.dictionary_keys.contains(&column) {
                true => dictionary_type(),
                false => table.field(column).data_type().clone(),
            };
            Some((leaf, data_type))
        });
        let copied: Vec<_> = copied.collect();

        let file = Arc::new(file.clone());
        let found = groups.iter().enumerate().filter_map(|(index, group)| {
            let first = group.columns().first().filter(|_| group.num_rows() > 0)?;
            let start = first
                .dictionary_page_offset()
                .unwrap_or_else(|| first.data_page_offset());
            if file
                .range
                .as_ref()
                .is_some_and(|range| !range.contains(start))
            {
                return None;
            }
            let as_dictionary = key_leaves.as_ref().is_some_and(|leaves| {
                !leaves.is_empty()
                    && leaves
                        .iter()
                        .all(|&leaf| is_dictionary_only(group.column(leaf)))
            });
            let rows = group.num_rows() as usize;
            let of_group = |(least, greatest): &(ArrayRef, ArrayRef)| {
                (least.slice(index, 1), greatest.slice(index, 1))
            };
            let summary = Summary {
                rows: Some(rows),
                times: times.as_ref().and_then(|times| times[index]),
                keys: keys
                    .iter()
                    .map(|range| range.as_ref().map(of_group))
                    .collect(),
                file: Some((file.path().clone(), start as u64)),
                time_ordered: false,
            };
            let direct = copied.iter().map(|column| {
                let (leaf, data_type) = column.as_ref()?;
                let chunk = group.column(*leaf);
                ColumnReader::suits(chunk, data_type).then(|| (chunk.clone(), data_type.clone()))
            });
            let group = RowGroup {
                direct: direct.collect(),
                scan: Arc::clone(&self),
                file: Arc::clone(&file),
                index,
                count: groups.len(),
                rows,
                dictionary_schema: as_dictionary.then(|| Arc::clone(&dictionary_schema)),
                has_page_index: time_leaf
                    .is_some_and(|leaf| group.column(leaf).column_index_offset().is_some()),
            };
            Some((group, summary))
        });
        Ok(found.collect())
    }
}

impl Drop for ParquetScan {
    /// Shows what the derived source read on the stock scan that it stands in for.
    fn drop(&mut self) {
        for metric in self
            .dictionary
            .metrics()
            .clone_inner()
            .aggregate_by_name()
            .iter()
        {
            self.plain.metrics().register(Arc::clone(metric));
        }
    }
}

impl RowGroup {
    /// The rows and time range of each page, where the file has a page index.
    pub async fn pages(&self) -> Result<Option<Vec<Page>>> {
        let Some(time) = self.scan.time.filter(|_| self.has_page_index) else {
            return Ok(None);
        };
        let metadata = self
            .scan
            .metadata(&self.file, PageIndexPolicy::Optional)
            .await?;
        let stored = stored_schema(&metadata)?;
        let pages = || {
            let statistics = self.scan.statistics(time, &stored, &metadata)?;
            let (columns, offsets) = metadata.column_index().zip(metadata.offset_index())?;
            let least = statistics
                .data_page_mins(columns, offsets, [&self.index])
                .ok()?;
            let greatest = statistics
                .data_page_maxes(columns, offsets, [&self.index])
                .ok()?;
            let counts =
                statistics.data_page_row_counts(offsets, metadata.row_groups(), [&self.index]);
            let mut end = 0;
            let rows = counts.ok()??.values().to_vec().into_iter().map(|count| {
                end += count as usize;
                end - count as usize..end
            });
            let pages = rows
                .zip(tick_bounds(&least, &greatest)?)
                .map(|(rows, times)| Page { rows, times });
            let pages: Vec<_> = pages.collect();
            (pages.last()?.rows.end == self.rows).then_some(pages)
        };
        Ok(pages())
    }
}

fn stored_schema(metadata: &ParquetMetaData) -> Result<Schema> {
    let file = metadata.file_metadata();
    Ok(parquet_to_arrow_schema(
        file.schema_descr(),
        file.key_value_metadata(),
    )?)
}

fn tick_bounds(least: &dyn Array, greatest: &dyn Array) -> Option<Vec<Option<(i64, i64)>>> {
    let (least, greatest) = (ticks(least).ok()?, ticks(greatest).ok()?);
    Some(
        least
            .iter()
            .zip(&greatest)
            .map(|(least, greatest)| least.zip(greatest))
            .collect(),
    )
}

fn dictionary_type() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
}

fn with_dictionaries(schema: &Schema, columns: &[usize]) -> SchemaRef {
    let mut fields = schema.fields().to_vec();
    for &column in columns {
        fields[column] = Arc::new(
            schema
                .field(column)
                .clone()
                .with_data_type(dictionary_type()),
        );
    }
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}
