//! Sieves one time-ordered frame: lists its lookups and hands them to the adaptive scan.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::ScalarBuffer;
use arrow::error::ArrowError;

use super::scan::{Lookup, ScanCounts, ScanOptions, positions, scan};
use super::sort::sort_by_time;
use super::targets::Targets;
use crate::keys::{KeyEncoder, NO_KEY, dictionary_codes};

/// A frame's keys as small codes. A dictionary's own serve, so that no unscanned row is touched.
pub(super) struct Codes {
    codes: ScalarBuffer<u32>,
    /// The key id of each code.
    ids: Arc<[u32]>,
    /// The code of each key id, or [`NO_KEY`] if the frame cannot hold it.
    code_of: Vec<u32>,
}

impl Codes {
    pub fn new(keys: &KeyEncoder, columns: &[ArrayRef], rows: usize) -> Result<Self, ArrowError> {
        if let [column] = columns
            && let Some(dictionary) = column.as_any_dictionary_opt()
            && dictionary.values().len() <= rows
        {
            let ids = keys.lookup_dictionary(dictionary.values())?;
            let mut code_of = vec![NO_KEY; keys.len()];
            // A dictionary may list a value twice, and then no one code stands for it.
            let distinct = ids.iter().zip(0..).all(|(&id, code)| {
                code_of
                    .get_mut(id as usize)
                    .is_none_or(|to| std::mem::replace(to, code) == NO_KEY)
            });
            if distinct {
                return Ok(Self {
                    codes: dictionary_codes(dictionary)?,
                    ids,
                    code_of,
                });
            }
        }
        let unknown = keys.len() as u32;
        let mut codes = keys.lookup(columns, rows)?;
        if !columns.is_empty() {
            codes.iter_mut().for_each(|id| *id = unknown.min(*id));
        }
        Ok(Self {
            codes: codes.into(),
            ids: (0..unknown).chain([NO_KEY]).collect(),
            code_of: (0..unknown).collect(),
        })
    }

    pub fn id_at(&self, row: usize) -> u32 {
        self.ids[self.codes[row] as usize]
    }

    /// The key of all rows, if they share one.
    fn only_key(&self) -> Option<u32> {
        let first = self.codes[0];
        let same = |block: &[u32]| {
            block
                .iter()
                .fold(true, |same, &code| same & (code == first))
        };
        (self.codes.last() == Some(&first) && self.codes.chunks(64).all(same))
            .then(|| self.id_at(0))
    }
}

/// The rows of a frame that can match, or `None` if it has too many targets for a scan to pay.
pub(super) fn sieve_frame(
    targets: &Targets,
    times: &[i64],
    codes: &Codes,
    options: &ScanOptions,
) -> Option<(Vec<u32>, ScanCounts)> {
    let rows = times.len();
    let bounds = (times[0], times[rows - 1]);
    // With one key among the targets, it makes no difference whether the frame has others.
    let only_key = (targets.keys() > 1).then(|| codes.only_key()).flatten();
    let mut lookups = inner_lookups(targets, times, codes, only_key)?;

    // Looking forward is looking backward at the frame reversed.
    let forward = targets.clock.looks_forward();
    let reversed: Vec<u32>;
    let mut scanned = &codes.codes[..];
    if forward {
        reversed = scanned.iter().rev().copied().collect();
        scanned = &reversed;
        lookups.reverse();
        lookups
            .iter_mut()
            .for_each(|lookup| lookup.position = rows as u32 - lookup.position);
    }
    // A target beyond the frame may match its key's last row here.
    let edge = targets
        .clock
        .first_target_cutting(if forward { bounds.0 } else { bounds.1 }.into());
    let has_target_beyond = |id| {
        let beyond = |(first, last)| if forward { edge > first } else { edge <= last };
        targets
            .extent(Some(id))
            .is_some_and(|(a, b)| beyond((i128::from(a), i128::from(b))))
    };
    let open = codes.ids.iter().zip(0..);
    let open =
        open.filter(|&(&id, _)| only_key.is_none_or(|key| key == id) && has_target_beyond(id));
    lookups.extend(open.map(|(_, code)| Lookup {
        position: rows as u32,
        code,
    }));

    let mut marks = BooleanBufferBuilder::new(rows + 1);
    marks.append_n(rows + 1, false);
    let counts = scan(scanned, codes.ids.len(), &lookups, options, &mut marks);
    let mut kept: Vec<u32> = marks.finish().slice(1, rows).set_indices_u32().collect();
    if forward {
        kept.reverse();
        kept.iter_mut()
            .for_each(|row| *row = rows as u32 - 1 - *row);
    }
    Some((kept, counts))
}

/// A lookup for each target whose cut lies inside the frame, in order.
fn inner_lookups(
    targets: &Targets,
    times: &[i64],
    codes: &Codes,
    only_key: Option<u32>,
) -> Option<Vec<Lookup>> {
    let ticks = times[0]..times[times.len() - 1];
    let (left_times, left_ids) = match only_key {
        Some(key) => (targets.of_key(key), None),
        None => (targets.by_time().0, Some(targets.by_time().1)),
    };
    let runs: Vec<_> = targets.cuts_in(left_times, ticks).collect();
    let count = runs
        .iter()
        .map(|(rows, offsets)| rows.len() * offsets.len())
        .sum();
    if count > times.len() {
        return None;
    }
    let mut wanted = Vec::with_capacity(count);
    for (rows, offsets) in runs {
        for row in rows {
            let code = left_ids.map_or(codes.codes[0], |ids| codes.code_of[ids[row] as usize]);
            if code != NO_KEY {
                wanted.extend(
                    offsets
                        .iter()
                        .map(|offset| (left_times[row] + offset, code)),
                );
            }
        }
    }
    sort_by_time(&mut wanted);
    let mut cuts: Vec<i64> = wanted.iter().map(|&(target, _)| target).collect();
    targets.clock.cut_all(&mut cuts);
    let placed = positions(times, &cuts).into_iter().zip(wanted);
    Some(
        placed
            .map(|(position, (_, code))| Lookup { position, code })
            .collect(),
    )
}
