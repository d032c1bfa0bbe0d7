//! DataFusion's `date_trunc`, called once for each second of a run of ticks instead of each tick.
//!
//! A trading day is `date_trunc('day', ts)` in the exchange's zone. Stock DataFusion takes each row
//! through the zone's calendar, which costs more than the join or window that the day is a key of.

use std::sync::Arc;

use arrow::array::{Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};
use horizon_kernels::{nanos_per_tick, ticks};

/// Replaces the stock function, and leaves a host's own alone.
pub(crate) fn speed_up_date_trunc(functions: &mut [Arc<ScalarUDF>]) {
    for function in functions {
        let stock: &dyn std::any::Any = function.inner().as_ref();
        if stock.is::<DateTruncFunc>() {
            *function = Arc::new(DateTruncBySecond(DateTruncFunc::new()).into());
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateTruncBySecond(DateTruncFunc);

/// The first row of each run of times within one second, and each row's run. Zones are whole
/// seconds from UTC, so such a run truncates alike to a second or anything longer.
fn runs_of_seconds(args: &[ColumnarValue]) -> Option<(UInt32Array, UInt32Array)> {
    let [ColumnarValue::Scalar(part), ColumnarValue::Array(times)] = args else {
        return None;
    };
    let part = part.try_as_str()??.to_ascii_lowercase();
    let whole_seconds =
        ["minute", "hour", "day", "week", "month", "quarter", "year"].contains(&part.as_str());
    if !whole_seconds
        || !matches!(times.data_type(), DataType::Timestamp(_, Some(_)))
        || times.null_count() > 0
    {
        return None;
    }
    let per_second = 1_000_000_000 / nanos_per_tick(times.data_type())?;
    let (mut firsts, mut second) = (Vec::new(), 0..0);
    let times = ticks(times).ok()?;
    let runs = times.values().iter().zip(0..).map(|(time, row)| {
        if !second.contains(time) {
            let start = time.saturating_sub(time.rem_euclid(per_second));
            second = start..start.saturating_add(per_second);
            firsts.push(row);
        }
        firsts.len() as u32 - 1
    });
    let runs = UInt32Array::from_iter_values(runs);
    Some((firsts.into(), runs))
}

impl ScalarUDFImpl for DateTruncBySecond {
    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some((firsts, runs)) = runs_of_seconds(&call.args) else {
            return self.0.invoke_with_args(call);
        };
        call.args[1] = take(&call.args[1].to_array(call.number_rows)?, &firsts, None)?.into();
        call.number_rows = firsts.len();
        let truncated = self.0.invoke_with_args(call)?.into_array(firsts.len())?;
        Ok(take(&truncated, &runs, None)?.into())
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.0.output_ordering(inputs)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }
}
