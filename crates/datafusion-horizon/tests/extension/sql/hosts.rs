//! Living beside a host's own planner and its own calls of `ctx.sql`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore, Volatility,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use datafusion::prelude::*;
use datafusion_horizon::{
    HorizonBuilderExt, HorizonDataFrameExt, HorizonExt, HorizonExtensionPlanner, MatchOptions,
    Offsets, parse_sql, plan_statement, rewrite_sql,
};

use super::{add_ticks, query, rows, ticks};

const JOIN: &str = "SELECT sum(bid) FROM trades HORIZON JOIN quotes ON (sym) LIST (1s) AS h";

/// A host's node, which keeps one row.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct OneRow(LogicalPlan);

impl UserDefinedLogicalNodeCore for OneRow {
    fn name(&self) -> &str {
        "OneRow"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "OneRow")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self(inputs.remove(0)))
    }
}

fn one_row(frame: DataFrame) -> DataFrame {
    let (state, plan) = frame.into_parts();
    DataFrame::new(
        state,
        LogicalPlan::Extension(Extension {
            node: Arc::new(OneRow(plan)),
        }),
    )
}

#[derive(Debug, Default, Clone)]
struct HostPlanner {
    plans: Arc<AtomicUsize>,
    knows_our_joins: bool,
}

#[async_trait]
impl ExtensionPlanner for HostPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let merged = Arc::new(CoalescePartitionsExec::new(Arc::clone(&inputs[0])));
        Ok(node
            .as_any()
            .is::<OneRow>()
            .then(|| Arc::new(GlobalLimitExec::new(merged, 0, Some(1))) as _))
    }
}

#[async_trait]
impl QueryPlanner for HostPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.plans.fetch_add(1, Ordering::Relaxed);
        let mut planners: Vec<Arc<dyn ExtensionPlanner + Send + Sync>> =
            vec![Arc::new(self.clone())];
        if self.knows_our_joins {
            planners.push(Arc::new(HorizonExtensionPlanner));
        }
        DefaultPhysicalPlanner::with_extension_planners(planners)
            .create_physical_plan(plan, session)
            .await
    }
}

#[tokio::test]
async fn an_earlier_planner_keeps_its_plans_and_its_nodes() {
    let host = HostPlanner::default();
    let builder =
        SessionStateBuilder::new_with_default_features().with_query_planner(Arc::new(host.clone()));
    let ctx = SessionContext::from(builder.with_horizon().build());
    add_ticks(&ctx).await;

    let before = host.plans.load(Ordering::Relaxed);
    assert_eq!(query(&ctx, "SELECT max(id) FROM trades").await, ["3"]);
    assert_eq!(host.plans.load(Ordering::Relaxed), before + 1);

    let trades = one_row(ctx.table("trades").await.unwrap());
    let quotes = ctx.table("quotes").await.unwrap();
    let pairs = trades
        .horizon_join(quotes, MatchOptions::new(), Offsets::list(["0", "1s"]))
        .unwrap();
    assert_eq!(pairs.clone().count().await.unwrap(), 2);
    assert_eq!(one_row(pairs).count().await.unwrap(), 1);
}

#[tokio::test]
async fn a_later_planner_can_include_ours() {
    let host = HostPlanner {
        knows_our_joins: true,
        ..Default::default()
    };
    let builder = SessionStateBuilder::new()
        .with_horizon()
        .with_default_features();
    let ctx = SessionContext::from(builder.with_query_planner(Arc::new(host)).build());
    add_ticks(&ctx).await;
    assert_eq!(query(&ctx, JOIN).await, ["438"]);
}

#[tokio::test]
async fn a_context_keeps_its_tables_functions_and_settings() {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_batch_size(7));
    add_ticks(&ctx).await;
    let same = Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0])));
    ctx.register_udf(create_udf(
        "same",
        vec![DataType::Int32],
        DataType::Int32,
        Volatility::Immutable,
        same,
    ));
    ctx.register_udaf(sum_udaf().as_ref().clone().with_aliases(["total"]));

    let ctx = ctx.with_horizon();
    query(&ctx, "SET horizon.max_offsets = 9").await;
    let ctx = ctx.with_horizon();
    assert_eq!(ctx.copied_config().batch_size(), 7);
    assert_eq!(
        query(&ctx, "SHOW horizon.max_offsets").await,
        ["horizon.max_offsets,9"]
    );
    let sql = "SELECT same(id), total(bid) FROM trades HORIZON JOIN quotes ON (sym) LIST (0, 1s) AS h ORDER BY 1";
    assert_eq!(query(&ctx, sql).await, ["1,222", "2,212", "3,230"]);
}

#[tokio::test]
async fn rewritten_text_gives_the_same_answer_through_stock_sql() {
    let ctx = ticks().await;
    for sql in [
        "SELECT t.sym, h.offset / 1_000, count(q.bid), 'it''s' FROM trades t HORIZON JOIN quotes q ON (sym)
         RANGE FROM -1s TO INTERVAL '5' SECOND STEP 3s AS h ORDER BY h.offset, 1",
        "SELECT a.bid, b.bid FROM trades TIMESTAMP(ts) t ASOF JOIN quotes TIMESTAMP(ts, seq) a ON (sym) TOLERANCE 1s
         HORIZON JOIN quotes b ON t.sym IS NOT DISTINCT FROM b.sym AND t.ts < b.ts LIST (0) AS h ORDER BY id",
        "WITH q AS (SELECT sym, ts, bid FROM quotes ORDER BY seq) SELECT * FROM trades ASOF LEFT JOIN q USING (sym, ts) ORDER BY id",
        "SELECT bid FROM trades t ASOF JOIN quotes q MATCH_CONDITION (t.ts <= q.ts) TOLERANCE 0 ORDER BY id",
        "SELECT 6_000 / 1_000, 'it''s 1_000' AS \"a \"\"name\"\"\" -- 1_000",
    ] {
        let rewritten = rewrite_sql(&ctx.state(), sql).unwrap();
        assert_eq!(rows(ctx.sql(&rewritten).await.unwrap()).await, query(&ctx, sql).await, "{rewritten}");
        assert_eq!(rewrite_sql(&ctx.state(), &rewritten).unwrap(), rewritten);
    }
}

#[tokio::test]
async fn rewrites_copy_and_explain() {
    let ctx = ticks().await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("it's.csv");
    let quoted = path.display().to_string().replace('\'', "''");
    let copy = format!("COPY ({JOIN}) TO '{quoted}' OPTIONS ('format.has_header' 'false')");
    for sql in [format!("EXPLAIN {copy}"), copy] {
        rows(
            ctx.sql(&rewrite_sql(&ctx.state(), &sql).unwrap())
                .await
                .unwrap(),
        )
        .await;
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), "438\n");
}

#[tokio::test]
async fn other_sql_is_left_alone() {
    let ctx = ticks().await;
    for sql in [
        "select  horizon.id from trades horizon join quotes list on horizon.ts = list.ts",
        "SELECT 'a HORIZON JOIN b LIST (0) AS h' /* x ASOF JOIN y */ AS tolerance",
        "SELECT t.horizon, list FROM (SELECT 1 AS horizon, 2 AS list) t JOIN trades ON id = horizon JOIN quotes ON seq = list",
        "CREATE EXTERNAL TABLE t (ts TIMESTAMP(3)) STORED AS CSV LOCATION 'horizon join.csv'",
    ] {
        let state = ctx.state();
        assert_eq!(rewrite_sql(&state, sql).unwrap(), sql);
        let stock = state.sql_to_statement(sql, &Default::default()).unwrap();
        assert_eq!(parse_sql(&state, sql).unwrap(), [stock]);
    }
}

#[tokio::test]
async fn a_view_survives_being_shown_and_parsed_again() {
    let ctx = ticks().await;
    query(&ctx, "SET datafusion.catalog.information_schema = true").await;
    let create = "CREATE VIEW curve AS SELECT h.seconds, sum(bid) AS total FROM trades
                  HORIZON JOIN quotes TIMESTAMP(ts, seq) ON (sym) TOLERANCE 2s LIST (0, 1s) AS h";
    query(&ctx, create).await;
    let shown = query(&ctx, "SHOW CREATE TABLE curve").await;
    let definition = shown[0].strip_prefix("datafusion,public,curve,").unwrap();

    let (by_stock, by_us) = (ticks().await, ticks().await);
    by_stock.sql(definition).await.unwrap();
    by_us.horizon_sql(definition).await.unwrap();
    for ctx in [ctx, by_stock, by_us] {
        assert_eq!(
            query(&ctx, "SELECT * FROM curve ORDER BY 1").await,
            ["0.0,110", "1.0,322"]
        );
    }
}

#[tokio::test]
async fn planning_runs_nothing() {
    let ctx = ticks().await;
    let script = format!("CREATE TABLE total AS {JOIN}; DROP TABLE trades;");
    let mut plans = vec![];
    for statement in parse_sql(&ctx.state(), &script).unwrap() {
        plans.push(plan_statement(&ctx.state(), statement).await.unwrap());
    }
    assert!(!ctx.table_exist("total").unwrap() && ctx.table_exist("trades").unwrap());
    for plan in plans {
        ctx.execute_logical_plan(plan).await.unwrap();
    }
    assert_eq!(query(&ctx, "SELECT * FROM total").await, ["438"]);
}
