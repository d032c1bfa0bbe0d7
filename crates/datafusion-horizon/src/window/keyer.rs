//! Gives each row its key's id, and checks the order that the kernels rely on.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{SchemaRef, UInt32Type};
use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use horizon_kernels::window::{LinearSearcher, OrderCheck, Verdict};

use super::program::SortColumns;
use super::run::{Flow, Run};

/// Prepared rows, with what the kernels must know of their keys.
pub(super) struct Keyed {
    pub batch: RecordBatch,
    pub ids: ScalarBuffer<u32>,
    /// A bound on the ids.
    pub keys: usize,
    /// Whether each row starts a group of its key's peers. Empty unless a kernel asks.
    pub starts: Vec<bool>,
    /// As in [`horizon_kernels::window::Chunk`].
    pub watermark: Option<u64>,
    pub ends_keys: bool,
}

/// Where ids come from.
pub(super) enum Keys {
    /// From these columns. Whenever `prefix` changes, all keys so far have ended.
    Columns {
        columns: Vec<usize>,
        prefix: SortColumns,
    },
    /// They are the last column already, and each key's order has been checked.
    Checked { count: usize },
}

pub(super) fn columns(
    batch: &RecordBatch,
    columns: impl IntoIterator<Item = usize>,
) -> Vec<ArrayRef> {
    columns
        .into_iter()
        .map(|column| Arc::clone(batch.column(column)))
        .collect()
}

pub(super) fn last_column_ids(batch: &RecordBatch) -> &ScalarBuffer<u32> {
    batch
        .column(batch.num_columns() - 1)
        .as_primitive::<UInt32Type>()
        .values()
}

/// An [`OrderCheck`] of some of a batch's columns.
pub(super) struct Check {
    columns: Vec<usize>,
    order: OrderCheck,
}

impl Check {
    pub fn new(schema: &SchemaRef, by: &SortColumns) -> Result<Self> {
        let types: Vec<_> = by
            .iter()
            .map(|&(column, options)| (schema.field(column).data_type().clone(), options))
            .collect();
        Ok(Self {
            columns: by.iter().map(|&(column, _)| column).collect(),
            order: OrderCheck::new(&types)?,
        })
    }

    pub fn verdict(
        &mut self,
        batch: &RecordBatch,
        ids: Option<(&[u32], usize)>,
        starts: Option<&mut Vec<bool>>,
    ) -> Result<Verdict> {
        Ok(self.order.check(
            &columns(batch, self.columns.iter().copied()),
            batch.num_rows(),
            ids,
            starts,
        )?)
    }

    pub fn size(&self) -> usize {
        self.order.size()
    }
}

pub(super) struct Keyer {
    run: Arc<Run>,
    source: Keys,
    searcher: LinearSearcher,
    /// Of the sorted prefix of the keys.
    prefix: Option<Check>,
    /// Of the whole input.
    overall: Option<Check>,
    per_key: Option<Check>,
    watermark: Option<u64>,
    rows: u64,
    reservation: MemoryReservation,
}

impl Keyer {
    /// `ordered` tells that the whole input, and not just each key, is in `ORDER BY` order.
    pub fn new(run: &Arc<Run>, schema: &SchemaRef, source: Keys, ordered: bool) -> Result<Self> {
        let program = &run.program;
        let (keys, prefix) = match &source {
            Keys::Columns { columns, prefix } => (
                &columns[..],
                Some(prefix).filter(|prefix| !prefix.is_empty()),
            ),
            Keys::Checked { .. } => (&[][..], None),
        };
        let unchecked = matches!(source, Keys::Columns { .. });
        let check = |needed: bool| {
            needed
                .then(|| Check::new(schema, &program.order))
                .transpose()
        };
        let types: Vec<_> = keys
            .iter()
            .map(|&key| schema.field(key).data_type().clone())
            .collect();
        Ok(Self {
            searcher: LinearSearcher::new(&types)?,
            prefix: prefix
                .map(|prefix| Check::new(schema, prefix))
                .transpose()?,
            overall: check(ordered && (unchecked || program.has_groups()))?,
            per_key: check((unchecked && !ordered) || program.needs_starts())?,
            watermark: ordered.then_some(0),
            rows: 0,
            reservation: run.reserve("keys", false),
            run: Arc::clone(run),
            source,
        })
    }

    pub fn apply(mut self, prepared: Flow<RecordBatch>) -> Flow<Keyed> {
        let run = Arc::clone(&self.run);
        let pieces = prepared.map(move |batch| run.timed(|| self.split(batch?)));
        pieces
            .map_ok(|pieces| stream::iter(pieces).map(Ok))
            .try_flatten()
            .boxed()
    }

    /// Cuts the batch where the sorted prefix last changes, so that finished keys are let go.
    fn split(&mut self, batch: RecordBatch) -> Result<Vec<Keyed>> {
        let mut starts = Vec::new();
        if let Some(prefix) = &mut self.prefix {
            let verdict = prefix.verdict(&batch, None, Some(&mut starts))?;
            self.accept(verdict, &batch)?;
        }
        let Some(cut) = starts
            .iter()
            .rposition(|&start| start)
            .filter(|&cut| self.rows + cut as u64 > 0)
        else {
            return Ok(vec![self.identify(batch)?]);
        };
        let finished = Keyed {
            ends_keys: true,
            ..self.identify(batch.slice(0, cut))?
        };
        self.searcher.clear();
        if let Some(per_key) = &mut self.per_key {
            per_key.order.clear();
        }
        Ok(vec![
            finished,
            self.identify(batch.slice(cut, batch.num_rows() - cut))?,
        ])
    }

    fn identify(&mut self, batch: RecordBatch) -> Result<Keyed> {
        let (ids, keys): (ScalarBuffer<u32>, _) = match &self.source {
            Keys::Columns { columns: keys, .. } => {
                let ids = self
                    .searcher
                    .identify(&columns(&batch, keys.iter().copied()), batch.num_rows())?;
                (ids.into(), self.searcher.keys())
            }
            Keys::Checked { count } => (last_column_ids(&batch).clone(), *count),
        };
        if let Some(overall) = &mut self.overall {
            let mut starts = Vec::new();
            let verdict = overall.verdict(
                &batch,
                None,
                self.run.program.has_groups().then_some(&mut starts),
            )?;
            self.accept(verdict, &batch)?;
            if let Some(last) = starts.iter().rposition(|&start| start) {
                self.watermark = Some(self.rows + last as u64);
            }
        }
        let mut starts = Vec::new();
        if let Some(per_key) = &mut self.per_key {
            let verdict = per_key.verdict(
                &batch,
                Some((&ids, keys)),
                self.run.program.needs_starts().then_some(&mut starts),
            )?;
            self.accept(verdict, &batch)?;
        }
        self.rows += batch.num_rows() as u64;
        self.reservation
            .try_resize(self.searcher.size() + self.per_key.as_ref().map_or(0, Check::size))?;
        Ok(Keyed {
            batch,
            ids,
            keys,
            starts,
            watermark: self.watermark,
            ends_keys: false,
        })
    }

    fn accept(&self, verdict: Verdict, batch: &RecordBatch) -> Result<()> {
        let Verdict::Broken(row) = verdict else {
            return Ok(());
        };
        let program = &self.run.program;
        let shown = program
            .keys
            .iter()
            .chain(program.order.iter().map(|(column, _)| column));
        let values = shown.map(|&column| {
            let values = batch.column(column);
            let value = if values.is_null(row) {
                "NULL".to_owned()
            } else {
                array_value_to_string(values, row)?
            };
            Ok(format!(
                "{} = {value}",
                batch.schema_ref().field(column).name()
            ))
        });
        exec_err!(
            "row {} of a window's input ({}) breaks the order that the input declares; sort the data, or remove the declaration",
            self.rows + row as u64 + 1,
            values.collect::<Result<Vec<_>>>()?.join(", ")
        )
    }
}
