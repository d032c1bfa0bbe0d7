//! A plan as pieces whose concatenation is its input order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSource;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, StreamExt, TryStreamExt};
use horizon_kernels::ticks;
use object_store::path::Path;

use super::MemoryScan;
use super::chain::{Chain, Step, apply_steps, source_column};
use super::parquet::ParquetScan;
use super::row_group::{Part, RowGroup};
use crate::HorizonOptions;

/// A decoded batch of this size is still in the processor's cache when it is used.
const DECODED_BATCH_BYTES: usize = 8 << 20;
const RANGE_BYTES: i64 = 8 << 20;
/// Batches being read are not reserved, so all threads' together take at most this part of a limit.
const PARTS_OF_LIMIT: usize = 32;

/// The columns that a reader will search by.
#[derive(Debug, Default)]
pub(crate) struct Interest {
    /// Its range is looked up for each segment.
    pub time: Option<usize>,
    /// So are theirs, and they may arrive as dictionaries whatever the plan's schema says.
    pub keys: Vec<usize>,
}

/// What is known of a segment without reading it.
#[derive(Debug, Default)]
pub(crate) struct Summary {
    /// Its rows before any filter.
    pub rows: Option<usize>,
    /// Inclusive bounds on its times.
    pub times: Option<(i64, i64)>,
    /// Inclusive bounds on each key, as one value each.
    pub keys: Vec<Option<(ArrayRef, ArrayRef)>>,
    /// Its file and its first byte there.
    pub file: Option<(Path, u64)>,
    /// Whether its times are known to ascend.
    pub time_ordered: bool,
}

/// Rows of a segment that can be read without the rest.
#[derive(Debug)]
pub(crate) struct Page {
    pub rows: Range<usize>,
    pub times: Option<(i64, i64)>,
}

enum Source {
    Batches(Vec<RecordBatch>),
    /// It has the scan's configuration, without its files.
    File(Arc<FileScanConfig>, Box<PartitionedFile>),
    RowGroup(Arc<RowGroup>),
    Partition(Arc<dyn ExecutionPlan>, usize),
}

struct Segment {
    source: Source,
    steps: Arc<[Step]>,
    summary: Summary,
}

/// Runs of a memory table, row groups or byte ranges of files, or else a plan's partitions.
pub(crate) struct Segments {
    pub(super) schema: SchemaRef,
    pub(super) context: Arc<TaskContext>,
    segments: Vec<Segment>,
    batch_rows: usize,
}

impl Segments {
    pub async fn new(plan: &Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Result<Self> {
        Self::with_interest(plan, context, &Interest::default()).await
    }

    pub async fn with_interest(
        plan: &Arc<dyn ExecutionPlan>,
        context: &Arc<TaskContext>,
        interest: &Interest,
    ) -> Result<Self> {
        let schema = plan.schema();
        let batch_rows = batch_rows(&schema, context, usize::MAX);
        let mut segments = Vec::new();
        for chain in Chain::branches(plan) {
            let sources = if let Some(scan) = chain.source::<MemoryScan>() {
                let time = interest
                    .time
                    .and_then(|time| source_column(&chain.steps, time));
                memory_sources(
                    scan,
                    time.filter(|_| time == scan.checked_time()),
                    batch_rows,
                )?
            } else if let Some(config) = chain.source::<FileScanConfig>() {
                file_sources(config, &chain.steps, interest, context).await?
            } else {
                let partitions = 0..chain.base.output_partitioning().partition_count();
                let source = |index| Source::Partition(Arc::clone(&chain.base), index);
                partitions
                    .map(|index| (source(index), Summary::default()))
                    .collect()
            };
            let steps: Arc<[Step]> = chain.steps.into();
            let segment = |(source, summary)| Segment {
                source,
                steps: Arc::clone(&steps),
                summary,
            };
            segments.extend(sources.into_iter().map(segment));
        }
        Ok(Self {
            schema,
            context: Arc::clone(context),
            segments,
            batch_rows,
        })
    }

    pub fn len(&self) -> usize {
        self.segments.len()
    }

    pub fn summary(&self, segment: usize) -> &Summary {
        &self.segments[segment].summary
    }

    /// The rows before any filter, if they are known.
    pub fn rows(&self) -> Option<usize> {
        self.segments
            .iter()
            .map(|segment| segment.summary.rows)
            .sum()
    }

    /// The most rows in a batch that a memory table or a file gives.
    pub fn batch_rows(&self) -> usize {
        self.batch_rows
    }

    /// How many batches a segment should decode ahead of its reader: about all that it has.
    pub(super) fn read_ahead(&self, segment: usize) -> usize {
        match self.segments[segment].source {
            Source::File(..) => 32,
            _ => 4,
        }
    }

    /// Whether some segments are partitions of another operator. Those may feed one another, so
    /// they are read all at once.
    pub fn has_partitions(&self) -> bool {
        self.segments
            .iter()
            .any(|segment| matches!(segment.source, Source::Partition(..)))
    }

    /// How many segments to read at once.
    pub fn parallelism(&self) -> usize {
        match self.has_partitions() {
            true => self.len(),
            false => self
                .context
                .session_config()
                .target_partitions()
                .min(self.len()),
        }
    }

    /// The row ranges that a segment can be read by, with their time ranges, if it has any.
    pub async fn pages(&self, segment: usize) -> Result<Option<Vec<Page>>> {
        match &self.segments[segment].source {
            Source::RowGroup(group) => group.pages().await,
            _ => Ok(None),
        }
    }

    /// Some columns of a segment, or of a run of its [`Self::pages`], if its rows can be addressed.
    pub fn part(
        &self,
        segment: usize,
        rows: Option<Range<usize>>,
        columns: &[usize],
    ) -> Option<Part> {
        match &self.segments[segment] {
            Segment {
                source: Source::RowGroup(group),
                steps,
                ..
            } if steps.is_empty() && !group.scan.has_filter() => {
                Some(Part::new(group, rows, Some(columns)))
            }
            _ => None,
        }
    }

    /// Opens a segment, or a run of its [`Self::pages`].
    pub fn open(
        &self,
        segment: usize,
        rows: Option<Range<usize>>,
    ) -> Result<SendableRecordBatchStream> {
        let Segment { source, steps, .. } = &self.segments[segment];
        let context = Arc::clone(&self.context);
        let batches = match source {
            Source::Batches(batches) => stream::iter(batches.clone()).map(Ok).boxed(),
            Source::File(config, file) => {
                let file_groups = vec![FileGroup::new(vec![file.as_ref().clone()])];
                let mut config = config.as_ref().clone();
                config.file_groups = file_groups;
                config.open(0, context)?.boxed()
            }
            Source::RowGroup(group) => {
                let batch_rows = batch_rows(&group.scan.schema, &context, DECODED_BATCH_BYTES);
                Part::new(group, rows, None).into_stream(batch_rows)
            }
            Source::Partition(plan, partition) => plan.execute(*partition, context)?.boxed(),
        };
        let steps = Arc::clone(steps);
        let batches = batches.map(move |batch| apply_steps(&steps, batch?));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))))
    }
}

fn batch_rows(schema: &Schema, context: &TaskContext, max_bytes: usize) -> usize {
    const STRING_BYTES: usize = 16;
    let config = context.session_config();
    let widths = schema
        .fields()
        .iter()
        .map(|f| f.data_type().primitive_width().unwrap_or(STRING_BYTES));
    let bytes = match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => {
            max_bytes.min(limit / PARTS_OF_LIMIT / config.target_partitions())
        }
        _ => max_bytes,
    };
    let frame_rows = HorizonOptions::of(config.options()).frame_rows;
    (bytes / widths.sum::<usize>().max(1))
        .min(frame_rows)
        .clamp(1, i32::MAX as usize)
}

fn memory_sources(
    scan: &MemoryScan,
    time: Option<usize>,
    rows: usize,
) -> Result<Vec<(Source, Summary)>> {
    let sources = scan.runs(rows).into_iter().map(|run| {
        let time_at = |batch: &RecordBatch, time: usize, row| -> Result<i64> {
            Ok(ticks(&batch.column(time).slice(row, 1))?.value(0))
        };
        let (first, last) = (&run[0], &run[run.len() - 1]);
        let times = match time {
            Some(time) => Some((
                time_at(first, time, 0)?,
                time_at(last, time, last.num_rows() - 1)?,
            )),
            None => None,
        };
        let rows = Some(run.iter().map(RecordBatch::num_rows).sum());
        let summary = Summary {
            rows,
            times,
            time_ordered: time.is_some(),
            ..Summary::default()
        };
        Ok((Source::Batches(run), summary))
    });
    sources.collect()
}

/// Cuts a byte range into short ones, so that reading in order still keeps every core busy. A file
/// that DataFusion has not split may be one that cannot be.
fn split_range(file: PartitionedFile) -> Vec<PartitionedFile> {
    let Some(FileRange { start, end }) = file.range else {
        return vec![file];
    };
    let starts = (start..end).step_by(RANGE_BYTES as usize);
    starts
        .map(|start| file.clone().with_range(start, end.min(start + RANGE_BYTES)))
        .collect()
}

async fn file_sources(
    config: &FileScanConfig,
    steps: &[Step],
    interest: &Interest,
    context: &Arc<TaskContext>,
) -> Result<Vec<(Source, Summary)>> {
    let mut template = config.clone();
    let groups = std::mem::take(&mut template.file_groups);
    let mut files: Vec<_> = groups.into_iter().flat_map(FileGroup::into_inner).collect();
    files.sort_by(|a, b| (a.path().as_ref(), a.range()).cmp(&(b.path().as_ref(), b.range())));
    template.output_partitioning = None;
    let template = Arc::new(template);

    let Some(parquet) = ParquetScan::new(&template, &files, steps, interest, context)? else {
        let sources = files.into_iter().flat_map(split_range).map(|file| {
            let summary = Summary {
                file: Some((file.path().clone(), file.range().0)),
                ..Summary::default()
            };
            (Source::File(Arc::clone(&template), Box::new(file)), summary)
        });
        return Ok(sources.collect());
    };
    let concurrency = context
        .session_config()
        .options()
        .execution
        .meta_fetch_concurrency;
    let footers = stream::iter(files).map(|file| Arc::clone(&parquet).row_groups(file));
    let groups: Vec<_> = footers.buffered(concurrency.into()).try_concat().await?;
    let source = |(group, summary)| (Source::RowGroup(Arc::new(group)), summary);
    Ok(groups.into_iter().map(source).collect())
}
