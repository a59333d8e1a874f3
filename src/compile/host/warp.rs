//! Decides which waiting lanes of a warp may go on.

use super::abi::{Fiber, WARP_SIZE, Wait};

/// Rounds for which lanes are held back for slower ones, which may be spinning on them.
const PATIENCE: u32 = 1 << 12;

/// What the scheduler remembers of one warp between rounds.
#[derive(Clone, Debug, Default)]
pub(super) struct Warp {
    /// For each lane, the last place at which it converged, and how often it has jumped back
    /// within that place's loop. The upper half of a place names the loop.
    trails: [(u64, u32); WARP_SIZE],
    has_trails: bool,
    held_rounds: u32,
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
    /// Forgets where lanes have been: they are level again.
    pub(super) fn reset(&mut self) {
        if self.has_trails {
            *self = Self::default();
        }
    }

    /// The lanes to resume. Each has its `mask` set to its group, whose values are in `offers`.
    pub(super) fn release(
        &mut self,
        lanes: &mut [Fiber],
        offers: &mut [u64],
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
            if group == live {
                self.reset();
            }
        }
        if converging != 0 {
            released |= self.converge(lanes, converging, released != spinning);
        }
        Ok(released)
    }

    /// Lets the lanes that are furthest behind go first, so that the warp keeps in step as a GPU's
    /// does. Lanes that are still `moving` may yet join them.
    fn converge(&mut self, lanes: &mut [Fiber], waiting: u32, moving: bool) -> u32 {
        self.has_trails = true;
        let progress = |lane: usize| {
            let (place, (last, laps)) = (lanes[lane].value, self.trails[lane]);
            let same_loop = place >> 32 == last >> 32 && place >> 32 != u64::from(u32::MAX);
            let laps = if same_loop {
                laps.wrapping_add(u32::from(place <= last))
            } else {
                0
            };
            (place >> 32, laps, place)
        };
        let mut steps = [(0, 0, 0); WARP_SIZE];
        lanes_of(waiting).for_each(|lane| steps[lane] = progress(lane));
        let level_with = |step| {
            let level = lanes_of(waiting).filter(|&lane| steps[lane] == step);
            level.fold(0u32, |group, lane| group | 1 << lane)
        };
        let hindmost = lanes_of(waiting).map(|lane| steps[lane]).min();
        let first = hindmost.filter(|_| !moving).map_or(0, level_with);
        self.held_rounds += 1;
        let mut released = first;
        if first == waiting || self.held_rounds > PATIENCE {
            (released, self.held_rounds) = (waiting, 0);
        }
        for lane in lanes_of(released) {
            let (_, laps, place) = steps[lane];
            self.trails[lane] = (place, laps);
            lanes[lane].mask = if released == first {
                first
            } else {
                level_with(steps[lane])
            };
        }
        released
    }
}

#[cfg(test)]
mod tests {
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
        warp.release(lanes, &mut [0; WARP_SIZE])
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
    fn lane_that_laps_a_loop_waits_for_one_still_in_the_last_lap() {
        let at = |place| waiting(Wait::CONVERGE, 0, place);
        let mut warp = Warp::default();
        assert_eq!(release(&mut warp, &mut [at(1), at(1)]), Ok(0b11));
        assert_eq!(release(&mut warp, &mut [at(1), at(2)]), Ok(0b10));
        assert_eq!(release(&mut warp, &mut [at(1), at(1)]), Ok(0b11));
    }

    #[test]
    fn spinning_lane_does_not_hold_the_others_for_ever() {
        let mut lanes = [1, 1 << 32].map(|place| waiting(Wait::CONVERGE, 0, place));
        let mut warp = Warp::default();
        assert!((0..=PATIENCE).any(|_| release(&mut warp, &mut lanes) == Ok(0b11)));
    }
}
