//! Batches that arrive in rough time order, each with a bound on the times still to come.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use futures::stream::BoxStream;
use horizon_kernels::batch_like;

/// The way in which a sliding join passes through time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sweep {
    Ascending,
    /// For forward matches, whose unbounded reach then lies behind the sweep.
    Descending,
}

impl Sweep {
    /// Maps a time to its place in the sweep, and back.
    pub fn place(self, time: i64) -> i64 {
        match self {
            Self::Ascending => time,
            Self::Descending => !time,
        }
    }
}

pub(super) struct Arrival {
    pub batch: RecordBatch,
    /// No later row has a place below this.
    pub watermark: i64,
}

pub(super) struct Feed {
    pub arrivals: BoxStream<'static, Result<Arrival>>,
    /// Whether a wait for it may be long, so that the join should emit what it can meanwhile.
    pub live: bool,
}

/// A right table's schema with a column for each row's place in input order, which a feed loses.
pub(super) fn ordinal_schema(schema: &Schema) -> SchemaRef {
    let ordinal = Arc::new(Field::new("__horizon_ordinal", DataType::UInt64, false));
    Arc::new(Schema::new(
        schema
            .fields()
            .iter()
            .cloned()
            .chain([ordinal])
            .collect::<Vec<_>>(),
    ))
}

/// `batch` with ordinals from `first` as the last column of `schema`.
pub(super) fn with_ordinals(
    schema: &SchemaRef,
    batch: &RecordBatch,
    first: u64,
) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let ordinals: ArrayRef = Arc::new(UInt64Array::from_iter_values(first..first + rows as u64));
    Ok(batch_like(
        schema,
        batch.columns().iter().cloned().chain([ordinals]).collect(),
        rows,
    )?)
}
