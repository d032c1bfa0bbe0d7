//! Outside data, which is skipped where it is absent.

use std::path::PathBuf;

use super::*;

fn folder(variable: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        eprintln!("skipped: {variable} is not set");
    }
    folder
}

#[tokio::test]
async fn reference_cases_give_their_expected_values() {
    let Some(folder) = folder("HORIZON_CASES") else {
        return;
    };
    let text = std::fs::read_to_string(folder.join("windows.sql")).unwrap();
    let cases: Vec<_> = text
        .split("-- Expected: ")
        .skip(1)
        .map(|case| case.split_once('\n').unwrap())
        .collect();
    assert!(!cases.is_empty());
    for (expected, rest) in cases {
        let sql = rest.split_once(';').unwrap().0;
        let Ok((plan, rows)) = run(&session(2), sql).await else {
            assert_eq!(expected, "error", "{sql}");
            continue;
        };
        operator(&plan);
        let (found, expected): (_, Vec<_>) = (lines(&rows), expected.split(", ").collect());
        assert_eq!(found.len(), expected.len(), "{sql}");
        for (found, expected) in found.iter().zip(expected) {
            let numbers = found.parse::<f64>().ok().zip(expected.parse::<f64>().ok());
            let close = numbers.is_some_and(|(found, expected)| {
                (found - expected).abs() <= expected.abs() * 1e-12
            });
            assert!(
                close || found == expected,
                "{found} is not {expected} in {sql}"
            );
        }
    }
}

async fn real(table: &str) -> Option<SessionContext> {
    let (folder, context) = (folder("HORIZON_TICKS")?, session(8192));
    let path = folder.join(format!("{table}.parquet"));
    context
        .register_parquet(table, path.to_string_lossy(), Default::default())
        .await
        .unwrap();
    Some(context)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flat_real_price_has_no_deviation() {
    let Some(context) = real("trades").await else {
        return;
    };
    let sql = "SELECT count(*) FILTER (WHERE isnan(deviation)), count(*) FILTER (WHERE flat <> (deviation = 0)), bool_or(flat AND deviation = 0) \
               FROM (SELECT stddev(price) OVER w AS deviation, min(price) OVER w = max(price) OVER w AS flat FROM trades \
               WINDOW w AS (PARTITION BY symbol ORDER BY ts, seq ROWS 19 PRECEDING))";
    assert_eq!(lines(&run(&context, sql).await.unwrap().1), ["0 0 true"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn real_quotes_fill_forward_without_a_sort() {
    let Some(context) = real("quotes").await else {
        return;
    };
    let sql = "SELECT symbol, bid, last_value(nullif(bid, 0)) IGNORE NULLS OVER (PARTITION BY symbol ORDER BY ts, seq) FROM quotes";
    let (plan, batches) = run(&context, sql).await.unwrap();
    assert_eq!(metric(&plan, "sorted_rows"), 0);
    let mut latest = std::collections::HashMap::new();
    for batch in batches {
        use arrow::array::AsArray;
        let float = |column: usize| {
            batch
                .column(column)
                .as_primitive::<arrow::datatypes::Float64Type>()
        };
        for ((symbol, bid), filled) in batch
            .column(0)
            .as_string_view()
            .iter()
            .zip(float(1))
            .zip(float(2))
        {
            let latest: &mut Option<f64> = latest.entry(symbol.unwrap().to_owned()).or_default();
            *latest = bid.filter(|&bid| bid != 0.0).or(*latest);
            assert_eq!(filled, *latest);
        }
    }
    assert_eq!(latest.len(), 3);
}
