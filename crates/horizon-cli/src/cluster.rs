//! The options that put a session on workers.

use std::path::{Path, PathBuf};

use datafusion::common::{Result, config_datafusion_err};
use horizon_distributed::{Cluster, Credentials};

/// The workers that a session sends its large scans to.
#[derive(Debug, Clone, Default)]
pub struct ClusterOptions {
    /// Their addresses. With none, queries run in this process.
    pub workers: Vec<String>,
    /// A PEM file with the authority that signed the workers' certificates.
    pub tls_ca: Option<PathBuf>,
}

impl ClusterOptions {
    pub(crate) fn cluster(&self) -> Result<Option<Cluster>> {
        if self.workers.is_empty() {
            return Ok(None);
        }
        Cluster::new(&self.workers, credentials(self.tls_ca.as_deref())?).map(Some)
    }
}

pub(crate) fn credentials(authority: Option<&Path>) -> Result<Credentials> {
    let credentials = Credentials::from_env()?;
    Ok(match authority {
        Some(path) => credentials.with_authority(read(path)?),
        None => credentials,
    })
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| config_datafusion_err!("cannot read '{}': {error}", path.display()))
}
