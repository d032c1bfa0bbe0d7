//! The wire form of our plan nodes.

mod join;
mod spec;
mod window;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, not_impl_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_horizon::{HorizonJoinExec, HorizonSieveExec, HorizonWindowExec, MemoryScan};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::{Message, Oneof};

use self::join::{Join, Sieve};
use self::window::Window;
use crate::plan::{Plan, source_of};

/// Encodes this extension's plan nodes for `datafusion-proto`. Functions travel by name, and only
/// the version that wrote a plan can read it.
#[derive(Debug, Clone, Copy)]
pub struct HorizonCodec;

#[derive(Message)]
struct Envelope {
    #[prost(oneof = "Node", tags = "1, 2, 3, 4")]
    node: Option<Node>,
}

#[derive(Oneof)]
enum Node {
    #[prost(message, boxed, tag = "1")]
    Join(Box<Join>),
    #[prost(message, tag = "2")]
    Sieve(Sieve),
    #[prost(message, tag = "3")]
    Window(Window),
    /// A [`MemoryScan`], as the stock scan of the same batches.
    #[prost(message, boxed, tag = "4")]
    Memory(Box<PhysicalPlanNode>),
}

impl PhysicalExtensionCodec for HorizonCodec {
    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = if let Some(join) = plan.downcast_ref::<HorizonJoinExec>() {
            Node::Join(Box::new(Join::new(join, converter)?))
        } else if let Some(sieve) = plan.downcast_ref::<HorizonSieveExec>() {
            Node::Sieve(Sieve::new(sieve)?)
        } else if let Some(window) = plan.downcast_ref::<HorizonWindowExec>() {
            Node::Window(Window::new(window, converter)?)
        } else if let Some(scan) = source_of::<MemoryScan>(&plan) {
            let stock = MemorySourceConfig::try_new(scan.partitions(), plan.schema(), None)?
                .try_with_sort_information(scan.orderings().to_vec())?;
            let stock: Plan = DataSourceExec::from_data_source(stock);
            Node::Memory(Box::new(converter.execution_plan_to_proto(&stock, self)?))
        } else {
            return not_impl_err!("{} cannot be sent to a worker", plan.name());
        };
        node.encode(buffer);
        Ok(())
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = PhysicalPlanDecodeContext::new(task, self);
        let envelope = Envelope::decode(buffer).ok();
        match required(envelope.and_then(|envelope| envelope.node))? {
            Node::Join(join) => join.into_plan(inputs, &context, converter),
            Node::Sieve(sieve) => sieve.into_plan(inputs),
            Node::Window(window) => {
                window.into_plan(Arc::clone(required(inputs.first())?), &context, converter)
            }
            Node::Memory(stock) => {
                let stock = converter.proto_to_execution_plan(&stock, &context)?;
                let rows = required(source_of::<MemorySourceConfig>(&stock))?;
                let (batches, orderings) = (rows.partitions(), rows.sort_information());
                let scan = MemoryScan::new(stock.schema(), batches.to_vec(), orderings.to_vec());
                Ok(DataSourceExec::from_data_source(scan))
            }
        }
    }
}

fn required<T>(part: Option<T>) -> Result<T> {
    part.ok_or_else(|| exec_datafusion_err!("the plan is damaged, or comes from another version"))
}

/// An enum travels as its place in a list of its values.
fn code_of<T: PartialEq + Debug>(values: &[T], value: &T) -> Result<u32> {
    match values.iter().position(|listed| listed == value) {
        Some(code) => Ok(code as u32),
        None => not_impl_err!("{value:?} cannot be sent to a worker"),
    }
}

fn value_of<T: Copy>(values: &[T], code: u32) -> Result<T> {
    required(values.get(code as usize).copied())
}
