//! The logical node of `HORIZON JOIN` and `ASOF JOIN`.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, DFSchemaRef, ExprSchema, Result, TableReference};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::clock::Clock;
use super::columns::distinctly_named;
use super::interval::Interval;
use super::offsets::Offsets;
use super::options::{Direction, Key};
use crate::join::OutputColumn;

/// A join in terms of its inputs' columns. Keys and conditions are computed in projections below
/// it, where DataFusion's own rules coerce and simplify them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Definition {
    pub left_time: Column,
    /// An as-of join has none.
    pub offsets: Option<Offsets>,
    pub rights: Vec<Match>,
    /// How many of our joins nest here, this one included.
    pub depth: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Match {
    pub time: Column,
    pub direction: Direction,
    pub tolerance: Option<Interval>,
    pub keys: Vec<Key<Column>>,
    pub tiebreak: Vec<(Column, SortOptions)>,
    pub left_condition: Option<Column>,
}

impl Definition {
    /// The offsets and tolerances that await a parameter.
    pub fn pending(&self) -> impl Iterator<Item = &Expr> {
        let offsets = self.offsets.iter().flat_map(|offsets| &offsets.intervals);
        let tolerances = self.rights.iter().flat_map(|right| &right.tolerance);
        offsets.chain(tolerances).filter_map(Interval::pending)
    }

    fn with_pending(mut self, exprs: Vec<Expr>) -> Self {
        let offsets = self
            .offsets
            .iter_mut()
            .flat_map(|offsets| &mut offsets.intervals);
        let tolerances = self
            .rights
            .iter_mut()
            .flat_map(|right| &mut right.tolerance);
        let pending = offsets
            .chain(tolerances)
            .filter(|interval| interval.pending().is_some());
        pending
            .zip(exprs)
            .for_each(|(interval, expr)| *interval = expr.into());
        self
    }

    /// The columns of an input that matching reads. The left is input 0.
    fn columns_of(&self, input: usize) -> Vec<&Column> {
        let Some(right) = input.checked_sub(1).map(|at| &self.rights[at]) else {
            let keys = self
                .rights
                .iter()
                .flat_map(|right| &right.keys)
                .map(|key| &key.left);
            let conditions = self.rights.iter().flat_map(|right| &right.left_condition);
            return keys.chain(conditions).chain([&self.left_time]).collect();
        };
        let tiebreak = right.tiebreak.iter().map(|(column, _)| column);
        right
            .keys
            .iter()
            .map(|key| &key.right)
            .chain(tiebreak)
            .chain([&right.time])
            .collect()
    }
}

/// Its output is every column of its inputs, then those of `h`, less the omitted ones.
#[derive(Debug)]
pub struct HorizonJoin {
    /// The left, then each right.
    pub inputs: Vec<LogicalPlan>,
    pub definition: Arc<Definition>,
    /// Columns that are hidden, or that nothing above reads.
    pub omitted: Vec<Column>,
    /// Where each field of the schema comes from.
    pub sources: Vec<OutputColumn>,
    pub schema: DFSchemaRef,
}

impl HorizonJoin {
    pub fn try_new(
        inputs: Vec<LogicalPlan>,
        definition: Arc<Definition>,
        omitted: Vec<Column>,
    ) -> Result<Self> {
        let mut fields = vec![];
        for (at, input) in inputs.iter().enumerate() {
            for (column, (table, field)) in input.schema().iter().enumerate() {
                fields.push(match at.checked_sub(1) {
                    None => (
                        OutputColumn::Left(column),
                        table.cloned(),
                        Arc::clone(field),
                    ),
                    Some(right) => {
                        let nullable = Arc::new(field.as_ref().clone().with_nullable(true));
                        (
                            OutputColumn::Right {
                                table: right,
                                column,
                            },
                            table.cloned(),
                            nullable,
                        )
                    }
                });
            }
        }
        if let Some(offsets) = &definition.offsets {
            let time = inputs[0]
                .schema()
                .field_from_column(&definition.left_time)?;
            let clock = Clock::try_new(&definition.left_time, time.data_type())?;
            let mut add = |source, field: Field| {
                fields.push((
                    source,
                    Some(TableReference::bare(offsets.alias.as_str())),
                    Arc::new(field),
                ));
            };
            add(
                OutputColumn::Offset,
                Field::new("offset", DataType::Int64, false),
            );
            if !clock.is_integer() {
                add(
                    OutputColumn::Seconds,
                    Field::new("seconds", DataType::Float64, false),
                );
            }
            add(
                OutputColumn::Timestamp,
                Field::new("timestamp", clock.shifted_type(), true),
            );
        }
        fields.retain(|(_, table, field)| {
            !omitted
                .iter()
                .any(|c| c.name == *field.name() && c.relation == *table)
        });

        let (sources, fields) = fields
            .into_iter()
            .map(|(source, table, field)| (source, (table, field)))
            .unzip();
        let schema = distinctly_named(DFSchema::new_with_metadata(fields, HashMap::new()))?;
        Ok(Self {
            inputs,
            definition,
            omitted,
            sources,
            schema: Arc::new(schema),
        })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension {
            node: Arc::new(self),
        })
    }

    pub fn with_inputs(&self, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::try_new(inputs, Arc::clone(&self.definition), self.omitted.clone())
    }

    /// The positions in each input that matching and the given output fields read.
    pub fn columns_read(&self, output: impl IntoIterator<Item = usize>) -> Vec<Vec<usize>> {
        let for_matching = |(at, input): (usize, &LogicalPlan)| {
            let columns = self.definition.columns_of(at).into_iter();
            columns
                .filter_map(|column| input.schema().maybe_index_of_column(column))
                .collect()
        };
        let mut read: Vec<Vec<usize>> = self.inputs.iter().enumerate().map(for_matching).collect();
        for field in output {
            match self.sources[field] {
                OutputColumn::Left(column) => read[0].push(column),
                OutputColumn::Right { table, column } => read[table + 1].push(column),
                OutputColumn::Offset | OutputColumn::Seconds | OutputColumn::Timestamp => {}
            }
        }
        read
    }

    /// All else derives from these.
    fn identity(&self) -> (&Definition, &[Column], &[LogicalPlan]) {
        (&self.definition, &self.omitted, &self.inputs)
    }
}

impl UserDefinedLogicalNodeCore for HorizonJoin {
    fn name(&self) -> &str {
        if self.definition.offsets.is_some() {
            "HorizonJoin"
        } else {
            "AsOfJoin"
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.definition.pending().cloned().collect()
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        if exprs.is_empty() {
            return self.with_inputs(inputs);
        }
        let definition = self.definition.as_ref().clone().with_pending(exprs);
        Self::try_new(inputs, Arc::new(definition), self.omitted.clone())
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.columns_read(output_columns.iter().copied()))
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:", UserDefinedLogicalNodeCore::name(self))?;
        for right in &self.definition.rights {
            let Direction { forward, strict } = right.direction;
            let (side, equal) = (
                if forward { "<" } else { ">" },
                if strict { "" } else { "=" },
            );
            write!(
                f,
                " [{} {side}{equal} {}",
                self.definition.left_time, right.time
            )?;
            for key in &right.keys {
                let equals = if key.null_equals_null {
                    "IS NOT DISTINCT FROM"
                } else {
                    "="
                };
                write!(f, ", {} {equals} {}", key.left, key.right)?;
            }
            if let Some(condition) = &right.left_condition {
                write!(f, ", if {condition}")?;
            }
            for (column, options) in &right.tiebreak {
                write!(f, ", ties by {column} {options}")?;
            }
            if let Some(tolerance) = &right.tolerance {
                write!(f, ", tolerance {tolerance}")?;
            }
            write!(f, "]")?;
        }
        self.definition
            .offsets
            .iter()
            .try_for_each(|offsets| write!(f, " {offsets}"))
    }
}

impl PartialEq for HorizonJoin {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for HorizonJoin {}

impl PartialOrd for HorizonJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for HorizonJoin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
