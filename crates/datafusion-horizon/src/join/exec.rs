//! The plan node of `HORIZON JOIN` and `ASOF JOIN`.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionMapping;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr,
};
use datafusion::physical_plan::distribution_requirements::InputDistributionRequirements;
use datafusion::physical_plan::execution_plan::{EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};

use super::fuse::FusedAggregate;
use super::job::Job;
use super::live::{check_can_emit, declared_order, is_live};
use super::spec::{JoinSpec, OutputColumn};
use super::stream::Executions;
use super::{HorizonSieveExec, SharedInput, describe};
use crate::scan::prepare_scans;

type Plan = Arc<dyn ExecutionPlan>;

/// Matches each left row, at each offset, with the prevailing row of each right input.
///
/// It takes its inputs in any order and partitioning, and reads file scans and memory tables
/// itself, in parallel. Over a bounded left its output has no order, since spilling could not
/// keep one. Over an unbounded left it has one partition, in the left's order.
#[derive(Debug, Clone)]
pub struct HorizonJoinExec {
    /// The left, and then the rights.
    inputs: Vec<Plan>,
    spec: Arc<JoinSpec>,
    pair_schema: SchemaRef,
    partitions: usize,
    /// The time order that each unbounded input declared when the join was planned.
    orders: Vec<Option<LexOrdering>>,
    /// For each right that other joins read too.
    shared: Vec<Option<Arc<SharedInput>>>,
    aggregate: Option<Arc<FusedAggregate>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    executions: Arc<Executions>,
}

impl HorizonJoinExec {
    /// A join whose pairs have `schema`, in `partitions` partitions.
    pub fn try_new(
        left: Plan,
        rights: Vec<Plan>,
        spec: JoinSpec,
        schema: SchemaRef,
        partitions: usize,
    ) -> Result<Self> {
        spec.check(
            &left.schema(),
            &rights
                .iter()
                .map(|right| right.schema())
                .collect::<Vec<_>>(),
            &schema,
        )?;
        check_can_emit(&left, &rights, &spec)?;
        let inputs = std::iter::once(left).chain(rights).map(prepare_scans);
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let times =
            std::iter::once(spec.left_time).chain(spec.rights.iter().map(|right| right.time));
        let orders = inputs
            .iter()
            .zip(times)
            .map(|(input, time)| LexOrdering::new(declared_order(input, time)));
        Ok(Self {
            orders: orders.collect(),
            properties: properties(&inputs[0], &spec, &schema, partitions)?,
            inputs,
            shared: vec![None; spec.rights.len()],
            spec: Arc::new(spec),
            pair_schema: schema,
            partitions,
            aggregate: None,
            metrics: ExecutionPlanMetricsSet::new(),
            executions: Arc::default(),
        })
    }

    pub(crate) fn with_shared_rights(self, shared: Vec<Option<Arc<SharedInput>>>) -> Self {
        Self { shared, ..self }
    }

    /// The left input.
    pub fn left(&self) -> &Plan {
        &self.inputs[0]
    }

    /// The right inputs.
    pub fn rights(&self) -> &[Plan] {
        &self.inputs[1..]
    }

    /// What the join computes.
    pub fn spec(&self) -> &JoinSpec {
        &self.spec
    }

    /// The schema of the pairs, which is the node's own unless it has an aggregate.
    pub fn pair_schema(&self) -> &SchemaRef {
        &self.pair_schema
    }

    /// The partition count that it was built with.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// The partial aggregate that it computes, over an empty stand-in for the pairs.
    pub fn aggregate(&self) -> Option<&Plan> {
        self.aggregate.as_ref().map(|aggregate| aggregate.plan())
    }

    /// This join emitting the states of `partial` in place of its pairs, or `None` if it cannot.
    /// `partial` is a partial `AggregateExec` over filters and projections of the pairs.
    pub fn with_aggregate(&self, partial: &Plan) -> Result<Option<Self>> {
        if is_live(self.left()) || self.aggregate.is_some() {
            return Ok(None);
        }
        let Some(aggregate) = FusedAggregate::try_new(partial, self)? else {
            return Ok(None);
        };
        let partitioning = self.properties.output_partitioning().clone();
        let properties = partial
            .properties()
            .as_ref()
            .clone()
            .with_partitioning(partitioning);
        Ok(Some(Self {
            aggregate: Some(Arc::new(aggregate)),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            ..self.with_inputs(self.inputs.clone())?
        }))
    }

    /// This join reading right `table` from `survivors`: the rows of one or more
    /// [`HorizonSieveExec`]s, in any order. Their ordinals settle ties.
    pub fn with_survivors(&self, table: usize, survivors: Plan) -> Result<Self> {
        let mut spec = self.spec().clone();
        let columns = survivors.schema().fields().len();
        let ordinals = columns - HorizonSieveExec::ORDINAL_COLUMNS..columns;
        spec.rights[table]
            .tiebreak
            .extend(ordinals.map(|column| (column, SortOptions::default())));
        let mut inputs = self.inputs.clone();
        inputs[table + 1] = survivors;
        let mut shared = self.shared.clone();
        shared[table] = None;
        Ok(Self {
            shared,
            spec: Arc::new(spec),
            ..self.with_inputs(inputs)?
        })
    }

    fn with_inputs(&self, inputs: Vec<Plan>) -> Result<Self> {
        let properties = match self.aggregate {
            Some(_) => Arc::clone(&self.properties),
            None => properties(&inputs[0], &self.spec, &self.pair_schema, self.partitions)?,
        };
        let (metrics, executions) = (ExecutionPlanMetricsSet::new(), Arc::default());
        Ok(Self {
            inputs,
            properties,
            metrics,
            executions,
            ..self.clone()
        })
    }
}

fn properties(
    left: &Plan,
    spec: &JoinSpec,
    schema: &SchemaRef,
    partitions: usize,
) -> Result<Arc<PlanProperties>> {
    let (mut equivalences, mut partitions) = (
        EquivalenceProperties::new(Arc::clone(schema)),
        partitions.max(1),
    );
    if is_live(left) {
        let left_schema = left.schema();
        let passed = spec.output.iter().zip(schema.fields()).map(
            |(output, field)| -> (Arc<dyn PhysicalExpr>, _) {
                let source: Arc<dyn PhysicalExpr> = match *output {
                    OutputColumn::Left(column) => {
                        Arc::new(Column::new(left_schema.field(column).name(), column))
                    }
                    _ => Arc::new(datafusion::physical_expr::expressions::NoOp::new()),
                };
                (source, field.name().clone())
            },
        );
        let mapping = ProjectionMapping::try_new(passed, &left_schema)?;
        let orderings = left
            .equivalence_properties()
            .project(&mapping, Arc::clone(schema));
        equivalences.add_orderings(orderings.oeq_class().iter().cloned());
        partitions = 1;
    }
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        equivalences,
        partitioning,
        EmissionType::Incremental,
        left.boundedness(),
    );
    Ok(Arc::new(
        properties.with_scheduling_type(SchedulingType::Cooperative),
    ))
}

impl DisplayAs for HorizonJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = describe::join(&self.spec, self.left(), self.rights());
        parts.extend(
            self.shared
                .iter()
                .flatten()
                .map(|_| "right=shared".to_owned()),
        );
        parts.extend(
            self.aggregate
                .as_ref()
                .map(|aggregate| aggregate.to_string()),
        );
        describe::write(f, format, self.name(), &parts)
    }
}

impl ExecutionPlan for HorizonJoinExec {
    fn name(&self) -> &str {
        "HorizonJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let mut distributions = vec![Distribution::UnspecifiedDistribution; self.inputs.len()];
        if is_live(self.left()) {
            distributions[0] = Distribution::SinglePartition;
        }
        InputDistributionRequirements::new(distributions)
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.orders
            .iter()
            .map(|order| order.clone().map(OrderingRequirements::from))
            .collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(self.with_inputs(children)?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let new_job = || {
            let mut job = Job::new(
                Arc::clone(&self.spec),
                self.left(),
                self.rights(),
                context,
                &self.metrics,
            );
            for (right, shared) in job.rights.iter_mut().zip(&self.shared) {
                right.recording = shared.as_ref().map(|shared| shared.recording());
            }
            job
        };
        let execution = self.executions.join(partition, new_job);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        Ok(execution.into_stream(self.schema(), self.aggregate.clone(), metrics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        let rights = self.rights().iter().map(|_| ChildStats::Skip);
        std::iter::once(ChildStats::At(None))
            .chain(rights)
            .collect()
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if self.aggregate.is_none() && args.partition().is_none() {
            statistics.num_rows = inputs[0]
                .num_rows
                .multiply(&Precision::Inexact(self.spec.offsets.len()));
        }
        Ok(Arc::new(statistics))
    }
}
