//! The lookup in a [`TimeIndex`], in stages. Each is a short loop, so many loads are in flight.

use super::prefetch::{AHEAD, prefetch};
use super::time_index::{NO_ROW, Span, TimeIndex, WINDOW, directory_start};

impl TimeIndex {
    /// For each key in `ids` and each of its equal share of `cuts`, finds the last position at or
    /// before the cut, or with `forward` the first after it, or else [`NO_ROW`].
    pub fn find(&self, ids: &[u32], cuts: &[i64], forward: bool) -> Vec<u32> {
        let mut found = vec![0; cuts.len()];
        if cuts.is_empty() {
            return found;
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
        {
            // SAFETY: the processor has the features that the function is compiled for.
            unsafe { self.find_avx2(ids, cuts, forward, &mut found) };
            return found;
        }
        let later = |window: &[i64; WINDOW], cut| {
            let bits = window.iter().map(|&time| u32::from(time > cut));
            bits.rfold(0, |mask, bit| mask << 1 | bit)
        };
        self.find_with(ids, cuts, forward, &mut found, later);
        found
    }

    /// The compiler does not find these two comparisons by itself, and a lookup takes twice as long.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn find_avx2(&self, ids: &[u32], cuts: &[i64], forward: bool, found: &mut [u32]) {
        use std::arch::x86_64::{
            _mm256_castsi256_pd, _mm256_cmpgt_epi64, _mm256_movemask_pd, _mm256_set1_epi64x,
            _mm256_setr_epi64x,
        };
        self.find_with(
            ids,
            cuts,
            forward,
            found,
            |&[a, b, c, d, e, f, g, h], cut| {
                let later = |times| {
                    _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpgt_epi64(
                        times,
                        _mm256_set1_epi64x(cut),
                    )))
                };
                (later(_mm256_setr_epi64x(a, b, c, d)) | later(_mm256_setr_epi64x(e, f, g, h)) << 4)
                    as u32
            },
        );
    }

    /// `later` sets bit `i` if a window's time `i` is after a cut.
    #[inline(always)]
    fn find_with(
        &self,
        ids: &[u32],
        cuts: &[i64],
        forward: bool,
        found: &mut [u32],
        later: impl Fn(&[i64; WINDOW], i64) -> u32,
    ) {
        // With the width a constant, the loops over one row's cuts vanish.
        match cuts.len() / ids.len() {
            1 => self.find_stages(ids, cuts, 1, forward, found, later),
            width => self.find_stages(ids, cuts, width, forward, found, later),
        }
    }

    #[inline(always)]
    fn find_stages(
        &self,
        ids: &[u32],
        cuts: &[i64],
        width: usize,
        forward: bool,
        found: &mut [u32],
        later: impl Fn(&[i64; WINDOW], i64) -> u32,
    ) {
        let (spans, times) = (&self.spans[..], &self.times[..]);
        let mut slices = vec![[0u32; 2]; cuts.len()];
        let rows = ids.iter().zip(cuts.chunks_exact(width));
        for ((&id, cuts), slices) in rows.zip(slices.chunks_exact_mut(width)) {
            let Some(&span) = spans.get(id as usize) else {
                continue;
            };
            let directory = &self.directory[directory_start(id as usize, span.start)..];
            for (&cut, slice) in cuts.iter().zip(slices) {
                let at = span.slice_of(cut);
                slice.copy_from_slice(&directory[at..at + 2]);
            }
        }
        for (pair, ((&cut, &[start, end]), position)) in
            cuts.iter().zip(&slices).zip(found.iter_mut()).enumerate()
        {
            if let Some(&[ahead, _]) = slices.get(pair + AHEAD) {
                prefetch(times, ahead as usize);
                prefetch(times, ahead as usize + WINDOW - 1);
            }
            *position = match times[start as usize..].first_chunk() {
                Some(window) if end - start <= WINDOW as u32 => {
                    // A bit ends the slice, since a minimum compiles to an unpredictable branch.
                    start + (later(window, cut) | 1 << (end - start)).trailing_zeros()
                }
                _ => start + count_through(&times[start as usize..end as usize], cut),
            };
        }
        for (&id, found) in ids.iter().zip(found.chunks_exact_mut(width)) {
            let Span { start, end, .. } = spans.get(id as usize).copied().unwrap_or_default();
            let (none, step) = if forward { (end, 0) } else { (start, 1) };
            for at in found {
                *at = if *at == none { NO_ROW } else { *at - step };
            }
        }
    }
}

#[inline(never)]
fn count_through(times: &[i64], cut: i64) -> u32 {
    times.partition_point(|&time| time <= cut) as u32
}
