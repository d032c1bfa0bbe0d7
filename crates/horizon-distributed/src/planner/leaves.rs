//! Deals a file scan out to the tasks of its stage.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileGroup, FileGroupPartitioner, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion_distributed::{
    DistributedLeafExec, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
};

use crate::plan::{Plan, source_of};

/// Replaces the engine's own dealing, which fails where the groups do not come out even, and
/// which wraps even a lone task's scan, so that our operators cannot learn its input order.
pub(crate) fn deal_leaf(
    event: ScaleUpLeafNodeEvent,
) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
    let dealt = match source_of::<FileScanConfig>(event.plan) {
        Some(scan) if event.task_count > 1 => deal(event.plan, scan, event.task_count),
        Some(_) => Ok(Arc::clone(event.plan)),
        None => return None,
    };
    Some(dealt.map(ScaleUpLeafNodeEventResponse::new))
}

fn deal(plan: &Plan, scan: &FileScanConfig, tasks: usize) -> Result<Plan> {
    let count = scan.file_groups.len() * tasks;
    let mut groups = FileGroupPartitioner::new()
        .with_target_partitions(count)
        .with_repartition_file_min_size(0)
        .with_preserve_order_within_groups(!scan.output_ordering.is_empty())
        .repartition_file_groups(&scan.file_groups)
        .unwrap_or_else(|| scan.file_groups.clone());
    groups.resize(count.max(groups.len()), FileGroup::default());
    let shares = (0..tasks).map(|task| {
        let mut share = scan.clone();
        share.file_groups = groups.iter().skip(task).step_by(tasks).cloned().collect();
        DataSourceExec::from_data_source(share) as Plan
    });
    Ok(Arc::new(DistributedLeafExec::try_new(
        Arc::clone(plan),
        shares,
    )?))
}
