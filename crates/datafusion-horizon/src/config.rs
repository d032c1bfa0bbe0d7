//! The `horizon.*` settings.

use std::any::Any;
use std::fmt::Display;

use datafusion::common::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions, Visit,
};
use datafusion::common::{DataFusionError, Result, config_namespace};
use horizon_kernels::{ScanMode, ScanOptions};

config_namespace! {
    /// The settings that `SET horizon.name = value` changes.
    pub struct HorizonOptions {
        /// The most offsets that one join may have.
        pub max_offsets: usize, default = 100_000
        /// How a join scans time-ordered rows: 'adaptive', 'backward' or 'forward'.
        pub scan: Scan, default = Scan::default()
        /// An adaptive scan turns forward when it walks back this many times as far as it advances.
        pub switch_factor: usize, default = ScanOptions::default().factor
        /// The rows that a scan must advance before `switch_factor` is applied.
        pub switch_min_gap: usize, default = ScanOptions::default().min_gap
        /// An adaptive scan turns forward as soon as it has walked back this many rows.
        pub switch_rows: usize, default = ScanOptions::default().max_walk
        /// The most rows that a join scans as one frame.
        pub frame_rows: usize, default = 1 << 20
        /// Whether a join drops the right rows that no left row matches before it indexes them.
        pub sieve: bool, default = true
        /// Whether a join skips files, row groups and pages by their statistics.
        pub prune: bool, default = true
        /// Whether a join computes the aggregate above it, without making rows of its pairs.
        pub fuse_aggregate: bool, default = true
        /// Whether window functions run on this extension's operator.
        pub window: bool, default = true
        /// On a cluster, the most bytes of a left or a memory table that are sent with a plan.
        pub broadcast_bytes: usize, default = 64 << 20
    }
}

impl ConfigExtension for HorizonOptions {
    const PREFIX: &'static str = "horizon";
}

impl HorizonOptions {
    /// The settings in `config`, or the defaults where none are registered.
    pub fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

// `extensions_options!` would list the settings without their prefix, where SHOW cannot find them.
impl ExtensionOptions for HorizonOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ConfigField::set(self, key, value)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let mut entries = Entries(vec![]);
        self.visit(&mut entries, Self::PREFIX, "");
        entries.0
    }
}

struct Entries(Vec<ConfigEntry>);

impl Visit for Entries {
    fn some<V: Display>(&mut self, key: &str, value: V, description: &'static str) {
        self.0.push(ConfigEntry {
            key: key.to_owned(),
            value: Some(value.to_string()),
            description,
        });
    }

    fn none(&mut self, key: &str, description: &'static str) {
        self.0.push(ConfigEntry {
            key: key.to_owned(),
            value: None,
            description,
        });
    }
}

/// The value of `horizon.scan`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Scan(pub ScanMode);

impl ConfigField for Scan {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        visitor.some(key, self.0, description);
    }

    fn set(&mut self, _: &str, value: &str) -> Result<()> {
        self.0 = value.parse().map_err(DataFusionError::Configuration)?;
        Ok(())
    }
}
