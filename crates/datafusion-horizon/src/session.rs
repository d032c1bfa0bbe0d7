//! Registers the extension with a session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::HorizonOptions;
use crate::date_trunc::speed_up_date_trunc;
use crate::join::FuseAggregate;
use crate::logical::{HorizonQueryPlanner, PruneJoinOutput, PushFiltersPastJoins};
use crate::scan::KeepInputOrder;
use crate::sql::{JoinPlanner, plan_sql};
use crate::window::{ExposeWindowFilters, InstallWindows, ReplaceSortedWindows};

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Our physical rules, each with the name of the stock rule that it runs just ahead of.
fn physical_rules() -> Vec<(&'static str, PhysicalRule)> {
    vec![
        ("OutputRequirements", Arc::new(KeepInputOrder)),
        ("EnsureRequirements", Arc::new(InstallWindows)),
        ("EnsureCooperative", Arc::new(ReplaceSortedWindows)),
        ("CombinePartialFinalAggregate", Arc::new(FuseAggregate)),
    ]
}

/// Adds the extension to a [`SessionContext`] and runs its SQL.
#[async_trait]
pub trait HorizonExt {
    /// Registers the joins, the window operator and the `horizon.*` settings. The context's own
    /// planner, rules, tables and functions keep working.
    fn with_horizon(self) -> Self;

    /// [`SessionContext::sql`], with `HORIZON JOIN` and `ASOF JOIN`.
    async fn horizon_sql(&self, sql: &str) -> Result<DataFrame>;

    /// Plans one statement as [`horizon_sql`](Self::horizon_sql) does, but runs nothing, not even
    /// DDL. [`SessionContext::execute_logical_plan`] runs the result.
    async fn horizon_plan(&self, sql: &str) -> Result<LogicalPlan>;
}

#[async_trait]
impl HorizonExt for SessionContext {
    fn with_horizon(self) -> Self {
        let builder = SessionStateBuilder::new_from_existing(self.state());
        let builder = builder.with_session_id(self.session_id()).with_horizon();
        *self.state_ref().write() = builder.build();
        self
    }

    async fn horizon_sql(&self, sql: &str) -> Result<DataFrame> {
        let plan = self.horizon_plan(sql).await?;
        self.execute_logical_plan(plan).await
    }

    async fn horizon_plan(&self, sql: &str) -> Result<LogicalPlan> {
        plan_sql(&self.state(), sql).await
    }
}

/// Adds the extension to a [`SessionStateBuilder`].
pub trait HorizonBuilderExt {
    /// Registers the joins, the window operator and the `horizon.*` settings. Call it after any
    /// method that replaces the configuration, the query planner or a whole list of rules.
    fn with_horizon(self) -> Self;
}

impl HorizonBuilderExt for SessionStateBuilder {
    fn with_horizon(mut self) -> Self {
        let extensions = &mut self
            .config()
            .get_or_insert_default()
            .options_mut()
            .extensions;
        if extensions.get::<HorizonOptions>().is_none() {
            extensions.insert(HorizonOptions::default());
        }

        self.relation_planners()
            .get_or_insert_default()
            .push(Arc::new(JoinPlanner));
        add_logical_rules(self.optimizer().get_or_insert_default());
        speed_up_date_trunc(self.scalar_functions().get_or_insert_default());
        let host = self.query_planner().take();
        *self.query_planner() = Some(Arc::new(HorizonQueryPlanner { host }));

        let rules = &mut self.physical_optimizers().get_or_insert_default().rules;
        for (successor, rule) in physical_rules() {
            rules.retain(|present| present.name() != rule.name());
            let place = rules.iter().position(|stock| stock.name() == successor);
            rules.insert(place.unwrap_or(rules.len()), rule);
        }
        self
    }
}

fn add_logical_rules(Optimizer { rules }: &mut Optimizer) {
    if rules
        .iter()
        .any(|rule| rule.name() == PruneJoinOutput.name())
    {
        return;
    }
    for rule in rules
        .iter_mut()
        .filter(|rule| rule.name() == "push_down_filter")
    {
        *rule = Arc::new(PushFiltersPastJoins(Arc::clone(rule)));
    }
    rules.push(Arc::new(PruneJoinOutput));
    rules.push(Arc::new(ExposeWindowFilters));
}
