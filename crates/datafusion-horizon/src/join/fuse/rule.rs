//! The rule that moves a partial aggregate into the join below it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::HorizonOptions;
use crate::join::HorizonJoinExec;
use crate::scan::Chain;

/// ```text
/// AggregateExec: Final                 AggregateExec: Final
///   AggregateExec: Partial       =>      HorizonJoinExec: aggregate=[..]
///     filters and projections
///       HorizonJoinExec
/// ```
///
/// It runs ahead of `CombinePartialFinalAggregate`, which leaves no partial stage in a plan of one
/// partition.
#[derive(Debug)]
pub(crate) struct FuseAggregate;

impl PhysicalOptimizerRule for FuseAggregate {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !HorizonOptions::of(config).fuse_aggregate {
            return Ok(plan);
        }
        let fuse = |node: Arc<dyn ExecutionPlan>| {
            let Some(aggregate) = node.downcast_ref::<AggregateExec>() else {
                return Ok(Transformed::no(node));
            };
            let base = Chain::of(aggregate.input()).base;
            let alike = base.output_partitioning().partition_count()
                == node.output_partitioning().partition_count();
            let join = base.downcast_ref::<HorizonJoinExec>().filter(|_| alike);
            Ok(
                match join
                    .map(|join| join.with_aggregate(&node))
                    .transpose()?
                    .flatten()
                {
                    Some(fused) => Transformed::yes(Arc::new(fused) as _),
                    None => Transformed::no(node),
                },
            )
        };
        plan.transform_up(fuse).data()
    }

    fn name(&self) -> &str {
        "horizon_fuse_aggregate"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
