//! The filters and projections above a scan, which can run on any part of it.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use horizon_kernels::batch_like;

use super::MemoryScan;

type Plan = Arc<dyn ExecutionPlan>;

/// A row-by-row operation that keeps row order.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    Filter(Arc<dyn PhysicalExpr>),
    Project(Vec<Arc<dyn PhysicalExpr>>, arrow::datatypes::SchemaRef),
}

/// A plan as its `base` and the `steps` applied to it, first step first. Operators that only
/// move batches between partitions are left out.
#[derive(Debug, Clone)]
pub(crate) struct Chain {
    pub base: Plan,
    pub steps: Vec<Step>,
}

impl Chain {
    pub fn of(plan: &Plan) -> Self {
        let whole = || Self {
            base: Arc::clone(plan),
            steps: Vec::new(),
        };
        if plan.fetch().is_some() {
            return whole();
        }
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let mut chain = Self::of(filter.input());
            chain
                .steps
                .push(Step::Filter(Arc::clone(filter.predicate())));
            if let Some(projection) = filter.projection() {
                let input = filter.input().schema();
                let columns = projection
                    .iter()
                    .map(|&i| Column::new(input.field(i).name(), i));
                let columns = columns.map(|column| Arc::new(column) as _).collect();
                chain.steps.push(Step::Project(columns, plan.schema()));
            }
            return chain;
        }
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let mut chain = Self::of(projection.input());
            let exprs = projection.projection_expr().expr_iter().collect();
            chain.steps.push(Step::Project(exprs, plan.schema()));
            return chain;
        }
        if let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>() {
            // Merging what one partition was dealt into gives that partition back.
            let chain = Self::of(merge.input());
            let single = chain.base.output_partitioning().partition_count() == 1;
            return if single && chain.base.boundedness().is_unbounded() {
                chain
            } else {
                whole()
            };
        }
        let deals_batches = plan
            .downcast_ref::<RepartitionExec>()
            .is_some_and(|node| matches!(node.partitioning(), Partitioning::RoundRobinBatch(_)));
        if deals_batches || plan.is::<CoalescePartitionsExec>() || plan.is::<CooperativeExec>() {
            return Self::of(plan.children()[0]);
        }
        whole()
    }

    /// One chain for each input of a `UNION ALL`, in order, or else the plan's own.
    pub fn branches(plan: &Plan) -> Vec<Self> {
        let chain = Self::of(plan);
        if !chain.base.is::<UnionExec>() {
            return vec![chain];
        }
        let mut branches: Vec<_> = chain
            .base
            .children()
            .into_iter()
            .flat_map(Self::branches)
            .collect();
        for branch in &mut branches {
            branch.steps.extend(chain.steps.iter().cloned());
        }
        branches
    }

    /// The base's source, if it is a `T` that reads all of its rows.
    pub fn source<T: DataSource>(&self) -> Option<&T> {
        let scan = self.base.downcast_ref::<DataSourceExec>()?;
        scan.data_source()
            .downcast_ref()
            .filter(|_| scan.fetch().is_none())
    }
}

pub(super) fn apply_steps(steps: &[Step], mut batch: RecordBatch) -> Result<RecordBatch> {
    for step in steps {
        let rows = batch.num_rows();
        batch = match step {
            Step::Filter(predicate) => batch_filter(&batch, predicate)?,
            Step::Project(exprs, schema) if exprs.is_empty() => {
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                RecordBatch::try_new_with_options(Arc::clone(schema), Vec::new(), &options)?
            }
            Step::Project(exprs, schema) => {
                let columns = exprs
                    .iter()
                    .map(|expr| expr.evaluate(&batch)?.into_array(rows));
                batch_like(schema, columns.collect::<Result<_>>()?, rows)?
            }
        };
    }
    Ok(batch)
}

/// The input column that `steps` pass through unchanged as their output `column`.
pub(super) fn source_column(steps: &[Step], column: usize) -> Option<usize> {
    steps
        .iter()
        .rev()
        .try_fold(column, |column, step| match step {
            Step::Filter(_) => Some(column),
            Step::Project(exprs, _) => exprs[column].downcast_ref::<Column>().map(Column::index),
        })
}

/// Whether `steps` only pass their input `column` through, so that its encoding may change.
pub(super) fn only_passes(steps: &[Step], column: usize) -> bool {
    steps.iter().enumerate().all(|(done, step)| {
        let exprs = match step {
            Step::Filter(predicate) => std::slice::from_ref(predicate),
            Step::Project(exprs, _) => exprs,
        };
        let mut read = exprs
            .iter()
            .filter(|expr| !expr.is::<Column>())
            .flat_map(collect_columns);
        read.all(|read| source_column(&steps[..done], read.index()) != Some(column))
    })
}

/// Whether the plan reads files or memory tables, whose order [`super::Segments`] restores.
pub(crate) fn has_input_order(plan: &Plan) -> bool {
    Chain::branches(plan).iter().all(|chain| {
        chain.source::<FileScanConfig>().is_some() || chain.source::<MemoryScan>().is_some()
    })
}

/// Whether the plan's rows have any order at all. Those of a join or a grouping have none.
pub(crate) fn order_is_defined(plan: &Plan) -> bool {
    Chain::branches(plan).iter().all(|Chain { base, .. }| {
        base.children().is_empty()
            || base.output_ordering().is_some()
            || base.name().contains("Window")
    })
}

/// The sorted paths of a plan that is one file scan under filters and projections.
pub(crate) fn scanned_files(plan: &Plan) -> Option<Vec<String>> {
    let chain = Chain::of(plan);
    let files = chain
        .source::<FileScanConfig>()?
        .file_groups
        .iter()
        .flat_map(|group| group.iter());
    let mut paths: Vec<_> = files.map(|file| file.path().to_string()).collect();
    paths.sort_unstable();
    paths.dedup();
    Some(paths)
}
