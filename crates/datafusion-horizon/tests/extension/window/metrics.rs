use futures::{StreamExt, stream};

use super::*;

const SQL: &str = "SELECT sum(price) OVER w, count(*) OVER w FROM t WINDOW w AS (PARTITION BY symbol ORDER BY ts RANGE BETWEEN 3 PRECEDING AND 10 FOLLOWING)";

/// The plans after running 50 batches of 100 rows, as a table and as a stream.
async fn both_ways(symbol: fn(i64) -> i64) -> [Plan; 2] {
    let batches: Vec<_> = (0..50)
        .map(|batch| ticks((batch * 100..batch * 100 + 100).map(|time| (symbol(time), time))))
        .collect();
    let (table, live) = (session(100), session(100));
    register(&table, batches.clone(), &["ts"]);
    register_stream(&live, batches[0].schema(), &["ts"], move || {
        stream::iter(batches.clone()).map(Ok).boxed()
    });
    [
        run(&table, SQL).await.unwrap().0,
        run(&live, SQL).await.unwrap().0,
    ]
}

#[tokio::test]
async fn a_batch_is_gathered_at_most_once() {
    for plan in both_ways(|time| time % 7).await {
        assert_eq!(metric(&plan, "input_batches"), 50);
        assert!((1..=50).contains(&metric(&plan, "gathers")));
    }
}

#[tokio::test]
async fn a_batch_of_one_key_is_not_gathered() {
    for plan in both_ways(|time| time / 100 % 3).await {
        assert_eq!(metric(&plan, "gathers"), 0);
    }
}

#[tokio::test]
async fn quiet_keys_are_not_visited() {
    for plan in both_ways(|time| time / 100 * 20 + time % 20).await {
        assert_eq!(metric(&plan, "keys_touched"), 1000);
        // Once more for a key whose last frame a later batch closes.
        assert!((1000..=2000).contains(&metric(&plan, "keys_visited")));
    }
}
