//! Unbounded inputs: what a join needs of them, and the feed that checks their declared order.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, max};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, StreamExt};
use horizon_kernels::{first_descent, ticks};

use super::feed::{Arrival, Feed, ordinal_schema, with_ordinals};
use super::job::Job;
use super::read::ROW_BITS;
use super::spec::JoinSpec;
use crate::scan::Segments;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn is_live(plan: &Plan) -> bool {
    plan.boundedness().is_unbounded()
}

/// The ascending order that an unbounded input declares for its time column.
pub(super) fn declared_order(plan: &Plan, time: usize) -> Option<PhysicalSortExpr> {
    let column = Arc::new(Column::new(plan.schema().field(time).name(), time));
    let orders = [false, true].map(|nulls_first| {
        PhysicalSortExpr::new(
            Arc::clone(&column) as _,
            SortOptions {
                descending: false,
                nulls_first,
            },
        )
    });
    let declared = |order: &PhysicalSortExpr| {
        is_live(plan)
            && plan
                .equivalence_properties()
                .ordering_satisfy([order.clone()])
                .unwrap_or(false)
    };
    orders.into_iter().find(declared)
}

/// Refuses a join whose rows could never become final.
pub(super) fn check_can_emit(left: &Plan, rights: &[Plan], spec: &JoinSpec) -> Result<()> {
    for (plan, right) in rights
        .iter()
        .zip(&spec.rights)
        .filter(|(plan, _)| is_live(plan))
    {
        for (side, plan, time) in [("right", plan, right.time), ("left", left, spec.left_time)] {
            if is_live(plan) && declared_order(plan, time).is_none() {
                let name = plan.schema().field(time).name().clone();
                return plan_err!(
                    "The join could never emit a row: its {side} input never ends and declares no \
                     ascending order of '{name}'. Declare one, as in WITH ORDER ({name})"
                );
            }
        }
        if right.comparison.looks_forward() && right.tolerance.is_none() {
            return plan_err!(
                "The join could wait forever for a match: it looks forward in a right input that \
                 never ends. Add a TOLERANCE"
            );
        }
    }
    Ok(())
}

/// Reads the left, or right `table`, which is unbounded and declares its time order.
pub(super) async fn feed(job: &Job, table: Option<usize>) -> Result<Feed> {
    let (plan, time, ordinals) = match table.map(|table| &job.rights[table]) {
        Some(right) => (
            &right.plan,
            right.layout.time,
            Some(ordinal_schema(&right.schema)),
        ),
        None => (&job.left, job.spec.left_time, None),
    };
    let segments = Segments::new(plan, &job.context).await?;
    let lanes = (0..segments.len()).map(|number| {
        Ok(Lane {
            batches: segments.open(number, None)?,
            number,
            rows: 0,
            latest: i64::MIN,
        })
    });
    let mut lanes = Lanes {
        open: lanes.collect::<Result<_>>()?,
        time,
        ordinals,
    };
    Ok(Feed {
        arrivals: stream::poll_fn(move |cx| lanes.poll(cx)).boxed(),
        live: true,
    })
}

/// One partition of an input.
struct Lane {
    batches: SendableRecordBatchStream,
    number: usize,
    rows: usize,
    latest: i64,
}

struct Lanes {
    open: Vec<Lane>,
    time: usize,
    /// For a right input, its schema with ordinals.
    ordinals: Option<SchemaRef>,
}

impl Lanes {
    /// Reads only the lanes that hold the watermark back, so that no other runs far ahead.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Arrival>>> {
        let Some(watermark) = self.watermark() else {
            return Poll::Ready(None);
        };
        let mut behind = self
            .open
            .iter_mut()
            .enumerate()
            .filter(|(_, lane)| lane.latest == watermark);
        let polled = behind.find_map(|(index, lane)| match lane.batches.poll_next_unpin(cx) {
            Poll::Ready(next) => Some(Poll::Ready((index, next))),
            Poll::Pending => None,
        });
        let (index, next) = ready!(polled.unwrap_or(Poll::Pending));
        let batch = match next {
            Some(batch) => batch.and_then(|batch| self.accept(index, batch)),
            None => Ok(RecordBatch::new_empty(
                self.open.swap_remove(index).batches.schema(),
            )),
        };
        let watermark = self.watermark().unwrap_or(i64::MAX);
        Poll::Ready(Some(batch.map(|batch| Arrival { batch, watermark })))
    }

    fn watermark(&self) -> Option<i64> {
        self.open.iter().map(|lane| lane.latest).min()
    }

    fn accept(&mut self, index: usize, batch: RecordBatch) -> Result<RecordBatch> {
        let lane = &mut self.open[index];
        let times = ticks(batch.column(self.time))?;
        if let Some(row) = first_descent(&times, lane.latest) {
            return exec_err!(
                "The join's {} input breaks its declared order of '{}': row {} (counting from 0) \
                 of partition {} is at {}, earlier than a row before it. Send the rows in order",
                if self.ordinals.is_some() {
                    "right"
                } else {
                    "left"
                },
                batch.schema().field(self.time).name(),
                lane.rows + row,
                lane.number,
                array_value_to_string(batch.column(self.time), row)?
            );
        }
        let first = (lane.number as u64) << ROW_BITS | lane.rows as u64;
        lane.rows += batch.num_rows();
        lane.latest = max(&times).unwrap_or(lane.latest);
        match &self.ordinals {
            Some(schema) => with_ordinals(schema, &batch, first),
            None => Ok(batch),
        }
    }
}
