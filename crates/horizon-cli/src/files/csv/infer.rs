//! Chooses each column's notation from a sample of its values.

use super::CsvOptions;
use super::moment::{Pattern, time_of_day};
use super::notation::{Notation, boolean, is_missing};
use super::number::{Digits, Mark, has_leading_zero};
use super::options::Declared;

/// Values on which a pattern must get a footing before it is tried on the whole sample.
const TRIAL_VALUES: usize = 16;

/// A column's name and its sampled cells.
pub struct Column<'a> {
    name: &'a str,
    values: Vec<&'a str>,
}

impl<'a> Column<'a> {
    pub fn new(name: &'a str, cells: impl Iterator<Item = &'a str>) -> Self {
        let values = cells.map(str::trim).filter(|text| !is_missing(text));
        Self {
            name,
            values: values.collect(),
        }
    }

    fn all(&self, fits: impl Fn(&str) -> bool) -> bool {
        self.values.iter().all(|text| fits(text))
    }

    fn count(&self, fits: impl Fn(&str) -> bool) -> usize {
        self.values.iter().filter(|text| fits(text)).count()
    }

    fn most(&self, fits: impl Fn(&str) -> bool) -> bool {
        self.count(fits) * 2 > self.values.len()
    }

    fn all_numbers(&self, mark: Option<Mark>, declared: bool) -> bool {
        let digits = Digits { mark, declared };
        self.all(|text| digits.float(text).is_some() || digits.is_whole(text))
    }
}

/// The notation of each column, or a message about what is ambiguous.
///
/// A column that is mostly fractions or times keeps that type, so that a stray word in it is
/// refused by name and does not turn every price into text.
pub fn notations(
    columns: &[Column<'_>],
    delimiter: u8,
    options: &CsvOptions,
) -> Result<Vec<Notation>, String> {
    let only = |mark, other| {
        (columns.iter()).any(|column| {
            column.all_numbers(Some(mark), false) && !column.all_numbers(Some(other), false)
        })
    };
    let shown = if only(Mark::Point, Mark::Comma) {
        Some(Mark::Point)
    } else if only(Mark::Comma, Mark::Point) {
        Some(Mark::Comma)
    } else {
        (delimiter == b',').then_some(Mark::Point)
    };
    let mark = options.decimal.or(shown);
    (columns.iter())
        .map(|column| notation(column, mark, options))
        .collect()
}

fn notation(
    column: &Column<'_>,
    mark: Option<Mark>,
    options: &CsvOptions,
) -> Result<Notation, String> {
    let chosen = options.timestamp_format.as_deref().and_then(Pattern::new);
    if let Some(&declared) = options.types.get(column.name) {
        let digits = || {
            let found = digits(column, mark, true)?;
            Ok::<_, String>(found.unwrap_or(Digits {
                mark,
                declared: true,
            }))
        };
        return Ok(match declared {
            Declared::Text => Notation::Text,
            Declared::Boolean => Notation::Boolean,
            Declared::Integer => Notation::Integer(digits()?),
            Declared::Float => Notation::Float(digits()?),
            Declared::Time => Notation::Time,
            Declared::Date | Declared::Timestamp => {
                let pattern = match chosen.filter(|pattern| reads_most(column, pattern)) {
                    Some(pattern) => pattern,
                    None => known_pattern(column)?.unwrap_or_else(|| Pattern::known().remove(0)),
                };
                moments(column, pattern, Some(declared))
            }
        });
    }

    // Epoch seconds would fit every column of whole numbers, so they have to be declared.
    if let Some(pattern) = chosen.filter(|p| !p.text.contains("%s") && reads_most(column, p)) {
        return Ok(moments(column, pattern, None));
    }
    if column.all(|text| !text.contains(|c: char| c.is_ascii_digit())) {
        let flags = !column.values.is_empty() && column.all(|text| boolean(text).is_some());
        return Ok(if flags {
            Notation::Boolean
        } else {
            Notation::Text
        });
    }
    if let Some(digits) = digits(column, mark, false)? {
        if column.all(|text| digits.is_whole(text)) {
            return Ok(Notation::Integer(digits));
        }
        return Ok(Notation::Float(digits));
    }
    if column.most(|text| text.bytes().all(|byte| byte.is_ascii_digit())) {
        return Ok(Notation::Text);
    }
    if let Some(pattern) = known_pattern(column)? {
        return Ok(moments(column, pattern, None));
    }
    if column.most(|text| time_of_day(text).is_some()) {
        return Ok(Notation::Time);
    }
    let digits = Digits {
        mark,
        declared: false,
    };
    if column.most(|text| digits.float(text).is_some()) && column.count(has_leading_zero) == 0 {
        return Ok(Notation::Float(digits));
    }
    Ok(Notation::Text)
}

/// How the column writes numbers, if it holds nothing else. `mark` is the file's, if known.
fn digits(
    column: &Column<'_>,
    mark: Option<Mark>,
    declared: bool,
) -> Result<Option<Digits>, String> {
    let order = match mark {
        Some(Mark::Comma) => [Some(Mark::Comma), None, Some(Mark::Point)],
        _ => [None, Some(Mark::Point), Some(Mark::Comma)],
    };
    let mut fitting = (order.into_iter()).filter(|&mark| column.all_numbers(mark, declared));
    let Some(found) = fitting.next() else {
        return Ok(None);
    };
    if mark.is_none()
        && found.is_some()
        && let Some(value) = column.values.iter().find(|text| text.contains(','))
        && fitting.next().is_some()
    {
        return Err(format!(
            "the comma of '{value}' in column '{}' may mark decimals or thousands; set the CSV \
             option decimal to ',' or '.', or declare the column text with types",
            column.name
        ));
    }
    Ok(Some(Digits {
        mark: found,
        declared,
    }))
}

fn reads_most(column: &Column<'_>, pattern: &Pattern) -> bool {
    column.most(|text| pattern.read(text).is_some())
}

/// The pattern that reads the most values, if that is over half of them.
fn known_pattern(column: &Column<'_>) -> Result<Option<Pattern>, String> {
    let trial = &column.values[..column.values.len().min(TRIAL_VALUES)];
    let mut counted: Vec<_> = (Pattern::known().into_iter())
        .filter(|pattern| trial.iter().any(|text| pattern.read(text).is_some()))
        .map(|pattern| (column.count(|text| pattern.read(text).is_some()), pattern))
        .filter(|(count, _)| count * 2 > column.values.len())
        .collect();
    counted.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    match counted.as_slice() {
        [(best, first), (next, second), ..] if best == next => Err(format!(
            "'{}' in column '{}' may be {} or {}; set the CSV option timestamp_format to one",
            column.values[0], column.name, first.text, second.text
        )),
        _ => Ok(counted.into_iter().next().map(|(_, pattern)| pattern)),
    }
}

fn moments(column: &Column<'_>, pattern: Pattern, declared: Option<Declared>) -> Notation {
    let read = || column.values.iter().filter_map(|text| pattern.read(text));
    let timed = match declared {
        Some(declared) => declared == Declared::Timestamp,
        None => read().any(|moment| moment.timed),
    };
    let zoned = read().next().is_some_and(|moment| moment.zoned);
    match timed {
        true => Notation::Timestamp { pattern, zoned },
        false => Notation::Date(pattern),
    }
}
