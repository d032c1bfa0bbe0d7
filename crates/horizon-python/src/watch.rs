//! Waits for the engine without the interpreter's lock, answering Ctrl-C and showing progress.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::prelude::DataFrame;
use horizon_cli::{Query, describe, wait};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pyo3::create_exception!(
    datafusion_horizon,
    HorizonError,
    PyValueError,
    "A query, a file or an argument that the engine cannot take."
);

/// `error` as a Python exception, pointing into `sql` where it can.
pub fn raise(error: impl Into<DataFusionError>, sql: &str) -> PyErr {
    HorizonError::new_err(describe(&error.into(), sql, 1))
}

/// A session, and how its user is told of progress.
pub struct Engine {
    pub session: horizon_cli::Session,
    /// Called with a line to show, and with `None` to clear it.
    pub progress: Option<Py<PyAny>>,
}

/// Runs the work of one statement. Its methods block, so they are called detached.
pub struct Watch {
    engine: Arc<Engine>,
    sql: Arc<str>,
    /// Whether this thread may take the interpreter's lock.
    pub attached: bool,
    showing: bool,
}

impl Watch {
    pub fn new(engine: &Arc<Engine>, sql: &Arc<str>) -> Self {
        Self {
            engine: Arc::clone(engine),
            sql: Arc::clone(sql),
            attached: true,
            showing: false,
        }
    }

    pub fn run<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyResult<T> {
        let done = wait(self.engine.session.spawn(work), || self.check(None))?;
        done.map_err(|error| raise(error, &self.sql))
    }

    pub fn start(&mut self, frame: DataFrame) -> PyResult<Query> {
        let engine = Arc::clone(&self.engine);
        let query = Query::start(&engine.session, frame, || self.check(None))?;
        query.map_err(|error| raise(error, &self.sql))
    }

    /// [`Self::start`] for a query that opens no file, and so can be planned on this thread.
    pub fn start_in_memory(&mut self, frame: DataFrame) -> PyResult<Query> {
        let plan = wait(frame.create_physical_plan(), || self.check(None))?;
        let plan = plan.map_err(|error| raise(error, &self.sql))?;
        Ok(Query::execute(
            &self.engine.session,
            plan,
            Arc::new(frame.task_ctx()),
        ))
    }

    pub fn next_batch(&mut self, query: &mut Query) -> PyResult<Option<RecordBatch>> {
        self.next(query)?.map_err(|error| raise(error, &self.sql))
    }

    /// [`Self::next_batch`] for a reader outside Python, which cannot take an exception.
    pub fn next_or_message(&mut self, query: &mut Query) -> Result<Option<RecordBatch>, String> {
        let next = self
            .next(query)
            .map_err(|interrupt| interrupt.to_string())?;
        next.map_err(|error| describe(&error, &self.sql, 1).replace('\0', ""))
    }

    fn next(&mut self, query: &mut Query) -> PyResult<Result<Option<RecordBatch>>> {
        query.next_batch(|progress| self.check(progress.is_long().then(|| progress.to_string())))
    }

    pub fn collect(&mut self, query: &mut Query) -> PyResult<Vec<RecordBatch>> {
        std::iter::from_fn(|| self.next_batch(query).transpose()).collect()
    }

    fn check(&mut self, line: Option<String>) -> PyResult<()> {
        if !self.attached {
            return Ok(());
        }
        Python::attach(|py| {
            py.check_signals()?;
            if let (Some(line), Some(show)) = (line, &self.engine.progress) {
                self.showing = true;
                show.call1(py, (line,))?;
            }
            Ok(())
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let (true, Some(show)) = (self.showing && self.attached, &self.engine.progress) {
            // A line that cannot be cleared is no reason to lose the result.
            Python::try_attach(|py| show.call1(py, (py.None(),)).is_ok());
        }
    }
}
