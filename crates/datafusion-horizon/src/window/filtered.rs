//! Lets the physical rules see a window aggregate's `FILTER`, which DataFusion 55 keeps private.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, Signature,
    WindowFunctionDefinition,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::HorizonOptions;

/// Repeats each window aggregate's `FILTER` as a last argument, which [`Filtered`] ignores.
///
/// ```text
/// sum(x) FILTER (WHERE p) OVER w   =>   Filtered(sum)(x, p) FILTER (WHERE p) OVER w
/// ```
///
/// The names and the meaning stay, so a stock operator can still run the result.
#[derive(Debug)]
pub(crate) struct ExposeWindowFilters;

impl OptimizerRule for ExposeWindowFilters {
    fn name(&self) -> &str {
        "horizon_expose_window_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Window(_)) || !HorizonOptions::of(&config.options()).window
        {
            return Ok(Transformed::no(plan));
        }
        plan.map_expressions(|expr| expr.transform_down(expose))
    }
}

fn expose(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(window) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(aggregate) = &mut window.fun
        && let Some(filter) = &window.params.filter
        && !window.params.window_frame.end_bound.is_unbounded()
        && aggregate.inner().downcast_ref::<Filtered>().is_none()
    {
        let signature = Signature::variadic_any(aggregate.signature().volatility);
        *aggregate = Arc::new(AggregateUDF::from(Filtered {
            aggregate: Arc::clone(aggregate),
            signature,
        }));
        window.params.args.push(filter.as_ref().clone());
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

fn but_last<T>(args: &[T]) -> &[T] {
    &args[..args.len() - 1]
}

fn own_args(args: AccumulatorArgs<'_>) -> AccumulatorArgs<'_> {
    AccumulatorArgs {
        exprs: but_last(args.exprs),
        expr_fields: but_last(args.expr_fields),
        ..args
    }
}

fn own_params(params: &WindowFunctionParams) -> WindowFunctionParams {
    WindowFunctionParams {
        args: but_last(&params.args).to_vec(),
        ..params.clone()
    }
}

/// An aggregate with one more argument than it reads.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Filtered {
    aggregate: Arc<AggregateUDF>,
    signature: Signature,
}

impl Filtered {
    pub fn aggregate(&self) -> &Arc<AggregateUDF> {
        &self.aggregate
    }
}

impl AggregateUDFImpl for Filtered {
    fn name(&self) -> &str {
        self.aggregate.name()
    }

    fn window_function_schema_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.aggregate
            .window_function_schema_name(&own_params(params))
    }

    fn window_function_display_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.aggregate
            .window_function_display_name(&own_params(params))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        self.aggregate.return_type(but_last(args))
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.aggregate.return_field(but_last(args))
    }

    fn is_nullable(&self) -> bool {
        self.aggregate.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.aggregate.default_value(data_type)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(ButLast(
            self.aggregate.accumulator(own_args(args))?,
        )))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(ButLast(
            self.aggregate.create_sliding_accumulator(own_args(args))?,
        )))
    }
}

#[derive(Debug)]
struct ButLast(Box<dyn Accumulator>);

impl Accumulator for ButLast {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(but_last(values))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(but_last(values))
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }
}
