//! A slip anywhere in a query gives an answer or an ordinary error.

use datafusion::error::DataFusionError;
use datafusion_horizon::HorizonExt;

use super::ticks;

const QUERIES: [&str; 2] = [
    "SELECT t.sym , h.offset / 1_000 , count ( ) FROM trades TIMESTAMP ( ts ) t \
     HORIZON JOIN quotes TIMESTAMP ( ts , seq ) a ON ( sym ) AND t.ts > a.ts TOLERANCE INTERVAL '1' SECOND \
     HORIZON JOIN ( SELECT * FROM quotes ORDER BY seq ) AS b RANGE FROM - 1s TO 1s STEP 1s AS h ORDER BY h.offset",
    "SELECT * FROM trades t ASOF LEFT JOIN quotes a MATCH_CONDITION ( t.ts <= a.ts ) USING ( sym ) TOLERANCE 0 \
     HORIZON JOIN quotes b ON t.id IS NOT DISTINCT FROM b.seq AND t.qty > 0 LIST ( 0 , 5ms ) AS h",
];

#[tokio::test]
async fn a_word_dropped_doubled_or_swapped_or_a_query_cut_short() {
    let ctx = ticks().await;
    let (mut answers, mut errors) = (0, 0);
    for query in QUERIES {
        let words: Vec<_> = query.split(' ').collect();
        for at in 1..words.len() {
            let (before, from, after) = (&words[..at], &words[at..], &words[at + 1..]);
            let mut swapped = words.clone();
            swapped.swap(at - 1, at);
            for slip in [
                [before, after].concat(),
                [&words[..=at], from].concat(),
                swapped,
                before.to_vec(),
            ] {
                let sql = slip.join(" ");
                match async { ctx.horizon_sql(&sql).await?.collect().await }.await {
                    Ok(_) => answers += 1,
                    Err(error) => {
                        assert!(
                            !matches!(error.find_root(), DataFusionError::Internal(_)),
                            "{sql}: {error}"
                        );
                        errors += 1;
                    }
                }
            }
        }
    }
    assert!(answers > 0 && errors > 0);
}
