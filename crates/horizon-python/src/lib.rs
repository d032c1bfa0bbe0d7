//! `datafusion_horizon._native`: the engine behind the Python package. Its types are described
//! in `_native.pyi`.

mod exchange;
mod frame;
mod matching;
mod ordered;
mod session;
mod watch;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    use crate::matching::take_rows;
    use crate::watch::raise;
    #[pymodule_export]
    use crate::{exchange::Batches, frame::Frame, session::Session, watch::HorizonError};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn take(table: &Bound<'_, PyAny>, rows: &Bound<'_, PyAny>) -> PyResult<Batches> {
        let (py, table, rows) = (table.py(), Batches::import(table)?, Batches::import(rows)?);
        let taken = py.detach(|| take_rows(&table, rows.whole()?.column(0)));
        taken.map_err(|error| raise(error, ""))
    }

    #[pyfunction]
    fn render(table: &Bound<'_, PyAny>, width: usize) -> PyResult<String> {
        Ok(Batches::import(table)?.preview()?.render(width))
    }

    #[pyfunction]
    fn cells(table: &Bound<'_, PyAny>) -> PyResult<Vec<Vec<String>>> {
        Ok(Batches::import(table)?.preview()?.into_rows())
    }

    #[pyfunction]
    fn run_shell(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| horizon_cli::run_shell(arguments))
    }
}
