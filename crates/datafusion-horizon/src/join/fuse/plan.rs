//! Decides whether a partial aggregate can be fused, and restates it over the join's own columns.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use horizon_kernels::{batch_like, offset_nanos};

use super::groups::OffsetGroups;
use crate::join::probe::offset_column;
use crate::join::{HorizonJoinExec, OutputColumn};
use crate::scan::{Chain, Step};

pub(super) type Expr = Arc<dyn PhysicalExpr>;

/// Substituting projections into one another can grow an expression exponentially.
const MAX_EXPRESSION_NODES: usize = 2_000;

/// Where a group key is: its place among the left's keys, or among the offset's.
#[derive(Debug, Clone, Copy)]
pub(super) enum KeyPlace {
    Left(usize),
    Offset(usize),
}

/// The expressions evaluated on each pair.
#[derive(Debug, Clone)]
pub(super) struct PairExprs {
    /// Each sees only the pairs that the ones before it let through.
    pub predicates: Vec<Expr>,
    /// For each aggregate, its arguments and then its `FILTER`, if it has one.
    pub inputs: Vec<Expr>,
}

#[derive(Debug)]
pub(in crate::join) struct FusedAggregate {
    plan: Arc<dyn ExecutionPlan>,
    pub(super) pair_schema: SchemaRef,
    pub(super) outputs: Vec<OutputColumn>,
    pub(super) keys: Vec<KeyPlace>,
    pub(super) left_keys: Vec<Expr>,
    pub(super) offset_groups: OffsetGroups,
    pub(super) exprs: PairExprs,
    /// Each aggregate, and whether it has a `FILTER`.
    pub(super) aggregates: Vec<(Arc<AggregateFunctionExpr>, bool)>,
}

impl FusedAggregate {
    pub fn try_new(plan: &Arc<dyn ExecutionPlan>, join: &HorizonJoinExec) -> Result<Option<Self>> {
        let Some(partial) = plan
            .downcast_ref::<AggregateExec>()
            .filter(|partial| has_fusable_shape(partial))
        else {
            return Ok(None);
        };
        let Chain { base, steps } = Chain::of(partial.input());
        let (pair_schema, outputs) = (Arc::clone(join.pair_schema()), join.spec().output.clone());
        let Some((keys, exprs)) = over_pairs(partial, &steps, &pair_schema) else {
            return Ok(None);
        };

        let (mut places, mut left_keys, mut offset_keys) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            // Under a filter, an expression could fail on a row that stock DataFusion never sees.
            if reads_only(&key, &outputs, is_left)
                && (exprs.predicates.is_empty() || key.is::<Column>())
            {
                places.push(KeyPlace::Left(left_keys.len()));
                left_keys.push(key);
            } else if reads_only(&key, &outputs, is_offset) {
                places.push(KeyPlace::Offset(offset_keys.len()));
                offset_keys.push(key);
            } else {
                return Ok(None);
            }
        }
        let offsets = &join.spec().offsets;
        let unit = offset_nanos(
            join.left()
                .schema()
                .field(join.spec().left_time)
                .data_type(),
        )
        .unwrap_or(1);
        let columns = outputs.iter().map(|&output| {
            Ok(is_offset(output).then(|| offset_column(output, offsets.to_vec(), unit)))
        });
        let offsets = sparse_batch(&pair_schema, columns, offsets.len())?;
        let Ok(offset_groups) = OffsetGroups::new(&offset_keys, &offsets) else {
            return Ok(None);
        };

        let stand_in: Arc<dyn ExecutionPlan> = Arc::new(EmptyExec::new(Arc::clone(&pair_schema)));
        let detach = |node: Arc<dyn ExecutionPlan>| match Arc::ptr_eq(&node, &base) {
            true => Ok(Transformed::yes(Arc::clone(&stand_in))),
            false => Ok(Transformed::no(node)),
        };
        let filtered = partial.filter_expr().iter().map(Option::is_some);
        Ok(Some(Self {
            plan: Arc::clone(plan).transform_down(detach).data()?,
            aggregates: partial.aggr_expr().iter().cloned().zip(filtered).collect(),
            keys: places,
            pair_schema,
            outputs,
            left_keys,
            offset_groups,
            exprs,
        }))
    }

    pub fn plan(&self) -> &Arc<dyn ExecutionPlan> {
        &self.plan
    }
}

impl fmt::Display for FusedAggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.plan.schema();
        let keys: Vec<_> = schema.fields()[..self.keys.len()]
            .iter()
            .map(|key| key.name().as_str())
            .collect();
        let aggregates: Vec<_> = self
            .aggregates
            .iter()
            .map(|(aggregate, _)| aggregate.name())
            .collect();
        self.exprs
            .predicates
            .iter()
            .try_for_each(|predicate| write!(f, "filter={predicate}, "))?;
        write!(
            f,
            "gby=[{}], aggregate=[{}]",
            keys.join(", "),
            aggregates.join(", ")
        )
    }
}

fn has_fusable_shape(partial: &AggregateExec) -> bool {
    // Without keys, stock DataFusion applies FILTER before it evaluates the arguments.
    let guards_arguments =
        partial.group_expr().is_empty() && partial.filter_expr().iter().any(Option::is_some);
    *partial.mode() == AggregateMode::Partial
        && partial.group_expr().is_single()
        && partial.limit_options().is_none()
        && partial
            .aggr_expr()
            .iter()
            .all(|aggregate| aggregate.order_bys().is_empty())
        && !guards_arguments
}

/// The group keys and the other expressions, with the projections substituted into them.
fn over_pairs(
    partial: &AggregateExec,
    steps: &[Step],
    schema: &SchemaRef,
) -> Option<(Vec<Expr>, PairExprs)> {
    let fields = schema.fields().iter().enumerate();
    let mut columns: Vec<Expr> = fields
        .map(|(index, field)| Arc::new(Column::new(field.name(), index)) as _)
        .collect();
    let mut predicates = Vec::new();
    for step in steps {
        match step {
            Step::Filter(predicate) => predicates.push(substitute(predicate, &columns)?),
            Step::Project(exprs, _) => {
                columns = exprs
                    .iter()
                    .map(|expr| substitute(expr, &columns))
                    .collect::<Option<_>>()?
            }
        }
    }
    let keys = partial
        .group_expr()
        .expr()
        .iter()
        .map(|(key, _)| substitute(key, &columns));
    let inputs = partial.aggr_expr().iter().zip(partial.filter_expr());
    let inputs = inputs
        .flat_map(|(aggregate, filter)| aggregate.expressions().into_iter().chain(filter.clone()));
    let inputs = inputs
        .map(|input| substitute(&input, &columns))
        .collect::<Option<_>>()?;
    Some((
        keys.collect::<Option<_>>()?,
        PairExprs { predicates, inputs },
    ))
}

fn substitute(expr: &Expr, columns: &[Expr]) -> Option<Expr> {
    fn nodes(expr: &Expr) -> usize {
        1 + expr.children().into_iter().map(nodes).sum::<usize>()
    }
    if expr.exists(|node| Ok(!is_movable(node))).unwrap_or(true) {
        return None;
    }
    let replace = |node: Expr| match node.downcast_ref::<Column>() {
        Some(column) => Ok(Transformed::yes(Arc::clone(&columns[column.index()]))),
        None => Ok(Transformed::no(node)),
    };
    Arc::clone(expr)
        .transform_up(replace)
        .data()
        .ok()
        .filter(|expr| nodes(expr) <= MAX_EXPRESSION_NODES)
}

/// Whether a node's value depends on nothing but its children's, wherever and however often it
/// is evaluated. Lambdas and subqueries, for example, refer to more.
fn is_movable(node: &Expr) -> bool {
    let known = node.is::<Column>()
        || node.is::<Literal>()
        || node.is::<BinaryExpr>()
        || node.is::<CaseExpr>()
        || node.is::<CastExpr>()
        || node.is::<TryCastExpr>()
        || node.is::<NegativeExpr>()
        || node.is::<NotExpr>()
        || node.is::<IsNullExpr>()
        || node.is::<IsNotNullExpr>()
        || node.is::<InListExpr>()
        || node.is::<LikeExpr>()
        || node.is::<ScalarFunctionExpr>();
    known && !node.is_volatile_node()
}

pub(super) fn is_left(output: OutputColumn) -> bool {
    matches!(output, OutputColumn::Left(_))
}

fn is_offset(output: OutputColumn) -> bool {
    matches!(output, OutputColumn::Offset | OutputColumn::Seconds)
}

pub(super) fn reads_only(
    expr: &Expr,
    outputs: &[OutputColumn],
    kind: fn(OutputColumn) -> bool,
) -> bool {
    match expr.downcast_ref::<Column>() {
        Some(column) => outputs
            .get(column.index())
            .is_some_and(|&output| kind(output)),
        None => (expr.children().into_iter()).all(|child| reads_only(child, outputs, kind)),
    }
}

/// A batch laid out as `schema`, with a free placeholder for each column that is not given.
pub(super) fn sparse_batch(
    schema: &SchemaRef,
    columns: impl Iterator<Item = Result<Option<ArrayRef>>>,
    rows: usize,
) -> Result<RecordBatch> {
    let columns =
        columns.map(|column| Ok(column?.unwrap_or_else(|| Arc::new(NullArray::new(rows)))));
    Ok(batch_like(schema, columns.collect::<Result<_>>()?, rows)?)
}

pub(super) fn evaluate(exprs: &[Expr], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs
        .iter()
        .map(|expr| expr.evaluate(batch)?.into_array(batch.num_rows()))
        .collect()
}
