//! The adaptive scan: in a time-ordered frame, finds a key's last row before each position.
//!
//! Backward, each lookup walks back to its own key, many rows at a time, and never over rows
//! that the key has already walked. Forward, one pass keeps every key's last row. A frame starts
//! backward and turns forward for good once its walks grow long.

use std::fmt::{self, Display};
use std::hint::{black_box, select_unpredictable};
use std::ops::AddAssign;
use std::str::FromStr;

use arrow::array::BooleanBufferBuilder;

/// Rows compared at once when walking back.
const LANES: usize = 32;
/// Searches and walks started together, so that their cache misses overlap.
const ABREAST: usize = 32;
/// Rows that a forward pass notes at once where lookups are this close together.
const STRIDE: usize = 8;

/// How a frame is scanned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum ScanMode {
    /// Backward until that gets costly, then forward.
    #[default]
    Adaptive,
    /// Always walk back from each target.
    Backward,
    /// Always pass over every row.
    Forward,
}

impl Display for ScanMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Adaptive => "adaptive",
            Self::Backward => "backward",
            Self::Forward => "forward",
        })
    }
}

impl FromStr for ScanMode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        [Self::Adaptive, Self::Backward, Self::Forward]
            .into_iter()
            .find(|mode| mode.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                format!("'{name}' is no scan mode. Use 'adaptive', 'backward' or 'forward'")
            })
    }
}

/// The mode, and when an adaptive scan turns forward.
#[derive(Debug, Clone, Copy)]
pub struct ScanOptions {
    /// The mode.
    pub mode: ScanMode,
    /// The relative rule: turn when the rows walked exceed this many times the rows advanced.
    pub factor: usize,
    /// Walks and advances add up until the rows advanced exceed this; then the rule is applied.
    pub min_gap: usize,
    /// The absolute rule: turn as soon as the rows walked since then exceed this.
    pub max_walk: usize,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            mode: ScanMode::Adaptive,
            factor: 8,
            min_gap: 1_024,
            max_walk: 131_072,
        }
    }
}

/// The work that scans did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ScanCounts {
    /// Rows walked backward.
    pub backward: usize,
    /// Rows passed forward.
    pub forward: usize,
    /// Frames turned forward by the relative rule.
    pub relative_switches: usize,
    /// Frames turned forward by the absolute rule.
    pub absolute_switches: usize,
}

impl AddAssign for ScanCounts {
    fn add_assign(&mut self, other: Self) {
        self.backward += other.backward;
        self.forward += other.forward;
        self.relative_switches += other.relative_switches;
        self.absolute_switches += other.absolute_switches;
    }
}

/// Asks for the last row of a key among the first `position` rows of a frame.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lookup {
    pub position: u32,
    pub code: u32,
}

/// Marks the answer to each lookup. Lookups are in position order, and codes below `code_count`.
/// Mark `row + 1` stands for `row`, and mark 0 takes the lookups that have no answer.
pub(super) fn scan(
    codes: &[u32],
    code_count: usize,
    lookups: &[Lookup],
    options: &ScanOptions,
    marks: &mut BooleanBufferBuilder,
) -> ScanCounts {
    let mut counts = ScanCounts::default();
    let answered = match options.mode {
        ScanMode::Forward => 0,
        _ => scan_backward(codes, code_count, lookups, options, marks, &mut counts),
    };
    counts.forward = scan_forward(codes, code_count, &lookups[answered..], marks);
    counts
}

/// Returns how many rows it passed.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512bw", "x86_64+avx2"))]
fn scan_forward(
    codes: &[u32],
    code_count: usize,
    lookups: &[Lookup],
    marks: &mut BooleanBufferBuilder,
) -> usize {
    let (mut last, mut passed) = (vec![0u32; code_count + 1], 0);
    let nowhere = code_count as u32;
    for lookup in lookups {
        let gap = lookup.position - passed;
        match codes[passed as usize..].first_chunk::<STRIDE>() {
            // A loop of a few unforeseeable turns costs more than noting surplus rows nowhere.
            Some(block) if gap <= STRIDE as u32 => {
                for (&code, row) in block.iter().zip(0..) {
                    let code = select_unpredictable(row < gap, code, nowhere);
                    last[code as usize] = passed + row + 1;
                }
            }
            _ => pass_forward(
                &codes[passed as usize..lookup.position as usize],
                passed,
                &mut last,
            ),
        }
        passed = lookup.position;
        marks.set_bit(last[lookup.code as usize] as usize, true);
    }
    passed as usize
}

#[inline(always)]
fn pass_forward(codes: &[u32], first_row: u32, last: &mut [u32]) {
    let (blocks, rest) = codes.as_chunks::<8>();
    let mut mark = first_row;
    let mut note = |code: u32| {
        mark += 1;
        last[code as usize] = mark;
    };
    blocks
        .iter()
        .for_each(|block| block.iter().for_each(|&code| note(code)));
    rest.iter().for_each(|&code| note(code));
}

/// Returns how many lookups it answered before a rule told it to stop.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512bw", "x86_64+avx2"))]
fn scan_backward(
    codes: &[u32],
    code_count: usize,
    lookups: &[Lookup],
    options: &ScanOptions,
    marks: &mut BooleanBufferBuilder,
    counts: &mut ScanCounts,
) -> usize {
    let adaptive = options.mode == ScanMode::Adaptive;
    // A key's answer at this position is marked already, so no walk goes further back.
    let mut searched = vec![0u32; code_count];
    let (mut walked, mut since) = (
        0,
        lookups.first().map_or(0, |first| first.position as usize),
    );
    for (index, lookup) in lookups.iter().enumerate() {
        if index % ABREAST == 0 {
            warm(codes, &lookups[index..lookups.len().min(index + ABREAST)]);
        }
        let position = lookup.position as usize;
        if adaptive && position - since > options.min_gap {
            if walked > options.factor.saturating_mul(position - since) {
                counts.relative_switches += 1;
                return index;
            }
            (walked, since) = (0, position);
        }
        let floor = searched[lookup.code as usize] as usize;
        let allowance = if adaptive {
            options.max_walk - walked
        } else {
            usize::MAX
        };
        let from = floor.max(position.saturating_sub(allowance));
        let found = find_last(&codes[from..position], lookup.code).map(|at| from + at);
        let cost = position - found.unwrap_or(from);
        walked += cost;
        counts.backward += cost;
        match found {
            Some(row) => marks.set_bit(row + 1, true),
            None if from > floor => {
                counts.absolute_switches += 1;
                return index;
            }
            None => {}
        }
        searched[lookup.code as usize] = lookup.position;
    }
    lookups.len()
}

/// Loads the cache lines where these walks start. The loads overlap, as the walks cannot.
#[inline(always)]
fn warm(codes: &[u32], lookups: &[Lookup]) {
    const CODES_PER_LINE: usize = 16;
    let mut seen = 0;
    for lookup in lookups {
        for line in 0..5 {
            let row = (lookup.position as usize).saturating_sub(1 + line * CODES_PER_LINE);
            seen ^= codes.get(row).unwrap_or(&0);
        }
    }
    black_box(seen);
}

#[inline(always)]
fn find_last(codes: &[u32], wanted: u32) -> Option<usize> {
    let (head, blocks) = codes.as_rchunks::<LANES>();
    for (index, block) in blocks.iter().enumerate().rev() {
        if block
            .iter()
            .fold(false, |any, &code| any | (code == wanted))
        {
            let lanes = block.iter().zip(0u32..);
            let lane = lanes.fold(0, |last, (&code, lane)| {
                last.max(lane * u32::from(code == wanted))
            });
            return Some(head.len() + index * LANES + lane as usize);
        }
    }
    head.iter().rposition(|&code| code == wanted)
}

/// For each of the sorted `cuts`, how many of the sorted `times` are at or before it.
///
/// Every [`ABREAST`]th cut is placed first, which narrows the search for those between.
pub(super) fn positions(times: &[i64], cuts: &[i64]) -> Vec<u32> {
    let pivots = match cuts.len() > ABREAST {
        true => positions(
            times,
            &cuts.iter().step_by(ABREAST).copied().collect::<Vec<_>>(),
        ),
        false => vec![0],
    };
    let mut found = Vec::with_capacity(cuts.len());
    for (index, cuts) in cuts.chunks(ABREAST).enumerate() {
        let start = pivots[index];
        let end = pivots
            .get(index + 1)
            .map_or(times.len(), |&end| end as usize);
        let mut lanes = [start; ABREAST];
        let mut len = (end - start as usize) as u32;
        while len > 0 {
            let step = len.div_ceil(2);
            for (lane, &cut) in lanes.iter_mut().zip(cuts) {
                let passed = times[(*lane + step - 1) as usize] <= cut;
                *lane = select_unpredictable(passed, *lane + step, *lane);
            }
            len -= step;
        }
        found.extend_from_slice(&lanes[..cuts.len()]);
    }
    found
}
