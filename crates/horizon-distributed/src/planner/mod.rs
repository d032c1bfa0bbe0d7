//! Turns the plan for one machine into stages for many.
//!
//! Our joins are rewritten so that they can be split, the engine places the network boundaries,
//! and the result is used only if all that must travel can. Otherwise the query runs here.

mod held;
mod joins;
mod leaves;
mod shipping;
mod tasks;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_distributed::{DistributedExec, DistributedExt, SessionStateBuilderExt};

use self::joins::Splitter;
pub(crate) use self::leaves::deal_leaf;
use self::tasks::TaskLimits;
use crate::plan::Plan;

#[derive(Debug)]
pub(crate) struct ClusterPlanner {
    pub local: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

#[async_trait]
impl QueryPlanner for ClusterPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let stock = DefaultPhysicalPlanner::default();
        let plan = match &self.local {
            Some(local) => local.create_physical_plan(plan, session).await?,
            None => stock.create_physical_plan(plan, session).await?,
        };
        match session.as_any().downcast_ref::<SessionState>() {
            Some(state) => distribute(plan, state).await,
            None => plan_err!("a cluster's queries must be planned by a SessionState"),
        }
    }
}

async fn distribute(plan: Plan, state: &SessionState) -> Result<Plan> {
    if plan.exists(|node| Ok(node.boundedness().is_unbounded()))? {
        return Ok(plan);
    }
    let mut splitter = Splitter {
        state,
        limits: TaskLimits::default(),
        evaluated: Vec::new(),
    };
    let split = splitter.split(Arc::clone(&plan), false).await?;

    let mut state = state.clone();
    (state.config_mut()).set_distributed_desired_task_count_handler(splitter.limits);
    let mut engine = SessionStateBuilder::new()
        .with_query_planner(Arc::new(Planned(split)))
        .with_distributed_planner();
    let engine = engine.query_planner().take().expect("one was just added");
    let unread = LogicalPlanBuilder::empty(false).build()?;
    let staged = engine.create_physical_plan(&unread, &state).await?;

    let has_stages = staged.exists(|node| Ok(node.is::<DistributedExec>()))?;
    if has_stages && shipping::can_ship(&staged, state.config()) {
        return Ok(staged);
    }
    let local = plan.transform_down(|node| {
        let mut evaluated = splitter.evaluated.iter();
        Ok(match evaluated.find(|(left, _)| Arc::ptr_eq(left, &node)) {
            Some((_, rows)) => Transformed::yes(Arc::clone(rows)),
            None => Transformed::no(node),
        })
    });
    Ok(local?.data)
}

/// Hands a finished plan to the engine, which stages only what another planner gives it.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(Arc::clone(&self.0))
    }
}
