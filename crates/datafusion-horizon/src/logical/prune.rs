//! Narrows a join's output to the columns that its parent reads.
//!
//! DataFusion prunes a node's inputs, and leaves in its output whatever they still hold. For a
//! join that would gather its keys and times for every pair, only to drop them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::columns::is_identity;
use super::node::HorizonJoin;
use super::predicates::columns_read;

/// Runs after `optimize_projections`, which puts a projection between a join and any other parent
/// that reads only part of it.
#[derive(Debug)]
pub struct PruneJoinOutput;

impl OptimizerRule for PruneJoinOutput {
    fn name(&self) -> &str {
        "prune_horizon_join_output"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let exprs: Vec<_> = match &plan {
            LogicalPlan::Projection(projection) if is_join(&projection.input) => {
                projection.expr.iter().collect()
            }
            LogicalPlan::Aggregate(aggregate) if is_join(&aggregate.input) => aggregate
                .group_expr
                .iter()
                .chain(&aggregate.aggr_expr)
                .collect(),
            _ => return narrow_inputs(plan),
        };
        let read: Vec<Column> = exprs.into_iter().flat_map(columns_read).cloned().collect();
        plan.map_children(|input| narrow(input, &read))?
            .transform_data(|plan| match plan {
                // Dropping it now saves the optimizer a pass.
                LogicalPlan::Projection(projection)
                    if is_identity(&projection.expr, projection.input.schema()) =>
                {
                    Transformed::yes(Arc::unwrap_or_clone(projection.input))
                        .transform_data(narrow_inputs)
                }
                other => Ok(Transformed::no(other)),
            })
    }
}

fn is_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(limit) => HorizonJoin::of(&limit.input).is_some(),
        other => HorizonJoin::of(other).is_some(),
    }
}

fn narrow(plan: LogicalPlan, read: &[Column]) -> Result<Transformed<LogicalPlan>> {
    let Some(join) = HorizonJoin::of(&plan) else {
        return plan.map_children(|input| narrow(input, read));
    };
    let mut omitted = join.omitted.clone();
    let read: HashSet<usize> = read
        .iter()
        .filter_map(|column| join.schema.maybe_index_of_column(column))
        .collect();
    let unread = (0..join.sources.len()).filter(|at| !read.contains(at));
    omitted.extend(unread.map(|at| Column::from(join.schema.qualified_field(at))));
    if omitted.len() == join.omitted.len() {
        return Ok(Transformed::no(plan));
    }
    let narrowed =
        HorizonJoin::try_new(join.inputs.clone(), Arc::clone(&join.definition), omitted)?;
    Ok(Transformed::yes(narrowed.into_plan()))
}

/// Narrows the joins that stand directly below a join.
fn narrow_inputs(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let Some(join) = HorizonJoin::of(&plan).filter(|join| join.inputs.iter().any(is_join)) else {
        return Ok(Transformed::no(plan));
    };
    let mut read = join.columns_read(0..join.sources.len()).into_iter();
    plan.map_children(|input| {
        let places = read.next().unwrap_or_default();
        if !is_join(&input) {
            return Ok(Transformed::no(input));
        }
        let columns: Vec<Column> = places
            .into_iter()
            .map(|at| input.schema().qualified_field(at).into())
            .collect();
        narrow(input, &columns)
    })
}
