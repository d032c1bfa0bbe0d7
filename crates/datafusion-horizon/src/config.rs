//! The `horizon.*` settings.

use std::any::Any;
use std::fmt::Display;

use datafusion::common::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions, Visit,
};
use datafusion::common::{Result, config_namespace};

config_namespace! {
    /// The settings that `SET horizon.name = value` changes.
    pub struct HorizonOptions {
        /// The most offsets that one join may have.
        pub max_offsets: usize, default = 100_000
        /// Whether window functions run on this extension's operator.
        pub window: bool, default = true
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
