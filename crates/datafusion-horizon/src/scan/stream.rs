//! Reads all segments as one stream, decoding ahead on every core.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use futures::stream::{self, StreamExt};

use super::Segments;

impl Segments {
    /// All rows, in input order.
    pub fn into_stream(self) -> SendableRecordBatchStream {
        let (schema, ahead) = (Arc::clone(&self.schema), self.parallelism());
        let alone = self.len() == 1;
        let mut unopened = (0..self.len()).map(move |segment| self.start(segment, !alone));
        let mut open = VecDeque::new();
        let segments = std::iter::from_fn(move || {
            open.extend(unopened.by_ref().take(ahead + 1 - open.len()));
            open.pop_front()
        });
        Box::pin(RecordBatchStreamAdapter::new(
            schema,
            stream::iter(segments).flatten(),
        ))
    }

    /// All rows. Another operator's partitions come as they are ready, so that none is held up.
    pub fn into_any_order(self) -> SendableRecordBatchStream {
        if self.len() == 1 || !self.has_partitions() {
            return self.into_stream();
        }
        let all = stream::select_all((0..self.len()).map(|segment| self.start(segment, true)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema, all))
    }

    /// Opens a segment, on a task of its own if `spawn` is set. The task ends with the stream.
    fn start(&self, segment: usize, spawn: bool) -> SendableRecordBatchStream {
        let schema = Arc::clone(&self.schema);
        let mut batches = match self.open(segment, None) {
            Ok(batches) if spawn => batches,
            Ok(batches) => return batches,
            Err(error) => {
                return Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    stream::iter([Err(error)]),
                ));
            }
        };
        let mut builder = RecordBatchReceiverStream::builder(schema, self.read_ahead(segment));
        let sender = builder.tx();
        builder.spawn(async move {
            while let Some(batch) = batches.next().await {
                let failed = batch.is_err();
                if sender.send(batch).await.is_err() || failed {
                    break;
                }
            }
            Ok(())
        });
        builder.build()
    }
}
