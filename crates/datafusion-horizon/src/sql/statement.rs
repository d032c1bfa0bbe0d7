//! Completes a parsed statement, so that it means the same to stock DataFusion's planner.

use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, Statement};
use sqlparser::ast::{Ident, OrderByKind, Query, Select, SetExpr, TableAlias, TableFactor, Value};

use super::grouping::add_implicit_keys;
use super::ordered::RightSources;
use super::spelling::{is_ours, parenthesised, tables};
use super::using::merge_using_columns;
use super::walk::{Visited, walk};

pub fn complete(statement: &mut Statement, state: &SessionState) {
    let mut completer = Completer {
        state,
        right_sources: RightSources::default(),
    };
    let visit = |visited: Visited<'_>| match visited {
        Visited::AfterSelect(select) => completer.select(select),
        Visited::AfterQuery(query) => completer.query(query),
        _ => {}
    };
    match statement {
        Statement::Statement(statement) => walk(statement, visit),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => walk(query, visit),
            CopyToSource::Relation(_) => {}
        },
        Statement::Explain(explain) => complete(&mut explain.statement, state),
        Statement::CreateExternalTable(_) | Statement::Reset(_) => {}
    }
}

/// The statement as text that parses again.
pub fn to_sql(mut statement: Statement) -> String {
    let mut inner = &mut statement;
    while let Statement::Explain(explain) = inner {
        inner = &mut explain.statement;
    }
    // DataFusion prints these parts of COPY without their quotes.
    if let Statement::CopyTo(copy) = inner {
        copy.target = Value::SingleQuotedString(copy.target.clone()).to_string();
        for column in &mut copy.partitioned_by {
            if !column.starts_with(['"', '`'])
                && !column.chars().all(|c| c.is_alphanumeric() || c == '_')
            {
                *column = Ident::with_quote('"', column.as_str()).to_string();
            }
        }
        for (key, _) in &mut copy.options {
            *key = key.replace('\'', "''");
        }
    }
    statement.to_string()
}

/// The sides of our joins share column names, and DataFusion tells those apart only by a table's.
fn name_subquery(table: &mut TableFactor, unnamed: &mut usize) {
    if let TableFactor::Derived {
        alias: alias @ None,
        ..
    } = table
    {
        *unnamed += 1;
        let name = Ident::new(format!("subquery_{unnamed}"));
        *alias = Some(TableAlias {
            explicit: true,
            name,
            columns: vec![],
            at: None,
        });
    }
}

struct Completer<'a> {
    state: &'a SessionState,
    right_sources: RightSources,
}

impl Completer<'_> {
    fn select(&mut self, select: &mut Select) {
        for (table, join) in tables(&select.from) {
            if join.is_some_and(is_ours) {
                self.right_sources.add(&mut table.clone());
            }
        }
        let mut unnamed = 0;
        for item in &mut select.from {
            if !item.joins.iter().any(is_ours) {
                continue;
            }
            let joined = item.joins.iter_mut().map(|join| &mut join.relation);
            for table in [&mut item.relation].into_iter().chain(joined) {
                name_subquery(table, &mut unnamed);
            }
            // A relation planner sees a join only if it is in parentheses.
            item.relation = parenthesised(item.relation.clone(), std::mem::take(&mut item.joins));
        }
    }

    fn query(&mut self, query: &mut Query) {
        let normalise = self
            .state
            .config_options()
            .sql_parser
            .enable_ident_normalization;
        // The ORDER BY of a set operation belongs to none of its SELECTs.
        let mut order_by = match (
            query.body.as_ref(),
            query.order_by.as_mut().map(|by| &mut by.kind),
        ) {
            (SetExpr::Select(_), Some(OrderByKind::Expressions(exprs))) => exprs.as_mut_slice(),
            _ => &mut [],
        };
        let mut bodies = vec![query.body.as_mut()];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::Select(select) => {
                    let order_by = std::mem::take(&mut order_by);
                    merge_using_columns(select, order_by, normalise);
                    add_implicit_keys(select, order_by, self.state);
                }
                SetExpr::SetOperation { left, right, .. } => {
                    bodies.extend([left.as_mut(), right.as_mut()])
                }
                _ => {}
            }
        }
        self.right_sources.keep_order_of_ctes(query);
    }
}
