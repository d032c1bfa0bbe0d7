//! The wire form of [`HorizonWindowExec`].

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition};
use datafusion_horizon::{HorizonWindowExec, Reading, WindowCall, WindowInput};
use datafusion_proto::physical_plan::from_proto::{
    parse_physical_exprs, parse_physical_sort_exprs,
};
use datafusion_proto::physical_plan::to_proto::{
    serialize_physical_exprs, serialize_physical_sort_exprs,
};
use datafusion_proto::physical_plan::{PhysicalPlanDecodeContext, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalSortExprNode};
use prost::Message;

use super::{HorizonCodec, code_of, required, value_of};
use crate::plan::Plan;

const READINGS: [Reading; 3] = [Reading::Sequence, Reading::Merged, Reading::Partitioned];

#[derive(Message)]
pub(super) struct Window {
    #[prost(message, repeated, tag = "1")]
    partition_by: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "2")]
    order_by: Vec<PhysicalSortExprNode>,
    #[prost(message, repeated, tag = "3")]
    calls: Vec<Call>,
    /// Absent where the input is unordered.
    #[prost(message, optional, tag = "4")]
    order: Option<InputOrder>,
}

#[derive(Message)]
struct InputOrder {
    #[prost(message, repeated, tag = "1")]
    prefix: Vec<PhysicalSortExprNode>,
    #[prost(uint32, tag = "2")]
    reading: u32,
    #[prost(bool, tag = "3")]
    hold_order: bool,
}

#[derive(Message)]
struct Call {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    function: String,
    #[prost(bool, tag = "3")]
    is_aggregate: bool,
    #[prost(message, repeated, tag = "4")]
    args: Vec<PhysicalExprNode>,
    #[prost(message, optional, tag = "5")]
    frame: Option<protobuf::WindowFrame>,
    /// At most one.
    #[prost(message, repeated, tag = "6")]
    filter: Vec<PhysicalExprNode>,
    #[prost(bool, tag = "7")]
    ignore_nulls: bool,
    #[prost(bool, tag = "8")]
    distinct: bool,
}

impl Window {
    pub fn new(
        node: &HorizonWindowExec,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Self> {
        let exprs = |exprs: &[_]| serialize_physical_exprs(exprs, &HorizonCodec, converter);
        let sorts =
            |sorts: &[_]| serialize_physical_sort_exprs(sorts.to_vec(), &HorizonCodec, converter);
        let call = |call: &WindowCall| {
            let frame = protobuf::WindowFrame::try_from(call.frame.as_ref());
            Ok(Call {
                name: call.name.clone(),
                function: call.function.name().to_owned(),
                is_aggregate: matches!(call.function, WindowFunctionDefinition::AggregateUDF(_)),
                args: exprs(&call.args)?,
                frame: Some(frame.map_err(|error| exec_datafusion_err!("{error}"))?),
                filter: exprs(call.filter.as_slice())?,
                ignore_nulls: call.ignore_nulls,
                distinct: call.distinct,
            })
        };
        let order = match node.window_input() {
            WindowInput::Unordered => None,
            WindowInput::Ordered {
                prefix,
                reading,
                hold_order,
            } => Some(InputOrder {
                prefix: sorts(prefix)?,
                reading: code_of(&READINGS, reading)?,
                hold_order: *hold_order,
            }),
        };
        Ok(Self {
            partition_by: exprs(node.partition_by())?,
            order_by: sorts(node.order_by())?,
            calls: node.calls().iter().map(call).collect::<Result<_>>()?,
            order,
        })
    }

    pub fn into_plan(
        self,
        input: Plan,
        context: &PhysicalPlanDecodeContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let schema = input.schema();
        let exprs = |exprs: &[_]| parse_physical_exprs(exprs, context, &schema, converter);
        let sorts = |sorts: &[_]| parse_physical_sort_exprs(sorts, context, &schema, converter);
        let call = |call: Call| {
            let frame = WindowFrame::try_from(required(call.frame)?);
            Ok(WindowCall {
                name: call.name,
                function: match call.is_aggregate {
                    true => context.task_ctx().udaf(&call.function)?.into(),
                    false => context.task_ctx().udwf(&call.function)?.into(),
                },
                args: exprs(&call.args)?,
                frame: Arc::new(frame.map_err(|error| exec_datafusion_err!("{error}"))?),
                filter: exprs(&call.filter)?.pop(),
                ignore_nulls: call.ignore_nulls,
                distinct: call.distinct,
            })
        };
        let window_input = match self.order {
            None => WindowInput::Unordered,
            Some(order) => WindowInput::Ordered {
                prefix: sorts(&order.prefix)?,
                reading: value_of(&READINGS, order.reading)?,
                hold_order: order.hold_order,
            },
        };
        Ok(Arc::new(HorizonWindowExec::try_new(
            input,
            exprs(&self.partition_by)?,
            sorts(&self.order_by)?,
            self.calls.into_iter().map(call).collect::<Result<_>>()?,
            window_input,
        )?))
    }
}
