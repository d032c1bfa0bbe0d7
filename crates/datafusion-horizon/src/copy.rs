//! `COPY ... TO` that leaves its target alone unless it succeeds.
//!
//! When its input fails, DataFusion's sink still finishes the file it has begun, over the old
//! one. Here the same sink writes into a hidden folder beside the target's files, and they are
//! moved out of it once every row is written.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{GetExt, Result, Statistics, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{
    FileFormat, FileFormatFactory, file_type_to_format, format_as_file_type,
};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{
    FileOutputMode, FileScanConfig, FileSinkConfig, FileSource,
};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

/// The largest object that S3 copies in one request, which is how it renames.
const LARGEST_REMOTE_RENAME: u64 = 5 << 30;

/// Makes every `COPY` in `plan` a staged one.
pub(crate) fn stage_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !matches!(plan, LogicalPlan::Copy(_) | LogicalPlan::Analyze(_)) {
        return Ok(plan);
    }
    let staged = plan.transform_down(|node| match node {
        LogicalPlan::Copy(mut copy) => {
            let factory = file_type_to_format(&copy.file_type)?;
            copy.file_type = format_as_file_type(Arc::new(Staged(factory)));
            Ok(Transformed::yes(LogicalPlan::Copy(copy)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(staged?.data)
}

/// A format, or its factory, that differs only in where it writes.
#[derive(Debug)]
struct Staged<T: ?Sized + Any>(Arc<T>);

impl GetExt for Staged<dyn FileFormatFactory> {
    fn get_ext(&self) -> String {
        self.0.get_ext()
    }
}

impl FileFormatFactory for Staged<dyn FileFormatFactory> {
    fn create(
        &self,
        state: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Arc<dyn FileFormat>> {
        Ok(Arc::new(Staged(self.0.create(state, options)?)))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Staged(self.0.default()))
    }
}

#[async_trait]
impl FileFormat for Staged<dyn FileFormat> {
    fn get_ext(&self) -> String {
        self.0.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.0.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.0.compression_type()
    }

    async fn infer_schema(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.0.infer_schema(state, store, files).await
    }

    async fn infer_stats(
        &self,
        state: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        self.0.infer_stats(state, store, schema, file).await
    }

    async fn create_physical_plan(
        &self,
        state: &dyn Session,
        config: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.create_physical_plan(state, config).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.0.file_source(schema)
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        state: &dyn Session,
        mut config: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let target = &config.table_paths[0];
        let one_file = config.table_partition_cols.is_empty()
            && config.file_output_mode.single_file_output(target);
        let place = Place::of(target, one_file)?;
        config.table_paths = vec![place.sink_url.clone()];
        config.file_output_mode = FileOutputMode::from(Some(one_file));

        let plan = (self
            .0
            .create_writer_physical_plan(input, state, config, order))
        .await?;
        let Some(stock) = plan.downcast_ref::<DataSinkExec>().cloned() else {
            return plan_err!("COPY cannot stage the {} format", self.get_ext());
        };
        let (input, order) = (Arc::clone(stock.input()), stock.sort_order().clone());
        let sink = StagedSink { stock, place };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), order)))
    }
}

/// Where one `COPY` writes.
#[derive(Debug, Clone)]
struct Place {
    /// The folder that the files end up in.
    folder: Path,
    /// The hidden folder inside it that they are written to.
    staging: Path,
    /// `staging` on the local disk, if it is there.
    local_staging: Option<PathBuf>,
    /// What the stock sink is told to write.
    sink_url: ListingTableUrl,
}

impl Place {
    fn of(target: &ListingTableUrl, one_file: bool) -> Result<Self> {
        let name = format!(".horizon-{:016x}", RandomState::new().hash_one(target));
        let file = target.prefix().filename().filter(|_| one_file);
        let mut url = target.get_url().clone();
        let Ok(mut segments) = url.path_segments_mut() else {
            return plan_err!("COPY cannot write to '{target}', which has no path");
        };
        segments.pop_if_empty();
        if file.is_some() {
            segments.pop();
        }
        segments.push(&name);
        drop(segments);

        let staging = Path::from_url_path(url.path())?;
        let local_staging = (url.scheme() == "file").then(|| url.to_file_path().ok());
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.push(file.unwrap_or_default());
        }
        Ok(Self {
            folder: staging.parent().unwrap_or_default(),
            staging,
            local_staging: local_staging.flatten(),
            sink_url: ListingTableUrl::try_new(url, None)?,
        })
    }
}

#[derive(Debug)]
struct StagedSink {
    stock: DataSinkExec,
    place: Place,
}

impl DisplayAs for StagedSink {
    fn fmt_as(&self, kind: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stock.sink().fmt_as(kind, f)
    }
}

#[async_trait]
impl DataSink for StagedSink {
    fn metrics(&self) -> Option<MetricsSet> {
        self.stock.sink().metrics()
    }

    fn schema(&self) -> &SchemaRef {
        self.stock.sink().schema()
    }

    async fn write_all(
        &self,
        data: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let store = context.runtime_env().object_store(&self.place.sink_url)?;
        let staging = Staging::begin(store, self.place.clone());
        let written = async {
            let rows = self.stock.sink().write_all(data, context).await?;
            staging.publish().await?;
            Ok(rows)
        };
        let written = written.await;
        staging.end().await;
        written
    }
}

/// The staging folder of a running `COPY`. It is removed however the `COPY` ends.
struct Staging {
    store: Arc<dyn ObjectStore>,
    place: Place,
    /// The local folders above it that do not exist yet, innermost first.
    new_folders: Vec<PathBuf>,
    ended: bool,
}

impl Staging {
    fn begin(store: Arc<dyn ObjectStore>, place: Place) -> Self {
        let above = (place.local_staging.iter()).flat_map(|path| path.ancestors().skip(1));
        let new_folders = above.take_while(|folder| !folder.exists());
        Self {
            store,
            new_folders: new_folders.map(PathBuf::from).collect(),
            place,
            ended: false,
        }
    }

    /// Moves the files into place. Where there are several their names are new, so removing
    /// them undoes a move that fails part of the way.
    async fn publish(&self) -> Result<()> {
        let Place {
            folder, staging, ..
        } = &self.place;
        let files: Vec<_> = self.store.list(Some(staging)).try_collect().await?;
        let mut published = Vec::new();
        for file in &files {
            let within = file.location.prefix_match(staging).into_iter().flatten();
            let target = folder.parts().chain(within).collect();
            if let Err(error) = self.relocate(file, &target).await {
                for path in &published {
                    let _ = self.store.delete(path).await;
                }
                return Err(error);
            }
            published.push(target);
        }
        Ok(())
    }

    async fn relocate(&self, file: &ObjectMeta, target: &Path) -> Result<()> {
        if self.place.local_staging.is_some() {
            return Ok(self.store.rename(&file.location, target).await?);
        }
        if file.size <= LARGEST_REMOTE_RENAME {
            return Ok(self.store.copy(&file.location, target).await?);
        }
        let mut chunks = self.store.get(&file.location).await?.into_stream();
        let mut writer = BufWriter::new(Arc::clone(&self.store), target.clone());
        while let Some(chunk) = chunks.try_next().await? {
            writer.put(chunk).await?;
        }
        Ok(tokio::io::AsyncWriteExt::shutdown(&mut writer).await?)
    }

    async fn end(mut self) {
        if self.place.local_staging.is_none() {
            remove_objects(Arc::clone(&self.store), self.place.staging.clone()).await;
        }
        self.ended = true;
    }
}

/// What cannot be removed stays hidden, and must not mask the outcome of the `COPY`.
async fn remove_objects(store: Arc<dyn ObjectStore>, folder: Path) {
    let paths = store.list(Some(&folder)).map_ok(|file| file.location);
    let _ = store
        .delete_stream(paths.boxed())
        .try_collect::<Vec<_>>()
        .await;
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Some(staging) = &self.place.local_staging {
            let _ = std::fs::remove_dir_all(staging);
            // This removes only those that are empty.
            let _ = self.new_folders.iter().try_for_each(std::fs::remove_dir);
        } else if let (false, Ok(runtime)) = (self.ended, tokio::runtime::Handle::try_current()) {
            runtime.spawn(remove_objects(
                Arc::clone(&self.store),
                self.place.staging.clone(),
            ));
        }
    }
}
