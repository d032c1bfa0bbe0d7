//! The suites, under settings that must not change an answer.

mod examples;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_horizon::HorizonExt;
use horizon_sqllogictests::{run_suites, suites};

async fn run_with(config: SessionConfig) {
    let new_context = async || SessionContext::new_with_config(config.clone()).with_horizon();
    if let Err(report) = run_suites(&suites(), new_context).await {
        panic!("{report}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn suites_pass_on_one_partition() {
    run_with(SessionConfig::new().with_target_partitions(1)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn suites_pass_on_many_partitions_and_tiny_batches() {
    run_with(
        SessionConfig::new()
            .with_target_partitions(4)
            .with_batch_size(2),
    )
    .await;
}
