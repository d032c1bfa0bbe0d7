//! A partial aggregate computed inside the join, where each group key depends on the left alone
//! or the offset alone. A pair's group is then arithmetic, and no pair is hashed.

mod aggregate;
mod groups;
mod plan;
mod program;
mod rule;

pub(super) use aggregate::PartialAggregate;
pub(super) use plan::FusedAggregate;
pub(crate) use rule::FuseAggregate;
