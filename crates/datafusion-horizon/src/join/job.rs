//! What every stage of one execution of a join shares.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use horizon_kernels::{Clock, KeyEncoder, RightLayout, Workers};
use tokio::task::JoinError;

use super::memory::Budget;
use super::metrics::JoinMetrics;
use super::shared::Recording;
use super::spec::{JoinSpec, OutputColumn};
use crate::HorizonOptions;

/// Work on fewer rows than this takes a few milliseconds, so it runs inside a poll.
const MAX_INLINE_ROWS: usize = 1 << 17;

pub(crate) fn task_failed(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

pub(super) struct Job {
    pub spec: Arc<JoinSpec>,
    pub left: Arc<dyn ExecutionPlan>,
    pub rights: Vec<Right>,
    pub context: Arc<TaskContext>,
    pub options: HorizonOptions,
    pub metrics: JoinMetrics,
    pub budget: Budget,
}

pub(super) struct Right {
    pub plan: Arc<dyn ExecutionPlan>,
    pub schema: SchemaRef,
    pub clock: Clock,
    pub layout: RightLayout,
    /// The columns that reach the output.
    pub gathered: Vec<usize>,
    pub recording: Option<Arc<Recording>>,
}

impl Right {
    pub fn new_encoder(&self) -> Result<KeyEncoder> {
        let types = self
            .layout
            .keys
            .iter()
            .map(|&key| self.schema.field(key).data_type().clone());
        Ok(KeyEncoder::new(&types.collect::<Vec<_>>())?)
    }
}

impl Job {
    pub fn new(
        spec: Arc<JoinSpec>,
        left: &Arc<dyn ExecutionPlan>,
        rights: &[Arc<dyn ExecutionPlan>],
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Self {
        let left_schema = left.schema();
        let rights = rights
            .iter()
            .zip(&spec.rights)
            .enumerate()
            .map(|(index, (plan, right))| {
                let schema = plan.schema();
                let clock = Clock::new(
                    left_schema.field(spec.left_time).data_type(),
                    schema.field(right.time).data_type(),
                    Arc::clone(&spec.offsets),
                    right.comparison,
                    right.tolerance,
                );
                let keys = right.keys.iter().map(|key| key.right).collect();
                let layout = RightLayout {
                    time: right.time,
                    keys,
                    tiebreak: right.tiebreak.clone(),
                };
                let gathered = spec.output.iter().filter_map(|output| match *output {
                    OutputColumn::Right { table, column } if table == index => Some(column),
                    _ => None,
                });
                Right {
                    plan: Arc::clone(plan),
                    schema,
                    clock,
                    layout,
                    gathered: gathered.collect(),
                    recording: None,
                }
            });
        let metrics = JoinMetrics::new(metrics);
        Self {
            rights: rights.collect(),
            left: Arc::clone(left),
            options: HorizonOptions::of(context.session_config().options()),
            budget: Budget::new(&context, metrics.peak_memory.clone()),
            spec,
            context,
            metrics,
        }
    }

    pub fn threads(&self) -> usize {
        self.context.session_config().target_partitions()
    }

    /// Runs work on `rows` rows. Long work runs off the runtime's threads, so that no poll is
    /// long, and is cancelled if this future is dropped.
    pub async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        rows: usize,
        work: impl FnOnce(&Self, &Workers) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        struct CancelOnDrop(Workers);
        impl Drop for CancelOnDrop {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        if rows < MAX_INLINE_ROWS {
            return work(self, &Workers::new(1));
        }
        let (job, workers) = (Arc::clone(self), Workers::new(self.threads()));
        let _guard = CancelOnDrop(workers.clone());
        let task = SpawnedTask::spawn_blocking(move || work(&job, &workers));
        task.join_unwind().await.map_err(task_failed)?
    }
}
