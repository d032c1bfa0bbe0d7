//! The answer by the definitions: sort each partition, list each row's frame, and work it out.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;

use super::query::{Call, Input, Query, Units};
use super::table::Row;

/// A decimal is the integer of its last place.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i128),
    Float(f64),
    /// A float that rounding may move by this much.
    About(f64, f64),
    Text(String),
}

impl Value {
    pub fn read(column: &ArrayRef, row: usize) -> Self {
        let scalar = match ScalarValue::try_from_array(column, row).expect("the row exists") {
            ScalarValue::Dictionary(_, value) => *value,
            scalar => scalar,
        };
        match scalar {
            _ if scalar.is_null() => Self::Null,
            ScalarValue::Float64(Some(value)) => Self::Float(value),
            ScalarValue::Decimal128(Some(value), ..) => Self::Integer(value),
            _ if scalar.data_type().is_integer() => {
                Self::Integer(scalar.to_string().parse().expect("it is an integer"))
            }
            _ => Self::Text(scalar.to_string()),
        }
    }

    pub fn is_null(&self) -> bool {
        *self == Self::Null
    }

    pub fn integer(&self) -> i128 {
        match self {
            Self::Integer(value) => *value,
            other => panic!("{other:?} is no integer"),
        }
    }

    pub fn float(&self) -> f64 {
        match self {
            Self::Float(value) => *value,
            other => other.integer() as f64,
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Text(value) => value,
            other => panic!("{other:?} is no text"),
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        match self {
            Self::Text(text) => text.as_str().cmp(other.text()),
            _ => self.float().total_cmp(&other.float()),
        }
    }

    pub fn agrees_with(&self, expected: &Self) -> bool {
        match (self, expected) {
            (Self::Float(found), Self::Float(value) | Self::About(value, _)) if value.is_nan() => {
                found.is_nan()
            }
            (Self::Float(found), Self::About(value, error)) => (found - value).abs() <= *error,
            _ => self == expected,
        }
    }
}

/// Each partition's rows in window order. Ties stay in input order.
pub fn partitions<'a>(query: &Query, rows: &'a [Row]) -> Vec<Vec<&'a Row>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| {
        partitions
            .entry(&row.keys[..query.keys])
            .or_default()
            .push(row)
    });
    let mut partitions: Vec<_> = partitions.into_values().collect();
    partitions
        .iter_mut()
        .for_each(|rows| rows.sort_by(|a, b| a.compare(b, &query.order)));
    partitions
}

/// For each row, its number and then each call's result.
pub fn evaluate(query: &Query, rows: &[Row]) -> Vec<Vec<Value>> {
    let mut answer: Vec<_> = rows
        .iter()
        .map(|row| vec![Value::Integer(row.id as i128)])
        .collect();
    for rows in partitions(query, rows) {
        let peers = rows.chunk_by(|a, b| a.compare(b, &query.order).is_eq());
        let groups: Vec<_> = peers
            .zip(0..)
            .flat_map(|(peers, group)| vec![group; peers.len()])
            .collect();
        let partition = Partition {
            query,
            rows,
            groups,
        };
        for (at, row) in partition.rows.iter().enumerate() {
            answer[row.id].extend(query.calls.iter().map(|call| partition.result(call, at)));
        }
    }
    answer
}

struct Partition<'a> {
    query: &'a Query,
    rows: Vec<&'a Row>,
    /// The number of each row's group of peers.
    groups: Vec<i64>,
}

impl Partition<'_> {
    /// How far row `to` is after row `from`.
    fn distance(&self, units: Units, from: usize, to: usize) -> i64 {
        let groups = self.groups[to] - self.groups[from];
        match (units, self.rows[from].order[0].zip(self.rows[to].order[0])) {
            (Units::Rows, _) => to as i64 - from as i64,
            (Units::Range, Some((from, to))) if self.query.order.len() == 1 => {
                (to - from).abs() * groups.signum()
            }
            (Units::Range, _) => i64::MAX * groups.signum(),
            (Units::Groups, _) => groups,
        }
    }

    fn result(&self, call: &Call, at: usize) -> Value {
        let ends = call.frame.start.unwrap_or(i64::MIN)..=call.frame.end;
        // No distance leads away from a NULL, so its RANGE always holds the other NULLs.
        let is_adrift = call.frame.units == Units::Range && self.rows[at].order[0].is_none();
        let frame = (0..self.rows.len()).filter(|&row| {
            (is_adrift && self.groups[row] == self.groups[at])
                || ends.contains(&self.distance(call.frame.units, at, row))
        });
        let frame: Vec<_> = frame
            .map(|row| self.rows[row])
            .filter(|row| !call.filtered || row.keep == Some(true))
            .collect();
        let number = |number: usize| Value::Integer(number as i128);
        match call.function {
            "row_number" => number(at + 1),
            "rank" => number(
                self.groups
                    .iter()
                    .filter(|&&group| group < self.groups[at])
                    .count()
                    + 1,
            ),
            "dense_rank" => number(self.groups[at] as usize + 1),
            "count_rows" => number(frame.len()),
            "first_value" => nth(call, &frame, 1).unwrap_or(Value::Null),
            "last_value" => nth(call, &frame, -1).unwrap_or(Value::Null),
            "nth_value" => nth(call, &frame, call.count).unwrap_or(Value::Null),
            "lag" => self.shifted(call, at, -call.count),
            "lead" => self.shifted(call, at, call.count),
            "covar_samp" | "covar_pop" | "corr" => {
                let known = frame
                    .iter()
                    .filter(|row| !row.inputs[call.input as usize].is_null());
                let (x, y): (Vec<_>, Vec<_>) = known
                    .filter_map(|row| Some((row.inputs[call.input as usize].float(), row.y?)))
                    .unzip();
                moment(call.function, &x, &y)
            }
            _ => aggregate(
                call,
                frame
                    .iter()
                    .map(|row| &row.inputs[call.input as usize])
                    .filter(|value| !value.is_null())
                    .collect(),
            ),
        }
    }

    fn shifted(&self, call: &Call, at: usize, by: i64) -> Value {
        let found = match by {
            0 => Some(self.rows[at].inputs[call.input as usize].clone()),
            1.. => nth(call, &self.rows[at + 1..], by),
            _ => nth(call, &self.rows[..at], by),
        };
        found.unwrap_or(match call.input {
            _ if !call.has_default => Value::Null,
            Input::Float => Value::Float(77.0),
            Input::Integer => Value::Integer(77),
            Input::Decimal => Value::Integer(7700),
            Input::Text => Value::Text("77".to_owned()),
        })
    }
}

fn nth(call: &Call, rows: &[&Row], nth: i64) -> Option<Value> {
    let mut values = rows
        .iter()
        .map(|row| &row.inputs[call.input as usize])
        .filter(|value| !(call.ignore_nulls && value.is_null()));
    let skipped = nth.unsigned_abs() as usize - 1;
    if nth > 0 {
        values.nth(skipped)
    } else {
        values.nth_back(skipped)
    }
    .cloned()
}

/// A value worked out from terms of about this size.
fn about(value: f64, size: f64) -> Value {
    Value::About(value, size.abs() * 1e-9)
}

fn aggregate(call: &Call, mut values: Vec<&Value>) -> Value {
    values.sort_by(|a, b| a.compare(b));
    let count = values.len();
    let floats = || values.iter().map(|value| value.float());
    let total = || values.iter().map(|value| value.integer()).sum::<i128>();
    match (call.function, call.input) {
        ("count", _) => Value::Integer(count as i128),
        ("count_distinct", _) => Value::Integer(values.chunk_by(|a, b| a == b).count() as i128),
        _ if count == 0 => Value::Null,
        ("min", _) => values[0].clone(),
        ("max", _) => values[count - 1].clone(),
        ("sum", Input::Float) => about(floats().sum(), floats().sum()),
        ("sum", _) => Value::Integer(total()),
        ("avg", Input::Decimal) => Value::Integer(total() * 10_000 / count as i128),
        ("avg", _) => {
            let mean = floats().sum::<f64>() / count as f64;
            about(mean, mean)
        }
        (function, _) => {
            let values: Vec<_> = floats().collect();
            moment(function, &values, &values)
        }
    }
}

/// The sum of products of deviations, from the differences of all pairs: a flat series gives 0.
fn co_moment(x: &[f64], y: &[f64]) -> f64 {
    let pairs = (0..x.len()).flat_map(|a| (0..=a).map(move |b| (x[a] - x[b]) * (y[a] - y[b])));
    pairs.sum::<f64>() / x.len() as f64
}

fn moment(function: &str, x: &[f64], y: &[f64]) -> Value {
    let divisor = x.len() as f64 - f64::from(!function.ends_with("_pop"));
    if divisor <= 0.0 {
        return Value::Null;
    }
    let products = co_moment(x, y);
    let size = || co_moment(x, x).sqrt() * co_moment(y, y).sqrt();
    match function {
        // DataFusion's rules: a NaN on one side makes a correlation NULL, and one row has no variance.
        "corr" if products.is_nan() || size() == 0.0 => Value::Null,
        "corr" => about(products / size(), 1.0),
        "var_pop" | "stddev_pop" if x.len() == 1 => Value::Float(0.0),
        "covar_samp" | "covar_pop" => about(products / divisor, size() / divisor),
        "var_samp" | "var_pop" => about(products / divisor, products / divisor),
        _ => about((products / divisor).sqrt(), (products / divisor).sqrt()),
    }
}
