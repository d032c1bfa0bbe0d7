//! Exact comparison of a left time plus an offset with right times in another unit.

use std::sync::Arc;

use arrow::array::{Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use crate::time::{extent, nanos_per_tick, offset_nanos, ticks};

/// Where a match lies relative to its target, the left time plus an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub enum Comparison {
    /// `l.ts >= r.ts`
    #[default]
    AtOrBefore,
    /// `l.ts > r.ts`
    Before,
    /// `l.ts <= r.ts`
    AtOrAfter,
    /// `l.ts < r.ts`
    After,
}

impl Comparison {
    /// Whether the match is the oldest row that qualifies, not the newest.
    pub fn looks_forward(self) -> bool {
        matches!(self, Self::AtOrAfter | Self::After)
    }
}

/// How many units of the offsets make one tick of a left time of this type.
pub fn left_scale(left_time: &DataType) -> i64 {
    nanos_per_tick(left_time)
        .zip(offset_nanos(left_time))
        .map_or(1, |(tick, unit)| tick / unit)
}

/// A left time column in the unit of the offsets, checked so that adding any offset is safe.
/// A NULL reads as 0.
pub fn left_times(column: &dyn Array, offsets: &[i64]) -> Result<Int64Array, ArrowError> {
    let times = ticks(column)?;
    let scale = left_scale(column.data_type());
    let (least, greatest) = extent(&times).unzip();
    for (time, offset) in [(least, offsets.first()), (greatest, offsets.last())] {
        let (Some(time), Some(&offset)) = (time, offset) else {
            continue;
        };
        let target = time
            .checked_mul(scale)
            .and_then(|time| time.checked_add(offset));
        // The least value is left out so that a strict match can move a target one tick down.
        if target.is_none_or(|target| target == i64::MIN) {
            let row = times
                .iter()
                .position(|t| t == Some(time))
                .unwrap_or_default();
            let shown = array_value_to_string(column, row).unwrap_or_else(|_| time.to_string());
            return Err(ArrowError::ArithmeticOverflow(format!(
                "the left time {shown} plus the offset {offset} does not fit in 64 bits. \
                 Use smaller offsets, filter that row out, or cast the time to a coarser unit"
            )));
        }
    }
    let values: ScalarBuffer<i64> = match times.null_count() {
        0 if scale == 1 => return Ok(times),
        0 => times.values().iter().map(|time| time * scale).collect(),
        _ => times.iter().map(|time| time.unwrap_or(0) * scale).collect(),
    };
    Ok(Int64Array::new(values, times.nulls().cloned()))
}

/// Relates targets, in the unit of the offsets, to one right table's ticks.
///
/// Every comparison reduces to a *cut*, a right tick: looking backward the match is the last row
/// at or before the cut, and looking forward the first row after it.
#[derive(Debug, Clone)]
pub struct Clock {
    offsets: Arc<[i64]>,
    comparison: Comparison,
    tolerance: Option<i128>,
    /// Nanoseconds in a target's unit and in a right tick; both 1 for integers.
    target_nanos: i64,
    right_nanos: i64,
}

impl Clock {
    /// A clock for these time types. `tolerance` is in nanoseconds, or the integers' own scale.
    pub fn new(
        left: &DataType,
        right: &DataType,
        offsets: Arc<[i64]>,
        comparison: Comparison,
        tolerance: Option<i128>,
    ) -> Self {
        let target_nanos = offset_nanos(left).unwrap_or(1);
        let right_nanos = nanos_per_tick(right).unwrap_or(1);
        Self {
            offsets,
            comparison,
            tolerance,
            target_nanos,
            right_nanos,
        }
    }

    /// The offsets, strictly increasing.
    pub fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// Whether the match is the first row after the cut.
    pub fn looks_forward(&self) -> bool {
        self.comparison.looks_forward()
    }

    /// Replaces each target with its cut.
    #[inline]
    pub fn cut_all(&self, targets: &mut [i64]) {
        #[inline(always)]
        fn divide(targets: &mut [i64], shift: i64, by: i64) {
            targets
                .iter_mut()
                .for_each(|target| *target = (*target - shift).div_euclid(by));
        }
        // A row exactly at the target belongs to the later side of these two.
        let shift = i64::from(matches!(
            self.comparison,
            Comparison::Before | Comparison::AtOrAfter
        ));
        if self.right_nanos < self.target_nanos {
            let by = i128::from(self.target_nanos / self.right_nanos);
            let cut = |target: i64| saturate(i128::from(target) * by - i128::from(shift));
            return targets.iter_mut().for_each(|target| *target = cut(*target));
        }
        // A constant divisor compiles to a multiplication.
        match self.right_nanos / self.target_nanos {
            1 => divide(targets, shift, 1),
            1_000 => divide(targets, shift, 1_000),
            1_000_000 => divide(targets, shift, 1_000_000),
            by => divide(targets, shift, by),
        }
    }

    /// The cut of each time plus each of a run of the offsets, time by time.
    pub(super) fn cuts(&self, times: &[i64], offsets: &[i64]) -> Vec<i64> {
        // Where the offsets are whole right ticks apart, one division serves a whole row.
        let per_tick = self.right_nanos / self.target_nanos;
        let steps = offsets.iter().map(|offset| {
            let distance = offset.checked_sub(offsets[0])?;
            (distance.checked_rem(per_tick)? == 0).then(|| distance / per_tick)
        });
        let steps = steps
            .collect::<Option<Vec<_>>>()
            .filter(|steps| steps.len() > 1 && per_tick > 1);
        let mut cuts = targets(
            times,
            if steps.is_some() {
                &offsets[..1]
            } else {
                offsets
            },
        );
        self.cut_all(&mut cuts);
        match steps {
            Some(steps) => targets(&cuts, &steps),
            None => cuts,
        }
    }

    /// One target's cut.
    pub fn cut(&self, target: i64) -> i64 {
        let mut cut = [target];
        self.cut_all(&mut cut);
        cut[0]
    }

    /// The least target whose cut is at or after `tick`.
    pub(super) fn first_target_cutting(&self, tick: i128) -> i128 {
        let shift = i128::from(matches!(
            self.comparison,
            Comparison::Before | Comparison::AtOrAfter
        ));
        let nanos = tick * i128::from(self.right_nanos) + shift;
        -(-nanos).div_euclid(self.target_nanos.into())
    }

    pub(super) fn has_tolerance(&self) -> bool {
        self.tolerance.is_some()
    }

    /// Whether a right time on the correct side of `target` is near enough to match it.
    #[inline]
    pub(super) fn tolerates(&self, target: i64, time: i64) -> bool {
        let target = i128::from(target) * i128::from(self.target_nanos);
        let time = i128::from(time) * i128::from(self.right_nanos);
        self.tolerance
            .is_none_or(|tolerance| (target - time).abs() <= tolerance)
    }

    /// The earliest and latest right ticks that can match `target`.
    pub fn reach(&self, target: i64) -> (i64, i64) {
        let cut = self.cut(target);
        let nanos = i128::from(target) * i128::from(self.target_nanos);
        let tick = |nanos: i128| nanos.div_euclid(self.right_nanos.into());
        if self.looks_forward() {
            let latest = self
                .tolerance
                .map(|limit| saturate(tick(nanos.saturating_add(limit))));
            (cut.saturating_add(1), latest.unwrap_or(i64::MAX))
        } else {
            let earliest = self
                .tolerance
                .map(|limit| saturate(-tick(limit.saturating_sub(nanos))));
            (earliest.unwrap_or(i64::MIN), cut)
        }
    }

    /// A distance in the offsets' unit as right ticks, rounded up.
    pub fn right_ticks(&self, distance: i128) -> i128 {
        -(-distance * i128::from(self.target_nanos)).div_euclid(self.right_nanos.into())
    }
}

/// Each time plus each offset, time by time.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn targets(times: &[i64], offsets: &[i64]) -> Vec<i64> {
    if let &[offset] = offsets {
        return times.iter().map(|time| time + offset).collect();
    }
    let mut targets = Vec::with_capacity(times.len() * offsets.len());
    for time in times {
        targets.extend(offsets.iter().map(|offset| time + offset));
    }
    targets
}

fn saturate(value: i128) -> i64 {
    value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
