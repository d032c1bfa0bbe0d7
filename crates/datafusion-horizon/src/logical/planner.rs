//! Turns the logical node into the operator, beside whatever planner the host has.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, TableScan, TableType, UserDefinedLogicalNode,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use super::lower::{Lowered, lower};
use super::node::HorizonJoin;
use super::repeats::RepeatedInputs;
use crate::HorizonOptions;
use crate::join::HorizonJoinExec;

/// Plans `HORIZON JOIN` and `ASOF JOIN`, for a host that installs a query planner of its own after
/// `with_horizon`.
#[derive(Debug, Default)]
pub struct HorizonExtensionPlanner;

#[async_trait]
impl ExtensionPlanner for HorizonExtensionPlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Joins(RepeatedInputs::default())
            .plan_extension(
                planner,
                node,
                logical_inputs,
                physical_inputs,
                session,
                context,
            )
            .await
    }
}

/// Plans the joins of one plan.
struct Joins(RepeatedInputs);

#[async_trait]
impl ExtensionPlanner for Joins {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(join) = node.as_any().downcast_ref::<HorizonJoin>() else {
            return Ok(None);
        };
        let Lowered { spec, casts } = lower(join, &HorizonOptions::of(session.config_options()))?;
        let shared = join
            .inputs
            .iter()
            .zip(&casts)
            .skip(1)
            .map(|(right, casts)| match casts.is_empty() {
                true => self.0.find(right),
                false => Ok(None),
            });
        let shared = shared.collect::<Result<_>>()?;
        let inputs = physical_inputs
            .iter()
            .zip(casts)
            .map(|(input, casts)| with_casts(input, casts));
        let mut rights = inputs.collect::<Result<Vec<_>>>()?;
        let left = rights.remove(0);
        let schema = Arc::clone(join.schema.inner());
        let exec = HorizonJoinExec::try_new(
            left,
            rights,
            spec,
            schema,
            session.config().target_partitions(),
        )?;
        Ok(Some(Arc::new(exec.with_shared_rights(shared))))
    }
}

/// Appends casts of the given columns. They are made this late because only now are types final.
fn with_casts(
    input: &Arc<dyn ExecutionPlan>,
    casts: Vec<(usize, DataType)>,
) -> Result<Arc<dyn ExecutionPlan>> {
    if casts.is_empty() {
        return Ok(Arc::clone(input));
    }
    let schema = input.schema();
    let column =
        |at: usize| Arc::new(Column::new(schema.field(at).name(), at)) as Arc<dyn PhysicalExpr>;
    let mut exprs: Vec<_> = schema
        .fields()
        .iter()
        .enumerate()
        .map(|(at, field)| (column(at), field.name().clone()))
        .collect();
    for (at, data_type) in casts {
        let name = format!("{} as {data_type}", schema.field(at).name());
        exprs.push((cast(column(at), &schema, data_type)?, name));
    }
    Ok(Arc::new(ProjectionExec::try_new(exprs, Arc::clone(input))?))
}

/// Hands every plan without our joins to the planner that the session had.
#[derive(Debug)]
pub struct HorizonQueryPlanner {
    pub host: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

#[async_trait]
impl QueryPlanner for HorizonQueryPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut planners: Vec<Arc<dyn ExtensionPlanner + Send + Sync>> =
            vec![Arc::new(Joins(RepeatedInputs::of(plan)?))];
        if let Some(host) = &self.host {
            if !has_join(plan)? {
                return host.create_physical_plan(plan, session).await;
            }
            planners.push(Arc::new(HostNodes(Arc::clone(host))));
        }
        DefaultPhysicalPlanner::with_extension_planners(planners)
            .create_physical_plan(plan, session)
            .await
    }
}

pub fn has_join(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        Ok(HorizonJoin::of(node).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// Has the host's planner plan each of its own nodes in a plan that also holds our joins.
struct HostNodes(Arc<dyn QueryPlanner + Send + Sync>);

impl HostNodes {
    async fn plan(
        &self,
        plan: LogicalPlan,
        session: &dyn Session,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        // The whole plan is optimised later, once.
        let plain = session
            .as_any()
            .downcast_ref::<SessionState>()
            .map(|state| {
                SessionStateBuilder::new_from_existing(state.clone())
                    .with_session_id(state.session_id().to_owned())
                    .with_physical_optimizer_rules(vec![])
                    .build()
            });
        let session = plain
            .as_ref()
            .map_or(session, |state| state as &dyn Session);
        self.0.create_physical_plan(&plan, session).await.map(Some)
    }
}

#[async_trait]
impl ExtensionPlanner for HostNodes {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let stand_in = |(logical, physical): (&&LogicalPlan, &Arc<dyn ExecutionPlan>)| {
            LogicalPlan::TableScan(TableScan {
                table_name: "planned".into(),
                source: provider_as_source(Arc::new(Planned(Arc::clone(physical)))),
                projection: None,
                projected_schema: Arc::clone(logical.schema()),
                filters: vec![],
                fetch: None,
                statistics_requests: Default::default(),
            })
        };
        let inputs = logical_inputs
            .iter()
            .zip(physical_inputs)
            .map(stand_in)
            .collect();
        let node = node.with_exprs_and_inputs(node.expressions(), inputs)?;
        self.plan(LogicalPlan::Extension(Extension { node }), session)
            .await
    }

    async fn plan_table_scan(
        &self,
        _: &dyn PhysicalPlanner,
        scan: &TableScan,
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        self.plan(LogicalPlan::TableScan(scan.clone()), session)
            .await
    }
}

/// An input that is planned already, as a table.
#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait]
impl TableProvider for Planned {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::clone(&self.0))
    }
}
