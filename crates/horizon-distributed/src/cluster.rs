//! Sets up a coordinator.

use std::sync::Arc;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::{
    DistributedConfig, DistributedExt, SessionStateBuilderExt, WorkerResolver,
};
use url::Url;

use crate::channel::Channels;
use crate::planner::{ClusterPlanner, deal_leaf};
use crate::{Credentials, HorizonCodec};

/// Some workers, and the credentials to call them with.
#[derive(Debug, Clone)]
pub struct Cluster {
    workers: Vec<Url>,
    credentials: Credentials,
}

impl Cluster {
    /// Checks the addresses. Workers are first called when a query needs them.
    pub fn new(
        workers: impl IntoIterator<Item = impl AsRef<str>>,
        credentials: Credentials,
    ) -> Result<Self> {
        let parse = |address: &str| {
            let url = Url::parse(address.trim()).map_err(|_| {
                config_datafusion_err!(
                    "'{address}' is not a worker's address: write https://host:port"
                )
            })?;
            credentials.check_address(&url).map(|()| url)
        };
        let workers = workers.into_iter().map(|address| parse(address.as_ref()));
        let workers = workers.collect::<Result<Vec<_>>>()?;
        if workers.is_empty() {
            return config_err!("a cluster needs the address of at least one worker");
        }
        Ok(Self {
            workers,
            credentials,
        })
    }
}

impl WorkerResolver for Cluster {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.workers.clone())
    }
}

/// Makes a session the coordinator of a [`Cluster`].
pub trait ClusterExt {
    /// Runs large file scans, and what can be split with them, on the cluster. Call it after
    /// `with_horizon`.
    fn with_cluster(self, cluster: Cluster) -> Self;
}

impl ClusterExt for SessionStateBuilder {
    fn with_cluster(mut self, cluster: Cluster) -> Self {
        let local = self.query_planner().take();
        // The engine keeps a stage of one task on the coordinator, so a lone worker gets two.
        let tasks = cluster.workers.len().max(2);
        let mut builder = (self.with_distributed_planner())
            .with_distributed_user_codec(HorizonCodec)
            .with_distributed_scale_up_leaf_node_handler(deal_leaf)
            .with_distributed_channel_resolver(Channels::new(cluster.credentials.clone()))
            .with_distributed_worker_resolver(cluster);
        let options = builder.config().get_or_insert_default().options_mut();
        // A left that proves too large to hold runs again, which this filter would not survive.
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        if let Some(engine) = options.extensions.get_mut::<DistributedConfig>() {
            engine.max_tasks_per_stage = tasks;
            // Its own union node hides the order of the branches from our operators.
            engine.children_isolator_unions = false;
        }
        builder.with_query_planner(Arc::new(ClusterPlanner { local }))
    }
}
