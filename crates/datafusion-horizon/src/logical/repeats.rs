//! Finds the computed right inputs, such as a CTE, that more than one join of a plan reads.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::node::HorizonJoin;
use crate::join::SharedInput;

/// A plan without its aliases, and the address of each table that it scans. Scans are equal by
/// name alone, and unnamed tables all have one name.
type Identity = (LogicalPlan, Vec<usize>);

#[derive(Default)]
pub struct RepeatedInputs(Vec<(Identity, Arc<SharedInput>)>);

impl RepeatedInputs {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let (mut seen, mut repeated) = (Vec::new(), Vec::new());
        plan.apply(|node| {
            for right in HorizonJoin::of(node).map_or(&[][..], |join| &join.inputs[1..]) {
                match identity(right)? {
                    Some(identity) if seen.contains(&identity) => {
                        repeated.push((identity, Arc::default()))
                    }
                    identity => seen.extend(identity),
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self(repeated))
    }

    pub fn find(&self, right: &LogicalPlan) -> Result<Option<Arc<SharedInput>>> {
        let identity = if self.0.is_empty() {
            None
        } else {
            identity(right)?
        };
        let found = self
            .0
            .iter()
            .find(|(known, _)| Some(known) == identity.as_ref());
        Ok(found.map(|(_, shared)| Arc::clone(shared)))
    }
}

/// `None` for a plain scan, which a join does better to prune and sieve, and for a volatile plan.
fn identity(mut plan: &LogicalPlan) -> Result<Option<Identity>> {
    while let LogicalPlan::SubqueryAlias(alias) = plan {
        plan = &alias.input;
    }
    let (mut tables, mut costly, mut volatile) = (Vec::new(), false, false);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) => tables.push(Arc::as_ptr(&scan.source).addr()),
            LogicalPlan::Window(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Extension(_) => costly = true,
            _ => {}
        }
        volatile |= node.expressions().iter().any(Expr::is_volatile);
        Ok(TreeNodeRecursion::Continue)
    })?;
    // A plan that cannot be rebuilt with other names is only computed twice.
    let plan = (costly && !volatile).then(|| renumber_generated_names(plan).ok());
    Ok(plan.flatten().map(|plan| (plan, tables)))
}

/// The optimiser numbers its own columns through the whole query, so two copies of a CTE differ.
fn renumber_generated_names(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let mut seen: Vec<String> = Vec::new();
    let mut renumber = |mut expr: Expr| {
        if let Expr::Column(Column { name, .. }) | Expr::Alias(Alias { name, .. }) = &mut expr
            && name.starts_with("__common_expr_")
        {
            if !seen.contains(name) {
                seen.push(name.clone());
            }
            *name = format!(
                "__common_expr_{}",
                seen.iter().take_while(|known| *known != name).count()
            );
        }
        Ok(Transformed::yes(expr))
    };
    let rebuild = |node: LogicalPlan| {
        let renamed = node.map_expressions(|expr| expr.transform_up(&mut renumber))?;
        renamed.data.recompute_schema().map(Transformed::yes)
    };
    Ok(plan.clone().transform_up(rebuild)?.data)
}
