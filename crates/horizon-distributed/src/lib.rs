//! Runs datafusion-horizon's queries on several machines, with `datafusion-distributed`.
//!
//! [`WorkerOptions`] starts a worker, and [`ClusterExt::with_cluster`] makes a session send its
//! work to some. `docs/distributed.md` describes the plans and the security model.

mod access;
mod channel;
mod cluster;
mod codec;
mod plan;
mod planner;
mod settings;
mod worker;

pub use access::{Credentials, TOKEN_VARIABLE};
pub use cluster::{Cluster, ClusterExt};
pub use codec::HorizonCodec;
pub use worker::{ListeningWorker, WorkerOptions};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/distributed.md")]
struct Manual;
