//! Finds a side's time column where the query names none.

use std::iter::successors;

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, TableScan};
use datafusion::physical_expr::expressions::Column as PhysicalColumn;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::FutureExt;

use super::clock::can_be_time;
use super::columns::{Side, left_input, leftmost, unaliased};
use super::node::HorizonJoin;

/// The leftmost table's: the column that an earlier join took, its only timestamp column, or the
/// one that it is declared sorted by.
pub fn default_time(side: Side) -> Result<Column> {
    let table = leftmost(side.plan);
    let schema = table.schema();
    let earlier = successors(Some(side.plan), |plan| left_input(plan))
        .filter_map(HorizonJoin::of)
        .map(|join| &join.definition.left_time)
        .find(|time| schema.has_column(time));
    if let Some(time) = earlier {
        return Ok(time.clone());
    }

    let columns_where = |wanted: fn(&DataType) -> bool| -> Vec<Column> {
        schema
            .iter()
            .filter(|(_, field)| wanted(field.data_type()))
            .map(Column::from)
            .collect()
    };
    let timestamps = columns_where(|data_type| matches!(data_type, DataType::Timestamp(..)));
    if let [only] = &timestamps[..] {
        return Ok(only.clone());
    }
    let ranked = timestamps
        .iter()
        .filter_map(|column| Some((place_in_order(table, column)?, column)));
    if let Some((_, sorted)) = ranked.min() {
        return Ok(sorted.clone());
    }

    let (problem, candidates) = match timestamps.len() {
        0 => ("no timestamp column", columns_where(can_be_time)),
        _ => ("several timestamp columns", timestamps),
    };
    let name = side.name;
    let Some(example) = candidates.iter().min_by_key(|c| {
        schema
            .qualified_field_from_column(c)
            .is_ok_and(|(_, field)| field.data_type().is_integer())
    }) else {
        return plan_err!(
            "the {name} side of the join has no time column among {}; cast one in a subquery, \
             as in CAST(ts AS TIMESTAMP)",
            schema.field_names().join(", ")
        );
    };
    plan_err!(
        "the {name} side of the join has {problem}; its time could be {}. Name it after the table, \
         as in TIMESTAMP({}), or with an inequality in ON ({name}_time in the DataFrame API)",
        candidates
            .iter()
            .map(Column::flat_name)
            .collect::<Vec<_>>()
            .join(" or "),
        example.name
    )
}

/// Where `column` stands in the order that the table under `plan` declares.
fn place_in_order(mut plan: &LogicalPlan, column: &Column) -> Option<usize> {
    let mut at = plan.schema().maybe_index_of_column(column)?;
    loop {
        plan = match plan {
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Filter(filter) => &filter.input,
            LogicalPlan::Limit(limit) => &limit.input,
            LogicalPlan::Window(window) if at < window.input.schema().fields().len() => {
                &window.input
            }
            LogicalPlan::Projection(projection) => {
                let source = unaliased(&projection.expr[at]).try_as_col()?;
                at = projection.input.schema().maybe_index_of_column(source)?;
                &projection.input
            }
            LogicalPlan::Sort(sort) => {
                return place_by_name(&sort.expr, plan.schema().field(at).name());
            }
            LogicalPlan::TableScan(scan) => {
                return place_in_scan(scan, plan.schema().field(at).name());
            }
            _ => return None,
        };
    }
}

fn place_by_name(order: &[SortExpr], name: &str) -> Option<usize> {
    order
        .iter()
        .position(|sort| matches!(&sort.expr, Expr::Column(column) if column.name == name))
}

fn place_in_scan(scan: &TableScan, name: &str) -> Option<usize> {
    let table = source_as_provider(&scan.source).ok()?;
    if let Some(files) = table.downcast_ref::<ListingTable>() {
        return place_by_name(files.options().file_sort_order.first()?, name);
    }
    // Other tables declare their order only through their scan. This part of planning cannot
    // wait, but memory tables and streams answer at once.
    let session = SessionStateBuilder::new().build();
    let plan = table.scan(&session, None, &[], None).now_or_never()?.ok()?;
    let is_wanted = |column: &PhysicalColumn| column.name() == name;
    plan.output_ordering()?
        .iter()
        .position(|sort| sort.expr.downcast_ref().is_some_and(is_wanted))
}
