//! A query that loses a worker names it, and a cancelled one stops everywhere.

use sysinfo::{Pid, ProcessesToUpdate, Signal, System};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::*;

/// Billions of pairs, on the workers.
const ENDLESS: &str = "SELECT h.offset, sum(q.price)
    FROM trades t HORIZON JOIN quotes q ON symbol RANGE FROM 1s TO 100000s STEP 1s AS h";

impl Worker {
    fn inspect<T>(&self, look: impl FnOnce(&sysinfo::Process) -> T) -> T {
        let pid = Pid::from_u32(self.process.id());
        let mut system = System::new().unwrap();
        system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
        look(system.process(pid).unwrap())
    }

    fn cpu_milliseconds(&self) -> u64 {
        self.inspect(|process| process.accumulated_cpu_time())
    }

    fn signal(&self, signal: Signal) {
        assert_eq!(
            self.inspect(|process| process.kill_with(signal)),
            Some(true)
        );
    }
}

/// Starts a long query, and returns once some worker is busy with it.
async fn keep_busy<'a>(
    ctx: &SessionContext,
    workers: &'a [Worker],
) -> (JoinHandle<String>, &'a Worker) {
    let ctx = ctx.clone();
    let query = tokio::spawn(async move { answer(&ctx, ENDLESS).await.unwrap_err().to_string() });
    loop {
        assert!(!query.is_finished(), "{:?}", query.await);
        match workers
            .iter()
            .find(|worker| worker.cpu_milliseconds() > 1_500)
        {
            Some(busy) => return (query, busy),
            None => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn assert_idle(workers: impl Iterator<Item = &Worker> + Clone) {
    let used = || workers.clone().map(Worker::cpu_milliseconds).sum::<u64>();
    let idle = timeout(HANG, async {
        loop {
            let before = used();
            sleep(Duration::from_millis(500)).await;
            if used() - before <= 10 {
                break;
            }
        }
    });
    idle.await.expect("the workers are still busy");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_lost_in_mid_query_is_named() {
    let ticks = Ticks::write(100_000).await;
    for signal in [Signal::Kill, Signal::Stop] {
        let workers = Worker::three();
        let ctx = coordinator(&cluster(&workers, credentials())).await;
        let (query, lost) = keep_busy(&ticks.register(ctx).await, &workers).await;
        lost.signal(signal);
        let error = timeout(HANG, query).await.unwrap().unwrap();
        assert!(error.contains(&lost.url), "{signal}: {error}");
        assert_idle(workers.iter().filter(|worker| worker.url != lost.url)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_worker_is_named_and_serves_again_when_it_resumes() {
    let (workers, ticks) = (Worker::three(), Ticks::write(100).await);
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let ctx = ticks.register(ctx).await;
    workers[1].signal(Signal::Stop);
    let error = timeout(HANG, answer(&ctx, MARKOUT))
        .await
        .unwrap()
        .unwrap_err();
    assert!(error.to_string().contains(&workers[1].url), "{error}");
    workers[1].signal(Signal::Continue);
    let expected = answer(&ticks.alone().await, MARKOUT).await.unwrap();
    assert_eq!(answer(&ctx, MARKOUT).await.unwrap(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreachable_worker_is_named() {
    // A port that is ours, and on which nothing listens.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let absent = format!("http://{}", socket.local_addr().unwrap());
    let (present, ticks) = (Worker::start(TOKEN, &[]), Ticks::write(100).await);
    let ctx = coordinator(&Cluster::new([&present.url, &absent], credentials()).unwrap()).await;
    let error = timeout(HANG, answer(&ticks.register(ctx).await, MARKOUT)).await;
    let error = error.unwrap().unwrap_err().to_string();
    assert!(
        error.contains(&absent) && error.contains("refused"),
        "{error}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_query_stops_on_the_workers() {
    let (workers, ticks) = (Worker::three(), Ticks::write(100_000).await);
    let ctx = coordinator(&cluster(&workers, credentials())).await;
    let ctx = ticks.register(ctx).await;
    keep_busy(&ctx, &workers).await.0.abort();
    assert_idle(workers.iter()).await;
    let expected = answer(&ticks.alone().await, MARKOUT).await.unwrap();
    assert_eq!(answer(&ctx, MARKOUT).await.unwrap(), expected);
}
