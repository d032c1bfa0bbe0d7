//! Recognises our joins in a syntax tree.

use sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Join, JoinOperator, ObjectName,
    TableFactor, TableWithJoins, VisitMut,
};

use super::tokens::{HORIZON_LIST, HORIZON_MATCH, HORIZON_RANGE};
use super::walk::{Visited, walk};

pub fn is_ours(join: &Join) -> bool {
    matches!(join.join_operator, JoinOperator::AsOf { .. })
}

pub fn is_horizon(join: &Join) -> bool {
    matches!(&join.join_operator, JoinOperator::AsOf { match_condition, .. }
        if arguments(match_condition, HORIZON_MATCH).is_some())
}

/// Whether this is `CROSS JOIN horizon_list(...)` or `CROSS JOIN horizon_range(...)`.
pub fn is_offsets(join: &Join) -> bool {
    matches!(join.join_operator, JoinOperator::CrossJoin(_))
        && matches!(&join.relation, TableFactor::Table { name, args: Some(_), .. }
            if is_named(name, HORIZON_LIST) || is_named(name, HORIZON_RANGE))
}

pub fn is_named(name: &ObjectName, wanted: &str) -> bool {
    matches!(&name.0[..], [part] if part.as_ident().is_some_and(|ident| ident.value.eq_ignore_ascii_case(wanted)))
}

/// The arguments of `expr`, if it is a plain call of `name`.
pub fn arguments<'a>(expr: &'a Expr, name: &str) -> Option<Vec<&'a Expr>> {
    match expr {
        Expr::Function(function) if is_named(&function.name, name) => match &function.args {
            FunctionArguments::List(list) => positional(&list.args),
            _ => None,
        },
        _ => None,
    }
}

pub fn positional(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    let exprs = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    exprs.collect()
}

pub fn parenthesised(relation: TableFactor, joins: Vec<Join>) -> TableFactor {
    if joins.is_empty() {
        return relation;
    }
    let table_with_joins = Box::new(TableWithJoins { relation, joins });
    TableFactor::NestedJoin {
        table_with_joins,
        alias: None,
    }
}

/// The tables of a FROM clause from left to right, each with the join that brings it in.
pub fn tables(from: &[TableWithJoins]) -> Vec<(&TableFactor, Option<&Join>)> {
    fn members(
        item: &TableWithJoins,
    ) -> impl DoubleEndedIterator<Item = (&TableFactor, Option<&Join>)> {
        let joined = item.joins.iter().map(|join| (&join.relation, Some(join)));
        [(&item.relation, None)].into_iter().chain(joined)
    }
    let mut pending: Vec<_> = from.iter().flat_map(members).rev().collect();
    let mut found = vec![];
    while let Some(table) = pending.pop() {
        match table.0 {
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => {
                pending.extend(members(table_with_joins).rev());
            }
            _ => found.push(table),
        }
    }
    found
}

/// The name that qualifies a table's columns.
pub fn qualifier(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        }
        | TableFactor::Function {
            alias: Some(alias), ..
        }
        | TableFactor::UNNEST {
            alias: Some(alias), ..
        }
        | TableFactor::NestedJoin {
            alias: Some(alias), ..
        } => Some(&alias.name),
        TableFactor::Table {
            name, args: None, ..
        } => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// An identifier as DataFusion resolves it.
pub fn folded(ident: &Ident, normalise: bool) -> String {
    match ident.quote_style {
        None if normalise => ident.value.to_ascii_lowercase(),
        _ => ident.value.clone(),
    }
}

/// Visits the expressions under `node` that are not in a subquery, innermost first.
pub fn for_own_exprs(node: &mut impl VisitMut, mut visit: impl FnMut(&mut Expr)) {
    let mut depth = 0;
    walk(node, |visited| match visited {
        Visited::BeforeQuery(_) => depth += 1,
        Visited::AfterQuery(_) => depth -= 1,
        Visited::AfterExpr(expr) if depth == 0 => visit(expr),
        _ => {}
    });
}
