//! The accesses of many commands in a row, as those of one operation.

use std::collections::{BTreeMap, HashMap, btree_map};
use std::ops::Range;
use std::sync::Arc;

use crate::runtime::{DeviceCore, Place, Storage};
use crate::types::region::{Access, Block, Region};

/// It keeps the memory that it tells of.
#[derive(Default)]
pub(crate) struct Footprint {
    allocations: Vec<Allocation>,
    /// The place of each in `allocations`, by the address of its storage.
    places: HashMap<usize, usize>,
}

struct Allocation {
    storage: Arc<Storage>,
    block: Block,
    runs: Runs,
}

/// The use of the bytes from each key up to the next. No run is like the one before it.
#[derive(Default)]
struct Runs(BTreeMap<usize, Option<Access>>);

impl Footprint {
    /// Adds a command that runs after all those added so far.
    pub(super) fn add(&mut self, accesses: &[(Place<'_>, Access)]) {
        // Overwrites go last, or one would hide a read by the same command.
        let mut accesses = accesses.to_vec();
        accesses.sort_by_key(|(_, access)| access.ignores_contents());
        for (place, access) in accesses {
            let runs = self.runs_of(place);
            runs.add(place.region.range(), access);
            // Once the bytes are joined with others, they no longer show that they need it.
            if let Some(bytes) = place.also_excludes(access) {
                runs.add(bytes, Access::Exclusive);
            }
        }
    }

    /// Makes operations with this footprint conflict with each other, as they do anyway if it has a
    /// write.
    pub(super) fn exclude_itself(&mut self, device: &Arc<DeviceCore>) {
        if self.accesses().all(|(_, access)| access == Access::Read) {
            let storage = &Storage::new(device.clone(), None);
            let region = Region {
                len: 1,
                ..Region::NULL
            };
            self.add(&[(Place::new(storage, region), Access::Exclusive)]);
        }
    }

    /// They do not overlap.
    pub(super) fn accesses(&self) -> impl Iterator<Item = (Place<'_>, Access)> {
        self.allocations.iter().flat_map(|allocation| {
            let Allocation { storage, block, .. } = allocation;
            allocation.runs.iter().map(move |(range, access)| {
                let region = Region {
                    block: *block,
                    offset: range.start,
                    len: range.len(),
                };
                (Place::new(storage, region), access)
            })
        })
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

    fn runs_of(&mut self, place: Place<'_>) -> &mut Runs {
        let known = self.places.entry(Arc::as_ptr(place.storage).addr());
        let index = *known.or_insert_with(|| {
            self.allocations.push(Allocation {
                storage: place.storage.clone(),
                block: place.region.block,
                runs: Runs::default(),
            });
            self.allocations.len() - 1
        });
        &mut self.allocations[index].runs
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
