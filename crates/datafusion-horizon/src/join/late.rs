//! Sieves a Parquet row group by its time and keys alone, and then decodes the other columns for
//! the survivors only.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use futures::stream::BoxStream;
use horizon_kernels::{Sieve, batch_like};

use super::job::Right;
use super::read::Chunk;
use super::zones::Zone;
use crate::scan::{Part, Picker, Segments};

/// The stock reader decodes much of what lies between the rows that it is asked for, so it gains
/// only with this many rows for each target.
const ROWS_PER_TARGET_FOR_STOCK: usize = 32;

/// The late columns of one zone.
pub(super) struct LateColumns {
    schema: SchemaRef,
    searched: Vec<usize>,
    searched_part: Part,
    frame_rows: usize,
    late: Vec<usize>,
    picker: Picker,
    /// For each chunk that awaits its late columns, its rows in the row group.
    awaited: Vec<Vec<u32>>,
}

impl LateColumns {
    /// `None` if the zone is best read with all of its columns.
    pub fn new(
        Right { schema, layout, .. }: &Right,
        sieve: &Sieve,
        segments: &Segments,
        zone: &Zone,
    ) -> Option<Self> {
        let (searched, late): (Vec<_>, Vec<_>) = (0..schema.fields().len()).partition(|column| {
            *column == layout.time
                || layout.keys.contains(column)
                || layout.tiebreak.iter().any(|tie| tie.0 == *column)
        });
        let part = segments.part(zone.segment, zone.rows.clone(), &late)?;
        let gains = match part.is_direct() {
            true => sieve.pays(),
            false => sieve.keeps_one_in(ROWS_PER_TARGET_FOR_STOCK),
        };
        let searched_part = segments.part(zone.segment, zone.rows.clone(), &searched)?;
        (gains && !late.is_empty()).then(|| Self {
            searched_part,
            frame_rows: sieve.frame_rows().min(segments.batch_rows()),
            schema: Arc::clone(schema),
            searched,
            late,
            picker: Picker::new(part),
            awaited: Vec::new(),
        })
    }

    pub fn read_searched(&self) -> BoxStream<'static, Result<RecordBatch>> {
        self.searched_part.clone().into_stream(self.frame_rows)
    }

    /// The searched columns in their places, with a free placeholder for each late one.
    pub fn widen(&self, searched: &RecordBatch) -> Result<RecordBatch> {
        let placeholder: ArrayRef = Arc::new(NullArray::new(searched.num_rows()));
        let columns = vec![placeholder; self.schema.fields().len()];
        self.place(columns, &self.searched, searched)
    }

    /// Notes the next chunk's rows: these `places` in a frame that starts at `first_row`.
    pub fn want(&mut self, first_row: u32, mut places: Vec<u32>) {
        places.iter_mut().for_each(|place| *place += first_row);
        self.awaited.push(places);
    }

    /// Reads the late columns of the chunks wanted since the last call.
    pub async fn fill_in(&mut self, chunks: &mut [Chunk]) -> Result<()> {
        let picked = self.picker.pick(&std::mem::take(&mut self.awaited)).await?;
        for (batch, late) in chunks.iter_mut().map(Chunk::batch_mut).zip(picked) {
            *batch = self.place(batch.columns().to_vec(), &self.late, &late)?;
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
