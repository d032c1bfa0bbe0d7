//! Decides from a zone's time range whether its rows must be read.
//!
//! A zone with a target inside is read. One that lies in a *gap* between targets matters only to
//! each key's next target, and only until some row of that key is seen nearer to it. So gaps are
//! read last, nearest zone first, and no further than their open keys need.

use super::rows::KeyedRows;
use super::sieve::Sieve;

/// What the targets need from a zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// None of its rows can match.
    Nothing,
    /// It must be read.
    Rows,
    /// It lies in the gap next to this target, and is read only if a [`Gap`] says so.
    Maybe(i64),
}

impl Sieve {
    /// What the targets need from rows whose times lie within `bounds`, inclusive.
    pub fn need(&self, bounds: (i64, i64)) -> Need {
        let (targets, (first, last)) = (&self.targets, bounds);
        let (earliest, latest) = targets.reach(None);
        let Some(extent) = targets
            .extent(None)
            .filter(|_| first <= latest && last >= earliest)
        else {
            return Need::Nothing;
        };
        let among_targets =
            targets.clock.cut(extent.0) < last && first <= targets.clock.cut(extent.1);
        let holds_target = || {
            let mut runs = targets.cuts_in(targets.by_time().0, first..last);
            runs.any(|(rows, offsets)| !rows.is_empty() && !offsets.is_empty())
        };
        // Where the left is too large to sieve by, it is also too large to sort for this.
        if among_targets && (!self.pays() || holds_target()) {
            return Need::Rows;
        }
        targets
            .next_target(None, bounds)
            .map_or(Need::Nothing, Need::Maybe)
    }

    /// The gap that holds a zone for which [`Self::need`] gave [`Need::Maybe`].
    pub fn gap(&self, bounds: (i64, i64)) -> Gap {
        let open = (0..self.targets.keys() as u32).filter_map(|key| {
            let target = self.targets.next_target(Some(key), bounds)?;
            Some((key, self.targets.clock.reach(target)))
        });
        Gap {
            open: open.collect(),
        }
    }

    /// An empty record of the rows seen.
    pub fn witnesses(&self) -> Witnesses {
        let forward = self.targets.clock.looks_forward();
        Witnesses {
            times: vec![Vec::new(); self.targets.keys()],
            forward,
        }
    }
}

/// For each key, the sorted times of some rows known to exist.
#[derive(Debug)]
pub struct Witnesses {
    times: Vec<Vec<i64>>,
    forward: bool,
}

impl Witnesses {
    /// Notes, for each key among `rows`, the one that most targets can see.
    pub fn record(&mut self, rows: &KeyedRows) {
        let invert = -i64::from(self.forward);
        let mut farthest = vec![None; self.times.len()];
        for (&time, &id) in rows.times.iter().zip(&rows.ids) {
            if let Some(known) = farthest.get_mut(id as usize) {
                *known = Some(known.unwrap_or(i64::MAX).min(time ^ invert));
            }
        }
        for (times, time) in self.times.iter_mut().zip(farthest) {
            if let Some(time) = time.map(|time| time ^ invert) {
                times.insert(times.partition_point(|&known| known < time), time);
            }
        }
    }

    fn any_within(&self, key: u32, first: i64, last: i64) -> bool {
        let times = &self.times[key as usize];
        times
            .get(times.partition_point(|&time| time < first))
            .is_some_and(|&time| time <= last)
    }
}

/// The keys whose next target may still match in a gap, each with the ticks in its reach.
#[derive(Debug)]
pub struct Gap {
    open: Vec<(u32, (i64, i64))>,
}

impl Gap {
    /// Whether a zone must be read. Zones must be offered nearest first.
    pub fn needs(
        &mut self,
        (first, last): (i64, i64),
        may_hold: impl Fn(u32) -> bool,
        seen: &Witnesses,
    ) -> bool {
        // A witness must be strictly nearer than the zone, which could otherwise win the tie.
        self.open
            .retain(|&(key, (earliest, latest))| match seen.forward {
                true => {
                    first <= latest
                        && !(earliest < first && seen.any_within(key, earliest, first - 1))
                }
                false => {
                    last >= earliest && !(last < latest && seen.any_within(key, last + 1, latest))
                }
            });
        self.open.iter().any(|&(key, _)| may_hold(key))
    }
}
