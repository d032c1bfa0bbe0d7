//! How a join reads in `EXPLAIN`.

use std::fmt;
use std::sync::Arc;

use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use horizon_kernels::Comparison;

use super::spec::JoinSpec;
use crate::scan::order_is_defined;

const MAX_LISTED_OFFSETS: usize = 8;

/// The join as `name=value` parts.
pub(super) fn join(
    spec: &JoinSpec,
    left: &Arc<dyn ExecutionPlan>,
    rights: &[Arc<dyn ExecutionPlan>],
) -> Vec<String> {
    let name =
        |plan: &Arc<dyn ExecutionPlan>, column: usize| plan.schema().field(column).name().clone();
    let mut parts = vec![match &spec.offsets[..] {
        all @ [first, .., last] if all.len() > MAX_LISTED_OFFSETS => {
            format!("offsets=[{} from {first} to {last}]", all.len())
        }
        all => format!("offsets={all:?}"),
    }];
    for (right, plan) in spec.rights.iter().zip(rights) {
        let keys = right.keys.iter().map(|key| {
            let operator = if key.null_equals_null {
                "IS NOT DISTINCT FROM"
            } else {
                "="
            };
            format!(
                "{} {operator} {}",
                name(left, key.left),
                name(plan, key.right)
            )
        });
        let operator = match right.comparison {
            Comparison::AtOrBefore => ">=",
            Comparison::Before => ">",
            Comparison::AtOrAfter => "<=",
            Comparison::After => "<",
        };
        let time = format!(
            "{} {operator} {}",
            name(left, spec.left_time),
            name(plan, right.time)
        );
        let on = keys
            .chain([time])
            .chain(right.left_condition.map(|column| name(left, column)));
        parts.push(format!("on=[{}]", on.collect::<Vec<_>>().join(", ")));
        parts.extend(
            right
                .tolerance
                .map(|tolerance| format!("tolerance={tolerance}")),
        );
        let mut ties: Vec<_> = right
            .tiebreak
            .iter()
            .map(|&(column, _)| name(plan, column))
            .collect();
        if order_is_defined(plan) {
            ties.push("input order".to_owned());
        } else if ties.is_empty() {
            ties.push("open: the input has no order".to_owned());
        }
        parts.push(format!("ties=[{}]", ties.join(", ")));
    }
    parts
}

pub(super) fn write(
    f: &mut fmt::Formatter,
    format: DisplayFormatType,
    name: &str,
    parts: &[String],
) -> fmt::Result {
    match format {
        DisplayFormatType::TreeRender => parts.iter().try_for_each(|part| writeln!(f, "{part}")),
        _ => write!(f, "{name}: {}", parts.join(", ")),
    }
}
