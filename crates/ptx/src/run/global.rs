//! One thread's view of global memory: which area an address is in.

use std::sync::atomic::Ordering::Relaxed;

use super::grid::Grid;
use super::spread::Spread;
use crate::storage::{Area, lock};

/// See [`Launch::work_through`](crate::Launch::work_through).
pub(super) type Translate<'a> = &'a dyn Fn(u64, usize, bool) -> Option<*mut u8>;

/// A range of addresses that an access may use, and where the first of them is in this process.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub(super) start: u64,
    pub(super) size: u64,
    pub(super) host: usize,
}

impl Window {
    #[inline(always)]
    pub(super) fn pointer(self, address: u64, size: u64) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        (offset <= self.size.checked_sub(size)?).then(|| (self.host + offset as usize) as *mut u8)
    }

    pub(super) fn of(area: &Area) -> Self {
        Self {
            start: area.start,
            size: area.size,
            host: area.start as usize,
        }
    }
}

const HINTS: usize = 256;

pub(super) struct GlobalMemory<'a> {
    pub(super) grid: &'a Grid,
    pub(super) translate: Option<Translate<'a>>,
    /// The addresses of the last access, in any state space.
    pub(super) spread: Spread,
    /// The value of `%clock64`.
    pub(super) clock: u64,
    /// The area that the ops with each remainder last read, and last wrote.
    hints: [[Option<&'a Area>; HINTS]; 2],
}

impl<'a> GlobalMemory<'a> {
    pub(super) fn new(grid: &'a Grid, translate: Option<Translate<'a>>) -> Self {
        Self {
            grid,
            translate,
            spread: Spread::default(),
            clock: 0,
            hints: [[None; HINTS]; 2],
        }
    }

    /// Finds the area that allows an access by the op at `pc`, and notes that the area is used.
    #[inline(always)]
    fn window(&mut self, pc: usize, address: u64, size: u64, is_write: bool) -> Option<Window> {
        match self.hints[usize::from(is_write)][pc % HINTS] {
            Some(area) if area.holds(address, size) => Some(Window::of(area)),
            _ => self.search(pc, address, size, is_write),
        }
    }

    #[inline(never)]
    fn search(&mut self, pc: usize, address: u64, size: u64, is_write: bool) -> Option<Window> {
        let (grid, image) = (self.grid, &self.grid.program().image);
        let allows = |area: &Area| area.allows(address, size, is_write);
        let area = if let Some(index) = grid.areas.iter().position(allows) {
            let was_used = &grid.usage[index].was_used[usize::from(is_write)];
            if !was_used.load(Relaxed) {
                was_used.store(true, Relaxed);
            }
            &grid.areas[index]
        } else {
            let after = image.areas.partition_point(|area| area.start <= address);
            match image.areas[..after].last().filter(|area| allows(area)) {
                Some(variable) => variable,
                // A block may be freed at any time, so it is never a hint.
                None => {
                    return lock(&image.heap)
                        .around(address)
                        .find(|it| allows(it))
                        .map(Window::of);
                }
            }
        };
        self.hints[usize::from(is_write)][pc % HINTS] = Some(area);
        Some(Window::of(area))
    }

    /// Whether each access must go through [`Self::pointer`], because someone is told of it.
    #[inline(always)]
    pub(super) fn is_watched(&self, is_write: bool) -> bool {
        self.translate.is_some() || is_write && self.grid.records_writes
    }

    /// Returns where `size` bytes at `address` are, if the access is allowed.
    #[inline(always)]
    pub(super) fn pointer(
        &mut self,
        pc: usize,
        address: u64,
        size: u64,
        is_write: bool,
    ) -> Option<*mut u8> {
        if let Some(translate) = self.translate
            && let Some(pointer) = translate(address, size as usize, is_write)
        {
            return Some(pointer);
        }
        self.window(pc, address, size, is_write)?;
        if is_write && self.grid.records_writes {
            self.grid.record_write(address, size);
        }
        Some(address as *mut u8)
    }
}
