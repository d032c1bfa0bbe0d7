//! The `horizon.*` settings.

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;

extensions_options! {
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
