//! Turns the `ORDER BY` or window order of a right table into tiebreak columns.
//!
//! ```text
//! Projection: ts, px                   Projection: ts, px, seq AS __horizon_2
//!   Sort: ts, seq            becomes     TableScan                              tiebreak: __horizon_2
//!     TableScan
//! ```
//!
//! The join needs no sorted input, so the sort goes, and ties that it leaves fall to input order.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{
    Expr, Filter, Limit, LogicalPlan, SkipType, Sort, SortExpr, SubqueryAlias, Window,
};

use super::columns::{Computed, map_columns, unaliased};

/// A node through which the order of rows reaches the join.
struct Step<'a> {
    node: &'a LogicalPlan,
    input: &'a LogicalPlan,
    /// The order that this node itself gives, if any.
    order: Option<Vec<SortExpr>>,
    /// Whether the rows or values above depend on a sort here.
    sort_matters: bool,
}

/// The plan, and its order as expressions over its output. Tied rows agree on `settled`, their time
/// and keys, so those are left out.
pub fn carry_order(plan: LogicalPlan, settled: Vec<Expr>) -> Result<(LogicalPlan, Vec<SortExpr>)> {
    let steps = descend(&plan, settled)?;
    let Some(lowest) = steps.iter().rposition(|step| step.order.is_some()) else {
        return Ok((plan, vec![]));
    };
    let mut rebuilt = steps[lowest].input.clone();
    let mut order: Vec<SortExpr> = vec![];
    for step in steps[..=lowest].iter().rev() {
        rebuilt = rebuild(step, rebuilt, &mut order)?;
        order.splice(0..0, step.order.iter().flatten().cloned());
    }
    Ok((rebuilt, order))
}

fn descend(mut node: &LogicalPlan, mut settled: Vec<Expr>) -> Result<Vec<Step<'_>>> {
    let mut steps = vec![];
    let mut sort_matters = false;
    loop {
        let mut order = None;
        let input = match node {
            LogicalPlan::Filter(filter) => &filter.input,
            LogicalPlan::SubqueryAlias(alias) => {
                let inward = |expr| requalify(expr, &alias.schema, alias.input.schema());
                settled = settled.into_iter().map(inward).collect::<Result<_>>()?;
                &alias.input
            }
            LogicalPlan::Projection(projection) => {
                let place =
                    |expr: &Expr| projection.schema.maybe_index_of_column(expr.try_as_col()?);
                settled = settled
                    .iter()
                    .filter_map(place)
                    .map(|at| unaliased(&projection.expr[at]).clone())
                    .collect();
                &projection.input
            }
            LogicalPlan::Limit(limit) => {
                sort_matters |= cuts_rows(limit)?;
                &limit.input
            }
            LogicalPlan::Sort(sort) => {
                sort_matters |= sort.fetch.is_some();
                order = Some(sort.expr.clone());
                &sort.input
            }
            LogicalPlan::Window(window) => {
                sort_matters = true;
                order = window_order(window);
                &window.input
            }
            _ => return Ok(steps),
        };
        if let Some(order) = &mut order {
            order.retain(|sort| !is_settled(&sort.expr, &settled));
        }
        steps.push(Step {
            node,
            input,
            order,
            sort_matters,
        });
        node = input;
    }
}

/// Puts a step on its new input, and restates `order` over its output.
fn rebuild(step: &Step, input: LogicalPlan, order: &mut [SortExpr]) -> Result<LogicalPlan> {
    Ok(match step.node {
        LogicalPlan::Projection(projection) => {
            let mut computed = Computed::extending(projection);
            for sort in order {
                sort.expr = Expr::Column(computed.column(sort.expr.clone()));
            }
            computed.project(input)?
        }
        LogicalPlan::SubqueryAlias(alias) => {
            let inner = Arc::clone(input.schema());
            let alias = SubqueryAlias::try_new(Arc::new(input), alias.alias.clone())?;
            for sort in order {
                sort.expr = requalify(sort.expr.clone(), &inner, &alias.schema)?;
            }
            LogicalPlan::SubqueryAlias(alias)
        }
        LogicalPlan::Filter(filter) => {
            LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), Arc::new(input))?)
        }
        LogicalPlan::Window(window) => LogicalPlan::Window(Window::try_new(
            window.window_expr.clone(),
            Arc::new(input),
        )?),
        LogicalPlan::Limit(limit) if cuts_rows(limit)? => LogicalPlan::Limit(Limit {
            input: Arc::new(input),
            ..limit.clone()
        }),
        LogicalPlan::Sort(sort) if step.sort_matters => LogicalPlan::Sort(Sort {
            input: Arc::new(input),
            ..sort.clone()
        }),
        _ => input,
    })
}

fn cuts_rows(limit: &Limit) -> Result<bool> {
    Ok(limit.fetch.is_some() || !matches!(limit.get_skip_type()?, SkipType::Literal(0)))
}

/// `ORDER BY`, then `PARTITION BY` to settle ties between partitions. All functions of one node
/// share both.
fn window_order(window: &Window) -> Option<Vec<SortExpr>> {
    let Expr::WindowFunction(function) = unaliased(window.window_expr.first()?) else {
        return None;
    };
    let mut order = function.params.order_by.clone();
    // DataFusion gives a RANGE frame without ORDER BY a constant one.
    order.retain(|sort| !matches!(sort.expr, Expr::Literal(..)));
    if order.is_empty() {
        return None;
    }
    order.extend(
        function
            .params
            .partition_by
            .iter()
            .map(|key| key.clone().sort(true, false)),
    );
    Some(order)
}

fn is_settled(expr: &Expr, settled: &[Expr]) -> bool {
    let is_known = |column: &Column| {
        settled
            .iter()
            .any(|known| known.try_as_col() == Some(column))
    };
    settled.contains(expr) || !expr.is_volatile() && expr.column_refs().into_iter().all(is_known)
}

/// Restates `expr` over a schema that has the same columns under other names.
fn requalify(expr: Expr, from: &DFSchema, to: &DFSchema) -> Result<Expr> {
    map_columns(expr, |column| {
        Ok(to.qualified_field(from.index_of_column(column)?).into())
    })
}
