//! What is known of the input's order, and how its partitions become one stream.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};
use horizon_kernels::nanos_per_tick;

use crate::scan::{Chain, Interest, Segments, has_input_order};

/// What is known of the order of a window's input.
#[derive(Clone, Debug)]
pub enum WindowInput {
    /// Nothing. The operator reads it all, checks its order, and sorts it if it must.
    Unordered,
    /// Each partition is sorted by `prefix` and then by the window's `ORDER BY`.
    Ordered {
        /// Some of the `PARTITION BY` keys: none in DataFusion's Linear mode, all in Sorted mode.
        prefix: Vec<PhysicalSortExpr>,
        /// How the partitions relate.
        reading: Reading,
        /// Whether the output must keep that order even where a row waits for its key's next.
        hold_order: bool,
    },
}

/// How the partitions of an ordered input become the operator's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// They are pieces of one ordered scan, which is read in input order.
    Sequence,
    /// They are merged. Of rows that tie, those of the lower partition come first.
    Merged,
    /// No key is in two of them, and each is evaluated alone.
    Partitioned,
}

/// All partitions of `input` as one stream, in `ordering` if each partition has that order.
pub(super) async fn read_all(
    input: &Arc<dyn ExecutionPlan>,
    reading: Option<Reading>,
    ordering: Option<&LexOrdering>,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let is_scan = has_input_order(input);
    let was_one_stream = !is_scan
        && Chain::of(input)
            .base
            .output_partitioning()
            .partition_count()
            == 1;
    let needs_no_merge = was_one_stream || (is_scan && reading == Some(Reading::Sequence));
    let Some(ordering) = ordering.filter(|_| !needs_no_merge) else {
        return Ok(Segments::new(input, context).await?.into_any_order());
    };
    if is_scan && let Some(segments) = end_to_end(input, ordering, context).await? {
        return Ok(segments.into_stream());
    }
    let merge = SortPreservingMergeExec::new(ordering.clone(), Arc::clone(input));
    merge
        .with_round_robin_repartition(false)
        .execute(0, Arc::clone(context))
}

/// The scan's segments, if their statistics show that each starts where the last one ended, as
/// daily files do. Those need no merge.
async fn end_to_end(
    input: &Arc<dyn ExecutionPlan>,
    ordering: &LexOrdering,
    context: &Arc<TaskContext>,
) -> Result<Option<Segments>> {
    let first = ordering.first();
    let Some(time) = first.expr.downcast_ref::<Column>().map(Column::index) else {
        return Ok(None);
    };
    let field = input.schema().field(time).clone();
    let statistics = StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new())?;
    let nulls = statistics.column_statistics[time].null_count;
    if first.options.descending
        || nanos_per_tick(field.data_type()).is_none()
        || (field.is_nullable() && nulls.get_value() != Some(&0))
    {
        return Ok(None);
    }
    let segments = Segments::with_interest(
        input,
        context,
        &Interest {
            time: Some(time),
            ..Interest::default()
        },
    )
    .await?;
    let times: Option<Vec<_>> = (0..segments.len())
        .map(|segment| segments.summary(segment).times)
        .collect();
    let follows = |pair: &[(i64, i64)]| {
        pair[0].1 < pair[1].0 || (pair[0].1 == pair[1].0 && ordering.len() == 1)
    };
    Ok(times
        .is_some_and(|times| times.windows(2).all(follows))
        .then_some(segments))
}
