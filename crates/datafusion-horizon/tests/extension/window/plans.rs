use datafusion::physical_plan::displayable;
use insta::assert_snapshot;

use super::*;

const WINDOW: &str = "OVER (PARTITION BY symbol ORDER BY ts ROWS 2 PRECEDING)";

fn table(order: &[&str]) -> SessionContext {
    let context = session(8192);
    register(
        &context,
        vec![ticks((0..6).map(|time| (time / 3, time)))],
        order,
    );
    context
}

/// The operators from the top, with their limits, and the mode of ours.
async fn outline(context: &SessionContext, sql: &str) -> String {
    let names = nodes(&plan(context, sql).await.unwrap())
        .into_iter()
        .filter(|node| !["ProjectionExec", "CooperativeExec"].contains(&node.name()));
    let describe = |node: Plan| match node.fetch() {
        Some(rows) => format!("{}({rows})", node.name()),
        None if node.is::<HorizonWindowExec>() => displayable(node.as_ref())
            .one_line()
            .to_string()
            .split(", wdw")
            .next()
            .unwrap()
            .to_owned(),
        None => node.name().to_owned(),
    };
    names.map(describe).collect::<Vec<_>>().join(" < ")
}

#[tokio::test]
async fn no_mode_needs_a_sort_or_a_repartition() {
    let sql = format!("SELECT avg(price) {WINDOW} FROM t");
    assert_snapshot!(outline(&table(&["ts"]), &sql).await, @"HorizonWindowExec: mode=Linear, input=Sequence, native=1/1 < DataSourceExec");
    assert_snapshot!(outline(&table(&["symbol", "ts"]), &sql).await, @"HorizonWindowExec: mode=Sorted, input=Sequence, native=1/1 < DataSourceExec");
    assert_snapshot!(outline(&table(&[]), &sql).await, @"HorizonWindowExec: mode=Checked, native=1/1 < DataSourceExec");
    let sql = sql.replace("BY symbol", "BY price, symbol");
    assert_snapshot!(outline(&table(&["symbol", "ts"]), &sql).await, @"HorizonWindowExec: mode=PartiallySorted, input=Sequence, native=1/1 < DataSourceExec");
}

#[tokio::test]
async fn a_parent_keeps_its_sort_unless_the_output_has_that_order() {
    let context = table(&["ts"]);
    let sorts = async |function: &str, by: &str| {
        outline(
            &context,
            &format!("SELECT ts, {function} {WINDOW} FROM t ORDER BY {by}"),
        )
        .await
        .contains("SortExec")
    };
    assert!(!sorts("lag(price)", "ts").await);
    assert!(sorts("lag(price)", "symbol, ts").await);
    assert!(sorts("lead(price)", "ts").await);
}

#[tokio::test]
async fn the_setting_restores_the_stock_plan() {
    let sql = format!("SELECT sum(price) FILTER (WHERE ts > 1) {WINDOW}, ntile(2) {WINDOW} FROM t");
    let (ours, stock) = (table(&[]), SessionContext::new_with_config(config(8192)));
    stock
        .register_table("t", ours.table_provider("t").await.unwrap())
        .unwrap();
    let (stock_plan, stock_rows) = run(&stock, &sql).await.unwrap();
    assert_eq!(
        plan(&ours, &sql).await.unwrap().schema(),
        stock_plan.schema()
    );
    assert_eq!(
        stock_rows.iter().map(RecordBatch::num_rows).sum::<usize>(),
        6
    );

    ours.sql("SET horizon.window = false").await.unwrap();
    let shown = |plan: Plan| displayable(plan.as_ref()).indent(true).to_string();
    assert_eq!(shown(plan(&ours, &sql).await.unwrap()), shown(stock_plan));
}

#[tokio::test]
async fn a_limit_still_becomes_a_top_n_sort() {
    let sql = "SELECT lead(price) OVER (ORDER BY ts ROWS 2 PRECEDING) FROM t LIMIT 2";
    assert_snapshot!(outline(&table(&[]), sql).await, @"GlobalLimitExec(2) < HorizonWindowExec: mode=Sorted, input=Partitioned, native=1/1 < SortExec(TopK)(3) < DataSourceExec");
    let sql = format!("SELECT lag(price) {WINDOW} FROM t ORDER BY symbol, ts LIMIT 2");
    assert!(
        outline(&table(&[]), &sql)
            .await
            .contains("native=1/1 < SortExec(TopK)(2)")
    );
}

#[tokio::test]
async fn a_top_n_of_each_key_stays_one() {
    let context = table(&[]);
    context
        .sql("SET datafusion.optimizer.enable_window_topn = true")
        .await
        .unwrap();
    let sql = "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY symbol ORDER BY price) AS n FROM t) WHERE n <= 1";
    let shown = outline(&context, sql).await;
    assert!(
        shown.contains("native=1/1") && shown.contains("PartitionedTopKExec"),
        "{shown}"
    );
    assert_eq!(lines(&run(&context, sql).await.unwrap().1).len(), 2);
}

#[tokio::test]
async fn only_functions_of_the_whole_partition_stay_stock() {
    let sql = format!("SELECT stddev(price) {WINDOW}, ntile(2) {WINDOW}, lag(ts) {WINDOW} FROM t");
    assert_snapshot!(outline(&table(&[]), &sql).await, @"HorizonWindowExec: mode=Sorted, input=Partitioned, native=2/2 < WindowAggExec < SortExec < DataSourceExec");
}

#[tokio::test]
async fn windows_of_one_order_share_a_pass() {
    let sql = format!(
        "SELECT avg(price) {WINDOW}, rank() OVER w, sum(ts) OVER (PARTITION BY symbol ORDER BY ts RANGE 5 PRECEDING) FROM t WINDOW w AS (PARTITION BY symbol ORDER BY ts)"
    );
    assert_snapshot!(outline(&table(&["ts"]), &sql).await, @"HorizonWindowExec: mode=Linear, input=Sequence, native=3/3 < DataSourceExec");
}
