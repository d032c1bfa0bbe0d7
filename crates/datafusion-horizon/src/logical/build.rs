//! Builds and checks the logical node. SQL and the DataFrame API both end here.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};

use super::columns::{Computed, Side, leftmost};
use super::lower::lower;
use super::node::{Definition, HorizonJoin, Match};
use super::offsets::Offsets;
use super::options::{Direction, Key, MatchOptions};
use super::predicates::Predicates;
use super::ties::carry_order;
use super::time_column::default_time;
use crate::HorizonOptions;

/// The most right tables in one join.
const MAX_RIGHT_TABLES: usize = 64;
/// The most joins of ours that may stand on top of one another. Planning and polling recurse
/// through each.
const MAX_DEPTH: usize = 32;

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return plan_err!(
            "HORIZON and ASOF joins nest at most {MAX_DEPTH} deep, but these nest {depth} deep; \
             store a partial result with CREATE TABLE AS, or list several right tables in one HORIZON JOIN"
        );
    }
    Ok(())
}

/// A horizon join, or without offsets an as-of join.
pub fn join(
    left: LogicalPlan,
    rights: Vec<(LogicalPlan, MatchOptions)>,
    offsets: Option<Offsets>,
    settings: &HorizonOptions,
) -> Result<LogicalPlan> {
    if !(1..=MAX_RIGHT_TABLES).contains(&rights.len()) {
        return plan_err!(
            "a join takes 1 to {MAX_RIGHT_TABLES} right tables, but this one has {}; \
             to match more, put them in one table with a key that tells them apart",
            rights.len()
        );
    }
    let tables = || {
        [&left]
            .into_iter()
            .chain(rights.iter().map(|(plan, _)| plan))
    };
    let depth = 1 + tables().try_fold(0, |deepest, table| {
        depth_of(table).map(|depth| deepest.max(depth))
    })?;
    check_depth(depth)?;
    let visible: HashSet<Column> = tables()
        .flat_map(|table| table.schema().columns())
        .collect();

    let left_side = Side {
        name: "left",
        plan: &left,
    };
    let mut left_columns = Computed::over(&left);
    let mut left_time = None;
    let mut inputs = vec![];
    let mut matches = vec![];
    for (plan, options) in rights {
        let predicates = Predicates::of(
            &options,
            left_side,
            Side {
                name: "right",
                plan: &plan,
            },
        )?;
        if let Some(time) = named_left_time(left_side, &options, &predicates)? {
            check_one_time("left", left_time.get_or_insert_with(|| time.clone()), &time)?;
        }
        let (input, matched) = right_input(plan, options, predicates, &mut left_columns)?;
        inputs.push(input);
        matches.push(matched);
    }
    let left_time = left_time.map_or_else(|| default_time(left_side), Ok)?;
    inputs.insert(0, left_columns.project(left)?);

    let columns = inputs.iter().flat_map(|input| input.schema().columns());
    let omitted = columns.filter(|column| !visible.contains(column)).collect();
    let definition = Arc::new(Definition {
        left_time,
        offsets,
        rights: matches,
        depth,
    });
    let node = HorizonJoin::try_new(inputs, definition, omitted)?;
    if node.definition.pending().next().is_none() {
        // Report a fault now, not when the query runs.
        lower(&node, settings)?;
    }
    Ok(node.into_plan())
}

fn depth_of(plan: &LogicalPlan) -> Result<usize> {
    let mut deepest = 0;
    plan.apply_with_subqueries(|plan| {
        let Some(join) = HorizonJoin::of(plan) else {
            return Ok(TreeNodeRecursion::Continue);
        };
        deepest = deepest.max(join.definition.depth);
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(deepest)
}

fn named_left_time(
    left: Side,
    options: &MatchOptions,
    predicates: &Predicates,
) -> Result<Option<Column>> {
    let named = options
        .left_time
        .as_ref()
        .map(|time| left.column(time))
        .transpose()?;
    let Some(inequality) = &predicates.inequality else {
        return Ok(named);
    };
    // TIMESTAMP(col) speaks for the leftmost table; a later join may count from another's time.
    if let Some(named) = named
        && leftmost(left.plan).schema().has_column(&inequality.left)
    {
        check_one_time("left", &named, &inequality.left)?;
    }
    Ok(Some(inequality.left.clone()))
}

fn check_one_time(side: &str, first: &Column, second: &Column) -> Result<()> {
    if first != second {
        return plan_err!(
            "the {side} side of a join has one time column, but both {first} and {second} are named as it; \
             name just one, and move any other inequality to WHERE"
        );
    }
    Ok(())
}

fn right_time(
    right: Side,
    options: &MatchOptions,
    predicates: &Predicates,
) -> Result<(Column, Direction)> {
    let named = options
        .right_time
        .as_ref()
        .map(|time| right.column(time))
        .transpose()?;
    let Some(inequality) = &predicates.inequality else {
        return Ok((
            named.map_or_else(|| default_time(right), Ok)?,
            options.direction,
        ));
    };
    check_one_time(
        "right",
        named.as_ref().unwrap_or(&inequality.right),
        &inequality.right,
    )?;
    if ![Direction::default(), inequality.direction].contains(&options.direction) {
        return plan_err!(
            "the inequality between {} and {} already gives the direction; drop forward() and strict()",
            inequality.left,
            inequality.right
        );
    }
    Ok((inequality.right.clone(), inequality.direction))
}

/// Filters a right table and computes its keys and tiebreaks, and their partners on the left.
fn right_input(
    plan: LogicalPlan,
    options: MatchOptions,
    predicates: Predicates,
    left_columns: &mut Computed,
) -> Result<(LogicalPlan, Match)> {
    let side = Side {
        name: "right",
        plan: &plan,
    };
    let (time, direction) = right_time(side, &options, &predicates)?;
    let named_tiebreak = options
        .tiebreak
        .as_ref()
        .map(|column| side.column(column))
        .transpose()?;

    let settled = predicates
        .keys
        .iter()
        .map(|key| key.right.clone())
        .chain([Expr::Column(time.clone())]);
    let (mut plan, order) = carry_order(plan, settled.collect())?;
    if let Some(predicate) = conjunction(predicates.right_filters) {
        plan = LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(plan))?);
    }

    let mut columns = Computed::over(&plan);
    // The last row wins looking backward and the first looking forward; NULL loses either way.
    let named_order =
        named_tiebreak.map(|column| Expr::Column(column).sort(true, !direction.forward));
    let mut tiebreak: Vec<(Column, SortOptions)> = vec![];
    for sort in named_order.into_iter().chain(order) {
        let column = columns.column(sort.expr);
        if tiebreak.iter().all(|(earlier, _)| *earlier != column) {
            tiebreak.push((column, SortOptions::new(!sort.asc, sort.nulls_first)));
        }
    }
    let keys = predicates.keys.into_iter().map(|key| Key {
        left: left_columns.column(key.left),
        right: columns.column(key.right),
        null_equals_null: key.null_equals_null,
    });
    let keys = keys.collect();
    let left_condition =
        conjunction(predicates.left_filters).map(|predicate| left_columns.column(predicate));
    let matched = Match {
        time,
        direction,
        tolerance: options.tolerance,
        keys,
        tiebreak,
        left_condition,
    };
    Ok((columns.project(plan)?, matched))
}
