//! The short spelling of an offset or tolerance: `-500ms`, `1m`, `250`.
//!
//! The fuzz target includes this file by path, so it uses the standard library alone.

use std::fmt;
use std::str::FromStr;

pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;

/// Longest first. Of two names for one unit, the first is the one we print.
const UNITS: [(&str, i128); 11] = [
    ("d", DAY),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("min", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("T", 1_000_000),
    ("us", 1_000),
    ("U", 1_000),
    ("ns", 1),
    ("n", 1),
];

/// A signed distance along a time column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Length {
    /// Written with a unit.
    Nanos(i128),
    /// Written without one: zero, or a distance in an integer time column's own scale.
    Plain(i128),
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let unit = unsigned.trim_start_matches(|c: char| c.is_ascii_digit());
        if unit.len() == unsigned.len() || unit.starts_with('.') {
            return Err(format!(
                "an interval is a whole number and a unit, such as 5s or -1500ms, not '{text}'"
            ));
        }
        let too_long = || format!("the interval '{text}' overflows; use a shorter one");
        let number = &text[..text.len() - unit.len()];
        let count: i128 = number.parse().map_err(|_| too_long())?;
        match UNITS.iter().find(|(name, _)| *name == unit) {
            Some((_, nanos)) => count
                .checked_mul(*nanos)
                .map(Self::Nanos)
                .ok_or_else(too_long),
            None if unit.is_empty() => Ok(Self::Plain(count)),
            None if matches!(unit, "M" | "mo" | "y" | "Y") => Err(no_fixed_length(text)),
            None => Err(format!(
                "the interval '{text}' has the unknown unit '{unit}'; units are case-sensitive: \
                 ns (or n), us (U), ms (T), s, m (min), h and d"
            )),
        }
    }
}

/// The complaint about an interval in months or years.
pub fn no_fixed_length(text: &str) -> String {
    format!("months and years have no fixed length, so write '{text}' in days, such as 30d")
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Plain(count) => write!(f, "{count}"),
            Self::Nanos(0) => write!(f, "0s"),
            Self::Nanos(nanos) => {
                let exact = UNITS.into_iter().find(|(_, size)| nanos % size == 0);
                let (unit, size) = exact.unwrap_or(("ns", 1));
                write!(f, "{}{unit}", nanos / size)
            }
        }
    }
}
