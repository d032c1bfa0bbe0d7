//! One join clause: what it means, and the ways to write it.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::clock::Clock;
use super::key::{Key, KeyKind};
use super::pick;
use super::source::Source;
use super::table::{Row, Table};

#[derive(Debug, Clone, Copy, PartialEq)]
enum KeyRule {
    Equal,
    NullSafe,
    /// The right's key is the left's plus one.
    Next,
    /// Equal, through an expression on each side.
    Suffixed,
}

/// What stands between the right table and the join.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Relation {
    Table,
    Filtered,
    Reversed,
}

#[derive(Debug)]
pub(super) struct Clause {
    /// The right's place among the case's tables.
    pub table: usize,
    /// Whether this is an `ASOF JOIN`, which ignores the offsets.
    pub asof: bool,
    relation: Relation,
    comparison: &'static str,
    keys: Vec<(usize, KeyRule)>,
    tolerance: Option<i128>,
    tiebreak: bool,
    left_predicate: bool,
    right_predicate: bool,
}

impl Clause {
    pub fn draw(
        rng: &mut StdRng,
        asof: bool,
        table: usize,
        source: Source,
        clock: &Clock,
        keys: &[Key],
    ) -> Self {
        let endless = source == Source::Stream;
        let comparison = pick(rng, &[">=", ">=", ">=", ">", "<=", "<"]);
        let bounded = rng.random_bool(0.3) || (endless && comparison.starts_with('<'));
        let steps = pick(rng, &[0, 1, 2, clock.span / 10, clock.span]);
        let mut rules = Vec::new();
        for (k, key) in keys.iter().enumerate() {
            match (rng.random_range(0..10), key.kind) {
                (0, _) => {}
                (1 | 2, _) => rules.push((k, KeyRule::NullSafe)),
                (3, KeyKind::Integer) => rules.push((k, KeyRule::Next)),
                (3, KeyKind::Text) => rules.push((k, KeyRule::Suffixed)),
                _ => rules.push((k, KeyRule::Equal)),
            }
        }
        Self {
            table,
            asof,
            relation: match rng.random_range(0..12) {
                0 => Relation::Filtered,
                1 if !endless => Relation::Reversed,
                _ => Relation::Table,
            },
            comparison,
            keys: rules,
            tolerance: bounded.then(|| clock.length(rng, steps).abs()),
            tiebreak: rng.random_bool(0.2),
            left_predicate: rng.random_bool(0.12),
            right_predicate: rng.random_bool(0.12),
        }
    }

    /// The match of one left row at one offset, found by looking at every right row.
    pub fn find<'a>(&self, left: &Row, offset: i128, right: &'a Table) -> Option<&'a Row> {
        if self.left_predicate && left.v.is_none_or(|v| v <= 2) {
            return None;
        }
        let target = left.ts? + if self.asof { 0 } else { offset };
        let candidates = right.rows.iter().filter(|row| {
            let Some(time) = row.ts else { return false };
            let on_its_side = match self.comparison {
                ">=" => target >= time,
                ">" => target > time,
                "<=" => target <= time,
                _ => target < time,
            };
            on_its_side
                && self.tolerance.is_none_or(|d| (target - time).abs() <= d)
                && self.keys_match(left, row)
                && (!self.right_predicate || row.v.is_some_and(|v| v < 7))
                && (self.relation != Relation::Filtered || row.id % 3 != 0)
        });
        let sign = if self.comparison.starts_with('>') {
            1
        } else {
            -1
        };
        candidates.max_by_key(|row| {
            let place = match self.relation {
                Relation::Reversed => -row.id,
                _ => row.id,
            };
            // `None` is less than any value, so NULL loses in both directions.
            let seq = row.seq.filter(|_| self.tiebreak).map(|seq| sign * seq);
            (row.ts.map(|ts| i128::from(sign) * ts), seq, sign * place)
        })
    }

    fn keys_match(&self, left: &Row, right: &Row) -> bool {
        self.keys.iter().all(|&(k, rule)| {
            let (left, right) = (left.keys[k], right.keys[k]);
            match rule {
                KeyRule::NullSafe => left == right,
                KeyRule::Equal | KeyRule::Suffixed => left.is_some() && left == right,
                KeyRule::Next => left.is_some_and(|left| Some(left + 1) == right),
            }
        })
    }

    /// The clause in SQL, with the left called `t` and the right `r`.
    pub fn spell(&self, rng: &mut StdRng, right: &Table, r: &str, clock: &Clock) -> String {
        let join = match self.asof {
            true => pick(rng, &["ASOF JOIN", "ASOF LEFT JOIN"]),
            false => "HORIZON JOIN",
        };
        let name = &right.name;
        let relation = match self.relation {
            Relation::Table => name.clone(),
            Relation::Filtered => format!("(SELECT * FROM {name} WHERE id % 3 <> 0)"),
            Relation::Reversed => format!("(SELECT * FROM {name} ORDER BY id DESC)"),
        };
        let inequality = self.comparison != ">=" || rng.random_bool(0.3);
        let time = match self.tiebreak {
            true => "TIMESTAMP(ts, seq)",
            false if inequality || (clock.is_timestamp() && rng.random_bool(0.8)) => "",
            false => "TIMESTAMP(ts)",
        };
        let relation = aliased(rng, &relation, time, r);
        let condition = self.spell_condition(rng, r, inequality);
        let tolerance = self.tolerance.map(|d| clock.spell(rng, d));
        let tolerance = tolerance.map_or(String::new(), |d| format!(" TOLERANCE {d}"));
        format!("{join} {relation}{condition}{tolerance}")
    }

    fn spell_condition(&self, rng: &mut StdRng, r: &str, inequality: bool) -> String {
        let mut predicates = Vec::new();
        let mut sql = String::new();
        if inequality {
            let time = either_way(rng, "t.ts", self.comparison, &format!("{r}.ts"));
            match self.asof && rng.random_bool(0.5) {
                true => sql = format!(" MATCH_CONDITION ({time})"),
                false => predicates.push(time),
            }
        }
        if self.left_predicate {
            predicates.push("t.v > 2".to_owned());
        }
        if self.right_predicate {
            predicates.push(format!("{r}.v < 7"));
        }
        let plain = self.keys.iter().all(|(_, rule)| *rule == KeyRule::Equal);
        if plain && predicates.is_empty() && !self.keys.is_empty() && rng.random_bool(0.5) {
            let names: Vec<_> = self.keys.iter().map(|(k, _)| format!("k{k}")).collect();
            let list = names.join(", ");
            return match (self.asof && rng.random_bool(0.5), inequality) {
                (true, true) => format!("{sql} USING ({list})"),
                (true, false) => format!(" USING ({list}, ts)"),
                _ if names.len() == 1 && rng.random_bool(0.5) => format!("{sql} ON {list}"),
                _ => format!("{sql} ON ({list})"),
            };
        }
        for (k, rule) in &self.keys {
            let (left, right) = (format!("t.k{k}"), format!("{r}.k{k}"));
            predicates.push(match rule {
                KeyRule::Equal => either_way(rng, &left, "=", &right),
                KeyRule::NullSafe => {
                    format!(
                        "({})",
                        either_way(rng, &left, "IS NOT DISTINCT FROM", &right)
                    )
                }
                KeyRule::Next => either_way(rng, &format!("{left} + 1"), "=", &right),
                KeyRule::Suffixed => format!("({left} || 'x') = ({right} || 'x')"),
            });
        }
        predicates.shuffle(rng);
        match predicates.is_empty() {
            true => sql,
            false => format!("{sql} ON {}", predicates.join(" AND ")),
        }
    }
}

/// A relation with its alias and, unless `time` is empty, its `TIMESTAMP(...)`.
pub(super) fn aliased(rng: &mut StdRng, relation: &str, time: &str, alias: &str) -> String {
    let alias = format!("{}{alias}", pick(rng, &["", "AS "]));
    let mut words = [time, &alias];
    words.shuffle(rng);
    format!("{relation} {}", words.join(" ").trim())
}

fn either_way(rng: &mut StdRng, left: &str, operator: &str, right: &str) -> String {
    if rng.random_bool(0.7) {
        return format!("{left} {operator} {right}");
    }
    let mirrored = match operator.contains('<') {
        true => operator.replace('<', ">"),
        false => operator.replace('>', "<"),
    };
    format!("{right} {mirrored} {left}")
}
