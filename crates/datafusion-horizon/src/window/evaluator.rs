//! Any window function, through DataFusion's own stateful evaluation of one key at a time.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::error::ArrowError;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionWindowAggStates, StandardWindowExpr, StandardWindowFunctionExpr,
    WindowEvalContext, WindowExpr,
};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use horizon_kernels::window::{Frames, KeyStates, State, Visit, WindowFunction};
use horizon_kernels::{batch_like, rows_size};

use super::accumulate::{ARRAY_OVERHEAD, argument_schema, own_rows};

/// A function whose arguments are evaluated already, and are a batch's first columns.
#[derive(Debug)]
struct OverColumns {
    function: Arc<dyn StandardWindowFunctionExpr>,
    columns: Vec<Arc<dyn PhysicalExpr>>,
}

impl StandardWindowFunctionExpr for OverColumns {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn field(&self) -> Result<FieldRef> {
        self.function.field()
    }

    fn expressions(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.columns.clone()
    }

    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        self.function.create_evaluator()
    }

    fn limit_effect(&self) -> LimitEffect {
        self.function.limit_effect()
    }
}

/// DataFusion's maps from key to state, each with one entry.
#[derive(Default)]
struct Key {
    rows: PartitionBatches,
    states: PartitionWindowAggStates,
    size: usize,
}

impl State for Key {
    fn heap(&self) -> usize {
        self.size
    }
}

/// Its arguments are the function's, and then the `ORDER BY` columns.
pub(super) struct Evaluator {
    expr: StandardWindowExpr,
    schema: SchemaRef,
    result: DataType,
    keys: KeyStates<Key>,
}

impl Evaluator {
    pub fn new(stock: &Arc<dyn WindowExpr>, args: &[DataType]) -> Result<Self> {
        let Some(standard) = stock.as_any().downcast_ref::<StandardWindowExpr>() else {
            return exec_err!("{} is not a window function", stock.name());
        };
        let mut columns: Vec<_> = (0..args.len())
            .map(|index| Arc::new(Column::new("argument", index)) as _)
            .collect();
        let order = columns.split_off(args.len() - stock.order_by().len());
        let order: Vec<_> = order
            .into_iter()
            .zip(stock.order_by())
            .map(|(column, sort)| PhysicalSortExpr::new(column, sort.options))
            .collect();
        let function = Arc::new(OverColumns {
            function: Arc::clone(standard.get_standard_func_expr()),
            columns,
        });
        Ok(Self {
            expr: StandardWindowExpr::new(
                function,
                &[],
                &order,
                Arc::clone(stock.get_window_frame()),
            ),
            schema: argument_schema(args),
            result: stock.field()?.data_type().clone(),
            keys: KeyStates::default(),
        })
    }
}

impl WindowFunction for Evaluator {
    fn hold_back(&mut self, args: &[ArrayRef], visits: &mut [Visit]) -> Result<(), ArrowError> {
        let rows = visits
            .iter()
            .map(|visit| visit.arrived.end)
            .max()
            .unwrap_or(0);
        let args = batch_like(
            &self.schema,
            args.to_vec(),
            args.first().map_or(rows, |arg| arg.len()),
        )?;
        for visit in visits {
            self.keys.update(visit.key, |key| -> Result<()> {
                let held = key
                    .rows
                    .entry(vec![])
                    .or_insert_with(|| PartitionBatchState::new(Arc::clone(&self.schema)));
                held.extend(&own_rows(&args, visit.arrived.clone())?)?;
                held.is_end = visit.ended;
                self.expr.evaluate_stateful(
                    &key.rows,
                    &mut key.states,
                    &WindowEvalContext::default(),
                )?;
                visit.ready = visit
                    .ready
                    .min(visit.done + key.states[0].state.out_col.len() as u64);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn evaluate(
        &mut self,
        _: &[ArrayRef],
        visits: &[Visit],
        _: &Frames,
    ) -> Result<ArrayRef, ArrowError> {
        let mut results = Vec::with_capacity(visits.len());
        for visit in visits {
            self.keys.visit(visit, |key| -> Result<()> {
                let state = &mut key.states[0].state;
                let waiting = state.out_col.len() - visit.results();
                results.push(state.out_col.slice(0, visit.results()));
                state.out_col = if waiting == 0 {
                    new_empty_array(&self.result)
                } else {
                    state.out_col.slice(visit.results(), waiting)
                };

                let held: &mut RecordBatch = &mut key.rows[0].record_batch;
                let dead = state
                    .window_frame_range
                    .start
                    .min(state.last_calculated_index);
                if dead > 0 {
                    state.prune_state(dead);
                    *held = own_rows(held, dead..held.num_rows())?;
                }
                key.size = rows_size(held)
                    + state.out_col.get_array_memory_size()
                    + ARRAY_OVERHEAD * (held.num_columns() + 4);
                Ok(())
            })?;
        }
        concat(
            &results
                .iter()
                .map(AsRef::as_ref)
                .collect::<Vec<&dyn Array>>(),
        )
    }

    fn clear(&mut self) {
        self.keys.clear();
    }

    fn size(&self) -> usize {
        self.keys.size()
    }
}
