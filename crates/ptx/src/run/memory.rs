//! Checks addresses, and turns them into pointers.

use super::context::{Context, Step, first};
use super::global::Window;
use super::races::Touch;
use crate::address::{ARGUMENTS_START, STACK_START, Space, shared_address, shared_number};
use crate::lanes::{ALL, Slot, WARP, by_lane, each};
use crate::program::Access;

pub(super) type Addresses = [u64; WARP];

/// For each lane, where its bytes are in this process. A lane that is not active has a copy of the
/// first active lane's, so that all can be read.
pub(super) type Pointers = [usize; WARP];

impl Context<'_, '_> {
    /// Returns the addresses of the lanes of `mask`. The other lanes get that of the first.
    #[inline(always)]
    pub(super) fn addresses(&self, access: &Access, base: Slot, mask: u32) -> Addresses {
        let addresses = if access.is_wide {
            let bases = self.registers.get::<u64>(base);
            // A shared address has 32 bits, whatever its register has.
            let bits = if access.space == Space::Shared {
                u32::MAX.into()
            } else {
                u64::MAX
            };
            by_lane(|lane| bases[lane].wrapping_add(access.offset) & bits)
        } else {
            let bases = self.registers.get::<u32>(base);
            by_lane(|lane| bases[lane].wrapping_add(access.offset as u32).into())
        };
        if mask == ALL {
            return addresses;
        }
        let filler = addresses[first(mask)];
        by_lane(|lane| {
            std::hint::select_unpredictable(mask & (1 << lane) != 0, addresses[lane], filler)
        })
    }

    /// The shared variable that `address` is nearest to.
    #[inline(always)]
    pub(super) fn shared_window(&self, address: u64) -> Option<Window> {
        let number = shared_number(address);
        let &(offset, size) = self.grid.shared.get(number)?;
        Some(Window {
            start: shared_address(number),
            size: size as u64,
            host: self.block.shared.address + offset,
        })
    }

    pub(super) fn argument_window(&self) -> Window {
        Window {
            start: ARGUMENTS_START,
            size: self.grid.kernel.signature().parameter_bytes as u64,
            host: self.grid.arguments.as_ptr() as usize,
        }
    }

    pub(super) fn stack_window(&self, lane: usize) -> Window {
        Window {
            start: STACK_START,
            size: self.warp.stack.tops[lane].into(),
            host: self.warp.stack.bottom(lane) as usize,
        }
    }

    /// Returns where `size` bytes are for one lane, if it may touch them. Alignment is not checked.
    #[inline(always)]
    pub(super) fn pointer(
        &mut self,
        space: Space,
        address: u64,
        size: usize,
        is_write: bool,
        lane: usize,
    ) -> Option<*mut u8> {
        let ((space, address), size) = (space.resolve(address), size as u64);
        match space {
            Space::Shared => self.shared_window(address)?.pointer(address, size),
            Space::Local => self.stack_window(lane).pointer(address, size),
            Space::Param if is_write => None,
            Space::Param => self.argument_window().pointer(address, size),
            Space::Global | Space::Generic => self.global.pointer(self.pc, address, size, is_write),
        }
    }

    /// Does what [`Self::pointer`] does, but gives a fault, and checks alignment and races too.
    pub(super) fn checked(
        &mut self,
        (space, address): (Space, u64),
        (size, align): (usize, usize),
        touch: Touch,
        lane: usize,
    ) -> Step<*mut u8> {
        let Some(pointer) = self.pointer(space, address, size, touch.is_write(), lane) else {
            return Err(self.illegal_access(space, address, size, touch, lane));
        };
        if !address.is_multiple_of(align as u64) {
            return Err(self.misaligned_access(space, address, align, lane));
        }
        if self.block.races.is_some()
            && let (Space::Shared, address) = space.resolve(address)
        {
            self.check_race(address, pointer, size, touch, lane)?;
        }
        Ok(pointer)
    }

    /// Returns the start of the lanes' bytes, if those of each lane follow those of the one before.
    #[inline(always)]
    pub(super) fn contiguous(
        &mut self,
        access: &Access,
        addresses: &Addresses,
        is_write: bool,
    ) -> Option<*mut u8> {
        let (start, size) = (addresses[0], access.ty.bytes() as u64);
        if access.is_strong || access.count > 1 || addresses[1].wrapping_sub(start) != size {
            return None;
        }
        let shift = size.trailing_zeros();
        let strays = (0..WARP).fold(start & (size - 1), |strays, lane| {
            strays | addresses[lane] ^ start.wrapping_add((lane as u64) << shift)
        });
        let space = access.space.resolve(start).0;
        let is_plain =
            space == Space::Global || space == Space::Shared && self.block.races.is_none();
        if strays != 0 || !is_plain {
            return None;
        }
        self.pointer(access.space, start, size as usize * WARP, is_write, 0)
    }

    /// Checks the access of each lane of `mask`.
    #[inline(always)]
    pub(super) fn locate(
        &mut self,
        access: &Access,
        addresses: &Addresses,
        mask: u32,
        touch: Touch,
    ) -> Step<Pointers> {
        let (size, is_write) = (access.bytes() as u64, touch.is_write());
        let (space, address) = access.space.resolve(addresses[0]);
        let window = match space {
            Space::Global if !self.global.is_watched(is_write) => {
                self.global.window(self.pc, address, size, is_write)
            }
            Space::Shared if self.block.races.is_none() => self.shared_window(address),
            Space::Param if !is_write => Some(self.argument_window()),
            Space::Local => {
                let (stack, start) = (&self.warp.stack, STACK_START + (addresses[0] - address));
                let lane_at = |lane: usize| {
                    if mask & (1 << lane) != 0 {
                        lane
                    } else {
                        first(mask)
                    }
                };
                let tops = by_lane(|lane| {
                    if mask & (1 << lane) != 0 {
                        stack.tops[lane]
                    } else {
                        u32::MAX
                    }
                });
                let room = tops.into_iter().fold(u32::MAX, u32::min);
                if let Some(offsets) = offsets_within(addresses, start, room.into(), size) {
                    return Ok(by_lane(|lane| {
                        (stack.bottom(lane_at(lane)) as usize).wrapping_add(offsets[lane])
                    }));
                }
                None
            }
            _ => None,
        };
        if let Some(window) = window
            && let start = window.start.wrapping_add(addresses[0] - address)
            && let Some(offsets) = offsets_within(addresses, start, window.size, size)
        {
            return Ok(by_lane(|lane| window.host.wrapping_add(offsets[lane])));
        }
        self.locate_each(access, addresses, mask, touch)
    }

    #[inline(never)]
    fn locate_each(
        &mut self,
        access: &Access,
        addresses: &Addresses,
        mask: u32,
        touch: Touch,
    ) -> Step<Pointers> {
        let (mut pointers, size) = ([0; WARP], access.bytes());
        for lane in each(mask) {
            pointers[lane] =
                self.checked((access.space, addresses[lane]), (size, size), touch, lane)? as usize;
        }
        each(!mask).for_each(|lane| pointers[lane] = pointers[first(mask)]);
        Ok(pointers)
    }
}

/// Returns each address's offset from `start`, if all are multiples of `size`, which is a power of
/// two, and have `size` bytes within `room`.
#[inline(always)]
fn offsets_within(addresses: &Addresses, start: u64, room: u64, size: u64) -> Option<Pointers> {
    let last = room.checked_sub(size)?;
    let offsets = by_lane(|lane| addresses[lane].wrapping_sub(start));
    // `last` is below 2^63, so an offset is outside if it or its distance to `last` is negative.
    let (mut signs, mut low_bits) = (0, 0);
    for lane in 0..WARP {
        signs |= offsets[lane] | last.wrapping_sub(offsets[lane]);
        low_bits |= addresses[lane];
    }
    (signs >> 63 == 0 && low_bits & (size - 1) == 0)
        .then_some(by_lane(|lane| offsets[lane] as usize))
}
