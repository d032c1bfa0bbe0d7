//! Moves filters on the left's columns below our joins.
//!
//! ```text
//! Filter: t.sym = 'X' AND q.bid > 0         Filter: q.bid > 0
//!   HorizonJoin: t.sym = q.sym      becomes   HorizonJoin: t.sym = q.sym
//!     t                                         Filter: t.sym = 'X'
//!     q                                         Filter: q.sym = 'X'
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, ExprSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, LogicalPlan, TableProviderFilterPushDown, cast,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::lower::{mix, values};
use super::node::HorizonJoin;
use super::options::Key;
use super::predicates::columns_read;

/// DataFusion's own filter pushdown, except just above one of our joins. There it would copy a
/// predicate without columns, such as `random() < 0.5`, to every input, and change the matches.
#[derive(Debug)]
pub struct PushFiltersPastJoins(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for PushFiltersPastJoins {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut filters = vec![];
        let mut input = &plan;
        while let LogicalPlan::Filter(filter) = input {
            filters.push(&filter.predicate);
            input = &filter.input;
        }
        let Some(join) = HorizonJoin::of(input).filter(|_| !filters.is_empty()) else {
            return self.0.rewrite(plan, config);
        };
        let left = join.inputs[0].schema();
        let (below, above): (Vec<&Expr>, Vec<&Expr>) = filters
            .into_iter()
            .rev()
            .flat_map(split_conjunction)
            .partition(|predicate| {
                !predicate.is_volatile()
                    && columns_read(predicate)
                        .iter()
                        .all(|column| left.has_column(column))
            });
        if below.is_empty() {
            return Ok(Transformed::no(plan));
        }

        let mut inputs = vec![filtered(
            join.inputs[0].clone(),
            below.iter().copied().cloned(),
        )?];
        for (right, matched) in join.inputs[1..].iter().zip(&join.definition.rights) {
            let mut implied = vec![];
            for key in &matched.keys {
                for predicate in &below {
                    implied.extend(on_right_key(predicate, key, &join.inputs[0], right)?);
                }
            }
            inputs.push(filtered(right.clone(), implied)?);
        }
        filtered(
            join.with_inputs(inputs)?.into_plan(),
            above.into_iter().cloned(),
        )
        .map(Transformed::yes)
    }
}

fn filtered(plan: LogicalPlan, predicates: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    match conjunction(predicates) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

/// A predicate on a left key, restated for the right key, where that is safe and of use.
fn on_right_key(
    predicate: &Expr,
    key: &Key<Column>,
    left: &LogicalPlan,
    right: &LogicalPlan,
) -> Result<Option<Expr>> {
    let left_type = left.schema().data_type(&key.left)?;
    let right_type = right.schema().data_type(&key.right)?;
    // Equal floats can differ, as the two zeros do.
    if !compares_with_constants(predicate, &key.left)
        || !mix(left_type, right_type)
        || values(left_type).is_floating()
    {
        return Ok(None);
    }
    let mut right_key = Expr::Column(key.right.clone());
    if left_type != right_type {
        right_key = cast(right_key, left_type.clone());
    }
    let swap_key = |expr| match expr {
        Expr::Column(_) => Ok(Transformed::yes(right_key.clone())),
        other => Ok(Transformed::no(other)),
    };
    let implied = predicate.clone().transform_up(swap_key).data()?;
    Ok(gains_from(right, &implied).then_some(implied))
}

/// Whether `predicate` only compares `key` with constants, and so cannot fail on any right row.
fn compares_with_constants(predicate: &Expr, key: &Column) -> bool {
    let is_other = |expr: &Expr| {
        Ok(match expr {
            Expr::Column(column) => column != key,
            Expr::BinaryExpr(BinaryExpr { op, .. }) => {
                !op.is_logic_operator() && op.negate().is_none()
            }
            other => !matches!(
                other,
                Expr::Literal(..) | Expr::InList(_) | Expr::Between(_)
            ),
        })
    };
    predicate.any_column_refs() && predicate.exists(is_other).is_ok_and(|found| !found)
}

/// Filtering a bare table that cannot skip rows reads all of it, which the join itself avoids.
fn gains_from(mut right: &LogicalPlan, predicate: &Expr) -> bool {
    loop {
        right = match right {
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::TableScan(scan) => {
                let support = scan.source.supports_filters_pushdown(&[predicate]);
                return support
                    .is_ok_and(|support| support != [TableProviderFilterPushDown::Unsupported]);
            }
            _ => return true,
        };
    }
}
