//! A stable sort of rows by time.

/// Below this, counting costs more than comparing.
const MIN_RADIX_LEN: usize = 384;
const DIGIT_BITS: u32 = 11;

/// Sorts stably by time. Two counting passes order the leading bits of the time range, which
/// leaves few rows tied where times are spread out; those are sorted again in the same way.
pub fn sort_by_time(entries: &mut [(i64, u32)]) {
    if entries.len() < MIN_RADIX_LEN {
        return entries.sort_by_key(|&(time, _)| time);
    }
    let (least, greatest) = entries
        .iter()
        .fold((i64::MAX, i64::MIN), |(least, greatest), e| {
            (least.min(e.0), greatest.max(e.0))
        });
    let Some(top_bit) = greatest.abs_diff(least).checked_ilog2() else {
        return;
    };
    let shift = (top_bit + 1).saturating_sub(2 * DIGIT_BITS);
    let leading = |time: i64| (time.wrapping_sub(least) as u64 >> shift) as usize;
    let mut spare = vec![(0, 0); entries.len()];
    counting_pass(entries, &mut spare, leading);
    counting_pass(&spare, entries, |time| leading(time) >> DIGIT_BITS);
    drop(spare);
    if shift > 0 {
        for tied in entries.chunk_by_mut(|a, b| leading(a.0) == leading(b.0)) {
            if tied.len() > 1 {
                sort_by_time(tied);
            }
        }
    }
}

fn counting_pass(from: &[(i64, u32)], to: &mut [(i64, u32)], digit: impl Fn(i64) -> usize) {
    const DIGITS: usize = 1 << DIGIT_BITS;
    let mut cursors = [0usize; DIGITS];
    for &(time, _) in from {
        cursors[digit(time) % DIGITS] += 1;
    }
    let mut next = 0;
    for cursor in &mut cursors {
        next += std::mem::replace(cursor, next);
    }
    for &entry in from {
        let cursor = &mut cursors[digit(entry.0) % DIGITS];
        to[*cursor] = entry;
        *cursor += 1;
    }
}
