//! A query that cannot finish says why, and leaves nothing behind.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::physical_plan::collect;
use datafusion_horizon::HorizonExt;
use futures::{StreamExt, TryStreamExt};
use horizon_oracle::Paths;
use tokio::time::timeout;

use super::feed::{Fault, INJECTED, Tripwire, batches, table, ticks};
use super::rig::*;

async fn answer(rig: &Rig, sql: &str) -> Result<Vec<RecordBatch>> {
    let rows = async { rig.start(sql).await?.try_collect().await };
    timeout(HANG, rows).await.expect("the query hangs")
}

/// Runs the mode's query without a fault, which must work on a session that has seen some.
async fn assert_usable(rig: &Rig, mode: Mode) {
    rig.load(mode, &Tripwire::unarmed());
    let frame = rig.ctx.horizon_sql(mode.sql).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    let rows = collect(Arc::clone(&plan), rig.ctx.task_ctx()).await;
    let rows = rows.unwrap_or_else(|error| panic!("{mode:?}: {error}"));
    let mut paths = Paths::default();
    paths.record(&mode.sql, Ok(plan));
    paths.require(&[mode.evidence]);

    let unlimited = Rig::new(ROOMY);
    unlimited.load(
        Mode {
            live: false,
            ..mode
        },
        &Tripwire::unarmed(),
    );
    let expected = answer(&unlimited, mode.sql).await.unwrap();
    assert!(sorted_rows(&rows) == sorted_rows(&expected), "{mode:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_input_error_at_any_batch_ends_the_query_with_its_cause() {
    for mode in MODES {
        let rig = Rig::new(mode.limit);
        for boundary in 0.. {
            let wire = Tripwire::new(Fault::Error, boundary);
            rig.load(mode, &wire);
            let outcome = answer(&rig, mode.sql).await;
            let place = format!("boundary {boundary} of {mode:?}");
            rig.assert_clean(&place).await;
            match outcome {
                Err(error) => assert!(error.to_string().contains(INJECTED), "{place}: {error}"),
                // A live join need not read quotes past its last trade.
                Ok(_) if mode.live && wire.has_tripped() => {}
                Ok(_) => {
                    assert!(!wire.has_tripped(), "the error was lost at {place}");
                    assert!(boundary as i64 > mode.batches[0], "{place}");
                    break;
                }
            }
        }
        assert_usable(&rig, mode).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cancelling_at_any_input_batch_leaves_nothing() {
    for mode in MODES {
        let rig = Rig::new(mode.limit);
        for boundary in 0.. {
            let wire = Tripwire::new(Fault::Silence, boundary);
            rig.load(mode, &wire);
            tokio::select! {
                () = wire.tripped.notified() => {}
                finished = answer(&rig, mode.sql) => {
                    finished.unwrap();
                    break;
                }
            }
            rig.assert_clean(&format!("boundary {boundary} of {mode:?}"))
                .await;
        }
        assert_usable(&rig, mode).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn dropping_the_result_at_any_batch_leaves_nothing() {
    for mode in MODES {
        let rig = Rig::new(mode.limit);
        rig.load(mode, &Tripwire::unarmed());
        for wanted in 0.. {
            let rows = rig.start(mode.sql).await.unwrap().take(wanted);
            let taken: Vec<_> = rows.try_collect().await.unwrap();
            rig.assert_clean(&format!("{wanted} batches of {mode:?}"))
                .await;
            if taken.len() < wanted {
                break;
            }
        }
    }
}

/// On one thread the timer fires only if the operators yield, as their inputs are always ready.
#[tokio::test]
async fn a_timeout_stops_a_busy_query() {
    let billion_pairs = "SELECT h.offset, sum(q.price) FROM trades t
        HORIZON JOIN quotes q ON symbol RANGE FROM 1s TO 100000s STEP 1s AS h";
    let endless = i64::from(i32::MAX);
    let queries = [
        (billion_pairs, [10, 10]),
        (MARKOUT, [1, endless]),
        (WINDOW, [endless, 0]),
    ];
    for (sql, batches) in queries {
        let rig = Rig::new(ROOMY);
        rig.load(
            Mode {
                batches,
                ..MODES[0]
            },
            &Tripwire::unarmed(),
        );
        let outcome = timeout(Duration::from_millis(300), answer(&rig, sql)).await;
        assert!(outcome.is_err(), "{sql} ended: {outcome:?}");
        rig.assert_clean(sql).await;
        assert_usable(&rig, MODES[0]).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_spill_disk_is_named() {
    for mode in [JOIN_SPILLS, WINDOW_SPILLS] {
        let rig = Rig::with_disk(mode.limit, 50_000);
        rig.load(mode, &Tripwire::unarmed());
        let error = answer(&rig, mode.sql).await.unwrap_err().to_string();
        assert!(error.contains("max_temp_directory_size"), "{error}");
        rig.assert_clean(mode.sql).await;
        let small = Mode {
            batches: [1, 1],
            evidence: &[],
            ..MODES[0]
        };
        assert_usable(&rig, small).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_truncated_file_is_named() {
    for (broken, sql) in [("trades", JOIN), ("quotes", JOIN), ("trades", WINDOW)] {
        let folder = tempfile::tempdir().unwrap();
        let rig = Rig::new(ROOMY);
        rig.load(MODES[0], &Tripwire::unarmed());
        for (number, batch) in batches(0..3).enumerate() {
            let file = File::create(folder.path().join(format!("day{number}.parquet"))).unwrap();
            let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
            writer.write(&batch).unwrap();
            writer.close().unwrap();
        }
        let path = format!("{}/", folder.path().display());
        rig.ctx.deregister_table(broken).unwrap();
        let registered = rig.ctx.register_parquet(broken, path, Default::default());
        registered.await.unwrap();
        // Planning reads the footers, so the damage is met while running.
        let frame = rig.ctx.horizon_sql(sql).await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        let damaged = folder.path().join("day1.parquet");
        let file = File::options().write(true).open(damaged).unwrap();
        file.set_len(100).unwrap();

        let error = collect(plan, rig.ctx.task_ctx()).await.unwrap_err();
        assert!(error.to_string().contains("day1.parquet"), "{sql}: {error}");
        rig.assert_clean(sql).await;
        assert_usable(&rig, MODES[0]).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_panicking_input_never_passes_for_a_short_one() {
    for (broken, sql) in [("trades", JOIN), ("quotes", JOIN), ("trades", WINDOW)] {
        let rig = Rig::new(ROOMY);
        rig.load(MODES[0], &Tripwire::unarmed());
        let panics = table(false, || {
            let first = futures::stream::iter([Ok(ticks(0..10))]);
            first
                .chain(futures::stream::poll_fn(|_| panic!("{INJECTED}")))
                .boxed()
        });
        rig.ctx.deregister_table(broken).unwrap();
        rig.ctx.register_table(broken, panics).unwrap();
        let frame = rig.ctx.horizon_sql(sql).await.unwrap();
        let outcome = timeout(HANG, tokio::spawn(frame.collect())).await.unwrap();
        assert!(!matches!(outcome, Ok(Ok(_))), "{sql} gave an answer");
        rig.assert_clean(sql).await;
    }
}
