//! The sieve as a plan node of its own, so that it can run where the right's files are.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use horizon_kernels::batch_as;
use tokio::sync::mpsc::Sender;

use super::job::Job;
use super::left;
use super::memory::Buffered;
use super::read::{self, Chunk, ROW_BITS, Sink};
use super::spec::JoinSpec;
use super::{HorizonJoinExec, describe};
use crate::scan::{Segments, scanned_files};

type Plan = Arc<dyn ExecutionPlan>;

/// Emits the rows of a file scan that a left can match, or without a left all of them.
///
/// Two columns follow the right's own, and order the rows as input order does: the file's rank
/// with the first byte of the row group, and then the row. They mean the same in a process whose
/// scan has only some of the files. The output has one partition, which reads on all cores.
#[derive(Debug, Clone)]
pub struct HorizonSieveExec {
    /// The left if there is one, and then the right.
    inputs: Vec<Plan>,
    spec: Arc<JoinSpec>,
    files: Arc<[String]>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl HorizonSieveExec {
    pub(super) const ORDINAL_COLUMNS: usize = 2;

    /// The sieve of right `table` of `join`, by `left` or by nothing. It is `None` unless that
    /// input is a file scan under filters and projections.
    pub fn for_join(join: &HorizonJoinExec, table: usize, left: Option<Plan>) -> Option<Self> {
        let right = Arc::clone(&join.rights()[table]);
        let files = scanned_files(&right)?;
        let rights = vec![join.spec().rights[table].clone()];
        Some(Self::new(
            left,
            right,
            JoinSpec {
                rights,
                output: Vec::new(),
                ..join.spec().clone()
            },
            files,
        ))
    }

    /// Rebuilds a node from its parts. `spec` has one right, and `files` are the sorted paths of
    /// the whole table.
    pub fn new(left: Option<Plan>, right: Plan, spec: JoinSpec, files: Vec<String>) -> Self {
        let ordinals = ["__horizon_segment", "__horizon_row"];
        let ordinals = ordinals.map(|name| Arc::new(Field::new(name, DataType::UInt64, false)));
        let fields: Vec<_> = right
            .schema()
            .fields()
            .iter()
            .cloned()
            .chain(ordinals)
            .collect();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields))),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            inputs: left.into_iter().chain([right]).collect(),
            spec: Arc::new(spec),
            files: files.into(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The left input, if it sieves.
    pub fn left(&self) -> Option<&Plan> {
        self.inputs.iter().rev().nth(1)
    }

    /// The right input.
    pub fn right(&self) -> &Plan {
        &self.inputs[self.inputs.len() - 1]
    }

    /// The join that it sieves for, with this right alone.
    pub fn spec(&self) -> &JoinSpec {
        &self.spec
    }

    /// The sorted paths of all the table's files.
    pub fn files(&self) -> &[String] {
        &self.files
    }

    fn job(&self, context: Arc<TaskContext>) -> Job {
        let rights = [Arc::clone(self.right())];
        // Without a left nothing is matched, so the right stands in for it.
        let spec = match self.left() {
            Some(_) => Arc::clone(&self.spec),
            None => Arc::new(JoinSpec {
                left_time: self.spec.rights[0].time,
                ..self.spec().clone()
            }),
        };
        Job::new(spec, &self.inputs[0], &rights, context, &self.metrics)
    }
}

struct Survivors {
    schema: SchemaRef,
    batch_size: usize,
    /// Each segment's first ordinal column.
    places: Vec<u64>,
    output: Sender<Result<RecordBatch>>,
}

fn segment_places(segments: &Segments, files: &[String]) -> Result<Vec<u64>> {
    let places = (0..segments.len()).map(|segment| {
        let (path, start) = segments.summary(segment).file.as_ref()?;
        let rank = files
            .binary_search_by(|file| file.as_str().cmp(path.as_ref()))
            .ok()?;
        Some((rank as u64) << ROW_BITS | start)
    });
    let places = places.collect::<Option<_>>();
    places.ok_or_else(|| {
        exec_datafusion_err!("A sieve's input is not a scan of the files that it was planned for")
    })
}

impl Sink for Survivors {
    async fn push(&self, chunk: Chunk) -> Result<()> {
        let (batch, first) = (chunk.batch(), chunk.ordinal % (1 << ROW_BITS));
        let rows = batch.num_rows();
        let ordinals = [
            UInt64Array::from_value(self.places[(chunk.ordinal >> ROW_BITS) as usize], rows),
            UInt64Array::from_iter_values(first..first + rows as u64),
        ];
        let ordinals = ordinals.map(|column| Arc::new(column) as ArrayRef);
        let columns: Vec<_> = batch.columns().iter().cloned().chain(ordinals).collect();
        let batch = batch_as(&self.schema, &columns, rows)?;
        for start in (0..rows).step_by(self.batch_size) {
            // If the receiver is gone, this task is being aborted.
            drop(
                self.output
                    .send(Ok(batch.slice(start, self.batch_size.min(rows - start))))
                    .await,
            );
        }
        Ok(())
    }
}

impl DisplayAs for HorizonSieveExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = match self.left() {
            Some(left) => describe::join(&self.spec, left, std::slice::from_ref(self.right())),
            None => vec!["keeps=all".to_owned()],
        };
        parts.push(format!("files={}", self.files.len()));
        describe::write(f, format, self.name(), &parts)
    }
}

impl ExecutionPlan for HorizonSieveExec {
    fn name(&self) -> &str {
        "HorizonSieveExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            inputs,
            metrics: ExecutionPlanMetricsSet::new(),
            ..self.as_ref().clone()
        }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, files, sieves) = (
            self.schema(),
            Arc::clone(&self.files),
            self.left().is_some(),
        );
        let batch_size = context.session_config().batch_size();
        let job = Arc::new(self.job(context));
        let mut builder = RecordBatchReceiverStream::builder(self.schema(), job.threads());
        let output = builder.tx();
        builder.spawn(async move {
            let left = if sieves {
                Some(left::read(&job).await?)
            } else {
                None
            };
            let left = match &left {
                Some(Buffered::Held(batches, _)) => Some(&batches[..]),
                // Keeping every row is slower, and still right.
                Some(Buffered::Streamed(_)) | None => None,
            };
            let segments = read::segments(&job, 0).await?;
            let survivors = Survivors {
                schema,
                batch_size,
                places: segment_places(&segments, &files)?,
                output,
            };
            read::read_right(&job, 0, segments, left, Arc::new(survivors))
                .await
                .map(drop)
        });
        Ok(builder.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
