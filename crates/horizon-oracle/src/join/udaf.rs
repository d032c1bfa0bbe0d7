//! A user's aggregate, which has only the row-at-a-time accumulator.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

pub(super) const NAME: &str = "sum_of_squares";

pub(super) fn sum_of_squares() -> AggregateUDF {
    create_udaf(
        NAME,
        vec![DataType::Int64],
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(SumOfSquares(0)))),
        Arc::new(vec![DataType::Int64]),
    )
}

#[derive(Debug)]
struct SumOfSquares(i64);

fn numbers(columns: &[ArrayRef]) -> impl Iterator<Item = i64> {
    columns[0].as_primitive::<Int64Type>().iter().flatten()
}

impl Accumulator for SumOfSquares {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0 += numbers(values).map(|value| value * value).sum::<i64>();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0 += numbers(states).sum::<i64>();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
