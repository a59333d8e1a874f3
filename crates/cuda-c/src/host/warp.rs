//! Decides which waiting lanes of a warp may go on.

use smallvec::SmallVec;

use super::abi::{Fiber, Wait};

/// Rounds for which lanes are held back for slower ones that store nothing, before those are taken
/// to be spinning on them. It is about a second's worth.
const MAX_IDLE_ROUNDS: u32 = 1 << 20;
/// The same for lanes that do store, as a spin may count its laps.
const MAX_HELD_ROUNDS: u32 = 1 << 26;
/// The innermost progress of a lane that is about to store (`before_store` in `se_lockstep.h`).
const STORING: u64 = u32::MAX as u64;

/// A thread's progress in each scope that it is in, outermost first. The least is furthest behind.
pub(super) type Place = SmallVec<[u64; 8]>;

/// What the block runner remembers of one warp from one block barrier to the next.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Warp {
    /// Since its lanes were last together.
    held_rounds: u32,
    /// Those of them since the last store.
    idle_rounds: u32,
}

/// A lane that named a mask which leaves itself out.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NotInMask(pub(super) usize);

/// The set bits of `mask`, lowest first.
pub(super) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Warp {
    /// The lanes to resume. Each has its `mask` set to its group, whose values are in `offers`.
    pub(super) fn release(
        &mut self,
        lanes: &mut [Fiber],
        offers: &mut [u64],
        place_of: impl Fn(usize) -> Place,
    ) -> Result<u32, NotInMask> {
        let (mut live, mut exchanging, mut converging, mut released) = (0u32, 0u32, 0, 0);
        for (lane, fiber) in lanes.iter().enumerate() {
            let bit = 1 << lane;
            match fiber.wait {
                Wait::DONE => continue,
                Wait::WARP => exchanging |= bit,
                Wait::CONVERGE => converging |= bit,
                Wait::TURN => released |= bit,
                _ => {}
            }
            live |= bit;
        }
        let spinning = released;
        while let Some(first) = lanes_of(exchanging).next() {
            // Lanes that have returned are not waited for.
            let needed = lanes[first].mask & live;
            let group = lanes_of(exchanging)
                .filter(|&lane| lanes[lane].mask & live == needed)
                .fold(0, |group, lane| group | 1 << lane);
            if let Some(lane) = lanes_of(group & !needed).next() {
                return Err(NotInMask(lane));
            }
            exchanging &= !group;
            if group == needed {
                for lane in lanes_of(group) {
                    offers[lane] = lanes[lane].value;
                    lanes[lane].mask = group;
                }
                released |= group;
            }
        }
        // Lanes that are moving may yet join those that wait to converge.
        if converging != 0 {
            released |= self.converge(lanes, converging, released != spinning, place_of);
        }
        Ok(released)
    }

    /// Lets the lanes that are furthest behind go first, so that the warp keeps in step.
    fn converge(
        &mut self,
        lanes: &mut [Fiber],
        waiting: u32,
        others_move: bool,
        place_of: impl Fn(usize) -> Place,
    ) -> u32 {
        let mut groups = SmallVec::<[(Place, u32); 4]>::new();
        for lane in lanes_of(waiting) {
            let place = place_of(lane);
            match groups.iter_mut().find(|(known, _)| *known == place) {
                Some((_, group)) => *group |= 1 << lane,
                None => groups.push((place, 1 << lane)),
            }
        }
        if !others_move && groups.len() == 1 {
            *self = Self::default();
        } else if self.idle_rounds < MAX_IDLE_ROUNDS && self.held_rounds < MAX_HELD_ROUNDS {
            groups.sort_unstable();
            groups.truncate(usize::from(!others_move));
            let stores = (groups.iter()).any(|(place, _)| place.last() == Some(&STORING));
            self.idle_rounds = if stores { 0 } else { self.idle_rounds + 1 };
            self.held_rounds += 1;
        }
        for &(_, group) in &groups {
            lanes_of(group).for_each(|lane| lanes[lane].mask = group);
        }
        groups.iter().map(|(_, group)| group).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::super::abi::WARP_SIZE;
    use super::*;

    fn waiting(wait: Wait, mask: u32, value: u64) -> Fiber {
        Fiber {
            wait,
            mask,
            value,
            ..Fiber::IDLE
        }
    }

    fn release(warp: &mut Warp, lanes: &mut [Fiber]) -> Result<u32, NotInMask> {
        let places = Vec::from_iter(lanes.iter().map(|lane| lane.value));
        warp.release(lanes, &mut [0; WARP_SIZE], |lane| {
            Place::from_slice(&[places[lane]])
        })
    }

    #[test]
    fn exchange_waits_for_live_lanes_of_its_mask_only() {
        let mut lanes = [waiting(Wait::WARP, 0b0111, 0); 4];
        lanes[2].wait = Wait::BLOCK;
        lanes[3].wait = Wait::BLOCK;
        assert_eq!(release(&mut Warp::default(), &mut lanes), Ok(0));
        lanes[2].wait = Wait::DONE;
        assert_eq!(release(&mut Warp::default(), &mut lanes), Ok(0b0011));
    }

    #[test]
    fn lane_outside_its_own_mask_is_reported() {
        let mut lanes = [waiting(Wait::WARP, 0b01, 0); 2];
        assert_eq!(release(&mut Warp::default(), &mut lanes), Err(NotInMask(1)));
    }

    #[test]
    fn lanes_furthest_behind_go_first_but_not_for_ever() {
        let mut lanes = [7, 3, 3].map(|place| waiting(Wait::CONVERGE, 0, place));
        let mut warp = Warp {
            idle_rounds: MAX_IDLE_ROUNDS - 1,
            ..Warp::default()
        };
        assert_eq!(release(&mut warp, &mut lanes), Ok(0b110));
        assert_eq!(release(&mut warp, &mut lanes), Ok(0b111));
        assert_eq!(lanes.map(|lane| lane.mask), [0b001, 0b110, 0b110]);

        lanes[0].value = 3;
        assert_eq!(release(&mut warp, &mut lanes), Ok(0b111));
        lanes[0].value = 7;
        assert_eq!(
            release(&mut warp, &mut lanes),
            Ok(0b110),
            "it is in step again"
        );
    }

    #[test]
    fn lane_that_stores_is_not_taken_to_be_spinning() {
        let mut lanes = [STORING, STORING + 1].map(|place| waiting(Wait::CONVERGE, 0, place));
        let mut warp = Warp {
            idle_rounds: MAX_IDLE_ROUNDS - 1,
            held_rounds: MAX_HELD_ROUNDS - 2,
        };
        let released = [(); 3].map(|()| release(&mut warp, &mut lanes));
        assert_eq!(released, [Ok(0b01), Ok(0b01), Ok(0b11)]);
    }
}
