//! Who last read and wrote each byte of one allocation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::clock::{Clock, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
}

impl Mode {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
        }
    }
}

/// An access that has happened.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) range: Range<usize>,
    pub(crate) mode: Mode,
    pub(crate) tick: Tick,
    pub(crate) label: Arc<str>,
}

/// The newest read, or the newest write, of each byte by one stream. Whatever is ordered after the
/// newest is ordered after the older ones too, so those can be forgotten.
#[derive(Debug, Default)]
struct Layer {
    newest: u64,
    /// Disjoint, by their start.
    accesses: BTreeMap<usize, Access>,
}

impl Layer {
    fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = &Access> {
        let before_end = self.accesses.range(..range.end).rev().map(|entry| entry.1);
        before_end.take_while(move |access| access.range.end > range.start)
    }

    fn insert(&mut self, mut new: Access) {
        self.newest = new.tick.count;
        // Neighbours too, so that work that goes piece by piece leaves one range.
        let near = new.range.start.saturating_sub(1)..new.range.end + 1;
        let starts: Vec<usize> = self.overlapping(near).map(|old| old.range.start).collect();
        for start in starts {
            let old = self.accesses.remove(&start).expect("it was just found");
            if old.tick == new.tick {
                new.range = old.range.start.min(new.range.start)..old.range.end.max(new.range.end);
                continue;
            }
            let left = old.range.start..old.range.end.min(new.range.start);
            let right = old.range.start.max(new.range.end)..old.range.end;
            for range in [left, right].into_iter().filter(|range| !range.is_empty()) {
                self.accesses.insert(
                    range.start,
                    Access {
                        range,
                        ..old.clone()
                    },
                );
            }
        }
        self.accesses.insert(new.range.start, new);
    }
}

#[derive(Debug, Default)]
pub(crate) struct History {
    /// By stream, and by whether the layer holds writes.
    layers: BTreeMap<(usize, bool), Layer>,
}

impl History {
    /// Notes `new`, made by work that is ordered after `clock`.
    ///
    /// Work runs in an order that agrees with the clocks, so an earlier access that `clock` does
    /// not include is ordered neither way. If that one conflicts, it is the error.
    pub(crate) fn record(&mut self, new: Access, clock: &Clock) -> Result<(), Access> {
        let writes = new.mode == Mode::Write;
        for (&(stream, wrote), layer) in &self.layers {
            if (writes || wrote) && layer.newest > clock.count(stream) {
                let mut overlapping = layer.overlapping(new.range.clone());
                if let Some(old) = overlapping.find(|old| !clock.includes(old.tick)) {
                    return Err(old.clone());
                }
            }
        }
        self.layers
            .entry((new.tick.stream, writes))
            .or_default()
            .insert(new);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cuda_sim::Rng;

    use super::*;

    #[test]
    fn it_agrees_with_a_list_of_every_access() {
        let mut rng = Rng::new(1);
        let (mut accepted, mut refused) = (0, 0);
        for _ in 0..300 {
            let mut history = History::default();
            let mut all: Vec<Access> = Vec::new();
            let mut clocks = vec![Clock::default(); 3];
            for _ in 0..60 {
                let stream = rng.below(3) as usize;
                if rng.below(3) == 0 {
                    let other = clocks[rng.below(3) as usize].clone();
                    clocks[stream].join(&other);
                }
                let clock = &mut clocks[stream];
                let count = (clock.count(stream) + rng.below(2)).max(1);
                let tick = Tick { stream, count };
                clock.include(tick);
                let start = rng.below(40) as usize;
                let range = start..start + 1 + rng.below(9) as usize;
                let mode = rng.pick(&[Mode::Read, Mode::Write]);
                let races = all.iter().any(|old| {
                    let overlaps = old.range.start < range.end && range.start < old.range.end;
                    let conflicts = old.mode == Mode::Write || mode == Mode::Write;
                    overlaps && conflicts && !clock.includes(old.tick)
                });
                let access = Access {
                    range,
                    mode,
                    tick,
                    label: "".into(),
                };
                assert_eq!(history.record(access.clone(), clock).is_err(), races);
                if races {
                    refused += 1;
                } else {
                    accepted += 1;
                    all.push(access);
                }
            }
        }
        assert!(
            accepted > 1000 && refused > 1000,
            "{accepted} accepted, {refused} refused"
        );
    }
}
