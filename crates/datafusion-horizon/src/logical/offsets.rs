//! The offsets of a horizon join.

use std::fmt;

use datafusion::common::{Result, ScalarValue, plan_err};

use super::clock::Clock;
use super::interval::{Interval, length};
use crate::length::Length;

/// How many items of a list a plan shows.
const SHOWN: usize = 12;

/// The offsets of a horizon join. They are checked when the join is built.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Offsets {
    shape: Shape,
    pub(super) intervals: Vec<Interval>,
    mirrored: bool,
    pub(super) alias: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
enum Shape {
    List,
    Range,
    Logarithmic { points: usize },
}

impl Offsets {
    /// The given offsets, which must increase strictly.
    pub fn list(offsets: impl IntoIterator<Item = impl Into<Interval>>) -> Self {
        Self::new(Shape::List, offsets.into_iter().map(Into::into).collect())
    }

    /// `from`, and every `step` after it that is not past `to`.
    pub fn range(
        from: impl Into<Interval>,
        to: impl Into<Interval>,
        step: impl Into<Interval>,
    ) -> Self {
        Self::new(Shape::Range, vec![from.into(), to.into(), step.into()])
    }

    /// `points` offsets from `from` to `to`, both positive, each a constant factor above the last.
    /// They are rounded to the unit of `h.offset`, and any that then coincide count once.
    pub fn logarithmic(from: impl Into<Interval>, to: impl Into<Interval>, points: usize) -> Self {
        Self::new(Shape::Logarithmic { points }, vec![from.into(), to.into()])
    }

    /// Adds zero and the negative of each offset, to see both sides of every trade.
    pub fn mirrored(self) -> Self {
        Self {
            mirrored: true,
            ..self
        }
    }

    /// Names the table of `offset`, `seconds` and `timestamp`, which is `h` by default.
    pub fn alias(self, name: impl Into<String>) -> Self {
        Self {
            alias: name.into(),
            ..self
        }
    }

    fn new(shape: Shape, intervals: Vec<Interval>) -> Self {
        Self {
            shape,
            intervals,
            mirrored: false,
            alias: "h".to_owned(),
        }
    }

    /// The offsets in the unit of `h.offset`. More than `limit` are refused before they are made.
    pub(super) fn resolve(&self, clock: &Clock, limit: usize) -> Result<Vec<i64>> {
        let length = |at: usize| self.intervals[at].length();
        let mut offsets = match self.shape {
            Shape::List => list(&self.intervals, clock, limit)?,
            Shape::Range => range([length(0)?, length(1)?, length(2)?], clock, limit)?,
            Shape::Logarithmic { points } => {
                logarithmic([length(0)?, length(1)?], points, clock, limit)?
            }
        };
        if self.mirrored {
            let negatives: Vec<_> = offsets
                .iter()
                .filter_map(|offset| offset.checked_neg())
                .collect();
            offsets.extend(negatives.into_iter().chain([0]));
            offsets.sort_unstable();
            offsets.dedup();
            check_count(offsets.len() as u128, limit)?;
        }
        Ok(offsets)
    }
}

fn check_count(count: u128, limit: usize) -> Result<()> {
    if count > limit as u128 {
        return plan_err!(
            "a join may have {limit} offsets, but this one has {count}; use fewer, or raise horizon.max_offsets"
        );
    }
    Ok(())
}

fn list(intervals: &[Interval], clock: &Clock, limit: usize) -> Result<Vec<i64>> {
    check_count(intervals.len() as u128, limit)?;
    let mut lengths = vec![];
    for interval in intervals {
        let Some(items) = interval.items()? else {
            lengths.push(interval.length()?);
            continue;
        };
        check_count((lengths.len() + items.len()) as u128, limit)?;
        for item in 0..items.len() {
            lengths.push(length(&ScalarValue::try_from_array(&items, item)?)?);
        }
    }
    check_count(lengths.len() as u128, limit)?;
    if lengths.is_empty() {
        return plan_err!("LIST needs at least one offset, as in LIST (0, 1s)");
    }
    let offsets = lengths
        .iter()
        .map(|length| clock.offset(*length))
        .collect::<Result<Vec<_>>>()?;
    if let Some(at) = offsets.windows(2).position(|pair| pair[0] >= pair[1]) {
        return plan_err!(
            "the offsets of a LIST must increase strictly, but {} follows {}; sort them and drop repeats",
            lengths[at + 1],
            lengths[at]
        );
    }
    Ok(offsets)
}

fn range([from, to, step]: [Length; 3], clock: &Clock, limit: usize) -> Result<Vec<i64>> {
    let (start, end, stride) = (
        clock.measure(from)?,
        clock.measure(to)?,
        clock.measure(step)?,
    );
    if stride <= 0 {
        return plan_err!(
            "the STEP of a RANGE must be positive, but it is {step}; count upwards from the least offset"
        );
    }
    if start > end {
        return plan_err!("a RANGE needs FROM <= TO, but it runs from {from} to {to}; swap them");
    }
    let steps = end.abs_diff(start) / stride.unsigned_abs();
    check_count(steps.saturating_add(1), limit)?;
    let (first, stride) = (
        i128::from(clock.offset(from)?),
        i128::from(clock.offset(step)?),
    );
    (0..=steps as i128)
        .map(|at| {
            i64::try_from(first + at * stride).or_else(|_| {
                plan_err!("the RANGE to {to} overflows the 64 bits of h.offset; use a shorter one")
            })
        })
        .collect()
}

fn logarithmic(
    [from, to]: [Length; 2],
    points: usize,
    clock: &Clock,
    limit: usize,
) -> Result<Vec<i64>> {
    let (first, last) = (clock.offset(from)?, clock.offset(to)?);
    if first <= 0 || last <= first || points < 2 {
        return plan_err!(
            "a logarithmic grid needs 0 < from < to and two points or more, not {points} from {from} to {to}; \
             mirror it for zero and negative offsets"
        );
    }
    check_count(points as u128, limit)?;
    let ratio = last as f64 / first as f64;
    let inner = (1..points - 1).map(|at| {
        let exact = first as f64 * ratio.powf(at as f64 / (points - 1) as f64);
        (exact.round() as i64).clamp(first, last)
    });
    let mut offsets: Vec<_> = [first].into_iter().chain(inner).chain([last]).collect();
    offsets.dedup();
    Ok(offsets)
}

impl fmt::Display for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = &self.intervals;
        match self.shape {
            Shape::Range => write!(
                f,
                "RANGE FROM {} TO {} STEP {}",
                parts[0], parts[1], parts[2]
            )?,
            Shape::Logarithmic { points } => {
                write!(f, "{points} LOGARITHMIC FROM {} TO {}", parts[0], parts[1])?
            }
            Shape::List => {
                let mut shown: Vec<_> = parts.iter().take(SHOWN).map(ToString::to_string).collect();
                if parts.len() > SHOWN {
                    shown.push(format!("and {} more", parts.len() - SHOWN));
                }
                write!(f, "LIST ({})", shown.join(", "))?;
            }
        }
        write!(
            f,
            "{} AS {}",
            if self.mirrored { " MIRRORED" } else { "" },
            self.alias
        )
    }
}
