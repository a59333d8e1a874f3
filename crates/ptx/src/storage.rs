//! The memory that a module owns: its variables, and the blocks that its kernels `malloc`.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The bytes on either side of an area that belong to nothing, so that an overrun is seen.
pub(crate) const GAP_BYTES: usize = 256;

/// The most bytes that a module's kernels may have from `malloc`. It is CUDA's default.
const MAX_HEAP_BYTES: usize = 8 << 20;

/// The most bytes that the variables within functions may have together.
const MAX_INNER_VARIABLE_BYTES: usize = 1 << 30;

/// Zeroed bytes that are touched only through pointers.
#[derive(Debug)]
pub(crate) struct Allocation {
    /// What the allocator returned.
    base: usize,
    layout: Layout,
    pub(crate) address: usize,
}

impl Allocation {
    /// Returns `None` if the system has no room. `align` is a power of two.
    pub(crate) fn new(size: usize, align: usize) -> Option<Self> {
        // Asking for no alignment lets the allocator hand out fresh pages without touching them.
        let layout = Layout::array::<u8>(size.checked_add(align)?).ok()?;
        // SAFETY: The size is at least `align`, which is not zero.
        let base = unsafe { std::alloc::alloc_zeroed(layout) } as usize;
        (base != 0).then(|| Self {
            base,
            layout,
            address: base.next_multiple_of(align),
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` allocated `base` with this layout.
        unsafe { std::alloc::dealloc(self.base as *mut u8, self.layout) }
    }
}

/// What a fault calls an [`Area`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Argument(usize),
    Declared(usize),
    Allocation,
    Variable(Arc<str>),
    Heap,
}

/// A range of global memory that a kernel may touch.
#[derive(Clone, Debug)]
pub(crate) struct Area {
    pub(crate) owner: Owner,
    pub(crate) start: u64,
    pub(crate) size: u64,
    pub(crate) is_writable: bool,
}

impl Area {
    #[inline(always)]
    pub(crate) fn holds(&self, address: u64, size: u64) -> bool {
        size <= self.size && address.wrapping_sub(self.start) <= self.size - size
    }

    #[inline(always)]
    pub(crate) fn allows(&self, address: u64, size: u64, is_write: bool) -> bool {
        self.holds(address, size) && (self.is_writable || !is_write)
    }

    /// Zero within it, and one for the bytes on either side.
    pub(crate) fn distance(&self, address: u64) -> u64 {
        match address.checked_sub(self.start) {
            Some(offset) => offset.saturating_add(1).saturating_sub(self.size),
            None => self.start - address,
        }
    }
}

/// Locks `mutex`. What the crate's locks guard is whole at every moment, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The areas that come to be after a module is opened.
#[derive(Debug, Default)]
pub(crate) struct Heap {
    /// The live areas, by their start.
    areas: BTreeMap<u64, Area>,
    /// The memory of blocks and variables. It stays until the module goes, because another thread
    /// may have checked an access to a block that is being freed.
    memory: Vec<Allocation>,
    /// The starts of the freed blocks, by the power of two that they have room for.
    free: BTreeMap<usize, Vec<u64>>,
    /// The room in all the blocks, live or freed, and in the live ones.
    reserved: usize,
    used: usize,
    variable_bytes: usize,
}

impl Heap {
    fn room(size: usize) -> usize {
        size.max(16).next_power_of_two()
    }

    /// Makes an area for a variable that is declared within a function.
    pub(crate) fn add(&mut self, mut area: Area, align: usize) -> Option<u64> {
        let (size, align) = (area.size as usize + GAP_BYTES, align.max(16));
        if self.variable_bytes + size + align > MAX_INNER_VARIABLE_BYTES {
            return None;
        }
        let memory = Allocation::new(size, align)?;
        self.variable_bytes += size + align;
        let start = memory.address as u64;
        area.start = start;
        self.memory.push(memory);
        self.areas.insert(start, area);
        Some(start)
    }

    pub(crate) fn malloc(&mut self, size: u64) -> Option<u64> {
        if size > (MAX_HEAP_BYTES - self.used) as u64 {
            return None;
        }
        let room = Self::room(size as usize);
        let start = match self.free.get_mut(&room).and_then(Vec::pop) {
            Some(start) => start,
            None if self.reserved > 16 * MAX_HEAP_BYTES => return None,
            None => {
                self.memory.push(Allocation::new(room + 32, 16)?);
                self.reserved += room + 32;
                self.memory.last()?.address as u64
            }
        };
        self.used += size as usize;
        let area = Area {
            owner: Owner::Heap,
            start,
            size,
            is_writable: true,
        };
        self.areas.insert(start, area);
        Some(start)
    }

    /// Returns false if no live block starts at `start`.
    pub(crate) fn free(&mut self, start: u64) -> bool {
        let block = self.areas.get(&start);
        let Some(&Area { size, .. }) = block.filter(|area| area.owner == Owner::Heap) else {
            return false;
        };
        self.areas.remove(&start);
        self.used -= size as usize;
        let room = Self::room(size as usize);
        self.free.entry(room).or_default().push(start);
        true
    }

    /// Returns the last area that starts at or before `address`, and the one after it.
    pub(crate) fn around(&self, address: u64) -> impl Iterator<Item = &Area> {
        let before = self.areas.range(..=address).next_back();
        let after = self.areas.range(address..).next();
        before.into_iter().chain(after).map(|(_, area)| area)
    }
}
