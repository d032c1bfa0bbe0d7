//! The window operator beside stock DataFusion's, on one thread, and its searcher alone.
//!
//! The operator cases have the shapes of DataFusion's own `bounded_window` benchmark. `table` reads
//! a bounded input, and so may join batches into chunks; `stream` must finish each batch on its own.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, SchemaRef, UInt64Type};
use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, Volatility, WindowFrame, WindowFrameBound, WindowFrameUnits,
    create_udaf,
};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, collect};
use datafusion::prelude::SessionConfig;
use datafusion_horizon::{HorizonWindowExec, Reading, WindowCall, WindowInput};
use horizon_kernels::window::LinearSearcher;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCHES: u64 = 16;
const BATCH_ROWS: u64 = 8192;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    key: fn(u64) -> u64,
    units: WindowFrameUnits,
    following: u64,
    with_sum: bool,
    sorted: bool,
}

fn cases() -> [Case; 6] {
    let range = |name, key| Case {
        name,
        key,
        units: WindowFrameUnits::Range,
        following: 10,
        with_sum: false,
        sorted: false,
    };
    [
        range("linear 100", |i| i % 100),
        range("linear 10000", |i| i % 10_000),
        range("linear sparse 32768", |i| i / 8192 * 2048 + i % 2048),
        Case {
            units: WindowFrameUnits::Rows,
            following: 2,
            ..range("linear rows 10000", |i| i % 10_000)
        },
        Case {
            with_sum: true,
            ..range("linear multi 10000", |i| i % 10_000)
        },
        Case {
            sorted: true,
            ..range("sorted 10000", |i| i / 13)
        },
    ]
}

impl Case {
    fn batches(&self) -> Vec<RecordBatch> {
        let batch = |batch| {
            let rows = batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS;
            let keys: ArrayRef =
                Arc::new(UInt64Array::from_iter_values(rows.clone().map(self.key)));
            RecordBatch::try_from_iter([
                ("pk", keys),
                ("ts", Arc::new(UInt64Array::from_iter_values(rows))),
            ])
        };
        (0..BATCHES).map(batch).collect::<Result<_, _>>().unwrap()
    }

    /// The stock operator, and ours over a table and over a stream.
    fn plans(&self, first: Arc<AggregateUDF>) -> Result<[(&'static str, Plan); 3]> {
        let batches = self.batches();
        let schema = batches[0].schema();
        let (key, time) = (col("pk", &schema)?, col("ts", &schema)?);
        let order_by = vec![PhysicalSortExpr::new_default(Arc::clone(&time))];
        let prefix: Vec<_> = self
            .sorted
            .then(|| PhysicalSortExpr::new_default(Arc::clone(&key)))
            .into_iter()
            .collect();
        let ordering = LexOrdering::new(prefix.iter().chain(&order_by).cloned());
        let source: Arc<dyn PartitionStream> = Arc::new(Source(Arc::clone(&schema), batches));
        let input = |live| -> Result<Plan> {
            Ok(Arc::new(StreamingTableExec::try_new(
                Arc::clone(&schema),
                vec![Arc::clone(&source)],
                None,
                ordering.clone(),
                live,
                None,
            )?))
        };

        let end = WindowFrameBound::Following(self.following.into());
        let frame = Arc::new(WindowFrame::new_bounds(
            self.units,
            WindowFrameBound::CurrentRow,
            end,
        ));
        let functions = std::iter::once(first).chain(self.with_sum.then(sum_udaf));
        let calls: Vec<_> = functions
            .map(|function| WindowCall {
                name: function.name().to_owned(),
                function: function.into(),
                args: vec![Arc::clone(&time)],
                frame: Arc::clone(&frame),
                filter: None,
                ignore_nulls: false,
                distinct: false,
            })
            .collect();

        let keys = vec![key];
        let exprs = calls
            .iter()
            .map(|call| call.to_stock(&keys, &order_by, &schema))
            .collect::<Result<_>>()?;
        let mode = if self.sorted {
            InputOrderMode::Sorted
        } else {
            InputOrderMode::Linear
        };
        let stock = Arc::new(BoundedWindowAggExec::try_new(
            exprs,
            input(false)?,
            mode,
            true,
        )?);
        let ours = |live| -> Result<Plan> {
            let known = WindowInput::Ordered {
                prefix: prefix.clone(),
                reading: Reading::Partitioned,
                hold_order: true,
            };
            Ok(Arc::new(HorizonWindowExec::try_new(
                input(live)?,
                keys.clone(),
                order_by.clone(),
                calls.clone(),
                known,
            )?))
        };
        Ok([
            ("stock", stock),
            ("table", ours(false)?),
            ("stream", ours(true)?),
        ])
    }
}

#[derive(Debug)]
struct Source(SchemaRef, Vec<RecordBatch>);

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(MemoryStream::try_new(self.1.clone(), Arc::clone(&self.0), None).unwrap())
    }
}

/// A user's aggregate: the sum of its arguments.
#[derive(Debug, Default)]
struct Total(u64);

fn total(values: &[ArrayRef]) -> u64 {
    values[0].as_primitive::<UInt64Type>().values().iter().sum()
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0 += total(values);
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0 -= total(values);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }
}

fn compare(criterion: &mut Criterion, suite: &str, function: &Arc<AggregateUDF>) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let context = Arc::new(
        TaskContext::default().with_session_config(SessionConfig::new().with_target_partitions(1)),
    );
    let run = |plan: &Plan| {
        runtime
            .block_on(collect(
                reset_plan_states(Arc::clone(plan)).unwrap(),
                Arc::clone(&context),
            ))
            .unwrap()
    };
    for case in cases() {
        let plans = case.plans(Arc::clone(function)).unwrap();
        let answer = |plan: &Plan| concat_batches(&plan.schema(), &run(plan)).unwrap();
        let expected = std::cell::LazyCell::new(|| answer(&plans[0].1));
        let mut group = criterion.benchmark_group(format!("{suite}/{}", case.name));
        group
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(BATCHES * BATCH_ROWS));
        for (name, plan) in &plans {
            let checked = std::cell::LazyCell::new(|| assert_eq!(answer(plan), *expected));
            group.bench_function(*name, |bencher| {
                std::cell::LazyCell::force(&checked);
                bencher.iter(|| run(plan));
            });
        }
    }
}

fn operator(criterion: &mut Criterion) {
    compare(criterion, "operator", &count_udaf());
}

fn udaf(criterion: &mut Criterion) {
    let types = vec![DataType::UInt64];
    let create = Arc::new(|_: datafusion::logical_expr::function::AccumulatorArgs| {
        Ok(Box::new(Total::default()) as _)
    });
    let function = create_udaf(
        "total",
        types.clone(),
        Arc::new(DataType::UInt64),
        Volatility::Immutable,
        create,
        Arc::new(types),
    );
    compare(criterion, "udaf", &Arc::new(function));
}

/// Ids, a permutation and a gather for each batch.
fn searcher(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("searcher");
    group.throughput(Throughput::Elements(BATCHES * BATCH_ROWS));
    for case in cases()
        .iter()
        .filter(|case| case.units == WindowFrameUnits::Range && !case.with_sum)
    {
        let batches = case.batches();
        let search = || {
            let mut searcher = LinearSearcher::new(&[DataType::UInt64]).unwrap();
            let slices = batches.iter().map(|batch| {
                let ids = searcher
                    .identify(&batch.columns()[..1], batch.num_rows())
                    .unwrap();
                let runs = LinearSearcher::group(&[&ids], searcher.keys());
                black_box(runs.gather(batch.column(1)).unwrap());
                runs.iter().len()
            });
            slices.sum::<usize>()
        };
        let touched = (0..BATCHES * BATCH_ROWS).map(|row| (row / BATCH_ROWS, (case.key)(row)));
        assert_eq!(
            search(),
            touched.collect::<std::collections::HashSet<_>>().len()
        );
        group.bench_function(case.name, |bencher| bencher.iter(search));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(500));
    targets = operator, udaf, searcher
}
criterion_main!(benches);
