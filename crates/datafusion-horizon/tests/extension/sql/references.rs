//! Answers that come from elsewhere: stock SQL, and a file of cases.

use datafusion::prelude::SessionContext;
use datafusion_horizon::HorizonExt;

use super::{outside, query, rows, ticks};

#[tokio::test]
async fn equals_a_union_of_one_stock_lookup_for_each_offset() {
    const OFFSETS: [i64; 7] = [-40, -1, 0, 1, 2, 17, 900];
    let stock = SessionContext::new();
    // Scattered over a millisecond, out of order and with ties.
    for (table, rows, stride) in [("trades", 60, 389), ("quotes", 700, 613)] {
        let create = format!(
            "CREATE TABLE {table} AS SELECT value AS n, value * value % 7 AS sym,
               to_timestamp_micros(value * value * {stride} % 1009) AS ts FROM range({rows})"
        );
        stock.sql(&create).await.unwrap();
    }
    let lookups = OFFSETS.map(|offset| {
        format!(
            "SELECT t.n, {offset} AS lag, last_value(q.n ORDER BY q.ts, q.n) AS matched FROM trades t
             LEFT JOIN quotes q ON t.sym = q.sym AND q.ts <= t.ts + INTERVAL '{offset} microseconds' GROUP BY t.n"
        )
    });
    let expected = rows(
        stock
            .sql(&format!("{} ORDER BY 1, 2", lookups.join(" UNION ALL ")))
            .await
            .unwrap(),
    )
    .await;
    assert_eq!(expected.len(), 60 * OFFSETS.len());

    let list = OFFSETS.map(|offset| format!("{offset}us")).join(", ");
    let sql = format!(
        "SELECT t.n, h.offset, q.n FROM trades t HORIZON JOIN quotes q ON (sym) LIST ({list}) AS h ORDER BY 1, 2"
    );
    assert_eq!(query(&stock.with_horizon(), &sql).await, expected);
}

#[tokio::test]
async fn gives_the_expected_value_of_every_reference_case() {
    let Some(cases) = outside("HORIZON_CASES") else {
        return;
    };
    let text = std::fs::read_to_string(cases.join("joins.sql")).unwrap();
    let ctx = ticks().await;
    let cases: Vec<_> = text.split("-- Expected: ").skip(1).collect();
    assert!(!cases.is_empty());
    for case in cases {
        let (expected, rest) = case.split_once('\n').unwrap();
        let (sql, _) = rest.split_once(';').unwrap();
        assert_eq!(query(&ctx, sql).await.join(", "), expected, "{sql}");
    }
}
