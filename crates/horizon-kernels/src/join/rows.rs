//! Right rows with their times and key ids worked out.

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::{LexicographicalComparator, SortColumn, SortOptions};
use arrow::error::ArrowError;

use crate::keys::{KeyEncoder, NO_KEY};
use crate::time::ticks;

/// Which columns of a right table's batches decide a match.
#[derive(Debug, Clone, Default)]
pub struct RightLayout {
    /// The time column.
    pub time: usize,
    /// The key columns.
    pub keys: Vec<usize>,
    /// The columns that order rows of one key and time, ahead of input order.
    pub tiebreak: Vec<(usize, SortOptions)>,
}

impl RightLayout {
    pub(super) fn key_columns(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.keys
            .iter()
            .map(|&key| batch.column(key).clone())
            .collect()
    }

    /// Compares rows by the tiebreak columns, if there are any.
    pub(super) fn tiebreaker(
        &self,
        mut column: impl FnMut(usize) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Option<LexicographicalComparator>, ArrowError> {
        let columns = self.tiebreak.iter().map(|&(index, options)| {
            Ok(SortColumn {
                values: column(index)?,
                options: Some(options),
            })
        });
        let columns = columns.collect::<Result<Vec<_>, ArrowError>>()?;
        (!columns.is_empty())
            .then(|| LexicographicalComparator::try_new(&columns))
            .transpose()
    }
}

/// A batch, and each row's time and key id. A row that can never match has [`NO_KEY`].
#[derive(Debug, Clone)]
pub struct KeyedRows {
    /// The rows.
    pub batch: RecordBatch,
    pub(super) times: ScalarBuffer<i64>,
    pub(super) ids: Vec<u32>,
}

impl KeyedRows {
    /// All rows of `batch`, numbering their keys in `keys`.
    pub fn intern(
        batch: RecordBatch,
        layout: &RightLayout,
        keys: &mut KeyEncoder,
    ) -> Result<Self, ArrowError> {
        let mut ids = Vec::new();
        keys.intern(&layout.key_columns(&batch), batch.num_rows(), &mut ids)?;
        let times = ticks(batch.column(layout.time))?;
        Ok(Self::new(batch, &times, ids))
    }

    pub(super) fn new(batch: RecordBatch, times: &Int64Array, mut ids: Vec<u32>) -> Self {
        exclude_nulls(&mut ids, times.nulls());
        Self {
            batch,
            times: times.values().clone(),
            ids,
        }
    }
}

/// Gives [`NO_KEY`] to each row that `valid` marks as NULL.
pub fn exclude_nulls(ids: &mut [u32], valid: Option<&NullBuffer>) {
    if let Some(valid) = valid.filter(|valid| valid.null_count() > 0) {
        (!valid.inner())
            .set_indices()
            .for_each(|row| ids[row] = NO_KEY);
    }
}
