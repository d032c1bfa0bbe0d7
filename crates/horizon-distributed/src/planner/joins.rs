//! Rewrites each join of large files into a form that the engine can spread over workers.
//!
//! ```text
//! sieve                                 shuffle
//!
//! HorizonJoinExec        one task       HorizonJoinExec             many tasks
//!   held left                             RepartitionExec(keys)
//!   CoalescePartitionsExec                  left                    many tasks
//!     HorizonSieveExec   many tasks       RepartitionExec(keys)
//!       held left                           HorizonSieveExec(all)   many tasks
//!       right                                 right
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::DistributedConfig;
use datafusion_horizon::{HorizonJoinExec, HorizonSieveExec};

use super::held::{Held, hold};
use super::shipping::can_encode;
use super::tasks::{TaskLimits, can_split, ends_stage, reads_in_input_order};
use crate::plan::{Plan, estimated_rows, file_bytes};

pub(super) struct Splitter<'a> {
    pub state: &'a SessionState,
    pub limits: TaskLimits,
    /// Each left that has been evaluated, and the scan of its rows.
    pub evaluated: Vec<(Plan, Plan)>,
}

/// A key that every right is matched on: its type for hashing, and its column in each input.
struct SharedKey {
    data_type: DataType,
    columns: Vec<usize>,
}

impl Splitter<'_> {
    /// Rewrites the joins in `plan`. `alone` says that its parent's stage is a single task.
    pub async fn split(&mut self, plan: Plan, alone: bool) -> Result<Plan> {
        if let Some(join) = plan.downcast_ref::<HorizonJoinExec>()
            && let Some(split) = self.split_join(join, alone).await?
        {
            return Ok(split);
        }
        let alone = !ends_stage(&plan) && (alone || !can_split(&plan));
        let mut inputs = Vec::new();
        for (place, input) in plan.children().into_iter().enumerate() {
            let input = Box::pin(self.split(Arc::clone(input), alone)).await?;
            if reads_in_input_order(&plan, place) {
                self.limits.keep_whole(&input);
            }
            inputs.push(input);
        }
        replace_children_if_necessary(plan, inputs)
    }

    async fn split_join(&mut self, join: &HorizonJoinExec, alone: bool) -> Result<Option<Plan>> {
        let tables = 0..join.rights().len();
        let numbered: Vec<_> = tables.clone().map(|t| self.numbered(join, t)).collect();
        let large = tables.filter(|&t| numbered[t].is_some() && self.is_large(&join.rights()[t]));
        let large: Vec<_> = large.collect();
        if large.is_empty() {
            return Ok(None);
        }

        let held = hold(join.left(), self.state).await?;
        if let Some(held) = &held {
            self.evaluated
                .push((Arc::clone(join.left()), Arc::clone(&held.scan)));
        }
        let keys = shared_keys(join);
        let shuffled = numbered.into_iter().collect::<Option<Vec<_>>>();
        let (left, rights) = match (held, shuffled.filter(|_| !keys.is_empty())) {
            (Some(held), Some(rights)) if !sieve_pays(join, &held) => (held.scan, rights),
            (Some(held), _) => return self.sieve(join, held, &large).await.map(Some),
            (None, Some(rights)) if can_encode(join.left(), self.state.config()) => {
                let left = Box::pin(self.split(Arc::clone(join.left()), false)).await?;
                (left, rights)
            }
            (None, _) => return Ok(None),
        };
        let plan = shuffle(join, left, rights, &keys)?;
        // Without a boundary here, the whole join would shrink to its parent's one task.
        Ok(Some(match alone || join.partitions() == 1 {
            true => Arc::new(CoalescePartitionsExec::new(plan)),
            false => plan,
        }))
    }

    /// A right with its ordinals, if it is one file scan that workers can share.
    fn numbered(&self, join: &HorizonJoinExec, table: usize) -> Option<Plan> {
        let right = &join.rights()[table];
        let whole = spine(right).all(|node| can_split(node) && !ends_stage(node));
        let sieve = HorizonSieveExec::for_join(join, table, None)
            .filter(|_| whole && can_encode(right, self.state.config()));
        Some(Arc::new(sieve?))
    }

    /// Whether the engine would give the scan more than one task.
    fn is_large(&self, right: &Plan) -> bool {
        let config = self.state.config();
        let bytes = spine(right).find_map(file_bytes).unwrap_or(0);
        DistributedConfig::from_session_config(config).is_ok_and(|engine| {
            bytes.div_ceil(config.target_partitions()) > engine.file_scan_config_bytes_per_partition
        })
    }

    async fn sieve(&mut self, join: &HorizonJoinExec, held: Held, large: &[usize]) -> Result<Plan> {
        self.limits.copy_to_every_task(&held.scan);
        let mut gathering = join.clone();
        let mut inputs = vec![Arc::clone(&held.scan)];
        for (table, right) in join.rights().iter().enumerate() {
            let sieve = HorizonSieveExec::for_join(join, table, Some(Arc::clone(&held.scan)));
            if let Some(sieve) = sieve.filter(|_| large.contains(&table) && held.rows > 0) {
                let survivors: Plan = Arc::new(CoalescePartitionsExec::new(Arc::new(sieve)));
                gathering = gathering.with_survivors(table, Arc::clone(&survivors))?;
                inputs.push(survivors);
            } else {
                let right = Box::pin(self.split(Arc::clone(right), true)).await?;
                self.limits.keep_whole(&right);
                inputs.push(right);
            }
        }
        replace_children_if_necessary(Arc::new(gathering), inputs)
    }
}

/// A node, its first input, and so on down.
fn spine(plan: &Plan) -> impl Iterator<Item = &Plan> {
    std::iter::successors(Some(plan), |node| node.children().first().copied())
}

/// With as many lookups as right rows most rows survive, and one task would do all the rest.
fn sieve_pays(join: &HorizonJoinExec, held: &Held) -> bool {
    let lookups = held.rows.saturating_mul(join.spec().offsets.len());
    let rows = join.rights().iter().map(estimated_rows);
    lookups == 0 || rows.flatten().max().is_none_or(|rows| lookups < rows)
}

fn shared_keys(join: &HorizonJoinExec) -> Vec<SharedKey> {
    let (rights, schema) = (&join.spec().rights, join.left().schema());
    let shared = rights[0].keys.iter().filter_map(|key| {
        let columns = rights.iter().map(|right| {
            let same = right.keys.iter().find(|other| other.left == key.left);
            same.map(|other| other.right)
        });
        Some(SharedKey {
            data_type: hashed_type(schema.field(key.left).data_type())?,
            columns: [Some(key.left)]
                .into_iter()
                .chain(columns)
                .collect::<Option<_>>()?,
        })
    });
    shared.collect()
}

/// The type in which equal keys of both sides hash alike, if there is one.
fn hashed_type(key: &DataType) -> Option<DataType> {
    match key {
        DataType::Dictionary(_, values) => hashed_type(values),
        _ if key.is_string() => Some(DataType::Utf8View),
        // Equal floats may differ in their bits.
        _ if key.is_floating() || key.is_nested() => None,
        _ => Some(key.clone()),
    }
}

fn shuffle(
    join: &HorizonJoinExec,
    left: Plan,
    rights: Vec<Plan>,
    keys: &[SharedKey],
) -> Result<Plan> {
    let mut shuffled = join.clone();
    let mut inputs = Vec::new();
    for (place, input) in [left].into_iter().chain(rights).enumerate() {
        let schema = input.schema();
        let hashed = keys.iter().map(|key| {
            let column = Column::new(schema.field(key.columns[place]).name(), key.columns[place]);
            cast(Arc::new(column), &schema, key.data_type.clone())
        });
        // A task's join reads all of its partitions, so one for each task is enough.
        let by_key = Partitioning::Hash(hashed.collect::<Result<_>>()?, 1);
        let input: Plan = Arc::new(RepartitionExec::try_new(input, by_key)?);
        if let Some(table) = place.checked_sub(1) {
            shuffled = shuffled.with_survivors(table, Arc::clone(&input))?;
        }
        inputs.push(input);
    }
    replace_children_if_necessary(Arc::new(shuffled), inputs)
}

/// Whether this is a join that [`shuffle`] made. Nothing else repartitions a sieve.
pub(super) fn is_shuffled(join: &HorizonJoinExec) -> bool {
    join.rights().iter().all(|right| {
        let repartition = right.downcast_ref::<RepartitionExec>();
        repartition.is_some_and(|node| node.input().is::<HorizonSieveExec>())
    })
}
