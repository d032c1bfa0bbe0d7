//! Rewrites the expressions on pairs so that less is computed for each pair.
//!
//! - A `CASE` that the left row decides, such as `CASE t.side WHEN 'buy' ...`, is decided once for
//!   each left row. Rows that decide alike form a class, whose program holds only its branches.
//! - Any other part that needs only the left row is computed once for each left row.
//! - A part that occurs twice is computed once.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema, UInt32Type};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column, lit};
use datafusion::physical_expr::utils::collect_columns;
use horizon_kernels::batch_like;

use super::plan::{Expr, FusedAggregate, PairExprs, evaluate, is_left, reads_only};
use crate::join::probe::Pairs;

impl PairExprs {
    fn all(&self) -> impl Iterator<Item = &Expr> {
        self.predicates.iter().chain(&self.inputs)
    }

    fn rewrite(&self, mut rule: impl FnMut(Expr) -> Result<Transformed<Expr>>) -> Result<Self> {
        let mut each = |exprs: &[Expr]| -> Result<Vec<Expr>> {
            exprs
                .iter()
                .map(|expr| Arc::clone(expr).transform_down(&mut rule).data())
                .collect()
        };
        Ok(Self {
            predicates: each(&self.predicates)?,
            inputs: each(&self.inputs)?,
        })
    }
}

/// The `CASE`s that the left row decides.
#[derive(Default)]
pub(super) struct Selectors {
    /// Distinct expressions on the left row, each giving the number of the branch taken.
    pub exprs: Vec<Expr>,
    /// Each `CASE`, and the place of its selector.
    cases: Vec<(Expr, usize)>,
}

/// What decides a `CASE`: its operand, if it has one, and each `WHEN`.
fn tests(case: &CaseExpr) -> (Option<&Expr>, Vec<&Expr>) {
    let whens = case.when_then_expr().iter().map(|(when, _)| when);
    (case.expr(), whens.collect())
}

impl Selectors {
    pub fn of(plan: &FusedAggregate) -> Result<Self> {
        let mut found = Self::default();
        for expr in plan.exprs.all() {
            expr.apply(|node| {
                found.add(plan, node);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(found)
    }

    fn add(&mut self, plan: &FusedAggregate, node: &Expr) -> Option<()> {
        let (operand, whens) = tests(node.downcast_ref()?);
        let on_left = |expr: &Expr| reads_only(expr, &plan.outputs, is_left);
        if on_left(node) || !operand.iter().chain(&whens).all(|test| on_left(test)) {
            return None;
        }
        let mut known = self.exprs.iter().flat_map(|known| known.downcast_ref());
        let place = known.position(|known| tests(known) == (operand, whens.clone()));
        if place.is_none() {
            let otherwise = lit(whens.len() as u32);
            let numbered = whens.into_iter().cloned().zip((0u32..).map(lit));
            let selector = CaseExpr::try_new(operand.cloned(), numbered.collect(), Some(otherwise));
            self.exprs.push(Arc::new(selector.ok()?));
        }
        self.cases
            .push((Arc::clone(node), place.unwrap_or(self.exprs.len() - 1)));
        Some(())
    }

    fn place_of(&self, expr: &Expr) -> Option<usize> {
        let found = self.cases.iter().find(|(case, _)| Arc::ptr_eq(case, expr));
        found.map(|&(_, place)| place)
    }
}

/// The branch that each of `selected` gives for one row.
pub(super) fn branches(selected: &[ArrayRef], row: usize) -> Vec<u32> {
    selected
        .iter()
        .map(|branches| branches.as_primitive::<UInt32Type>().value(row))
        .collect()
}

/// Expressions over the pairs' columns, then the hoisted ones, then the shared ones.
pub(super) struct Program {
    /// Evaluated on left rows.
    pub hoisted: Vec<Expr>,
    shared: Vec<Expr>,
    exprs: PairExprs,
    /// Which of the pairs' columns it reads.
    reads: Vec<bool>,
}

impl Program {
    /// Evaluates everything on every pair, as stock DataFusion does.
    pub fn plain(plan: &FusedAggregate) -> Result<Self> {
        Self::new(plan, plan.exprs.clone(), Vec::new())
    }

    /// For left rows whose `selectors` give `branches`.
    pub fn for_class(
        plan: &FusedAggregate,
        selectors: &Selectors,
        branches: &[u32],
    ) -> Result<Self> {
        let decided = plan.exprs.rewrite(|mut expr| {
            let original = Arc::clone(&expr);
            while let Some(index) = selectors.place_of(&expr)
                && let Some(case) = expr.downcast_ref::<CaseExpr>()
            {
                let taken = case
                    .when_then_expr()
                    .get(branches[index] as usize)
                    .map(|(_, then)| then);
                let data_type = expr.data_type(&plan.pair_schema)?;
                expr = match taken.or(case.else_expr()) {
                    Some(branch) if branch.data_type(&plan.pair_schema)? == data_type => {
                        Arc::clone(branch)
                    }
                    Some(_) => break,
                    None => lit(ScalarValue::try_new_null(&data_type)?),
                };
            }
            let changed = !Arc::ptr_eq(&original, &expr);
            Ok(Transformed::new_transformed(expr, changed))
        })?;
        let mut hoisted: Vec<Expr> = Vec::new();
        let exprs = decided.rewrite(|expr| {
            if expr.children().is_empty() || !reads_only(&expr, &plan.outputs, is_left) {
                return Ok(Transformed::no(expr));
            }
            let index = hoisted
                .iter()
                .position(|known| known == &expr)
                .unwrap_or_else(|| {
                    hoisted.push(expr);
                    hoisted.len() - 1
                });
            Ok(Transformed::yes(added_column(plan.outputs.len() + index)))
        })?;
        Self::new(plan, exprs, hoisted)
    }

    fn new(plan: &FusedAggregate, mut exprs: PairExprs, hoisted: Vec<Expr>) -> Result<Self> {
        let mut reads = vec![false; plan.outputs.len() + hoisted.len()];
        exprs
            .all()
            .flat_map(collect_columns)
            .for_each(|column| reads[column.index()] = true);
        let mut counts = HashMap::new();
        exprs
            .inputs
            .iter()
            .for_each(|input| count_parts(input, &mut counts));
        let mut sharing = Sharing {
            counts,
            first_column: reads.len(),
            columns: HashMap::new(),
            shared: Vec::new(),
        };
        exprs.inputs = exprs
            .inputs
            .iter()
            .map(|input| sharing.share(input))
            .collect::<Result<_>>()?;
        Ok(Self {
            hoisted,
            shared: sharing.shared,
            exprs,
            reads,
        })
    }

    /// Evaluates a block, given the values of [`Self::hoisted`] for its left rows. Returns the
    /// mask of each predicate, and the aggregates' inputs for the pairs that pass them all.
    pub fn run(
        &self,
        plan: &FusedAggregate,
        hoisted: &[ArrayRef],
        mut pairs: Pairs<'_>,
        rows: usize,
    ) -> Result<(Vec<BooleanArray>, Vec<ArrayRef>)> {
        let outputs = plan
            .outputs
            .iter()
            .zip(plan.pair_schema.fields())
            .zip(&self.reads);
        let columns = outputs.map(|((&output, field), read)| {
            read.then(|| pairs.column(output, field.data_type()))
                .transpose()
        });
        let mut batch = super::plan::sparse_batch(&plan.pair_schema, columns, rows)?;
        for values in hoisted {
            batch = with_column(&batch, pairs.repeat(values)?)?;
        }
        let mut masks = Vec::new();
        for predicate in &self.exprs.predicates {
            let mask = predicate.evaluate(&batch)?.into_array(batch.num_rows())?;
            let mask = as_boolean_array(&mask)?.clone();
            batch = filter_record_batch(&batch, &mask)?;
            masks.push(mask);
        }
        for shared in &self.shared {
            batch = with_column(
                &batch,
                shared.evaluate(&batch)?.into_array(batch.num_rows())?,
            )?;
        }
        Ok((masks, evaluate(&self.exprs.inputs, &batch)?))
    }
}

fn added_column(index: usize) -> Expr {
    Arc::new(Column::new("", index))
}

fn with_column(batch: &RecordBatch, column: ArrayRef) -> Result<RecordBatch> {
    let field = Arc::new(Field::new("", column.data_type().clone(), true));
    let fields: Vec<_> = batch
        .schema_ref()
        .fields()
        .iter()
        .cloned()
        .chain([field])
        .collect();
    let columns = batch.columns().iter().cloned().chain([column]).collect();
    Ok(batch_like(
        &Arc::new(Schema::new(fields)),
        columns,
        batch.num_rows(),
    )?)
}

/// Whether a node has children and evaluates them all on every row. The others guard some.
fn is_eager(expr: &Expr) -> bool {
    let short_circuits = |binary: &BinaryExpr| matches!(binary.op(), Operator::And | Operator::Or);
    !(expr.children().is_empty()
        || expr.is::<CaseExpr>()
        || expr.downcast_ref().is_some_and(short_circuits))
}

fn count_parts(expr: &Expr, counts: &mut HashMap<Expr, usize>) {
    if expr.children().is_empty() {
        return;
    }
    let count = counts.entry(Arc::clone(expr)).or_default();
    *count += 1;
    if *count == 1 && is_eager(expr) {
        expr.children()
            .into_iter()
            .for_each(|child| count_parts(child, counts));
    }
}

struct Sharing {
    counts: HashMap<Expr, usize>,
    first_column: usize,
    columns: HashMap<Expr, Expr>,
    shared: Vec<Expr>,
}

impl Sharing {
    fn share(&mut self, expr: &Expr) -> Result<Expr> {
        if expr.children().is_empty() {
            return Ok(Arc::clone(expr));
        }
        if let Some(column) = self.columns.get(expr) {
            return Ok(Arc::clone(column));
        }
        let mut rewritten = Arc::clone(expr);
        if is_eager(expr) {
            let children = expr.children().into_iter().map(|child| self.share(child));
            rewritten = rewritten.with_new_children(children.collect::<Result<_>>()?)?;
        }
        if self.counts[expr] == 1 || collect_columns(expr).is_empty() {
            return Ok(rewritten);
        }
        let column = added_column(self.first_column + self.shared.len());
        self.shared.push(rewritten);
        self.columns.insert(Arc::clone(expr), Arc::clone(&column));
        Ok(column)
    }
}
