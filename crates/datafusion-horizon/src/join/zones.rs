//! Chooses which segments of a right table to read, and in what order.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use datafusion::common::Result;
use horizon_kernels::{Gap, Need, Sieve, Witnesses, cast_to};

use super::job::Job;
use super::spec::RightSpec;
use crate::scan::{Page, Segments};

/// Opening part of a row group decodes its dictionaries again, so only a run of pages that is at
/// least this part of it is worth skipping.
const MIN_SKIPPED_PART: usize = 8;

/// A segment, or a run of its pages.
#[derive(Debug, Clone)]
pub(super) struct Zone {
    pub segment: usize,
    pub rows: Option<Range<usize>>,
}

/// The left's distinct keys, column by column, in a form that compares with statistics.
pub(super) struct KeyValues(Vec<Option<(DataType, RowConverter, Rows)>>);

impl KeyValues {
    pub fn wanted(job: &Job, segments: &Segments) -> bool {
        let has_ranges = |segment| segments.summary(segment).keys.iter().any(Option::is_some);
        job.options.prune && segments.len() > 1 && (0..segments.len()).any(has_ranges)
    }

    /// Takes each left batch's key columns, and its rows that hold a new key.
    pub fn new(spec: &RightSpec, batches: &[(Vec<ArrayRef>, UInt32Array)]) -> Result<Self> {
        let columns = spec.keys.iter().enumerate().map(|(column, key)| {
            let data_type = match batches
                .first()
                .map(|(columns, _)| columns[column].data_type())
            {
                Some(DataType::Dictionary(_, values)) => values,
                other => other.unwrap_or(&DataType::Null),
            };
            // Statistics leave out NULLs and NaNs.
            if key.null_equals_null
                || !(data_type.is_string() || data_type.is_integer() || data_type.is_temporal())
            {
                return Ok(None);
            }
            let converter = RowConverter::new(vec![SortField::new(data_type.clone())])?;
            let mut values = converter.empty_rows(0, 0);
            for (columns, rows) in batches {
                converter.append(
                    &mut values,
                    &[cast_to(&take(&columns[column], rows, None)?, data_type)?],
                )?;
            }
            Ok(Some((data_type.clone(), converter, values)))
        });
        Ok(Self(columns.collect::<Result<_>>()?))
    }

    /// Tells whether a key can lie within a segment's `ranges`.
    fn within<'a>(&'a self, ranges: &[Option<(ArrayRef, ArrayRef)>]) -> impl Fn(u32) -> bool + 'a {
        let tests = self.0.iter().zip(ranges).filter_map(|(column, range)| {
            let ((data_type, converter, values), (least, greatest)) =
                column.as_ref().zip(range.as_ref())?;
            let encode = |bound: &ArrayRef| -> Option<OwnedRow> {
                let bound = cast_to(bound, data_type)
                    .ok()
                    .filter(|bound| bound.is_valid(0))?;
                Some(converter.convert_columns(&[bound]).ok()?.row(0).owned())
            };
            Some((values, encode(least)?, encode(greatest)?))
        });
        let tests: Vec<_> = tests.collect();
        move |key| {
            tests
                .iter()
                .all(|(values, a, b)| (a.row()..=b.row()).contains(&values.row(key as usize)))
        }
    }
}

struct Deferred {
    gap: Gap,
    /// Nearest last.
    zones: Vec<(Zone, (i64, i64))>,
}

/// The zones to read, in rounds: first those that hold targets, then those in the gaps between.
pub(super) struct Schedule<'a> {
    segments: &'a Segments,
    keys: Option<&'a KeyValues>,
    first_round: Vec<Zone>,
    gaps: Vec<Deferred>,
    rounds: u32,
    pub pruned: usize,
}

impl<'a> Schedule<'a> {
    /// Every segment, whole.
    pub fn all(segments: &'a Segments) -> Self {
        let first_round = (0..segments.len())
            .map(|segment| Zone {
                segment,
                rows: None,
            })
            .collect();
        Self {
            segments,
            keys: None,
            first_round,
            gaps: Vec::new(),
            rounds: 0,
            pruned: 0,
        }
    }

    pub async fn pruned(
        segments: &'a Segments,
        sieve: &Sieve,
        keys: Option<&'a KeyValues>,
        forward: bool,
    ) -> Result<Self> {
        let mut schedule = Self {
            keys,
            ..Self::all(segments)
        };
        let need =
            |bounds: Option<(i64, i64)>| bounds.map_or(Need::Rows, |bounds| sieve.need(bounds));
        let mut gaps: BTreeMap<i64, Vec<_>> = BTreeMap::new();
        for Zone { segment, .. } in std::mem::take(&mut schedule.first_round) {
            if !(0..sieve.keys().len() as u32).any(schedule.may_hold(segment)) {
                schedule.pruned += 1;
                continue;
            }
            let mut parts = vec![(None, segments.summary(segment).times)];
            if need(parts[0].1) == Need::Rows
                && let Some(pages) = segments.pages(segment).await?
            {
                let runs = page_runs(&pages, |bounds| need(bounds) == Need::Rows);
                parts = runs
                    .into_iter()
                    .map(|page| (Some(page.rows), page.times))
                    .collect();
            }
            for (rows, bounds) in parts {
                let zone = Zone { segment, rows };
                match (need(bounds), bounds) {
                    (Need::Nothing, _) => schedule.pruned += 1,
                    (Need::Maybe(target), Some(bounds)) => {
                        gaps.entry(target).or_default().push((zone, bounds))
                    }
                    _ => schedule.first_round.push(zone),
                }
            }
        }
        for mut zones in gaps.into_values() {
            zones.sort_by_key(|(_, (first, last))| if forward { !first } else { *last });
            schedule.gaps.push(Deferred {
                gap: sieve.gap(zones[0].1),
                zones,
            });
        }
        Ok(schedule)
    }

    /// Whether later rounds depend on the rows that earlier ones find.
    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    pub fn first_round(&mut self) -> Vec<Zone> {
        std::mem::take(&mut self.first_round)
    }

    /// The nearest zones of each gap that some key still needs: one at first, as that is mostly
    /// enough, and then more each round, up to `threads`.
    pub fn next_round(&mut self, seen: &Witnesses, threads: usize) -> Vec<Zone> {
        let per_gap = 2usize
            .saturating_pow(self.rounds.saturating_sub(1))
            .min(threads);
        self.rounds += 1;
        let mut round = Vec::new();
        let mut gaps = std::mem::take(&mut self.gaps);
        for Deferred { gap, zones } in &mut gaps {
            let full = round.len() + per_gap;
            while round.len() < full
                && let Some((zone, bounds)) = zones.pop()
            {
                match gap.needs(bounds, self.may_hold(zone.segment), seen) {
                    true => round.push(zone),
                    false => self.pruned += 1,
                }
            }
        }
        self.gaps = gaps;
        round
    }

    fn may_hold(&self, segment: usize) -> impl Fn(u32) -> bool + use<'a> {
        let test = self
            .keys
            .map(|keys| keys.within(&self.segments.summary(segment).keys));
        move |key| test.as_ref().is_none_or(|test| test(key))
    }
}

/// Joins pages into runs that are read or skipped together. A skipped run keeps its first and last
/// page apart, since the page next to a target mostly has all that the target needs.
fn page_runs(pages: &[Page], wanted: impl Fn(Option<(i64, i64)>) -> bool) -> Vec<Page> {
    let least_skipped = pages.len().div_ceil(MIN_SKIPPED_PART);
    let mut read: Vec<bool> = pages.iter().map(|page| wanted(page.times)).collect();
    for run in read
        .chunk_by_mut(|a, b| a == b)
        .filter(|run| run.len() < least_skipped)
    {
        run.fill(true);
    }
    let mut cuts = vec![0];
    for run in read.chunk_by(|a, b| a == b) {
        let start = cuts[cuts.len() - 1];
        if !run[0] {
            cuts.extend([start + 1, (start + run.len() - 1).max(start + 1)]);
        }
        cuts.push(start + run.len());
    }
    cuts.dedup();
    let join = |run: &[Page]| Page {
        rows: run[0].rows.start..run[run.len() - 1].rows.end,
        times: run
            .iter()
            .try_fold((i64::MAX, i64::MIN), |(first, last), page| {
                page.times.map(|(a, b)| (first.min(a), last.max(b)))
            }),
    };
    cuts.windows(2)
        .map(|cut| join(&pages[cut[0]..cut[1]]))
        .collect()
}
