//! The stages that every input passes through, once each key's rows are in order.
//!
//! ```text
//! prepare ═► keyer ─► chunker ─► group ═► shards ═► merge ═► output
//! ```
//!
//! The stages before a `═►` use several threads. The others keep state, and run beside them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use horizon_kernels::window::{Evaluated, Results, Shard};

use super::chunker::{Grouped, MIN_BATCHES, chunks};
use super::keyer::Keyed;
use super::output::{Output, slices};
use super::run::{Flow, Run};

/// Fewer rows than this take less time than handing them to another thread.
const MIN_ROWS_TO_SHARE: usize = 2048;

/// The input as prepared batches, none empty and none longer than a chunk.
pub(super) fn prepare(run: &Arc<Run>, input: SendableRecordBatchStream) -> Flow<RecordBatch> {
    let (count, longest) = (
        run.metrics.input_batches.clone(),
        MIN_BATCHES * run.batch_size(),
    );
    let batches = input
        .map_ok(move |batch| stream::iter(slices(batch, longest)).map(Ok))
        .try_flatten();
    let batches = batches.inspect_ok(move |_| count.add(1));
    if run.program.computes() {
        run.map(batches, |run, batch| run.program.prepare(&batch))
    } else {
        batches.boxed()
    }
}

/// The operator's output. Unless `in_order`, a row that waits lets later ones pass.
pub(super) fn evaluate(
    run: &Arc<Run>,
    keyed: Flow<Keyed>,
    schema: SchemaRef,
    in_order: bool,
) -> Result<Flow<RecordBatch>> {
    let grouped = run.map(chunks(run, keyed), |run, pieces| pieces.group(run));
    let evaluated = stream::try_unfold(
        (grouped, Shards::new(run)?),
        |(mut grouped, mut shards)| async move {
            let Some(next) = grouped.try_next().await? else {
                return Ok(None);
            };
            Ok(Some((
                shards.evaluate(Arc::new(next)).await?,
                (grouped, shards),
            )))
        },
    );
    let merged = run.map(evaluated, |_, (grouped, evaluated)| {
        let results = Results::merge(&grouped.chunk.runs, &evaluated)?;
        Ok((
            grouped.batches.clone(),
            results,
            grouped.reservation.split(grouped.reservation.size()),
        ))
    });
    let mut output = Output::new(run, schema, in_order);
    let run = Arc::clone(run);
    let batches = merged.map(move |merged| {
        let (batches, results, _reservation) = merged?;
        run.timed(|| output.push(&batches, &results))
    });
    Ok(batches
        .map_ok(|batches| stream::iter(batches).map(Ok))
        .try_flatten()
        .boxed())
}

/// The state of all keys, split by id so that each thread has its own.
struct Shards {
    run: Arc<Run>,
    shards: Vec<Shard>,
    reservation: MemoryReservation,
}

impl Shards {
    fn new(run: &Arc<Run>) -> Result<Self> {
        let count = if run.program.keys.is_empty() {
            1
        } else {
            run.workers
        };
        let shards =
            (0..count).map(|index| Ok(Shard::new(index, count, run.program.instantiate()?)));
        Ok(Self {
            run: Arc::clone(run),
            shards: shards.collect::<Result<_>>()?,
            reservation: run.reserve("frames", false),
        })
    }

    async fn evaluate(&mut self, grouped: Arc<Grouped>) -> Result<(Arc<Grouped>, Vec<Evaluated>)> {
        let runs = &grouped.chunk.runs;
        let share = runs.rows() >= MIN_ROWS_TO_SHARE && runs.iter().len() > 1;
        let tasks = std::mem::take(&mut self.shards)
            .into_iter()
            .map(|mut shard| {
                let (run, grouped) = (Arc::clone(&self.run), Arc::clone(&grouped));
                let work =
                    move |_: &Run| Ok((shard.evaluate(&grouped.chunk).map_err(own_error)?, shard));
                async move {
                    if share {
                        run.compute(work).await
                    } else {
                        run.timed(|| work(&run))
                    }
                }
            });
        let evaluated: Vec<Evaluated>;
        (evaluated, self.shards) = try_join_all(tasks).await?.into_iter().unzip();

        let metrics = &self.run.metrics;
        metrics
            .keys_visited
            .add(evaluated.iter().map(|shard| shard.visited).sum());
        self.reservation
            .try_resize(self.shards.iter().map(Shard::size).sum())?;
        metrics.state_bytes.set_max(self.reservation.size());
        Ok((grouped, evaluated))
    }
}

/// The error of a user's function as it was raised, and not as the kernels wrapped it.
fn own_error(error: ArrowError) -> DataFusionError {
    match error {
        ArrowError::ExternalError(error) => error
            .downcast()
            .map_or_else(DataFusionError::External, |own| *own),
        other => other.into(),
    }
}
