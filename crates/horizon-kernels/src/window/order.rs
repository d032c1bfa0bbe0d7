//! Checks and restores the `ORDER BY` order of each key's rows.

use std::cmp::Ordering;
use std::iter::repeat_n;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use super::Result;
use super::words::Codes;
use crate::ascends;

/// What a check found in one batch.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Every row is at or after the one before it.
    Ordered,
    /// This row is the first that sorts before its predecessor.
    Broken(usize),
}

/// Each key's latest `ORDER BY` value.
enum Latest {
    One(Vec<i128>),
    Two(Vec<(i128, i128)>),
    Encoded(RowConverter, Vec<Vec<u8>>, usize),
}

/// Checks, across batches, that each key's rows arrive in order.
pub struct OrderCheck {
    options: Vec<SortOptions>,
    latest: Latest,
}

fn converter<'a>(order: impl Iterator<Item = (&'a DataType, SortOptions)>) -> Result<RowConverter> {
    let fields = order.map(|(of, options)| SortField::new_with_options(of.clone(), options));
    RowConverter::new(fields.collect())
}

impl OrderCheck {
    /// A check of columns with these types and directions.
    pub fn new(order: &[(DataType, SortOptions)]) -> Result<Self> {
        let coded = order.iter().all(|(of, _)| Codes::supports(of));
        let latest = match order.len() {
            0 | 1 if coded => Latest::One(vec![]),
            2 if coded => Latest::Two(vec![]),
            _ => Latest::Encoded(
                converter(order.iter().map(|(of, by)| (of, *by)))?,
                vec![],
                0,
            ),
        };
        Ok(Self {
            options: order.iter().map(|(_, options)| *options).collect(),
            latest,
        })
    }

    /// Checks each row against the previous row with the same id, of which there are `keys`.
    /// Without `ids` all rows are one sequence. `starts` learns of each row whether it differs
    /// from that previous row, and so starts a group of peers.
    pub fn check(
        &mut self,
        columns: &[ArrayRef],
        rows: usize,
        ids: Option<(&[u32], usize)>,
        starts: Option<&mut Vec<bool>>,
    ) -> Result<Verdict> {
        let keys = ids.map_or(1, |(_, keys)| keys);
        let ids = ids.map(|(ids, _)| ids);
        let codes = |column: usize| Codes::of(&columns[column], self.options[column]);
        Ok(match &mut self.latest {
            Latest::One(latest) => {
                latest.resize(keys.max(latest.len()), i128::MIN);
                if columns.is_empty() {
                    return Ok(walk(latest, ids, repeat_n(0, rows), starts));
                }
                let codes = codes(0)?;
                if let (None, None, Some(values @ [first, .., last])) =
                    (ids, &starts, codes.as_stored())
                    && latest[0] <= i128::from(*first)
                    && ascends(values)
                {
                    latest[0] = (*last).into();
                    return Ok(Verdict::Ordered);
                }
                match codes.plain() {
                    Some(plain) => walk(latest, ids, plain.map(i128::from), starts),
                    None => walk(latest, ids, (0..rows).map(|row| codes.get(row)), starts),
                }
            }
            Latest::Two(latest) => {
                latest.resize(keys.max(latest.len()), (i128::MIN, 0));
                let (first, second) = (codes(0)?, codes(1)?);
                match first.plain().zip(second.plain()) {
                    Some((a, b)) => walk(
                        latest,
                        ids,
                        a.map(i128::from).zip(b.map(i128::from)),
                        starts,
                    ),
                    None => walk(
                        latest,
                        ids,
                        (0..rows).map(|row| (first.get(row), second.get(row))),
                        starts,
                    ),
                }
            }
            Latest::Encoded(converter, latest, heap) => {
                latest.resize(keys.max(latest.len()), vec![]);
                let mut starts = starts;
                for (row, value) in converter.convert_columns(columns)?.iter().enumerate() {
                    let latest = &mut latest[ids.map_or(0, |ids| ids[row] as usize)];
                    let ordering = value.data().cmp(latest);
                    match ordering {
                        Ordering::Less => return Ok(Verdict::Broken(row)),
                        Ordering::Equal => {}
                        Ordering::Greater => {
                            *heap -= latest.capacity();
                            value.data().clone_into(latest);
                            *heap += latest.capacity();
                        }
                    }
                    if let Some(starts) = &mut starts {
                        starts.push(ordering.is_gt());
                    }
                }
                Verdict::Ordered
            }
        })
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        match &mut self.latest {
            Latest::One(latest) => latest.clear(),
            Latest::Two(latest) => latest.clear(),
            Latest::Encoded(_, latest, heap) => (*latest, *heap) = (vec![], 0),
        }
    }

    /// The bytes held.
    pub fn size(&self) -> usize {
        match &self.latest {
            Latest::One(latest) => size_of_val(&latest[..]),
            Latest::Two(latest) => size_of_val(&latest[..]),
            Latest::Encoded(_, latest, heap) => size_of_val(&latest[..]) + heap,
        }
    }
}

fn walk<T: Copy + Ord>(
    latest: &mut [T],
    ids: Option<&[u32]>,
    values: impl Iterator<Item = T>,
    starts: Option<&mut Vec<bool>>,
) -> Verdict {
    let mut only = latest.first().copied();
    let broken = match (ids, &mut only) {
        (Some(ids), _) => {
            let pairs = values
                .zip(ids)
                .map(|(value, &id)| (std::mem::replace(&mut latest[id as usize], value), value));
            first_descent(pairs, starts)
        }
        // A local stays in a register, where a slot of `latest` would not.
        (None, Some(only)) => {
            let broken = first_descent(
                values.map(|value| (std::mem::replace(only, value), value)),
                starts,
            );
            latest[0] = *only;
            broken
        }
        (None, None) => unreachable!("one sequence has one slot"),
    };
    broken.map_or(Verdict::Ordered, Verdict::Broken)
}

#[inline(always)]
fn first_descent<T: Ord>(
    mut pairs: impl Iterator<Item = (T, T)>,
    starts: Option<&mut Vec<bool>>,
) -> Option<usize> {
    match starts {
        None => pairs.position(|(before, value)| value < before),
        Some(starts) => pairs.position(|(before, value)| {
            starts.push(value != before);
            value < before
        }),
    }
}

/// The permutation that sorts each run of equal `ids` by `order`. Ties keep their places, and a
/// run that is in order already is only read.
pub fn sort_runs(ids: &[u32], order: &[(ArrayRef, SortOptions)]) -> Result<Vec<u32>> {
    fn sort<T: Ord>(ids: &[u32], value: impl Fn(usize) -> T) -> Vec<u32> {
        let mut sorted = Vec::with_capacity(ids.len());
        let mut pairs = Vec::new();
        for run in ids.chunk_by(|a, b| a == b) {
            let rows = sorted.len()..sorted.len() + run.len();
            pairs.extend(rows.map(|row| (value(row), row as u32)));
            pairs.sort_unstable();
            sorted.extend(pairs.drain(..).map(|(_, row)| row));
        }
        sorted
    }

    if let [(column, options)] = order
        && Codes::supports(column.data_type())
    {
        let codes = Codes::of(column, *options)?;
        return Ok(match codes.plain() {
            Some(_) => sort(ids, |row| codes.get(row) as i64),
            None => sort(ids, |row| codes.get(row)),
        });
    }
    let columns: Vec<_> = order.iter().map(|(column, _)| column.clone()).collect();
    let rows =
        converter(order.iter().map(|(of, by)| (of.data_type(), *by)))?.convert_columns(&columns)?;
    Ok(sort(ids, |row| rows.row(row)))
}
