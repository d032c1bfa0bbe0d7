//! Carries a session's settings to the workers, which the engine does only for its own.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion_horizon::HorizonOptions;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use url::form_urlencoded::{Serializer, parse};

const HEADER: &str = "x-horizon-settings";

/// The settings that a running plan reads.
fn entries(options: &ConfigOptions) -> Vec<(String, String)> {
    let prefixes = ["datafusion.execution.", "horizon."];
    let mut entries = options.entries();
    entries.retain(|entry| prefixes.iter().any(|prefix| entry.key.starts_with(prefix)));
    let set = entries.into_iter();
    set.filter_map(|entry| Some((entry.key, entry.value?)))
        .collect()
}

/// Adds the settings that differ from the defaults.
pub(crate) fn send(options: &ConfigOptions, headers: &mut HeaderMap) {
    let mut defaults = ConfigOptions::default();
    defaults.extensions.insert(HorizonOptions::default());
    let defaults = entries(&defaults);
    let mut changed = entries(options);
    // A worker uses as many threads as it has, not as many as its caller.
    changed.retain(|entry| !defaults.contains(entry) && !entry.0.ends_with(".target_partitions"));
    let text = Serializer::new(String::new())
        .extend_pairs(changed)
        .finish();
    let value = HeaderValue::from_str(&text).expect("form encoding leaves only visible ASCII");
    headers.insert(HEADER, value);
}

pub(crate) fn receive(headers: &HeaderMap, options: &mut ConfigOptions) -> Result<()> {
    let text = headers.get(HEADER).map_or(&[][..], HeaderValue::as_bytes);
    parse(text).try_for_each(|(key, value)| options.set(&key, &value))
}
