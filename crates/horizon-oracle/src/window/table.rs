//! Random rows in a random order, as a table that may declare it.

use std::cmp::Ordering;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMillisecondArray, UInt64Array,
};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::MemTable;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::SortExpr;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{ParquetReadOptions, SessionContext, col};
use rand::prelude::*;

use super::WindowSource;
use super::answer::Value;
use super::query::{Clock, Input, Query, pick};

#[derive(Clone, Debug)]
pub struct Row {
    /// Its place in the input.
    pub id: usize,
    pub keys: [Option<i64>; 2],
    pub order: [Option<i64>; 2],
    /// One for each [`Input`].
    pub inputs: [Value; 4],
    pub y: Option<f64>,
    pub keep: Option<bool>,
}

fn compare(a: Option<i64>, b: Option<i64>, options: SortOptions) -> Ordering {
    match (a, b) {
        (Some(a), Some(b)) if options.descending => b.cmp(&a),
        (Some(a), Some(b)) => a.cmp(&b),
        _ if options.nulls_first => a.is_some().cmp(&b.is_some()),
        _ => b.is_some().cmp(&a.is_some()),
    }
}

impl Row {
    pub fn compare(&self, other: &Self, order: &[SortOptions]) -> Ordering {
        let columns = order
            .iter()
            .enumerate()
            .map(|(at, &options)| compare(self.order[at], other.order[at], options));
        columns.fold(Ordering::Equal, Ordering::then)
    }

    fn random(random: &mut StdRng, keys: i64, times: i64, nulls: f64, odd_floats: f64) -> Self {
        let mut draw =
            |below: i64| (!random.random_bool(nulls)).then(|| random.random_range(0..below));
        let (key_values, order) = ([draw(keys), draw(2)], [draw(times), draw(3)]);
        let (float, integer, decimal, text, y, keep) =
            (draw(4), draw(41), draw(2001), draw(30), draw(50), draw(3));
        let odd = random
            .random_bool(odd_floats)
            .then(|| pick(random, &[f64::NAN, f64::NAN, 1e17]));
        let inputs = [
            float.map(|x| Value::Float(odd.unwrap_or(100.01 + x as f64 * 0.37))),
            integer.map(|n| Value::Integer(i128::from(n) - 20)),
            decimal.map(|d| Value::Integer(i128::from(d) - 1000)),
            text.map(|s| Value::Text(s.to_string().repeat(s as usize % 9))),
        ];
        let inputs = inputs.map(|value| value.unwrap_or(Value::Null));
        Self {
            id: 0,
            keys: key_values,
            order,
            inputs,
            y: y.map(|y| y as f64 / 3.0),
            keep: keep.map(|keep| keep > 0),
        }
    }
}

#[derive(Debug)]
pub struct Table {
    pub rows: Vec<Row>,
    schema: SchemaRef,
    /// Consecutive runs of the rows.
    parts: Vec<Vec<RecordBatch>>,
    declared: Option<Vec<SortExpr>>,
}

impl Table {
    pub fn random(random: &mut StdRng, query: &Query) -> Self {
        let count = pick(random, &[0, 1, 9, 60, 60, 200, 200]);
        let (keys, times) = (pick(random, &[1, 3, 10, 40]), pick(random, &[3, 30, 300]));
        let (nulls, odd_floats) = (pick(random, &[0.0, 0.1, 0.5]), pick(random, &[0.0, 0.05]));
        let mut rows: Vec<_> = (0..count)
            .map(|_| Row::random(random, keys, times, nulls, odd_floats))
            .collect();

        // In order of some of the keys and then of time, unless shuffled.
        let sorted_keys = random
            .random_bool(0.8)
            .then(|| pick(random, &[0, 0, 1, 2]).min(query.keys));
        let key_order = SortOptions::new(random.random(), random.random());
        if let Some(sorted_keys) = sorted_keys {
            rows.sort_by(|a, b| {
                let keys = (0..sorted_keys).map(|key| compare(a.keys[key], b.keys[key], key_order));
                keys.fold(Ordering::Equal, Ordering::then)
                    .then(a.compare(b, &query.order))
            });
        }
        let declared = sorted_keys
            .filter(|_| random.random_bool(0.7))
            .map(|sorted_keys| {
                let keys = ["k", "j"]
                    .into_iter()
                    .take(sorted_keys)
                    .map(|key| (key, key_order));
                let columns = keys.chain(["o", "p"].into_iter().zip(query.order.iter().copied()));
                columns
                    .map(|(name, options)| col(name).sort(!options.descending, options.nulls_first))
                    .collect()
            });
        if declared.is_none() && count > 1 && random.random_bool(0.2) {
            rows.swap(random.random_range(0..count), count - 1);
        }
        rows.iter_mut()
            .enumerate()
            .for_each(|(id, row)| row.id = id);

        let all = batch(random, &rows, query.clock);
        let (longest, mut batches, mut start) = (pick(random, &[2, 12, 100]), Vec::new(), 0);
        while start < count || batches.is_empty() {
            let length = random.random_range(0..=longest).min(count - start);
            batches.push(all.slice(start, length));
            start += length;
        }
        let parts = batches
            .chunks(batches.len().div_ceil(pick(random, &[1, 1, 2, 3])))
            .map(<[_]>::to_vec)
            .collect();
        Self {
            rows,
            schema: all.schema(),
            parts,
            declared,
        }
    }

    pub async fn register(&self, context: &SessionContext, source: WindowSource<'_>) -> Result<()> {
        let schema = Arc::clone(&self.schema);
        let orders: Vec<_> = self.declared.iter().cloned().collect();
        match (source, &self.declared) {
            (WindowSource::Parquet(folder), _) => {
                for (index, part) in self.parts.iter().enumerate() {
                    let file = File::create(folder.join(format!("{index}.parquet")))?;
                    let mut writer = ArrowWriter::try_new(file, Arc::clone(&schema), None)?;
                    part.iter().try_for_each(|batch| writer.write(batch))?;
                    writer.close()?;
                }
                let options = ParquetReadOptions::default().file_sort_order(orders);
                return context
                    .register_parquet("ticks", folder.to_string_lossy(), options)
                    .await;
            }
            (WindowSource::Stream, Some(order)) => {
                let parts = self
                    .parts
                    .iter()
                    .map(|part| Arc::new(Replay(Arc::clone(&schema), part.clone())) as _)
                    .collect();
                let table = StreamingTable::try_new(schema, parts)?.with_infinite_table(true);
                context.register_table("ticks", Arc::new(table.with_sort_order(order.clone())))?
            }
            _ => context.register_table(
                "ticks",
                Arc::new(MemTable::try_new(schema, self.parts.clone())?.with_sort_order(orders)),
            )?,
        };
        Ok(())
    }
}

fn batch(random: &mut StdRng, rows: &[Row], clock: Clock) -> RecordBatch {
    fn column<A: FromIterator<T> + arrow::array::Array + 'static, T>(
        values: impl Iterator<Item = T>,
    ) -> ArrayRef {
        Arc::new(values.collect::<A>())
    }
    let convert = |column: ArrayRef, to: DataType| cast(&column, &to).expect("the values fit");
    let decimals = |values: Vec<Option<i128>>| {
        Arc::new(Decimal128Array::from(values).with_data_type(DataType::Decimal128(10, 2)))
            as ArrayRef
    };
    let input = |input: Input| {
        rows.iter()
            .map(move |row| Some(&row.inputs[input as usize]).filter(|value| !value.is_null()))
    };

    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let strings = [DataType::Utf8, DataType::Utf8View, dictionary];
    let key = match strings.get(random.random_range(0..4)) {
        Some(to) => convert(
            column::<StringArray, _>(
                rows.iter()
                    .map(|row| row.keys[0].map(|k| format!("{k:02}"))),
            ),
            to.clone(),
        ),
        None => column::<Int64Array, _>(rows.iter().map(|row| row.keys[0])),
    };
    let steps = rows.iter().map(|row| row.order[0]);
    let time = match clock {
        Clock::Integer => column::<Int64Array, _>(steps.map(|o| o.map(|o| o - 15))),
        Clock::Unsigned => column::<UInt64Array, _>(steps.map(|o| o.map(|o| o as u64))),
        Clock::Timestamp => {
            column::<TimestampMillisecondArray, _>(steps.map(|o| o.map(|o| o * 1000 - 15_000)))
        }
        Clock::Float => column::<Float64Array, _>(steps.map(|o| o.map(|o| (o - 15) as f64 / 4.0))),
        Clock::Decimal => decimals(steps.map(|o| o.map(|o| i128::from(o - 15) * 25)).collect()),
        Clock::Text => column::<StringArray, _>(steps.map(|o| o.map(|o| format!("{o:03}")))),
    };
    let integers =
        column::<Int64Array, _>(input(Input::Integer).map(|n| n.map(|n| n.integer() as i64)));
    let texts = column::<StringArray, _>(input(Input::Text).map(|s| s.map(Value::text)));
    let columns = [
        (
            "id",
            column::<Int64Array, _>(rows.iter().map(|row| row.id as i64)),
        ),
        ("k", key),
        (
            "j",
            column::<Int64Array, _>(rows.iter().map(|row| row.keys[1])),
        ),
        ("o", time),
        (
            "p",
            convert(
                column::<Int64Array, _>(rows.iter().map(|row| row.order[1])),
                DataType::Int16,
            ),
        ),
        (
            "x",
            column::<Float64Array, _>(input(Input::Float).map(|x| x.map(Value::float))),
        ),
        (
            "n",
            convert(
                integers,
                [DataType::Int32, DataType::Int64][random.random_range(0..2)].clone(),
            ),
        ),
        (
            "d",
            decimals(
                input(Input::Decimal)
                    .map(|d| d.map(Value::integer))
                    .collect(),
            ),
        ),
        (
            "s",
            convert(texts, strings[random.random_range(0..3)].clone()),
        ),
        ("y", column::<Float64Array, _>(rows.iter().map(|row| row.y))),
        (
            "keep",
            column::<BooleanArray, _>(rows.iter().map(|row| row.keep)),
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))
        .expect("the columns are equally long")
}

#[derive(Debug)]
struct Replay(SchemaRef, Vec<RecordBatch>);

impl PartitionStream for Replay {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(
            MemoryStream::try_new(self.1.clone(), Arc::clone(&self.0), None)
                .expect("there is no projection"),
        )
    }
}
