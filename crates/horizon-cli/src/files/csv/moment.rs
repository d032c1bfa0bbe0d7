//! Reads dates and times.

use std::sync::Arc;

use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

const ISO: &str = "%Y-%m-%d";

/// The ways to write a date that are recognised. A time of day may follow any of them.
const DATE_PATTERNS: [&str; 17] = [
    ISO,
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%y/%m/%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
    "%B %d %Y",
];

/// A date, perhaps with a time.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// In UTC if `zoned`, and otherwise as written.
    pub at: NaiveDateTime,
    pub timed: bool,
    pub zoned: bool,
}

/// One way to write a moment.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub text: Arc<str>,
    items: Arc<[Item<'static>]>,
}

impl Pattern {
    /// `None` if `text` is not a `strftime` pattern.
    pub fn new(text: &str) -> Option<Self> {
        Some(Self {
            text: text.into(),
            items: StrftimeItems::new(text).parse_to_owned().ok()?.into(),
        })
    }

    /// Every pattern that is recognised without an option.
    pub fn known() -> Vec<Self> {
        DATE_PATTERNS.into_iter().filter_map(Self::new).collect()
    }

    pub fn read(&self, text: &str) -> Option<Moment> {
        if &*self.text == ISO
            && let Some(moment) = read_iso(text)
        {
            return Some(moment);
        }
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, text, self.items.iter()).ok()?;
        let offset = parsed.offset();
        if let Ok(local) = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)) {
            return rest.is_empty().then_some(Moment {
                at: local.checked_sub_signed(TimeDelta::seconds(offset.unwrap_or(0).into()))?,
                timed: true,
                zoned: offset.is_some(),
            });
        }
        // `%Y` would take the 25 of 03/04/25 for the year 25.
        let date = (parsed.to_naive_date().ok()).filter(|date| date.year() >= 1000)?;
        with_time_of_day(date, rest)
    }
}

fn read_iso(text: &str) -> Option<Moment> {
    let at = string_to_datetime(&Utc, text).ok()?.naive_utc();
    let time = text.get(11..).unwrap_or_default();
    Some(Moment {
        at,
        timed: !time.is_empty(),
        zoned: !(time.bytes()).all(|byte| matches!(byte, b'0'..=b':' | b'.')),
    })
}

fn with_time_of_day(date: NaiveDate, rest: &str) -> Option<Moment> {
    let naive = |nanoseconds| Moment {
        at: date.and_time(NaiveTime::MIN) + TimeDelta::nanoseconds(nanoseconds),
        timed: !rest.is_empty(),
        zoned: false,
    };
    if rest.is_empty() {
        return Some(naive(0));
    }
    // FIX puts a dash before the time, and kdb+ a D.
    let time = rest.strip_prefix([' ', 'T', '-', 'D', ','])?.trim_start();
    let time = time.replace(',', ".");
    (time_of_day(&time).map(naive)).or_else(|| read_iso(&format!("{date}T{time}")))
}

/// Nanoseconds since midnight.
pub fn time_of_day(text: &str) -> Option<i64> {
    string_to_time_nanoseconds(text).ok()
}

pub fn timestamp_type(zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Nanosecond, zoned.then(|| "UTC".into()))
}

/// The type of `values`, if there are any and all are ISO 8601 timestamps of one kind.
pub fn iso_timestamp_type<'a>(values: impl Iterator<Item = &'a str>) -> Option<DataType> {
    let mut moments = values.map(|text| read_iso(text).filter(|moment| moment.timed));
    let zoned = moments.next()??.zoned;
    let alike = moments.all(|moment| moment.is_some_and(|moment| moment.zoned == zoned));
    alike.then(|| timestamp_type(zoned))
}
