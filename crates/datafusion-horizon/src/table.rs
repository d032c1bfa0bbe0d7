//! A memory table whose time order is checked once, when it is loaded.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err, project_schema};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use horizon_kernels::{batch_as, concat_rows, first_descent, nanos_per_tick, ticks};

use crate::scan::MemoryScan;

/// Batches below this size are joined at load, so that no query has to join them into frames.
const SMALL_BATCH_ROWS: usize = 1 << 16;
const JOINED_BATCH_ROWS: usize = 1 << 20;

/// Batches in memory, in ascending order of one time column.
///
/// Joins and windows trust the order without reading the rows again, and skip the batches that a
/// query does not need. Large batches are kept without a copy.
#[derive(Debug)]
pub struct TimeOrderedTable {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    time: usize,
}

impl TimeOrderedTable {
    /// Checks that `time_column` is never NULL and never falls. The error names the row that does.
    pub fn try_new(
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        time_column: &str,
    ) -> Result<Self> {
        let time = schema.index_of(time_column)?;
        let data_type = schema.field(time).data_type();
        if nanos_per_tick(data_type).is_none() && !data_type.is_integer() {
            return plan_err!(
                "Column '{time_column}' is {data_type}, and a table can be ordered only by a \
                 timestamp, date, time, duration or integer. Cast it, or name another column"
            );
        }
        if let Some(batch) = batches
            .iter()
            .find(|batch| !schema.contains(batch.schema_ref()))
        {
            return plan_err!(
                "A batch has the columns [{}] and the table [{schema}]. Give them one schema",
                batch.schema()
            );
        }
        check_order(&batches, time, time_column)?;
        Ok(Self {
            batches: join_small_batches(&schema, batches)?,
            schema,
            time,
        })
    }

    /// The name of the column that the table is ordered by.
    pub fn time_column(&self) -> &str {
        self.schema.field(self.time).name()
    }
}

fn check_order(batches: &[RecordBatch], time: usize, name: &str) -> Result<()> {
    let (mut rows_before, mut latest) = (0, i64::MIN);
    for batch in batches {
        let times = ticks(batch.column(time))?;
        let null = times
            .nulls()
            .and_then(|nulls| nulls.iter().position(|valid| !valid));
        if let Some(row) = null.into_iter().chain(first_descent(&times, latest)).min() {
            let fault = match times.is_null(row) {
                true => "is NULL".to_owned(),
                false => format!(
                    "is {}, earlier than the row before",
                    array_value_to_string(batch.column(time), row)?
                ),
            };
            return plan_err!(
                "The table is not in order of '{name}': row {} (counting from 0) {fault}. Sort it \
                 and drop NULL times, or register it without an order",
                rows_before + row
            );
        }
        rows_before += batch.num_rows();
        latest = times.values().last().copied().unwrap_or(latest);
    }
    Ok(())
}

fn join_small_batches(schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let mut joined = Vec::new();
    let mut rest = &batches[..];
    while !rest.is_empty() {
        let mut rows = 0;
        let small = rest.iter().take_while(|batch| {
            rows += batch.num_rows();
            batch.num_rows() < SMALL_BATCH_ROWS && rows <= JOINED_BATCH_ROWS
        });
        let (run, later) = rest.split_at(small.count().max(1));
        let whole = concat_rows(run)?;
        // A dictionary whose key type cannot hold the whole run stays in its parts.
        match batch_as(schema, whole.columns(), whole.num_rows()) {
            Ok(whole) => joined.push(whole),
            Err(_) => joined.extend_from_slice(run),
        }
        rest = later;
    }
    Ok(joined)
}

#[async_trait]
impl TableProvider for TimeOrderedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all: Vec<usize> = (0..self.schema.fields().len()).collect();
        let columns = projection.unwrap_or(&all);
        let batches = self.batches.iter().map(|batch| batch.project(columns));
        let time = columns.iter().position(|&column| column == self.time);
        let ordering = time.map(|time| {
            let column = Arc::new(Column::new(self.time_column(), time));
            LexOrdering::from([PhysicalSortExpr::new_default(column).nulls_last()])
        });
        let scan = MemoryScan::new(
            project_schema(&self.schema, projection)?,
            vec![batches.collect::<Result<_, _>>()?],
            ordering.into_iter().collect(),
        );
        Ok(DataSourceExec::from_data_source(
            scan.with_checked_time(time),
        ))
    }
}
