//! The engine's part of `asof_join` and `horizon_join`: which right row each pair gets.
//!
//! Only times, keys and row numbers pass through the join. It emits pairs in any order, and each
//! is put in its place by its left row's number, so nothing is sorted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, NullBufferBuilder, RecordBatch};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema, SchemaRef};
use datafusion::common::{Column, Result, ScalarValue, exec_datafusion_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, Expr, SessionContext};
use datafusion_horizon::{HorizonBuilderExt, HorizonDataFrameExt, Interval, MatchOptions, Offsets};
use horizon_kernels::{batch_like, nanos_per_tick, offset_nanos, ticks};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;

use crate::exchange::Batches;
use crate::frame::Frame;
use crate::ordered::match_ordered;
use crate::watch::{Engine, Watch, raise};

const TIME: &str = "time";
const TIE: &str = "tie";
pub const ROW: &str = "row";
const UNMATCHED: i32 = -1;

/// Below this many rows, handing work to another thread costs more than it saves.
const PARALLEL_ROWS: usize = 1 << 15;

/// How rows are matched. Both sides name their columns `time`, `key0`, `key1` and so on. The
/// right may also have `tie`, and the columns `value0`, `value1`... that are wanted of it.
#[derive(FromPyObject)]
pub struct Rule {
    /// Rising, in nanoseconds or an integer time's own scale. An as-of join has none.
    pub offsets: Option<Vec<i64>>,
    pub tolerance: Option<i64>,
    pub backward: bool,
    pub forward: bool,
    pub strict: bool,
}

/// One match for each left row and offset, in that order. For a right in memory it is the row's
/// number, and for one that the engine reads it is the row's values.
pub fn match_rows(
    engine: &Arc<Engine>,
    left: &Bound<'_, PyAny>,
    right: &Bound<'_, PyAny>,
    rule: &Rule,
) -> PyResult<Batches> {
    let py = left.py();
    let left = Batches::import(left)?;
    let right = match right.cast::<Frame>() {
        Ok(frame) => Right::Query(frame.get().plan.clone()),
        Err(_) => Right::Memory(Batches::import(right)?),
    };
    py.detach(|| {
        let failed = |error| raise(error, "");
        if let Right::Memory(right) = &right {
            let threads = engine
                .session
                .context()
                .state_ref()
                .read()
                .config()
                .target_partitions();
            if let Some(rows) = match_ordered(&left, right, rule, threads).map_err(failed)? {
                return Ok(rows);
            }
        }
        let mut places = Places::new(&left, rule)?;
        let join = Join::new(engine, &left, right, rule).map_err(failed)?;
        let mut watch = Watch::new(engine, &"".into());
        let mut schema = Arc::new(Schema::empty());
        // `nearest` looks both ways, and the earlier row keeps a draw.
        for (forward, wanted) in [(false, rule.backward), (true, rule.forward)] {
            if wanted {
                let frame = join.looking(forward).map_err(failed)?;
                let mut query = match join.values {
                    Some(_) => watch.start(frame)?,
                    None => watch.start_in_memory(frame)?,
                };
                schema = query.schema();
                while let Some(pairs) = watch.next_batch(&mut query)? {
                    places.put(&pairs, &join).map_err(failed)?;
                }
            }
        }
        places.finish(&schema, &join).map_err(failed)
    })
}

enum Right {
    Memory(Batches),
    Query(LogicalPlan),
}

struct Join<'a> {
    state: SessionState,
    left: LogicalPlan,
    right: LogicalPlan,
    rule: &'a Rule,
    left_time: DataType,
    /// How many of the right's values are wanted, or `None` for its row numbers.
    values: Option<usize>,
}

impl<'a> Join<'a> {
    fn new(engine: &Engine, left: &Batches, right: Right, rule: &'a Rule) -> Result<Self> {
        let rows = match &right {
            Right::Memory(right) => left.rows().max(right.rows()),
            Right::Query(_) => left.rows(),
        };
        let numbers = Int32Array::from_iter_values(0..row_count(rows)?);
        let context = engine.session.context();
        let (state, right, values) = match right {
            Right::Memory(table) => {
                let right = numbered(&table, &numbers, "right")?;
                (bare_state(context, rows), right, None)
            }
            Right::Query(plan) => {
                let values = names(&plan, "value").count();
                let right = LogicalPlanBuilder::from(plan).alias("right")?.build()?;
                (context.state(), right, Some(values))
            }
        };
        Ok(Self {
            state,
            left: numbered(left, &numbers, "left")?,
            right,
            rule,
            left_time: left.schema.field_with_name(TIME)?.data_type().clone(),
            values,
        })
    }

    /// The query whose columns are: the right's row number or values, the left's row number,
    /// then the offset and both times where they are needed.
    fn looking(&self, forward: bool) -> Result<DataFrame> {
        let interval = |length| match nanos_per_tick(&self.left_time) {
            Some(_) => Interval::from(ScalarValue::DurationNanosecond(Some(length))),
            None => Interval::from(length),
        };
        let mut options = MatchOptions::new().time(TIME).on(names(&self.left, "key"));
        if names(&self.right, TIE).next().is_some() {
            options = options.tiebreak(TIE);
        }
        if let Some(tolerance) = self.rule.tolerance {
            options = options.tolerance(interval(tolerance));
        }
        options = if forward { options.forward() } else { options };
        options = if self.rule.strict {
            options.strict()
        } else {
            options
        };

        let frame = |plan: &LogicalPlan| DataFrame::new(self.state.clone(), plan.clone());
        let (left, right) = (frame(&self.left), frame(&self.right));
        let joined = match &self.rule.offsets {
            None => left.asof_join(right, options)?,
            Some(offsets) => {
                let offsets = Offsets::list(offsets.iter().copied().map(interval));
                left.horizon_join(right, options, offsets)?
            }
        };

        let column = |table, name: &str| Expr::Column(Column::new(Some(table), name));
        let mut columns: Vec<_> = match self.values {
            None => vec![column("right", ROW)],
            Some(_) => (names(&self.right, "value").map(|name| column("right", name))).collect(),
        };
        columns.push(column("left", ROW));
        columns.extend((self.rule.offsets.is_some()).then(|| column("h", "offset")));
        if self.rule.backward && self.rule.forward {
            columns.extend([column("left", TIME), column("right", TIME)]);
        }
        let (state, plan) = joined.into_parts();
        Ok(DataFrame::new(
            state,
            LogicalPlanBuilder::from(plan).project(columns)?.build()?,
        ))
    }
}

fn names<'a>(plan: &'a LogicalPlan, stem: &'a str) -> impl Iterator<Item = &'a str> {
    let all = plan
        .schema()
        .fields()
        .iter()
        .map(|field| field.name().as_str());
    all.filter(move |name| name.starts_with(stem))
}

/// A state with only what a join of two tables in memory needs. Copying every function and trying
/// every rule takes longer than joining ten thousand rows.
fn bare_state(context: &SessionContext, rows: usize) -> SessionState {
    let mut config = context.copied_config();
    if rows < PARALLEL_ROWS {
        config = config.with_target_partitions(1);
    }
    SessionStateBuilder::new()
        .with_session_id(String::new())
        .with_config(config.with_create_default_catalog_and_schema(false))
        .with_runtime_env(context.runtime_env())
        .with_analyzer_rules(Vec::new())
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .with_horizon()
        .build()
}

/// Row numbers have 32 bits, which halves what a large join writes.
fn row_count(rows: usize) -> Result<i32> {
    i32::try_from(rows).map_err(|_| {
        exec_datafusion_err!(
            "a join of frames takes {} rows at most, not {rows}; use SQL",
            i32::MAX
        )
    })
}

/// A scan of `table`, with its rows' numbers.
fn numbered(table: &Batches, numbers: &Int32Array, name: &str) -> Result<LogicalPlan> {
    let mut fields = table.schema.fields().to_vec();
    fields.push(Arc::new(Field::new(ROW, DataType::Int32, false)));
    let schema = Arc::new(Schema::new(fields));
    let mut start = 0;
    let batches = table.batches.iter().map(|batch| {
        let numbers: ArrayRef = Arc::new(numbers.slice(start, batch.num_rows()));
        start += batch.num_rows();
        RecordBatch::try_new(Arc::clone(&schema), [batch.columns(), &[numbers]].concat())
    });
    let batches = batches.collect::<Result<_, _>>()?;
    let table = Arc::new(MemTable::try_new(schema, vec![batches])?);
    LogicalPlanBuilder::scan(name, provider_as_source(table), None)?.build()
}

/// The match of each left row and offset.
struct Places {
    /// A right row's number, or a position in `values`.
    matches: Vec<i32>,
    /// How far each match is from its target, when looking both ways.
    distances: Vec<u128>,
    values: Vec<RecordBatch>,
    value_rows: usize,
}

impl Places {
    fn new(left: &Batches, rule: &Rule) -> PyResult<Self> {
        fn filled<T: Clone>(value: T, count: usize) -> PyResult<Vec<T>> {
            let mut all = Vec::new();
            all.try_reserve_exact(count).map_err(|_| {
                PyMemoryError::new_err(format!(
                    "a result of {count} rows does not fit in memory; aggregate it in SQL"
                ))
            })?;
            all.resize(count, value);
            Ok(all)
        }

        let count = left
            .rows()
            .saturating_mul(rule.offsets.as_ref().map_or(1, Vec::len));
        Ok(Self {
            matches: filled(UNMATCHED, count)?,
            distances: filled(
                u128::MAX,
                if rule.backward && rule.forward {
                    count
                } else {
                    0
                },
            )?,
            values: Vec::new(),
            value_rows: 0,
        })
    }

    fn put(&mut self, pairs: &RecordBatch, join: &Join<'_>) -> Result<()> {
        let (found, rest) = pairs.columns().split_at(join.values.unwrap_or(1));
        let sources = match join.values {
            None => found[0].as_primitive::<Int32Type>().clone(),
            Some(count) => {
                self.values.push(pairs.project(&Vec::from_iter(0..count))?);
                let start = row_count(self.value_rows)?;
                self.value_rows += pairs.num_rows();
                Int32Array::from_iter_values(start..row_count(self.value_rows)?)
            }
        };

        let rows = rest[0].as_primitive::<Int32Type>().values();
        let offset_unit = offset_nanos(&join.left_time).unwrap_or(1);
        let grid =
            (join.rule.offsets.as_ref()).map(|grid| (grid, rest[1].as_primitive::<Int64Type>()));
        let place_and_offset = |pair: usize| match grid {
            None => (rows[pair] as usize, 0),
            Some((grid, offsets)) => {
                let offset = offsets.value(pair) * offset_unit;
                let rank = grid.partition_point(|&earlier| earlier < offset);
                (rows[pair] as usize * grid.len() + rank, offset)
            }
        };

        let ([.., left_times, right_times], false) = (rest, self.distances.is_empty()) else {
            for (pair, source) in sources.iter().enumerate() {
                self.matches[place_and_offset(pair).0] = source.unwrap_or(UNMATCHED);
            }
            return Ok(());
        };
        let unit = |times: &ArrayRef| i128::from(nanos_per_tick(times.data_type()).unwrap_or(1));
        let (left_unit, right_unit) = (unit(left_times), unit(right_times));
        let (left_times, right_times) = (ticks(left_times)?, ticks(right_times)?);
        for pair in (0..pairs.num_rows()).filter(|&pair| right_times.is_valid(pair)) {
            let (place, offset) = place_and_offset(pair);
            let target = i128::from(left_times.value(pair)) * left_unit + i128::from(offset);
            let distance = target.abs_diff(i128::from(right_times.value(pair)) * right_unit);
            if distance < self.distances[place] {
                self.distances[place] = distance;
                self.matches[place] = sources.value(pair);
            }
        }
        Ok(())
    }

    fn finish(self, pairs: &SchemaRef, join: &Join<'_>) -> Result<Batches> {
        let matches = positions(self.matches);
        let Some(count) = join.values else {
            let numbers = RecordBatch::try_from_iter([(ROW, Arc::new(matches) as ArrayRef)])?;
            return Ok(numbers.into());
        };
        let values = Batches {
            schema: Arc::new(pairs.project(&Vec::from_iter(0..count))?),
            batches: self.values,
        };
        take_rows(&values, &matches)
    }
}

/// `matches`, with a NULL over each that is negative.
pub fn positions(matches: Vec<i32>) -> Int32Array {
    let mut valid = NullBufferBuilder::new(matches.len());
    for run in matches.chunks(1024) {
        match run.iter().fold(0, |signs, at| signs | at) < 0 {
            true => run.iter().for_each(|&at| valid.append(at >= 0)),
            false => valid.append_n_non_nulls(run.len()),
        }
    }
    Int32Array::new(matches.into(), valid.finish())
}

/// The rows of `table` at `rows`, and NULLs where that is NULL.
pub fn take_rows(table: &Batches, rows: &dyn Array) -> Result<Batches> {
    let whole = table.whole()?;
    let columns = whole
        .columns()
        .iter()
        .map(|column| take(column, rows, None));
    let fields = table
        .schema
        .fields()
        .iter()
        .map(|f| f.as_ref().clone().with_nullable(true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    Ok(batch_like(&schema, columns.collect::<Result<_, _>>()?, rows.len())?.into())
}
