//! A small left, evaluated once on the coordinator.
//!
//! The join and every sieve must see the same rows, also under `LIMIT` or `random()`, and a worker
//! may be unable to read the left at all. So its rows travel inside the plan.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion_horizon::{HorizonJoinExec, HorizonOptions};
use futures::TryStreamExt;
use horizon_kernels::rows_size;

use crate::plan::{Plan, estimated_rows, file_bytes};

/// The width of a number or a time. The estimate only has to rule out a left far too large.
const BYTES_PER_VALUE: usize = 8;

/// The rows of `left`, or `None` unless they are within `horizon.broadcast_bytes`.
pub(super) async fn hold(left: &Plan, state: &SessionState) -> Result<Option<Held>> {
    let most = HorizonOptions::of(state.config_options()).broadcast_bytes;
    if estimated_bytes(left).is_none_or(|bytes| bytes > most) {
        return Ok(None);
    }
    // A copy runs, so that the left can run again if the estimate proves wrong.
    let copy = Box::pin(super::distribute(
        reset_plan_states(Arc::clone(left))?,
        state,
    ))
    .await?;
    let mut stream = execute_stream(copy, state.task_ctx())?;
    // Coalescing also drops the string data that filtered batches share with their scan.
    let mut rows = BatchCoalescer::new(left.schema(), state.config().batch_size());
    let mut bytes = 0;
    while let Some(batch) = stream.try_next().await? {
        bytes += rows_size(&batch);
        if bytes > most {
            return Ok(None);
        }
        rows.push_batch(batch)?;
    }
    rows.finish_buffered_batch()?;
    let batches: Vec<_> = std::iter::from_fn(|| rows.next_completed_batch()).collect();
    Ok(Some(Held {
        rows: batches.iter().map(RecordBatch::num_rows).sum(),
        scan: MemorySourceConfig::try_new_exec(&[batches], left.schema(), None)?,
    }))
}

pub(super) struct Held {
    pub scan: Plan,
    pub rows: usize,
}

fn estimated_bytes(plan: &Plan) -> Option<usize> {
    let row_bytes = BYTES_PER_VALUE * plan.schema().fields().len();
    let counted = estimated_rows(plan).map(|rows| rows.saturating_mul(row_bytes));
    counted.or_else(|| match plan.children()[..] {
        [] => file_bytes(plan),
        // A join's rows are its left's.
        [left, ..] if plan.is::<HorizonJoinExec>() => estimated_bytes(left),
        ref inputs => inputs.iter().try_fold(0, |sum: usize, input| {
            Some(sum.saturating_add(estimated_bytes(input)?))
        }),
    })
}
