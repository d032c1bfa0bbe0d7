//! Readies the stock scans under one of our operators, when it is planned.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ColumnStatistics, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;

use super::MemoryScan;

/// This must run before `EnsureRequirements`, which splits a stock memory scan by dealing its
/// batches out by size, and so loses their order.
pub(crate) fn prepare_scans(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let prepare = |node: Arc<dyn ExecutionPlan>| {
        let source = node
            .downcast_ref::<DataSourceExec>()
            .map(DataSourceExec::data_source);
        if let Some(stock) = source.and_then(|source| source.downcast_ref::<MemorySourceConfig>())
            && node.fetch().is_none()
        {
            let project = |batch: &RecordBatch| match stock.projection() {
                Some(columns) => batch.project(columns),
                None => Ok(batch.clone()),
            };
            let partitions = stock
                .partitions()
                .iter()
                .map(|batches| batches.iter().map(project).collect());
            let partitions = partitions.collect::<Result<_, _>>()?;
            let scan =
                MemoryScan::new(node.schema(), partitions, stock.sort_information().to_vec());
            return Ok(Transformed::yes(DataSourceExec::from_data_source(scan) as _));
        }
        let config = source.and_then(|source| source.downcast_ref::<FileScanConfig>());
        Ok(match config.and_then(without_constant_floats) {
            Some(config) => Transformed::yes(DataSourceExec::from_data_source(config) as _),
            None => Transformed::no(node),
        })
    };
    plan.transform_up(prepare).data()
}

/// DataFusion does not read a file's column if its least and greatest value are equal. Parquet
/// statistics leave NaN out, so that would replace each NaN with the column's one other value.
fn without_constant_floats(config: &FileScanConfig) -> Option<FileScanConfig> {
    let looks_constant = |column: &ColumnStatistics| {
        column.min_value == column.max_value
            && column
                .min_value
                .get_value()
                .is_some_and(|min| min.data_type().is_floating())
    };
    let is_affected = |file: &PartitionedFile| {
        file.statistics
            .as_ref()
            .is_some_and(|statistics| statistics.column_statistics.iter().any(looks_constant))
    };
    config
        .file_groups
        .iter()
        .flat_map(FileGroup::iter)
        .find(|file| is_affected(file))?;
    let mut config = config.clone();
    for group in &mut config.file_groups {
        let files = group.iter().cloned().map(|mut file| {
            let columns = file
                .statistics
                .iter_mut()
                .flat_map(|statistics| &mut Arc::make_mut(statistics).column_statistics);
            columns
                .filter(|column| looks_constant(column))
                .for_each(|column| *column = column.clone().to_inexact());
            file
        });
        *group = files.collect();
    }
    Some(config)
}
