//! Writes out the `GROUP BY` that a SELECT over a `HORIZON JOIN` may leave implicit.

use datafusion::execution::SessionState;
use sqlparser::ast::{Expr, GroupByExpr, Ident, OrderByExpr, Select, SelectItem, VisitMut};

use super::spelling::{folded, for_own_exprs, is_offsets, qualifier, tables};

/// What an expression is made of, outside its subqueries.
#[derive(Default)]
struct Parts {
    aggregate: bool,
    window: bool,
    columns: Vec<Vec<Ident>>,
}

impl Parts {
    fn of(node: &mut impl VisitMut, state: &SessionState) -> Self {
        let mut parts = Self::default();
        for_own_exprs(node, |expr| match expr {
            Expr::Function(function) if function.over.is_some() => parts.window = true,
            Expr::Function(function) => {
                let name = match &function.name.0[..] {
                    [part] => part.as_ident().map(|ident| folded(ident, true)),
                    _ => Some(function.name.to_string()),
                };
                parts.aggregate |= name.is_some_and(|name| {
                    state.aggregate_functions().contains_key(&name)
                        && !state.scalar_functions().contains_key(&name)
                });
            }
            other => parts
                .columns
                .extend(column_path(other).map(<[Ident]>::to_vec)),
        });
        parts
    }
}

fn column_path(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(path) => Some(path),
        _ => None,
    }
}

pub fn add_implicit_keys(select: &mut Select, order_by: &mut [OrderByExpr], state: &SessionState) {
    let offsets: Vec<Ident> = tables(&select.from)
        .into_iter()
        .filter(|(_, join)| join.is_some_and(is_offsets))
        .filter_map(|(table, _)| qualifier(table).cloned())
        .collect();
    let is_grouped =
        !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    if offsets.is_empty() || is_grouped {
        return;
    }
    let aggregates = Parts::of(&mut select.projection, state).aggregate
        || Parts::of(&mut select.having, state).aggregate
        || Parts::of(&mut select.qualify, state).aggregate
        || Parts::of(&mut select.named_window, state).aggregate
        || order_by
            .iter_mut()
            .any(|sort| Parts::of(sort, state).aggregate);
    if !aggregates {
        return;
    }

    let mut keys = vec![];
    let mut key_columns = vec![];
    let mut aliases = vec![];
    for item in &mut select.projection {
        let expr = match item {
            SelectItem::UnnamedExpr(expr) => expr,
            SelectItem::ExprWithAlias { expr, alias } => {
                aliases.push(folded(alias, true));
                expr
            }
            // Only the planner knows what a wildcard stands for.
            _ => return select.group_by = GroupByExpr::All(vec![]),
        };
        let parts = Parts::of(expr, state);
        if !parts.aggregate && !parts.window && !parts.columns.is_empty() && !keys.contains(expr) {
            keys.push(expr.clone());
            key_columns.extend(parts.columns);
        }
    }

    // `SELECT h.offset / 1000 ... ORDER BY h.offset` groups by the offset as well.
    let is_offset = |path: &[Ident]| {
        let (name, table) = match path {
            [name] => (name, None),
            [table, name] => (name, Some(folded(table, true))),
            _ => return false,
        };
        matches!(folded(name, true).as_str(), "offset" | "seconds")
            && table.is_none_or(|table| offsets.iter().any(|h| folded(h, true) == table))
    };
    if key_columns.iter().any(|path| is_offset(path)) {
        for OrderByExpr { expr, .. } in order_by {
            let is_alias =
                matches!(expr, Expr::Identifier(name) if aliases.contains(&folded(name, true)));
            if column_path(expr).is_some_and(is_offset) && !is_alias && !keys.contains(expr) {
                keys.push(expr.clone());
            }
        }
    }
    select.group_by = GroupByExpr::Expressions(keys, vec![]);
}
