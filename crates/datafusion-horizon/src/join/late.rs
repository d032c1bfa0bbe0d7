//! Sieves a Parquet row group by its time and keys alone, and then decodes the other columns for
//! the survivors only.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray, RecordBatch, UInt32Array};
use arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::common::{Result, exec_err};
use futures::TryStreamExt;
use horizon_kernels::{batch_like, concat_rows, copy_rows};

use super::job::Right;
use super::read::Chunk;
use crate::scan::Segments;

pub(super) struct LateColumns {
    schema: SchemaRef,
    searched: Vec<usize>,
    late: Vec<usize>,
}

impl LateColumns {
    /// `None` if the sieve reads every column.
    pub fn new(Right { schema, layout, .. }: &Right) -> Option<Self> {
        let (searched, late): (Vec<_>, Vec<_>) = (0..schema.fields().len()).partition(|column| {
            *column == layout.time
                || layout.keys.contains(column)
                || layout.tiebreak.iter().any(|tie| tie.0 == *column)
        });
        (!late.is_empty()).then(|| Self {
            schema: Arc::clone(schema),
            searched,
            late,
        })
    }

    pub fn searched(&self) -> &[usize] {
        &self.searched
    }

    /// The searched columns in their places. Row numbers stand in for the first late column, so
    /// that the survivors carry theirs.
    pub fn with_row_numbers(&self, searched: &RecordBatch, first_row: u32) -> Result<RecordBatch> {
        let rows = searched.num_rows();
        let placeholder: ArrayRef = Arc::new(NullArray::new(rows));
        let mut columns = vec![placeholder; self.schema.fields().len()];
        columns[self.late[0]] = Arc::new(UInt32Array::from_iter_values(
            first_row..first_row + rows as u32,
        ));
        self.place(columns, &self.searched, searched)
    }

    /// Reads the late columns of `chunks`, which are in order and not empty.
    pub async fn fill_in(
        &self,
        segments: &Segments,
        segment: usize,
        chunks: &mut [Chunk],
    ) -> Result<()> {
        let (mut runs, mut wanted): (Vec<Range<usize>>, _) = (Vec::new(), 0);
        for chunk in chunks.iter() {
            let rows = chunk
                .batch()
                .column(self.late[0])
                .as_primitive::<UInt32Type>()
                .values();
            let consecutive = rows.chunk_by(|row, next| row + 1 == *next);
            runs.extend(consecutive.map(|run| run[0] as usize..run[0] as usize + run.len()));
            wanted += rows.len();
        }
        let batches: Vec<_> = segments
            .open_part(segment, Some(&runs), Some(&self.late))?
            .try_collect()
            .await?;
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != wanted {
            return exec_err!(
                "A Parquet file changed while a join was reading it. Run the query again"
            );
        }
        let (late, mut start) = (concat_rows(&batches)?, 0);
        for batch in chunks.iter_mut().map(Chunk::batch_mut) {
            let end = start + batch.num_rows() as u32;
            // A copy, since decoded strings keep their whole pages alive.
            let rows = copy_rows(&late, &UInt32Array::from_iter_values(start..end))?;
            *batch = self.place(batch.columns().to_vec(), &self.late, &rows)?;
            start = end;
        }
        Ok(())
    }

    fn place(
        &self,
        mut columns: Vec<ArrayRef>,
        places: &[usize],
        batch: &RecordBatch,
    ) -> Result<RecordBatch> {
        for (&place, column) in places.iter().zip(batch.columns()) {
            columns[place] = Arc::clone(column);
        }
        Ok(batch_like(&self.schema, columns, batch.num_rows())?)
    }
}
