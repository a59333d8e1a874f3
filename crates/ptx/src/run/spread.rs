//! The addresses of a warp's access, as distances from one of them.
//!
//! Nearly always they lie within one buffer or variable. One check of the range from the lowest to
//! the highest then covers all the lanes.

use crate::address::Space;
use crate::lanes::{ALL, Registers, Slot, WARP, by_lane, first, select};
use crate::program::Access;

#[derive(Debug, Default)]
#[repr(C, align(32))]
pub(super) struct Spread {
    /// How far each lane's address is from `anchor`. A lane that is not active has zero.
    pub(super) distances: [i32; WARP],
    /// The address of the first active lane.
    pub(super) anchor: u64,
    /// Bounds of the distances.
    pub(super) lowest: i32,
    pub(super) highest: i32,
    /// Whether all the lanes are active, and the bytes of each follow those of the one before.
    pub(super) is_contiguous: bool,
}

impl Spread {
    /// Fills in the addresses of the lanes of `mask`. Returns false if they are 2 GiB apart, or if
    /// one of them is misaligned.
    #[inline(always)]
    pub(super) fn measure(
        &mut self,
        registers: Registers,
        access: &Access,
        base: Slot,
        mask: u32,
    ) -> bool {
        let anchor = match access.is_wide {
            true => registers.lane::<u64>(base, first(mask)),
            false => registers.lane::<u32>(base, first(mask)).into(),
        };
        self.anchor = access.address(anchor);
        // All the bits of a shared address are in the low half of its register.
        if access.is_wide && access.space != Space::Shared {
            let (bases, mut high_bits) = (registers.get::<u64>(base), 0);
            let mut distances = by_lane(|lane| bases[lane].wrapping_sub(anchor));
            if mask != ALL {
                distances = select(mask, distances, [0; WARP]);
            }
            for distance in distances {
                high_bits |= distance.wrapping_add(1 << 31);
            }
            if high_bits >> 32 != 0 {
                return false;
            }
            self.distances = by_lane(|lane| distances[lane] as i32);
        } else {
            let bases = match access.is_wide {
                true => {
                    let bases = registers.get::<u64>(base);
                    by_lane(|lane| bases[lane] as i32)
                }
                false => registers.get::<i32>(base),
            };
            let distances = by_lane(|lane| bases[lane].wrapping_sub(anchor as i32));
            self.distances = select(mask, distances, [0; WARP]);
        }
        // The compiler would otherwise carry the lanes over in scalars, and not use vectors.
        let (distances, size) = (std::hint::black_box(&self.distances), access.bytes() as i32);
        let (mut strays, mut low_bits) = (0, self.anchor as i32);
        for (lane, &distance) in distances.iter().enumerate() {
            strays |= distance ^ (lane as i32).wrapping_mul(size);
        }
        self.is_contiguous = strays == 0;
        let (mut lowest, mut highest) = (0, 0);
        if self.is_contiguous {
            highest = distances[WARP - 1];
        } else {
            for &distance in distances {
                (lowest, highest) = (lowest.min(distance), highest.max(distance));
                low_bits |= distance;
            }
        }
        (self.lowest, self.highest) = (lowest, highest);
        low_bits & (size - 1) == 0
    }

    /// Returns where a lane's bytes are, given where those at `anchor` are.
    #[inline(always)]
    pub(super) fn pointer<T>(&self, anchor: *mut u8, lane: usize) -> *mut T {
        anchor.wrapping_offset(self.distances[lane] as isize).cast()
    }
}
