//! Turns a morsel's left rows and offsets into columns of pairs.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::numeric::mul;
use arrow::compute::{max, min, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, exec_err};
use horizon_kernels::{
    NANOS_PER_DAY, batch_as, cast_to, from_ticks, nanos_per_tick, offset_nanos, repeat_each,
    targets, ticks,
};

use super::job::Job;
use super::left;
use super::queue::{Answers, Morsel, Piece};
use super::spec::OutputColumn;

/// Some left rows at some offsets. Its pairs run left row by left row.
#[derive(Debug, Clone)]
pub(super) struct Block {
    pub rows: Range<usize>,
    pub offsets: Range<usize>,
}

impl Block {
    pub fn len(&self) -> usize {
        self.rows.len() * self.offsets.len()
    }

    /// Like [`Self::split`], but many rows at a few offsets each. With many offsets, those targets
    /// lie close together and share the cache.
    pub fn tiles(self, pairs: usize) -> impl Iterator<Item = Self> + Send + use<> {
        const TILE_OFFSETS: usize = 64;
        let width = self
            .offsets
            .len()
            .div_ceil(self.offsets.len().div_ceil(TILE_OFFSETS));
        let width = width.max(pairs / self.rows.len().max(1)).min(pairs);
        self.blocks(pairs, width)
    }

    /// Splits this into blocks of at most `pairs` pairs, even within one left row.
    pub fn split(self, pairs: usize) -> impl Iterator<Item = Self> + Send + use<> {
        self.blocks(pairs, pairs)
    }

    fn blocks(self, pairs: usize, width: usize) -> impl Iterator<Item = Self> + Send + use<> {
        let runs = |all: Range<usize>, len: usize| {
            all.clone()
                .step_by(len)
                .map(move |at| at..all.end.min(at + len))
        };
        runs(self.rows, (pairs / self.offsets.len().min(width)).max(1)).flat_map(move |rows| {
            runs(self.offsets.clone(), width).map(move |offsets| Self {
                rows: rows.clone(),
                offsets,
            })
        })
    }
}

/// A morsel with its times and key ids worked out.
pub(super) struct Probe {
    job: Arc<Job>,
    piece: Arc<Piece>,
    left: RecordBatch,
    first_row: usize,
    times: Int64Array,
    /// For each index.
    ids: Vec<Vec<u32>>,
}

impl Probe {
    pub fn new(
        job: &Arc<Job>,
        Morsel {
            left,
            first_row,
            piece,
        }: Morsel,
    ) -> Result<Self> {
        let times = left::times(job, &left)?;
        let indexes = match &piece.answers {
            Answers::Indexes(indexes) => &indexes[..],
            Answers::Merged(_) => &[],
        };
        let ids = job.spec.rights.iter().zip(indexes).map(|(right, held)| {
            let mut ids = held
                .index
                .keys()
                .lookup(&left::key_columns(right, &left), left.num_rows())?;
            left::exclude_unmatchable(right, &left, &times, &mut ids);
            Ok(ids)
        });
        let ids = ids.collect::<Result<_>>()?;
        Ok(Self {
            job: Arc::clone(job),
            piece,
            left,
            first_row,
            times,
            ids,
        })
    }

    /// All of the morsel's pairs.
    pub fn whole(&self) -> Block {
        Block {
            rows: 0..self.left.num_rows(),
            offsets: self.piece.offsets.clone(),
        }
    }

    pub fn left(&self) -> &RecordBatch {
        &self.left
    }

    /// Each left row's key id in the first right table.
    pub fn key_ids(&self) -> &[u32] {
        &self.ids[0]
    }

    /// Puts the left rows in this order. Not for a merged join, whose matches go by position.
    pub fn reorder(&mut self, order: &UInt32Array) -> Result<()> {
        self.left = arrow::compute::take_record_batch(&self.left, order)?;
        self.times = ticks(&take(&self.times, order, None)?)?;
        for ids in &mut self.ids {
            *ids = order
                .values()
                .iter()
                .map(|&row| ids[row as usize])
                .collect();
        }
        Ok(())
    }

    /// The join's output for a block.
    pub fn batch(&self, block: &Block, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut pairs = self.pairs(block);
        let outputs = self.job.spec.output.iter().zip(schema.fields());
        let columns = outputs.map(|(&output, field)| pairs.column(output, field.data_type()));
        Ok(batch_as(
            schema,
            &columns.collect::<Result<Vec<_>>>()?,
            block.len(),
        )?)
    }

    pub fn pairs<'a>(&'a self, block: &'a Block) -> Pairs<'a> {
        Pairs {
            probe: self,
            block,
            matches: vec![None; self.job.rights.len()],
        }
    }
}

/// Makes a block's columns, probing a right table only when a column needs it.
pub(super) struct Pairs<'a> {
    probe: &'a Probe,
    block: &'a Block,
    matches: Vec<Option<UInt32Array>>,
}

impl Pairs<'_> {
    pub fn column(&mut self, output: OutputColumn, data_type: &DataType) -> Result<ArrayRef> {
        let (
            Probe {
                job,
                piece,
                left,
                first_row,
                times,
                ids,
            },
            Block { rows, offsets },
        ) = (self.probe, self.block);
        let (offsets, left_times) = (
            &job.spec.offsets[offsets.clone()],
            &times.values()[rows.clone()],
        );
        match output {
            OutputColumn::Left(column) => self.repeat(&cast_to(
                &left.column(column).slice(rows.start, rows.len()),
                data_type,
            )?),
            OutputColumn::Right { table, column } => {
                let matches = &mut self.matches[table];
                let (columns, matches) = match &piece.answers {
                    Answers::Indexes(indexes) => {
                        let (index, clock) = (&indexes[table].index, &job.rights[table].clock);
                        let ids = &ids[table][rows.clone()];
                        let probe = || index.probe(clock, left_times, ids, offsets);
                        (index.columns(), matches.get_or_insert_with(probe))
                    }
                    Answers::Merged(merged) => {
                        let look_up =
                            || merged.matches(first_row + rows.start..first_row + rows.end);
                        (&merged.columns, matches.get_or_insert_with(look_up))
                    }
                };
                Ok(columns.gather(column, matches, data_type)?)
            }
            OutputColumn::Offset | OutputColumn::Seconds => Ok(offset_column(
                output,
                offsets.repeat(rows.len()),
                unit_nanos(job),
            )),
            OutputColumn::Timestamp => {
                let nulls = times
                    .nulls()
                    .map(|nulls| nulls.slice(rows.start, rows.len()).expand(offsets.len()));
                timestamps(
                    targets(left_times, offsets),
                    nulls,
                    unit_nanos(job),
                    data_type,
                )
            }
        }
    }

    /// A value for each left row of the block, as a value for each pair.
    pub fn repeat(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match self.block.offsets.len() {
            1 => Ok(Arc::clone(values)),
            width => Ok(repeat_each(values, width)?),
        }
    }
}

fn unit_nanos(job: &Job) -> i64 {
    offset_nanos(job.left.schema().field(job.spec.left_time).data_type()).unwrap_or(1)
}

/// `h.seconds` or `h.offset`, for offsets in units of `unit_nanos`.
pub(super) fn offset_column(output: OutputColumn, offsets: Vec<i64>, unit_nanos: i64) -> ArrayRef {
    if output == OutputColumn::Seconds {
        let per_second = 1e9 / unit_nanos as f64;
        return Arc::new(Float64Array::from_iter_values(
            offsets.iter().map(|&offset| offset as f64 / per_second),
        ));
    }
    Arc::new(Int64Array::from(offsets))
}

/// `h.timestamp`. Planning chose a type fine enough to hold every target exactly.
fn timestamps(
    targets: Vec<i64>,
    nulls: Option<NullBuffer>,
    unit_nanos: i64,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let tick_nanos = nanos_per_tick(data_type).unwrap_or(1);
    let targets = Int64Array::new(targets.into(), nulls);
    let times = match tick_nanos / unit_nanos {
        0 => mul(&targets, &Int64Array::new_scalar(unit_nanos / tick_nanos))
            .and_then(|times| ticks(&times)),
        1 => Ok(targets),
        divisor => Ok(targets.unary(|target| target / divisor)),
    };
    let within_day = |times: &Int64Array| {
        let day = 0..NANOS_PER_DAY / tick_nanos;
        !matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
            || [min(times), max(times)]
                .iter()
                .flatten()
                .all(|time| day.contains(time))
    };
    match times
        .ok()
        .filter(within_day)
        .map(|times| from_ticks(&times, data_type))
    {
        Some(Ok(column)) => Ok(column),
        _ => exec_err!(
            "h.timestamp overflows: a left time plus an offset does not fit in {data_type}. \
             Select h.offset instead, or cast the left time to a wider type"
        ),
    }
}
