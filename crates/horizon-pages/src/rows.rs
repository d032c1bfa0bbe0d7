//! The rows that a read asks for.

use std::ops::Range;

/// Ascending row numbers.
#[derive(Debug, Clone)]
pub enum Rows<'a> {
    /// Every row of a range.
    Run(Range<usize>),
    /// Just these.
    Picked(&'a [u32]),
}

impl Rows<'_> {
    /// How many rows there are.
    pub fn count(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Picked(rows) => rows.len(),
        }
    }

    /// From the first row to the last, unless there are none.
    pub fn span(&self) -> Option<Range<usize>> {
        match self {
            Self::Run(run) => (!run.is_empty()).then(|| run.clone()),
            Self::Picked(rows) => Some(*rows.first()? as usize..*rows.last()? as usize + 1),
        }
    }

    /// The rows as ranges of consecutive ones.
    pub fn runs(&self) -> Vec<Range<usize>> {
        match self {
            Self::Run(run) => vec![run.clone()],
            Self::Picked(rows) => rows
                .chunk_by(|row, next| row + 1 == *next)
                .map(|run| run[0] as usize..run[0] as usize + run.len())
                .collect(),
        }
    }

    /// Removes and returns the rows before `end`.
    pub(crate) fn take_before(&mut self, end: usize) -> Self {
        match self {
            Self::Run(run) => {
                let end = end.clamp(run.start, run.end);
                Self::Run(std::mem::replace(&mut run.start, end)..end)
            }
            Self::Picked(rows) => {
                let taken;
                (taken, *rows) = rows.split_at(rows.partition_point(|&row| (row as usize) < end));
                Self::Picked(taken)
            }
        }
    }
}
