//! The connection to a worker, from a coordinator or from another worker.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, MaybeEncoded, SetPlanRequest, TaskMetrics, WorkerChannel,
    WorkerToCoordinatorMsg,
};
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tonic::Status;
use tonic::codegen::http::{HeaderMap, Request};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::Url;

use crate::plan::count_nodes;
use crate::{Credentials, settings};

/// A call may rightly take hours, so a peer's health is judged by HTTP/2 pings instead.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(2);
/// How long a peer may take to answer a ping or a handshake.
pub(crate) const PATIENCE: Duration = Duration::from_secs(6);

type Replies = BoxStream<'static, Result<WorkerToCoordinatorMsg>>;

/// Opens one connection to each worker, which reconnects by itself after a failure.
#[derive(Clone)]
pub(crate) struct Channels {
    credentials: Credentials,
    open: Arc<Mutex<HashMap<Url, Channel>>>,
}

impl Channels {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            open: Arc::default(),
        }
    }

    fn channel(&self, url: &Url) -> Result<Channel> {
        let mut open = self.open.lock();
        if let Some(channel) = open.get(url) {
            return Ok(channel.clone());
        }
        self.credentials.check_address(url)?;
        let endpoint = self.endpoint(url);
        let endpoint =
            endpoint.map_err(|error| blame(url, DataFusionError::External(error.into())));
        let channel = endpoint?.connect_lazy();
        open.insert(url.clone(), channel.clone());
        Ok(channel)
    }

    fn endpoint(&self, url: &Url) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(url.to_string())?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE);
        match &self.credentials.authority {
            Some(authority) if url.scheme() == "https" => {
                let tls = ClientTlsConfig::new().ca_certificate(authority.clone());
                endpoint.tls_config(tls.timeout(PATIENCE))
            }
            _ => Ok(endpoint),
        }
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let credentials = self.credentials.clone();
        let channel = self.channel(url)?.map_request(move |mut call: Request<_>| {
            credentials.present(call.headers_mut());
            call
        });
        Ok(Box::new(NamedWorker {
            url: url.clone(),
            client: create_worker_client(BoxCloneSyncChannel::new(channel)),
        }))
    }
}

/// Sends the session's settings with each plan, and puts the worker's address on every error.
struct NamedWorker {
    url: Url,
    client: Box<dyn WorkerChannel>,
}

impl NamedWorker {
    fn named<T: 'static>(
        &self,
        stream: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let url = self.url.clone();
        stream.map_err(move |error| blame(&url, error)).boxed()
    }
}

#[async_trait]
impl WorkerChannel for NamedWorker {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Replies> {
        settings::send(context.session_config().options(), &mut headers);
        let nodes = match &request.plan {
            MaybeEncoded::Decoded(plan) => count_nodes(plan),
            MaybeEncoded::Encoded(_) => 0,
        };
        let call = (self.client).coordinator_channel(headers, request, messages, metrics, context);
        let replies = call.await.map_err(|error| blame(&self.url, error))?;
        Ok(self.named(ending_in_metrics(replies, nodes)))
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let call = self.client.execute_task(headers, request, metrics, context);
        let streams = call.await.map_err(|error| blame(&self.url, error))?;
        Ok(streams.into_iter().map(|rows| self.named(rows)).collect())
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        let call = self.client.get_worker_info(request);
        call.await.map_err(|error| blame(&self.url, error))
    }
}

/// A task that nothing asked for rows, such as one behind an empty left, reports no metrics, and
/// `EXPLAIN ANALYZE` would wait for them for ever. This reports empty ones in their place.
fn ending_in_metrics(replies: Replies, nodes: usize) -> Replies {
    let mut blank = Some(WorkerToCoordinatorMsg::TaskMetrics(TaskMetrics {
        pre_order_plan_metrics: vec![MetricsSet::new(); nodes],
        task_metrics: MetricsSet::new(),
    }));
    let replies = replies.map(Some).chain(stream::iter([None]));
    let filled = replies.filter_map(move |reply| {
        if matches!(reply, Some(Ok(WorkerToCoordinatorMsg::TaskMetrics(_)))) {
            blank = None;
        }
        ready(reply.or_else(|| blank.take().map(Ok)))
    });
    filled.boxed()
}

/// Puts the address in the message itself, since hosts often show only an error's root.
fn blame(url: &Url, error: DataFusionError) -> DataFusionError {
    let cause = match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => {
            return DataFusionError::ResourcesExhausted(format!("worker {url}: {cause}"));
        }
        DataFusionError::External(failure) => {
            // A transport error prints as a bare category; its cause is at the end of the chain.
            let mut cause: &dyn Error = failure.as_ref();
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            match cause.downcast_ref::<Status>() {
                Some(status) => status.message().to_owned(),
                None => cause.to_string(),
            }
        }
        root => root.message().into_owned(),
    };
    DataFusionError::Execution(format!("worker {url}: {cause}"))
}
