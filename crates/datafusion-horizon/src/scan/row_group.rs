//! Reads any rows and columns of one Parquet row group: directly from its pages where they allow
//! it, and otherwise through the stock scan.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileGroup;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::source::DataSource;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::physical_expr::projection::ProjectionExprs;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use horizon_kernels::{batch_like, concat_rows, copy_rows};
use horizon_pages::{ColumnReader, Rows};

use super::parquet::ParquetScan;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One row group of one file.
pub(super) struct RowGroup {
    pub scan: Arc<ParquetScan>,
    pub file: Arc<PartitionedFile>,
    pub index: usize,
    /// The number of row groups in the file.
    pub count: usize,
    pub rows: usize,
    /// The file's schema with dictionary keys, if this row group stores them so.
    pub dictionary_schema: Option<SchemaRef>,
    pub has_page_index: bool,
    /// For each column of the scan that can be read directly, its chunk and the type to give.
    pub direct: Vec<Option<(ColumnChunkMetaData, DataType)>>,
}

/// Some rows and columns of a row group.
#[derive(Clone)]
pub(crate) struct Part {
    group: Arc<RowGroup>,
    rows: Range<usize>,
    /// `None` for all.
    columns: Option<Arc<[usize]>>,
}

impl Part {
    pub(super) fn new(
        group: &Arc<RowGroup>,
        rows: Option<Range<usize>>,
        columns: Option<&[usize]>,
    ) -> Self {
        Self {
            group: Arc::clone(group),
            rows: rows.unwrap_or(0..group.rows),
            columns: columns.map(Arc::from),
        }
    }

    fn columns(&self) -> Vec<usize> {
        let all = || (0..self.group.direct.len()).collect();
        self.columns.as_deref().map_or_else(all, Vec::from)
    }

    /// A direct read fetches whole chunks, so a small part is left to the stock scan, which fetches
    /// by the page index.
    fn direct_columns(&self) -> Option<Vec<&(ColumnChunkMetaData, DataType)>> {
        let columns = self.columns().into_iter();
        let direct: Option<Vec<_>> = columns.map(|at| self.group.direct[at].as_ref()).collect();
        direct.filter(|direct| !direct.is_empty() && self.rows.len() * 2 >= self.group.rows)
    }

    /// Whether picking rows should cost nothing for those between them.
    pub fn is_direct(&self) -> bool {
        self.direct_columns().is_some()
    }

    async fn open_direct(&self) -> Result<Option<DirectReader>> {
        let Some(columns) = self.direct_columns() else {
            return Ok(None);
        };
        let RowGroup { scan, file, .. } = &*self.group;
        let ranges = columns.iter().map(|(chunk, _)| chunk.byte_range());
        let ranges = ranges.map(|(start, len)| start..start + len).collect();
        let chunks = scan.fetch(file, ranges).await?;
        let readers = (chunks.into_iter().zip(columns))
            .map(|(bytes, (chunk, data_type))| ColumnReader::new(bytes, chunk, data_type))
            .collect::<Result<Option<_>, _>>()
            .map_err(|error| unreadable(file, error))?;
        let schema = Arc::new(scan.schema.project(&self.columns())?);
        Ok(readers.map(|columns| DirectReader {
            group: Arc::clone(&self.group),
            schema,
            columns,
        }))
    }

    fn open_stock(&self, rows: Rows<'_>, batch_rows: usize) -> Result<Batches> {
        let group = &*self.group;
        let mut access = ParquetAccessPlan::new_none(group.count);
        access.scan(group.index);
        if rows.count() < group.rows {
            let runs = rows.runs().into_iter();
            let selection = RowSelection::from_consecutive_ranges(runs, group.rows);
            access.scan_selection(group.index, selection);
        }
        let mut file = group.file.as_ref().clone().with_extension(access);
        file.arrow_schema.clone_from(&group.dictionary_schema);
        let mut config = group.scan.config(file.arrow_schema.is_some());
        if let Some(columns) = &self.columns {
            let projection = ProjectionExprs::from_indices(columns, &group.scan.schema);
            let projected = config.file_source.try_pushdown_projection(&projection)?;
            config.file_source = projected.unwrap_or(config.file_source);
        }
        config.file_groups = vec![FileGroup::new(vec![file])];
        config.batch_size = Some(batch_rows);
        Ok(config.open(0, Arc::clone(&group.scan.context))?.boxed())
    }

    /// Every row, in batches of at most `batch_rows`.
    pub fn into_stream(self, batch_rows: usize) -> Batches {
        let open = async move {
            let rows = self.rows.clone();
            let Some(mut reader) = self.open_direct().await? else {
                return self.open_stock(Rows::Run(rows), batch_rows);
            };
            let batches = rows.clone().step_by(batch_rows).map(move |start| {
                let batch = reader.read(Rows::Run(start..rows.end.min(start + batch_rows)))?;
                self.group.scan.output_rows.add(batch.num_rows());
                Ok(batch)
            });
            Ok(stream::iter(batches).boxed())
        };
        stream::once(open).try_flatten().boxed()
    }
}

/// Reads chosen rows of a part, in order. It fetches nothing until it is first asked.
pub(crate) struct Picker {
    part: Part,
    direct: Option<Option<DirectReader>>,
}

impl Picker {
    pub fn new(part: Part) -> Self {
        Self { part, direct: None }
    }

    /// A batch for each list of rows. They ascend from each list to the next, and from call to call.
    pub async fn pick(&mut self, lists: &[Vec<u32>]) -> Result<Vec<RecordBatch>> {
        if self.direct.is_none() {
            self.direct = Some(self.part.open_direct().await?);
        }
        if let Some(Some(reader)) = &mut self.direct {
            return lists
                .iter()
                .map(|rows| reader.read(Rows::Picked(rows)))
                .collect();
        }
        let rows = lists.concat();
        let batches = self.part.open_stock(Rows::Picked(&rows), rows.len())?;
        let batches: Vec<_> = batches.try_collect().await?;
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != rows.len() {
            return exec_err!(
                "A Parquet file changed while a join was reading it. Run the query again"
            );
        }
        let (all, mut end) = (concat_rows(&batches)?, 0);
        let of_list = |rows: &Vec<u32>| {
            end += rows.len() as u32;
            let rows = UInt32Array::from_iter_values(end - rows.len() as u32..end);
            // A copy, since decoded strings keep their whole pages alive.
            Ok(copy_rows(&all, &rows)?)
        };
        lists.iter().map(of_list).collect()
    }
}

struct DirectReader {
    group: Arc<RowGroup>,
    schema: SchemaRef,
    columns: Vec<ColumnReader>,
}

impl DirectReader {
    fn read(&mut self, rows: Rows<'_>) -> Result<RecordBatch> {
        let columns = (self.columns.iter_mut())
            .map(|column| column.read(rows.clone()))
            .collect::<Result<_, _>>()
            .map_err(|error| unreadable(&self.group.file, error))?;
        Ok(batch_like(&self.schema, columns, rows.count())?)
    }
}

fn unreadable(file: &PartitionedFile, error: ParquetError) -> DataFusionError {
    DataFusionError::from(error).context(format!(
        "The Parquet file {} is damaged, or changed while it was read. Write it again",
        file.path()
    ))
}
