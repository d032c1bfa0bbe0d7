//! Gives the columns of `ASOF JOIN ... USING` their SQL meaning: a bare name is the left's, `*`
//! shows it once, and the right's stays within reach by its qualified name.

use sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, OrderByExpr,
    Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, WildcardAdditionalOptions,
};

use super::spelling::{folded, for_own_exprs, is_ours, qualifier, tables};

pub fn merge_using_columns(select: &mut Select, order_by: &mut [OrderByExpr], normalise: bool) {
    let from = tables(&select.from);
    let mut merged: Vec<(String, Ident)> = vec![];
    let mut leftmost = None;
    for (table, join) in &from {
        match join {
            None => leftmost = qualifier(table),
            Some(join) if is_ours(join) => {
                let names = using_columns(join, normalise).into_iter();
                merged.extend(names.filter_map(|name| Some((name, leftmost?.clone()))));
            }
            Some(_) => {}
        }
    }
    if merged.is_empty() {
        return;
    }

    let wildcards: Option<Vec<_>> = from
        .iter()
        .map(|(table, join)| wildcard(table, *join, normalise))
        .collect();
    let mut aliases = vec![];
    for item in std::mem::take(&mut select.projection) {
        match (&item, &wildcards) {
            (SelectItem::Wildcard(options), Some(wildcards)) if options.to_string().is_empty() => {
                select.projection.extend(wildcards.iter().cloned());
                continue;
            }
            (SelectItem::ExprWithAlias { alias, .. }, _) => aliases.push(folded(alias, normalise)),
            _ => {}
        }
        select.projection.push(item);
    }

    let qualify = |expr: &mut Expr| {
        if let Expr::Identifier(name) = expr
            && let Some((_, table)) = merged
                .iter()
                .find(|(key, _)| *key == folded(name, normalise))
        {
            *expr = Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
        }
    };
    for_own_exprs(&mut select.projection, qualify);
    for_own_exprs(&mut select.distinct, qualify);
    for_own_exprs(&mut select.selection, qualify);
    for_own_exprs(&mut select.group_by, qualify);
    for_own_exprs(&mut select.having, qualify);
    for_own_exprs(&mut select.named_window, qualify);
    for_own_exprs(&mut select.qualify, qualify);
    for sort in order_by {
        if !matches!(&sort.expr, Expr::Identifier(name) if aliases.contains(&folded(name, normalise)))
        {
            for_own_exprs(sort, qualify);
        }
    }
}

fn using_columns(join: &Join, normalise: bool) -> Vec<String> {
    use JoinOperator::{AsOf, Inner, Join, Left, LeftOuter};
    match &join.join_operator {
        AsOf {
            constraint: JoinConstraint::Using(columns),
            ..
        }
        | Join(JoinConstraint::Using(columns))
        | Inner(JoinConstraint::Using(columns))
        | Left(JoinConstraint::Using(columns))
        | LeftOuter(JoinConstraint::Using(columns)) => {
            let names = columns
                .iter()
                .filter_map(|column| column.0.last()?.as_ident());
            names.map(|name| folded(name, normalise)).collect()
        }
        _ => vec![],
    }
}

/// `table.* EXCLUDE (its USING columns)`.
fn wildcard(table: &TableFactor, join: Option<&Join>, normalise: bool) -> Option<SelectItem> {
    let excluded = join
        .map(|join| using_columns(join, normalise))
        .unwrap_or_default();
    let names: Vec<_> = excluded
        .into_iter()
        .map(|name| Ident::with_quote('"', name).into())
        .collect();
    let options = WildcardAdditionalOptions {
        opt_exclude: (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names)),
        ..Default::default()
    };
    let name = ObjectName::from(qualifier(table)?.clone());
    Some(SelectItem::QualifiedWildcard(
        SelectItemQualifiedWildcardKind::ObjectName(name),
        options,
    ))
}
