//! Scans sniffed CSV files as one of DataFusion's file sources.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::file_format::csv::CsvDecoder;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource,
};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{PhysicalExpr, apply_expression_roots};
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use datafusion_datasource::decoder::{DecoderDeserializer, deserialize_stream};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future};
use object_store::ObjectStore;

use super::blanks::BlankLines;
use super::layout::Layout;
use super::rows::{Rows, unreadable};
use super::{Columns, CsvOptions};
use crate::files::listing::{read, sample};

#[derive(Clone)]
pub struct SniffedSource {
    schema: TableSchema,
    columns: Columns,
    options: Arc<CsvOptions>,
    projection: SplitProjection,
    batch_size: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl SniffedSource {
    pub fn new(schema: TableSchema, columns: Columns, options: Arc<CsvOptions>) -> Self {
        Self {
            projection: SplitProjection::unprojected(&schema),
            schema,
            columns,
            options,
            batch_size: 8192,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl FileSource for SniffedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        _partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let file_schema = self.schema.file_schema();
        let opener = Opener {
            source: self.clone(),
            store,
            schema: Arc::new(file_schema.project(&self.projection.file_indices)?),
            compression: config.file_compression_type,
        };
        ProjectionOpener::try_new(self.projection.clone(), Arc::new(opener), file_schema)
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self {
            batch_size,
            ..self.clone()
        })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        let merged = self.projection.source.try_merge(projection)?;
        Ok(Some(Arc::new(Self {
            projection: SplitProjection::new(self.schema.file_schema(), &merged),
            ..self.clone()
        })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "csv"
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), f)
    }
}

#[derive(Clone)]
struct Opener {
    source: SniffedSource,
    store: Arc<dyn ObjectStore>,
    schema: SchemaRef,
    compression: FileCompressionType,
}

impl Opener {
    /// The lines of data that belong to `piece`.
    async fn data(
        &self,
        piece: &PartitionedFile,
        layout: &Layout,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let file = &piece.object_meta;
        let (start, end) = piece.range();
        if layout.splittable && !self.compression.is_compressed() {
            let (store, path) = (Arc::clone(&self.store), file.location.clone());
            let start = start.max(layout.data_start as u64);
            let lines = AlignedBoundaryStream::new(store, path, start, end, file.size, b'\n');
            return Ok(lines.await?.map_err(DataFusionError::from).boxed());
        }
        // The first piece of a file that cannot be split reads all of it.
        if start > 0 {
            return Ok(futures::stream::empty().boxed());
        }
        let mut unwanted = layout.data_start;
        let bytes = read(&self.store, file, self.compression).await?;
        let data = bytes.try_filter_map(move |chunk| {
            let skipped = unwanted.min(chunk.len());
            unwanted -= skipped;
            future::ok((skipped < chunk.len()).then(|| chunk.slice(skipped..)))
        });
        Ok(data.boxed())
    }
}

impl FileOpener for Opener {
    fn open(&self, piece: PartitionedFile) -> Result<FileOpenFuture> {
        let opener = self.clone();
        let opening = async move {
            let (file, source) = (&piece.object_meta, &opener.source);
            let text = sample(&opener.store, file, opener.compression).await?;
            let layout =
                Layout::sniff(&text, &source.options).map_err(|cause| unreadable(file, cause))?;
            let mut blanks = BlankLines::new(layout.delimiter);
            let data = (opener.data(&piece, &layout).await?)
                .map_ok(move |chunk| blanks.strip(chunk))
                .try_filter(|chunk| future::ready(!chunk.is_empty()));

            let decoder = (layout.reader().with_batch_size(source.batch_size)).build_decoder();
            let decoder = DecoderDeserializer::new(CsvDecoder::new(decoder));
            let from_start = piece.range().0 == 0;
            let schema = Arc::clone(&opener.schema);
            let mut rows = Rows::new(file.clone(), &layout, &source.columns, schema, from_start)?;
            let batches = deserialize_stream(data.fuse(), decoder);
            Ok(batches.map(move |text| rows.typed(text)).boxed())
        };
        Ok(opening.boxed())
    }
}
