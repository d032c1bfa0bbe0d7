//! What can be read off a plan node.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn source_of<T: DataSource>(plan: &Plan) -> Option<&T> {
    let scan = plan.downcast_ref::<DataSourceExec>()?;
    scan.data_source().downcast_ref()
}

/// The stored size of what a file scan reads.
pub(crate) fn file_bytes(plan: &Plan) -> Option<usize> {
    let groups = &source_of::<FileScanConfig>(plan)?.file_groups;
    let files = groups.iter().flat_map(|group| group.iter());
    Some(files.map(|file| file.effective_size() as usize).sum())
}

pub(crate) fn estimated_rows(plan: &Plan) -> Option<usize> {
    let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new());
    statistics.ok()?.num_rows.get_value().copied()
}

pub(crate) fn count_nodes(plan: &Plan) -> usize {
    1 + plan.children().into_iter().map(count_nodes).sum::<usize>()
}
