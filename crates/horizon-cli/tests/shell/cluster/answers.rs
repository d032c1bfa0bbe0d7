//! A cluster gives the answer of one machine.

use std::sync::Arc;

use datafusion::physical_plan::{collect, displayable};
use horizon_oracle::{JoinCase, JoinProfile, Paths, WindowCase, WindowSource, seeds};
use horizon_sqllogictests::{run_suites, suites};

use super::security::Certificates;
use super::*;

const SIEVE: &str = "HorizonSieveExec: offsets";
const SHUFFLE: &str = "HorizonSieveExec: keeps=all";
const NO_BROADCAST: &str = "SET horizon.broadcast_bytes = 0";

async fn random_joins(cluster: &Cluster, cases: u64) -> Paths {
    let mut paths = Paths::default();
    for seed in seeds(cases) {
        let ctx = coordinator(cluster).await;
        if seed % 3 == 0 {
            ctx.sql(NO_BROADCAST).await.unwrap();
        }
        let case = JoinCase::draw(seed, JoinProfile::Files);
        paths.record(&case, case.check(&ctx).await);
    }
    paths
}

#[tokio::test(flavor = "multi_thread")]
async fn random_joins_agree_with_the_oracle() {
    let workers = Worker::three();
    let paths = random_joins(&cluster(&workers, credentials()), 70).await;
    // Only the coordinator's own nodes have metrics, so the last is a join that stayed whole.
    let whole = ["HorizonJoinExec", "ties=[input order]", "left_held"];
    paths.require(&[&[SIEVE], &[SHUFFLE], &["input_tasks=3"], &whole]);
}

#[tokio::test(flavor = "multi_thread")]
async fn random_joins_agree_with_the_oracle_over_tls() {
    let certificates = Certificates::issue();
    let workers = [(); 3].map(|()| certificates.worker());
    let paths = random_joins(&cluster(&workers, certificates.credentials()), 20).await;
    paths.require(&[&[SIEVE], &[SHUFFLE]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn random_windows_agree_with_the_oracle() {
    let workers = Worker::three();
    let cluster = cluster(&workers, credentials());
    let mut paths = Paths::default();
    for seed in seeds(60) {
        let (case, folder) = (WindowCase::random(seed), tempfile::tempdir().unwrap());
        let ctx = coordinator_with(&cluster, case.config()).await;
        let source = WindowSource::Parquet(folder.path());
        case.register(&ctx, source).await.unwrap();
        paths.record(&case.sql(), case.check(&ctx).await.map(|(plan, _)| plan));
    }
    paths.require(&[&["HorizonWindowExec"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sql_suites_pass() {
    let workers = Worker::three();
    let cluster = cluster(&workers, credentials());
    if let Err(report) = run_suites(&suites(), async || coordinator(&cluster).await).await {
        panic!("{report}");
    }
}

/// The answer, and the plan that gave it.
async fn explained(ctx: &SessionContext, sql: &str) -> (String, String) {
    let frame = ctx.horizon_sql(sql).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    let text = displayable(plan.as_ref()).indent(false).to_string();
    let rows = collect(Arc::clone(&plan), ctx.task_ctx()).await;
    let rows = rows.unwrap_or_else(|error| panic!("{sql}: {error}\n{text}"));
    (table(&rows), text)
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_beside_other_operators_give_one_machines_answer() {
    let join = "ASOF JOIN quotes q ON symbol";
    let totals = "count(*), sum(t.price), sum(q.price)";
    let running = "sum(q.price) FILTER (WHERE q.price % 2 = 0)
        OVER (PARTITION BY t.symbol ORDER BY t.price ROWS 2 PRECEDING)";
    let lagged =
        "lag(nullif(price % 3, 0)) IGNORE NULLS OVER (PARTITION BY symbol ORDER BY ts, price)";
    let whole = "sum(price) FILTER (WHERE price % 2 = 0) OVER (PARTITION BY symbol)";
    let queries = [
        format!("SELECT {totals} FROM (SELECT * FROM trades ORDER BY ts DESC LIMIT 7) t {join}"),
        format!("SELECT count(*) FROM (SELECT * FROM trades LIMIT 7) t {join}"),
        format!("SELECT {totals} FROM trades t ASOF JOIN quotes q"),
        format!(
            "SELECT {totals} FROM trades t ASOF JOIN (SELECT * FROM quotes UNION ALL SELECT * FROM trades) q ON symbol"
        ),
        format!(
            "SELECT {totals}, sum(p.price) FROM trades t {join} ASOF JOIN quotes p ON q.symbol = p.symbol AND t.ts < p.ts"
        ),
        format!(
            "SELECT {totals} FROM (SELECT symbol, max(ts) AS ts, count(*) AS price FROM trades GROUP BY symbol) t {join}"
        ),
        format!(
            "SELECT {totals} FROM trades t ASOF JOIN (SELECT symbol, ts, max(price) AS price FROM quotes GROUP BY symbol, ts) q ON symbol"
        ),
        format!(
            "SELECT {totals} FROM trades t ASOF JOIN (SELECT symbol, ts, {lagged} AS price FROM quotes) q ON symbol"
        ),
        format!("SELECT {totals} FROM trades t {join} JOIN quotes again ON again.price = q.price"),
        format!(
            "SELECT {totals} FROM trades t {join} WHERE q.price > (SELECT avg(price) FROM quotes)"
        ),
        format!("SELECT {totals} FROM (SELECT * FROM trades WHERE price % 1000 < 0) t {join}"),
        format!(
            "SELECT t.price, q.price FROM trades t {join} ORDER BY q.price DESC, t.price LIMIT 5"
        ),
        format!("SELECT sum(x) FROM (SELECT {running} AS x FROM trades t {join})"),
        format!("SELECT sum(x) FROM (SELECT {whole} AS x FROM quotes)"),
        // The window cannot be sent, which is found only after the left has been evaluated.
        format!(
            "SELECT sum(x), sum(q.price) FROM (SELECT max(ts) AS ts FROM trades) t ASOF JOIN quotes q
             JOIN (SELECT price, {whole} AS x FROM quotes) w ON w.price = q.price
             JOIN quotes again ON again.price = w.price"
        ),
        format!("SELECT sum(x), sum(y) FROM (SELECT {whole} AS x, {lagged} AS y FROM quotes)"),
        format!(
            "SELECT {totals} FROM trades t {join} UNION ALL SELECT 0, 0, sum(price) FROM quotes ORDER BY 1"
        ),
    ];
    let (workers, ticks) = (Worker::three(), Ticks::write(500).await);
    let (cluster, alone) = (cluster(&workers, credentials()), ticks.alone().await);
    for sql in queries {
        let expected = answer(&alone, &sql).await.expect(&sql);
        for (partitions, broadcasts) in [(1, false), (3, true), (3, false)] {
            let config = SessionConfig::new().with_target_partitions(partitions);
            let ctx = ticks
                .register(coordinator_with(&cluster, config).await)
                .await;
            if !broadcasts {
                ctx.sql(NO_BROADCAST).await.unwrap();
            }
            let (rows, plan) = explained(&ctx, &sql).await;
            assert_eq!(rows, expected, "{sql}\n{plan}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_random_left_is_evaluated_once() {
    // Every trade has a quote at its own time, which a sieve for other trades would drop.
    let sql = "SELECT count(*) > 0 AND bool_and(coalesce(q.ts = t.ts, false)) AS right
        FROM (SELECT * FROM quotes WHERE random() < 0.01) t ASOF JOIN quotes q ON symbol";
    let (workers, ticks) = (Worker::three(), Ticks::write(1).await);
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let ctx = ticks.register(ctx).await;
    for path in [SIEVE, SHUFFLE] {
        let (rows, plan) = explained(&ctx, sql).await;
        assert!(
            rows.contains("true") && plan.contains(path),
            "{rows}\n{plan}"
        );
        ctx.sql(NO_BROADCAST).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_reach_the_workers() {
    let (workers, ticks) = (Worker::three(), Ticks::write(100).await);
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let (ctx, alone) = (ticks.register(ctx).await, ticks.alone().await);
    for (scan, unused) in [("forward", "backward"), ("backward", "forward")] {
        ctx.sql(&format!("SET horizon.scan = '{scan}'"))
            .await
            .unwrap();
        let plan = answer(&ctx, &format!("EXPLAIN ANALYZE {MARKOUT}"))
            .await
            .unwrap();
        let sieve = plan.lines().find(|line| line.contains(SIEVE)).expect(&plan);
        assert!(
            sieve.contains(&format!("rows_scanned_{unused}=0")),
            "{plan}"
        );
        assert!(!sieve.contains(&format!("rows_scanned_{scan}=0")), "{plan}");
    }

    // This function gives its result the session's zone, which each worker must therefore know.
    let sql = "SELECT max(to_timestamp(price)::text) FROM quotes";
    for ctx in [&ctx, &alone] {
        ctx.sql("SET TIME ZONE = '+05:30'").await.unwrap();
    }
    let (rows, plan) = explained(&ctx, sql).await;
    assert!(plan.contains("input_tasks=3"), "{plan}");
    assert_eq!(rows, answer(&alone, sql).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_analyze_ends_when_a_task_has_nothing_to_do() {
    let (workers, ticks) = (Worker::three(), Ticks::write(1).await);
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let ctx = ticks.register(ctx).await;
    ctx.sql(NO_BROADCAST).await.unwrap();
    let sql = "EXPLAIN ANALYZE SELECT q.price
        FROM (SELECT * FROM trades WHERE price % 7 < 0) t ASOF JOIN quotes q ON symbol";
    let plan = tokio::time::timeout(HANG, answer(&ctx, sql)).await.unwrap();
    assert!(plan.unwrap().contains(SHUFFLE));
}

#[tokio::test(flavor = "multi_thread")]
async fn real_ticks_give_the_reference_matches() {
    let Ok(folder) = std::env::var("HORIZON_TICKS") else {
        return eprintln!("skipped: HORIZON_TICKS does not name the folder of real ticks");
    };
    let workers = Worker::three();
    let urls = workers.each_ref().map(|worker| worker.url.as_str());
    let sql = "SELECT t.symbol, h.offset / 1_000 AS horizon_ms, count() AS pairs,
            count(q.seq) AS matched, sum(q.seq) AS checksum
        FROM 'trades.parquet' t HORIZON JOIN 'quotes.parquet' q ON (symbol)
        LIST (-1m, -1s, 0, 50T, 1s, 15s, 5m) AS h ORDER BY t.symbol, horizon_ms";
    let expected = std::fs::read_to_string(format!("{folder}/matches.csv")).unwrap();
    for setting in [SMALL_TASKS, NO_BROADCAST] {
        let mut shell = horizon(TOKEN);
        shell
            .current_dir(&folder)
            .args(["--workers", &urls.join(",")]);
        shell.args(["--format=csv", "-c", SMALL_TASKS, "-c", setting, "-c", sql]);
        let output = shell.output().unwrap();
        let rows = String::from_utf8_lossy(&output.stdout);
        assert!(rows.lines().eq(expected.lines()), "{output:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_left_that_outgrows_its_estimate_is_shuffled() {
    let sql = "SELECT count(*), sum(length(t.note)), sum(q.price)
        FROM (SELECT *, repeat(symbol, 500) AS note FROM trades) t ASOF JOIN quotes q ON symbol";
    let (workers, ticks) = (Worker::three(), Ticks::write(500).await);
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let ctx = ticks.register(ctx).await;
    ctx.sql("SET horizon.broadcast_bytes = 100000")
        .await
        .unwrap();
    let (rows, plan) = explained(&ctx, sql).await;
    assert!(plan.contains(SHUFFLE), "{plan}");
    assert_eq!(rows, answer(&ticks.alone().await, sql).await.unwrap());
}
