//! `asof_join` of two frames that are in time order, as `merge_asof` requires, without a plan.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use horizon_kernels::{Clock, Comparison, Workers, merge_ordered};

use crate::exchange::Batches;
use crate::matching::{ROW, Rule, positions};

/// A merge reads every right row. Past this many for each left row, the operator's sieve, which
/// skips them, is faster, unless there are so few that planning would take longer.
const MOST_RIGHT_ROWS_PER_LEFT_ROW: usize = 16;
const FEW_ROWS: usize = 1 << 16;

/// The matched rows' numbers, or `None` for a join that the operator must run or refuse.
pub fn match_ordered(
    left: &Batches,
    right: &Batches,
    rule: &Rule,
    threads: usize,
) -> Result<Option<Batches>> {
    let (left_fields, right_fields) = (left.schema.fields(), right.schema.fields());
    let (left_time, right_time) = (left_fields[0].data_type(), right_fields[0].data_type());
    let mut keys = left_fields.iter().zip(right_fields).skip(1);
    let most_rows = (left.rows() * MOST_RIGHT_ROWS_PER_LEFT_ROW).clamp(FEW_ROWS, i32::MAX as usize);
    let suits = rule.offsets.is_none()
        && rule.backward != rule.forward
        && rule.tolerance.is_none_or(|tolerance| tolerance >= 0)
        // A tiebreak is one more column on the right.
        && left_fields.len() == right_fields.len()
        && right.rows() <= most_rows
        && times_agree(left_time, right_time)
        && keys.all(|(left, right)| keys_agree(left.data_type(), right.data_type()));
    if !suits {
        return Ok(None);
    }

    let comparison = match (rule.forward, rule.strict) {
        (false, false) => Comparison::AtOrBefore,
        (false, true) => Comparison::Before,
        (true, false) => Comparison::AtOrAfter,
        (true, true) => Comparison::After,
    };
    let tolerance = rule.tolerance.map(i128::from);
    let clock = Clock::new(left_time, right_time, [0].into(), comparison, tolerance);
    let workers = Workers::new(threads);
    let Some(rows) = merge_ordered(&left.batches, &right.batches, &clock, &workers)? else {
        return Ok(None);
    };
    let rows: ArrayRef = Arc::new(positions(rows.into_iter().map(u32::cast_signed).collect()));
    Ok(Some(RecordBatch::try_from_iter([(ROW, rows)])?.into()))
}

fn times_agree(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Timestamp(_, left), DataType::Timestamp(_, right)) => {
            left.is_some() == right.is_some()
        }
        _ => left.is_signed_integer() && right.is_signed_integer(),
    }
}

/// Whether the keys are equal exactly when their bytes are.
fn keys_agree(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Dictionary(_, values), other) | (other, DataType::Dictionary(_, values)) => {
            keys_agree(values, other)
        }
        _ => (left.is_string() && right.is_string()) || (left.is_integer() && left == right),
    }
}
