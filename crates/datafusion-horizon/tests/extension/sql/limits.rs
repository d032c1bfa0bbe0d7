//! A query at a limit runs on an ordinary stack, and one past it is refused.

use datafusion::prelude::SessionContext;
use datafusion_horizon::HorizonExt;

use super::{query, ticks};

fn repeat(count: usize, piece: impl Fn(usize) -> String) -> String {
    (1..=count).map(piece).collect()
}

async fn assert_refused(ctx: &SessionContext, sql: &str, expected: &str) {
    let error = ctx.horizon_sql(sql).await.unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[tokio::test]
async fn right_tables() {
    let ctx = ticks().await;
    let sql = |count| {
        let joins = repeat(count, |n| format!("HORIZON JOIN quotes q{n} ON (sym) "));
        format!("SELECT sum(q{count}.bid) FROM trades {joins} LIST (0) AS h")
    };
    assert_eq!(query(&ctx, &sql(64)).await, ["226"]);
    for count in [65, 5_000] {
        assert_refused(&ctx, &sql(count), "a join takes 1 to 64 right tables").await;
    }
}

#[tokio::test]
async fn joins_in_one_from() {
    let ctx = ticks().await;
    let sql = |count| {
        let joins = repeat(count, |n| format!("ASOF JOIN quotes q{n} ON (sym) "));
        format!("SELECT sum(q{count}.bid) FROM trades {joins}")
    };
    assert_eq!(query(&ctx, &sql(32)).await, ["226"]);
    for count in [33, 5_000] {
        assert_refused(&ctx, &sql(count), "nest at most 32 deep").await;
    }
}

#[tokio::test]
async fn joins_through_ctes() {
    let ctx = ticks().await;
    let sql = |count| {
        let step = |n| {
            format!(
                ", q{n} AS (SELECT t.sym, t.ts, q.bid FROM trades t ASOF JOIN q{} q ON (sym))",
                n - 1
            )
        };
        format!(
            "WITH q0 AS (SELECT * FROM quotes) {} SELECT sum(bid) FROM q{count}",
            repeat(count, step)
        )
    };
    assert_eq!(query(&ctx, &sql(32)).await, ["226"]);
    assert_refused(&ctx, &sql(33), "nest at most 32 deep").await;
}

#[tokio::test]
async fn brackets() {
    let ctx = ticks().await;
    let (open, close) = (
        "(SELECT t.* FROM ".repeat(5_000),
        " t ASOF JOIN quotes q)".repeat(5_000),
    );
    assert_refused(
        &ctx,
        &format!("SELECT * FROM {open} trades {close}"),
        "RecursionLimitExceeded",
    )
    .await;
}

#[tokio::test]
async fn offsets() {
    let ctx = ticks().await;
    let range =
        "SELECT count() FROM trades HORIZON JOIN quotes RANGE FROM 1ms TO 100s STEP 1ms AS h";
    assert_eq!(query(&ctx, range).await, ["300000"]);
    let list = repeat(100_000, |n| format!(", {n}s"));
    let sql = format!("SELECT count() FROM trades HORIZON JOIN quotes LIST (0{list}) AS h");
    assert_refused(
        &ctx,
        &sql,
        "a join may have 100000 offsets, but this one has 100001",
    )
    .await;
}
