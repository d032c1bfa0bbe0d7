//! Many queries under one memory limit.

use datafusion::error::DataFusionError;
use datafusion_horizon::HorizonExt;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::feed::Tripwire;
use super::rig::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn sixty_four_queries_each_answer_or_run_out_of_memory() {
    let queries = [JOIN, MARKOUT, WINDOW];
    let mode = Mode {
        batches: [6, 6],
        ..MODES[0]
    };
    let alone = Rig::new(ROOMY);
    alone.load(mode, &Tripwire::unarmed());
    let mut expected = Vec::new();
    for sql in queries {
        let frame = alone.ctx.horizon_sql(sql).await.unwrap();
        expected.push(sorted_rows(&frame.collect().await.unwrap()));
    }

    let rig = Rig::new(2 << 20);
    rig.load(mode, &Tripwire::unarmed());
    let mut running = JoinSet::new();
    for query in (0..64).map(|number| number % queries.len()) {
        let frame = rig.ctx.horizon_sql(queries[query]).await.unwrap();
        running.spawn(async move { (query, frame.collect().await) });
    }
    let mut answered = 0;
    for (query, outcome) in timeout(HANG, running.join_all()).await.unwrap() {
        match outcome {
            Ok(rows) => {
                assert!(sorted_rows(&rows) == expected[query], "{}", queries[query]);
                answered += 1;
            }
            Err(error) => {
                let exhausted = matches!(error.find_root(), DataFusionError::ResourcesExhausted(_));
                assert!(exhausted, "{error}");
            }
        }
    }
    assert!(answered > 0);
    rig.assert_clean("64 queries").await;
}
