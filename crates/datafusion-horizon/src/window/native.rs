//! Translates DataFusion's functions and frames into the kernels' terms.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit};
use datafusion::common::{Result, ScalarValue, not_impl_datafusion_err, plan_err};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::correlation::Correlation;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::covariance::{CovariancePopulation, CovarianceSample};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::functions_window::lead_lag::{WindowShift, WindowShiftKind};
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::{
    AggregateUDFImpl, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
    WindowUDFImpl,
};
use datafusion::physical_expr::expressions::Literal;
use horizon_kernels::window::Statistic::{Population, Sample};
use horizon_kernels::window::{Builtin, Distance, Frame, RangeFrame};

use super::call::{WindowCall, integer_arg};

/// The kernel for a call. Built-ins are known by type, so a user's function of the same name is not.
pub(super) fn builtin(call: &WindowCall, result: &DataType) -> Option<Builtin> {
    match &call.function {
        WindowFunctionDefinition::AggregateUDF(function) => {
            let builtin = aggregate(function.inner().as_ref())?;
            (!call.distinct || matches!(builtin, Builtin::Min | Builtin::Max)).then_some(builtin)
        }
        WindowFunctionDefinition::WindowUDF(function) => {
            window_function(function.inner().as_ref(), call, result)
        }
    }
}

fn aggregate(function: &dyn AggregateUDFImpl) -> Option<Builtin> {
    let kernels = [
        (function.is::<Count>(), Builtin::Count),
        (function.is::<Sum>(), Builtin::Sum),
        (function.is::<Avg>(), Builtin::Average),
        (function.is::<Min>(), Builtin::Min),
        (function.is::<Max>(), Builtin::Max),
        (function.is::<VarianceSample>(), Builtin::Variance(Sample)),
        (
            function.is::<VariancePopulation>(),
            Builtin::Variance(Population),
        ),
        (function.is::<Stddev>(), Builtin::Deviation(Sample)),
        (function.is::<StddevPop>(), Builtin::Deviation(Population)),
        (
            function.is::<CovarianceSample>(),
            Builtin::Covariance(Sample),
        ),
        (
            function.is::<CovariancePopulation>(),
            Builtin::Covariance(Population),
        ),
        (function.is::<Correlation>(), Builtin::Correlation),
    ];
    kernels
        .into_iter()
        .find_map(|(matches, kernel)| matches.then_some(kernel))
}

fn window_function(
    function: &dyn WindowUDFImpl,
    call: &WindowCall,
    result: &DataType,
) -> Option<Builtin> {
    let ignore_nulls = call.ignore_nulls;
    if let Some(rank) = function.downcast_ref::<Rank>() {
        let dense = *rank == Rank::dense_rank();
        (dense || *rank == Rank::basic()).then_some(Builtin::Rank { dense })
    } else if let Some(value) = function.downcast_ref::<NthValue>() {
        let nth = match value.kind() {
            NthValueKind::First => 1,
            NthValueKind::Last => -1,
            NthValueKind::Nth => integer_arg(&call.args, 1, 0)?,
        };
        Some(Builtin::Nth { nth, ignore_nulls })
    } else if let Some(shift) = function.downcast_ref::<WindowShift>() {
        let rows = integer_arg(&call.args, 1, 1)?;
        let by = if *shift.kind() == WindowShiftKind::Lag {
            rows.saturating_neg()
        } else {
            rows
        };
        let default = match call.args.get(2) {
            Some(default) => default.downcast_ref::<Literal>()?.value(),
            None => &ScalarValue::Null,
        };
        Some(Builtin::Shift {
            by,
            ignore_nulls,
            default: default.cast_to(result).ok()?.to_array().ok()?,
        })
    } else {
        function.is::<RowNumber>().then_some(Builtin::RowNumber)
    }
}

/// The frame over these `ORDER BY` columns. One that has no kernel is a `NotImplemented` error.
pub(super) fn frame(frame: &WindowFrame, order: &[(DataType, SortOptions)]) -> Result<Frame> {
    let unsupported = || not_impl_datafusion_err!("the window operator has no kernel for {frame}");
    let column = match (frame.units, order) {
        (WindowFrameUnits::Range, [(column, _), ..]) => column,
        _ => &DataType::UInt64,
    };
    let distance = |bound: &WindowFrameBound| {
        let (value, sign) = match bound {
            WindowFrameBound::CurrentRow => return Ok(Distance::Units(0)),
            WindowFrameBound::Preceding(value) => (value, -1),
            WindowFrameBound::Following(value) => (value, 1),
        };
        let length = distance(value, column).ok_or_else(unsupported)?;
        if is_negative(length) {
            return plan_err!(
                "the window frame bound {bound} is negative; write a positive distance, and PRECEDING or FOLLOWING for its direction"
            );
        }
        Ok(match length {
            Distance::Units(units) => Distance::Units(units * i128::from(sign)),
            Distance::Float(length) => Distance::Float(length * f64::from(sign)),
            Distance::Interval(length) if sign < 0 => Distance::Interval(length.wrapping_neg()),
            interval => interval,
        })
    };
    let start = (!frame.start_bound.is_unbounded())
        .then(|| distance(&frame.start_bound))
        .transpose()?;
    let end = distance(&frame.end_bound)?;

    if let (WindowFrameUnits::Range, [(column, options)]) = (frame.units, order)
        && let Some(range) = RangeFrame::new(column, *options, start, end)
    {
        return Ok(Frame::Range(range));
    }
    // Where a column cannot be measured, a RANGE can still end at the current row's peers.
    let count = |distance| match distance {
        Distance::Units(count) if count == 0 || frame.units != WindowFrameUnits::Range => {
            Ok(count.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
        }
        _ => Err(unsupported()),
    };
    let (start, end) = (start.map(count).transpose()?, count(end)?);
    Ok(match frame.units {
        WindowFrameUnits::Rows => Frame::Rows(start, end),
        _ => Frame::Groups(start, end),
    })
}

fn distance(value: &ScalarValue, column: &DataType) -> Option<Distance> {
    let of = value.data_type();
    let wanted = match column {
        _ if of.is_integer() && column.is_integer() => DataType::Decimal128(38, 0),
        _ if of.is_numeric() && column.is_floating() => DataType::Float64,
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
            if of.is_numeric() =>
        {
            DataType::Decimal128(38, *scale)
        }
        _ if of.is_temporal() && column.is_temporal() => {
            DataType::Interval(IntervalUnit::MonthDayNano)
        }
        _ => return None,
    };
    match value.cast_to(&wanted).ok()? {
        ScalarValue::Decimal128(units, ..) => units.map(Distance::Units),
        ScalarValue::Float64(length) => length.map(Distance::Float),
        ScalarValue::IntervalMonthDayNano(length) => length.map(Distance::Interval),
        _ => None,
    }
}

fn is_negative(distance: Distance) -> bool {
    match distance {
        Distance::Units(units) => units < 0,
        Distance::Float(length) => length < 0.0 || length.is_nan(),
        Distance::Interval(IntervalMonthDayNano {
            months,
            days,
            nanoseconds,
        }) => {
            (i128::from(months) * 30 + i128::from(days)) * crate::length::DAY
                + i128::from(nanoseconds)
                < 0
        }
    }
}
