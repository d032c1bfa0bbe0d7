//! The rules that put [`HorizonWindowExec`] in place of `BoundedWindowAggExec`.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::limit_pushdown_past_window::LimitPushPastWindows;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::partitioned_topk::PartitionedTopKExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

use super::call::WindowCall;
use super::exec::HorizonWindowExec;
use super::input::{Reading, WindowInput};
use crate::HorizonOptions;
use crate::scan::{has_input_order, prepare_scans};

type Plan = Arc<dyn ExecutionPlan>;

/// Runs before `EnsureRequirements`, so that a window never gets its sort and its repartition.
///
/// ```text
/// BoundedWindowAggExec                     HorizonWindowExec
///   SortExec(symbol, ts)             =>      DataSourceExec
///     RepartitionExec(Hash(symbol))
///       DataSourceExec
/// ```
///
/// It leaves to [`ReplaceSortedWindows`] each window that DataFusion can feed better: under a limit
/// that becomes a top-N sort, over a sort that is needed anyway, or over a stream in another order.
#[derive(Debug)]
pub(crate) struct InstallWindows;

impl PhysicalOptimizerRule for InstallWindows {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !HorizonOptions::of(config).window {
            return Ok(plan);
        }
        install(plan.transform_up(split).data()?, &Above::default(), config)
    }

    fn name(&self) -> &str {
        "HorizonInstallWindows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Runs once the sorts and limits are in place, and replaces the stock windows that are left.
#[derive(Debug)]
pub(crate) struct ReplaceSortedWindows;

impl PhysicalOptimizerRule for ReplaceSortedWindows {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !HorizonOptions::of(config).window {
            return Ok(plan);
        }
        plan.transform_up(|plan| {
            if let Some(stock) = plan.downcast_ref::<BoundedWindowAggExec>()
                && let Some(prefix) = sorted_prefix(stock, false)?
                && let Some(ours) = replace(
                    stock,
                    Arc::clone(stock.input()),
                    WindowInput::Ordered {
                        prefix,
                        reading: Reading::Partitioned,
                        hold_order: true,
                    },
                )?
            {
                return Ok(Transformed::yes(ours));
            }
            Ok(Transformed::no(plan))
        })
        .data()
    }

    fn name(&self) -> &str {
        "HorizonReplaceSortedWindows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// What a node's ancestors ask of it.
#[derive(Default)]
struct Above {
    /// Whether one of them may rely on the order of its rows.
    uses_order: bool,
    /// A limit with only projections between it and the node.
    limit: Option<Plan>,
}

fn install(plan: Plan, above: &Above, config: &ConfigOptions) -> Result<Plan> {
    let is_limit = plan.is::<GlobalLimitExec>() || plan.is::<LocalLimitExec>();
    let is_projection = plan.is::<ProjectionExec>();
    let ignores_order =
        is_limit || is_projection || plan.is::<FilterExec>() || plan.is::<OutputRequirementExec>();
    let below = Above {
        uses_order: above.uses_order || !ignores_order,
        limit: if is_limit || (plan.is::<SortExec>() && plan.fetch().is_some()) {
            Some(Arc::clone(&plan))
        } else {
            above.limit.clone().filter(|_| is_projection)
        },
    };
    let children = plan
        .children()
        .into_iter()
        .map(|child| install(Arc::clone(child), &below, config));
    let children = children.collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, children)?;
    let Some(stock) = plan.downcast_ref::<BoundedWindowAggExec>() else {
        return Ok(plan);
    };
    let input = prepare_scans(Arc::clone(stock.input()))?;
    let Some(window_input) = choose_input(stock, has_input_order(&input), above, config)? else {
        return Ok(plan);
    };
    Ok(replace(stock, input, window_input)?.unwrap_or(plan))
}

/// How to read the window's input, or `None` to let DataFusion arrange it.
fn choose_input(
    stock: &BoundedWindowAggExec,
    is_scan: bool,
    above: &Above,
    config: &ConfigOptions,
) -> Result<Option<WindowInput>> {
    let (input, window) = (stock.input(), &stock.window_expr()[0]);
    let live = input.boundedness().is_unbounded();
    let sorted_anyway = input.is::<PartitionedTopKExec>()
        || input
            .downcast_ref::<WindowAggExec>()
            .is_some_and(|below| same_window(&below.window_expr()[0], window));
    if sorted_anyway || (live && window.order_by().is_empty()) {
        return Ok(None);
    }
    let one_partition = input.output_partitioning().partition_count() == 1;
    let prefix = sorted_prefix(stock, !one_partition)?;
    if let Some(limit) = &above.limit
        && !live
        && (prefix.is_none() || limit.is::<SortExec>())
        && becomes_top_n(limit, config)
    {
        return Ok(None);
    }
    let in_sequence = one_partition && is_scan && !config.execution.split_file_groups_by_statistics;
    let reading = if in_sequence {
        Reading::Sequence
    } else {
        Reading::Merged
    };
    Ok(match prefix {
        // Without any ORDER BY the check costs little, and can spill keys that are too many to hold.
        Some(prefix)
            if prefix.len() < window.partition_by().len() && window.order_by().is_empty() =>
        {
            Some(WindowInput::Unordered)
        }
        Some(_) if window.order_by().is_empty() && !in_sequence => None,
        // A parent can sort a table, and spill as it does. It cannot sort a stream.
        Some(prefix) => Some(WindowInput::Ordered {
            prefix,
            reading,
            hold_order: live && above.uses_order,
        }),
        None => (!live).then_some(WindowInput::Unordered),
    })
}

/// The keys by which the input is sorted ahead of the window's `ORDER BY`, if it is in that order.
fn sorted_prefix(
    stock: &BoundedWindowAggExec,
    prefer_none: bool,
) -> Result<Option<Vec<PhysicalSortExpr>>> {
    let (known, window) = (
        stock.input().equivalence_properties(),
        &stock.window_expr()[0],
    );
    let mut prefixes = [
        known.find_longest_permutation(window.partition_by())?.0,
        vec![],
    ];
    if prefer_none && !window.order_by().is_empty() {
        prefixes.reverse();
    }
    for prefix in prefixes {
        if known.ordering_satisfy(prefix.iter().chain(window.order_by()).cloned())? {
            return Ok(Some(prefix));
        }
    }
    Ok(None)
}

/// Whether DataFusion would sort only the first few rows for the window under `limit`.
fn becomes_top_n(limit: &Plan, config: &ConfigOptions) -> bool {
    let planned = EnsureRequirements::new().optimize(Arc::clone(limit), config);
    let planned = planned.and_then(|plan| LimitPushPastWindows::new().optimize(plan, config));
    let path = std::iter::successors(planned.as_ref().ok(), |plan| {
        plan.children().first().copied()
    });
    let below = path
        .skip_while(|plan| !plan.is::<BoundedWindowAggExec>())
        .nth(1);
    below.is_some_and(|sort| {
        (sort.is::<SortExec>() || sort.is::<SortPreservingMergeExec>()) && sort.fetch().is_some()
    })
}

fn same_window(a: &Arc<dyn WindowExpr>, b: &Arc<dyn WindowExpr>) -> bool {
    a.partition_by() == b.partition_by() && a.order_by() == b.order_by()
}

/// Our node for the stock one, unless it has something that only the stock one can do.
fn replace(
    stock: &BoundedWindowAggExec,
    input: Plan,
    window_input: WindowInput,
) -> Result<Option<Plan>> {
    let exprs = stock.window_expr();
    let calls: Option<Vec<_>> = exprs
        .iter()
        .map(|expr| WindowCall::from_stock(expr.as_ref()))
        .collect();
    let Some(calls) = calls.filter(|_| {
        stock.state_observer().is_none() && exprs.iter().all(|expr| same_window(expr, &exprs[0]))
    }) else {
        return Ok(None);
    };
    match HorizonWindowExec::try_new(
        input,
        exprs[0].partition_by().to_vec(),
        exprs[0].order_by().to_vec(),
        calls,
        window_input,
    ) {
        Ok(ours) => Ok(Some(Arc::new(ours))),
        Err(DataFusionError::NotImplemented(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Gives functions that need their whole partition a node of their own, below the others, and so too
/// each spelling of a window. A projection puts the columns back in their order.
fn split(plan: Plan) -> Result<Transformed<Plan>> {
    let (exprs, keys) = match (
        plan.downcast_ref::<WindowAggExec>(),
        plan.downcast_ref::<BoundedWindowAggExec>(),
    ) {
        (Some(whole), _) => (whole.window_expr(), whole.partition_keys()),
        (_, Some(bounded)) if bounded.state_observer().is_none() => {
            (bounded.window_expr(), bounded.partition_keys())
        }
        _ => return Ok(Transformed::no(plan)),
    };
    let group_of = |at: &usize| {
        let first = exprs
            .iter()
            .position(|other| same_window(other, &exprs[*at]));
        exprs[*at].uses_bounded_memory().then_some(first)
    };
    let mut order: Vec<usize> = (0..exprs.len()).collect();
    order.sort_by_key(group_of);
    if order.first().map(group_of) == order.last().map(group_of) {
        return Ok(Transformed::no(plan));
    }

    let mut stacked = Arc::clone(plan.children()[0]);
    let width = stacked.schema().fields().len();
    for group in order.chunk_by(|a, b| group_of(a) == group_of(b)) {
        let own = group.iter().map(|&at| Arc::clone(&exprs[at])).collect();
        stacked = match group_of(&group[0]) {
            Some(_) => Arc::new(BoundedWindowAggExec::try_new(
                own,
                stacked,
                InputOrderMode::Sorted,
                !keys.is_empty(),
            )?),
            None => Arc::new(WindowAggExec::try_new(own, stacked, !keys.is_empty())?),
        };
    }
    let mut sources: Vec<usize> = (0..width + exprs.len()).collect();
    order
        .iter()
        .enumerate()
        .for_each(|(place, at)| sources[width + at] = width + place);
    let schema = plan.schema();
    let columns = schema.fields().iter().zip(sources).map(|(field, source)| {
        (
            Arc::new(Column::new(field.name(), source)) as _,
            field.name().clone(),
        )
    });
    Ok(Transformed::yes(Arc::new(ProjectionExec::try_new(
        columns, stacked,
    )?)))
}
