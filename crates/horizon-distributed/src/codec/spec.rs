//! The wire form of [`JoinSpec`].

use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion_horizon::{Comparison, JoinKey, JoinSpec, OutputColumn, RightSpec};
use prost::Message;

use super::{code_of, required, value_of};

const COMPARISONS: [Comparison; 4] = [
    Comparison::AtOrBefore,
    Comparison::Before,
    Comparison::AtOrAfter,
    Comparison::After,
];
const OFFSET_COLUMNS: [OutputColumn; 3] = [
    OutputColumn::Offset,
    OutputColumn::Seconds,
    OutputColumn::Timestamp,
];

#[derive(Message)]
pub(super) struct Spec {
    #[prost(uint32, tag = "1")]
    left_time: u32,
    #[prost(sint64, repeated, tag = "2")]
    offsets: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    rights: Vec<Right>,
    #[prost(message, repeated, tag = "4")]
    output: Vec<Output>,
}

#[derive(Message)]
struct Right {
    #[prost(uint32, tag = "1")]
    time: u32,
    #[prost(uint32, tag = "2")]
    comparison: u32,
    /// In decimal, since protobuf has no 128-bit integer.
    #[prost(string, optional, tag = "3")]
    tolerance: Option<String>,
    #[prost(message, repeated, tag = "4")]
    keys: Vec<Key>,
    #[prost(message, repeated, tag = "5")]
    tiebreak: Vec<Tiebreak>,
    #[prost(uint32, optional, tag = "6")]
    left_condition: Option<u32>,
}

#[derive(Message)]
struct Key {
    #[prost(uint32, tag = "1")]
    left: u32,
    #[prost(uint32, tag = "2")]
    right: u32,
    #[prost(bool, tag = "3")]
    null_equals_null: bool,
}

#[derive(Message)]
struct Tiebreak {
    #[prost(uint32, tag = "1")]
    column: u32,
    #[prost(bool, tag = "2")]
    descending: bool,
    #[prost(bool, tag = "3")]
    nulls_first: bool,
}

#[derive(Message)]
struct Output {
    /// The join's input, where the left is 0, or none for a column of `h`.
    #[prost(uint32, optional, tag = "1")]
    input: Option<u32>,
    #[prost(uint32, tag = "2")]
    column: u32,
}

impl Spec {
    pub fn new(spec: &JoinSpec) -> Result<Self> {
        Ok(Self {
            left_time: spec.left_time as u32,
            offsets: spec.offsets.to_vec(),
            rights: spec.rights.iter().map(Right::new).collect::<Result<_>>()?,
            output: spec.output.iter().map(Output::new).collect::<Result<_>>()?,
        })
    }

    pub fn into_spec(self) -> Result<JoinSpec> {
        Ok(JoinSpec {
            left_time: self.left_time as usize,
            offsets: self.offsets.into(),
            rights: self.rights.iter().map(Right::spec).collect::<Result<_>>()?,
            output: self
                .output
                .iter()
                .map(Output::spec)
                .collect::<Result<_>>()?,
        })
    }
}

impl Right {
    fn new(spec: &RightSpec) -> Result<Self> {
        let key = |key: &JoinKey| Key {
            left: key.left as u32,
            right: key.right as u32,
            null_equals_null: key.null_equals_null,
        };
        let tiebreak = |&(column, options): &(usize, SortOptions)| Tiebreak {
            column: column as u32,
            descending: options.descending,
            nulls_first: options.nulls_first,
        };
        Ok(Self {
            time: spec.time as u32,
            comparison: code_of(&COMPARISONS, &spec.comparison)?,
            tolerance: spec.tolerance.map(|tolerance| tolerance.to_string()),
            keys: spec.keys.iter().map(key).collect(),
            tiebreak: spec.tiebreak.iter().map(tiebreak).collect(),
            left_condition: spec.left_condition.map(|column| column as u32),
        })
    }

    fn spec(&self) -> Result<RightSpec> {
        let key = |key: &Key| JoinKey {
            left: key.left as usize,
            right: key.right as usize,
            null_equals_null: key.null_equals_null,
        };
        let tiebreak = |tiebreak: &Tiebreak| {
            let options = SortOptions::new(tiebreak.descending, tiebreak.nulls_first);
            (tiebreak.column as usize, options)
        };
        let number = |text: &String| required(text.parse().ok());
        Ok(RightSpec {
            time: self.time as usize,
            comparison: value_of(&COMPARISONS, self.comparison)?,
            tolerance: self.tolerance.as_ref().map(number).transpose()?,
            keys: self.keys.iter().map(key).collect(),
            tiebreak: self.tiebreak.iter().map(tiebreak).collect(),
            left_condition: self.left_condition.map(|column| column as usize),
        })
    }
}

impl Output {
    fn new(spec: &OutputColumn) -> Result<Self> {
        let (input, column) = match *spec {
            OutputColumn::Left(column) => (Some(0), column as u32),
            OutputColumn::Right { table, column } => (Some(table as u32 + 1), column as u32),
            _ => (None, code_of(&OFFSET_COLUMNS, spec)?),
        };
        Ok(Self { input, column })
    }

    fn spec(&self) -> Result<OutputColumn> {
        let column = self.column as usize;
        Ok(match self.input {
            Some(0) => OutputColumn::Left(column),
            Some(input) => OutputColumn::Right {
                table: input as usize - 1,
                column,
            },
            None => value_of(&OFFSET_COLUMNS, self.column)?,
        })
    }
}
