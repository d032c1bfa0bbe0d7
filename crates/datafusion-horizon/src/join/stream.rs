//! The output partitions of a join, and the one driver that they share.

use std::collections::HashSet;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::driver::drive;
use super::fuse::{FusedAggregate, PartialAggregate};
use super::job::Job;
use super::probe::Probe;
use super::queue::Queue;

/// Groups the partitions of a plan node into executions. Executing a partition for a second time
/// starts another.
#[derive(Default)]
pub(super) struct Executions(Mutex<Option<Latest>>);

struct Latest {
    started: HashSet<usize>,
    running: Weak<Running>,
    queue: Arc<Queue>,
}

impl fmt::Debug for Executions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Executions")
    }
}

impl Executions {
    pub fn join(&self, partition: usize, new_job: impl FnOnce() -> Job) -> Execution {
        let mut latest = self.0.lock();
        if let Some(latest) = latest.as_mut()
            && latest.started.insert(partition)
        {
            return Execution {
                running: latest.running.upgrade(),
                queue: Arc::clone(&latest.queue),
            };
        }
        let queue = Arc::<Queue>::default();
        let running = Arc::new(Running {
            job: Arc::new(new_job()),
            queue: Arc::clone(&queue),
            driver: OnceLock::new(),
        });
        let started = HashSet::from([partition]);
        *latest = Some(Latest {
            started,
            running: Arc::downgrade(&running),
            queue: Arc::clone(&queue),
        });
        Execution {
            running: Some(running),
            queue,
        }
    }
}

/// Lives as long as any partition's stream, and stops the driver when the last is dropped.
struct Running {
    job: Arc<Job>,
    queue: Arc<Queue>,
    driver: OnceLock<SpawnedTask<()>>,
}

impl Running {
    fn start(&self) {
        self.driver.get_or_init(|| {
            let (job, queue) = (Arc::clone(&self.job), Arc::clone(&self.queue));
            SpawnedTask::spawn(async move {
                let outcome = AssertUnwindSafe(drive(job, &queue)).catch_unwind().await;
                queue.close(
                    outcome.unwrap_or_else(|_| exec_err!("A join or one of its inputs panicked")),
                );
            })
        });
    }
}

impl Drop for Running {
    /// Any partition may take any row, so what is left belonged to the streams that were dropped.
    fn drop(&mut self) {
        self.queue.close(Ok(()));
    }
}

/// One partition's share of an execution.
pub(super) struct Execution {
    /// `None` if the other partitions finished before this one was executed.
    running: Option<Arc<Running>>,
    queue: Arc<Queue>,
}

impl Execution {
    /// The next morsel, ready to be probed. The first call of any partition starts the driver.
    pub async fn next(&self) -> Result<Option<Probe>> {
        self.running.iter().for_each(|running| running.start());
        let morsel = self.queue.receive().await?;
        self.running
            .as_ref()
            .zip(morsel)
            .map(|(running, morsel)| Probe::new(&running.job, morsel))
            .transpose()
    }

    pub fn into_stream(
        self,
        schema: SchemaRef,
        aggregate: Option<Arc<FusedAggregate>>,
        metrics: BaselineMetrics,
    ) -> SendableRecordBatchStream {
        let job = self
            .running
            .as_ref()
            .map(|running| Arc::clone(&running.job));
        let batch_size = job
            .as_ref()
            .map_or(1, |job| job.context.session_config().batch_size());
        let timer = metrics.elapsed_compute().clone();
        let batches: BoxStream<'static, Result<RecordBatch>> = match aggregate.zip(job) {
            Some((aggregate, job)) => {
                PartialAggregate::new(job, aggregate, timer).into_stream(self)
            }
            None => {
                let probes = stream::try_unfold(self, |execution| async move {
                    execution
                        .next()
                        .await
                        .map(|probe| probe.map(|probe| (probe, execution)))
                });
                let schema = Arc::clone(&schema);
                let batches = probes.map_ok(move |probe| {
                    let (schema, timer) = (Arc::clone(&schema), timer.clone());
                    stream::iter(probe.whole().split(batch_size)).map(move |block| {
                        let _timer = timer.timer();
                        probe.batch(&block, &schema)
                    })
                });
                batches.try_flatten().boxed()
            }
        };
        let batches = batches.map_ok(move |batch| batch.record_output(&metrics));
        make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
