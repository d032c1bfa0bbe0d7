//! The wire forms of [`HorizonJoinExec`] and [`HorizonSieveExec`].

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion_horizon::{HorizonJoinExec, HorizonSieveExec};
use datafusion_proto::physical_plan::{PhysicalPlanDecodeContext, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{self, PhysicalPlanNode};
use prost::Message;

use super::spec::Spec;
use super::{HorizonCodec, required};
use crate::plan::Plan;

#[derive(Message)]
pub(super) struct Join {
    #[prost(message, optional, tag = "1")]
    spec: Option<Spec>,
    #[prost(message, optional, tag = "2")]
    pair_schema: Option<protobuf::Schema>,
    #[prost(uint64, tag = "3")]
    partitions: u64,
    #[prost(message, optional, tag = "4")]
    aggregate: Option<PhysicalPlanNode>,
}

impl Join {
    pub fn new(
        node: &HorizonJoinExec,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Self> {
        let encode = |plan| converter.execution_plan_to_proto(plan, &HorizonCodec);
        Ok(Self {
            spec: Some(Spec::new(node.spec())?),
            pair_schema: Some(node.pair_schema().as_ref().try_into()?),
            partitions: node.partitions() as u64,
            aggregate: node.aggregate().map(encode).transpose()?,
        })
    }

    pub fn into_plan(
        self,
        inputs: &[Plan],
        context: &PhysicalPlanDecodeContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let (left, rights) = required(inputs.split_first())?;
        let mut join = HorizonJoinExec::try_new(
            Arc::clone(left),
            rights.to_vec(),
            required(self.spec)?.into_spec()?,
            Arc::new(Schema::try_from(&required(self.pair_schema)?)?),
            self.partitions as usize,
        )?;
        if let Some(aggregate) = &self.aggregate {
            let aggregate = converter.proto_to_execution_plan(aggregate, context)?;
            join = required(join.with_aggregate(&aggregate)?)?;
        }
        Ok(Arc::new(join))
    }
}

#[derive(Message)]
pub(super) struct Sieve {
    #[prost(message, optional, tag = "1")]
    spec: Option<Spec>,
    #[prost(string, repeated, tag = "2")]
    files: Vec<String>,
}

impl Sieve {
    pub fn new(node: &HorizonSieveExec) -> Result<Self> {
        Ok(Self {
            spec: Some(Spec::new(node.spec())?),
            files: node.files().to_vec(),
        })
    }

    pub fn into_plan(self, inputs: &[Plan]) -> Result<Plan> {
        let (right, left) = required(inputs.split_last())?;
        let (left, spec) = (left.first().cloned(), required(self.spec)?.into_spec()?);
        let sieve = HorizonSieveExec::new(left, Arc::clone(right), spec, self.files);
        Ok(Arc::new(sieve))
    }
}
