//! Reads numbers as they are written in different countries.

use std::borrow::Cow;

/// What separates a number's whole part from its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

/// How a column writes its numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digits {
    /// The decimal mark, where thousands may be grouped. `None` is plain `1234.5` alone.
    pub mark: Option<Mark>,
    /// Whether the user declared a number. If not, a value that a number would not keep, such
    /// as `0700`, is refused.
    pub declared: bool,
}

impl Digits {
    pub fn integer(self, text: &str) -> Option<i64> {
        let plain = self.plain(text)?;
        match plain.split_once('.') {
            None => plain.parse().ok(),
            Some((whole, zeros)) if zeros.bytes().all(|digit| digit == b'0') => whole.parse().ok(),
            Some(_) => None,
        }
    }

    pub fn float(self, text: &str) -> Option<f64> {
        let plain = self.plain(text)?;
        let number = plain.parse().ok()?;
        (self.declared || !outgrows_float(&plain)).then_some(number)
    }

    /// Whether the number is written with no fraction and fits an integer.
    pub fn is_whole(self, text: &str) -> bool {
        (self.plain(text)).is_some_and(|plain| plain.parse::<i64>().is_ok())
    }

    /// `text` with a decimal point and no grouping.
    fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        if !self.declared && has_leading_zero(text) {
            return None;
        }
        let (mark, other) = match self.mark {
            None => return Some(text.into()),
            Some(Mark::Point) => ('.', ','),
            Some(Mark::Comma) => (',', '.'),
        };
        let (whole, fraction) = match text.split_once(mark) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (text, None),
        };
        let mut groups = whole.split([other, '\'', ' ', '\u{a0}', '\u{202f}']);
        let mut plain = groups.next()?.to_owned();
        let first = plain.trim_start_matches(['-', '+']);
        let may_group = (1..=3).contains(&first.len()) && first != "0";
        for group in groups {
            if !may_group || group.len() != 3 {
                return None;
            }
            plain.push_str(group);
        }
        plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        Some(plain.into())
    }
}

/// Whether `text` starts like `0700`, which is a code and not a quantity.
pub fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// Whether a float would lose digits of a long identifier, or of epoch seconds with nanoseconds.
fn outgrows_float(plain: &str) -> bool {
    if plain.len() <= 15 || plain.contains(['e', 'E']) {
        return false;
    }
    let unsigned = plain.trim_start_matches(['-', '+']);
    match unsigned.split_once('.') {
        None => unsigned
            .parse::<u64>()
            .map_or(true, |whole| whole > 1 << 53),
        Some((whole, fraction)) => {
            whole.len() >= 10 && whole.len() + fraction.trim_end_matches('0').len() > 17
        }
    }
}
