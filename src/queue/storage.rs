//! An allocation as the queue sees it.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::device::DeviceCore;
use super::hazards::HazardMap;
use crate::backend::Program;
use crate::memory::Lease;
use crate::types::region::{Access, Region};

/// Buffers and queued operations share it; the memory is freed with the last of them.
pub(crate) struct Storage {
    memory: Memory,
    pub(crate) device: Arc<DeviceCore>,
    /// Locked only under the machine's lock.
    pub(super) hazards: Mutex<HazardMap>,
}

enum Memory {
    /// `None` for an allocation of no bytes.
    Leased(Option<Lease>),
    /// All the variables of a module, as regions of block 0 whose offsets are their addresses.
    Variables(Arc<dyn Program>),
    /// An application's allocation, which this value frees when it is dropped, without blocking.
    Adopted(Arc<dyn Send + Sync>),
}

impl Storage {
    pub(crate) fn new(device: Arc<DeviceCore>, lease: Option<Lease>) -> Arc<Self> {
        Arc::new(Self {
            memory: Memory::Leased(lease),
            device,
            hazards: Mutex::default(),
        })
    }

    pub(crate) fn of_variables(device: Arc<DeviceCore>, module: Arc<dyn Program>) -> Arc<Self> {
        Arc::new(Self {
            memory: Memory::Variables(module),
            device,
            hazards: Mutex::default(),
        })
    }

    pub(crate) fn adopted(device: Arc<DeviceCore>, owner: Arc<dyn Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            memory: Memory::Adopted(owner),
            device,
            hazards: Mutex::default(),
        })
    }

    /// Whether the commands of `device` can address it. Adopted memory may be from a stream-ordered
    /// pool, which peer access does not cover.
    pub(crate) fn is_reached_by(&self, device: &DeviceCore) -> bool {
        match self.memory {
            Memory::Adopted(_) => std::ptr::eq(&*self.device, device),
            _ => device.reaches(&self.device),
        }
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
}

/// Some bytes of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) region: Region,
}

impl<'a> Place<'a> {
    /// What a launch "reads" of its module: every variable, and byte 0, where none can be.
    ///
    /// Which variables a kernel uses, and how, is not known. As a reader it is ordered against
    /// writes to them, and still runs beside other launches.
    pub(crate) fn all_variables(storage: &'a Arc<Storage>) -> Self {
        Self {
            storage,
            region: Region {
                block: 0,
                offset: 0,
                len: usize::MAX,
            },
        }
    }

    /// The bytes that `access` must also fence. A launch may have written a variable, so a read of
    /// one fences byte 0, which orders it against every launch of the module.
    pub(super) fn fence(&self, access: Access) -> Option<Range<usize>> {
        let is_variable =
            matches!(self.storage.memory, Memory::Variables(_)) && self.region.offset != 0;
        (is_variable && access == Access::Read).then_some(0..1)
    }
}
