//! Reads chosen rows of a Parquet column without decoding the others.
//!
//! A join keeps a few rows in a thousand, spread over every page. The `parquet` crate decodes all
//! that lies between them, though plain values and bit-packed codes can both be reached by
//! arithmetic. This crate does that for flat columns of numbers, times and dictionary strings.
//! Headers and codecs remain the `parquet` crate's work, as do all other columns.

mod column;
mod page;
mod rows;
mod runs;
mod snappy;

pub use column::{ColumnReader, is_dictionary_only};
pub use rows::Rows;

use parquet::errors::ParquetError;

fn damaged(fault: &str) -> ParquetError {
    ParquetError::General(fault.into())
}

fn ends_early() -> ParquetError {
    damaged("a page ends early")
}
