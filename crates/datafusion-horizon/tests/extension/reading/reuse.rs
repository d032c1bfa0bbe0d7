//! Work that a study repeats is done once, with the same answer.

use arrow::util::pretty::pretty_format_batches;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonExt;

use super::{Tick, batch, context};

async fn text(context: &SessionContext, sql: &str) -> String {
    let batches = context
        .horizon_sql(sql)
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    pretty_format_batches(&batches).unwrap().to_string()
}

/// Two joins, of which the second reads the CTE named `second`.
fn study(second: &str) -> String {
    let book = "SELECT ts, symbol, max((id + 1) * (id + 1)) AS id FROM quotes GROUP BY ts, symbol";
    format!(
        "WITH book AS ({book}), copy AS ({book} HAVING count(*) > 0) \
         SELECT sum(a.id), sum(b.id) FROM (SELECT ts, symbol FROM quotes WHERE id % 50 = 7) t \
         ASOF JOIN book a ON (symbol) HORIZON JOIN {second} b ON (symbol) LIST (9us) AS h"
    )
}

#[tokio::test]
async fn a_cte_in_two_joins_is_computed_once_if_it_fits() {
    let quotes: Vec<Tick> = (0..20_000).map(|row| (row as i64, row % 7)).collect();
    let limited = RuntimeEnvBuilder::new()
        .with_memory_limit(2 << 20, 1.0)
        .build_arc()
        .unwrap();
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .with_batch_size(512);
    let limited = SessionContext::new_with_config_rt(config, limited).with_horizon();
    for (context, computed) in [(context(), 1), (limited, 2)] {
        context.register_batch("quotes", batch(&quotes, 0)).unwrap();
        assert_eq!(
            text(&context, &study("book")).await,
            text(&context, &study("copy")).await
        );
        let plan = text(&context, &format!("EXPLAIN ANALYZE {}", study("book"))).await;
        let ran = |line: &&str| {
            line.contains("gby=[ts")
                && !line.contains("mode=Partial")
                && line.contains("output_rows=20")
        };
        assert_eq!(plan.lines().filter(ran).count(), computed, "{plan}");
        assert_eq!(context.runtime_env().memory_pool.reserved(), 0);
    }
}

#[tokio::test]
async fn date_trunc_agrees_with_stock_around_midnights_and_clock_changes() {
    let (ours, stock) = (context(), SessionContext::new());
    // A fall back, local midnight before 1970, and a zone that was not whole minutes from UTC.
    for (zone, second) in [
        ("America/New_York", 1_730_613_600_i64),
        ("America/New_York", -68_400),
        ("Africa/Monrovia", 2_670),
    ] {
        for part in ["millisecond", "minute", "HOUR", "day", "month"] {
            let sql = format!(
                "SELECT date_trunc('{part}', arrow_cast({second} * 1000 + value, 'Timestamp(Millisecond, Some(\"{zone}\"))')) AS start \
                 FROM range(-2100, 2100, 150)"
            );
            let expected = stock.sql(&sql).await.unwrap().collect().await.unwrap();
            assert_eq!(
                text(&ours, &sql).await,
                pretty_format_batches(&expected).unwrap().to_string()
            );
        }
    }
}
