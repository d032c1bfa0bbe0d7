use std::collections::BTreeSet;

use arrow::compute::concat_batches;
use arrow::row::{RowConverter, SortField};
use datafusion::common::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlanProperties, collect_partitioned, displayable};
use datafusion::prelude::ParquetReadOptions;
use horizon_oracle::{WindowCase, WindowSource, seeds};

use super::*;

/// Runs the operator alone, and checks each order that it advertises.
async fn assert_advertised_order(case: &WindowCase, plan: &Plan, context: &SessionContext) {
    let operator = reset_plan_states(operator(plan)).unwrap();
    for batches in collect_partitioned(Arc::clone(&operator), context.task_ctx())
        .await
        .unwrap()
    {
        case.assert_window_order(&batches);
        let batch = concat_batches(&operator.schema(), &batches).unwrap();
        for ordering in operator.equivalence_properties().oeq_class().iter() {
            let sorts: Vec<_> = ordering
                .iter()
                .map(|sort| sort.evaluate_to_sort_column(&batch).unwrap())
                .collect();
            let fields = sorts.iter().map(|sort| {
                SortField::new_with_options(sort.values.data_type().clone(), sort.options.unwrap())
            });
            let converter = RowConverter::new(fields.collect()).unwrap();
            let columns: Vec<_> = sorts.into_iter().map(|sort| sort.values).collect();
            assert!(
                converter
                    .convert_columns(&columns)
                    .unwrap()
                    .iter()
                    .is_sorted(),
                "not ordered by {ordering}: {}",
                case.sql()
            );
        }
    }
}

/// Checks seeded cases, and returns the paths that they took.
async fn check(
    cases: u64,
    source: impl Fn(&std::path::Path) -> WindowSource<'_>,
) -> BTreeSet<&'static str> {
    let mut paths = BTreeSet::new();
    for seed in seeds(cases) {
        let case = WindowCase::random(seed);
        let context = SessionContext::new_with_config(case.config()).with_horizon();
        let folder = tempfile::tempdir().unwrap();
        case.register(&context, source(folder.path()))
            .await
            .unwrap();
        let (plan, _) = case
            .check(&context)
            .await
            .unwrap_or_else(|error| panic!("seed {seed}: {error} in {}", case.sql()));
        let shown = displayable(plan.as_ref()).indent(false).to_string();
        assert!(!shown.contains("WindowAggExec"), "seed {seed}: {shown}");
        let modes = [
            "=Linear",
            "=PartiallySorted",
            "=Sorted",
            "=Checked",
            "=Merged",
            "=Sequence",
        ];
        paths.extend(modes.into_iter().filter(|mode| shown.contains(mode)));
        paths.extend(
            ["sorted_rows", "gathers"]
                .into_iter()
                .filter(|name| metric(&plan, name) > 0),
        );
        assert_advertised_order(&case, &plan, &context).await;
    }
    paths
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_tables_agree_with_the_oracle() {
    let paths = check(150, |_| WindowSource::Memory).await;
    assert_eq!(paths.len(), 8, "{paths:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_agree_with_the_oracle() {
    let paths = check(150, |_| WindowSource::Stream).await;
    assert!(
        paths.contains("=Linear") && paths.contains("=PartiallySorted"),
        "{paths:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_files_agree_with_the_oracle() {
    let paths = check(50, |folder| WindowSource::Parquet(folder)).await;
    assert!(
        paths.contains("=Linear") && paths.contains("=Checked"),
        "{paths:?}"
    );
}

/// The oracle's tables are too small to be shared among threads.
#[tokio::test(flavor = "multi_thread")]
async fn threads_give_the_stock_answer() {
    let sql = "SELECT ts, sum(price) OVER (PARTITION BY symbol ORDER BY ts ROWS 9 PRECEDING), max(price) OVER (PARTITION BY symbol ORDER BY ts RANGE BETWEEN 500 PRECEDING AND 200 FOLLOWING), \
               lead(price, 2) OVER w, rank() OVER w FROM t WINDOW w AS (PARTITION BY symbol ORDER BY ts) ORDER BY ts";
    for (stride, order) in [(1, &["ts"][..]), (1, &[]), (7919, &[])] {
        let context = session(512);
        let times = (0..12_000).map(|row| row * stride % 12_000);
        register(
            &context,
            vec![ticks(times.map(|time| (time * time % 97, time)))],
            order,
        );
        let (_, ours) = run(&context, sql).await.unwrap();
        context.sql("SET horizon.window = false").await.unwrap();
        assert_eq!(lines(&ours), lines(&run(&context, sql).await.unwrap().1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_memory_limit_gives_the_right_answer_or_a_resource_error() {
    let mut outcomes = BTreeSet::new();
    for seed in seeds(200) {
        let case = WindowCase::random(seed);
        let limit = 6_000 << (seed % 4);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_limit(limit, 1.0)
            .build_arc()
            .unwrap();
        let config = case.config().with_sort_spill_reservation_bytes(limit / 8);
        let context = SessionContext::new_with_config_rt(config, runtime).with_horizon();
        case.register(&context, WindowSource::Memory).await.unwrap();
        outcomes.insert(match case.check(&context).await {
            Ok((plan, _)) if metric(&plan, "spill_count") == 0 => "held",
            Ok(_) => "spilled",
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                "refused"
            }
            Err(error) => panic!("seed {seed}: {error}"),
        });
    }
    assert_eq!(outcomes.len(), 3, "{outcomes:?}");
}

/// Each file is split, so that the scan's partitions do not follow one another.
#[tokio::test(flavor = "multi_thread")]
async fn ordered_files_keep_their_ties_in_path_order() {
    let context = SessionContext::new_with_config(
        config(8)
            .with_target_partitions(4)
            .with_repartition_file_min_size(1),
    )
    .with_horizon();
    let folder = tempfile::tempdir().unwrap();
    for day in 0..2 {
        let rows = format!(
            "SELECT value AS n, from_unixtime((value + 10) / 20) AS ts FROM range({day} * 100, {day} * 100 + 100) ORDER BY n"
        );
        let path = folder.path().join(format!("{day}.parquet"));
        run(
            &context,
            &format!(
                "COPY ({rows}) TO '{}' OPTIONS ('format.max_row_group_size' '10')",
                path.display()
            ),
        )
        .await
        .unwrap();
    }
    let options = ParquetReadOptions::default().file_sort_order(vec![ascending(&["ts"])]);
    context
        .register_parquet("t", folder.path().to_string_lossy(), options)
        .await
        .unwrap();
    let sql = "SELECT count(*) FILTER (WHERE n + 1 = place) FROM (SELECT n, row_number() OVER (ORDER BY ts) AS place FROM t WHERE n % 1000 < 999)";
    let (plan, rows) = run(&context, sql).await.unwrap();
    assert!(
        displayable(plan.as_ref())
            .indent(false)
            .to_string()
            .contains("input=Merged")
    );
    assert_eq!(lines(&rows), ["200"]);
}
