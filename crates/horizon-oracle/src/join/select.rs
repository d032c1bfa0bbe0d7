//! What a case does with the joined rows: its select list, `WHERE` and grouping.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::cell::Cell;
use super::clock::{Clock, Family};
use super::table::Row;
use super::{pick, udaf};

/// One left row at one offset, with its match in each clause.
pub(super) struct Pair<'a> {
    pub left: &'a Row,
    pub offset: i128,
    pub matches: Vec<Option<&'a Row>>,
}

/// An expression, in SQL and in Rust.
struct Term<T = Cell> {
    sql: String,
    value: Box<dyn Fn(&Pair) -> T + Send + Sync>,
}

fn term<T>(sql: impl Into<String>, value: impl Fn(&Pair) -> T + Send + Sync + 'static) -> Term<T> {
    Term {
        sql: sql.into(),
        value: Box::new(value),
    }
}

/// A column of the match in clause `r`.
fn matched(r: usize, sql: &str, value: fn(&Row) -> Cell) -> Term {
    term(format!("r{r}.{sql}"), move |pair| {
        pair.matches[r].map_or(Cell::Null, value)
    })
}

struct Aggregate {
    function: &'static str,
    argument: Term,
    filter: Option<Term<bool>>,
}

impl Aggregate {
    fn sql(&self) -> String {
        let call = match self.function {
            "distinct" => format!("count(DISTINCT {})", self.argument.sql),
            function => format!("{function}({})", self.argument.sql),
        };
        match &self.filter {
            Some(filter) => format!("{call} FILTER (WHERE {})", filter.sql),
            None => call,
        }
    }

    fn value(&self, pairs: &[&Pair]) -> Cell {
        let values: Vec<_> = (pairs.iter())
            .filter(|pair| self.filter.as_ref().is_none_or(|f| (f.value)(pair)))
            .map(|pair| (self.argument.value)(pair))
            .filter(|value| *value != Cell::Null)
            .collect();
        let numbers = values.iter().filter_map(|value| match value {
            Cell::Int(number) => Some(*number),
            _ => None,
        });
        match self.function {
            "count" => Cell::Int(values.len() as i128),
            "distinct" => Cell::Int(BTreeSet::from_iter(&values).len() as i128),
            udaf::NAME => Cell::Int(numbers.map(|number| number * number).sum()),
            _ if values.is_empty() => Cell::Null,
            "sum" => Cell::Int(numbers.sum()),
            "avg" => Cell::float(Some(numbers.sum::<i128>() as f64 / values.len() as f64)),
            "min" => values.iter().min().expect("there are values").clone(),
            _ => values.iter().max().expect("there are values").clone(),
        }
    }
}

/// What a select list may use.
pub(super) struct Scope<'a> {
    pub clock: &'a Clock,
    pub clauses: usize,
    /// Whether there is a `HORIZON JOIN`, and so an `h`.
    pub horizon: bool,
    pub aggregates: bool,
    pub udaf: bool,
}

pub(super) struct Select {
    /// The whole select list, or the group keys where there are aggregates.
    columns: Vec<Term>,
    aggregates: Vec<Aggregate>,
    filter: Option<Term<bool>>,
    group_by: bool,
}

impl Select {
    pub fn draw(rng: &mut StdRng, scope: &Scope) -> Self {
        let filter = rng.random_bool(0.25).then(|| draw_condition(rng, scope));
        let mut columns = left_and_offset_columns(scope);
        columns.shuffle(rng);
        let mut aggregates = Vec::new();
        if scope.aggregates && rng.random_bool(0.45) {
            columns.truncate(rng.random_range(0..=3));
            if rng.random_bool(0.15) {
                columns.push(matched(0, "v", |row| Cell::int(row.v)));
            }
            for r in 0..scope.clauses {
                let count = rng.random_range(1..=3);
                aggregates.extend((0..count).map(|_| draw_aggregate(rng, scope, r)));
            }
        } else {
            columns.truncate(rng.random_range(1..=columns.len()));
            for r in 0..scope.clauses {
                let mut own = vec![
                    matched(r, "ts", |row| Cell::int(row.ts)),
                    matched(r, "v", |row| Cell::int(row.v)),
                    matched(r, "tag", |row| Cell::text(row.tag)),
                ];
                own.retain(|_| rng.random_bool(0.4));
                if rng.random_bool(0.95) {
                    own.push(matched(r, "id", |row| Cell::int(Some(row.id))));
                }
                columns.append(&mut own);
            }
        }
        let keyed = !aggregates.is_empty() && !columns.is_empty();
        Self {
            group_by: keyed && (!scope.horizon || rng.random_bool(0.5)),
            columns,
            aggregates,
            filter,
        }
    }

    pub fn sql(&self, from: &str) -> String {
        let keys: Vec<_> = self.columns.iter().map(|key| key.sql.clone()).collect();
        let items = (keys.iter().cloned()).chain(self.aggregates.iter().map(Aggregate::sql));
        let items: Vec<_> = (items.enumerate())
            .map(|(number, item)| format!("{item} AS c{number}"))
            .collect();
        let mut sql = format!("SELECT {}\nFROM {from}", items.join(", "));
        if let Some(filter) = &self.filter {
            sql += &format!("\nWHERE {}", filter.sql);
        }
        if self.group_by {
            sql += &format!("\nGROUP BY {}", keys.join(", "));
        }
        sql
    }

    pub fn rows(&self, pairs: &[Pair]) -> Vec<Vec<Cell>> {
        let passes = |pair: &&Pair| self.filter.as_ref().is_none_or(|f| (f.value)(pair));
        let pairs = pairs.iter().filter(passes);
        let row = |pair: &Pair| Vec::from_iter(self.columns.iter().map(|c| (c.value)(pair)));
        if self.aggregates.is_empty() {
            return pairs.map(row).collect();
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        if self.columns.is_empty() {
            groups.insert(Vec::new(), Vec::new());
        }
        pairs.for_each(|pair| groups.entry(row(pair)).or_default().push(pair));
        let finish = |(mut row, pairs): (Vec<Cell>, Vec<&Pair>)| {
            row.extend(self.aggregates.iter().map(|call| call.value(&pairs)));
            row
        };
        groups.into_iter().map(finish).collect()
    }
}

fn left_and_offset_columns(scope: &Scope) -> Vec<Term> {
    let mut columns = vec![
        term("t.id", |pair| Cell::int(Some(pair.left.id))),
        term("t.tag", |pair| Cell::text(pair.left.tag)),
        term("t.v % 3", |pair| Cell::int(pair.left.v.map(|v| v % 3))),
    ];
    if scope.horizon {
        let unit = scope.clock.offset_unit();
        columns.extend([
            term("h.offset", move |pair| Cell::Int(pair.offset / unit)),
            term("h.offset % 2", move |pair| {
                Cell::Int(pair.offset / unit % 2)
            }),
            term("h.timestamp", |pair| {
                Cell::int(pair.left.ts.map(|ts| ts + pair.offset))
            }),
        ]);
        if scope.clock.family != Family::Integer {
            let seconds = |pair: &Pair| Cell::float(Some(pair.offset as f64 / 1e9));
            columns.push(term("h.seconds", seconds));
        }
    }
    columns
}

fn draw_condition(rng: &mut StdRng, scope: &Scope) -> Term<bool> {
    let r = rng.random_range(0..scope.clauses);
    match rng.random_range(0..5) {
        0 => term(format!("r{r}.v > 3"), move |pair| {
            pair.matches[r].is_some_and(|row| row.v > Some(3))
        }),
        1 => term(format!("r{r}.v IS NULL"), move |pair| {
            pair.matches[r].is_none_or(|row| row.v.is_none())
        }),
        2 if scope.horizon => term("h.offset >= 0", |pair| pair.offset >= 0),
        3 => term("t.tag = 'buy'", |pair| pair.left.tag == Some("buy")),
        _ => term("t.v > 1", |pair| pair.left.v > Some(1)),
    }
}

fn draw_aggregate(rng: &mut StdRng, scope: &Scope, r: usize) -> Aggregate {
    let value = move |pair: &Pair| pair.matches[r].and_then(|row| row.v);
    let id = matched(r, "id", |row| Cell::int(Some(row.id)));
    let (function, argument) = match rng.random_range(0..10) {
        0 => ("count", term("*", |_| Cell::Int(1))),
        1 => (pick(rng, &["count", "distinct", "min"]), id),
        2 => ("max", matched(r, "tag", |row| Cell::text(row.tag))),
        3 => ("max", matched(r, "ts", |row| Cell::int(row.ts))),
        4 => {
            let gain =
                move |pair: &Pair| Cell::int(value(pair).zip(pair.left.v).map(|(r, t)| r - t));
            ("avg", term(format!("r{r}.v - t.v"), gain))
        }
        5 => {
            let sql = format!("CASE WHEN t.tag = 'buy' THEN r{r}.v ELSE -r{r}.v END");
            let signed = move |pair: &Pair| {
                let sign = if pair.left.tag == Some("buy") { 1 } else { -1 };
                Cell::int(value(pair).map(|v| sign * v))
            };
            ("sum", term(sql, signed))
        }
        6 => {
            // Dividing once for each left row, ahead of the CASE, would fail on zero.
            let sql = format!("CASE WHEN t.v <> 0 THEN 100 / t.v + r{r}.v END");
            let guarded = move |pair: &Pair| {
                let share = pair.left.v.and_then(|v| 100_i64.checked_div(v));
                Cell::int(share.zip(value(pair)).map(|(share, v)| share + v))
            };
            ("sum", term(sql, guarded))
        }
        7 if scope.udaf => (udaf::NAME, id),
        _ => ("sum", id),
    };
    Aggregate {
        function,
        argument,
        filter: rng.random_bool(0.15).then(|| draw_condition(rng, scope)),
    }
}
