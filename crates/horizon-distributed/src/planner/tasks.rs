//! How many tasks each node may run as.
//!
//! The engine gives a node as many tasks as its inputs want, each with a fragment of the rows.
//! That is right only for a node that already works partition by partition.

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{Distribution, ExecutionPlanProperties, Partitioning};
use datafusion_distributed::{
    BroadcastExec, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DesiredTaskCountHandler,
};
use datafusion_horizon::{
    HorizonJoinExec, HorizonSieveExec, HorizonWindowExec, InputOrderExec, Reading, WindowInput,
};

use super::joins::is_shuffled;
use crate::plan::{Plan, source_of};

/// What the rewrite of one query learned about its leaves.
#[derive(Default)]
pub(super) struct TaskLimits {
    /// Leaves that must be read in input order.
    whole: Vec<Plan>,
    /// Leaves that every task of their stage reads in full.
    copied: Vec<Plan>,
}

impl TaskLimits {
    /// Keeps each leaf whose order shows in the output of `plan` in one task.
    pub fn keep_whole(&mut self, plan: &Plan) {
        let forgets_order =
            plan.is::<AggregateExec>() || plan.is::<HashJoinExec>() || plan.is::<HorizonJoinExec>();
        match &plan.children()[..] {
            [] => self.whole.push(Plan::clone(plan)),
            _ if forgets_order => {}
            inputs => inputs.iter().for_each(|input| self.keep_whole(input)),
        }
    }

    pub fn copy_to_every_task(&mut self, leaf: &Plan) {
        self.copied.push(Plan::clone(leaf));
    }
}

#[async_trait]
impl DesiredTaskCountHandler for TaskLimits {
    async fn handle(
        &self,
        event: DesiredTaskCountEvent<'_>,
    ) -> Option<Result<DesiredTaskCountEventResponse>> {
        let among = |leaves: &[Plan]| leaves.iter().any(|leaf| Plan::ptr_eq(leaf, event.plan));
        if among(&self.copied) {
            Some(Ok(DesiredTaskCountEventResponse::desired(1)))
        } else if among(&self.whole) || !can_split(event.plan) {
            Some(Ok(DesiredTaskCountEventResponse::maximum(1)))
        } else {
            None
        }
    }
}

/// Whether the answer of `plan` depends on the order of the rows of its input at `place`.
pub(super) fn reads_in_input_order(plan: &Plan, place: usize) -> bool {
    match plan.downcast_ref::<HorizonWindowExec>() {
        Some(window) => !is_partitioned(window),
        None => plan.is::<InputOrderExec>() || (plan.is::<HorizonJoinExec>() && place > 0),
    }
}

fn is_partitioned(window: &HorizonWindowExec) -> bool {
    matches!(
        window.window_input(),
        WindowInput::Ordered {
            reading: Reading::Partitioned,
            ..
        }
    )
}

/// Whether the engine puts a network boundary between `plan` and the nodes on one side of it.
pub(super) fn ends_stage(plan: &Plan) -> bool {
    plan.is::<CoalescePartitionsExec>()
        || plan.is::<SortPreservingMergeExec>()
        || (plan.is::<RepartitionExec>() && is_hashed(plan))
}

pub(super) fn can_split(plan: &Plan) -> bool {
    // With one partition, no parent applies the limit again.
    if plan.fetch().is_some() && plan.output_partitioning().partition_count() == 1 {
        return false;
    }
    if plan.is::<RepartitionExec>() {
        // A shuffle interleaves its producers, yet goes on advertising their order.
        return !is_hashed(plan) || plan.output_ordering().is_none();
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        // The engine itself broadcasts a collected side, or keeps the join in one task.
        return join.mode == PartitionMode::CollectLeft || has_its_distribution(plan);
    }
    if let Some(join) = plan.downcast_ref::<HorizonJoinExec>() {
        return is_shuffled(join);
    }
    if let Some(window) = plan.downcast_ref::<HorizonWindowExec>() {
        return is_partitioned(window) && has_its_distribution(plan);
    }
    if plan.is::<AggregateExec>() {
        return has_its_distribution(plan);
    }
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        return sort.preserve_partitioning();
    }
    if let Some(scan) = source_of::<FileScanConfig>(plan) {
        // Dealing out its files would break the partitioning that such a scan declares.
        return scan.output_partitioning.is_none();
    }
    plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<CrossJoinExec>()
        || plan.is::<NestedLoopJoinExec>()
        || plan.is::<BroadcastExec>()
        || plan.is::<UnionExec>()
        || plan.is::<HorizonSieveExec>()
        // The engine keeps this in one task itself, unless it gathers a broadcast.
        || plan.is::<CoalescePartitionsExec>()
}

fn is_hashed(plan: &Plan) -> bool {
    matches!(plan.output_partitioning(), Partitioning::Hash(..))
}

/// False where a need for all of a key's rows is met only by the input being one partition.
fn has_its_distribution(plan: &Plan) -> bool {
    let needs = plan.input_distribution_requirements().into_per_child();
    (needs.iter().zip(plan.children())).all(|(need, child)| match need {
        Distribution::UnspecifiedDistribution => true,
        Distribution::SinglePartition => false,
        _ => is_hashed(child) && child.output_partitioning().partition_count() > 1,
    })
}
