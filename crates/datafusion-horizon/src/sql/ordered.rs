//! Keeps the `ORDER BY` of a right table, which decides its ties.
//!
//! DataFusion drops the sort of any subquery, CTE or view before a relation planner sees it,
//! unless a limit stands above it. `OFFSET 0` is such a limit and changes no row.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast::{
    Expr, LimitClause, Offset, OffsetRows, Query, SetExpr, TableFactor, Value, VisitMut,
};

use super::walk::{Visited, walk};

/// The names that right tables read from, as far as a statement has been visited.
#[derive(Default)]
pub struct RightSources(HashSet<String>);

impl RightSources {
    pub fn add(&mut self, node: &mut impl VisitMut) {
        walk(node, |visited| {
            if let Visited::TableName(name) = visited {
                let parts = name.0.iter().filter_map(|part| part.as_ident());
                self.0.extend(parts.map(|ident| ident.value.to_lowercase()));
            }
        });
    }

    pub fn keep_order_of_ctes(&mut self, query: &mut Query) {
        for cte in query
            .with
            .iter_mut()
            .flat_map(|with| &mut with.cte_tables)
            .rev()
        {
            if self.0.contains(&cte.alias.name.value.to_lowercase()) {
                guard(&mut cte.query);
                keep_order_of_subqueries(&mut cte.query);
                self.add(&mut cte.query);
            }
        }
    }
}

/// Guards the tables under `node`. The order of a subquery in an expression reaches no row.
pub fn keep_order_of_subqueries(node: &mut impl VisitMut) {
    walk(node, |visited| match visited {
        Visited::BeforeTable(TableFactor::Derived {
            subquery,
            lateral: false,
            ..
        }) => guard(subquery),
        Visited::BeforeQuery(query) => {
            for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
                guard(&mut cte.query);
            }
        }
        _ => {}
    });
}

fn guard(query: &mut Query) {
    if let SetExpr::Query(in_parentheses) = query.body.as_mut() {
        guard(in_parentheses);
    }

    if query.order_by.is_some() && query.limit_clause.is_none() {
        let value = Expr::value(Value::Number("0".into(), false));
        let offset = Some(Offset {
            value,
            rows: OffsetRows::None,
        });
        query.limit_clause = Some(LimitClause::LimitOffset {
            limit: None,
            offset,
            limit_by: vec![],
        });
    }
}

/// Puts back the sort of a view that `plan` reads.
pub fn restore_order_of_view(
    plan: LogicalPlan,
    catalog: &dyn ContextProvider,
) -> Result<LogicalPlan> {
    let restore = |node: LogicalPlan| {
        if let LogicalPlan::SubqueryAlias(inlined) = &node
            && let Ok(table) = catalog.get_table_source(inlined.alias.clone())
            && let Some(view) = table.get_logical_plan()
            && let unsorted = without_sorts(&view)?
            && unsorted.transformed
            // A CTE or an alias may have the name of a view.
            && unsorted.data == without_sorts(&inlined.input)?.data
        {
            let view = LogicalPlanBuilder::from(view.into_owned()).alias(inlined.alias.clone())?;
            return Ok(Transformed::new(
                view.build()?,
                true,
                TreeNodeRecursion::Stop,
            ));
        }
        let passes_order = matches!(
            node,
            LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Projection(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::Limit(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Window(_)
        );
        let next = if passes_order {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        };
        Ok(Transformed::new(node, false, next))
    };
    plan.transform_down(restore).data()
}

fn without_sorts(plan: &LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.clone().transform_up(|node| match node {
        LogicalPlan::Sort(sort) => Ok(Transformed::yes(sort.input.as_ref().clone())),
        other => Ok(Transformed::no(other)),
    })
}
