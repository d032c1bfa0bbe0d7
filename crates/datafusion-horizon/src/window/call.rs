//! One window function of a query, in parts that can be read and sent.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::lead_lag::WindowShift;
use datafusion::functions_window::nth_value::NthValue;
use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Literal, lit};
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr, WindowExpr,
};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::windows::{WindowUDFExpr, create_window_expr};

use super::filtered::Filtered;

/// A window function call without its `PARTITION BY` and `ORDER BY`.
#[derive(Clone, Debug)]
pub struct WindowCall {
    /// The name of its output column.
    pub name: String,
    /// The aggregate or window function.
    pub function: WindowFunctionDefinition,
    /// Its arguments.
    pub args: Vec<Arc<dyn PhysicalExpr>>,
    /// Its frame, with bounds of the types that DataFusion's analyzer gives them.
    pub frame: Arc<WindowFrame>,
    /// The predicate of `FILTER (WHERE ...)`.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// `IGNORE NULLS`.
    pub ignore_nulls: bool,
    /// `DISTINCT`.
    pub distinct: bool,
}

impl WindowCall {
    /// The parts of a stock expression, or `None` if one of them cannot be read.
    ///
    /// DataFusion 55 has no getter for `FILTER`, nor for a window function's flags. They are the
    /// last fields that `Debug` prints, and any other ending is refused.
    pub fn from_stock(expr: &dyn WindowExpr) -> Option<Self> {
        let any = expr.as_any();
        let call = |function, args, filter, ignore_nulls, distinct| Self {
            name: expr.name().to_owned(),
            frame: Arc::clone(expr.get_window_frame()),
            function,
            args,
            filter,
            ignore_nulls,
            distinct,
        };
        if let Some(standard) = any.downcast_ref::<StandardWindowExpr>() {
            let udf = standard
                .get_standard_func_expr()
                .as_any()
                .downcast_ref::<WindowUDFExpr>()?;
            let printed = format!("{udf:?}");
            let (reversed, ignore_nulls) = printed
                .rsplit_once("is_reversed: ")?
                .1
                .strip_suffix(" }")?
                .split_once(", ignore_nulls: ")?;
            let args = if reversed.parse().ok()? {
                reversed_args(udf)?
            } else {
                udf.args().to_vec()
            };
            return Some(call(
                Arc::clone(udf.fun()).into(),
                args,
                None,
                ignore_nulls.parse().ok()?,
                false,
            ));
        }

        let aggregate = aggregate_of(expr)?;
        let mut args = aggregate.expressions();
        let (function, filter) = match aggregate.fun().inner().downcast_ref::<Filtered>() {
            Some(filtered) => (Arc::clone(filtered.aggregate()), args.pop()),
            None if format!("{expr:?}").ends_with("filter: None }") => {
                (Arc::new(aggregate.fun().clone()), None)
            }
            None => return None,
        };
        (!aggregate.is_reversed()).then(|| {
            call(
                function.into(),
                args,
                filter,
                aggregate.ignore_nulls(),
                aggregate.is_distinct(),
            )
        })
    }

    /// The same call as DataFusion would plan it.
    pub fn to_stock(
        &self,
        partition_by: &[Arc<dyn PhysicalExpr>],
        order_by: &[PhysicalSortExpr],
        input: &SchemaRef,
    ) -> Result<Arc<dyn WindowExpr>> {
        create_window_expr(
            &self.function,
            self.name.clone(),
            &self.args,
            partition_by,
            order_by,
            Arc::clone(&self.frame),
            Arc::clone(input),
            self.ignore_nulls,
            self.distinct,
            self.filter.clone(),
        )
    }
}

/// The aggregate of a stock expression, if it has one.
pub(super) fn aggregate_of(expr: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let any = expr.as_any();
    match any.downcast_ref::<PlainAggregateWindowExpr>() {
        Some(plain) => Some(plain.get_aggregate_expr()),
        None => Some(
            any.downcast_ref::<SlidingAggregateWindowExpr>()?
                .get_aggregate_expr(),
        ),
    }
}

/// The literal at `index` as an integer, or `absent`. As in DataFusion, NULL counts as 0.
pub(super) fn integer_arg(
    args: &[Arc<dyn PhysicalExpr>],
    index: usize,
    absent: i64,
) -> Option<i64> {
    let Some(arg) = args.get(index) else {
        return Some(absent);
    };
    match arg
        .downcast_ref::<Literal>()?
        .value()
        .cast_to(&DataType::Int64)
        .ok()?
    {
        ScalarValue::Int64(value) => Some(value.unwrap_or(0)),
        _ => None,
    }
}

/// A built-in that runs against its `ORDER BY` counts the other way.
fn reversed_args(udf: &WindowUDFExpr) -> Option<Vec<Arc<dyn PhysicalExpr>>> {
    let function = udf.fun().inner();
    let mut args = udf.args().to_vec();
    if function.is::<WindowShift>() || (function.is::<NthValue>() && args.len() > 1) {
        let count = lit(integer_arg(&args, 1, 1)?.checked_neg()?);
        args.splice(1..args.len().min(2), [count]);
    } else if !function.is::<NthValue>() {
        return None;
    }
    Some(args)
}
