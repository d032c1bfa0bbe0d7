//! Finds out whether an input that declares no order has one.
//!
//! An emitted row cannot be taken back, so the whole input is read first: into memory while it fits
//! and then, in arrival order, into a spill file. Only if a key's rows were out of order is anything
//! sorted.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::SpillManager;
use futures::{StreamExt, TryStreamExt, stream};
use horizon_kernels::window::{Frame, LinearSearcher, Verdict};
use horizon_kernels::{batch_like, rows_size};

use super::keyer::{Check, Keyed, Keyer, Keys, columns};
use super::run::{Flow, Run};
use super::sort;

/// About what one function keeps for a key with no rows, and for each row of its frame.
const STATE_BYTES_PER_KEY: usize = 160;
const STATE_BYTES_PER_ROW: usize = 20;

/// `schema` with one more column.
pub(super) fn extended(schema: &Schema, name: &str, data_type: DataType) -> SchemaRef {
    let last = Arc::new(Field::new(name, data_type, false));
    Arc::new(Schema::new(
        schema
            .fields()
            .iter()
            .cloned()
            .chain([last])
            .collect::<Vec<_>>(),
    ))
}

pub(super) fn append(
    schema: &SchemaRef,
    batch: &RecordBatch,
    column: ArrayRef,
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().cloned().chain([column]).collect();
    Ok(batch_like(schema, columns, batch.num_rows())?)
}

/// What is known of the rows read so far. A check is dropped when it fails.
struct Survey {
    /// Absent once the keys are too many to hold.
    searcher: Option<LinearSearcher>,
    overall: Option<Check>,
    per_key: Option<Check>,
    rows: usize,
}

impl Survey {
    fn keys(&self) -> usize {
        self.searcher.as_ref().map_or(0, LinearSearcher::keys)
    }

    /// The ids of the batch's keys.
    fn add(&mut self, run: &Run, batch: &RecordBatch) -> Result<Vec<u32>> {
        self.rows += batch.num_rows();
        let Some(searcher) = &mut self.searcher else {
            return Ok(vec![0; batch.num_rows()]);
        };
        let ids = searcher.identify(
            &columns(batch, run.program.keys.iter().copied()),
            batch.num_rows(),
        )?;
        for (check, ids) in [
            (&mut self.overall, None),
            (&mut self.per_key, Some((&ids[..], searcher.keys()))),
        ] {
            if let Some(live) = check
                && live.verdict(batch, ids, None)? != Verdict::Ordered
            {
                *check = None;
            }
        }
        Ok(ids)
    }

    /// The memory that it takes to evaluate all keys side by side, as far as can be told.
    fn memory_for_keys(&self, run: &Run) -> usize {
        let keys = self.keys();
        let frames = run.program.frames().map(|frame| match *frame {
            Frame::Rows(Some(start), end) | Frame::Groups(Some(start), end) => (end.abs_diff(start)
                as usize)
                .saturating_mul(keys)
                .min(self.rows),
            _ => 0,
        });
        let state: usize = frames
            .map(|rows| keys * STATE_BYTES_PER_KEY + rows * STATE_BYTES_PER_ROW)
            .sum();
        state
            + self.searcher.as_ref().map_or(0, LinearSearcher::size)
            + self.per_key.as_ref().map_or(0, Check::size)
    }
}

/// Reads all of `input`, and returns it with each key's rows in order.
pub(super) async fn in_key_order(
    run: Arc<Run>,
    mut input: Flow<RecordBatch>,
) -> Result<Flow<Keyed>> {
    let program = &run.program;
    let schema = extended(&program.prepared, "key_id", DataType::UInt32);
    let spills = SpillManager::new(
        run.context.runtime_env(),
        run.metrics.spill.clone(),
        Arc::clone(&schema),
    )
    .with_compression_type(run.context.session_config().spill_compression());
    let mut survey = Survey {
        searcher: Some(LinearSearcher::new(&program.types(&program.keys))?),
        overall: Some(Check::new(&schema, &program.order)?),
        per_key: Some(Check::new(&schema, &program.order)?),
        rows: 0,
    };
    let (reservation, keys_reservation) = (run.reserve("input", true), run.reserve("keys", false));
    let (mut held, mut file) = (Vec::new(), None);
    while let Some(batch) = input.try_next().await? {
        let ids = run.timed(|| survey.add(&run, &batch))?;
        let batch = append(&schema, &batch, Arc::new(UInt32Array::from(ids)))?;
        let for_keys = survey.memory_for_keys(&run);
        let keys_fit =
            || for_keys <= run.memory_limit() / 2 && keys_reservation.try_resize(for_keys).is_ok();

        // The margin is room for the chunks and the parent operator while the batches drain.
        let bytes = rows_size(&batch) * 5 / 4;
        held.push(batch);
        if file.is_none() && !(keys_fit() && reservation.try_grow(bytes).is_ok()) {
            file = Some(spills.create_in_progress_file("holding a window's input")?);
        }
        if let Some(file) = &mut file {
            for batch in held.drain(..) {
                file.append_batch(&batch)?;
                tokio::task::yield_now().await;
            }
            reservation.free();
            if !keys_fit() {
                // Sorted by key, only one key needs state at a time.
                (survey.searcher, survey.per_key) = (None, None);
                keys_reservation.free();
            }
        }
        tokio::task::yield_now().await;
    }
    drop((input, keys_reservation));
    reservation.shrink(reservation.size() / 5);

    let (keys, rows) = (survey.keys(), survey.rows);
    let (overall, per_key) = (survey.overall.is_some(), survey.per_key.is_some());
    drop(survey);
    let batches = match file.map(|mut file| file.finish()).transpose()?.flatten() {
        Some(file) => spills.read_spill_as_stream(file, None)?.boxed(),
        None if per_key => drain(held, reservation),
        None => {
            run.metrics.sorted_rows.add(rows);
            return sort::in_memory(run, schema, held, keys, reservation).await;
        }
    };
    if per_key {
        return Ok(
            Keyer::new(&run, &schema, Keys::Checked { count: keys }, overall)?.apply(batches),
        );
    }
    run.metrics.sorted_rows.add(rows);
    sort::spilling(&run, &schema, batches)
}

/// The batches, each giving its memory back as it leaves.
pub(super) fn drain(
    batches: Vec<RecordBatch>,
    reservation: MemoryReservation,
) -> Flow<RecordBatch> {
    let release = move |batch| {
        reservation.shrink(rows_size(&batch).min(reservation.size()));
        Ok(batch)
    };
    stream::iter(batches).map(release).boxed()
}
