//! CSV as people export it.
//!
//! Each file's layout is sniffed, Arrow's reader splits it into text, and each column is then
//! read in the notation that a sample showed. A later value that breaks the notation is an
//! error, where a typed reader would make `700` of `0700`.

mod blanks;
mod infer;
mod layout;
mod moment;
mod notation;
mod number;
mod options;
mod rows;
mod source;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_plan::ExecutionPlan;
use object_store::{ObjectMeta, ObjectStore};

use self::blanks::BlankLines;
use self::infer::Column;
use self::layout::Layout;
pub use self::moment::iso_timestamp_type;
use self::notation::Notation;
pub use self::options::CsvOptions;
use self::rows::{Rows, malformed, unreadable, without_blank_rows};
use self::source::SniffedSource;
use super::listing::{Listing, SAMPLE_BYTES, sample};

/// The most files whose beginnings make up a table's sample.
const SAMPLE_FILES: usize = 16;

/// A table's column names and notations.
type Columns = Arc<[(String, Notation)]>;

/// The format of one table of CSV files.
#[derive(Debug)]
pub struct SniffedCsv {
    columns: Columns,
    options: Arc<CsvOptions>,
    compression: FileCompressionType,
}

/// The first rows of one file, as text.
struct Sample<'a> {
    file: &'a ObjectMeta,
    layout: Layout,
    batches: Vec<RecordBatch>,
}

impl<'a> Sample<'a> {
    fn of(file: &'a ObjectMeta, text: &[u8], options: &CsvOptions) -> Result<Self> {
        let layout = Layout::sniff(text, options).map_err(|cause| unreadable(file, cause))?;
        let mut data = &text[layout.data_start..];
        // The sample may end inside a quoted value that has line breaks.
        if data.iter().filter(|&&byte| byte == b'"').count() % 2 == 1 {
            let mut quoted = false;
            let ends = data.iter().enumerate().filter(|(_, byte)| {
                quoted ^= **byte == b'"';
                !quoted && **byte == b'\n'
            });
            data = &data[..ends.last().map_or(0, |(end, _)| end)];
        }
        let data = BlankLines::new(layout.delimiter).strip(data.to_vec().into());
        let batches = (layout.reader().build(&data[..])?)
            .map(|batch| batch.map_err(|error| malformed(file, error, Some(layout.lines_above))))
            .map(|batch| without_blank_rows(batch?))
            .collect::<Result<_>>()?;
        Ok(Self {
            file,
            layout,
            batches,
        })
    }

    fn cells(&self, name: &str) -> impl Iterator<Item = &str> {
        (self.batches.iter())
            .filter_map(move |batch| batch.column_by_name(name))
            .flat_map(|column| column.as_string::<i32>().iter().flatten())
    }
}

impl SniffedCsv {
    /// Learns the columns from the first files. What is ambiguous there is an error now.
    pub async fn of(listing: &Listing, options: &CsvOptions) -> Result<Self> {
        let (mut samples, mut bytes) = (Vec::new(), 0);
        for file in listing.files.iter().take(SAMPLE_FILES) {
            let text = sample(&listing.store, file, listing.compression).await;
            let text = text.map_err(|error| unreadable(file, error.message()))?;
            samples.push(Sample::of(file, &text, options)?);
            bytes += text.len();
            if bytes > SAMPLE_BYTES / 2 {
                break;
            }
        }

        let first = &samples[0];
        // A delimiter at the end of every line makes a column with no name and no values.
        let headed = (0..first.layout.names().count()).any(|place| first.layout.is_named(place));
        let names: Vec<_> = (first.layout.names().enumerate())
            .filter(|(place, name)| {
                !headed || first.layout.is_named(*place) || first.cells(name).next().is_some()
            })
            .map(|(_, name)| name)
            .collect();
        let sampled: Vec<_> = (names.iter())
            .map(|name| Column::new(name, samples.iter().flat_map(|sample| sample.cells(name))))
            .collect();
        let notations = infer::notations(&sampled, first.layout.delimiter, options)
            .map_err(|cause| unreadable(first.file, cause))?;
        let format = Self {
            columns: names.iter().cloned().zip(notations).collect(),
            options: Arc::new(options.clone()),
            compression: listing.compression,
        };

        for sample in &samples {
            let (file, schema) = (sample.file.clone(), format.schema());
            let mut rows = Rows::new(file, &sample.layout, &format.columns, schema, true)?;
            for batch in &sample.batches {
                rows.typed(Ok(batch.clone()))?;
            }
        }
        Ok(format)
    }

    fn schema(&self) -> SchemaRef {
        let fields = (self.columns.iter())
            .map(|(name, notation)| Field::new(name, notation.data_type(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

#[async_trait]
impl FileFormat for SniffedCsv {
    fn get_ext(&self) -> String {
        "csv".into()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        Ok(format!(
            "csv{}",
            datafusion::common::GetExt::get_ext(compression)
        ))
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        Some(self.compression)
    }

    async fn infer_schema(
        &self,
        _state: &dyn Session,
        _store: &Arc<dyn ObjectStore>,
        _files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        Ok(self.schema())
    }

    async fn infer_stats(
        &self,
        _state: &dyn Session,
        _store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _file: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    async fn create_physical_plan(
        &self,
        _state: &dyn Session,
        config: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let config =
            FileScanConfigBuilder::from(config).with_file_compression_type(self.compression);
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        let (columns, options) = (Arc::clone(&self.columns), Arc::clone(&self.options));
        Arc::new(SniffedSource::new(schema, columns, options))
    }
}
