//! Checks a logical join against its inputs' types, and states it for the operator.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use horizon_kernels::Comparison;

use super::clock::Clock;
use super::interval::Interval;
use super::node::{HorizonJoin, Match};
use super::options::{Direction, Key};
use crate::HorizonOptions;
use crate::join::{JoinKey, JoinSpec, RightSpec};

pub struct Lowered {
    pub spec: JoinSpec,
    /// For each input, the casts of its columns that the spec expects after its own columns.
    pub casts: Vec<Vec<(usize, DataType)>>,
}

struct Input<'a> {
    schema: &'a DFSchema,
    casts: Vec<(usize, DataType)>,
}

impl<'a> Input<'a> {
    fn place(&self, column: &Column) -> Result<usize> {
        self.schema.index_of_column(column)
    }

    fn data_type(&self, column: &Column) -> Result<&'a DataType> {
        Ok(self.schema.field(self.place(column)?).data_type())
    }

    /// The place of `column` as a `wanted`. Strings and dictionaries are taken as they are.
    fn place_as(&mut self, column: &Column, wanted: &DataType) -> Result<usize> {
        let place = self.place(column)?;
        if mix(self.data_type(column)?, wanted) {
            return Ok(place);
        }
        self.casts.push((place, wanted.clone()));
        Ok(self.schema.fields().len() + self.casts.len() - 1)
    }
}

pub fn lower(node: &HorizonJoin, settings: &HorizonOptions) -> Result<Lowered> {
    let definition = &node.definition;
    let input = |at: usize| Input {
        schema: node.inputs[at].schema(),
        casts: vec![],
    };
    let mut left = input(0);
    let clock = Clock::try_new(
        &definition.left_time,
        left.data_type(&definition.left_time)?,
    )?;

    let mut rights = vec![];
    let mut casts = vec![];
    for (at, matched) in definition.rights.iter().enumerate() {
        let mut right = input(at + 1);
        rights.push(right_spec(matched, &clock, &mut left, &mut right)?);
        casts.push(right.casts);
    }
    let offsets = match &definition.offsets {
        Some(offsets) => offsets.resolve(&clock, settings.max_offsets)?,
        None => vec![0],
    };
    let left_time = left.place(&definition.left_time)?;
    casts.insert(0, left.casts);
    let spec = JoinSpec {
        left_time,
        offsets: offsets.into(),
        rights,
        output: node.sources.clone(),
    };
    Ok(Lowered { spec, casts })
}

fn right_spec(
    matched: &Match,
    clock: &Clock,
    left: &mut Input,
    right: &mut Input,
) -> Result<RightSpec> {
    clock.check_comparable(&Clock::try_new(
        &matched.time,
        right.data_type(&matched.time)?,
    )?)?;
    let Direction { forward, strict } = matched.direction;
    let condition = matched.left_condition.as_ref();
    Ok(RightSpec {
        time: right.place(&matched.time)?,
        comparison: match (forward, strict) {
            (false, false) => Comparison::AtOrBefore,
            (false, true) => Comparison::Before,
            (true, false) => Comparison::AtOrAfter,
            (true, true) => Comparison::After,
        },
        tolerance: matched
            .tolerance
            .as_ref()
            .map(|interval| tolerance(interval, clock))
            .transpose()?,
        keys: matched
            .keys
            .iter()
            .map(|key| join_key(key, left, right))
            .collect::<Result<_>>()?,
        tiebreak: matched
            .tiebreak
            .iter()
            .map(|(column, order)| Ok((right.place(column)?, *order)))
            .collect::<Result<_>>()?,
        left_condition: condition
            .map(|column| left.place_as(column, &DataType::Boolean))
            .transpose()?,
    })
}

fn tolerance(interval: &Interval, clock: &Clock) -> Result<i128> {
    let distance = clock.measure(interval.length()?)?;
    if distance < 0 {
        return plan_err!("TOLERANCE is a distance, so it cannot be {interval}; drop the sign");
    }
    Ok(distance)
}

fn join_key(key: &Key<Column>, left: &mut Input, right: &mut Input) -> Result<JoinKey> {
    let (a, b) = (
        values(left.data_type(&key.left)?),
        values(right.data_type(&key.right)?),
    );
    let common = match (a, b) {
        (DataType::Null, DataType::Null) => DataType::Boolean,
        _ if mix(a, b) => a.clone(),
        _ => match BinaryTypeCoercer::new(a, &Operator::Eq, b).get_input_types() {
            Ok((common, _)) => common,
            Err(_) => {
                return plan_err!(
                    "the keys {} ({a}) and {} ({b}) have no common type; cast one of them in ON",
                    key.left,
                    key.right
                );
            }
        },
    };
    Ok(JoinKey {
        left: left.place_as(&key.left, &common)?,
        right: right.place_as(&key.right, &common)?,
        null_equals_null: key.null_equals_null,
    })
}

/// The type of a column's values, whether or not it is a dictionary.
pub fn values(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// Whether the operator compares keys of these types without a cast.
pub fn mix(a: &DataType, b: &DataType) -> bool {
    let (a, b) = (values(a), values(b));
    a == b || a.is_string() && b.is_string()
}
