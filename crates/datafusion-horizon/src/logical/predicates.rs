//! Sorts the predicates of `ON` into keys, filters and the inequality between the times.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};

use super::columns::{Side, joined_schema, map_columns};
use super::options::{Direction, Key, MatchOptions};

/// `left.ts >= right.ts`, or one of its three variants.
pub struct Inequality {
    pub left: Column,
    pub right: Column,
    pub direction: Direction,
}

/// The predicates of one right table, with every column resolved.
pub struct Predicates {
    pub keys: Vec<Key<Expr>>,
    pub inequality: Option<Inequality>,
    pub left_filters: Vec<Expr>,
    pub right_filters: Vec<Expr>,
}

#[derive(PartialEq)]
enum Reads {
    Nothing,
    Left,
    Right,
    Both,
}

impl Predicates {
    pub fn of(options: &MatchOptions, left: Side, right: Side) -> Result<Self> {
        let resolve = |side: Side, exprs: &[Expr]| {
            exprs
                .iter()
                .map(|e| side.expr(e.clone()))
                .collect::<Result<_>>()
        };
        let key = |key: &Key<Expr>| {
            Ok(Key {
                left: left.expr(key.left.clone())?,
                right: right.expr(key.right.clone())?,
                ..*key
            })
        };
        let shared = |time: &Column| -> Result<_> {
            Ok(Inequality {
                left: left.column(time)?,
                right: right.column(time)?,
                direction: Direction::default(),
            })
        };
        let mut sorted = Self {
            keys: options.keys.iter().map(key).collect::<Result<_>>()?,
            inequality: options.shared_time.as_ref().map(shared).transpose()?,
            left_filters: resolve(left, &options.left_filters)?,
            right_filters: resolve(right, &options.right_filters)?,
        };

        let sides = [left.plan.schema().as_ref(), right.plan.schema().as_ref()];
        let schema = joined_schema(sides[0], sides[1])?;
        for predicate in options
            .conditions
            .iter()
            .cloned()
            .flat_map(split_conjunction_owned)
        {
            let qualify = |column: &Column| Ok(schema.qualified_field_from_column(column)?.into());
            sorted.add(map_columns(predicate, qualify)?, sides)?;
        }
        for filter in sorted.left_filters.iter().chain(&sorted.right_filters) {
            let data_type = filter.get_type(&schema)?;
            if !matches!(data_type, DataType::Boolean | DataType::Null) {
                return plan_err!(
                    "a predicate in ON must be Boolean, but `{}` is {data_type}; compare it with something",
                    filter.human_display()
                );
            }
        }
        let keys = sorted.keys.iter().flat_map(|key| [&key.left, &key.right]);
        for expr in keys.chain(&sorted.left_filters) {
            check_computable(expr, false)?;
        }
        for expr in &sorted.right_filters {
            check_computable(expr, true)?;
        }
        Ok(sorted)
    }

    fn add(&mut self, predicate: Expr, sides: [&DFSchema; 2]) -> Result<()> {
        match reads(&predicate, sides) {
            Reads::Nothing if predicate == lit(true) => {}
            Reads::Nothing | Reads::Left => self.left_filters.push(predicate),
            Reads::Right => self.right_filters.push(predicate),
            Reads::Both => {
                if let Some((left, op @ (Operator::Eq | Operator::IsNotDistinctFrom), right)) =
                    across(&predicate, sides)
                {
                    let null_equals_null = op == Operator::IsNotDistinctFrom;
                    self.keys.push(Key {
                        left: left.clone(),
                        right: right.clone(),
                        null_equals_null,
                    });
                    return Ok(());
                }
                let shown = predicate.human_display();
                let Some(found) = inequality(&predicate, sides) else {
                    return plan_err!(
                        "a predicate on both sides of the join must be a key (t.a = q.a) or compare the two time \
                         columns (t.ts >= q.ts), unlike `{shown}`; move it to WHERE to test each match, \
                         or compute a time column in a subquery"
                    );
                };
                if self.inequality.replace(found).is_some() {
                    return plan_err!(
                        "a right table takes one inequality, which names the time columns, but `{shown}` is a second; \
                         bound the distance with TOLERANCE, or move it to WHERE"
                    );
                }
            }
        }
        Ok(())
    }
}

/// Keys and left predicates become projections, where DataFusion runs fewer subqueries than in filters.
fn check_computable(expr: &Expr, is_filter: bool) -> Result<()> {
    expr.apply(|part| match part {
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => plan_err!(
            "ON cannot hold an aggregate or window function, as `{}` does; compute it in a subquery",
            expr.human_display()
        ),
        Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) if !is_filter => plan_err!(
            "in ON, only a predicate on the right table can test a subquery's rows, unlike `{expr}`; \
             move it to WHERE, or LEFT JOIN the subquery first and test its column"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(())
}

pub fn compares_times(predicate: &Expr, sides: [&DFSchema; 2]) -> bool {
    inequality(predicate, sides).is_some()
}

fn inequality(predicate: &Expr, sides: [&DFSchema; 2]) -> Option<Inequality> {
    let (Expr::Column(left), op, Expr::Column(right)) = across(predicate, sides)? else {
        return None;
    };
    let (forward, strict) = match op {
        Operator::GtEq => (false, false),
        Operator::Gt => (false, true),
        Operator::LtEq => (true, false),
        Operator::Lt => (true, true),
        _ => return None,
    };
    Some(Inequality {
        left: left.clone(),
        right: right.clone(),
        direction: Direction { forward, strict },
    })
}

/// A comparison of a left expression with a right one, turned so that the left comes first.
fn across<'a>(
    predicate: &'a Expr,
    sides: [&DFSchema; 2],
) -> Option<(&'a Expr, Operator, &'a Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = predicate else {
        return None;
    };
    match (reads(left, sides), reads(right, sides)) {
        (Reads::Left, Reads::Right) => Some((left, *op, right)),
        (Reads::Right, Reads::Left) if *op == Operator::IsNotDistinctFrom => {
            Some((right, *op, left))
        }
        (Reads::Right, Reads::Left) => Some((right, op.swap()?, left)),
        _ => None,
    }
}

fn reads(expr: &Expr, sides: [&DFSchema; 2]) -> Reads {
    let columns = columns_read(expr);
    match sides.map(|side| columns.iter().any(|column| side.has_column(column))) {
        [false, false] => Reads::Nothing,
        [true, false] => Reads::Left,
        [false, true] => Reads::Right,
        [true, true] => Reads::Both,
    }
}

/// The columns of its input that `expr` reads, also from within a subquery.
pub fn columns_read(expr: &Expr) -> Vec<&Column> {
    let mut columns = vec![];
    let _ = expr.apply(|expr| {
        let subquery = match expr {
            Expr::Column(column) => {
                columns.push(column);
                None
            }
            Expr::ScalarSubquery(subquery) => Some(subquery),
            Expr::Exists(exists) => Some(&exists.subquery),
            Expr::InSubquery(within) => Some(&within.subquery),
            Expr::SetComparison(comparison) => Some(&comparison.subquery),
            _ => None,
        };
        for outer in subquery
            .iter()
            .flat_map(|subquery| &subquery.outer_ref_columns)
        {
            if let Expr::OuterReferenceColumn(_, column) = outer {
                columns.push(column);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}
