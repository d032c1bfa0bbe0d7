//! Whether a plan can be sent to workers unharmed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedCodec, DistributedLeafExec, NetworkBoundaryExt};
use datafusion_horizon::{HorizonOptions, MemoryScan};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use horizon_kernels::rows_size;

use crate::plan::{Plan, source_of};

/// Whether every stage but the coordinator's own can be encoded.
pub(super) fn can_ship(staged: &Plan, config: &SessionConfig) -> bool {
    match staged.is_network_boundary() {
        true => can_encode(staged, config),
        false => (staged.children().iter()).all(|input| can_ship(input, config)),
    }
}

pub(super) fn can_encode(plan: &Plan, config: &SessionConfig) -> bool {
    let most = HorizonOptions::of(config.options()).broadcast_bytes;
    let mut unharmed = true;
    let outline = Arc::clone(plan).transform_up(|node| {
        // The stock encoding of a window silently drops FILTER, IGNORE NULLS and reversal.
        unharmed &= !node.is::<WindowAggExec>() && !node.is::<BoundedWindowAggExec>();
        if let Some(leaf) = node.downcast_ref::<DistributedLeafExec>() {
            return Ok(Transformed::yes(Arc::clone(leaf.original())));
        }
        let stock = source_of::<MemorySourceConfig>(&node).map(MemorySourceConfig::partitions);
        let ours = source_of::<MemoryScan>(&node).map(MemoryScan::partitions);
        let Some(partitions) = stock.or(ours) else {
            return Ok(Transformed::no(node));
        };
        // A memory table travels inside the plan. Only its size is in question.
        unharmed &= partitions.iter().flatten().map(rows_size).sum::<usize>() <= most;
        let outline = EmptyExec::new(node.schema()).with_partitions(partitions.len());
        Ok(Transformed::yes(Arc::new(outline) as Plan))
    });
    let codec = DistributedCodec::new_combined_with_user(config);
    let encode = |outline: Transformed<Plan>| {
        physical_plan_to_bytes_with_extension_codec(outline.data, &codec)
    };
    outline.and_then(encode).is_ok() && unharmed
}
