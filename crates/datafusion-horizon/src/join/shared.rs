//! Computes once a right input that several joins of one query read.

use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use horizon_kernels::rows_size;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::job::Job;
use super::memory::{Buffered, Lease};
use crate::scan::{MemoryScan, Segments};

type Plan = Arc<dyn ExecutionPlan>;

/// Given to each join that reads the input. Its rows last only while one of those joins runs.
#[derive(Debug, Default)]
pub(crate) struct SharedInput(Mutex<Weak<Recording>>);

impl SharedInput {
    pub(super) fn recording(&self) -> Arc<Recording> {
        let mut current = self.0.lock();
        let recording = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&recording);
        recording
    }
}

/// A scan of the input's rows, or `None` if they did not fit and each join computes its own.
#[derive(Debug, Default)]
pub(super) struct Recording(OnceCell<Option<(Plan, Lease)>>);

impl Recording {
    /// What to read in place of `plan`.
    pub async fn replay(&self, job: &Job, plan: &Plan) -> Result<Plan> {
        let mut own = Arc::clone(plan);
        let record = async {
            let batches = Segments::new(plan, &job.context).await?.into_stream();
            match Buffered::read(batches, &job.budget, rows_size).await? {
                Buffered::Held(batches, lease) => {
                    let scan = MemoryScan::new(plan.schema(), vec![batches], Vec::new());
                    Result::<_>::Ok(Some((
                        DataSourceExec::from_data_source(scan) as Plan,
                        lease,
                    )))
                }
                Buffered::Streamed(batches) => {
                    let stream = Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches));
                    let begun = Arc::new(Begun(plan.schema(), Mutex::new(Some(stream))));
                    own = Arc::new(StreamingTableExec::try_new(
                        plan.schema(),
                        vec![begun],
                        None,
                        [],
                        false,
                        None,
                    )?);
                    Ok(None)
                }
            }
        };
        let recorded = self.0.get_or_try_init(|| record).await?;
        Ok(recorded.as_ref().map_or(own, |(scan, _)| Arc::clone(scan)))
    }
}

/// A stream that is already running, as a partition that can be executed once.
struct Begun(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl std::fmt::Debug for Begun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Begun")
    }
}

impl PartitionStream for Begun {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1
            .lock()
            .take()
            .unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(Arc::clone(&self.0))))
    }
}
