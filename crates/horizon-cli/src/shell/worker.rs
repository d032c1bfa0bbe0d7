//! `horizon worker`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::common::Result;
use horizon_distributed::WorkerOptions;

use crate::Session;
use crate::cluster::{credentials, read};

#[derive(Args)]
pub struct WorkerArguments {
    /// The address to listen on; any but loopback needs TLS
    #[arg(long, default_value = "127.0.0.1:7407", value_name = "IP:PORT")]
    listen: SocketAddr,

    /// This worker's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// Serves with the session's threads, memory limit and object stores, until interrupted.
pub fn run(session: &Session, arguments: &WorkerArguments, authority: Option<&Path>) -> Result<()> {
    let threads = session.context().copied_config().target_partitions();
    let mut options = WorkerOptions::new(credentials(authority)?)
        .with_runtime(session.context().runtime_env())
        .with_session(move |mut task| {
            let options = task.config().get_or_insert_default().options_mut();
            options.execution.target_partitions = threads;
            task
        });
    if let (Some(certificate), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) {
        options = options.with_tls(read(certificate)?, read(key)?);
    }
    let address = arguments.listen;
    futures::executor::block_on(session.spawn(async move {
        let worker = options.listen(address).await?;
        eprintln!("listening on {}", worker.url());
        worker.serve().await
    }))
}
