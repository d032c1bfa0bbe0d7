//! Passes Arrow data to and from Python through the PyCapsule interface, without copying it.

use std::ffi::CStr;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use horizon_cli::Preview;
use horizon_kernels::concat_rows;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::watch::raise;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";

/// Rows in memory.
#[pyclass(frozen)]
pub struct Batches {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Batches {
    /// Reads all of an object that has `__arrow_c_stream__`.
    pub fn import(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let capsule = source.call_method0("__arrow_c_stream__")?;
        let pointer = capsule.cast::<PyCapsule>()?.pointer_checked(Some(STREAM))?;
        // SAFETY: a capsule of this name holds an `ArrowArrayStream`, and `from_raw` leaves a
        // released one behind for the capsule's destructor.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) };
        let reader = ArrowArrayStreamReader::try_new(stream).map_err(|error| raise(error, ""))?;
        let schema = reader.schema();
        let batches = source.py().detach(|| reader.collect::<Result<_, _>>());
        let batches = batches.map_err(|error| raise(error, ""))?;
        Ok(Self { schema, batches })
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// All the rows as one batch.
    pub fn whole(&self) -> Result<RecordBatch, ArrowError> {
        match self.batches.is_empty() {
            true => Ok(RecordBatch::new_empty(self.schema.clone())),
            false => concat_rows(&self.batches),
        }
    }

    pub fn preview(&self) -> PyResult<Preview> {
        let mut preview = Preview::new(self.schema.clone());
        let pushed = self
            .batches
            .iter()
            .try_for_each(|batch| preview.push(batch));
        pushed.map_err(|error| raise(error, ""))?;
        Ok(preview)
    }
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: vec![batch],
        }
    }
}

#[pymethods]
impl Batches {
    /// The interface lets a producer ignore `requested_schema`.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = self.batches.clone().into_iter().map(Ok);
        export_stream(py, RecordBatchIterator::new(batches, self.schema.clone()))
    }
}

pub fn export_stream(
    py: Python<'_>,
    reader: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
}

pub fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(schema).map_err(|error| raise(error, ""))?;
    PyCapsule::new_with_value(py, schema, SCHEMA)
}

/// Reads an object that has `__arrow_c_schema__`.
pub fn import_schema(source: &Bound<'_, PyAny>) -> PyResult<Schema> {
    let capsule = source.call_method0("__arrow_c_schema__")?;
    let pointer = capsule.cast::<PyCapsule>()?.pointer_checked(Some(SCHEMA))?;
    // SAFETY: a capsule of this name holds an `ArrowSchema`, and it outlives this borrow.
    let schema = unsafe { pointer.cast::<FFI_ArrowSchema>().as_ref() };
    Schema::try_from(schema).map_err(|error| raise(error, ""))
}
