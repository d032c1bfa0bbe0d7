//! The joins as methods of a [`DataFrame`].

use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::DataFrame;

use crate::HorizonOptions;
use crate::logical::{self, MatchOptions, Offsets};

/// Adds the joins to [`DataFrame`]. Running them needs a session made
/// [`with_horizon`](crate::HorizonExt::with_horizon).
///
/// The result has every column of each input, qualified by its table's name or
/// [`alias`](DataFrame::alias). An input without a name, such as a file, is called `left`, `right`,
/// `right_2` and so on.
pub trait HorizonDataFrameExt {
    /// Pairs each row with each offset, and with the row of `right` that prevails at its time plus
    /// that offset. The result also has `h.offset`, `h.seconds` and `h.timestamp`.
    fn horizon_join(
        self,
        right: DataFrame,
        options: MatchOptions,
        offsets: Offsets,
    ) -> Result<DataFrame>;

    /// [`horizon_join`](Self::horizon_join) with several right tables, each matched on its own.
    fn horizon_join_many(
        self,
        rights: Vec<(DataFrame, MatchOptions)>,
        offsets: Offsets,
    ) -> Result<DataFrame>;

    /// Gives each row the row of `right` that prevails at its time, or NULLs.
    fn asof_join(self, right: DataFrame, options: MatchOptions) -> Result<DataFrame>;
}

impl HorizonDataFrameExt for DataFrame {
    fn horizon_join(
        self,
        right: DataFrame,
        options: MatchOptions,
        offsets: Offsets,
    ) -> Result<DataFrame> {
        join(self, vec![(right, options)], Some(offsets))
    }

    fn horizon_join_many(
        self,
        rights: Vec<(DataFrame, MatchOptions)>,
        offsets: Offsets,
    ) -> Result<DataFrame> {
        join(self, rights, Some(offsets))
    }

    fn asof_join(self, right: DataFrame, options: MatchOptions) -> Result<DataFrame> {
        join(self, vec![(right, options)], None)
    }
}

fn join(
    left: DataFrame,
    rights: Vec<(DataFrame, MatchOptions)>,
    offsets: Option<Offsets>,
) -> Result<DataFrame> {
    let frames = [&left]
        .into_iter()
        .chain(rights.iter().map(|(right, _)| right));
    let mut taken: Vec<String> = frames
        .flat_map(|frame| table_names(frame.logical_plan()))
        .collect();
    let (state, left) = left.into_parts();
    let left = named(left, "left", &mut taken)?;
    let rights = rights
        .into_iter()
        .map(|(right, options)| {
            Ok((
                named(right.into_unoptimized_plan(), "right", &mut taken)?,
                options,
            ))
        })
        .collect::<Result<_>>()?;
    let plan = logical::join(
        left,
        rights,
        offsets,
        &HorizonOptions::of(state.config_options()),
    )?;
    Ok(DataFrame::new(state, plan))
}

fn table_names(plan: &LogicalPlan) -> impl Iterator<Item = String> {
    let tables = plan
        .schema()
        .iter()
        .filter_map(|(table, _)| table.map(TableReference::table));
    tables
        .filter(|name| *name != UNNAMED_TABLE)
        .map(str::to_owned)
}

/// Gives a plan without a name the first free one of `stem`, `stem_2`, `stem_3`...
fn named(plan: LogicalPlan, stem: &str, taken: &mut Vec<String>) -> Result<LogicalPlan> {
    if table_names(&plan).next().is_some() {
        return Ok(plan);
    }
    let mut name = stem.to_owned();
    for number in 2.. {
        if !taken.contains(&name) {
            break;
        }
        name = format!("{stem}_{number}");
    }
    taken.push(name.clone());
    LogicalPlanBuilder::from(plan)
        .alias(TableReference::bare(name))?
        .build()
}
