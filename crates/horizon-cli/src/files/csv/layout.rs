//! Finds the table in one CSV file: its delimiter, its header and where its data starts.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::csv::ReaderBuilder;
use arrow::datatypes::{DataType, Field, Schema};

use super::CsvOptions;
use super::moment::{Pattern, time_of_day};
use super::number::{Digits, Mark};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The sniffer also knows `/`, `#` and the space, but those mostly occur inside values.
const DELIMITERS: [u8; 4] = *b",;\t|";

/// Records that are searched for the header.
const HEAD_RECORDS: usize = 200;

/// The shape of one file.
#[derive(Debug)]
pub struct Layout {
    pub delimiter: u8,
    /// One for each field of a row. It is empty where the header gives no name.
    names: Vec<String>,
    /// The bytes and lines before the first row of data.
    pub data_start: usize,
    pub lines_above: usize,
    /// Whether every line is one row, so that the file can be read in pieces.
    pub splittable: bool,
}

/// One record near the top of the file.
struct Record {
    cells: Vec<String>,
    start: usize,
    end: usize,
    filled: usize,
    has_value: bool,
}

impl Layout {
    pub fn sniff(sample: &[u8], options: &CsvOptions) -> Result<Self, String> {
        if let Err(error) = std::str::from_utf8(sample) {
            let line = count_lines(&sample[..error.valid_up_to()]) + 1;
            return Err(format!(
                "line {line} is not UTF-8; save the file as UTF-8 CSV"
            ));
        }
        let mut top = sample.len() - sample.strip_prefix(BYTE_ORDER_MARK).unwrap_or(sample).len();
        for _ in 0..options.skip_rows.unwrap_or(0) {
            let length = first_line_length(&sample[top..]);
            if length == 0 {
                break;
            }
            top += length;
        }
        let text = &sample[top..];
        let delimiter = options.delimiter.unwrap_or_else(|| sniff_delimiter(text));
        let records = head(text, delimiter);
        if records.is_empty() {
            return Err("it has no header and no rows".into());
        }

        let (first, found_header) = match options.skip_rows {
            Some(_) => (&records[0], !records[0].has_value),
            None => first_of_table(&records),
        };
        let (names, data_start) = match options.has_header.unwrap_or(found_header) {
            true => (distinct_names(&first.cells)?, first.end),
            false => (vec![String::new(); first.cells.len()], first.start),
        };
        // Without a header, the byte-order mark is left for the reader to drop.
        let data_start = match count_lines(&sample[..top + data_start]) {
            0 if data_start == first.start => 0,
            _ => top + data_start,
        };
        let data = &sample[data_start..];
        Ok(Self {
            delimiter,
            names,
            data_start,
            lines_above: count_lines(&sample[..data_start]),
            splittable: !data.contains(&b'"') && !has_bare_return(sample),
        })
    }

    /// The name of each field, which is `column_N` where the header gives none.
    pub fn names(&self) -> impl Iterator<Item = String> {
        (self.names.iter().enumerate()).map(|(place, name)| match name.as_str() {
            "" => format!("column_{}", place + 1),
            name => name.to_owned(),
        })
    }

    /// Whether the header names the field at `place`.
    pub fn is_named(&self, place: usize) -> bool {
        !self.names[place].is_empty()
    }

    /// A reader of the data, with every field as text.
    pub fn reader(&self) -> ReaderBuilder {
        let fields = self.names().map(|n| Field::new(n, DataType::Utf8, true));
        ReaderBuilder::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
            .with_delimiter(self.delimiter)
    }
}

/// Names are lower case, as SQL makes the ones that are typed without quotes.
pub fn column_name(cell: &str) -> String {
    cell.trim().to_lowercase()
}

/// Names that differ only in case, such as `t` and `T`, keep it.
fn distinct_names(cells: &[String]) -> Result<Vec<String>, String> {
    let lower: Vec<_> = cells.iter().map(|cell| column_name(cell)).collect();
    let mut seen = HashSet::new();
    let clashing: HashSet<_> = lower.iter().filter(|name| !seen.insert(*name)).collect();
    let mut seen = HashSet::new();
    (cells.iter().zip(&lower))
        .map(|(cell, lower)| {
            if clashing.contains(lower) {
                cell
            } else {
                lower
            }
        })
        .map(|name| match name.is_empty() || seen.insert(name) {
            true => Ok(name.clone()),
            false => Err(format!(
                "the header has two columns named '{name}'; rename one, or set the CSV option \
                 skip_rows if the header is a later line"
            )),
        })
        .collect()
}

fn first_line_length(text: &[u8]) -> usize {
    match text.iter().position(|byte| b"\r\n".contains(byte)) {
        Some(end) if text[end..].starts_with(b"\r\n") => end + 2,
        Some(end) => end + 1,
        None => text.len(),
    }
}

fn count_lines(text: &[u8]) -> usize {
    let count = |end| text.iter().filter(|&&byte| byte == end).count();
    count(b'\n').max(count(b'\r'))
}

fn has_bare_return(text: &[u8]) -> bool {
    (text.windows(2)).any(|pair| pair[0] == b'\r' && pair[1] != b'\n')
}

fn sniff_delimiter(text: &[u8]) -> u8 {
    let mut length = 0;
    for _ in 0..HEAD_RECORDS {
        length += first_line_length(&text[length..]);
    }
    let text = &text[..length];
    let present: Vec<_> = (DELIMITERS.into_iter().filter(|d| text.contains(d))).collect();
    if present.len() < 2 {
        return present.first().copied().unwrap_or(b',');
    }
    // Decimal commas split rows as evenly as the delimiter does, but they do not split the header.
    let headed: Vec<_> = (present.iter().copied())
        .filter(|&delimiter| {
            let records = head(text, delimiter);
            let first = (!records.is_empty()).then(|| first_of_table(&records));
            first.is_some_and(|(record, header)| header && record.filled > 1)
        })
        .collect();
    let candidates = if headed.is_empty() { present } else { headed };
    let sniffed = (candidates.len() > 1).then(|| csv_nose::Sniffer::new().sniff_bytes(text).ok());
    (sniffed.flatten().map(|found| found.dialect.delimiter))
        .filter(|delimiter| candidates.contains(delimiter))
        .unwrap_or(candidates[0])
}

/// The first records that are not blank.
fn head(text: &[u8], delimiter: u8) -> Vec<Record> {
    let patterns = Pattern::known();
    let is_value = |cell: &String| {
        let is_number = |mark| {
            let declared = true;
            Digits { mark, declared }.float(cell).is_some()
        };
        cell.contains(|c: char| c.is_ascii_digit())
            && ([Some(Mark::Point), Some(Mark::Comma)]
                .into_iter()
                .any(is_number)
                || time_of_day(cell).is_some()
                || patterns.iter().any(|pattern| pattern.read(cell).is_some()))
    };
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text);
    let (mut records, mut record) = (Vec::new(), csv::StringRecord::new());
    let mut start = 0;
    while records.len() < HEAD_RECORDS && reader.read_record(&mut record).unwrap_or(false) {
        let end = reader.position().byte() as usize;
        let cells: Vec<_> = record.iter().map(str::to_owned).collect();
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        if filled > 0 {
            let has_value = cells.iter().any(is_value);
            records.push(Record {
                cells,
                start,
                end,
                filled,
                has_value,
            });
        }
        start = end;
    }
    records
}

/// The record that begins the table, below any titles, and whether it is a header.
fn first_of_table(records: &[Record]) -> (&Record, bool) {
    let rows_of = |width| records.iter().filter(move |r| r.cells.len() == width);
    // Rows weigh as much as their cells, so that a few lines of notes cannot outvote a short table.
    let widths = records.iter().map(|record| record.cells.len());
    let width = widths.max_by_key(|&width| rows_of(width).count() * width);
    let width = width.unwrap_or_default();
    let fullest = rows_of(width).map(|r| r.filled).max().unwrap_or_default();

    // A header is words alone and names all columns but perhaps an index. Its width may differ
    // from the rows': then the reader refuses the file, and no row is taken for a title.
    let above_data = records
        .iter()
        .take_while(|r| !(r.has_value && r.filled == fullest && r.cells.len() == width));
    let named = |record: &Record| record.filled + usize::from(record.cells[0].is_empty());
    let mut words = above_data.filter(|r| !r.has_value && named(r) * 2 > fullest);
    let header = (words
        .clone()
        .find(|r| r.cells.len() == width && r.filled + 1 >= fullest))
    .or_else(|| words.by_ref().last());
    if let Some(header) = header {
        return (header, true);
    }
    let mut from_data = rows_of(width).skip_while(|record| !record.has_value);
    match from_data.next() {
        Some(record) => (record, false),
        None => (&records[0], true),
    }
}
