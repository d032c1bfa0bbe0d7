//! Keeps input order when a scan is stored by `CREATE TABLE AS`, `INSERT` or `COPY`.
//!
//! Stock DataFusion stores batches as they arrive, so the ties of a later join would depend on
//! thread timing, and a time-ordered file would become an unordered table.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, replace_children_if_necessary,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::TryFutureExt;

use super::{Segments, has_input_order, prepare_scans};

type Plan = Arc<dyn ExecutionPlan>;

/// Asks for the scan of a `CREATE TABLE AS` in one partition, which [`KeepInputOrder`] then orders.
/// The physical plan would not otherwise show that it is stored.
pub(crate) fn store_in_one_partition(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    use LogicalPlan::{Filter, Projection, SubqueryAlias, TableScan, Union};
    let reorders = |node: &LogicalPlan| {
        Ok(!matches!(
            node,
            Filter(_) | Projection(_) | SubqueryAlias(_) | TableScan(_) | Union(_)
        ))
    };
    if let LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) = &mut plan
        && !create.input.exists(reorders)?
    {
        let single = logical_expr::Partitioning::RoundRobinBatch(1);
        create.input = Arc::new(
            LogicalPlanBuilder::new_from_arc(Arc::clone(&create.input))
                .repartition(single)?
                .build()?,
        );
    }
    Ok(plan)
}

/// ```text
/// DataSinkExec             DataSinkExec
///   a scan          =>       InputOrderExec
///                              a scan
/// ```
///
/// A repartition into one partition, at the root, is replaced in the same way.
#[derive(Debug)]
pub(crate) struct KeepInputOrder;

impl PhysicalOptimizerRule for KeepInputOrder {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let gathers = plan.downcast_ref::<RepartitionExec>();
        let gathers = gathers
            .is_some_and(|node| matches!(node.partitioning(), Partitioning::RoundRobinBatch(1)));
        let stores = plan
            .downcast_ref::<DataSinkExec>()
            .is_some_and(|sink| sink.sort_order().is_none());
        if !(gathers || stores) {
            return Ok(plan);
        }
        let input = prepare_scans(Arc::clone(plan.children()[0]))?;
        if !has_input_order(&input) {
            return Ok(plan);
        }
        let ordered = Arc::new(InputOrderExec::new(input));
        if gathers {
            Ok(ordered)
        } else {
            replace_children_if_necessary(plan, vec![ordered])
        }
    }

    fn name(&self) -> &str {
        "horizon_keep_input_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Reads files or memory tables on all cores, and gives their rows in one partition, in order.
/// It must run in the same process as its scan.
#[derive(Debug)]
pub struct InputOrderExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl InputOrderExec {
    fn new(input: Plan) -> Self {
        let equivalences = EquivalenceProperties::new(input.schema());
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            input,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
        }
    }
}

impl DisplayAs for InputOrderExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            Ok(())
        } else {
            f.write_str(self.name())
        }
    }
}

impl ExecutionPlan for InputOrderExec {
    fn name(&self) -> &str {
        "InputOrderExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = Arc::clone(&self.input);
        let segments = async move { Segments::new(&input, &context).await };
        let batches = segments.map_ok(Segments::into_stream).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}
