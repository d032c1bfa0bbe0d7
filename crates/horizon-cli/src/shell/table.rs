//! Draws results as aligned columns.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use console::{Alignment, measure_text_width, pad_str, truncate_str};
use datafusion::common::Result;
use indicatif::HumanCount;

/// Rows that a preview shows from each end of a result.
const END_ROWS: usize = 20;

/// Rows that set a streamed table's column widths.
const SIZING_ROWS: usize = 1000;

/// A column is narrowed no further than this, which holds a zoned nanosecond timestamp.
const NARROWEST: usize = 35;

const GAP: &str = "…";

type Row = Vec<String>;

fn cells(batch: &RecordBatch, rows: Range<usize>) -> Result<Vec<Row>> {
    let options = FormatOptions::new().with_null("NULL");
    let formatters = (batch.columns().iter())
        .map(|column| ArrayFormatter::try_new(column, &options))
        .collect::<Result<Vec<_>, _>>()?;
    rows.map(|row| {
        (formatters.iter())
            .map(|formatter| Ok(printable(formatter.value(row).try_to_string()?)))
            .collect()
    })
    .collect()
}

/// Escapes what would break a row or command the terminal.
fn printable(text: String) -> String {
    if !text.contains(char::is_control) {
        return text;
    }
    let escaped = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escaped).collect()
}

struct Column {
    /// Its place in a row, or `None` where it stands for the columns that are left out.
    place: Option<usize>,
    width: usize,
    alignment: Alignment,
}

/// The columns' names and widths.
struct Grid {
    names: Row,
    columns: Vec<Column>,
}

impl Grid {
    fn fitting<'a>(schema: &SchemaRef, rows: impl Iterator<Item = &'a Row> + Clone) -> Self {
        let fields = schema.fields().iter();
        let names: Row = fields
            .clone()
            .map(|f| printable(f.name().clone()))
            .collect();
        let columns = fields.enumerate().map(|(place, field)| Column {
            place: Some(place),
            width: (rows.clone().map(|row| measure_text_width(&row[place])))
                .fold(measure_text_width(&names[place]), usize::max),
            alignment: match field.data_type().is_numeric() {
                true => Alignment::Right,
                false => Alignment::Left,
            },
        });
        let columns = columns.collect();
        Self { names, columns }
    }

    fn width(&self) -> usize {
        self.columns.iter().map(|c| c.width + 3).sum::<usize>() + 1
    }

    /// Narrows the widest columns, then leaves out middle ones, until the grid fits.
    fn trim(&mut self, width: usize) {
        while self.width() > width {
            let excess = self.width() - width;
            let widest = self.columns.iter_mut().max_by_key(|column| column.width);
            match widest.filter(|column| column.width > NARROWEST) {
                Some(column) => column.width = column.width.saturating_sub(excess).max(NARROWEST),
                None => break,
            }
        }
        let gap = || Column {
            place: None,
            width: 1,
            alignment: Alignment::Left,
        };
        while self.width() > width && self.columns.len() > 2 {
            self.columns.retain(|column| column.place.is_some());
            let middle = self.columns.len() / 2;
            self.columns[middle] = gap();
        }
    }

    fn rule(&self, out: &mut String, [left, between, right]: [&str; 3]) {
        let lines: Vec<_> = (self.columns.iter().map(|c| "─".repeat(c.width + 2))).collect();
        out.extend([left, &lines.join(between), right, "\n"]);
    }

    fn row(&self, out: &mut String, row: &Row, cut: bool) {
        for column in &self.columns {
            let text = column.place.map_or(GAP, |place| &row[place]);
            let text = match cut && measure_text_width(text) > column.width {
                true => truncate_str(text, column.width, GAP),
                false => text.into(),
            };
            out.extend([
                "│ ",
                &pad_str(&text, column.width, column.alignment, None),
                " ",
            ]);
        }
        out.push_str("│\n");
    }

    fn top(&self, out: &mut String) {
        self.rule(out, ["┌", "┬", "┐"]);
        self.row(out, &self.names, true);
        self.rule(out, ["├", "┼", "┤"]);
    }

    fn bottom(&self, out: &mut String) {
        self.rule(out, ["└", "┴", "┘"]);
    }
}

/// The first and last rows of a result.
pub struct Preview {
    schema: SchemaRef,
    first: Vec<Row>,
    last: VecDeque<Row>,
    rows: usize,
}

impl Preview {
    /// A preview with no rows yet.
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            schema,
            first: Vec::new(),
            last: VecDeque::new(),
            rows: 0,
        }
    }

    /// Takes the result's next rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let count = batch.num_rows();
        let leading = count.min(END_ROWS - self.first.len());
        self.first.extend(cells(batch, 0..leading)?);
        let trailing = leading.max(count.saturating_sub(END_ROWS))..count;
        self.last.extend(cells(batch, trailing)?);
        self.last.drain(..self.last.len().saturating_sub(END_ROWS));
        self.rows += count;
        Ok(())
    }

    /// The text of the rows that it holds.
    pub fn into_rows(self) -> Vec<Vec<String>> {
        self.first.into_iter().chain(self.last).collect()
    }

    /// A table of at most `width` characters a line, with a note of what it leaves out.
    pub fn render(&self, width: usize) -> String {
        let mut grid = Grid::fitting(&self.schema, self.first.iter().chain(&self.last));
        grid.trim(width);
        let rows = self.first.len() + self.last.len();
        let gap = (rows < self.rows).then(|| vec![GAP.to_owned(); grid.names.len()]);

        let mut out = String::new();
        grid.top(&mut out);
        for row in self.first.iter().chain(&gap).chain(&self.last) {
            grid.row(&mut out, row, true);
        }
        grid.bottom(&mut out);
        let columns = grid.columns.iter().filter_map(|c| c.place).count();
        if gap.is_some() || columns < grid.names.len() {
            let (all_rows, all_columns) = (HumanCount(self.rows as u64), grid.names.len());
            out += &format!(
                "{rows} of {all_rows} rows and {columns} of {all_columns} columns shown\n"
            );
        }
        out
    }
}

/// A whole result. The first rows set the widths, and a later, wider value juts out.
pub struct StreamedTable {
    schema: SchemaRef,
    waiting: Vec<Row>,
    grid: Option<Grid>,
}

impl StreamedTable {
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            schema,
            waiting: Vec::new(),
            grid: None,
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<String> {
        self.waiting.extend(cells(batch, 0..batch.num_rows())?);
        let mut out = String::new();
        if self.grid.is_some() || self.waiting.len() >= SIZING_ROWS {
            self.flush(&mut out);
        }
        Ok(out)
    }

    pub fn finish(mut self) -> String {
        let mut out = String::new();
        self.flush(&mut out).bottom(&mut out);
        out
    }

    fn flush(&mut self, out: &mut String) -> &Grid {
        let grid = self.grid.get_or_insert_with(|| {
            let grid = Grid::fitting(&self.schema, self.waiting.iter());
            grid.top(out);
            grid
        });
        for row in self.waiting.drain(..) {
            grid.row(out, &row, false);
        }
        grid
    }
}
