//! The server that runs a coordinator's tasks.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{Result, config_datafusion_err, config_err, exec_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_distributed::{
    DistributedExt, ExecuteTaskRequest, ProducerHead, TaskKey, Worker, WorkerQueryContext,
};
use datafusion_horizon::HorizonBuilderExt;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use crate::channel::{Channels, PATIENCE, PING_INTERVAL};
use crate::{Credentials, HorizonCodec, settings};

/// The cache does its upkeep at most every 300 ms.
const SWEEP_INTERVAL: Duration = Duration::from_millis(320);

type SessionHook = Arc<dyn Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync>;

/// What a worker is started with.
pub struct WorkerOptions {
    credentials: Credentials,
    identity: Option<Identity>,
    runtime: Arc<RuntimeEnv>,
    session: SessionHook,
}

impl WorkerOptions {
    /// A worker without TLS or a memory limit.
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            identity: None,
            runtime: Arc::default(),
            session: Arc::new(|builder| builder),
        }
    }

    /// Serves TLS with this certificate chain and key, in PEM. Workers call each other too: where
    /// the credentials name no authority, this chain is trusted.
    pub fn with_tls(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        if self.credentials.authority.is_none() {
            self.credentials = self.credentials.with_authority(&certificate);
        }
        self.identity = Some(Identity::from_pem(certificate, key));
        self
    }

    /// The memory pool, spill folder and object stores that all tasks share.
    pub fn with_runtime(mut self, runtime: Arc<RuntimeEnv>) -> Self {
        self.runtime = runtime;
        self
    }

    /// Adjusts each task's session, such as to register the coordinator's own functions.
    pub fn with_session(
        mut self,
        adjust: impl Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync + 'static,
    ) -> Self {
        self.session = Arc::new(adjust);
        self
    }

    /// Takes the address, where port 0 is any free port. Any address but loopback needs TLS.
    pub async fn listen(self, address: SocketAddr) -> Result<ListeningWorker> {
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PATIENCE));
        let scheme = match &self.identity {
            Some(identity) => {
                let tls = ServerTlsConfig::new().identity(identity.clone());
                server = server.tls_config(tls.timeout(PATIENCE)).map_err(|error| {
                    config_datafusion_err!(
                        "the TLS certificate and key must be a matching pair in PEM: {error:?}"
                    )
                })?;
                "https"
            }
            None if address.ip().is_loopback() => "http",
            None => {
                return config_err!(
                    "{address} is not loopback, so the shared secret would travel in clear: \
                     give --tls-cert and --tls-key"
                );
            }
        };
        let incoming = TcpIncoming::bind(address)
            .map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))?;
        let url = format!("{scheme}://{}", incoming.local_addr()?);
        let credentials = self.credentials.clone();
        let worker = self.into_worker();
        let serving = server
            .layer(InterceptorLayer::new(move |call| credentials.admit(call)))
            .add_service(worker.clone().into_worker_server())
            .serve_with_incoming(incoming.with_nodelay(Some(true)))
            .boxed();
        Ok(ListeningWorker {
            url,
            worker,
            serving,
        })
    }

    fn into_worker(self) -> Worker {
        let channels = Channels::new(self.credentials);
        let session = move |task: WorkerQueryContext| {
            let builder = (task.builder.with_horizon())
                .with_distributed_user_codec(HorizonCodec)
                .with_distributed_channel_resolver(channels.clone());
            let mut builder = (self.session)(builder);
            // Building is what gives functions the time zone, so the settings come first.
            let options = builder.config().get_or_insert_default().options_mut();
            ready(settings::receive(&task.headers, options).map(|()| builder.build()))
        };
        Worker::from_session_builder(session).with_runtime_env(self.runtime)
    }
}

/// A worker that has its address and is ready to serve.
pub struct ListeningWorker {
    url: String,
    worker: Worker,
    serving: BoxFuture<'static, Result<(), tonic::transport::Error>>,
}

impl ListeningWorker {
    /// The address that it listens on, as a URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Serves until the future is dropped.
    pub async fn serve(self) -> Result<()> {
        let stopped = |error| exec_datafusion_err!("worker {} stopped: {error:?}", self.url);
        tokio::select! {
            outcome = self.serving => outcome.map_err(stopped),
            never = sweep(&self.worker) => match never {},
        }
    }
}

/// The engine keeps tasks in a cache that frees an ended one only when it is next used. Until then
/// a cancelled plan holds its memory and goes on running. Asking for a task that never comes is the
/// one public way to use that cache.
async fn sweep(worker: &Worker) -> Infallible {
    loop {
        let absent = ExecuteTaskRequest {
            task_key: TaskKey {
                query_id: Default::default(),
                stage_id: 0,
                task_number: 0,
            },
            target_partition_start: 0,
            target_partition_end: 0,
            producer_head: ProducerHead::None,
        };
        let asking = tokio::time::timeout(SWEEP_INTERVAL, worker.execute_task(absent));
        let _ = tokio::join!(asking, tokio::time::sleep(SWEEP_INTERVAL));
    }
}
