//! What settles a CSV file that could be read in more than one way.

use std::collections::HashMap;

use chrono::format::StrftimeItems;
use datafusion::common::{Result, config_datafusion_err, config_err};

use super::layout::column_name;
use super::number::Mark;

/// A type that `types` may give a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Declared {
    Text,
    Integer,
    Float,
    Boolean,
    Date,
    Time,
    Timestamp,
}

/// Options for reading CSV. Whatever is not set is found from the file.
#[derive(Debug, Clone, Default)]
pub struct CsvOptions {
    pub(super) delimiter: Option<u8>,
    pub(super) skip_rows: Option<usize>,
    pub(super) has_header: Option<bool>,
    pub(super) decimal: Option<Mark>,
    pub(super) timestamp_format: Option<String>,
    pub(super) types: HashMap<String, Declared>,
    given: Vec<(String, String)>,
}

impl CsvOptions {
    /// The names that [`set`](Self::set) takes.
    pub const NAMES: [&str; 6] = [
        "delimiter",
        "skip_rows",
        "has_header",
        "decimal",
        "timestamp_format",
        "types",
    ];

    /// Sets an option from its text. `types` is a list such as `symbol:text,price:float`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let expected = |what| config_datafusion_err!("{name} must be {what}, not '{value}'");
        match name {
            "delimiter" => {
                self.delimiter = Some(match value.as_bytes() {
                    b"\\t" | b"tab" => b'\t',
                    &[byte] if !b"\"\r\n".contains(&byte) => byte,
                    _ => return Err(expected("one ASCII character, or tab")),
                });
            }
            "skip_rows" => {
                self.skip_rows = Some(value.parse().map_err(|_| expected("a number of lines"))?);
            }
            "has_header" => {
                let flag = value.to_ascii_lowercase().parse();
                self.has_header = Some(flag.map_err(|_| expected("true or false"))?);
            }
            "decimal" => {
                self.decimal = Some(match value {
                    "." => Mark::Point,
                    "," => Mark::Comma,
                    _ => return Err(expected("'.' or ','")),
                });
            }
            "timestamp_format" => {
                let items = StrftimeItems::new(value).parse();
                items.map_err(|_| expected("a pattern such as %d/%m/%Y %H:%M:%S%.f"))?;
                // Python's `.%f` is a decimal fraction, where chrono's counts nanoseconds.
                self.timestamp_format = Some(value.replace(".%f", "%.f"));
            }
            "types" => {
                for entry in value.split(',') {
                    let pair = entry.rsplit_once(':');
                    let (column, kind) =
                        pair.ok_or_else(|| expected("a list such as symbol:text,price:float"))?;
                    self.types.insert(column_name(column), declared(kind)?);
                }
            }
            _ => {
                let names = Self::NAMES.join(", ");
                return config_err!("'{name}' is not a CSV option; they are {names}");
            }
        }
        self.given.push((name.to_owned(), value.to_owned()));
        Ok(())
    }

    /// The names and values that were set, in order.
    pub fn given(&self) -> &[(String, String)] {
        &self.given
    }
}

fn declared(name: &str) -> Result<Declared> {
    Ok(match name.trim().to_ascii_lowercase().as_str() {
        "text" | "string" | "str" | "varchar" => Declared::Text,
        "integer" | "int" | "bigint" | "int64" => Declared::Integer,
        "float" | "double" | "float64" => Declared::Float,
        "boolean" | "bool" => Declared::Boolean,
        "date" => Declared::Date,
        "time" => Declared::Time,
        "timestamp" | "datetime" => Declared::Timestamp,
        _ => {
            return config_err!(
                "'{name}' is not a type; use text, integer, float, boolean, date, time or timestamp"
            );
        }
    })
}
