use std::sync::Arc;
use std::time::Duration;

use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use datafusion::prelude::*;
use datafusion_horizon::{
    HorizonDataFrameExt, HorizonExt, MatchOptions, Offsets, TimeOrderedTable,
};

use super::{query, rows, ticks};

async fn tables(ctx: &SessionContext) -> (DataFrame, DataFrame) {
    (
        ctx.table("trades").await.unwrap(),
        ctx.table("quotes").await.unwrap(),
    )
}

fn by_symbol() -> MatchOptions {
    MatchOptions::new().on(["sym"])
}

async fn bids(joined: DataFrame) -> Vec<String> {
    rows(
        joined
            .sort_by(vec![col("id")])
            .unwrap()
            .select_columns(&["bid"])
            .unwrap(),
    )
    .await
}

#[tokio::test]
async fn builds_the_node_that_sql_builds() {
    let ctx = ticks().await;
    let (trades, quotes) = tables(&ctx).await;
    let options = by_symbol()
        .time("ts")
        .tiebreak("seq")
        .forward()
        .strict()
        .tolerance("3s");
    let options = options
        .right_filter(col("bid").gt(lit(0_i64)))
        .left_filter(col("qty").gt(lit(0_i64)));
    let joined = trades
        .horizon_join(quotes, options, Offsets::range("-1s", "1s", "1s"))
        .unwrap();
    let sql = "SELECT * FROM trades HORIZON JOIN quotes TIMESTAMP(ts, seq)
               ON (sym) AND trades.ts < quotes.ts AND bid > 0 AND qty > 0 TOLERANCE 3s
               RANGE FROM -1s TO 1s STEP 1s AS h";
    let plan = ctx.horizon_plan(sql).await.unwrap();
    assert_eq!(plan.inputs(), [joined.logical_plan()]);
}

#[tokio::test]
async fn each_option_changes_the_match() {
    let ctx = ticks().await;
    let unknown = |column| nullif(col(column), lit("A"));
    for (options, expected) in [
        (MatchOptions::new(), ["111", "111", "115"]),
        (by_symbol(), ["111", "NULL", "115"]),
        (by_symbol().tiebreak("seq"), ["110", "NULL", "115"]),
        (by_symbol().strict(), ["NULL", "NULL", "115"]),
        (by_symbol().forward(), ["110", "212", "NULL"]),
        (
            by_symbol().tolerance(Duration::from_secs(4)),
            ["111", "NULL", "NULL"],
        ),
        (
            by_symbol().left_filter(col("id").gt(lit(1))),
            ["NULL", "NULL", "115"],
        ),
        (
            by_symbol().right_filter(col("seq").eq(lit(2))),
            ["110", "NULL", "110"],
        ),
        (
            by_symbol().condition(col("trades.ts").lt(col("quotes.ts"))),
            ["115", "212", "NULL"],
        ),
        (
            MatchOptions::new().key(unknown("sym"), unknown("sym")),
            ["NULL", "NULL", "NULL"],
        ),
        (
            MatchOptions::new().null_safe_key(unknown("sym"), unknown("sym")),
            ["111", "NULL", "115"],
        ),
        (
            MatchOptions::new()
                .left_time("id")
                .right_time("seq")
                .tolerance(0),
            ["111", "110", "212"],
        ),
    ] {
        let (trades, quotes) = tables(&ctx).await;
        assert_eq!(
            bids(trades.asof_join(quotes, options.clone()).unwrap()).await,
            expected,
            "{options:?}"
        );
    }
}

#[tokio::test]
async fn makes_offsets_from_a_range_a_list_or_a_grid() {
    let ctx = ticks().await;
    for (offsets, expected) in [
        (Offsets::range("-1us", "4us", "2us"), "-1 1 3"),
        (
            Offsets::list([Duration::ZERO, Duration::from_millis(2)]),
            "0 2000",
        ),
        (
            Offsets::list([ScalarValue::DurationSecond(Some(-1))]),
            "-1000000",
        ),
        (
            Offsets::logarithmic("1ms", "1s", 4),
            "1000 10000 100000 1000000",
        ),
        (Offsets::logarithmic("1us", "3us", 50), "1 2 3"),
        (
            Offsets::logarithmic("1us", "100us", 3).mirrored(),
            "-100 -10 -1 0 1 10 100",
        ),
    ] {
        let (trades, quotes) = tables(&ctx).await;
        let pairs = trades.limit(0, Some(1)).unwrap().horizon_join(
            quotes,
            by_symbol(),
            offsets.alias("lag"),
        );
        let made = pairs
            .unwrap()
            .select([col("lag.offset")])
            .unwrap()
            .sort_by(vec![col("offset")])
            .unwrap();
        assert_eq!(rows(made).await.join(" "), expected);
    }
}

#[tokio::test]
async fn names_inputs_that_have_no_name() {
    let ctx = ticks().await;
    let (trades, quotes) = tables(&ctx).await;
    let trades = ctx.read_batches(trades.collect().await.unwrap()).unwrap();
    let quotes = ctx.read_batches(quotes.collect().await.unwrap()).unwrap();
    let rights = vec![
        (quotes.clone(), by_symbol()),
        (quotes.clone(), by_symbol().forward()),
    ];
    let joined = trades
        .horizon_join_many(rights, Offsets::list(["1s"]))
        .unwrap();
    let joined = joined
        .asof_join(quotes, by_symbol().tiebreak("seq"))
        .unwrap();
    let first = joined.filter(col("left.id").eq(lit(1))).unwrap();
    let bids = first
        .select([col("right.bid"), col("right_2.bid"), col("right_3.bid")])
        .unwrap();
    assert_eq!(rows(bids).await, ["111,115,110"]);
}

#[tokio::test]
async fn a_sorted_right_frame_breaks_ties_by_its_order() {
    let ctx = ticks().await;
    let (trades, quotes) = tables(&ctx).await;
    let quotes = quotes
        .sort_by(vec![col("seq")])
        .unwrap()
        .drop_columns(&["seq"])
        .unwrap();
    assert_eq!(
        bids(trades.asof_join(quotes, by_symbol()).unwrap()).await,
        ["110", "NULL", "115"]
    );
}

#[tokio::test]
async fn shares_the_checks_of_sql() {
    let ctx = ticks().await;
    let backward = by_symbol().condition(col("trades.ts").gt(col("quotes.ts")));
    for (options, offsets, expected) in [
        (
            by_symbol(),
            Offsets::list(["2s", "1s"]),
            "must increase strictly",
        ),
        (
            by_symbol(),
            Offsets::list(["soon"]),
            "a whole number and a unit",
        ),
        (
            by_symbol(),
            Offsets::list([Duration::from_secs(u64::MAX)]),
            "overflows",
        ),
        (
            by_symbol(),
            Offsets::list(Vec::<Duration>::new()),
            "at least one offset",
        ),
        (
            by_symbol(),
            Offsets::logarithmic("0", "1s", 5),
            "needs 0 < from < to",
        ),
        (
            by_symbol(),
            Offsets::logarithmic("1us", "1s", usize::MAX),
            "horizon.max_offsets",
        ),
        (
            by_symbol().time("sym"),
            Offsets::list(["0"]),
            "a time column is a timestamp",
        ),
        (
            MatchOptions::new().on(["qty"]),
            Offsets::list(["0"]),
            "right side of the join has no column qty",
        ),
        (
            backward.forward(),
            Offsets::list(["0"]),
            "already gives the direction",
        ),
    ] {
        let (trades, quotes) = tables(&ctx).await;
        let error = trades
            .horizon_join(quotes, options, offsets)
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn takes_the_time_column_that_a_memory_table_declares() {
    let ctx = ticks().await;
    let both = "SELECT ts, ts + INTERVAL '3 seconds' AS seen, bid FROM quotes ORDER BY ts, seq";
    let batches = ctx.sql(both).await.unwrap().collect().await.unwrap();
    let schema = batches[0].schema();
    let ordered = TimeOrderedTable::try_new(Arc::clone(&schema), batches.clone(), "seen").unwrap();
    let sorted = MemTable::try_new(schema, vec![batches]).unwrap();
    ctx.register_table("ordered", Arc::new(ordered)).unwrap();
    ctx.register_table(
        "sorted",
        Arc::new(sorted.with_sort_order(vec![vec![col("seen").sort(true, false)]])),
    )
    .unwrap();
    for table in ["ordered", "sorted"] {
        let sql = format!("SELECT bid FROM trades ASOF JOIN {table} ORDER BY id");
        assert_eq!(query(&ctx, &sql).await, ["NULL", "NULL", "115"]);
    }
}

#[tokio::test]
async fn binds_parameters_of_a_query() {
    let ctx = ticks().await;
    let sql = "SELECT bid FROM trades HORIZON JOIN quotes ON (sym) LIST ($lags) AS h WHERE id = $id ORDER BY 1";
    let lags = [0, 5].map(|seconds| ScalarValue::DurationSecond(Some(seconds)));
    let lags = ScalarValue::List(ScalarValue::new_list_nullable(&lags, &lags[0].data_type()));
    let bound = ctx
        .horizon_sql(sql)
        .await
        .unwrap()
        .with_param_values(vec![("lags", lags), ("id", 1.into())]);
    assert_eq!(rows(bound.unwrap()).await, ["111", "115"]);
}
