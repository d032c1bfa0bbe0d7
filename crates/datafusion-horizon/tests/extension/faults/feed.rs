//! Generated ticks, from a source that can be made to fail or fall silent.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::col;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::Notify;

pub const BATCH_ROWS: i64 = 1_000;
pub const INJECTED: &str = "the feed broke";

/// One tick for each of the given seconds, over five symbols, priced at its second.
pub fn ticks(seconds: impl IntoIterator<Item = i64>) -> RecordBatch {
    let seconds = Int64Array::from_iter_values(seconds);
    let ts: TimestampMicrosecondArray = seconds.unary(|second| second * 1_000_000);
    let symbol: Int64Array = seconds.unary(|second| second % 5);
    let columns: [(_, ArrayRef); 3] = [
        ("ts", Arc::new(ts)),
        ("symbol", Arc::new(symbol)),
        ("price", Arc::new(seconds)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn batches(numbers: Range<i64>) -> impl Iterator<Item = RecordBatch> {
    numbers.map(|number| ticks(number * BATCH_ROWS..(number + 1) * BATCH_ROWS))
}

type Open = dyn Fn() -> BoxStream<'static, Result<RecordBatch>> + Send + Sync;

struct Feed(SchemaRef, Box<Open>);

impl std::fmt::Debug for Feed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Feed")
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), self.1()))
    }
}

/// A table of ticks. A live one is declared endless and in time order.
pub fn table(
    live: bool,
    open: impl Fn() -> BoxStream<'static, Result<RecordBatch>> + Send + Sync + 'static,
) -> Arc<StreamingTable> {
    let schema = ticks([]).schema();
    let feed = Feed(Arc::clone(&schema), Box::new(open));
    let table = StreamingTable::try_new(schema, vec![Arc::new(feed)]).unwrap();
    let order = live.then(|| col("ts").sort(true, false));
    Arc::new((table.with_infinite_table(live)).with_sort_order(Vec::from_iter(order)))
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Error,
    Silence,
}

/// Strikes at one batch boundary, counted over all the feeds that share it.
pub struct Tripwire {
    fault: Fault,
    boundary: usize,
    passed: AtomicUsize,
    pub tripped: Notify,
}

impl Tripwire {
    pub fn new(fault: Fault, boundary: usize) -> Arc<Self> {
        Arc::new(Self {
            fault,
            boundary,
            passed: AtomicUsize::new(0),
            tripped: Notify::new(),
        })
    }

    pub fn unarmed() -> Arc<Self> {
        Self::new(Fault::Error, usize::MAX)
    }

    pub fn has_tripped(&self) -> bool {
        self.passed.load(Ordering::SeqCst) > self.boundary
    }

    /// A table of `count` batches, with a boundary before each and one after the last.
    pub fn table(self: &Arc<Self>, live: bool, count: i64) -> Arc<StreamingTable> {
        let wire = Arc::clone(self);
        table(live, move || {
            let wire = Arc::clone(&wire);
            futures::stream::iter(batches(0..count).map(Some).chain([None]))
                .filter_map(move |batch| Arc::clone(&wire).cross(batch))
                .boxed()
        })
    }

    async fn cross(self: Arc<Self>, batch: Option<RecordBatch>) -> Option<Result<RecordBatch>> {
        if self.passed.fetch_add(1, Ordering::SeqCst) != self.boundary {
            return batch.map(Ok);
        }
        self.tripped.notify_one();
        match self.fault {
            Fault::Error => Some(exec_err!("{INJECTED}")),
            Fault::Silence => futures::future::pending().await,
        }
    }
}
