//! Formats a result batch by batch, so that its size does not matter.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::json::writer::{ArrayWriter, JsonArray, LineDelimited, LineDelimitedWriter};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;

use super::table::{Preview, StreamedTable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns, trimmed to fit a terminal
    Table,
    /// Comma-separated, with a header
    Csv,
    /// One JSON array of objects
    Json,
    /// One JSON object on each line
    Jsonl,
}

/// Makes the bytes of one result.
pub enum Output {
    Plan,
    Preview(Preview),
    Table(StreamedTable),
    /// Holds the schema until the header has been written.
    Csv(Option<SchemaRef>),
    Json(ArrayWriter<Vec<u8>>),
    Jsonl(LineDelimitedWriter<Vec<u8>>),
}

impl Output {
    pub fn new(format: Format, schema: SchemaRef, is_plan: bool) -> Self {
        let json = || arrow::json::WriterBuilder::new().with_explicit_nulls(true);
        match format {
            Format::Table if is_plan => Self::Plan,
            Format::Table if io::stdout().is_terminal() => Self::Preview(Preview::new(schema)),
            Format::Table => Self::Table(StreamedTable::new(schema)),
            Format::Csv => Self::Csv(Some(schema)),
            Format::Json => Self::Json(json().build::<_, JsonArray>(Vec::new())),
            Format::Jsonl => Self::Jsonl(json().build::<_, LineDelimited>(Vec::new())),
        }
    }

    /// What can be printed now that `batch` has come.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Plan => plan(batch).into(),
            Self::Preview(preview) => {
                preview.push(batch)?;
                Vec::new()
            }
            Self::Table(table) => table.push(batch)?.into(),
            Self::Csv(header) => csv(batch, header.take().is_some())?,
            Self::Json(writer) => {
                writer.write(batch)?;
                std::mem::take(writer.get_mut())
            }
            Self::Jsonl(writer) => {
                writer.write(batch)?;
                std::mem::take(writer.get_mut())
            }
        })
    }

    /// What is left to print.
    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Preview(preview) => {
                let width = console::Term::stdout().size().1;
                preview.render(width.into()).into()
            }
            Self::Table(table) => table.finish().into(),
            Self::Csv(Some(schema)) => csv(&RecordBatch::new_empty(schema), true)?,
            Self::Json(mut writer) => {
                writer.finish()?;
                [writer.into_inner(), b"\n".into()].concat()
            }
            Self::Plan | Self::Csv(None) | Self::Jsonl(_) => Vec::new(),
        })
    }
}

/// `EXPLAIN`'s rows of a title and a plan, which are too wide and tall for cells.
fn plan(batch: &RecordBatch) -> String {
    let column = |place| batch.column(place).as_string::<i32>().iter().flatten();
    (column(0).zip(column(1)))
        .map(|(title, plan)| format!("{title}\n{}\n\n", plan.trim_end()))
        .collect()
}

fn csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>> {
    // Arrow's writer refuses lists and structs, so they go as the text that a table shows.
    let flat = |column: &ArrayRef| -> Result<ArrayRef> {
        if !column.data_type().is_nested() {
            return Ok(Arc::clone(column));
        }
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
        let texts = (0..column.len()).map(|row| formatter.value(row).to_string());
        Ok(Arc::new(StringArray::from_iter_values(texts)))
    };
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let columns = batch.columns().iter().map(flat);
    let batch = RecordBatch::try_from_iter(names.zip(columns.collect::<Result<Vec<_>>>()?))?;
    let mut writer = (arrow::csv::WriterBuilder::new().with_header(header)).build(Vec::new());
    writer.write(&batch)?;
    Ok(writer.into_inner())
}
