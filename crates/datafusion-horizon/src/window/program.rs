//! What the operator computes: the columns it adds to each batch, and a kernel for each call.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal, case, cast};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use horizon_kernels::window::{Builtin, Call, Frame, WindowFunction};
use horizon_kernels::{KeyEncoder, batch_as};

use super::accumulate::Accumulate;
use super::call::{WindowCall, aggregate_of};
use super::evaluator::Evaluator;
use super::native;

type Expr = Arc<dyn PhysicalExpr>;

/// Columns of a prepared batch, each with its direction.
pub(super) type SortColumns = Vec<(usize, SortOptions)>;

#[derive(Debug)]
enum Kernel {
    Native(Builtin),
    Accumulator {
        filtered: bool,
        aggregate: Arc<AggregateFunctionExpr>,
    },
    Evaluator,
}

#[derive(Debug)]
struct BoundCall {
    kernel: Kernel,
    stock: Arc<dyn WindowExpr>,
    /// Among the gathered columns.
    args: Vec<usize>,
    result: DataType,
    frame: Frame,
}

/// A *prepared* batch is an input batch followed by every expression that the window reads.
#[derive(Debug)]
pub(super) struct Program {
    input: SchemaRef,
    computed: Vec<Expr>,
    /// The schema of a prepared batch.
    pub prepared: SchemaRef,
    pub keys: Vec<usize>,
    /// The keys by which the input is declared to be sorted.
    pub prefix: SortColumns,
    pub order: SortColumns,
    /// The prepared columns that kernels read. The column of peer starts, if needed, follows them.
    pub gathered: Vec<usize>,
    /// The gathered column that `RANGE` frames measure.
    pub range: Option<usize>,
    calls: Vec<BoundCall>,
}

/// A dictionary's value type, or the type itself.
fn unpacked(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => unpacked(values),
        other => other,
    }
}

impl Program {
    /// `calls` pairs each call with its stock form.
    pub fn new<'a>(
        input: &SchemaRef,
        partition_by: &[Expr],
        prefix: &[PhysicalSortExpr],
        order_by: &[PhysicalSortExpr],
        calls: impl Iterator<Item = (&'a WindowCall, &'a Arc<dyn WindowExpr>)>,
    ) -> Result<Self> {
        let mut program = Self {
            input: Arc::clone(input),
            prepared: Arc::clone(input),
            computed: vec![],
            keys: vec![],
            prefix: vec![],
            order: vec![],
            gathered: vec![],
            range: None,
            calls: vec![],
        };
        program.keys = partition_by
            .iter()
            .map(|key| program.column(key))
            .collect::<Result<_>>()?;
        program.prefix = program.sort_columns(prefix)?;
        program.order = program.sort_columns(order_by)?;
        KeyEncoder::new(&program.types(&program.keys))?;
        for (call, stock) in calls {
            let bound = program.bind(call, stock)?;
            if matches!(bound.frame, Frame::Range(_)) {
                program.range = Some(program.gather(program.order[0].0));
            }
            program.calls.push(bound);
        }
        Ok(program)
    }

    /// Where a prepared batch holds `expr`.
    fn column(&mut self, expr: &Expr) -> Result<usize> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(column.index());
        }
        let known = self
            .computed
            .iter()
            .position(|known| known == expr && !is_volatile(expr));
        if known.is_none() {
            let field = Field::new(expr.to_string(), expr.data_type(&self.input)?, true);
            let fields = self
                .prepared
                .fields()
                .iter()
                .cloned()
                .chain([Arc::new(field)]);
            self.prepared = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            self.computed.push(Arc::clone(expr));
        }
        Ok(self.input.fields().len() + known.unwrap_or(self.computed.len() - 1))
    }

    fn unpack(&self, expr: &Expr) -> Result<Expr> {
        cast(
            Arc::clone(expr),
            &self.input,
            unpacked(&expr.data_type(&self.input)?).clone(),
        )
    }

    fn sort_columns(&mut self, sorts: &[PhysicalSortExpr]) -> Result<SortColumns> {
        sorts
            .iter()
            .map(|sort| Ok((self.column(&self.unpack(&sort.expr)?)?, sort.options)))
            .collect()
    }

    fn gather(&mut self, column: usize) -> usize {
        self.gathered
            .iter()
            .position(|&known| known == column)
            .unwrap_or_else(|| {
                self.gathered.push(column);
                self.gathered.len() - 1
            })
    }

    fn bind(&mut self, call: &WindowCall, stock: &Arc<dyn WindowExpr>) -> Result<BoundCall> {
        let declared = stock.field()?.data_type().clone();
        let frame = || native::frame(&call.frame, &self.sort_types(&self.order));
        let no_frame = Frame::Rows(Some(0), 0);
        let (kernel, args, result, frame) = match (
            self.native(call, stock, unpacked(&declared))?,
            aggregate_of(stock.as_ref()),
        ) {
            (Some((builtin, args)), _) => {
                let frame = builtin.own_frame().map_or_else(frame, Ok)?;
                (
                    Kernel::Native(builtin),
                    args,
                    unpacked(&declared).clone(),
                    frame,
                )
            }
            (None, Some(aggregate)) => {
                let args = call.args.iter().chain(&call.filter).cloned().collect();
                (
                    Kernel::Accumulator {
                        filtered: call.filter.is_some(),
                        aggregate: Arc::new(aggregate.clone()),
                    },
                    args,
                    declared,
                    frame()?,
                )
            }
            (None, None) => {
                let order = stock.order_by().iter().map(|sort| Arc::clone(&sort.expr));
                (
                    Kernel::Evaluator,
                    stock.expressions().into_iter().chain(order).collect(),
                    declared,
                    no_frame,
                )
            }
        };
        let mut gathered = Vec::new();
        for arg in &args {
            let column = self.column(arg)?;
            gathered.push(self.gather(column));
        }
        Ok(BoundCall {
            kernel,
            stock: Arc::clone(stock),
            args: gathered,
            result,
            frame,
        })
    }

    /// The call's kernel and what it reads, if it has one.
    fn native(
        &self,
        call: &WindowCall,
        stock: &Arc<dyn WindowExpr>,
        result: &DataType,
    ) -> Result<Option<(Builtin, Vec<Expr>)>> {
        let Some(builtin) = native::builtin(call, result) else {
            return Ok(None);
        };
        let mut args = stock
            .expressions()
            .iter()
            .map(|arg| self.unpack(arg))
            .collect::<Result<Vec<_>>>()?;
        if let Builtin::Nth { .. } = builtin {
            args.truncate(1);
        }
        // The aggregate kernels skip NULLs, so a filtered row need only look like one.
        if let (Some(filter), Some(first)) = (&call.filter, args.first_mut()) {
            *first = case(None, vec![(Arc::clone(filter), Arc::clone(first))], None)?;
        }
        if let Builtin::Count = builtin {
            let is_plain = |arg: &Expr| {
                arg.downcast_ref::<Column>().is_some() || arg.downcast_ref::<Literal>().is_some()
            };
            args.retain(|arg| !is_plain(arg) || arg.nullable(&self.input).unwrap_or(true));
        }
        let types = args
            .iter()
            .map(|arg| arg.data_type(&self.input))
            .collect::<Result<Vec<_>>>()?;
        Ok(builtin.supports(&types, result).then_some((builtin, args)))
    }

    pub fn types(&self, columns: &[usize]) -> Vec<DataType> {
        columns
            .iter()
            .map(|&column| self.prepared.field(column).data_type().clone())
            .collect()
    }

    pub fn sort_types(&self, columns: &SortColumns) -> Vec<(DataType, SortOptions)> {
        columns
            .iter()
            .map(|&(column, options)| (self.prepared.field(column).data_type().clone(), options))
            .collect()
    }

    pub fn input_columns(&self) -> usize {
        self.input.fields().len()
    }

    /// Whether [`Self::prepare`] has anything to do.
    pub fn computes(&self) -> bool {
        !self.computed.is_empty()
    }

    pub fn prepare(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        for expr in &self.computed {
            columns.push(expr.evaluate(batch)?.into_array(batch.num_rows())?);
        }
        Ok(batch_as(&self.prepared, &columns, batch.num_rows())?)
    }

    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.calls.iter().map(|call| &call.frame)
    }

    pub fn has_groups(&self) -> bool {
        self.frames()
            .any(|frame| matches!(frame, Frame::Groups(..)))
    }

    /// Whether a kernel must know which rows start a group of peers.
    pub fn needs_starts(&self) -> bool {
        self.has_groups()
            || self
                .calls
                .iter()
                .any(|call| matches!(call.kernel, Kernel::Native(Builtin::Rank { .. })))
    }

    /// How many of the calls have a kernel.
    pub fn native_calls(&self) -> usize {
        self.calls
            .iter()
            .filter(|call| matches!(call.kernel, Kernel::Native(_)))
            .count()
    }

    pub fn is_native(&self) -> bool {
        self.native_calls() == self.calls.len()
    }

    /// Whether a row may wait for its own key's next row, however late that comes. With a
    /// `watermark`, any key's row closes a frame that is measured in the `ORDER BY` value.
    pub fn waits_for_own_key(&self, watermark: bool) -> bool {
        self.calls.iter().any(|call| match call.frame {
            _ if matches!(call.kernel, Kernel::Evaluator) => true,
            Frame::Rows(_, end) => end > 0,
            Frame::Groups(_, end) => end > 0 || (end == 0 && !watermark),
            Frame::Range(_) => !watermark,
        })
    }

    /// The calls, with no keys yet, for one shard.
    pub fn instantiate(&self) -> Result<Vec<Call>> {
        let instantiate = |call: &BoundCall| {
            let mut args = call.args.clone();
            let types = self.types(
                &args
                    .iter()
                    .map(|&arg| self.gathered[arg])
                    .collect::<Vec<_>>(),
            );
            let function: Box<dyn WindowFunction> = match &call.kernel {
                Kernel::Native(builtin) => {
                    if let Builtin::Rank { .. } = builtin {
                        args = vec![self.gathered.len()];
                    }
                    builtin.create(&types, &call.result, &call.frame)?
                }
                Kernel::Accumulator {
                    filtered,
                    aggregate,
                } => Box::new(Accumulate::new(
                    Arc::clone(aggregate),
                    &types,
                    *filtered,
                    call.frame.is_growing(),
                )?),
                Kernel::Evaluator => Box::new(Evaluator::new(&call.stock, &types)?),
            };
            Ok(Call {
                function,
                args,
                frame: call.frame.clone(),
            })
        };
        self.calls.iter().map(instantiate).collect()
    }
}
