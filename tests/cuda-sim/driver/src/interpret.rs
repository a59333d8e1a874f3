//! Runs a kernel's PTX on the simulated memory, and checks exactly the bytes that it touches.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use cuda_sim::code::{self, Code};
use ptx::FaultKind;

use crate::history::Mode;
use crate::memory::Kind;
use crate::state::State;
use crate::violation::violation;
use crate::work::{Kernel, Origin};

/// Ranges of addresses. They may overlap until they are merged.
#[derive(Default)]
struct Runs {
    ranges: Vec<Range<u64>>,
    /// How many ranges the last merge left.
    merged: usize,
}

impl Runs {
    fn add(&mut self, new: Range<u64>) {
        match self.ranges.last_mut() {
            Some(last) if last.start <= new.start && new.start <= last.end => {
                last.end = last.end.max(new.end);
            }
            _ => self.ranges.push(new),
        }
        if self.ranges.len() > 2 * self.merged + 1024 {
            self.merge();
        }
    }

    fn merge(&mut self) -> &[Range<u64>] {
        self.ranges.sort_by_key(|range| range.start);
        self.ranges.dedup_by(|next, kept| {
            let meets = next.start <= kept.end;
            if meets {
                kept.end = kept.end.max(next.end);
            }
            meets
        });
        self.merged = self.ranges.len();
        &self.ranges
    }
}

/// One block of memory that a kernel has touched.
struct Window {
    addresses: Range<u64>,
    /// Where the kernel finds the block's bytes.
    start: *mut u8,
    /// The kernel works on a copy if its writes have rules of their own: those to pinned memory,
    /// and those that a link drops.
    copy: Option<Vec<u8>>,
    reads: Runs,
    writes: Runs,
}

/// The accesses of one launch. They are checked once it has ended, when they make few ranges.
struct Accesses<'a> {
    state: &'a mut State,
    origin: &'a Origin,
    windows: Vec<Window>,
}

impl Accesses<'_> {
    /// Returns where the `len` bytes at `address` are, or `None` if they are not the driver's.
    fn translate(&mut self, address: u64, len: usize, is_write: bool) -> Option<*mut u8> {
        let range = address..address.checked_add(len as u64)?;
        let holds = |window: &Window| {
            window.addresses.start <= range.start && range.end <= window.addresses.end
        };
        let index = match self.windows.iter().position(holds) {
            Some(index) => index,
            None => self.open(address, len)?,
        };
        let window = &mut self.windows[index];
        match is_write {
            true => window.writes.add(range),
            false => window.reads.add(range),
        }
        let offset = address - window.addresses.start;
        Some(window.start.wrapping_add(offset as usize))
    }

    fn open(&mut self, address: u64, len: usize) -> Option<usize> {
        let (state, origin) = (&mut *self.state, self.origin);
        if !state.memory.holds(address) && !state.memory.was_ever_allocated(address) {
            return None;
        }
        state.require_reachable(origin, address, len);
        let (block, _) = state.memory.locate(address, len, &origin.label);
        let (addresses, kind, owner) = (block.addresses(), block.kind, block.device);
        let works_on_copy = kind == Kind::Pinned || state.drops_writes(origin.device, owner);
        let (block, _) = state.memory.locate(address, len, &origin.label);
        let bytes = block.bytes(0..block.len);
        let mut copy = works_on_copy.then(|| bytes.to_vec());
        self.windows.push(Window {
            addresses,
            start: copy.as_deref_mut().unwrap_or(bytes).as_mut_ptr(),
            copy,
            reads: Runs::default(),
            writes: Runs::default(),
        });
        Some(self.windows.len() - 1)
    }

    fn check(self) {
        let Self { state, origin, .. } = self;
        let len = |run: &Range<u64>| (run.end - run.start) as usize;
        for mut window in self.windows {
            for run in window.reads.merge() {
                state.read(origin, run.start, len(run));
            }
            for run in window.writes.merge() {
                let offset = (run.start - window.addresses.start) as usize;
                match &window.copy {
                    Some(copy) => {
                        let bytes = &copy[offset..][..len(run)];
                        state.write(origin, run.start, bytes, origin.device);
                    }
                    None => state.touch(origin, Mode::Write, run.start, len(run)),
                }
            }
        }
    }
}

impl State {
    /// Runs the whole grid, and returns the sticky error of a kernel that faults on purpose. Any
    /// other fault is a violation.
    pub(crate) fn interpret(
        &mut self,
        origin: &Origin,
        code: &ptx::Kernel,
        kernel: &Kernel,
    ) -> Option<Code> {
        let signature = code.signature();
        let mut arguments = vec![0; signature.parameter_bytes];
        for (parameter, arg) in signature.parameters.iter().zip(&kernel.args) {
            arguments[parameter.offset..][..arg.len()].copy_from_slice(arg);
        }
        let config = ptx::LaunchConfig {
            grid: kernel.dims.grid,
            block: kernel.dims.block,
            dynamic_shared_bytes: kernel.dims.shared_bytes as usize,
            arguments,
            lacks_grid_workspace: !kernel.is_cooperative,
            ..ptx::LaunchConfig::default()
        };
        // SAFETY: the launch has no buffers.
        let launch = unsafe { ptx::Launch::new(code, config) }
            .unwrap_or_else(|error| violation!("{} cannot start: {error}", origin.label));
        let accesses = RefCell::new(Accesses {
            state: self,
            origin,
            windows: Vec::new(),
        });
        let translate =
            |address, len, is_write| accesses.borrow_mut().translate(address, len, is_write);
        // SAFETY: each pointer is into a live block or its copy, and the simulator's lock keeps
        // every other call off them. Both are allocations of the system's, aligned to 16 bytes.
        unsafe { launch.work_through(&AtomicBool::new(false), &translate) };
        accesses.into_inner().check();

        let report = launch.finish();
        self.printed += &String::from_utf8_lossy(&report.output);
        report.result.err().map(|fault| match fault.kind {
            FaultKind::Trap => code::LAUNCH_FAILED,
            FaultKind::Assert => code::ASSERT,
            _ => violation!("{} has a fault: {fault}", origin.label),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_merge_where_they_meet_and_keep_their_gaps() {
        let mut runs = Runs::default();
        for range in [8..12, 12..16, 0..4, 20..24, 2..3, 4..6, 10..11] {
            runs.add(range);
        }
        assert_eq!(runs.merge(), [0..6, 8..16, 20..24]);
    }
}
