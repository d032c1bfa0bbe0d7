//! A random window, and random functions over it.

use arrow::compute::SortOptions;
use rand::prelude::*;

/// A column that functions read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Float,
    Integer,
    Decimal,
    Text,
}

impl Input {
    pub const ALL: [Self; 4] = [Self::Float, Self::Integer, Self::Decimal, Self::Text];

    pub fn name(self) -> &'static str {
        ["x", "n", "d", "s"][self as usize]
    }
}

/// The type of the first `ORDER BY` column. Whichever it is, it holds a whole number of steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Integer,
    Unsigned,
    Timestamp,
    Float,
    Decimal,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Units {
    Rows,
    Range,
    Groups,
}

/// Its ends are negative before the current row.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub units: Units,
    pub start: Option<i64>,
    pub end: i64,
}

#[derive(Debug)]
pub struct Call {
    pub function: &'static str,
    pub input: Input,
    /// The second argument of `nth_value`, `lag` and `lead`.
    pub count: i64,
    pub has_default: bool,
    pub ignore_nulls: bool,
    pub filtered: bool,
    pub frame: Frame,
}

#[derive(Debug)]
pub struct Query {
    /// How many of `k` and `j` partition it.
    pub keys: usize,
    /// The directions of `o`, and of `p` if that orders it too.
    pub order: Vec<SortOptions>,
    pub clock: Clock,
    pub calls: Vec<Call>,
}

const ANY_TYPE: [&str; 4] = ["count", "count_distinct", "min", "max"];
const SUMS: [&str; 2] = ["sum", "avg"];
const MOMENTS: [&str; 7] = [
    "var_samp",
    "var_pop",
    "stddev",
    "stddev_pop",
    "covar_samp",
    "covar_pop",
    "corr",
];
const PICKS: [&str; 5] = ["first_value", "last_value", "nth_value", "lag", "lead"];
const RANKS: [&str; 4] = ["row_number", "rank", "dense_rank", "count_rows"];

pub fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).expect("there are choices")
}

impl Query {
    pub fn random(random: &mut StdRng) -> Self {
        use Clock::*;
        let columns = pick(random, &[1, 1, 2]);
        let order = (0..columns)
            .map(|_| SortOptions::new(random.random_bool(0.3), random.random()))
            .collect();
        let clock = pick(
            random,
            &[Integer, Unsigned, Timestamp, Float, Decimal, Text],
        );
        let measurable = columns == 1 && clock != Text;
        let calls = (0..random.random_range(1..=4))
            .map(|_| Call::random(random, measurable))
            .collect();
        Self {
            keys: pick(random, &[0, 1, 1, 1, 2, 2]),
            order,
            clock,
            calls,
        }
    }

    pub fn sql(&self) -> String {
        let partition = ["", "PARTITION BY k", "PARTITION BY k, j"][self.keys];
        let order = ["o", "p"]
            .iter()
            .zip(&self.order)
            .map(|(column, options)| format!("{column} {options}"));
        let order = order.collect::<Vec<_>>().join(", ");
        let calls = self.calls.iter().enumerate().map(|(index, call)| {
            format!(
                "{} OVER ({partition} ORDER BY {order} {}) AS r{index}",
                call.sql(),
                call.frame.sql(self.clock)
            )
        });
        format!(
            "SELECT id, {} FROM ticks",
            calls.collect::<Vec<_>>().join(", ")
        )
    }
}

impl Call {
    fn random(random: &mut StdRng, measurable: bool) -> Self {
        let family = pick(
            random,
            &[&ANY_TYPE[..], &SUMS, &MOMENTS, &PICKS, &PICKS, &RANKS],
        );
        let function = pick(random, family);
        let inputs = match function {
            _ if family == MOMENTS => &Input::ALL[..2],
            _ if family == SUMS => &Input::ALL[..3],
            "count_distinct" => &Input::ALL[1..],
            _ => &Input::ALL,
        };
        let count = random.random_range(-3..=3);
        Self {
            function,
            input: pick(random, inputs),
            count: if count == 0 && function == "nth_value" {
                1
            } else {
                count
            },
            has_default: random.random(),
            ignore_nulls: family == PICKS && random.random(),
            filtered: family != PICKS
                && (family != RANKS || function == "count_rows")
                && random.random_bool(0.3),
            frame: Frame::random(random, measurable),
        }
    }

    fn sql(&self) -> String {
        let (function, input, count) = (self.function, self.input.name(), self.count);
        let call = match function {
            "count_rows" => "count(*)".to_owned(),
            "count_distinct" => format!("count(DISTINCT {input})"),
            "row_number" | "rank" | "dense_rank" => format!("{function}()"),
            "covar_samp" | "covar_pop" | "corr" => format!("{function}({input}, y)"),
            "lag" | "lead" if self.has_default => format!("{function}({input}, {count}, 77)"),
            "lag" | "lead" | "nth_value" => format!("{function}({input}, {count})"),
            _ => format!("{function}({input})"),
        };
        let nulls = if self.ignore_nulls {
            " IGNORE NULLS"
        } else {
            ""
        };
        let filter = if self.filtered {
            " FILTER (WHERE keep)"
        } else {
            ""
        };
        format!("{call}{nulls}{filter}")
    }
}

impl Frame {
    fn random(random: &mut StdRng, measurable: bool) -> Self {
        let units = pick(random, &[Units::Rows, Units::Range, Units::Groups]);
        let mut ends = [0; 2].map(|_| pick(random, &[-20, -5, -2, -1, 0, 0, 0, 1, 3, 9]));
        ends.sort_unstable();
        if units == Units::Range && !measurable {
            ends = [0; 2];
        }
        Self {
            units,
            start: random.random_bool(0.75).then_some(ends[0]),
            end: ends[1],
        }
    }

    fn sql(&self, clock: Clock) -> String {
        let bound = |steps: i64| {
            let length = match (self.units, clock) {
                (Units::Range, Clock::Timestamp) => format!("INTERVAL '{} seconds'", steps.abs()),
                (Units::Range, Clock::Float | Clock::Decimal) => {
                    (steps.abs() as f64 / 4.0).to_string()
                }
                _ => steps.abs().to_string(),
            };
            match steps {
                0 => "CURRENT ROW".to_owned(),
                1.. => format!("{length} FOLLOWING"),
                _ => format!("{length} PRECEDING"),
            }
        };
        let start = self.start.map_or("UNBOUNDED PRECEDING".to_owned(), bound);
        format!("{:?} BETWEEN {start} AND {}", self.units, bound(self.end))
    }
}
