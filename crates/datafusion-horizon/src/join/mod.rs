//! The physical join.

mod spec;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, not_impl_err};
use datafusion::physical_plan::{ExecutionPlan, empty::EmptyExec};

pub use spec::{JoinKey, JoinSpec, OutputColumn, RightSpec};

pub struct HorizonJoinExec;

impl HorizonJoinExec {
    pub fn try_new(
        _: Arc<dyn ExecutionPlan>,
        _: Vec<Arc<dyn ExecutionPlan>>,
        _: JoinSpec,
        _: SchemaRef,
        _: usize,
    ) -> Result<EmptyExec> {
        not_impl_err!("the join is planned, but has no operator to run it")
    }
}
