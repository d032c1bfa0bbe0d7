//! Sorts an input whose order check failed. Rows that tie keep their input order.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{SortOptions, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use futures::{StreamExt, TryStreamExt, stream};
use horizon_kernels::window::{LinearSearcher, sort_runs};
use horizon_kernels::{batch_as, concat_rows};
use parking_lot::Mutex;

use super::chunker::MIN_BATCHES;
use super::collect::{append, drain, extended};
use super::keyer::{Keyed, Keyer, Keys, last_column_ids};
use super::output::slices;
use super::run::{Flow, Run, join};

/// One thread sorts a key in one go. A longer one would delay a cancellation, and leave cores idle.
const MAX_ROWS_OF_A_KEY: usize = 1 << 21;

/// Groups the rows by the ids in their last column, and sorts the keys that are out of order.
pub(super) async fn in_memory(
    run: Arc<Run>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    keys: usize,
    reservation: MemoryReservation,
) -> Result<Flow<Keyed>> {
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    // Joining the batches copies them.
    let copy = reservation.new_empty();
    if rows > u32::MAX as usize
        || rows / keys > MAX_ROWS_OF_A_KEY
        || copy.try_grow(reservation.size()).is_err()
    {
        return spilling(&run, &schema, drain(batches, reservation));
    }
    let ids: Vec<_> = batches
        .iter()
        .map(|batch| last_column_ids(batch).clone())
        .collect();
    let group = SpawnedTask::spawn_blocking(move || {
        LinearSearcher::group(&ids.iter().map(|ids| &ids[..]).collect::<Vec<_>>(), keys)
    });
    let joined = join(SpawnedTask::spawn_blocking(move || concat_rows(&batches))).await??;
    let runs = join(group).await?;
    drop(copy);
    let longest = MIN_BATCHES * run.batch_size();
    if runs.iter().any(|(_, rows)| rows.len() > MAX_ROWS_OF_A_KEY) {
        let restore = |rows: RecordBatch| batch_as(&schema, rows.columns(), rows.num_rows());
        let batches = slices(joined, longest)
            .map(restore)
            .collect::<Result<_, _>>()?;
        return spilling(&run, &schema, drain(batches, reservation));
    }

    // Pieces of whole keys.
    let mut pieces = Vec::new();
    let mut start = 0;
    for (_, key) in runs.iter() {
        if key.end - start >= longest || key.end == rows {
            pieces.push(Ok(std::mem::replace(&mut start, key.end)..key.end));
        }
    }
    let shared = Arc::new((joined, runs, reservation));
    let sorted = run.map(stream::iter(pieces), move |run, piece| {
        let (joined, runs, _) = &*shared;
        let grouped = take_record_batch(
            joined,
            &UInt32Array::from_iter_values(piece.map(|row| runs.arrival(row) as u32)),
        )?;
        let order: Vec<_> = run
            .program
            .order
            .iter()
            .map(|&(column, options)| (Arc::clone(grouped.column(column)), options))
            .collect();
        Ok(take_record_batch(
            &grouped,
            &UInt32Array::from(sort_runs(last_column_ids(&grouped), &order)?),
        )?)
    });
    let id = schema.fields().len() - 1;
    let keyer = Keyer::new(
        &run,
        &schema,
        Keys::Columns {
            columns: vec![id],
            prefix: vec![(id, SortOptions::default())],
        },
        false,
    )?;
    let batches = sorted
        .map_ok(move |rows| stream::iter(slices(rows, longest)).map(Ok))
        .try_flatten();
    let batches = batches.map(move |rows: Result<RecordBatch>| {
        let rows = rows?;
        Ok(batch_as(&schema, rows.columns(), rows.num_rows())?)
    });
    Ok(keyer.apply(batches.boxed()))
}

/// Sorts by key, order and arrival with DataFusion's sort, which spills.
pub(super) fn spilling(
    run: &Arc<Run>,
    schema: &SchemaRef,
    batches: Flow<RecordBatch>,
) -> Result<Flow<Keyed>> {
    let program = &run.program;
    let prefix: Vec<_> = program
        .keys
        .iter()
        .map(|&key| (key, SortOptions::default()))
        .collect();
    let arrival = [(schema.fields().len(), SortOptions::default())];
    let schema = extended(schema, "ordinal", DataType::UInt64);
    let by = prefix.iter().chain(&program.order).chain(&arrival);
    let by = by.map(|&(column, options)| {
        PhysicalSortExpr::new(
            Arc::new(Column::new(schema.field(column).name(), column)),
            options,
        )
    });
    let ordering = LexOrdering::new(by).expect("it ends with the ordinal");

    let (numbered_schema, mut rows) = (Arc::clone(&schema), 0);
    let numbered = batches.map(move |batch| {
        let batch = batch?;
        let ordinals = UInt64Array::from_iter_values(rows..rows + batch.num_rows() as u64);
        rows += batch.num_rows() as u64;
        append(&numbered_schema, &batch, Arc::new(ordinals))
    });
    let source = Arc::new(ReadOnce {
        schema: Arc::clone(&schema),
        batches: Mutex::new(Some(numbered.boxed())),
    });
    let source = Arc::new(StreamingTableExec::try_new(
        Arc::clone(&schema),
        vec![source],
        None,
        [],
        false,
        None,
    )?);
    // Sorts that share a tight pool can starve one another of the memory to merge.
    let plan: Arc<dyn ExecutionPlan> =
        if run.workers == 1 || run.metrics.spill.spill_file_count.value() > 0 {
            Arc::new(SortExec::new(ordering, source))
        } else {
            let spread = Arc::new(RepartitionExec::try_new(
                source,
                Partitioning::RoundRobinBatch(run.workers),
            )?);
            let sorted =
                Arc::new(SortExec::new(ordering.clone(), spread).with_preserve_partitioning(true));
            Arc::new(SortPreservingMergeExec::new(ordering, sorted))
        };
    let sorted = plan.execute(0, Arc::clone(&run.context))?;
    Ok(Keyer::new(
        run,
        &schema,
        Keys::Columns {
            columns: program.keys.clone(),
            prefix,
        },
        false,
    )?
    .apply(sorted.boxed()))
}

struct ReadOnce {
    schema: SchemaRef,
    batches: Mutex<Option<Flow<RecordBatch>>>,
}

impl std::fmt::Debug for ReadOnce {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ReadOnce")
    }
}

impl PartitionStream for ReadOnce {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self
            .batches
            .lock()
            .take()
            .expect("the sort reads its input once");
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}
