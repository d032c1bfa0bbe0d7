use futures::channel::mpsc;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::*;

/// A batch's symbols and times, and the rows that it makes final.
type Step<'a> = (&'a [(i64, i64)], &'a [&'a str]);

/// Sends the batches one at a time, and expects these rows after each while the input stays open.
async fn expect(order: &[&str], select: &str, steps: &[Step<'_>]) {
    let context = session(8192);
    let (sender, receiver) = mpsc::unbounded();
    let receiver = Mutex::new(Some(receiver));
    register_stream(&context, ticks([]).schema(), order, move || {
        receiver.lock().take().unwrap().map(Ok).boxed()
    });
    let plan = plan(&context, &format!("SELECT ts, {select}"))
        .await
        .unwrap();
    let mut output = operator(&plan).execute(0, context.task_ctx()).unwrap();
    for (rows, expected) in steps {
        sender.unbounded_send(ticks(rows.iter().copied())).unwrap();
        let mut found = Vec::new();
        while found.len() < expected.len() {
            let next = tokio::time::timeout(std::time::Duration::from_secs(30), output.next());
            let batch = next
                .await
                .expect("a final row was held back")
                .unwrap()
                .unwrap();
            found.extend(lines(&[batch
                .project(&[1, batch.num_columns() - 1])
                .unwrap()]));
        }
        assert_eq!(found, *expected);
    }
}

#[tokio::test]
async fn a_row_that_looks_back_leaves_at_once() {
    let select = "count(*) OVER (PARTITION BY symbol ORDER BY ts ROWS 1 PRECEDING) FROM t";
    expect(
        &["ts"],
        select,
        &[(&[(1, 1), (2, 2)], &["1 1", "2 1"]), (&[(1, 3)], &["3 2"])],
    )
    .await;
}

#[tokio::test]
async fn another_key_closes_a_frame() {
    let select = "count(*) OVER (PARTITION BY symbol ORDER BY ts RANGE BETWEEN CURRENT ROW AND 2 FOLLOWING) FROM t";
    expect(
        &["ts"],
        select,
        &[
            (&[(1, 1), (2, 3)], &[]),
            (&[(1, 3)], &[]),
            (&[(3, 4)], &["1 2"]),
            (&[(4, 6)], &["3 1", "3 1"]),
        ],
    )
    .await;
    let select = "count(*) OVER (PARTITION BY symbol ORDER BY ts GROUPS 1 PRECEDING) FROM t";
    expect(
        &["ts"],
        select,
        &[
            (&[(1, 1), (2, 1)], &[]),
            (&[(1, 1)], &[]),
            (&[(3, 2)], &["1 2", "1 1", "1 2"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_quiet_key_holds_back_others_only_for_a_parent_that_needs_the_order() {
    let select = "lead(ts) OVER (PARTITION BY symbol ORDER BY ts) FROM t";
    let (first, second) = (&[(1, 1), (2, 2), (2, 3)][..], &[(1, 4)][..]);
    expect(&["ts"], select, &[(first, &["2 3"]), (second, &["1 4"])]).await;
    expect(
        &["ts"],
        &format!("{select} ORDER BY ts"),
        &[(first, &[]), (second, &["1 4", "2 3"])],
    )
    .await;
}

#[tokio::test]
async fn a_sorted_key_ends_when_the_next_begins() {
    let select = "lead(ts) OVER (PARTITION BY symbol ORDER BY ts) FROM t";
    expect(
        &["symbol", "ts"],
        select,
        &[(&[(1, 1), (1, 2)], &["1 2"]), (&[(2, 0)], &["2 NULL"])],
    )
    .await;
}

#[tokio::test]
async fn a_stream_in_the_opposite_order_is_read_backwards() {
    let select = "lag(ts) OVER (ORDER BY ts DESC), symbol FROM t";
    expect(
        &["ts"],
        select,
        &[(&[(1, 1), (1, 2)], &["1 2"]), (&[(2, 5)], &["2 5"])],
    )
    .await;
}

#[tokio::test]
async fn held_rows_leave_in_order() {
    let context = session(16);
    let batches: Vec<_> = (0..40)
        .map(|batch| ticks((batch * 10..batch * 10 + 10).map(|time| (time * time % 41, time))))
        .collect();
    register_stream(&context, batches[0].schema(), &["ts"], move || {
        stream::iter(batches.clone()).map(Ok).boxed()
    });
    let (_, rows) = run(
        &context,
        "SELECT ts, lead(ts, 2) OVER (PARTITION BY symbol ORDER BY ts) FROM t ORDER BY ts",
    )
    .await
    .unwrap();
    let expected = (0..400).map(|time| {
        let lead = (time + 1..400)
            .filter(|later| later * later % 41 == time * time % 41)
            .nth(1);
        format!(
            "{time} {}",
            lead.map_or("NULL".to_owned(), |lead: i64| lead.to_string())
        )
    });
    assert_eq!(lines(&rows), expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn a_row_that_breaks_the_declared_order_is_named() {
    let sql = "SELECT lag(price) OVER (PARTITION BY symbol ORDER BY ts) FROM t";
    for (order, bad) in [
        (&["ts"][..], (3, 4)),
        (&["symbol", "ts"], (2, 4)),
        (&["symbol", "ts"], (1, 9)),
    ] {
        let context = session(8192);
        register(
            &context,
            vec![ticks([(1, 1), (2, 5)]), ticks([(2, 6), bad])],
            order,
        );
        let error = run(&context, sql).await.unwrap_err().strip_backtrace();
        let expected = format!(
            "Execution error: row 4 of a window's input (symbol = {}, ts = {}) breaks the order that the input declares; sort the data, or remove the declaration",
            bad.0, bad.1
        );
        assert_eq!(error, expected);
    }
}

#[tokio::test]
async fn a_stream_in_another_order_is_refused_at_planning() {
    let context = session(8192);
    register_stream(&context, ticks([]).schema(), &["ts"], || {
        stream::pending().boxed()
    });
    let error = plan(&context, "SELECT lag(ts) OVER (ORDER BY price) FROM t")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("pipeline breaking"), "{error}");
}
