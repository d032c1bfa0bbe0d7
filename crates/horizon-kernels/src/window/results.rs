//! Puts the shards' results back in arrival order.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, take};

use super::Result;
use super::searcher::Runs;
use super::shard::Evaluated;

const OPEN: u32 = u32::MAX;

/// The results that one chunk made final. A list of columns is empty if it would have no rows.
#[derive(Debug, Default)]
pub struct Results {
    /// The ordinals of earlier chunks' rows that are now final, ascending.
    pub released: Vec<u64>,
    /// Their results, a column for each call.
    pub earlier: Vec<ArrayRef>,
    /// The chunk's rows that must wait for their results, ascending.
    pub open: Vec<u32>,
    /// The results of its other rows, in arrival order.
    pub current: Vec<ArrayRef>,
}

impl Results {
    /// Merges what every shard made of the chunk with these `runs`.
    pub fn merge(runs: &Runs, shards: &[Evaluated]) -> Result<Self> {
        let shards: Vec<_> = shards
            .iter()
            .filter(|shard| !shard.results.is_empty())
            .collect();
        let mut places = vec![OPEN; runs.rows()];
        let mut released = Vec::new();
        let mut base = 0;
        for shard in &shards {
            for (rows, first) in &shard.spans {
                let rows = rows.start as usize..rows.end as usize;
                let results = base + first..;
                match runs.permutation() {
                    Some(arrivals) => arrivals[rows]
                        .iter()
                        .zip(results)
                        .for_each(|(&row, at)| places[row as usize] = at),
                    None => places[rows]
                        .iter_mut()
                        .zip(results)
                        .for_each(|(place, at)| *place = at),
                }
            }
            released.extend(
                shard
                    .released
                    .iter()
                    .map(|&(ordinal, at)| (ordinal, base + at)),
            );
            base += shard.results[0].len() as u32;
        }
        released.sort_unstable();

        let mut open = Vec::new();
        if base as usize - released.len() < places.len() {
            open.extend(
                (0..)
                    .zip(&places)
                    .filter(|(_, at)| **at == OPEN)
                    .map(|(row, _)| row),
            );
            places.retain(|&at| at != OPEN);
        }

        let calls = shards.first().map_or(0, |shard| shard.results.len());
        let columns = (0..calls).map(|call| {
            concat(
                &shards
                    .iter()
                    .map(|shard| shard.results[call].as_ref())
                    .collect::<Vec<_>>(),
            )
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let gather = |places: Vec<u32>| -> Result<Vec<ArrayRef>> {
            let places = UInt32Array::from(places);
            let columns = columns.iter().filter(|_| !places.is_empty());
            columns.map(|column| take(column, &places, None)).collect()
        };
        let (released, earlier): (_, Vec<_>) = released.into_iter().unzip();
        Ok(Self {
            released,
            earlier: gather(earlier)?,
            open,
            current: gather(places)?,
        })
    }
}
