//! Inputs that never end.

use std::sync::Mutex;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::SendableRecordBatchStream;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use super::feed::{BATCH_ROWS, Tripwire, table, ticks};
use super::rig::*;

const QUIET: Duration = Duration::from_millis(100);

/// A live table that yields what the test sends it.
struct Tap(UnboundedSender<RecordBatch>);

impl Tap {
    fn open(rig: &Rig, name: &str) -> Self {
        let (sender, receiver) = unbounded();
        let receiver = Mutex::new(Some(receiver));
        let open = move || receiver.lock().unwrap().take().unwrap().map(Ok).boxed();
        rig.ctx.register_table(name, table(true, open)).unwrap();
        Self(sender)
    }

    fn send<const N: usize>(&self, seconds: [i64; N]) {
        self.0.unbounded_send(ticks(seconds)).unwrap();
    }
}

/// Requires that the query emits exactly these rows, and then waits.
async fn assert_emits(rows: &mut SendableRecordBatchStream, expected: &[&str]) {
    let mut batches = Vec::new();
    loop {
        let complete = sorted_rows(&batches).len() >= expected.len();
        let wait = if complete { QUIET } else { HANG };
        match timeout(wait, rows.next()).await {
            Ok(batch) => batches.push(batch.expect("the query goes on").unwrap()),
            Err(_) => return assert_eq!(sorted_rows(&batches), expected),
        }
    }
}

#[tokio::test]
async fn a_trade_is_emitted_as_soon_as_it_is_final() {
    let rig = Rig::new(ROOMY);
    let (trades, quotes) = (Tap::open(&rig, "trades"), Tap::open(&rig, "quotes"));
    let mut rows = rig.start(JOIN).await.unwrap();
    trades.send([10, 20]);
    quotes.send([5, 10, 12]);
    // Another quote at second 12 would still change the answer.
    assert_emits(&mut rows, &[]).await;
    quotes.send([13]);
    assert_emits(&mut rows, &["10,-1000000,5", "10,2000000,10"]).await;
    quotes.send([100]);
    assert_emits(&mut rows, &["20,-1000000,10", "20,2000000,10"]).await;
    trades.send([23]);
    assert_emits(&mut rows, &["23,-1000000,13", "23,2000000,13"]).await;
    drop(rows);
    rig.assert_clean("a dropped live join").await;
}

#[tokio::test]
async fn a_window_row_is_emitted_as_soon_as_it_is_final() {
    let rig = Rig::new(ROOMY);
    let trades = Tap::open(&rig, "trades");
    let mut rows = rig.start(WINDOW).await.unwrap();
    trades.send([5]);
    // A peer at second 5 would belong to the frame.
    assert_emits(&mut rows, &[]).await;
    trades.send([10, 11]);
    let expected = ["1970-01-01T00:00:05,5", "1970-01-01T00:00:10,15"];
    assert_emits(&mut rows, &expected).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn state_stays_bounded() {
    // Each side is 5 MB, and there is no disk to spill to.
    let count = 200;
    for (sql, rows_per_trade) in [(JOIN, 2), (WINDOW, 1)] {
        let rig = Rig::with_disk(1 << 20, 0);
        let mode = Mode {
            live: true,
            batches: [count; 2],
            ..MODES[0]
        };
        rig.load(mode, &Tripwire::unarmed());
        let rows = rig.start(sql).await.unwrap();
        let rows = rows.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as i64));
        assert_eq!(rows.await.expect(sql), count * BATCH_ROWS * rows_per_trade);
    }
}

#[tokio::test]
async fn a_row_out_of_order_is_named() {
    for (late, sql) in [("trades", JOIN), ("quotes", JOIN), ("trades", WINDOW)] {
        let rig = Rig::new(ROOMY);
        let (trades, quotes) = (Tap::open(&rig, "trades"), Tap::open(&rig, "quotes"));
        let rows = rig.start(sql).await.unwrap();
        trades.send([10, 52]);
        quotes.send([10, 52]);
        (if late == "trades" { &trades } else { &quotes }).send([47]);
        quotes.send([90]);
        let outcome = timeout(HANG, rows.try_collect::<Vec<_>>()).await;
        let error = outcome.expect("the row passed").unwrap_err().to_string();
        let named = error.contains("order") && error.contains("1970-01-01T00:00:47");
        assert!(named, "{late} in {sql}: {error}");
        rig.assert_clean(sql).await;
    }
}

#[tokio::test]
async fn a_query_that_could_never_emit_is_refused() {
    let rig = Rig::new(ROOMY);
    let _taps = (Tap::open(&rig, "trades"), Tap::open(&rig, "quotes"));
    let unordered = StreamingTable::try_new(ticks([]).schema(), Vec::new()).unwrap();
    let unordered = std::sync::Arc::new(unordered.with_infinite_table(true));
    rig.ctx.register_table("unordered", unordered).unwrap();
    let refusals = [
        (
            "SELECT q.price FROM trades t ASOF JOIN unordered q ON symbol",
            "order",
        ),
        (
            "SELECT q.price FROM trades t ASOF JOIN quotes q ON t.symbol = q.symbol AND t.ts <= q.ts",
            "TOLERANCE",
        ),
        (MARKOUT, "pipeline"),
        (
            "SELECT sum(price) OVER (PARTITION BY symbol) FROM trades",
            "pipeline",
        ),
    ];
    for (sql, cause) in refusals {
        let error = rig.start(sql).await.err().expect(sql).to_string();
        assert!(error.contains(cause), "{sql}: {error}");
    }
}
