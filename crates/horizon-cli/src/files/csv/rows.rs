//! Turns one file's bytes into typed batches.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use object_store::ObjectMeta;

use super::Columns;
use super::layout::Layout;
use super::notation::Notation;

/// An error about the CSV `file`.
pub fn unreadable(file: &ObjectMeta, cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("cannot read '{}': {cause}", file.location)
}

/// Types the batches of text that Arrow's reader makes of one file.
pub struct Rows {
    file: ObjectMeta,
    schema: SchemaRef,
    /// For each field of `schema`, its place in the file and its notation.
    fields: Vec<(usize, Notation)>,
    /// The rows seen so far, unless reading began in the middle of the file.
    seen: Option<usize>,
    lines_above: usize,
}

impl Rows {
    /// Reads the fields of `schema`, which each file may hold in an order of its own.
    pub fn new(
        file: ObjectMeta,
        layout: &Layout,
        columns: &Columns,
        schema: SchemaRef,
        from_start: bool,
    ) -> Result<Self> {
        let fields = (schema.fields().iter().map(|field| field.name()))
            .map(|name| {
                let place = layout.names().position(|present| &present == name);
                let notation = columns.iter().find(|(column, _)| column == name);
                (place.zip(notation.map(|(_, notation)| notation.clone()))).ok_or_else(|| {
                    unreadable(&file, format!("it lacks the first file's column '{name}'"))
                })
            })
            .collect::<Result<_>>()?;
        Ok(Self {
            file,
            schema,
            fields,
            seen: from_start.then_some(0),
            lines_above: layout.lines_above,
        })
    }

    pub fn typed(&mut self, text: Result<RecordBatch, ArrowError>) -> Result<RecordBatch> {
        let text = without_blank_rows(text.map_err(|error| self.malformed(error))?)?;
        let columns = (self.fields.iter().zip(self.schema.fields()))
            .map(|((place, notation), field)| {
                let cells = text.column(*place).as_string();
                notation.read(cells).map_err(|row| {
                    let mut cause = notation.refusal(field.name(), cells.value(row));
                    if let Some(number) = self.seen.map(|seen| seen + row + 1) {
                        cause = format!("in row {number}, {cause}");
                        if number == 1 {
                            cause.push_str(". If the header is a later line, set skip_rows");
                        }
                    }
                    unreadable(&self.file, cause)
                })
            })
            .collect::<Result<_>>()?;
        self.seen = self.seen.map(|seen| seen + text.num_rows());
        let options = RecordBatchOptions::new().with_row_count(Some(text.num_rows()));
        let schema = Arc::clone(&self.schema);
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }

    fn malformed(&self, error: ArrowError) -> DataFusionError {
        let from = self.seen.map(|_| self.lines_above);
        malformed(&self.file, error, from)
    }
}

/// Words an error of Arrow's reader, which began below `lines_above` lines, if that is known.
pub fn malformed(
    file: &ObjectMeta,
    error: ArrowError,
    lines_above: Option<usize>,
) -> DataFusionError {
    let ArrowError::CsvError(cause) = error else {
        return unreadable(file, error);
    };
    let counting = match lines_above {
        Some(0) => String::new(),
        Some(lines) => format!(", counting from below line {lines}"),
        None => ", counting from the start of one thread's share of the file".into(),
    };
    let remedy = "correct the line, or set the CSV option delimiter or skip_rows";
    unreadable(file, format!("{cause}{counting}; {remedy}"))
}

/// Drops rows of bare delimiters or spaces, as spreadsheets leave them.
pub fn without_blank_rows(text: RecordBatch) -> Result<RecordBatch> {
    let columns: Vec<_> = text
        .columns()
        .iter()
        .map(|c| c.as_string::<i32>())
        .collect();
    let filled = |row| {
        columns
            .iter()
            .any(|c| !c.value(row).trim_start().is_empty())
    };
    if (0..text.num_rows()).all(filled) {
        return Ok(text);
    }
    let keep = BooleanArray::from((0..text.num_rows()).map(filled).collect::<Vec<_>>());
    Ok(filter_record_batch(&text, &keep)?)
}
