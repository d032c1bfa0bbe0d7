//! What a join computes, in terms of its inputs' column positions.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use horizon_kernels::Comparison;

/// The whole definition of a join. It holds no expressions: planning computes keys and
/// conditions below the join, so the definition is plain data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinSpec {
    /// The left's time column.
    pub left_time: usize,
    /// Strictly increasing, in the unit of `h.offset`: nanoseconds if the left time is in
    /// nanoseconds, an integer time column's own scale, or else microseconds.
    pub offsets: Arc<[i64]>,
    /// One for each right input.
    pub rights: Vec<RightSpec>,
    /// One for each field of the join's schema.
    pub output: Vec<OutputColumn>,
}

/// How one right input is matched against the left.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RightSpec {
    /// The right's time column.
    pub time: usize,
    /// How the left's time plus the offset compares with a match's time.
    pub comparison: Comparison,
    /// The inclusive greatest distance of a match: nanoseconds, or an integer time column's scale.
    pub tolerance: Option<i128>,
    /// The equality keys.
    pub keys: Vec<JoinKey>,
    /// Orders rows of one key and time, ahead of input order. The last row in that order wins
    /// looking backward, and the first looking forward.
    pub tiebreak: Vec<(usize, SortOptions)>,
    /// A Boolean column of the left. A row where it is not true stays unmatched.
    pub left_condition: Option<usize>,
}

/// A pair of key columns. Dictionary encoding aside, both have one type or both are strings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JoinKey {
    /// The left's column.
    pub left: usize,
    /// The right's column.
    pub right: usize,
    /// Whether NULL matches NULL.
    pub null_equals_null: bool,
}

/// Where an output column comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputColumn {
    /// A column of the left.
    Left(usize),
    /// A column of a right input, NULL where there is no match.
    Right {
        /// Its place in [`JoinSpec::rights`].
        table: usize,
        /// The column of that input.
        column: usize,
    },
    /// `h.offset`, an `Int64`.
    Offset,
    /// `h.seconds`, a `Float64`.
    Seconds,
    /// `h.timestamp`, in whichever time type the schema gives it.
    Timestamp,
}

impl JoinSpec {
    /// Checks that the definition fits these schemas. Planning from SQL or a DataFrame ensures it;
    /// a plan built by hand or decoded may not.
    pub(super) fn check(&self, left: &Schema, rights: &[SchemaRef], output: &Schema) -> Result<()> {
        let has = |schema: &Schema, column: usize| column < schema.fields().len();
        let right_fits = |(right, schema): (&RightSpec, &SchemaRef)| {
            has(schema, right.time)
                && right
                    .keys
                    .iter()
                    .all(|key| has(left, key.left) && has(schema, key.right))
                && right
                    .tiebreak
                    .iter()
                    .all(|&(column, _)| has(schema, column))
                && right.left_condition.is_none_or(|column| has(left, column))
        };
        let output_fits = |output: &OutputColumn| match *output {
            OutputColumn::Left(column) => has(left, column),
            OutputColumn::Right { table, column } => {
                rights.get(table).is_some_and(|right| has(right, column))
            }
            _ => true,
        };
        if self.offsets.is_empty() || !self.offsets.is_sorted_by(|a, b| a < b) {
            return plan_err!("A join needs one or more offsets, in strictly increasing order");
        }
        let fits = has(left, self.left_time)
            && !rights.is_empty()
            && rights.len() == self.rights.len()
            && self.rights.iter().zip(rights).all(right_fits)
            && self.output.len() == output.fields().len()
            && self.output.iter().all(output_fits);
        if !fits {
            return plan_err!(
                "A join's definition names an input or a column that it does not have: {self:?}"
            );
        }
        Ok(())
    }
}
