//! A whole random join: tables, settings, query and answer.

use std::fmt;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use datafusion_horizon::HorizonExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cell::{Cell, rows_of};
use super::clause::{Clause, aliased};
use super::clock::Clock;
use super::key::Key;
use super::select::{Pair, Scope, Select};
use super::source::{Source, register};
use super::table::Table;
use super::{pick, udaf};

/// The kind of input that a case has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JoinProfile {
    /// Memory tables and files, mostly with far more quotes than lookups.
    Tables,
    /// Sides large enough to outgrow a small memory limit.
    Large,
    /// At least one side that never ends.
    Streams,
    /// Mostly Parquet on the right, and only functions that every process has.
    Files,
}

/// A random join with its answer. It prints as everything needed to run it again.
pub struct JoinCase {
    seed: u64,
    profile: JoinProfile,
    tables: Vec<Table>,
    clauses: Vec<Clause>,
    offsets: Vec<i128>,
    select: Select,
    settings: Vec<(&'static str, String)>,
    sql: String,
}

impl JoinCase {
    /// The case that `seed` stands for.
    pub fn draw(seed: u64, profile: JoinProfile) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let rights = pick(rng, &[1, 1, 1, 2, 3]);
        let clock = Clock::draw(rng, 1 + rights);
        let keys = pick(rng, &[0, 1, 1, 1, 1, 2, 3]);
        let keys: Vec<_> = (0..keys).map(|_| Key::draw(rng)).collect();
        let tables = draw_tables(rng, profile, &clock, &keys);

        let horizon = rng.random_bool(0.75);
        let asofs = match horizon {
            true => usize::from(rng.random_bool(0.1)),
            false => rights.min(2),
        };
        let horizons = if horizon { rights } else { 0 };
        let clauses: Vec<_> = (0..asofs + horizons)
            .map(|clause| {
                let table = rng.random_range(1..=rights);
                let source = tables[table].source;
                Clause::draw(rng, clause < asofs, table, source, &clock, &keys)
            })
            .collect();

        let named = !clock.is_timestamp() || rng.random_bool(0.2);
        let left = pick(rng, &["trades", "trades", "(SELECT * FROM trades)"]);
        let mut from = aliased(rng, left, if named { "TIMESTAMP(ts)" } else { "" }, "t");
        for (r, clause) in clauses.iter().enumerate() {
            let right = &tables[clause.table];
            from += &format!("\n{}", clause.spell(rng, right, &format!("r{r}"), &clock));
        }
        let mut offsets = vec![0];
        if horizon {
            let most = if profile == JoinProfile::Large { 2 } else { 7 };
            let sql;
            (offsets, sql) = draw_offsets(rng, &clock, most);
            from += &format!("\n{sql} AS h");
        }

        let scope = Scope {
            clock: &clock,
            clauses: clauses.len(),
            horizon,
            aggregates: profile != JoinProfile::Streams,
            udaf: profile != JoinProfile::Files,
        };
        let select = Select::draw(rng, &scope);
        let sql = match (select.sql(&from), rng.random_range(0..10)) {
            (sql, 0) => format!("WITH joined AS ({sql})\nSELECT * FROM joined"),
            (sql, _) => sql,
        };
        let largest = tables.iter().map(|table| table.rows.len()).max();
        let settings = draw_settings(rng, largest.unwrap_or(0));
        Self {
            seed,
            profile,
            tables,
            clauses,
            offsets,
            select,
            settings,
            sql,
        }
    }

    /// Applies the case's settings to `ctx`, registers its tables there and runs its query.
    ///
    /// Returns the executed plan, for its metrics. A wrong answer is an error that shows where it
    /// first differs.
    pub async fn check(&self, ctx: &SessionContext) -> Result<Arc<dyn ExecutionPlan>> {
        for (name, value) in &self.settings {
            ctx.sql(&format!("SET {name} = '{value}'")).await?;
        }
        ctx.register_udaf(udaf::sum_of_squares());
        let folder = tempfile::tempdir()?;
        let mut rng = StdRng::seed_from_u64(self.seed);
        for table in &self.tables {
            register(&mut rng, table, ctx, folder.path()).await?;
        }
        let frame = ctx.horizon_sql(&self.sql).await?;
        let plan = frame.create_physical_plan().await?;
        let mut actual = rows_of(&collect(Arc::clone(&plan), ctx.task_ctx()).await?)?;
        let mut expected = self.answer();
        actual.sort();
        expected.sort();
        let mut rows = 0..actual.len().max(expected.len());
        match rows.find(|&row| actual.get(row) != expected.get(row)) {
            None => Ok(plan),
            Some(row) => exec_err!(
                "wrong answer: {} rows for {}; sorted row {row} is\n  {:?}, not\n  {:?}",
                actual.len(),
                expected.len(),
                actual.get(row),
                expected.get(row)
            ),
        }
    }

    fn answer(&self) -> Vec<Vec<Cell>> {
        let mut pairs = Vec::new();
        for left in &self.tables[0].rows {
            for &offset in &self.offsets {
                let find = |clause: &Clause| clause.find(left, offset, &self.tables[clause.table]);
                pairs.push(Pair {
                    left,
                    offset,
                    matches: self.clauses.iter().map(find).collect(),
                });
            }
        }
        self.select.rows(&pairs)
    }
}

impl fmt::Display for JoinCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (seed, profile) = (self.seed, self.profile);
        writeln!(f, "HORIZON_SEEDS={seed}..{} ({profile:?})", seed + 1)?;
        for table in &self.tables {
            writeln!(f, "-- {}", table.describe())?;
        }
        for (name, value) in &self.settings {
            write!(f, "SET {name} = '{value}'; ")?;
        }
        write!(f, "\n{}", self.sql)
    }
}

fn draw_tables(rng: &mut StdRng, profile: JoinProfile, clock: &Clock, keys: &[Key]) -> Vec<Table> {
    use Source::*;
    let bounded = [Memory, Memory, TimeOrdered, Parquet, Parquet, Csv];
    let (left_ends, rights_end) = match profile {
        JoinProfile::Streams => pick(rng, &[(false, false), (false, true), (true, false)]),
        _ => (true, true),
    };
    let (left_rows, right_rows) = match profile {
        JoinProfile::Large => pick(rng, &[(6_000, 60), (30, 6_000), (2_500, 2_500)]),
        _ => pick(
            rng,
            &[(3, 6), (4, 300), (6, 3_000), (25, 1_500), (150, 150)],
        ),
    };
    let draw = |table: usize| {
        let (ends, most) = match table {
            0 => (left_ends, left_rows),
            _ => (
                rights_end || (table > 1 && rng.random_bool(0.3)),
                right_rows,
            ),
        };
        let source = match profile {
            _ if !ends => Stream,
            JoinProfile::Files if rng.random_bool(if table == 0 { 0.5 } else { 0.9 }) => Parquet,
            _ => pick(rng, &bounded),
        };
        let len = match rng.random_bool(0.02) {
            true => 0,
            false => rng.random_range(most / 3..=most),
        };
        Table::draw(rng, table, len, clock, keys, source)
    };
    (0..clock.types.len()).map(draw).collect()
}

fn draw_offsets(rng: &mut StdRng, clock: &Clock, most: i128) -> (Vec<i128>, String) {
    let count = rng.random_range(1..=most);
    let reach = pick(rng, &[2, 2, clock.span / 8 + 1, clock.span]);
    let mut length = |range| {
        let steps = rng.random_range(range);
        clock.length(rng, steps)
    };
    let mut offsets: Vec<_> = (0..count).map(|_| length(-reach..=reach)).collect();
    let step = length(1..=reach / count + 1).max(clock.offset_unit());
    if rng.random_bool(0.5) {
        offsets.sort_unstable();
        offsets.dedup();
        let list: Vec<_> = offsets.iter().map(|&at| clock.spell(rng, at)).collect();
        return (offsets, format!("LIST ({})", list.join(", ")));
    }
    let from = offsets[0];
    // A `TO` between two steps stops at the earlier one.
    let to = from + (count - 1) * step + pick(rng, &[0, step - clock.offset_unit()]);
    let offsets = (0..count).map(|number| from + number * step).collect();
    let [from, to, step] = [from, to, step].map(|length| clock.spell(rng, length));
    (offsets, format!("RANGE FROM {from} TO {to} STEP {step}"))
}

/// Small limits make small tables cross the boundaries that large ones do.
fn draw_settings(rng: &mut StdRng, rows: usize) -> Vec<(&'static str, String)> {
    let batch_sizes: &[&str] = match rows {
        ..=300 => &["1", "2", "7", "8192"],
        _ => &["16", "100", "8192"],
    };
    let mostly_on = &["true", "true", "true", "false"];
    let choices: [(_, &[&str]); _] = [
        ("datafusion.execution.batch_size", batch_sizes),
        (
            "datafusion.execution.target_partitions",
            &["1", "2", "3", "16"],
        ),
        (
            "datafusion.optimizer.repartition_file_min_size",
            &["1", "10000000"],
        ),
        (
            "datafusion.execution.parquet.pushdown_filters",
            &["false", "false", "true"],
        ),
        (
            "horizon.scan",
            &["adaptive", "adaptive", "backward", "forward"],
        ),
        ("horizon.fuse_aggregate", mostly_on),
        ("horizon.sieve", mostly_on),
        ("horizon.prune", mostly_on),
        ("horizon.frame_rows", &["5", "64", "500", "1000000"]),
        ("horizon.switch_factor", &["1", "8"]),
        ("horizon.switch_min_gap", &["1", "16", "1024"]),
        ("horizon.switch_rows", &["4", "64", "131072"]),
    ];
    let draw = |(name, values): (_, &[&str])| (name, pick(rng, values).to_owned());
    choices.map(draw).into()
}
