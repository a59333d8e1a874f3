//! An allocation, with the accesses to it that are queued.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::device::DeviceCore;
use crate::backend::Program;
use crate::memory::Lease;
use crate::scheduler::{Claim, HazardMap};
use crate::threads::sync::{OrderedGuard, OrderedMutex, Rank};
use crate::types::error::{Error, Result};
use crate::types::region::{Access, Region};
use crate::types::rows::{Rows, Stride};

/// Buffers and queued operations share it; the memory is freed with the last of them.
pub(crate) struct Storage {
    memory: Memory,
    pub(crate) device: Arc<DeviceCore>,
    hazards: OrderedMutex<HazardMap>,
    /// The fault of another device that was abandoned with work on this memory.
    quarantine: OnceLock<Error>,
    /// Whether that work writes to it.
    is_being_written: AtomicBool,
    /// Set before any user has a handle of it.
    is_read_only: AtomicBool,
}

/// What an operation does to an allocation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Touch {
    /// It only moves the bytes elsewhere.
    Copies,
    /// It runs a kernel, which might go astray if the bytes changed under it.
    Reads,
    Writes,
}

enum Memory {
    /// `None` for an allocation of no bytes.
    Leased(Option<Lease>),
    /// All the variables of a module, as regions of block 0 whose offsets are their addresses.
    Variables(Arc<dyn Program>),
    /// An application's memory, which this value lets go of when it is dropped, without blocking.
    Adopted(Arc<dyn Send + Sync>),
}

impl Storage {
    pub(crate) fn new(device: Arc<DeviceCore>, lease: Option<Lease>) -> Arc<Self> {
        Self::of(device, Memory::Leased(lease))
    }

    pub(crate) fn of_variables(device: Arc<DeviceCore>, module: Arc<dyn Program>) -> Arc<Self> {
        Self::of(device, Memory::Variables(module))
    }

    pub(crate) fn adopted(device: Arc<DeviceCore>, owner: Arc<dyn Send + Sync>) -> Arc<Self> {
        Self::of(device, Memory::Adopted(owner))
    }

    fn of(device: Arc<DeviceCore>, memory: Memory) -> Arc<Self> {
        Arc::new(Self {
            memory,
            device,
            hazards: OrderedMutex::new(Rank::Hazards, HazardMap::default()),
            quarantine: OnceLock::new(),
            is_being_written: AtomicBool::new(false),
            is_read_only: AtomicBool::new(false),
        })
    }

    /// Whether the commands of `device` can address it. Adopted memory may be from a stream-ordered
    /// pool, which peer access does not cover.
    #[inline]
    pub(crate) fn is_reached_by(&self, device: &DeviceCore) -> bool {
        std::ptr::eq(&*self.device, device)
            || match self.memory {
                Memory::Adopted(_) if !device.backend.is_host_memory() => false,
                Memory::Adopted(_) | Memory::Leased(_) | Memory::Variables(_) => {
                    device.reaches(&self.device)
                }
            }
    }

    /// Has every later operation that would write to it refused.
    pub(crate) fn set_read_only(&self) {
        self.is_read_only.store(true, Relaxed);
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        match &self.memory {
            Memory::Leased(lease) => lease.as_ref(),
            Memory::Variables(_) | Memory::Adopted(_) => None,
        }
    }

    /// Keeps the memory from ever being reused, because a faulted driver might still touch it.
    pub(super) fn abandon(&self) {
        match &self.memory {
            Memory::Leased(lease) => lease.iter().for_each(Lease::abandon),
            Memory::Variables(module) => std::mem::forget(module.clone()),
            Memory::Adopted(owner) => std::mem::forget(owner.clone()),
        }
    }

    /// Keeps all later work from conflicting with work that was abandoned for `fault`, and that may
    /// go on for ever. Whoever then sees that work retire sees this too.
    pub(super) fn quarantine(&self, touch: Touch, fault: &Error) {
        if self.device.is_lost() {
            return;
        }
        self.abandon();
        self.lease().inspect(|lease| lease.write_off());
        // A copy by the CPU must not race with a write, even though nobody uses what it reads.
        if touch != Touch::Copies || self.device.backend.is_host_memory() {
            self.is_being_written
                .fetch_or(touch == Touch::Writes, Relaxed);
            let _ = self.quarantine.set(fault.clone());
            self.device.has_quarantine.store(true, Relaxed);
        }
    }

    /// Like [`quarantine`](Self::quarantine), for an engine that has not stopped, and that `writes` to
    /// it or else only reads.
    pub(crate) fn leave_to_engine(&self, writes: bool, fault: &Error) {
        self.quarantine(if writes { Touch::Writes } else { Touch::Reads }, fault);
    }

    /// Fails if a read of it, or one who `writes`, would conflict with abandoned work.
    pub(super) fn check_quarantine(&self, writes: bool) -> Result<()> {
        let conflicts = |_: &&Error| writes || self.is_being_written.load(Relaxed);
        self.quarantine
            .get()
            .filter(conflicts)
            .map_or(Ok(()), |fault| {
                let device = &self.device;
                let advice = format!(
                    "abandoned work may still use a buffer on {device}, so allocate another"
                );
                Err(fault.clone().during(advice))
            })
    }
}

/// Some bytes of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) region: Region,
    /// Which bytes of the region are meant, if not all.
    pub(crate) stride: Option<Stride>,
    /// The number of the argument that gives or declares it, or 0.
    pub(crate) argument: u16,
    /// An operation uses the places of one allocation in the order of their phases, and those of one
    /// phase all at once.
    pub(crate) phase: u32,
}

impl<'a> Place<'a> {
    pub(crate) fn new(storage: &'a Arc<Storage>, region: Region) -> Self {
        Self {
            storage,
            region,
            stride: None,
            argument: 0,
            phase: 0,
        }
    }

    pub(crate) fn of_rows(storage: &'a Arc<Storage>, rows: Rows) -> Self {
        Self {
            stride: rows.stride(),
            ..Self::new(storage, rows.span())
        }
    }

    /// The same bytes, as those of argument `number`.
    pub(crate) fn of_argument(self, number: usize) -> Self {
        let argument = number.try_into().unwrap_or(0);
        Self { argument, ..self }
    }

    /// Fails if `access` is a write, and the memory is read-only.
    #[inline]
    pub(crate) fn check_allows(&self, access: Access) -> Result<()> {
        if access == Access::Read || !self.storage.is_read_only.load(Relaxed) {
            return Ok(());
        }
        Err(Error::invalid(match self.argument {
            0 => "it would write to a read-only buffer".to_owned(),
            number => format!(
                "argument {number} is a read-only buffer, but counts as written; if it is only read, give it `as_read`"
            ),
        }))
    }

    /// What a launch "reads" of its module: every variable, and byte 0, where none can be.
    ///
    /// Which variables a kernel uses, and how, is not known. As a reader it is ordered against
    /// writes to them, and still runs beside other launches.
    pub(crate) fn all_variables(storage: &'a Arc<Storage>) -> Self {
        let len = usize::MAX;
        Self::new(
            storage,
            Region {
                len,
                ..Region::NULL
            },
        )
    }

    /// The bytes that `access` must also have to itself. A launch may have written a variable, so a
    /// read of one claims byte 0, which orders it against every launch of the module.
    pub(crate) fn also_excludes(&self, access: Access) -> Option<Range<usize>> {
        let is_variable =
            matches!(self.storage.memory, Memory::Variables(_)) && self.region.offset != 0;
        (is_variable && access == Access::Read).then_some(0..1)
    }
}

/// The accesses of one operation, as claims on the hazard maps of its allocations.
#[derive(Default)]
pub(super) struct Hazards<'a> {
    pub(super) maps: SmallVec<[OrderedGuard<'a, HazardMap>; 4]>,
    pub(super) claims: SmallVec<[Claim; 4]>,
}

impl<'a> Hazards<'a> {
    /// Locks the map of each allocation in `accesses`.
    ///
    /// Every thread takes these locks in order of address, and keeps them until its operation has
    /// been admitted. Of two operations that share an allocation, one is therefore admitted wholly
    /// before the other, whatever their devices.
    pub(super) fn lock(&mut self, accesses: &[(Place<'a>, Access)]) {
        let mut sorted = SmallVec::<[_; 8]>::new();
        accesses.iter().for_each(|access| sorted.push(access));
        sorted.sort_unstable_by_key(|(place, _)| (Arc::as_ptr(place.storage), place.phase));
        for group in sorted.chunk_by(|a, b| Arc::ptr_eq(a.0.storage, b.0.storage)) {
            let map = self.maps.len();
            self.maps.push(group[0].0.storage.hazards.lock());
            for &&(ref place, access) in group {
                let mut claim = |range, stride, access| {
                    self.claims.push(Claim {
                        map,
                        range,
                        stride,
                        access,
                        argument: place.argument,
                        phase: place.phase,
                    })
                };
                claim(place.region.range(), place.stride, access);
                if let Some(range) = place.also_excludes(access) {
                    claim(range, None, Access::Exclusive);
                }
            }
        }
    }
}
