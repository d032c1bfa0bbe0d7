//! A query that has been planned and not yet run.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::prelude::{DataFrame, Expr};
use horizon_cli::Query;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::exchange::{Batches, export_schema, export_stream, import_schema};
use crate::watch::{Engine, Watch, raise};

#[pyclass(frozen)]
pub struct Frame {
    pub engine: Arc<Engine>,
    pub plan: LogicalPlan,
    /// The text that errors point into. It is empty for a table.
    pub sql: Arc<str>,
}

impl Frame {
    pub fn watch(&self) -> Watch {
        Watch::new(&self.engine, &self.sql)
    }

    pub fn data_frame(&self) -> DataFrame {
        DataFrame::new(self.engine.session.context().state(), self.plan.clone())
    }

    fn derive(&self, change: impl FnOnce(DataFrame) -> Result<DataFrame>) -> PyResult<Self> {
        let changed = change(self.data_frame()).map_err(|error| raise(error, &self.sql))?;
        Ok(Self {
            engine: Arc::clone(&self.engine),
            plan: changed.into_unoptimized_plan(),
            sql: Arc::clone(&self.sql),
        })
    }
}

#[pymethods]
impl Frame {
    /// Whether the statement is run for what it writes.
    #[getter]
    fn writes(&self) -> bool {
        matches!(self.plan, LogicalPlan::Copy(_) | LogicalPlan::Dml(_))
    }

    /// The columns at `places`, with the names and types of `schema`.
    fn select(&self, places: Vec<usize>, schema: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (source, target) = (self.plan.schema(), import_schema(schema)?);
        let columns = places
            .into_iter()
            .zip(target.fields())
            .map(|(place, field)| {
                let column = Expr::Column(Column::from(source.qualified_field(place)));
                Ok(column
                    .cast_to(field.data_type(), source)?
                    .alias(field.name()))
            });
        self.derive(|frame| frame.select(columns.collect::<Result<Vec<_>>>()?))
    }

    fn head(&self, rows: usize) -> PyResult<Self> {
        match self.plan {
            // These must stay at the root of a plan, and are short.
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => self.derive(Ok),
            _ => self.derive(|frame| frame.limit(0, Some(rows))),
        }
    }

    fn explain(&self, analyze: bool) -> PyResult<Self> {
        self.derive(|frame| frame.explain(false, analyze))
    }

    /// Runs the query. With `in_order`, one partition keeps the order of files and their rows.
    #[pyo3(signature = (in_order = false))]
    pub fn collect(&self, py: Python<'_>, in_order: bool) -> PyResult<Batches> {
        py.detach(|| {
            let mut state = self.engine.session.context().state();
            if in_order {
                state.config_mut().options_mut().execution.target_partitions = 1;
            }
            let mut watch = self.watch();
            let mut query = watch.start(DataFrame::new(state, self.plan.clone()))?;
            Ok(Batches {
                batches: watch.collect(&mut query)?,
                schema: query.schema(),
            })
        })
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, self.plan.schema().as_arrow())
    }

    /// Runs the query as its batches are read.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut watch = self.watch();
        let query = py.detach(|| watch.start(self.data_frame()))?;
        let home = thread::current().id();
        export_stream(py, Stream { query, watch, home })
    }
}

struct Stream {
    query: Query,
    watch: Watch,
    /// The Python thread that asked for the stream. Any other leaves the interpreter's lock
    /// alone, since its holder may be waiting for that very thread.
    home: ThreadId,
}

impl Stream {
    fn is_home(&self) -> bool {
        thread::current().id() == self.home
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.watch.attached = self.is_home();
        let at_home = self.watch.attached;
        let mut next = || self.watch.next_or_message(&mut self.query);
        let next = match at_home {
            true => Python::attach(|py| py.detach(next)),
            false => next(),
        };
        (next.map_err(|message| ArrowError::ExternalError(message.into()))).transpose()
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        self.query.schema()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.watch.attached = self.is_home();
    }
}
