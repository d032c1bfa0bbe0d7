//! Random joins agree with the brute-force oracle, and between them take every path.

use std::collections::BTreeSet;

use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonExt;
use horizon_oracle::{JoinCase, JoinProfile, Paths, seeds};

async fn run(profile: JoinProfile, cases: u64, limits: &[usize], required: &[&[&str]]) {
    let mut paths = Paths::default();
    let mut refused = BTreeSet::new();
    for seed in seeds(cases) {
        let case = JoinCase::draw(seed, profile);
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(&limit) = limits.get(seed as usize % limits.len().max(1)) {
            runtime = runtime.with_memory_limit(limit, 1.0);
        }
        let runtime = runtime.build_arc().unwrap();
        let config = SessionConfig::new().with_sort_spill_reservation_bytes(16 << 10);
        let ctx = SessionContext::new_with_config_rt(config, runtime).with_horizon();
        match case.check(&ctx).await {
            // Which operator finds a shared pool full depends on timing. Alone, the join must fit.
            Err(error) if !limits.is_empty() && is_contention(&error) => {
                refused.insert(seed);
            }
            outcome => paths.record(&case, outcome),
        }
    }
    assert!(refused.len() <= seeds(cases).count() / 3, "{refused:?}");
    paths.require(required);
}

/// Whether memory ran out in a pool of which a stock operator held or wanted a part.
fn is_contention(error: &DataFusionError) -> bool {
    let DataFusionError::ResourcesExhausted(why) = error.find_root() else {
        return false;
    };
    let stock_holds_some = |line: &str| {
        line.contains(" consumed ") && !line.contains("Horizon") && !line.contains("consumed 0.0 B")
    };
    !why.contains("for Horizon") || why.lines().any(stock_holds_some)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tables_and_files_agree_with_the_oracle() {
    let required: [&[&str]; _] = [
        &["rows_scanned_backward"],
        &["rows_scanned_forward"],
        &["relative_switches"],
        &["absolute_switches"],
        &["segments_pruned"],
        &["merged"],
        &["HorizonJoinExec", "aggregate=", "sum_of_squares"],
        &["AggregateExec: mode=Partial", "sum_of_squares"],
    ];
    run(JoinProfile::Tables, 300, &[], &required).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_memory_mode_agrees_with_the_oracle() {
    let limits = [256 << 10, 512 << 10, 16 << 20];
    let required: [&[&str]; _] = [
        &["left_held"],
        &["left_streamed"],
        &["HorizonJoinExec", "spill_count"],
    ];
    run(JoinProfile::Large, 30, &limits, &required).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn endless_inputs_agree_with_the_oracle() {
    run(
        JoinProfile::Streams,
        100,
        &[],
        &[&["slid"], &["left_streamed"]],
    )
    .await;
}
