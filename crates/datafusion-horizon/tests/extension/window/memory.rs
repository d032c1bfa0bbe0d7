use arrow::array::StringViewArray;
use datafusion::common::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use futures::{StreamExt, TryStreamExt, stream};

use super::*;

fn limited(bytes: usize) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(bytes, 1.0)
        .build_arc()
        .unwrap();
    let config = config(256).with_sort_spill_reservation_bytes(bytes / 8);
    SessionContext::new_with_config_rt(config, runtime).with_horizon()
}

/// Runs 60,000 rows under a limit and without one, and returns the plan that was limited.
async fn same_answer_under_a_limit(row: fn(i64) -> (i64, i64)) -> Plan {
    let sql = "SELECT sum(total * (ts % 7)), sum(next * (ts % 5)) FROM (SELECT ts, sum(price) OVER w AS total, lead(price) OVER w AS next \
               FROM t WINDOW w AS (PARTITION BY symbol ORDER BY ts ROWS 3 PRECEDING))";
    let batches: Vec<_> = (0..240)
        .map(|batch| ticks((batch * 250..batch * 250 + 250).map(row)))
        .collect();
    let (tight, roomy) = (limited(1 << 20), session(256));
    register(&tight, batches.clone(), &[]);
    register(&roomy, batches, &[]);
    let (plan, answer) = run(&tight, sql).await.unwrap();
    assert_eq!(lines(&answer), lines(&run(&roomy, sql).await.unwrap().1));
    assert!(metric(&plan, "spill_count") > 0);
    plan
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_in_order_spills_and_is_not_sorted() {
    let plan = same_answer_under_a_limit(|row| (row % 50, row)).await;
    assert_eq!(metric(&plan, "sorted_rows"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shuffled_input_spills_and_is_sorted_with_its_ties_in_order() {
    let plan = same_answer_under_a_limit(|row| (row % 50, row * 7919 % 1009)).await;
    assert_eq!(metric(&plan, "sorted_rows"), 60_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_too_many_to_hold_are_sorted() {
    let plan = same_answer_under_a_limit(|row| (row % 30_000, row)).await;
    assert_eq!(metric(&plan, "sorted_rows"), 60_000);
}

#[tokio::test]
async fn frames_too_large_to_hold_are_a_resource_error() {
    let context = limited(1 << 18);
    register(
        &context,
        vec![ticks((0..60_000).map(|row| (row % 3, row)))],
        &["ts"],
    );
    let error = run(
        &context,
        "SELECT sum(price) OVER (PARTITION BY symbol ORDER BY ts ROWS 50000 PRECEDING) FROM t",
    )
    .await
    .unwrap_err();
    assert!(
        matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)),
        "{error}"
    );
}

/// `HORIZON_BATCHES=100000` makes it 100M rows.
#[tokio::test(flavor = "multi_thread")]
async fn keys_that_never_return_pin_no_batch() {
    const ROWS: i64 = 1000;
    const BYTES_PER_KEY: usize = 4000;
    let batches = std::env::var("HORIZON_BATCHES").map_or(100, |count| count.parse().unwrap());
    let wide = |batch: i64| {
        let narrow = ticks((batch * ROWS..(batch + 1) * ROWS).map(|time| (batch, time)));
        let notes = Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
            "x".repeat(200),
            ROWS as usize,
        )));
        let columns = ["symbol", "ts", "price"]
            .into_iter()
            .zip(narrow.columns().iter().cloned());
        RecordBatch::try_from_iter(columns.chain([("note", notes as ArrayRef)])).unwrap()
    };
    let context = limited((4 << 20) + batches * BYTES_PER_KEY);
    let sent = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = Arc::clone(&sent);
    register_stream(&context, wide(0).schema(), &["ts"], move || {
        let log = Arc::clone(&log);
        let sources = (0..batches as i64).map(wide).inspect(move |batch| {
            let text =
                arrow::array::AsArray::as_string_view(batch.column(3)).data_buffers()[0].clone();
            // A buffer that only the log holds is one that the operator has let go.
            let mut log = log.lock();
            log.retain(|buffer: &arrow::buffer::Buffer| buffer.strong_count() > 1);
            assert!(log.len() < 32, "batches are pinned");
            log.push(text);
        });
        stream::iter(sources).map(Ok).boxed()
    });
    let sql = "SELECT note, avg(price) OVER w, first_value(note) OVER w, lead(ts) OVER w FROM t WINDOW w AS (PARTITION BY symbol ORDER BY ts ROWS 2 PRECEDING)";
    let plan = plan(&context, sql).await.unwrap();
    let output =
        datafusion::physical_plan::execute_stream(Arc::clone(&plan), context.task_ctx()).unwrap();
    let rows = output
        .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()))
        .await
        .unwrap();
    assert_eq!(rows, batches * ROWS as usize);
    assert!(metric(&plan, "peak_state_bytes") < batches * BYTES_PER_KEY);
}
