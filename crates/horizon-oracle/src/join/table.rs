//! The rows of a random table. Both sides have the same columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use rand::Rng;
use rand::rngs::StdRng;

use super::clock::{Clock, time_array};
use super::key::Key;
use super::pick;
use super::source::Source;

#[derive(Debug)]
pub(super) struct Row {
    /// The row's place in input order.
    pub id: i64,
    pub ts: Option<i128>,
    /// The columns `k0`, `k1` and so on.
    pub keys: Vec<Option<u8>>,
    pub seq: Option<i64>,
    pub v: Option<i64>,
    pub tag: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Order {
    Time,
    KeyThenTime,
    /// Sorted but for a few late rows.
    NearlyTime,
    Shuffled,
}

#[derive(Debug)]
pub(super) struct Table {
    pub name: String,
    pub rows: Vec<Row>,
    pub batch: RecordBatch,
    pub source: Source,
    order: Order,
}

impl Table {
    /// Table 0 is the left, `trades`; the others are `quotes1`, `quotes2` and so on.
    pub fn draw(
        rng: &mut StdRng,
        table: usize,
        len: usize,
        clock: &Clock,
        keys: &[Key],
        mut source: Source,
    ) -> Self {
        use Order::*;
        let order = match source.declares_order() {
            true => Time,
            false => pick(rng, &[Time, Time, KeyThenTime, NearlyTime, Shuffled]),
        };
        let nulls = pick(rng, &[0.0, 0.0, 0.03, 0.3]);
        let null_times = if source.declares_order() { 0.0 } else { nulls };
        // A left that covers little of the right's time leaves something to prune.
        let steps = match table == 0 && rng.random_bool(0.5) {
            true => {
                let start = rng.random_range(0..clock.span);
                start..=start + clock.span / 20
            }
            false => 0..=clock.span,
        };
        let mut rows: Vec<_> = (0..len)
            .map(|_| {
                let step = rng.random_range(steps.clone());
                Row {
                    id: 0,
                    ts: maybe(rng, null_times, |rng| clock.time(rng, table, step)),
                    keys: (keys.iter())
                        .map(|key| maybe(rng, nulls, |rng| key.value(rng)))
                        .collect(),
                    seq: maybe(rng, 0.2, |rng| rng.random_range(-2..3)),
                    v: maybe(rng, 0.1, |rng| rng.random_range(0..10)),
                    tag: maybe(rng, 0.1, |rng| {
                        pick(rng, &["buy", "sell", "a tag too long to be inlined"])
                    }),
                }
            })
            .collect();
        match order {
            Time | NearlyTime => rows.sort_by_key(|row| row.ts),
            KeyThenTime => rows.sort_by_key(|row| (row.keys.clone(), row.ts)),
            Shuffled => {}
        }
        if order == NearlyTime && len > 0 {
            for _ in 0..3 {
                rows.swap(rng.random_range(0..len), rng.random_range(0..len));
            }
        }
        (0..).zip(&mut rows).for_each(|(id, row)| row.id = id);

        let key_types: Vec<_> = keys.iter().map(|key| key.draw_type(rng)).collect();
        let batch = to_batch(&rows, &clock.types[table], keys, &key_types);
        if !source.can_hold(&batch.schema()) {
            source = Source::Memory;
        }
        let name = match table {
            0 => "trades".to_owned(),
            _ => format!("quotes{table}"),
        };
        Self {
            name,
            rows,
            batch,
            source,
            order,
        }
    }

    pub fn describe(&self) -> String {
        let schema = self.batch.schema();
        let varying = schema.fields().iter().skip(4);
        let types: Vec<_> = varying
            .map(|field| format!("{} {}", field.name(), field.data_type()))
            .collect();
        let (name, source, order) = (&self.name, self.source, self.order);
        let (rows, types) = (self.rows.len(), types.join(", "));
        format!("{name}: {rows} rows, {source:?}, order {order:?}, {types}")
    }
}

fn maybe<T>(rng: &mut StdRng, nulls: f64, value: impl FnOnce(&mut StdRng) -> T) -> Option<T> {
    (!rng.random_bool(nulls)).then(|| value(rng))
}

fn to_batch(rows: &[Row], time: &DataType, keys: &[Key], key_types: &[DataType]) -> RecordBatch {
    let ints = |value: fn(&Row) -> Option<i64>| -> ArrayRef {
        Arc::new(rows.iter().map(value).collect::<Int64Array>())
    };
    let tags: StringArray = rows.iter().map(|row| row.tag).collect();
    let mut columns = vec![
        ("id".to_owned(), ints(|row| Some(row.id))),
        ("seq".to_owned(), ints(|row| row.seq)),
        ("v".to_owned(), ints(|row| row.v)),
        ("tag".to_owned(), Arc::new(tags)),
        ("ts".to_owned(), time_array(time, rows.iter().map(|r| r.ts))),
    ];
    for (k, (key, data_type)) in keys.iter().zip(key_types).enumerate() {
        let values = rows.iter().map(|row| row.keys[k]);
        columns.push((format!("k{k}"), key.array(data_type, values)));
    }
    RecordBatch::try_from_iter(columns).expect("the columns have one length")
}
