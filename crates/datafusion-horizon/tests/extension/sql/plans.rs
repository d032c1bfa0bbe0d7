//! What the optimizer makes of our node.

use datafusion::prelude::SessionContext;
use datafusion_horizon::HorizonExt;
use insta::assert_snapshot;

use super::{query, ticks};

async fn optimized(ctx: &SessionContext, sql: &str) -> String {
    let frame = ctx.horizon_sql(sql).await.unwrap();
    let plan = frame.into_optimized_plan().unwrap();
    plan.display_indent().to_string()
}

/// The columns that each join emits, from the top down.
async fn join_outputs(ctx: &SessionContext, sql: &str) -> Vec<String> {
    let plan = ctx
        .horizon_sql(sql)
        .await
        .unwrap()
        .into_optimized_plan()
        .unwrap();
    let nodes = std::iter::successors(Some(&plan), |node| node.inputs().first().copied());
    let joins =
        nodes.filter(|node| matches!(node, datafusion::logical_expr::LogicalPlan::Extension(_)));
    joins
        .map(|join| join.schema().field_names().join(" "))
        .collect()
}

#[tokio::test]
async fn filters_the_left_first_and_reads_no_unused_column() {
    let sql =
        "SELECT h.seconds, avg(q.bid) FROM trades t HORIZON JOIN quotes q ON (sym) TOLERANCE 90s
               RANGE FROM 0 TO 1m STEP 500ms AS h WHERE t.sym = 'A' AND q.bid > t.id";
    assert_snapshot!(optimized(&ticks().await, sql).await, @"
    Aggregate: groupBy=[[h.seconds]], aggr=[[avg(CAST(q.bid AS Float64))]]
      Projection: q.bid, h.seconds
        Filter: t.id < q.bid
          HorizonJoin: [t.ts >= q.ts, t.sym = q.sym, tolerance 90s] RANGE FROM 0 TO 1m STEP 500ms AS h
            SubqueryAlias: t
              Filter: trades.sym = Utf8View(\"A\")
                TableScan: trades projection=[id, sym, ts]
            SubqueryAlias: q
              TableScan: quotes projection=[sym, ts, bid]
    ");
}

#[tokio::test]
async fn a_filter_on_a_key_reaches_a_computed_right_table() {
    let sql = "SELECT b.high FROM trades t ASOF JOIN quotes a ON (sym)
               ASOF JOIN (SELECT sym, ts, max(bid) OVER (PARTITION BY sym ORDER BY ts, seq) AS high FROM quotes) b ON (sym)
               WHERE t.sym = 'A'";
    assert_snapshot!(optimized(&ticks().await, sql).await, @"
    AsOfJoin: [t.ts >= b.ts, t.sym = b.sym, ties by b.__horizon_3 ASC NULLS LAST]
      AsOfJoin: [t.ts >= a.ts, t.sym = a.sym]
        SubqueryAlias: t
          Filter: trades.sym = Utf8View(\"A\")
            TableScan: trades projection=[sym, ts]
        SubqueryAlias: a
          TableScan: quotes projection=[sym, ts]
      SubqueryAlias: b
        Projection: quotes.sym, quotes.ts, max(quotes.bid) PARTITION BY [quotes.sym] ORDER BY [quotes.ts ASC NULLS LAST, quotes.seq ASC NULLS LAST] RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW AS high, quotes.seq AS __horizon_3
          WindowAggr: windowExpr=[[max(quotes.bid) PARTITION BY [quotes.sym] ORDER BY [quotes.ts ASC NULLS LAST, quotes.seq ASC NULLS LAST] RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW]]
            Filter: quotes.sym = Utf8View(\"A\")
              TableScan: quotes projection=[sym, ts, bid, seq]
    ");
}

#[tokio::test]
async fn an_ordered_right_table_is_not_sorted() {
    let sql = "SELECT bid FROM trades t ASOF JOIN (SELECT sym, ts, bid FROM quotes ORDER BY sym, ts, seq DESC) q ON (sym)";
    assert_snapshot!(optimized(&ticks().await, sql).await, @"
    AsOfJoin: [t.ts >= q.ts, t.sym = q.sym, ties by q.__horizon_3 DESC NULLS FIRST]
      SubqueryAlias: t
        TableScan: trades projection=[sym, ts]
      SubqueryAlias: q
        Projection: quotes.sym, quotes.ts, quotes.bid, quotes.seq AS __horizon_3
          TableScan: quotes projection=[sym, ts, bid, seq]
    ");
}

#[tokio::test]
async fn emits_only_the_columns_read_above() {
    let ctx = ticks().await;
    let from = "FROM trades t HORIZON JOIN quotes q ON (sym) LIST (0) AS h";
    for (sql, expected) in [
        (format!("SELECT count() {from}"), vec![""]),
        (
            format!("SELECT t.sym, sum(q.bid) {from}"),
            vec!["t.sym q.bid"],
        ),
        (format!("SELECT q.bid {from} LIMIT 1"), vec!["q.bid"]),
        (
            format!("SELECT q.bid {from} WHERE h.offset = 0 ORDER BY t.id"),
            vec!["t.id q.bid h.offset"],
        ),
        (
            format!("SELECT rank() OVER (ORDER BY q.bid) {from}"),
            vec!["q.bid"],
        ),
        (
            format!("SELECT u.id {from} JOIN trades u ON u.qty = q.bid"),
            vec!["q.bid"],
        ),
        (
            format!("SELECT a.bid {from} ASOF JOIN quotes a ON a.seq = q.seq"),
            vec!["a.bid", "t.ts q.seq"],
        ),
    ] {
        assert_eq!(join_outputs(&ctx, &sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn explain_shows_the_node_and_the_operator() {
    let explain = "EXPLAIN SELECT bid FROM trades ASOF JOIN quotes ON (sym)";
    let plans = query(&ticks().await, explain).await;
    assert!(
        plans[0].contains("AsOfJoin: [trades.ts >= quotes.ts, trades.sym = quotes.sym]"),
        "{plans:?}"
    );
    assert!(plans[1].contains("HorizonJoinExec"), "{plans:?}");
}

#[tokio::test]
async fn explain_says_when_ties_are_open() {
    let ctx = ticks().await;
    let grouped = "(SELECT ts, seq FROM quotes GROUP BY ts, seq)";
    for (right, open) in [
        ("quotes", false),
        (grouped, true),
        (&format!("{grouped} TIMESTAMP(ts, seq)"), false),
    ] {
        let plans = query(
            &ctx,
            &format!("EXPLAIN SELECT q.seq FROM trades ASOF JOIN {right} q"),
        )
        .await;
        assert_eq!(
            plans[1].contains("the input has no order"),
            open,
            "{plans:?}"
        );
    }
}
