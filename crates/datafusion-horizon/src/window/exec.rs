//! The plan node.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, Statistics, not_impl_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, Partitioning,
    PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, InputOrderMode, PlanProperties, StatisticsArgs,
    apply_expression_roots,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::call::WindowCall;
use super::input::{Reading, WindowInput, read_all};
use super::keyer::{Keyer, Keys};
use super::program::Program;
use super::run::{Flow, Metrics, Run};
use super::{collect, pipeline};

/// Evaluates window functions whose frames end before `UNBOUNDED FOLLOWING`, without bringing a
/// key's rows together first.
///
/// Unless its input is [partitioned](Reading::Partitioned) it has one output partition, and shares
/// the keys among threads itself. Each key's rows leave in window order, ties in input order.
#[derive(Clone, Debug)]
pub struct HorizonWindowExec {
    input: Arc<dyn ExecutionPlan>,
    partition_by: Vec<Arc<dyn PhysicalExpr>>,
    order_by: Vec<PhysicalSortExpr>,
    calls: Vec<WindowCall>,
    window_input: WindowInput,
    program: Arc<Program>,
    /// The order that each input partition must have.
    ordering: Option<LexOrdering>,
    /// Whether all rows, and not just each key's, come in `ORDER BY` order.
    watermark: bool,
    /// Whether rows leave in the order they came.
    in_order: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl HorizonWindowExec {
    /// An operator that appends a column for each of `calls`.
    pub fn try_new(
        input: Arc<dyn ExecutionPlan>,
        partition_by: Vec<Arc<dyn PhysicalExpr>>,
        order_by: Vec<PhysicalSortExpr>,
        calls: Vec<WindowCall>,
        window_input: WindowInput,
    ) -> Result<Self> {
        let stock = calls
            .iter()
            .map(|call| call.to_stock(&partition_by, &order_by, &input.schema()));
        let stock = stock.collect::<Result<Vec<_>>>()?;
        if stock.is_empty() || !stock.iter().all(|expr| expr.uses_bounded_memory()) {
            return not_impl_err!(
                "HorizonWindowExec needs at least one function, and none that reads its whole partition"
            );
        }
        let (prefix, reading, hold_order) = match &window_input {
            WindowInput::Ordered {
                prefix,
                reading,
                hold_order,
            } => (&prefix[..], Some(*reading), *hold_order),
            WindowInput::Unordered if input.boundedness().is_unbounded() => {
                return plan_err!(
                    "a window over an unbounded input needs that input to declare the window's order"
                );
            }
            WindowInput::Unordered => (&[][..], None, false),
        };
        let program = Program::new(
            &input.schema(),
            &partition_by,
            prefix,
            &order_by,
            calls.iter().zip(&stock),
        )?;

        let ordering =
            reading.and_then(|_| LexOrdering::new(prefix.iter().chain(&order_by).cloned()));
        let watermark = match reading {
            None => false,
            Some(Reading::Merged) if !prefix.is_empty() => false,
            Some(_) => {
                prefix.is_empty()
                    || input
                        .equivalence_properties()
                        .ordering_satisfy(order_by.clone())?
            }
        };
        let partitioned = reading == Some(Reading::Partitioned);
        let keys_end = prefix.len() == partition_by.len();
        let in_order = reading.is_some()
            && (hold_order || partitioned || keys_end || !program.waits_for_own_key(watermark));

        let stock =
            BoundedWindowAggExec::try_new(stock, Arc::clone(&input), InputOrderMode::Linear, true)?;
        let properties = if partitioned {
            stock.properties().as_ref().clone()
        } else {
            let mut equivalences = input.equivalence_properties().clone();
            equivalences.clear_orderings();
            equivalences.clear_per_partition_constants();
            equivalences.add_orderings(ordering.clone().filter(|_| in_order));
            let emission = if reading.is_some() {
                input.pipeline_behavior()
            } else {
                EmissionType::Final
            };
            let equivalences = EquivalenceProperties::new(stock.schema()).extend(equivalences)?;
            PlanProperties::new(
                equivalences,
                Partitioning::UnknownPartitioning(1),
                emission,
                input.boundedness(),
            )
        };
        Ok(Self {
            input,
            partition_by,
            order_by,
            calls,
            window_input,
            program: Arc::new(program),
            ordering,
            watermark,
            in_order,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// The input.
    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        &self.input
    }

    /// The `PARTITION BY` keys.
    pub fn partition_by(&self) -> &[Arc<dyn PhysicalExpr>] {
        &self.partition_by
    }

    /// The `ORDER BY` keys.
    pub fn order_by(&self) -> &[PhysicalSortExpr] {
        &self.order_by
    }

    /// The functions.
    pub fn calls(&self) -> &[WindowCall] {
        &self.calls
    }

    /// What it takes for granted of its input.
    pub fn window_input(&self) -> &WindowInput {
        &self.window_input
    }

    fn reading(&self) -> Option<Reading> {
        match self.window_input {
            WindowInput::Ordered { reading, .. } => Some(reading),
            WindowInput::Unordered => None,
        }
    }

    async fn start(self, partition: usize, run: Arc<Run>) -> Result<Flow<RecordBatch>> {
        let input = match self.reading() {
            Some(Reading::Partitioned) => {
                self.input.execute(partition, Arc::clone(&run.context))?
            }
            reading => read_all(&self.input, reading, self.ordering.as_ref(), &run.context).await?,
        };
        let prepared = pipeline::prepare(&run, input);
        let keyed = if self.reading().is_some() {
            let keys = Keys::Columns {
                columns: self.program.keys.clone(),
                prefix: self.program.prefix.clone(),
            };
            Keyer::new(&run, &self.program.prepared, keys, self.watermark)?.apply(prepared)
        } else {
            collect::in_key_order(Arc::clone(&run), prepared).await?
        };
        pipeline::evaluate(&run, keyed, self.schema(), self.in_order)
    }
}

impl DisplayAs for HorizonWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = self.calls.iter().map(|call| call.name.as_str()).collect();
        let mode = match &self.window_input {
            WindowInput::Unordered => "Checked".to_owned(),
            WindowInput::Ordered {
                prefix, reading, ..
            } => match prefix.len() {
                sorted if sorted == self.partition_by.len() => format!("Sorted, input={reading:?}"),
                0 => format!("Linear, input={reading:?}"),
                _ => format!("PartiallySorted, input={reading:?}"),
            },
        };
        let (names, native) = (names.join(", "), self.program.native_calls());
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "select_list={names}\nmode={mode}"),
            _ => write!(
                f,
                "HorizonWindowExec: mode={mode}, native={native}/{}, wdw=[{names}]",
                self.calls.len()
            ),
        }
    }
}

impl ExecutionPlan for HorizonWindowExec {
    fn name(&self) -> &str {
        "HorizonWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.reading() {
            Some(Reading::Partitioned) if self.partition_by.is_empty() => {
                Distribution::SinglePartition
            }
            Some(Reading::Partitioned) => Distribution::KeyPartitioned(self.partition_by.clone()),
            _ => Distribution::UnspecifiedDistribution,
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.ordering.clone().map(Into::into)]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.reading() == Some(Reading::Partitioned)]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let args = self
            .calls
            .iter()
            .flat_map(|call| call.args.iter().chain(&call.filter));
        apply_expression_roots(
            args.chain(&self.partition_by)
                .chain(self.order_by.iter().map(|sort| &sort.expr)),
            f,
        )
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok([input]) = <[_; 1]>::try_from(children) else {
            return plan_err!("HorizonWindowExec has one input");
        };
        let Self {
            partition_by,
            order_by,
            calls,
            window_input,
            ..
        } = Arc::unwrap_or_clone(self);
        Ok(Arc::new(Self::try_new(
            input,
            partition_by,
            order_by,
            calls,
            window_input,
        )?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let workers = context.session_config().target_partitions()
            / self.properties.partitioning.partition_count();
        let run = Arc::new(Run {
            program: Arc::clone(&self.program),
            context,
            metrics: Metrics::new(&self.metrics, partition),
            workers: workers.max(1),
            live: self.input.boundedness().is_unbounded(),
        });
        let baseline = run.metrics.baseline.clone();
        let batches = stream::once(self.clone().start(partition, run))
            .try_flatten()
            .boxed();
        // An error drops the stages at once, and with them their tasks, memory and files.
        let batches = stream::try_unfold(batches, |mut batches| async move {
            Ok(batches.try_next().await?.map(|batch| (batch, batches)))
        });
        let batches = batches.map_ok(move |batch| batch.record_output(&baseline));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        ))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(
            partition.filter(|_| self.reading() == Some(Reading::Partitioned)),
        )]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = inputs[0].as_ref().clone();
        statistics.column_statistics.resize(
            self.schema().fields().len(),
            ColumnStatistics::new_unknown(),
        );
        statistics.total_byte_size = Precision::Absent;
        Ok(Arc::new(statistics))
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }
}
