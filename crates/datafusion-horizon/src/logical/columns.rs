//! Resolves names against the inputs of a join, and computes hidden columns below it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_datafusion_err};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Projection};

use super::node::HorizonJoin;

/// Starts the name of a column that only the join reads.
const HIDDEN: &str = "__horizon_";

pub fn joined_schema(left: &DFSchema, right: &DFSchema) -> Result<DFSchema> {
    distinctly_named(left.join(right))
}

pub fn distinctly_named(joined: Result<DFSchema>) -> Result<DFSchema> {
    joined.map_err(|error| {
        error.context("the tables of a join need different names; give each an alias")
    })
}

/// The input on the left of a join, or of a step that stands between two joins.
pub fn left_input(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => Some(&join.right),
            _ => Some(&join.left),
        },
        LogicalPlan::Filter(filter) => Some(&filter.input),
        _ => match &HorizonJoin::of(plan)?.inputs[0] {
            LogicalPlan::Projection(computed)
                if computed
                    .schema
                    .fields()
                    .iter()
                    .any(|f| f.name().starts_with(HIDDEN)) =>
            {
                Some(&computed.input)
            }
            input => Some(input),
        },
    }
}

/// The table that a chain of joins starts with.
pub fn leftmost(plan: &LogicalPlan) -> &LogicalPlan {
    std::iter::successors(Some(plan), |plan| left_input(plan))
        .last()
        .unwrap_or(plan)
}

/// One side of a join, for resolving names.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub name: &'static str,
    pub plan: &'a LogicalPlan,
}

impl Side<'_> {
    /// A bare name is the leftmost table's, if that has it.
    pub fn column(&self, column: &Column) -> Result<Column> {
        let schema = self.plan.schema();
        let found = leftmost(self.plan)
            .schema()
            .qualified_field_from_column(column);
        match found.or_else(|_| schema.qualified_field_from_column(column)) {
            Ok(field) => Ok(field.into()),
            Err(ambiguous) if schema.has_column(column) => Err(ambiguous),
            Err(_) => Err(plan_datafusion_err!(
                "the {} side of the join has no column {column}; its columns are {}",
                self.name,
                schema.field_names().join(", ")
            )),
        }
    }

    pub fn expr(&self, expr: Expr) -> Result<Expr> {
        map_columns(expr.unalias(), |column| self.column(column))
    }
}

pub fn map_columns(expr: Expr, map: impl Fn(&Column) -> Result<Column>) -> Result<Expr> {
    let replace = |expr| match &expr {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(map(column)?))),
        _ => Ok(Transformed::no(expr)),
    };
    expr.transform_up(replace).data()
}

/// The expressions of a projection, to which hidden columns can be added.
pub struct Computed {
    exprs: Vec<Expr>,
    columns: Vec<Column>,
}

impl Computed {
    /// Starts from every column of `plan`.
    pub fn over(plan: &LogicalPlan) -> Self {
        let columns = plan.schema().columns();
        Self {
            exprs: columns.iter().cloned().map(Expr::Column).collect(),
            columns,
        }
    }

    pub fn extending(projection: &Projection) -> Self {
        Self {
            exprs: projection.expr.clone(),
            columns: projection.schema.columns(),
        }
    }

    /// The output column that holds `expr`, which is added unless it is there.
    pub fn column(&mut self, expr: Expr) -> Column {
        if let Some(at) = self
            .exprs
            .iter()
            .position(|present| *unaliased(present) == expr)
        {
            return self.columns[at].clone();
        }
        let name = format!("{HIDDEN}{}", self.exprs.len());
        self.exprs.push(expr.alias(&name));
        self.columns.push(Column::new_unqualified(&name));
        Column::new_unqualified(name)
    }

    pub fn project(self, input: LogicalPlan) -> Result<LogicalPlan> {
        if is_identity(&self.exprs, input.schema()) {
            return Ok(input);
        }
        Projection::try_new(self.exprs, Arc::new(input)).map(LogicalPlan::Projection)
    }
}

pub fn unaliased(mut expr: &Expr) -> &Expr {
    while let Expr::Alias(alias) = expr {
        expr = &alias.expr;
    }
    expr
}

/// Whether `exprs` are just the columns of `schema`, in order.
pub fn is_identity(exprs: &[Expr], schema: &DFSchema) -> bool {
    exprs.len() == schema.fields().len()
        && exprs.iter().zip(schema.iter()).all(|(expr, (table, field))| {
            matches!(expr, Expr::Column(c) if c.relation.as_ref() == table && c.name == *field.name())
        })
}
