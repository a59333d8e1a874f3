//! Puts faults into words. None of them is an address, so that each run gives the same.

use super::collective::members;
use super::context::{Context, Step, Trap};
use super::global::Window;
use super::grid::coordinates;
use super::races::Touch;
use super::warp::Wait;
use crate::address::{DYNAMIC_SHARED, RESERVED_SHARED, Space, shared_number};
use crate::error::{Fault, FaultKind};
use crate::lanes::{each, first};
use crate::storage::{Area, Owner, lock};

/// An address further than this from a variable, or from null, is not taken to be meant for it.
const NEAR_BYTES: u64 = 64 << 10;

/// Text that refuses to grow long. A mangled name can stand for one of exponential length.
struct ShortText(String);

impl std::fmt::Write for ShortText {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        (self.0.len() < 4096).then_some(()).ok_or(std::fmt::Error)
    }
}

/// A variable's name as its source has it, without the function that it is local to.
fn written_name(symbol: &str) -> String {
    let (mut name, options) = (ShortText(String::new()), Default::default());
    let parsed = symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok());
    let is_whole =
        (parsed.flatten()).is_some_and(|it| it.structured_demangle(&mut name, &options).is_ok());
    let demangled = is_whole.then_some(name.0);
    match demangled {
        Some(name) if symbol.starts_with("_ZZ") || name.starts_with("_INTERNAL_") => {
            name.rsplit("::").next().unwrap_or_default().to_owned()
        }
        name => name.unwrap_or_else(|| symbol.to_owned()),
    }
}

/// "offset 400 of argument 2 (400 bytes)"
fn place_in(name: &str, start: u64, size: u64, address: u64) -> String {
    let offset = address.wrapping_sub(start) as i64;
    match start {
        0 => format!("offset {offset} of {name} (null)"),
        _ => format!("offset {offset} of {name} ({size} bytes)"),
    }
}

fn action(touch: Touch, size: usize) -> String {
    format!(
        "{} of {size} byte{}",
        touch.name(),
        if size == 1 { "" } else { "s" }
    )
}

impl Context<'_, '_> {
    /// "scale.cu:3", or the line of the PTX if it has no `.loc`.
    fn line(&self, pc: usize) -> String {
        let (site, files) = (self.program.sites[pc], &self.program.image.outline.files);
        match site
            .source
            .and_then(|(file, line)| Some((files.get(&file)?, line)))
        {
            Some((path, line)) => {
                format!("{}:{line}", path.rsplit(['/', '\\']).next().unwrap_or(path))
            }
            None => format!("line {} of the PTX", site.line),
        }
    }

    fn thread_name(&self, thread: usize) -> String {
        let [x, y, z] = coordinates(thread as u64, self.grid.block_size);
        format!("thread ({x}, {y}, {z})")
    }

    /// Makes a fault at the op that is running.
    #[cold]
    pub(super) fn trap(&self, kind: FaultKind, lane: usize, what: String) -> Box<Trap> {
        let (what, sequel) = (format!("{what} at {}", self.line(self.pc)), String::new());
        Box::new(Trap {
            kind,
            lane,
            what,
            sequel,
        })
    }

    #[cold]
    pub(super) fn describe(
        &self,
        Trap {
            kind,
            lane,
            what,
            sequel,
        }: Trap,
    ) -> Fault {
        let ([x, y, z], thread) = (self.block.index, self.thread_name(self.thread(lane)));
        let message = format!("{what} in block ({x}, {y}, {z}), {thread}{sequel}");
        Fault { kind, message }
    }

    /// The area that a global address was most likely meant to be in.
    fn nearest_area(&self, address: u64) -> Option<Area> {
        let (image, heap) = (&self.program.image, lock(&self.program.image.heap));
        let is_plausible = |area: &&Area| match area.owner {
            _ if area.start == 0 => address < NEAR_BYTES,
            Owner::Argument(_) | Owner::Declared(_) => address >= NEAR_BYTES,
            _ => area.distance(address) <= NEAR_BYTES,
        };
        let areas = self
            .grid
            .areas
            .iter()
            .chain(&image.areas)
            .chain(heap.around(address));
        areas
            .filter(is_plausible)
            .min_by_key(|area| area.distance(address))
            .cloned()
    }

    /// Names an address, and tells whether `size` bytes there are within what it names.
    fn place(&self, space: Space, address: u64, size: usize, lane: usize) -> (String, bool) {
        let (space, address) = space.resolve(address);
        let named = match space {
            Space::Shared => self.shared_window(address).map(|window| {
                let name = match shared_number(address) {
                    DYNAMIC_SHARED => "the dynamic shared memory".to_owned(),
                    RESERVED_SHARED => "the shared memory of cooperative groups".to_owned(),
                    number => format!(
                        "__shared__ `{}`",
                        written_name(&self.program.shared[number].name)
                    ),
                };
                (name, window)
            }),
            Space::Local => Some((
                "the thread's local memory".to_owned(),
                self.stack_window(lane),
            )),
            Space::Param => Some(("the kernel's arguments".to_owned(), self.argument_window())),
            Space::Global | Space::Generic => self.nearest_area(address).map(|area| {
                let name = match &area.owner {
                    Owner::Argument(number) => format!("argument {number}"),
                    Owner::Declared(number) => format!("a buffer that argument {number} declares"),
                    Owner::Allocation => "an allocation".to_owned(),
                    Owner::Variable(symbol) => format!("`{}`", written_name(symbol)),
                    Owner::Heap => "a block from malloc or new".to_owned(),
                };
                (name, Window::of(&area))
            }),
        };
        match named {
            Some((name, window)) => (
                place_in(&name, window.start, window.size, address),
                window.pointer(address, size as u64).is_some(),
            ),
            None if address < NEAR_BYTES => (format!("offset {address} of a null pointer"), false),
            None => ("an address near no buffer or variable".to_owned(), false),
        }
    }

    #[cold]
    pub(super) fn illegal_access(
        &self,
        space: Space,
        address: u64,
        size: usize,
        touch: Touch,
        lane: usize,
    ) -> Box<Trap> {
        let what = match (action(touch, size), self.place(space, address, size, lane)) {
            (action, (place, true)) => format!("{action} at {place}, which is read-only,"),
            (action, (place, false)) => format!("out-of-bounds {action} at {place}"),
        };
        self.trap(FaultKind::IllegalAddress, lane, what)
    }

    #[cold]
    pub(super) fn misaligned_access(
        &self,
        space: Space,
        address: u64,
        align: usize,
        lane: usize,
    ) -> Box<Trap> {
        let (place, _) = self.place(space, address, align, lane);
        let what = format!("misaligned access at {place}, which needs a multiple of {align},");
        self.trap(FaultKind::MisalignedAddress, lane, what)
    }

    /// Checks an access to the shared `address`, whose bytes are at `pointer`.
    pub(super) fn check_race(
        &mut self,
        address: u64,
        pointer: *mut u8,
        size: usize,
        touch: Touch,
        lane: usize,
    ) -> Step {
        let (offset, thread) = (
            pointer as usize - self.block.shared.address,
            self.thread(lane),
        );
        let races = self.block.races.as_mut();
        let Some(other) =
            races.and_then(|it| it.access(offset..offset + size, thread, touch, self.pc))
        else {
            return Ok(());
        };
        let (place, _) = self.place(Space::Shared, address, size, lane);
        let what = format!("shared-memory race: {} at {place}", action(touch, size));
        let mut trap = self.trap(FaultKind::Race, lane, what);
        trap.sequel = format!(
            ", with no barrier after the {} at {} by {}",
            other.touch.name(),
            self.line(other.pc as usize),
            self.thread_name(other.thread.into())
        );
        Err(trap)
    }

    fn deadlock(&mut self, pc: usize, lane: usize, reason: String) -> Box<Trap> {
        self.pc = pc;
        let mut trap = self.trap(
            FaultKind::Deadlock,
            lane,
            "a barrier can never be met".into(),
        );
        trap.sequel = format!(", which waits for {reason}");
        trap
    }

    /// Makes the fault for a warp whose lanes all wait for one another.
    #[cold]
    pub(super) fn deadlock_of_lanes(&mut self) -> Box<Trap> {
        let groups = &self.warp.groups;
        let stuck = self
            .warp
            .waiting(Wait::Lanes)
            .min_by_key(|group| first(group.mask));
        let stuck = stuck.unwrap_or(groups[0]);
        // What a lane waits for: a mask of lanes, or the barrier with some number.
        let aim = |pc: usize, wait: Wait, lane: usize| match wait {
            Wait::Lanes => Ok(self
                .registers
                .lane::<u32>(members(&self.program.ops[pc]), lane)),
            _ => Err(self.barrier_at(pc, lane)[0]),
        };
        let own = aim(stuck.pc, stuck.wait, first(stuck.mask));
        let mask = own.unwrap_or(self.warp.live);
        let lanes = groups
            .iter()
            .flat_map(|group| each(group.mask & mask).map(move |lane| (lane, group)));
        let absent = lanes
            .map(|(lane, group)| (lane, group.pc, aim(group.pc, group.wait, lane)))
            .filter(|&(_, pc, aim)| aim != own || pc != stuck.pc)
            .min_by_key(|&(lane, _, aim)| (aim == own, lane));
        let culprit = absent.map(|(lane, pc, aim)| match aim {
            Ok(mask) => format!(
                ", but lane {lane} waits with the mask {mask:#010x} at {}",
                self.line(pc)
            ),
            Err(0) => format!(
                ", but lane {lane} waits at __syncthreads at {}",
                self.line(pc)
            ),
            Err(number) => format!(
                ", but lane {lane} waits at barrier {number} at {}",
                self.line(pc)
            ),
        });
        let reason = format!(
            "the lanes {mask:#010x} of its warp{}",
            culprit.unwrap_or_default()
        );
        self.deadlock(stuck.pc, first(stuck.mask), reason)
    }

    /// Makes the fault for a block whose warps all wait, this one among them.
    #[cold]
    pub(super) fn deadlock_of_warps(&mut self) -> Box<Trap> {
        let stuck = self.warp.groups[0];
        let [number, expected] = self.barrier_at(stuck.pc, first(stuck.mask));
        let arrived = self.block.barriers[number as usize].votes[0];
        let all = if expected == 0 {
            "all".to_owned()
        } else {
            expected.to_string()
        };
        let reason = format!("{all} threads at barrier {number}, but only {arrived} can arrive");
        self.deadlock(stuck.pc, first(stuck.mask), reason)
    }
}
