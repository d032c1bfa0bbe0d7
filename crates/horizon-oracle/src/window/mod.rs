//! Random window queries, and an oracle that evaluates every frame from scratch.

mod answer;
mod query;
mod table;

use std::path::Path;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::physical_plan::{ExecutionPlan, collect_partitioned};
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;

use answer::Value;
use query::Query;
use table::Table;

/// How a case's table reaches the session.
#[derive(Clone, Copy, Debug)]
pub enum WindowSource<'a> {
    /// A memory table.
    Memory,
    /// A stream that claims to be unbounded, if the table declares an order. Otherwise a memory table.
    Stream,
    /// Parquet files, written into this empty folder.
    Parquet(&'a Path),
}

/// A table `ticks`, and a query of it with several window functions.
#[derive(Debug)]
pub struct WindowCase {
    seed: u64,
    query: Query,
    table: Table,
    batch_size: usize,
    partitions: usize,
}

impl WindowCase {
    /// The case with this seed.
    pub fn random(seed: u64) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let query = Query::random(random);
        Self {
            seed,
            table: Table::random(random, &query),
            query,
            batch_size: *[1, 2, 3, 7, 64, 8192]
                .choose(random)
                .expect("there are sizes"),
            partitions: random.random_range(1..=4),
        }
    }

    /// Settings with the case's batch size and partition count.
    pub fn config(&self) -> SessionConfig {
        SessionConfig::new()
            .with_batch_size(self.batch_size)
            .with_target_partitions(self.partitions)
    }

    /// Registers the table.
    pub async fn register(&self, context: &SessionContext, source: WindowSource<'_>) -> Result<()> {
        self.table.register(context, source).await
    }

    /// The query. Its first column numbers the input's rows.
    pub fn sql(&self) -> String {
        self.query.sql()
    }

    /// Runs the query, panics unless its answer is right, and returns the plan with each of its
    /// partitions' output.
    pub async fn check(
        &self,
        context: &SessionContext,
    ) -> Result<(Arc<dyn ExecutionPlan>, Vec<Vec<RecordBatch>>)> {
        let plan = context
            .sql(&self.sql())
            .await?
            .create_physical_plan()
            .await?;
        let partitions = collect_partitioned(Arc::clone(&plan), context.task_ctx()).await?;
        self.assert_answer(&partitions.concat());
        Ok((plan, partitions))
    }

    /// Panics unless the batches are the query's answer, in any order.
    pub fn assert_answer(&self, batches: &[RecordBatch]) {
        let mut found = rows(batches);
        found.sort_by(|a, b| a[0].compare(&b[0]));
        let expected = answer::evaluate(&self.query, &self.table.rows);
        assert_eq!(
            found.len(),
            expected.len(),
            "seed {}: rows of {}",
            self.seed,
            self.sql()
        );
        for (row, (found, expected)) in found.iter().zip(&expected).enumerate() {
            for (column, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert!(
                    found.agrees_with(expected),
                    "seed {}: row {row}, column {column} is {found:?}, not {expected:?}, in {}",
                    self.seed,
                    self.sql()
                );
            }
        }
    }

    /// Panics unless the batches, which have the column `id`, hold each key's rows in window order.
    pub fn assert_window_order(&self, batches: &[RecordBatch]) {
        let ids = batches
            .iter()
            .flat_map(|batch| batch["id"].as_primitive::<Int64Type>().values());
        let ids: Vec<_> = ids.map(|&id| id as usize).collect();
        for partition in answer::partitions(&self.query, &self.table.rows) {
            let wanted: Vec<_> = partition.iter().map(|row| row.id).collect();
            let found: Vec<_> = ids
                .iter()
                .copied()
                .filter(|id| wanted.contains(id))
                .collect();
            assert_eq!(found, wanted, "seed {}: order of {}", self.seed, self.sql());
        }
    }
}

fn rows(batches: &[RecordBatch]) -> Vec<Vec<Value>> {
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| {
            batch
                .columns()
                .iter()
                .map(|column| Value::read(column, row))
                .collect()
        })
    });
    rows.collect()
}
