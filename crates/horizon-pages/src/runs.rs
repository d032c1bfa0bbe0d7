//! Parquet's hybrid of repeated and bit-packed runs, which holds dictionary codes and NULL flags.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::errors::Result;

use crate::{Rows, damaged, ends_early};

/// Values are packed eight at a time, so each group starts on a byte.
const GROUP: usize = 8;

enum Run {
    Repeated(u32),
    /// Starts at this byte.
    Packed(usize),
}

pub(crate) struct Runs {
    bytes: Bytes,
    width: usize,
    /// Each run, and the positions that it covers.
    runs: Vec<(Range<usize>, Run)>,
}

impl Runs {
    /// The room beyond its result that [`Self::read`] may use.
    pub const SPARE_VALUES: usize = 2 * GROUP;

    /// Finds the runs of `count` values of `width` bits, without unpacking any.
    pub fn new(bytes: Bytes, width: usize, count: usize) -> Result<Self> {
        if width > 32 {
            return Err(damaged("a page's codes are wider than 32 bits"));
        }
        let (mut runs, mut at, mut start) = (Vec::new(), 0, 0);
        while start < count {
            let header = varint(&bytes, &mut at).ok_or_else(ends_early)?;
            let (len, size, run) = match (header & 1, header >> 1) {
                (0, len) => {
                    let size = width.div_ceil(8);
                    (len, size, Run::Repeated(value(&bytes, at * 8, size * 8)))
                }
                // A writer may leave out the padding of the last group.
                (_, groups) => {
                    let len = groups.saturating_mul(GROUP).min(count - start);
                    (len, (len * width).div_ceil(8), Run::Packed(at))
                }
            };
            at += size;
            if at > bytes.len() {
                return Err(ends_early());
            }
            let end = start + len.min(count - start);
            runs.push((std::mem::replace(&mut start, end)..end, run));
        }
        Ok(Self { bytes, width, runs })
    }

    /// Values of one bit as a bitmap, or `None` if they are one run of ones.
    pub fn into_bitmap(self) -> Option<BooleanBuffer> {
        if let [(_, Run::Repeated(1))] = self.runs[..] {
            return None;
        }
        let mut bits = BooleanBufferBuilder::new(self.runs.last()?.0.end);
        for (covered, run) in self.runs {
            match run {
                Run::Repeated(bit) => bits.append_n(covered.len(), bit == 1),
                Run::Packed(at) => bits.append_packed_range(0..covered.len(), &self.bytes[at..]),
            }
        }
        Some(bits.finish())
    }

    /// Appends the values at `positions`.
    pub fn read(&self, positions: Rows<'_>, values: &mut Vec<u32>) {
        let Some(span) = positions.span() else { return };
        let runs = &self.runs[self.runs.partition_point(|run| run.0.end <= span.start)..];
        match positions {
            Rows::Run(_) => unpack(&self.bytes, self.width, runs, span, values),
            Rows::Picked(positions) => {
                let (bytes, mut index) = (&self.bytes[..], 0);
                values.extend(positions.iter().map(|&position| {
                    let position = position as usize;
                    while runs[index].0.end <= position {
                        index += 1;
                    }
                    match &runs[index] {
                        (_, Run::Repeated(value)) => *value,
                        (covered, Run::Packed(at)) => {
                            let bit = at * 8 + (position - covered.start) * self.width;
                            value(bytes, bit, self.width)
                        }
                    }
                }));
            }
        }
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
fn unpack(
    bytes: &[u8],
    width: usize,
    runs: &[(Range<usize>, Run)],
    wanted: Range<usize>,
    values: &mut Vec<u32>,
) {
    for (covered, run) in runs.iter().take_while(|run| run.0.start < wanted.end) {
        let from = wanted.start.max(covered.start) - covered.start;
        let len = wanted.end.min(covered.end) - covered.start - from;
        let filled = values.len();
        let at = match *run {
            Run::Repeated(value) => {
                values.resize(filled + len, value);
                continue;
            }
            Run::Packed(at) => at + from / GROUP * width,
        };
        let unwanted = from % GROUP;
        values.resize(filled + (unwanted + len).next_multiple_of(GROUP), 0);
        unpack_groups(&bytes[at..], width, values[filled..].as_chunks_mut().0);
        if unwanted > 0 {
            values.copy_within(filled + unwanted.., filled);
        }
        values.truncate(filled + len);
    }
}

/// Takes as many values from each loaded word as it holds, which the compiler does in one shift.
#[inline(always)]
fn unpack_groups(bytes: &[u8], width: usize, groups: &mut [[u32; GROUP]]) {
    #[inline(always)]
    fn with<const PER_WORD: usize>(bytes: &[u8], width: usize, groups: &mut [[u32; GROUP]]) {
        let shifts: [u64; PER_WORD] = std::array::from_fn(|lane| (lane * width) as u64);
        for (index, group) in groups.iter_mut().enumerate() {
            for (part, values) in group.as_chunks_mut::<PER_WORD>().0.iter_mut().enumerate() {
                let bit = part * PER_WORD * width;
                let word = word(bytes, index * width + bit / 8) >> (bit % 8);
                *values = shifts.map(|shift| (word >> shift) as u32 & mask(width));
            }
        }
    }
    match width {
        ..=8 => with::<8>(bytes, width, groups),
        9..=16 => with::<4>(bytes, width, groups),
        _ => with::<1>(bytes, width, groups),
    }
}

#[inline(always)]
fn value(bytes: &[u8], bit: usize, width: usize) -> u32 {
    (word(bytes, bit / 8) >> (bit % 8)) as u32 & mask(width)
}

#[inline(always)]
fn mask(width: usize) -> u32 {
    ((1u64 << width) - 1) as u32
}

/// The eight bytes from `at`, with zeros past the end.
#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(tail: &[u8]) -> u64 {
        (tail.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    let tail = bytes.get(at..).unwrap_or_default();
    match tail.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => padded(tail),
    }
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut number = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *bytes.get(*at)?;
        *at += 1;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
