//! Which cases a property test runs.

use std::ops::Range;

const VARIABLE: &str = "HORIZON_SEEDS";

/// The seeds to run: `0..default`, unless `HORIZON_SEEDS` holds a count or a range like `17..18`.
pub fn seeds(default: u64) -> Range<u64> {
    let Ok(text) = std::env::var(VARIABLE) else {
        return 0..default;
    };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    match (start.parse(), end.parse()) {
        (Ok(start), Ok(end)) => start..end,
        _ => panic!("{VARIABLE} must be a count or a range such as 17..18, not '{text}'"),
    }
}
