//! What the stages of one execution share: the program, the limits, the metrics and the threads.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, Gauge, MetricBuilder, SpillMetrics,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::program::Program;

/// The most pieces of work that one stage runs ahead. More would only hold memory: the stages that
/// keep state take their pieces one at a time.
const MAX_AHEAD: usize = 4;

pub(super) type Flow<T> = BoxStream<'static, Result<T>>;

pub(super) struct Metrics {
    pub baseline: BaselineMetrics,
    pub spill: SpillMetrics,
    pub input_batches: Count,
    pub gathers: Count,
    pub keys_touched: Count,
    pub keys_visited: Count,
    pub sorted_rows: Count,
    pub state_bytes: Gauge,
}

impl Metrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let counter = |name| MetricBuilder::new(set).counter(name, partition);
        Self {
            baseline: BaselineMetrics::new(set, partition),
            spill: SpillMetrics::new(set, partition),
            input_batches: counter("input_batches"),
            gathers: counter("gathers"),
            keys_touched: counter("keys_touched"),
            keys_visited: counter("keys_visited"),
            sorted_rows: counter("sorted_rows"),
            state_bytes: MetricBuilder::new(set).gauge("peak_state_bytes", partition),
        }
    }
}

pub(super) struct Run {
    pub program: Arc<Program>,
    pub context: Arc<TaskContext>,
    pub metrics: Metrics,
    /// How many threads it may keep busy. With one it spawns nothing.
    pub workers: usize,
    /// Whether the input may never end, so that no row may wait for the next batch.
    pub live: bool,
}

impl Run {
    pub fn batch_size(&self) -> usize {
        self.context.session_config().batch_size()
    }

    pub fn memory_limit(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(bytes) => bytes,
            _ => usize::MAX,
        }
    }

    pub fn reserve(&self, what: &str, can_spill: bool) -> MemoryReservation {
        let consumer = MemoryConsumer::new(format!("HorizonWindowExec {what}"));
        consumer
            .with_can_spill(can_spill)
            .register(self.context.memory_pool())
    }

    /// Does `work`, and counts its time.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let _timer = self.metrics.baseline.elapsed_compute().timer();
        work()
    }

    /// Does `work` on another thread if there are several. Dropping the future cancels it.
    pub async fn compute<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.workers == 1 {
            tokio::task::yield_now().await;
            return self.timed(|| work(&self));
        }
        join(SpawnedTask::spawn(
            async move { self.timed(|| work(&self)) },
        ))
        .await?
    }

    /// Applies `work` to several items at once, and keeps their order.
    pub fn map<T: Send + 'static, U: Send + 'static>(
        self: &Arc<Self>,
        items: impl Stream<Item = Result<T>> + Send + 'static,
        work: impl Fn(&Self, T) -> Result<U> + Clone + Send + 'static,
    ) -> Flow<U> {
        let run = Arc::clone(self);
        let tasks = items.map(move |item| {
            let (run, work) = (Arc::clone(&run), work.clone());
            async move {
                let item = item?;
                run.compute(move |run| work(run, item)).await
            }
        });
        let mapped = tasks.buffered(self.workers.min(MAX_AHEAD)).boxed();
        if self.workers == 1 {
            mapped
        } else {
            detach(mapped)
        }
    }
}

pub(super) async fn join<T: Send + 'static>(task: SpawnedTask<T>) -> Result<T> {
    task.join_unwind().await.map_err(crate::join::task_failed)
}

/// Once polled, drives `items` in a task of its own, an item ahead. Dropping the stream stops it.
fn detach<T: Send + 'static>(mut items: Flow<T>) -> Flow<T> {
    let start = async move {
        let (sender, receiver) = mpsc::channel(1);
        let task = SpawnedTask::spawn(async move {
            while let Some(item) = items.try_next().await? {
                if sender.send(item).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        stream::try_unfold((receiver, task), |(mut receiver, task)| async move {
            match receiver.recv().await {
                Some(item) => Ok(Some((item, (receiver, task)))),
                None => join(task).await?.map(|()| None),
            }
        })
    };
    stream::once(start).flatten().boxed()
}
