//! One output partition of a fused aggregate, on DataFusion's own accumulators.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::common::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use horizon_kernels::{KeyEncoder, batch_as, cast_to, sort_by_time};

use super::groups::Groups;
use super::plan::{FusedAggregate, evaluate, sparse_batch};
use super::program::{Program, Selectors, branches};
use crate::join::OutputColumn;
use crate::join::job::Job;
use crate::join::memory::Lease;
use crate::join::probe::{Block, Probe};
use crate::join::stream::Execution;

/// With fewer offsets, work on each left row saves too little on each pair.
const MIN_OFFSETS_TO_HOIST: usize = 3;
/// Classes with fewer pairs than this on average cost more to set up than they save.
const MIN_CLASS_PAIRS: usize = 256;
/// Each step of an expression makes a column, and a block's columns should share the L2 cache.
const MAX_BLOCK_PAIRS: usize = 4096;
const PAIRS_PER_POLL: usize = 1 << 17;

enum State {
    /// Without group keys, which is several times faster than one group.
    Single(Box<dyn Accumulator>),
    Grouped(Box<dyn GroupsAccumulator>),
}

impl State {
    fn new(aggregate: &Arc<AggregateFunctionExpr>, grouped: bool) -> Result<Self> {
        if !grouped {
            return Ok(Self::Single(aggregate.create_accumulator()?));
        }
        if aggregate.groups_accumulator_supported() {
            return Ok(Self::Grouped(aggregate.create_groups_accumulator()?));
        }
        let aggregate = Arc::clone(aggregate);
        Ok(Self::Grouped(Box::new(GroupsAccumulatorAdapter::new(
            move || aggregate.create_accumulator(),
        ))))
    }

    fn size(&self) -> usize {
        match self {
            Self::Single(accumulator) => accumulator.size(),
            Self::Grouped(accumulator) => accumulator.size(),
        }
    }

    fn into_columns(self) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Single(mut accumulator) => accumulator
                .state()?
                .iter()
                .map(|value| value.to_array())
                .collect(),
            Self::Grouped(mut accumulator) => accumulator.state(EmitTo::All),
        }
    }
}

/// Left rows that share a program, and the values of its hoisted expressions.
type Class = (Range<usize>, Arc<Program>, Vec<ArrayRef>);

pub(in crate::join) struct PartialAggregate {
    job: Arc<Job>,
    plan: Arc<FusedAggregate>,
    /// By the branches of their class; the plain program is under `None`.
    programs: HashMap<Option<Vec<u32>>, Arc<Program>>,
    /// Found for the first morsel.
    selectors: Option<Arc<Selectors>>,
    groups: Groups,
    /// Empty until the first pair since the last flush.
    states: Vec<State>,
    has_pairs: bool,
    pair_groups: Vec<usize>,
    lease: Lease,
    timer: Time,
}

impl PartialAggregate {
    pub fn new(job: Arc<Job>, plan: Arc<FusedAggregate>, timer: Time) -> Self {
        let (programs, groups, states, pair_groups) = Default::default();
        Self {
            lease: job.budget.lease(),
            job,
            plan,
            programs,
            selectors: None,
            groups,
            states,
            has_pairs: false,
            pair_groups,
            timer,
        }
    }

    pub fn into_stream(self, execution: Execution) -> BoxStream<'static, Result<RecordBatch>> {
        let flushes = stream::try_unfold(Some((self, execution)), |state| async move {
            let Some((mut this, execution)) = state else {
                return Ok(None);
            };
            while let Some(probe) = execution.next().await? {
                this.add(probe).await?;
                if this.is_full() {
                    return Result::<_>::Ok(Some((this.flush()?, Some((this, execution)))));
                }
            }
            Ok(Some((this.flush()?, None)))
        });
        flushes
            .map_ok(|batches| stream::iter(batches).map(Ok))
            .try_flatten()
            .boxed()
    }

    fn is_full(&mut self) -> bool {
        let size = self.groups.size() + self.states.iter().map(State::size).sum::<usize>();
        size > self.job.budget.step_bytes() / self.job.threads()
            || self.lease.try_resize(size).is_err()
    }

    async fn add(&mut self, mut probe: Probe) -> Result<()> {
        let timer = self.timer.clone();
        let mut timing = timer.timer();
        let classes = match self.classify(&mut probe) {
            Ok(Some(classes)) => classes,
            // An error here may come from a row that a guard protects. If not, it comes again.
            Ok(None) | Err(_) => vec![(
                probe.whole().rows,
                self.program(None, &Selectors::default())?,
                Vec::new(),
            )],
        };
        let left = self.left_columns(&probe)?;
        let keys = evaluate(&self.plan.left_keys, &left)?;
        let left_groups = self
            .groups
            .of_left(keys, left.num_rows(), &self.plan.offset_groups)?;
        let (batch_size, mut since_yield) = (self.job.context.session_config().batch_size(), 0);
        for (rows, program, hoisted) in classes {
            let (first, whole) = (
                rows.start,
                Block {
                    rows,
                    ..probe.whole()
                },
            );
            for block in whole.tiles(batch_size.min(MAX_BLOCK_PAIRS)) {
                let hoisted: Vec<_> = hoisted
                    .iter()
                    .map(|values| values.slice(block.rows.start - first, block.rows.len()))
                    .collect();
                let (masks, inputs) =
                    program.run(&self.plan, &hoisted, probe.pairs(&block), block.len())?;
                if !self.plan.keys.is_empty() {
                    self.groups.of_pairs(
                        &left_groups,
                        &self.plan.offset_groups,
                        &block,
                        &masks,
                        &mut self.pair_groups,
                    );
                }
                if masks.iter().all(|mask| mask.true_count() > 0) {
                    self.accumulate(&inputs)?;
                }
                since_yield += block.len();
                if since_yield >= PAIRS_PER_POLL {
                    since_yield = 0;
                    timing.stop();
                    tokio::task::yield_now().await;
                    timing.restart();
                }
            }
        }
        tokio::task::consume_budget().await;
        Ok(())
    }

    /// The morsel's left rows, laid out as pairs are.
    fn left_columns(&self, probe: &Probe) -> Result<RecordBatch> {
        let columns = self
            .plan
            .outputs
            .iter()
            .zip(self.plan.pair_schema.fields())
            .map(|(output, field)| match *output {
                OutputColumn::Left(column) => Ok(Some(cast_to(
                    probe.left().column(column),
                    field.data_type(),
                )?)),
                _ => Ok(None),
            });
        sparse_batch(&self.plan.pair_schema, columns, probe.left().num_rows())
    }

    /// Sorts the morsel's rows by class, and within it by key so that lookups stay in cache.
    fn classify(&mut self, probe: &mut Probe) -> Result<Option<Vec<Class>>> {
        let whole = probe.whole();
        if whole.offsets.len() < MIN_OFFSETS_TO_HOIST {
            return Ok(None);
        }
        let selectors = Arc::clone(match &mut self.selectors {
            Some(selectors) => selectors,
            none => none.insert(Arc::new(Selectors::of(&self.plan)?)),
        });
        let selected = evaluate(&selectors.exprs, &self.left_columns(probe)?)?;
        let types: Vec<_> = selected
            .iter()
            .map(|branches| branches.data_type().clone())
            .collect();
        let (mut encoder, mut classes) = (KeyEncoder::new(&types)?, Vec::new());
        encoder.intern(&selected, whole.rows.len(), &mut classes)?;
        if encoder.len() > 1 && encoder.len() * MIN_CLASS_PAIRS > whole.len() {
            return Ok(None);
        }
        // Ids beyond this many bits are too many to share a cache.
        const KEY_BITS: u32 = 16;
        let places = classes
            .iter()
            .zip(probe.key_ids())
            .map(|(&class, &key)| i64::from(class) << KEY_BITS | i64::from(key % (1 << KEY_BITS)));
        let mut order: Vec<(i64, u32)> = places.zip(0..).collect();
        sort_by_time(&mut order);
        probe.reorder(&UInt32Array::from_iter_values(
            order.iter().map(|&(_, row)| row),
        ))?;

        let (left, mut start) = (self.left_columns(probe)?, 0);
        let classes = order
            .chunk_by(|a, b| a.0 >> KEY_BITS == b.0 >> KEY_BITS)
            .map(|class| {
                let program =
                    self.program(Some(branches(&selected, class[0].1 as usize)), &selectors)?;
                let hoisted = evaluate(&program.hoisted, &left.slice(start, class.len()))?;
                start += class.len();
                Ok((start - class.len()..start, program, hoisted))
            });
        classes.collect::<Result<_>>().map(Some)
    }

    fn program(&mut self, class: Option<Vec<u32>>, selectors: &Selectors) -> Result<Arc<Program>> {
        if let Some(program) = self.programs.get(&class) {
            return Ok(Arc::clone(program));
        }
        let program = Arc::new(match &class {
            Some(branches) => Program::for_class(&self.plan, selectors, branches)?,
            None => Program::plain(&self.plan)?,
        });
        self.programs.insert(class, Arc::clone(&program));
        Ok(program)
    }

    fn accumulate(&mut self, mut inputs: &[ArrayRef]) -> Result<()> {
        if !std::mem::replace(&mut self.has_pairs, true) {
            let states = self
                .plan
                .aggregates
                .iter()
                .map(|(aggregate, _)| State::new(aggregate, !self.plan.keys.is_empty()));
            self.states = states.collect::<Result<_>>()?;
        }
        for (state, (aggregate, filtered)) in self.states.iter_mut().zip(&self.plan.aggregates) {
            let (arguments, rest) = inputs.split_at(aggregate.expressions().len());
            let (filter, rest) = rest.split_at(usize::from(*filtered));
            inputs = rest;
            match state {
                State::Single(accumulator) => accumulator.update_batch(arguments)?,
                State::Grouped(accumulator) => {
                    let filter = filter.first().map(|filter| filter.as_boolean());
                    accumulator.update_batch(
                        arguments,
                        &self.pair_groups,
                        filter,
                        self.groups.len(),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Emits every group's state and starts afresh. The final aggregate merges repeated groups.
    fn flush(&mut self) -> Result<Vec<RecordBatch>> {
        let _timing = self.timer.timer();
        let groups = std::mem::take(&mut self.groups);
        if !std::mem::take(&mut self.has_pairs) {
            return Ok(Vec::new());
        }
        let rows = groups.len().max(1);
        let mut columns = groups.into_keys(&self.plan.keys, &self.plan.offset_groups)?;
        for state in std::mem::take(&mut self.states) {
            columns.extend(state.into_columns()?);
        }
        self.lease.try_resize(0)?;
        let batch = batch_as(&self.plan.plan().schema(), &columns, rows)?;
        let batch_size = self.job.context.session_config().batch_size();
        Ok((0..rows)
            .step_by(batch_size)
            .map(|start| batch.slice(start, batch_size.min(rows - start)))
            .collect())
    }
}
