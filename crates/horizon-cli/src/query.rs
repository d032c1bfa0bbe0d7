//! Runs a query in the background of a thread that stays free to notice an interrupt.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::DataFrame;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryStreamExt};
use tokio::sync::mpsc;

use crate::{Progress, Session};

/// The longest that [`wait`] goes without calling its `check`.
const TICK: Duration = Duration::from_millis(50);

/// Batches that a query may run ahead of its reader.
const READ_AHEAD: usize = 4;

/// Blocks until `work` is done, calling `check` meanwhile. An error from `check` cancels it.
pub fn wait<T, E>(
    work: impl Future<Output = T>,
    mut check: impl FnMut() -> Result<(), E>,
) -> Result<T, E> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut work = pin!(work);
    let mut checked = Instant::now();
    loop {
        if let Poll::Ready(done) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(done);
        }
        std::thread::park_timeout(TICK);
        if checked.elapsed() >= TICK {
            check()?;
            checked = Instant::now();
        }
    }
}

/// A running query. Dropping it stops the query.
pub struct Query {
    plan: Arc<dyn ExecutionPlan>,
    batches: mpsc::Receiver<RecordBatch>,
    outcome: BoxFuture<'static, Result<()>>,
    started: Instant,
    checked: Instant,
}

impl Query {
    /// Plans `frame` and starts it. `check` is as for [`wait`].
    pub fn start<E>(
        session: &Session,
        frame: DataFrame,
        check: impl FnMut() -> Result<(), E>,
    ) -> Result<Result<Self>, E> {
        let planning = session.spawn(async move {
            let plan = frame.create_physical_plan().await?;
            Ok((plan, Arc::new(frame.task_ctx())))
        });
        Ok(wait(planning, check)?.map(|(plan, task)| Self::execute(session, plan, task)))
    }

    /// Starts a physical plan.
    pub fn execute(
        session: &Session,
        plan: Arc<dyn ExecutionPlan>,
        task: Arc<TaskContext>,
    ) -> Self {
        let (sender, batches) = mpsc::channel(READ_AHEAD);
        let running = Arc::clone(&plan);
        let outcome = session.spawn(async move {
            let mut stream = execute_stream(running, task)?;
            while let Some(batch) = stream.try_next().await? {
                if sender.send(batch).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        Self {
            plan,
            batches,
            outcome: outcome.boxed(),
            started: Instant::now(),
            checked: Instant::now(),
        }
    }

    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Blocks for the next batch, or `None` at the end. `check` is as for [`wait`].
    pub fn next_batch<E>(
        &mut self,
        mut check: impl FnMut(Progress<'_>) -> Result<(), E>,
    ) -> Result<Result<Option<RecordBatch>>, E> {
        let mut check = || check(Progress::new(self.plan.as_ref(), self.started.elapsed()));
        // A query whose batches come faster than the tick never waits long enough to be checked.
        if self.checked.elapsed() >= TICK {
            check()?;
            self.checked = Instant::now();
        }
        let next = async {
            if let Some(batch) = self.batches.recv().await {
                return Ok(Some(batch));
            }
            std::mem::replace(&mut self.outcome, future::ok(()).boxed()).await?;
            Ok(None)
        };
        wait(next, check)
    }
}
