//! A short cut through Snappy for ascending 64-bit times, which are most of a join's time from
//! Parquet.
//!
//! Each such value compresses to a pair: its few new low bytes, then a copy of an earlier value's
//! high bytes. A general decoder stalls on every copy, since it reads what several stores have just
//! written. Making one word of each pair is twice as fast. All other data goes to the `snap` crate.

use parquet::errors::Result;

use crate::damaged;

/// The format's densest element makes 64 bytes of 3.
const MAX_EXPANSION: usize = 22;
/// The short cut loses to `snap` once there is an unpaired element for every so many bytes.
const BYTES_PER_ODD_ELEMENT: usize = 32;
/// Allowed at the start, where there is little to copy from.
const EARLY_ODD_ELEMENTS: usize = 64;

/// Appends what `input` decompresses to.
pub(crate) fn decompress(input: &[u8], output: &mut Vec<u8>) -> Result<()> {
    let (start, len) = (output.len(), snap::raw::decompress_len(input)?);
    if len / MAX_EXPANSION > input.len() {
        return Err(damaged("a page claims an impossible size"));
    }
    output.resize(start + len, 0);
    // A page of nothing but NULLs may have no compressed part at all.
    if !input.is_empty() && short_cut(input, &mut output[start..]).is_none() {
        snap::raw::Decoder::new().decompress(input, &mut output[start..])?;
    }
    Ok(())
}

/// `None` if the input is malformed, or has too few pairs.
#[multiversion::multiversion(targets("x86_64+bmi1+bmi2"))]
fn short_cut(input: &[u8], output: &mut [u8]) -> Option<()> {
    let after_length = input.iter().position(|&byte| byte < 0x80)? + 1;
    let (mut rest, mut written, mut odd) = (&input[after_length..], 0, 0);
    loop {
        while let Some((word, size)) = pair(rest, output, written)
            && let Some(place) = output.get_mut(written..written + 8)
        {
            place.copy_from_slice(&word.to_le_bytes());
            (rest, written) = (&rest[size..], written + 8);
        }
        if rest.is_empty() {
            return (written == output.len()).then_some(());
        }
        odd += 1;
        if odd > EARLY_ODD_ELEMENTS + written / BYTES_PER_ODD_ELEMENT {
            return None;
        }
        written += element(&mut rest, output, written)?;
    }
}

/// The word that a literal of 1 to 4 bytes and a copy of the rest make, and the size of the two.
#[inline(always)]
fn pair(input: &[u8], output: &[u8], written: usize) -> Option<(u64, usize)> {
    let bytes = u64::from_le_bytes(*input.first_chunk()?);
    let tag = usize::from(bytes as u8);
    let new = (tag >> 2 & 3) + 1;
    let copy = (bytes >> 8 >> (8 * new)) as usize;
    let offset = (copy & 0xe0) << 3 | (copy >> 8 & 0xff);
    let (is_literal, copies_the_rest) = (tag & 0xf3 == 0, copy & 0x1f == (4 - new) << 2 | 1);
    if !(is_literal & copies_the_rest & (offset >= 8)) {
        return None;
    }
    let earlier = u64::from_le_bytes(*output.get(written.wrapping_sub(offset)..)?.first_chunk()?);
    let high = u64::MAX << (8 * new);
    Some((earlier & high | bytes >> 8 & !high, (tag >> 2) + 4))
}

/// Takes any one element from `input`, and returns the number of bytes that it made.
#[inline(always)]
fn element(input: &mut &[u8], output: &mut [u8], written: usize) -> Option<usize> {
    let tag = usize::from(*input.split_off_first()?);
    let mut number = |size| {
        let bytes = input.split_off(..size)?.iter().rev();
        Some(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let (len, offset) = match (tag & 3, tag >> 2) {
        (0, short) => {
            let len = 1 + if short < 60 {
                short
            } else {
                number(short - 59)?
            };
            output[written..]
                .get_mut(..len)?
                .copy_from_slice(input.split_off(..len)?);
            return Some(len);
        }
        (1, rest) => (4 + (rest & 7), rest >> 3 << 8 | number(1)?),
        (kind, rest) => (1 + rest, number(2 * kind - 2)?),
    };
    let from = written.checked_sub(offset).filter(|_| offset > 0)?;
    let stretch = output.get_mut(from..written + len)?;
    for at in 0..len {
        stretch[offset + at] = stretch[at];
    }
    Some(len)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// Times with gaps of up to `bits` bits, after a prefix that shifts them off word boundaries.
    fn times(rng: &mut StdRng, count: usize, bits: u32) -> Vec<u8> {
        let mut bytes = vec![7; rng.random_range(0..9)];
        let mut time = 1_736_121_600_000_000_u64;
        for _ in 0..count {
            time += rng.random_range(0..1 << bits);
            bytes.extend(time.to_le_bytes());
        }
        bytes
    }

    fn compress(bytes: &[u8]) -> Vec<u8> {
        snap::raw::Encoder::new().compress_vec(bytes).unwrap()
    }

    #[test]
    fn spaced_times_take_the_short_cut_and_crowded_ones_do_not() {
        let rng = &mut StdRng::seed_from_u64(0);
        for (bits, expected) in [(9, true), (14, true), (19, true), (1, false)] {
            let bytes = times(rng, 20_000, bits);
            let mut output = vec![0; bytes.len()];
            let taken = short_cut(&compress(&bytes), &mut output).is_some();
            assert_eq!((taken, output == bytes), (expected, expected), "{bits}");
        }
    }

    #[test]
    fn any_input_gives_what_snap_gives() {
        for seed in 0..20_000 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (count, bits) = (rng.random_range(0..100), rng.random_range(0..40));
            let mut input = compress(&times(rng, count, bits));
            for _ in 0..rng.random_range(0..3) {
                *input.choose_mut(rng).unwrap() = rng.random();
            }
            let mut output = Vec::new();
            let found = decompress(&input, &mut output).ok().map(|()| output);
            let expected = snap::raw::Decoder::new().decompress_vec(&input).ok();
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
