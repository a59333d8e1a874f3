//! The accesses of many commands in a row, as those of one operation.

use std::collections::{BTreeMap, HashMap, HashSet, btree_map};
use std::ops::Range;
use std::sync::Arc;

use crate::runtime::{DeviceCore, Place, Storage};
use crate::types::region::{Access, Block, Region};
use crate::types::rows::Stride;

/// An access, with the index of the replaceable buffer that it lies in.
pub(super) type Use<'a> = (Place<'a>, Access, Option<usize>);

/// It keeps the memory that it tells of.
#[derive(Default)]
pub(super) struct Footprint {
    /// A replaceable buffer counts as an allocation of its own.
    allocations: Vec<Allocation>,
    /// The place of each in `allocations`, by the address of its storage and its `within`.
    places: HashMap<(usize, Option<usize>), usize>,
    /// Strided accesses would take a run for each row. So from the first command that has one, accesses
    /// are not merged into runs, but listed with their command's phase.
    listed: Vec<(Listed, u32)>,
    /// A repeat of an access adds nothing to it.
    seen: HashSet<Listed>,
}

struct Allocation {
    storage: Arc<Storage>,
    block: Block,
    within: Option<usize>,
    runs: Runs,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Listed {
    allocation: usize,
    region: Region,
    stride: Option<Stride>,
    access: Access,
}

/// The use of the bytes from each key up to the next. No run is like the one before it.
#[derive(Default)]
struct Runs(BTreeMap<usize, Option<Access>>);

impl Footprint {
    /// Adds a command that runs after all those added so far.
    pub(super) fn add<'a>(&mut self, uses: impl Iterator<Item = Use<'a>>) {
        // Overwrites go last, or one would hide a read by the same command.
        let mut uses = Vec::from_iter(uses);
        uses.sort_by_key(|(_, access, _)| access.ignores_contents());
        let is_strided = uses.iter().any(|(place, ..)| place.stride.is_some());
        let phase = match self.listed.last() {
            Some((_, phase)) => phase + 1,
            None => is_strided.into(),
        };
        for (place, access, within) in uses {
            let allocation = self.allocation_of(place, within);
            if phase > 0 {
                let listed = Listed {
                    allocation,
                    region: place.region,
                    stride: place.stride,
                    access,
                };
                (self.listed).extend(self.seen.insert(listed).then_some((listed, phase)));
                continue;
            }
            let runs = &mut self.allocations[allocation].runs;
            runs.add(place.region.range(), access);
            // Once the bytes are joined with others, they no longer show that they need it.
            if let (Some(bytes), None) = (place.also_excludes(access), within) {
                runs.add(bytes, Access::Exclusive);
            }
        }
    }

    /// Makes operations with this footprint conflict with each other, as they do anyway if it has a
    /// write to memory that cannot be replaced.
    pub(super) fn exclude_itself(&mut self, device: &Arc<DeviceCore>) {
        let is_fixed_write = |(place, access, within): Use<'_>| {
            access != Access::Read && within.is_none() && place.region.len > 0
        };
        if !self.accesses().any(is_fixed_write) {
            let storage = &Storage::new(device.clone(), None);
            let region = Region {
                len: 1,
                ..Region::NULL
            };
            self.add([(Place::new(storage, region), Access::Exclusive, None)].into_iter());
        }
    }

    pub(super) fn accesses(&self) -> impl Iterator<Item = Use<'_>> {
        let merged = self.allocations.iter().flat_map(|allocation| {
            allocation.runs.iter().map(move |(range, access)| {
                let region = Region {
                    block: allocation.block,
                    offset: range.start,
                    len: range.len(),
                };
                (
                    Place::new(&allocation.storage, region),
                    access,
                    allocation.within,
                )
            })
        });
        merged.chain(self.listed.iter().map(|&(listed, phase)| {
            let Allocation {
                storage, within, ..
            } = &self.allocations[listed.allocation];
            let place = Place {
                stride: listed.stride,
                phase,
                ..Place::new(storage, listed.region)
            };
            (place, listed.access, *within)
        }))
    }

    /// The devices other than `home` whose memory it includes.
    pub(super) fn peers(&self, home: &DeviceCore) -> Vec<Arc<DeviceCore>> {
        let owners = self.allocations.iter().map(|each| &each.storage.device);
        let mut peers = Vec::from_iter(
            owners
                .filter(|owner| !std::ptr::eq(&***owner, home))
                .cloned(),
        );
        peers.sort_by_key(Arc::as_ptr);
        peers.dedup_by_key(|peer| Arc::as_ptr(peer));
        peers
    }

    fn allocation_of(&mut self, place: Place<'_>, within: Option<usize>) -> usize {
        let known = self
            .places
            .entry((Arc::as_ptr(place.storage).addr(), within));
        *known.or_insert_with(|| {
            self.allocations.push(Allocation {
                storage: place.storage.clone(),
                block: place.region.block,
                within,
                runs: Runs::default(),
            });
            self.allocations.len() - 1
        })
    }
}

impl Runs {
    fn add(&mut self, range: Range<usize>, later: Access) {
        if range.is_empty() {
            return;
        }
        for end in [range.start, range.end] {
            self.0.insert(end, last(self.0.range(..=end)));
        }
        for (_, access) in self.0.range_mut(range.clone()) {
            *access = Some(access.map_or(later, |earlier| in_sequence(earlier, later)));
        }
        let mut previous = last(self.0.range(..range.start));
        let is_repeat =
            |_: &usize, access: &mut _| std::mem::replace(&mut previous, *access) == *access;
        self.0
            .extract_if(range.start..=range.end, is_repeat)
            .for_each(drop);
    }

    fn iter(&self) -> impl Iterator<Item = (Range<usize>, Access)> {
        let ends = self.0.keys().skip(1);
        let runs = self.0.iter().zip(ends);
        runs.filter_map(|((&start, &access), &end)| Some((start..end, access?)))
    }
}

/// The use of the last of `runs`.
fn last(mut runs: btree_map::Range<'_, usize, Option<Access>>) -> Option<Access> {
    *runs.next_back()?.1
}

/// What two accesses to one byte amount to. The first decides whether the old contents matter.
fn in_sequence(earlier: Access, later: Access) -> Access {
    match (earlier, later) {
        (_, Access::Read) => earlier,
        // Only a byte that holds no data is claimed for order alone.
        (_, Access::Exclusive) => later,
        (Access::Overwrite | Access::Scratch, _) => earlier,
        (_, Access::Overwrite | Access::Scratch | Access::ReadWrite) => Access::ReadWrite,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_agree_with_each_bytes_own_history_and_are_as_few_as_can_be() {
        let mut rng = fastrand::Rng::with_seed(1);
        use Access::{Overwrite, Read, ReadWrite, Scratch};
        let kinds = [Read, Overwrite, Scratch, ReadWrite];
        for _ in 0..2000 {
            let (mut runs, mut histories) = (Runs::default(), vec![Vec::new(); 24]);
            for _ in 0..rng.usize(..8) {
                let (start, access) = (rng.usize(..16), kinds[rng.usize(..4)]);
                let range = start..start + rng.usize(..8);
                runs.add(range.clone(), access);
                range.for_each(|byte| histories[byte].push(access));
            }
            let expected = Vec::from_iter(histories.iter().map(|history| {
                let is_written = history.iter().any(|access| *access != Access::Read);
                history.first().map(|first| match first {
                    Access::Read if is_written => Access::ReadWrite,
                    first => *first,
                })
            }));
            let mut actual = vec![None; 24];
            for (range, access) in runs.iter() {
                actual[range].fill(Some(access));
            }
            assert_eq!(actual, expected);
            let fewest = expected.chunk_by(|a, b| a == b);
            assert_eq!(
                runs.iter().count(),
                fewest.filter(|run| run[0].is_some()).count()
            );
        }
    }
}
