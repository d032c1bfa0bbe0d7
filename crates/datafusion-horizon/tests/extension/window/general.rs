//! Functions without a kernel give the stock answer.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::logical_expr::{
    Accumulator, PartitionEvaluator, Volatility, create_udaf, create_udwf,
};
use datafusion::physical_plan::displayable;
use futures::{StreamExt, stream};

use super::*;

/// A sum of squares that refuses a negative value.
#[derive(Debug, Default)]
struct Squares(f64);

fn squares(values: &[ArrayRef]) -> Result<f64> {
    let values = values[0].as_primitive::<Float64Type>().iter().flatten();
    values
        .map(|value| {
            if value < 0.0 {
                exec_err!("{value} is negative")
            } else {
                Ok(value * value)
            }
        })
        .sum()
}

impl Accumulator for Squares {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        squares(values).map(|sum| self.0 += sum)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        squares(values).map(|sum| self.0 -= sum)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        exec_err!("windows do not merge")
    }
}

/// The frame's last value less its first.
#[derive(Debug)]
struct Drift;

impl PartitionEvaluator for Drift {
    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        let values = &values[0].as_primitive::<Float64Type>().values()[frame.clone()];
        Ok(values
            .first()
            .zip(values.last())
            .map(|(first, last)| last - first)
            .into())
    }

    fn supports_bounded_execution(&self) -> bool {
        true
    }

    fn uses_window_frame(&self) -> bool {
        true
    }
}

/// `sum` is the user's own here, which no kernel may stand in for.
fn with_functions(live: bool) -> SessionContext {
    let context = session(4);
    let float = || Arc::new(DataType::Float64);
    let state = Arc::new(vec![DataType::Float64]);
    context.register_udaf(create_udaf(
        "sum",
        vec![DataType::Float64],
        float(),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Squares::default()))),
        state,
    ));
    context.register_udwf(create_udwf(
        "drift",
        DataType::Float64,
        float(),
        Volatility::Immutable,
        Arc::new(|| Ok(Box::new(Drift))),
    ));
    let batches: Vec<_> = (0..30)
        .map(|batch| ticks((batch * 7..batch * 7 + 7).map(|time| (time * time % 11, time))))
        .collect();
    if live {
        register_stream(&context, batches[0].schema(), &["ts"], move || {
            stream::iter(batches.clone()).map(Ok).boxed()
        });
    } else {
        register(&context, batches, &[]);
    }
    context
}

#[tokio::test(flavor = "multi_thread")]
async fn other_functions_give_the_stock_answer() {
    let frames = [
        "ROWS UNBOUNDED PRECEDING",
        "ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING",
        "RANGE BETWEEN 20 PRECEDING AND 5 FOLLOWING",
        "GROUPS 2 PRECEDING",
    ];
    for frame in frames {
        let sql = format!(
            "SELECT ts, sum(price) OVER w, sum(price) FILTER (WHERE ts % 3 = 0) OVER w, drift(price + 1) OVER w, bit_xor(ts) OVER w, \
             median(price) OVER w, lead(ts, 3) OVER w FROM t WINDOW w AS (PARTITION BY symbol ORDER BY ts {frame}) ORDER BY ts"
        );
        let stock = with_functions(false);
        stock.sql("SET horizon.window = false").await.unwrap();
        let expected = lines(&run(&stock, &sql).await.unwrap().1);
        for live in [false, true] {
            let (plan, rows) = run(&with_functions(live), &sql).await.unwrap();
            assert!(
                displayable(plan.as_ref())
                    .indent(false)
                    .to_string()
                    .contains("native=1/6")
            );
            assert_eq!(lines(&rows), expected, "{frame}");
        }
    }
}

#[tokio::test]
async fn a_functions_error_arrives_as_it_was_raised() {
    let error = run(
        &with_functions(false),
        "SELECT sum(price - 1) OVER (ORDER BY ts) FROM t",
    )
    .await
    .unwrap_err();
    assert_eq!(error.strip_backtrace(), "Execution error: -1 is negative");
}

/// Without the logical rule the `FILTER` cannot be read, and must not be dropped.
#[tokio::test]
async fn a_hidden_filter_keeps_the_stock_operator() {
    let context = with_functions(false);
    assert!(context.remove_optimizer_rule("horizon_expose_window_filters"));
    let (plan, rows) = run(
        &context,
        "SELECT count(*) FILTER (WHERE ts = 0) OVER (ORDER BY ts) FROM t",
    )
    .await
    .unwrap();
    assert!(
        !nodes(&plan)
            .iter()
            .any(|node| node.is::<HorizonWindowExec>())
    );
    assert!(lines(&rows).iter().all(|count| count == "1"));
}
