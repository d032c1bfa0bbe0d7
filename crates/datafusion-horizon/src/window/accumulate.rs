//! Any aggregate over the kernels' frames, with one DataFusion accumulator for each key.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use horizon_kernels::window::{Frames, KeyStates, State, Visit, WindowFunction};
use horizon_kernels::{batch_like, copy_rows, rows_size};

/// What a small array costs beyond its values.
pub(super) const ARRAY_OVERHEAD: usize = 256;

/// A schema for a function's arguments.
pub(super) fn argument_schema(types: &[DataType]) -> SchemaRef {
    Arc::new(Schema::new(
        types
            .iter()
            .map(|of| Field::new("argument", of.clone(), true))
            .collect::<Vec<_>>(),
    ))
}

/// A copy of some rows, which pins nothing of their batch.
pub(super) fn own_rows(batch: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch, ArrowError> {
    copy_rows(
        batch,
        &UInt32Array::from_iter_values(rows.start as u32..rows.end as u32),
    )
}

#[derive(Default)]
struct Key {
    accumulator: Option<Box<dyn Accumulator>>,
    accumulator_size: usize,
    /// The rows that the accumulator holds.
    frame: Range<u64>,
    /// The arguments yet to be added or retracted: each piece with its first row and its size.
    pieces: VecDeque<(u64, RecordBatch, usize)>,
    pieces_size: usize,
}

impl State for Key {
    fn heap(&self) -> usize {
        self.accumulator_size + self.pieces_size
    }
}

impl Key {
    fn piece(&mut self, first: u64, rows: RecordBatch) -> (u64, RecordBatch, usize) {
        let size = rows_size(&rows) + ARRAY_OVERHEAD * rows.num_columns();
        self.pieces_size += size;
        (first, rows, size)
    }

    fn forget_before(&mut self, row: u64) -> Result<()> {
        while let Some((first, rows, size)) = self.pieces.pop_front_if(|(first, rows, _)| {
            row.saturating_sub(*first) as usize * 2 > rows.num_rows()
        }) {
            self.pieces_size -= size;
            let dead = (row - first) as usize;
            if dead < rows.num_rows() {
                let rest = self.piece(row, own_rows(&rows, dead..rows.num_rows())?);
                self.pieces.push_front(rest);
            }
        }
        Ok(())
    }
}

pub(super) struct Accumulate {
    aggregate: Arc<AggregateFunctionExpr>,
    /// Whether the frame never drops a row, so that nothing is retracted.
    growing: bool,
    schema: SchemaRef,
    /// Whether the last argument is the `FILTER`.
    filtered: bool,
    /// The result of an empty frame.
    empty: ScalarValue,
    keys: KeyStates<Key>,
}

impl Accumulate {
    pub fn new(
        aggregate: Arc<AggregateFunctionExpr>,
        args: &[DataType],
        filtered: bool,
        growing: bool,
    ) -> Result<Self> {
        let empty = aggregate.default_value(aggregate.field().data_type())?;
        Ok(Self {
            aggregate,
            growing,
            schema: argument_schema(args),
            filtered,
            empty,
            keys: KeyStates::default(),
        })
    }
}

/// Hands the arguments of `rows` to `consume`, a piece at a time.
fn feed(
    key: &Key,
    rows: Range<u64>,
    filtered: bool,
    mut consume: impl FnMut(&[ArrayRef]) -> Result<()>,
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let from = key
        .pieces
        .partition_point(|(first, ..)| *first <= rows.start)
        - 1;
    for (first, piece, _) in key
        .pieces
        .range(from..)
        .take_while(|(first, ..)| *first < rows.end)
    {
        let start = rows.start.saturating_sub(*first) as usize;
        let slice = piece.slice(
            start,
            piece.num_rows().min((rows.end - first) as usize) - start,
        );
        if filtered {
            let args = slice.num_columns() - 1;
            consume(
                &filter_record_batch(&slice, slice.column(args).as_boolean())?.columns()[..args],
            )?;
        } else {
            consume(slice.columns())?;
        }
    }
    Ok(())
}

impl WindowFunction for Accumulate {
    fn evaluate(
        &mut self,
        args: &[ArrayRef],
        visits: &[Visit],
        frames: &Frames,
    ) -> Result<ArrayRef, ArrowError> {
        let args = batch_like(
            &self.schema,
            args.to_vec(),
            args.first().map_or(0, |arg| arg.len()),
        )?;
        let mut results = Vec::new();
        for visit in visits {
            self.keys.visit(visit, |key| -> Result<()> {
                if !visit.arrived.is_empty() {
                    let piece =
                        key.piece(visit.first_new(), own_rows(&args, visit.arrived.clone())?);
                    key.pieces.push_back(piece);
                }
                let mut accumulator = match key.accumulator.take() {
                    Some(accumulator) => accumulator,
                    None if self.growing => self.aggregate.create_accumulator()?,
                    None => self.aggregate.create_sliding_accumulator()?,
                };
                for frame in frames.of(visit).map(|(start, end)| start..end) {
                    // As in DataFusion, rows are added before others are retracted.
                    let held = std::mem::replace(&mut key.frame, frame.clone());
                    feed(
                        key,
                        held.end.max(frame.start)..frame.end,
                        self.filtered,
                        |args| accumulator.update_batch(args),
                    )?;
                    feed(
                        key,
                        held.start..frame.start.min(held.end),
                        self.filtered,
                        |args| accumulator.retract_batch(args),
                    )?;
                    results.push(if frame.is_empty() {
                        self.empty.clone()
                    } else {
                        accumulator.evaluate()?
                    });
                }
                if !visit.ended {
                    key.accumulator_size = accumulator.size();
                    key.accumulator = Some(accumulator);
                    key.forget_before(if self.growing {
                        key.frame.end
                    } else {
                        key.frame.start
                    })?;
                }
                Ok(())
            })?;
        }
        Ok(if results.is_empty() {
            new_empty_array(&self.empty.data_type())
        } else {
            ScalarValue::iter_to_array(results)?
        })
    }

    fn clear(&mut self) {
        self.keys.clear();
    }

    fn size(&self) -> usize {
        self.keys.size()
    }
}
