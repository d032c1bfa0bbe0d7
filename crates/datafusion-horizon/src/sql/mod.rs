//! From SQL text to a logical plan.
//!
//! Three steps, of which hosts that call `SessionContext::sql` need only the last:
//! `tokens` makes the text parse, `statement` completes the syntax tree, and `relation` turns
//! each join in it into a logical node.

mod grouping;
mod ordered;
mod relation;
mod spelling;
mod statement;
mod tokens;
mod using;
mod walk;

use datafusion::common::config::{ConfigEntry, ExtensionOptions};
use datafusion::common::{
    DataFusionError, Result, SchemaError, not_impl_err, plan_datafusion_err, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, SetVariable, Statement as PlannedStatement};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use sqlparser::ast;
use sqlparser::dialect::{Dialect, dialect_from_str};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, Tokenizer};

pub use relation::JoinPlanner;

use crate::HorizonOptions;
use crate::copy::stage_copies;
use crate::logical::{cast_to_timestamp, has_join};
use crate::scan::store_in_one_partition;

/// Parses any number of statements, which may use `HORIZON JOIN` and `ASOF JOIN`. Nothing runs.
///
/// The state gives the dialect and the names of the aggregate functions.
pub fn parse_sql(state: &SessionState, sql: &str) -> Result<Vec<Statement>> {
    Ok(parse(state, sql)?.0)
}

/// The statements, and the place of a `HORIZON JOIN` in them that has no offsets.
fn parse(state: &SessionState, sql: &str) -> Result<(Vec<Statement>, Option<Location>)> {
    let dialect = dialect(state)?;
    let written = Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location();
    let rewritten = tokens::rewrite(written.map_err(ParserError::from)?, dialect.as_ref())?;
    let parsed = DFParserBuilder::new(rewritten.tokens)
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(state.config_options().sql_parser.recursion_limit.get())
        .build()?
        .parse_statements();
    let mut statements = Vec::from(parsed.map_err(|error| hint(error, rewritten.without_offsets))?);
    if rewritten.has_join {
        for parsed in &mut statements {
            statement::complete(parsed, state);
        }
    }
    Ok((statements, rewritten.without_offsets))
}

/// Without offsets, `HORIZON` is an alias. If the query then fails, that was hardly the intent.
fn hint(error: DataFusionError, without_offsets: Option<Location>) -> DataFusionError {
    let Some(place) = without_offsets else {
        return error;
    };
    error.context(format!(
        "HORIZON JOIN{place} has no offsets; after its last right table write \
         RANGE FROM 0s TO 30s STEP 5s AS h, or LIST (0, 1s, 5s) AS h"
    ))
}

/// Rewrites SQL text into the spelling that [`SessionContext::sql`] parses, for hosts that call it
/// themselves. The context still needs [`with_horizon`] to plan the result.
///
/// Text without our joins is neither parsed nor changed, except that `1_000` becomes `1000`.
///
/// [`SessionContext::sql`]: datafusion::prelude::SessionContext::sql
/// [`with_horizon`]: crate::HorizonExt::with_horizon
pub fn rewrite_sql(state: &SessionState, sql: &str) -> Result<String> {
    let dialect = dialect(state)?;
    let mut verbatim = Tokenizer::new(dialect.as_ref(), sql).with_unescape(false);
    let written = verbatim
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    let rewritten = tokens::rewrite(written.clone(), dialect.as_ref())?;
    if rewritten.has_join {
        let statements = parse_sql(state, sql)?.into_iter().map(statement::to_sql);
        Ok(statements.collect::<Vec<_>>().join(";\n"))
    } else if rewritten.tokens == written {
        Ok(sql.to_owned())
    } else {
        Ok(rewritten.tokens.iter().map(ToString::to_string).collect())
    }
}

/// Plans a statement from [`parse_sql`] without running it.
pub async fn plan_statement(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    if shows_our_setting(&statement) {
        // SHOW reads the information schema, which is off by default.
        let mut state = state.clone();
        state.config_mut().options_mut().catalog.information_schema = true;
        return state.statement_to_plan(statement).await;
    }
    let infers_types = matches!(&statement, Statement::Statement(inner)
        if matches!(inner.as_ref(), ast::Statement::Prepare { data_types, .. } if data_types.is_empty()));
    let planned = state.statement_to_plan(statement).await;
    let mut plan = planned.map_err(explain_missing_seconds)?;
    // An offset parameter may have any of several types, and DataFusion wants all types or none.
    if let LogicalPlan::Statement(PlannedStatement::Prepare(prepare)) = &mut plan
        && infers_types
        && has_join(&prepare.input)?
        && prepare.input.get_parameter_names()?.len() != prepare.fields.len()
    {
        prepare.fields.clear();
    }
    stage_copies(store_in_one_partition(reset_as_set(plan))?)
}

/// DataFusion resets only its own settings.
fn reset_as_set(plan: LogicalPlan) -> LogicalPlan {
    if let LogicalPlan::Statement(PlannedStatement::ResetVariable(reset)) = &plan
        && let defaults = HorizonOptions::default().entries()
        && let Some(ConfigEntry {
            key,
            value: Some(value),
            ..
        }) = defaults
            .into_iter()
            .find(|entry| entry.key == reset.variable)
    {
        return LogicalPlan::Statement(PlannedStatement::SetVariable(SetVariable {
            variable: key,
            value,
        }));
    }
    plan
}

/// Plans text that must hold exactly one statement.
pub async fn plan_sql(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    let (statements, without_offsets) = parse(state, sql)?;
    match <[Statement; 1]>::try_from(statements) {
        Ok([statement]) => plan_statement(state, statement)
            .await
            .map_err(|error| hint(error, without_offsets)),
        Err(none) if none.is_empty() => {
            plan_err!("No SQL statements were provided in the query string")
        }
        Err(_) => not_impl_err!("The context currently only supports a single SQL statement"),
    }
}

fn dialect(state: &SessionState) -> Result<Box<dyn Dialect>> {
    let name = state.config_options().sql_parser.dialect;
    dialect_from_str(name).ok_or_else(|| plan_datafusion_err!("Unsupported SQL dialect: {name}"))
}

fn shows_our_setting(statement: &Statement) -> bool {
    let Statement::Statement(statement) = statement else {
        return false;
    };
    matches!(statement.as_ref(), ast::Statement::ShowVariable { variable }
        if variable.first().is_some_and(|prefix| prefix.value.eq_ignore_ascii_case("horizon")))
}

/// The offsets of an integer time column have no `seconds`; say why.
fn explain_missing_seconds(error: DataFusionError) -> DataFusionError {
    if let DataFusionError::SchemaError(cause, _) = error.find_root()
        && let SchemaError::FieldNotFound {
            field,
            valid_fields,
        } = cause.as_ref()
        && field.name == "seconds"
        && ["offset", "timestamp"].iter().all(|name| {
            valid_fields.iter().any(|valid| {
                valid.name == *name
                    && (field.relation.is_none() || valid.relation == field.relation)
            })
        })
    {
        let cause = format!(
            "the offsets of an integer time column have no unit, so there is no {field}; \
             use their offset column, or {}",
            cast_to_timestamp("ts")
        );
        return DataFusionError::Plan(cause);
    }
    error
}
