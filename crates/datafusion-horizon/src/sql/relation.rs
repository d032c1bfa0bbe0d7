//! Plans a parenthesised join that ends in one of ours.

use datafusion::common::{Column, DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins,
};

use super::ordered::{keep_order_of_subqueries, restore_order_of_view};
use super::spelling::{
    arguments, is_horizon, is_named, is_offsets, is_ours, parenthesised, positional,
};
use super::tokens::{
    ASOF_MATCH, HORIZON_LIST, HORIZON_MATCH, LEFT_TIME, RIGHT_TIME, TIEBREAK, TOLERANCE,
};
use crate::HorizonOptions;
use crate::logical::{self, Interval, MatchOptions, Offsets};

/// Turns the stock spelling of our joins into logical nodes.
#[derive(Debug)]
pub struct JoinPlanner;

impl RelationPlanner for JoinPlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (
            TableWithJoins {
                relation,
                mut joins,
            },
            alias,
        ) = match relation {
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } if table_with_joins.joins.iter().any(is_ours) => (*table_with_joins, alias),
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        // Planning recurses once for each join, so count them first.
        let ends_a_join = |join: &&Join| is_offsets(join) || is_ours(join) && !is_horizon(join);
        logical::check_depth(joins.iter().filter(ends_a_join).count())?;

        let last = joins.iter().rposition(is_ours).unwrap_or(0);
        let end = last + 1 + usize::from(joins.get(last + 1).is_some_and(is_offsets));
        if end < joins.len() {
            // DataFusion plans the ordinary joins that follow, and comes back for their left.
            let later = joins.split_off(end);
            let item = TableWithJoins {
                relation: parenthesised(relation, joins),
                joins: later,
            };
            let nested = TableFactor::NestedJoin {
                table_with_joins: Box::new(item),
                alias,
            };
            return Ok(RelationPlanning::Original(Box::new(nested)));
        }

        let offsets = joins.pop_if(|join| is_offsets(join));
        let offsets = offsets
            .map(|join| plan_offsets(&join.relation, context))
            .transpose()?;
        let horizon_tables = joins
            .iter()
            .rev()
            .take_while(|join| is_horizon(join))
            .count();
        if offsets.is_some() != (horizon_tables > 0) {
            return plan_err!(
                "{HORIZON_MATCH}() and the offsets go together: write ASOF JOIN q MATCH_CONDITION \
                 ({HORIZON_MATCH}()) ON ... CROSS JOIN {HORIZON_LIST}('0s', '1s') AS h"
            );
        }
        // TIMESTAMP(col) on the left is stated once, and holds for the joins that follow.
        let left_time = joins.iter().rev().find_map(stated_left_time).cloned();
        let ours = joins.split_off(joins.len() - horizon_tables.max(1));
        let left = context.plan(parenthesised(relation, joins))?;
        let rights = ours
            .into_iter()
            .map(|join| plan_right(join, &left, left_time.as_ref(), context))
            .collect::<Result<_>>()?;
        let settings = HorizonOptions::of(context.context_provider().options());
        let plan = logical::join(left, rights, offsets, &settings)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, alias,
        ))))
    }
}

/// The inequality and the options in a `MATCH_CONDITION`.
fn match_parts(condition: &Expr) -> Vec<&Expr> {
    match arguments(condition, ASOF_MATCH).or_else(|| arguments(condition, HORIZON_MATCH)) {
        Some(parts) => parts.into_iter().flat_map(match_parts).collect(),
        None => vec![condition],
    }
}

fn stated_left_time(join: &Join) -> Option<&Expr> {
    let JoinOperator::AsOf {
        match_condition, ..
    } = &join.join_operator
    else {
        return None;
    };
    match_parts(match_condition)
        .into_iter()
        .find(|part| arguments(part, LEFT_TIME).is_some())
}

fn plan_offsets(table: &TableFactor, context: &mut dyn RelationPlannerContext) -> Result<Offsets> {
    let malformed = || {
        plan_datafusion_err!(
            "offsets are horizon_list(offset, ...) AS h or horizon_range(from, to, step) AS h, not {table}"
        )
    };
    let TableFactor::Table {
        name,
        args: Some(args),
        alias: Some(alias),
        ..
    } = table
    else {
        return Err(malformed());
    };
    if !alias.columns.is_empty() {
        return plan_err!(
            "the columns of the offsets have fixed names; write AS {}",
            alias.name
        );
    }
    let exprs = positional(&args.args).ok_or_else(malformed)?.into_iter();
    let intervals = exprs
        .map(|expr| plan_interval(expr, context))
        .collect::<Result<Vec<_>>>()?;
    let offsets = if is_named(name, HORIZON_LIST) {
        Offsets::list(intervals)
    } else {
        let [from, to, step] = intervals.try_into().map_err(|_| malformed())?;
        Offsets::range(from, to, step)
    };
    Ok(offsets.alias(context.normalize_ident(alias.name.clone())))
}

fn plan_interval(expr: &Expr, context: &mut dyn RelationPlannerContext) -> Result<Interval> {
    Ok(context
        .sql_to_expr(expr.clone(), &DFSchema::empty())?
        .into())
}

fn plan_right(
    mut join: Join,
    left: &LogicalPlan,
    left_time: Option<&Expr>,
    context: &mut dyn RelationPlannerContext,
) -> Result<(LogicalPlan, MatchOptions)> {
    let horizon = is_horizon(&join);
    let JoinOperator::AsOf {
        match_condition,
        constraint,
    } = join.join_operator
    else {
        return plan_err!("an ordinary join cannot stand among the right tables of a HORIZON JOIN");
    };
    keep_order_of_subqueries(&mut join.relation);
    let right = restore_order_of_view(context.plan(join.relation)?, context.context_provider())?;
    let mut clauses = Clauses {
        schema: logical::joined_schema(left.schema(), right.schema())?,
        sides: [left.schema(), right.schema()],
        context,
        options: MatchOptions::new(),
        has_match_condition: false,
    };
    for part in left_time.into_iter().chain(match_parts(&match_condition)) {
        clauses.read_match_part(part)?;
    }
    match constraint {
        JoinConstraint::On(condition) => clauses.read_on(condition)?,
        JoinConstraint::Using(_) if horizon => {
            return plan_err!("HORIZON JOIN has no USING; list its keys as ON (col, ...)");
        }
        JoinConstraint::Using(columns) => {
            let names = columns.iter().map(|column| match &column.0[..] {
                [name] => name.as_ident().cloned(),
                _ => None,
            });
            let names = names.collect::<Option<Vec<_>>>();
            clauses.read_using(
                names.ok_or_else(|| plan_datafusion_err!("USING takes bare column names"))?,
            );
        }
        JoinConstraint::Natural | JoinConstraint::None => {}
    }
    let options = clauses.options;
    Ok((right, options))
}

/// Reads the clauses of one right table into its options.
struct Clauses<'a> {
    sides: [&'a DFSchema; 2],
    schema: DFSchema,
    context: &'a mut dyn RelationPlannerContext,
    options: MatchOptions,
    has_match_condition: bool,
}

impl Clauses<'_> {
    fn read_match_part(&mut self, expr: &Expr) -> Result<()> {
        let argument = |name| Some(<[&Expr; 1]>::try_from(arguments(expr, name)?).ok()?[0]);
        if let Some(column) = argument(LEFT_TIME) {
            self.options.left_time = Some(self.column(column)?);
        } else if let Some(column) = argument(RIGHT_TIME) {
            self.options.right_time = Some(self.column(column)?);
        } else if let Some(column) = argument(TIEBREAK) {
            self.options.tiebreak = Some(self.column(column)?);
        } else if let Some(interval) = argument(TOLERANCE) {
            self.options.tolerance = Some(plan_interval(interval, self.context)?);
        } else {
            let predicate = self.predicate(expr.clone())?;
            if !logical::compares_times(&predicate, self.sides) {
                return plan_err!(
                    "MATCH_CONDITION compares the two time columns, as in (t.ts >= q.ts), unlike `{expr}`; \
                     compute a time in a subquery, and put other predicates in ON"
                );
            }
            self.options.conditions.push(predicate);
            self.has_match_condition = true;
        }
        Ok(())
    }

    fn read_using(&mut self, mut names: Vec<Ident>) {
        if !self.has_match_condition
            && let Some(time) = names.pop()
        {
            self.options.shared_time = Some(self.bare(time));
        }
        for name in names {
            self.add_key(name);
        }
    }

    fn read_on(&mut self, condition: Expr) -> Result<()> {
        let mut pending = vec![condition];
        while let Some(expr) = pending.pop() {
            match expr {
                Expr::Nested(inner) => pending.push(*inner),
                Expr::BinaryOp {
                    left,
                    op: BinaryOperator::And,
                    right,
                } => pending.extend([*right, *left]),
                // sqlparser takes all of `b AND c` as the operand of `a IS DISTINCT FROM b AND c`.
                Expr::IsNotDistinctFrom(a, b) if is_conjunction(&b) => {
                    pending.push(reassociate(*b, |b| Expr::IsNotDistinctFrom(a, b)));
                }
                Expr::IsDistinctFrom(a, b) if is_conjunction(&b) => {
                    pending.push(reassociate(*b, |b| Expr::IsDistinctFrom(a, b)));
                }
                Expr::Identifier(name) if !self.is_flag(&name) => self.add_key(name),
                Expr::Tuple(keys) => {
                    for key in keys {
                        let Expr::Identifier(name) = key else {
                            return plan_err!(
                                "ON (col, ...) takes bare column names, not `{key}`; join predicates with AND"
                            );
                        };
                        self.add_key(name);
                    }
                }
                other => {
                    let predicate = self.predicate(other)?;
                    self.options.conditions.push(predicate);
                }
            }
        }
        Ok(())
    }

    /// Whether a bare name is a Boolean column of one side, and so a predicate.
    fn is_flag(&self, name: &Ident) -> bool {
        let field = self
            .schema
            .field_with_unqualified_name(&self.bare(name.clone()).name);
        field.is_ok_and(|field| *field.data_type() == arrow::datatypes::DataType::Boolean)
    }

    fn add_key(&mut self, name: Ident) {
        let key = self.bare(name);
        self.options = std::mem::take(&mut self.options).on([key]);
    }

    fn predicate(&mut self, expr: Expr) -> Result<datafusion::logical_expr::Expr> {
        let planned = self.context.sql_to_expr(expr.clone(), &self.schema);
        planned.map_err(|error| {
            error.context(format!(
                "`{expr}` may use only the left and this right table"
            ))
        })
    }

    fn bare(&self, name: Ident) -> Column {
        Column::new_unqualified(self.context.normalize_ident(name))
    }

    fn column(&self, expr: &Expr) -> Result<Column> {
        let normalise = |ident: &Ident| self.context.normalize_ident(ident.clone());
        match expr {
            Expr::Identifier(name) => Ok(self.bare(name.clone())),
            Expr::CompoundIdentifier(path) if path.len() == 2 => {
                let table = datafusion::common::TableReference::bare(normalise(&path[0]));
                Ok(Column::new(Some(table), normalise(&path[1])))
            }
            _ => plan_err!(
                "a time or tiebreak is a column, unlike `{expr}`; compute it in a subquery"
            ),
        }
    }
}

fn is_conjunction(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::BinaryOp {
            op: BinaryOperator::And,
            ..
        }
    )
}

/// Applies `wrap` to the first operand of a chain of ANDs.
fn reassociate(mut conjunction: Expr, wrap: impl FnOnce(Box<Expr>) -> Expr) -> Expr {
    let mut first = &mut conjunction;
    while is_conjunction(first) {
        let Expr::BinaryOp { left, .. } = first else {
            unreachable!("a conjunction is binary")
        };
        first = left;
    }
    *first = wrap(Box::new(first.clone()));
    conjunction
}
