//! Joins results to their rows, and holds the rows that have none yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use horizon_kernels::window::Results;
use horizon_kernels::{batch_as, concat_rows, copy_rows, rows_size};

use super::accumulate::ARRAY_OVERHEAD;
use super::run::Run;

/// The batch in slices of at most `rows` rows, none empty.
pub(super) fn slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows())
        .step_by(rows)
        .map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

/// Rows with their places in the input, which ascend.
struct Numbered {
    ordinals: Vec<u64>,
    rows: RecordBatch,
}

impl Numbered {
    fn size(&self) -> usize {
        rows_size(&self.rows)
            + size_of_val(&self.ordinals[..])
            + ARRAY_OVERHEAD * self.rows.num_columns()
    }

    /// A copy of some of the rows, which pins none of the others.
    fn copy(&self, rows: Vec<u32>) -> Result<Self> {
        let ordinals = rows
            .iter()
            .map(|&row| self.ordinals[row as usize])
            .collect();
        Ok(Self {
            ordinals,
            rows: copy_rows(&self.rows, &rows.into())?,
        })
    }
}

/// The rows of one batch that were left without a result.
struct Leftovers {
    numbered: Numbered,
    released: Vec<bool>,
    waiting: usize,
    size: usize,
}

/// Rows that wait for a later row, as copies.
#[derive(Default)]
struct Waiting {
    /// By the ordinal of the first row.
    batches: BTreeMap<u64, Leftovers>,
    rows: usize,
    size: usize,
}

impl Waiting {
    fn insert(&mut self, numbered: Numbered) {
        let (waiting, size) = (numbered.ordinals.len(), numbered.size());
        self.rows += waiting;
        self.size += size;
        self.batches.insert(
            numbered.ordinals[0],
            Leftovers {
                numbered,
                released: vec![false; waiting],
                waiting,
                size,
            },
        );
    }

    /// Takes the first of `ordinals`, and as many of the next as came in its batch.
    fn release(&mut self, ordinals: &[u64]) -> Result<RecordBatch> {
        let (&first, batch) = self
            .batches
            .range_mut(..=ordinals[0])
            .next_back()
            .expect("a released row was waiting");
        let held = &batch.numbered.ordinals;
        let mut at = 0;
        let found = ordinals.iter().map_while(|&ordinal| {
            if held.get(at) != Some(&ordinal) {
                at += held[at..].binary_search(&ordinal).ok()?;
            }
            batch.released[at] = true;
            at += 1;
            Some(at as u32 - 1)
        });
        let rows = take_record_batch(
            &batch.numbered.rows,
            &UInt32Array::from(found.collect::<Vec<_>>()),
        )?;
        batch.waiting -= rows.num_rows();
        self.rows -= rows.num_rows();

        if batch.waiting * 2 < held.len() {
            let batch = self.batches.remove(&first).expect("it was just found");
            self.rows -= batch.waiting;
            self.size -= batch.size;
            if batch.waiting > 0 {
                let rest = (0..)
                    .zip(&batch.released)
                    .filter(|(_, released)| !**released);
                self.insert(batch.numbered.copy(rest.map(|(row, _)| row).collect())?);
            }
        }
        Ok(rows)
    }

    fn earliest(&self) -> Option<u64> {
        let (_, batch) = self.batches.first_key_value()?;
        Some(batch.numbered.ordinals[batch.released.iter().position(|released| !released)?])
    }
}

/// Final rows that may not pass an earlier row that waits.
#[derive(Default)]
struct Queued {
    /// By the ordinal of the first row. Their rows interleave.
    batches: BTreeMap<u64, Numbered>,
    size: usize,
}

impl Queued {
    fn insert(&mut self, numbered: Numbered) {
        if let Some(&first) = numbered.ordinals.first() {
            self.size += numbered.size();
            self.batches.insert(first, numbered);
        }
    }

    /// Takes the rows before `frontier`, in order.
    fn release(&mut self, frontier: u64) -> Result<Option<RecordBatch>> {
        let (mut ordinals, mut batches) = (Vec::new(), Vec::new());
        while let Some(entry) = self
            .batches
            .first_entry()
            .filter(|entry| *entry.key() < frontier)
        {
            let mut batch = entry.remove();
            self.size -= batch.size();
            let free = batch
                .ordinals
                .partition_point(|&ordinal| ordinal < frontier);
            ordinals.extend(batch.ordinals.drain(..free));
            batches.push(batch.rows.slice(0, free));
            self.insert(Numbered {
                rows: batch.rows.slice(free, batch.ordinals.len()),
                ..batch
            });
        }
        if batches.is_empty() {
            return Ok(None);
        }
        let mut order: Vec<u32> = (0..ordinals.len() as u32).collect();
        order.sort_by_key(|&row| ordinals[row as usize]);
        Ok(Some(take_record_batch(
            &concat_rows(&batches)?,
            &UInt32Array::from(order),
        )?))
    }
}

/// Rows leave in arrival order, but for those that wait. A key's rows never pass one another.
pub(super) struct Output {
    schema: SchemaRef,
    input_columns: Vec<usize>,
    batch_size: usize,
    /// How many rows have arrived.
    rows: u64,
    waiting: Waiting,
    /// Present where no row may pass another.
    queued: Option<Queued>,
    reservation: MemoryReservation,
}

impl Output {
    pub fn new(run: &Arc<Run>, schema: SchemaRef, in_order: bool) -> Self {
        Self {
            schema,
            input_columns: (0..run.program.input_columns()).collect(),
            batch_size: run.batch_size(),
            rows: 0,
            waiting: Waiting::default(),
            queued: in_order.then(Queued::default),
            reservation: run.reserve("waiting rows", false),
        }
    }

    /// Takes a chunk's batches and results, and returns the rows that may leave.
    pub fn push(&mut self, batches: &[RecordBatch], results: &Results) -> Result<Vec<RecordBatch>> {
        let first = self.rows;
        let mut finished = Vec::new();
        let mut done = 0;
        while done < results.released.len() {
            let rows = self.waiting.release(&results.released[done..])?;
            finished.push(self.with_results(&rows, &results.earlier, &mut done)?);
        }
        let (mut done, mut open) = (0, &results.open[..]);
        for batch in batches {
            let start = (self.rows - first) as u32;
            let own;
            (own, open) =
                open.split_at(open.partition_point(|&row| row < start + batch.num_rows() as u32));
            let rows = self.hold(batch, own.iter().map(|row| row - start).collect())?;
            if rows.num_rows() > 0 {
                finished.push(self.with_results(&rows, &results.current, &mut done)?);
            }
        }

        let frontier = self.waiting.earliest().unwrap_or(self.rows);
        let only_the_latest_wait = self.rows - frontier == self.waiting.rows as u64;
        if let Some(queued) = self
            .queued
            .as_mut()
            .filter(|queued| !queued.batches.is_empty() || !only_the_latest_wait)
        {
            let current = (first..self.rows).filter(|ordinal| {
                results
                    .open
                    .binary_search(&((ordinal - first) as u32))
                    .is_err()
            });
            let mut ordinals = results.released.iter().copied().chain(current);
            for rows in finished.drain(..) {
                queued.insert(Numbered {
                    ordinals: ordinals.by_ref().take(rows.num_rows()).collect(),
                    rows,
                });
            }
            for rows in queued
                .release(frontier)?
                .into_iter()
                .flat_map(|rows| slices(rows, self.batch_size))
            {
                finished.push(batch_as(&self.schema, rows.columns(), rows.num_rows())?);
            }
        }
        self.reservation
            .try_resize(self.waiting.size + self.queued.as_ref().map_or(0, |queued| queued.size))?;
        Ok(finished
            .into_iter()
            .flat_map(|rows| slices(rows, self.batch_size))
            .collect())
    }

    /// Keeps the `open` rows of the next batch, and returns its others.
    fn hold(&mut self, batch: &RecordBatch, open: Vec<u32>) -> Result<RecordBatch> {
        let batch = batch.project(&self.input_columns)?;
        let first = self.rows;
        self.rows += batch.num_rows() as u64;
        let Some(&first_open) = open.first() else {
            return Ok(batch);
        };
        let others = if first_open as usize + open.len() == batch.num_rows() {
            batch.slice(0, first_open as usize)
        } else {
            let mut is_final = vec![true; batch.num_rows()];
            open.iter().for_each(|&row| is_final[row as usize] = false);
            filter_record_batch(&batch, &BooleanArray::from(is_final))?
        };
        let ordinals = open.iter().map(|&row| first + u64::from(row)).collect();
        self.waiting.insert(Numbered {
            ordinals,
            rows: copy_rows(&batch, &open.into())?,
        });
        Ok(others)
    }

    fn with_results(
        &self,
        rows: &RecordBatch,
        results: &[ArrayRef],
        done: &mut usize,
    ) -> Result<RecordBatch> {
        let results = results
            .iter()
            .map(|column| column.slice(*done, rows.num_rows()));
        let columns: Vec<_> = rows.columns().iter().cloned().chain(results).collect();
        *done += rows.num_rows();
        Ok(batch_as(&self.schema, &columns, rows.num_rows())?)
    }
}
