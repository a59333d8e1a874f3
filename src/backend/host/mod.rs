//! The CPU as a device. Each command runs on the thread that submits it.

mod code;
mod interpreted;
mod native_queue;
mod program;
mod settings;
pub(crate) mod system;
mod twin;

use std::alloc::Layout;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(super) use self::interpreted::{Origin, resident_blocks};
pub(super) use self::program::{HostFunction, HostProgram};
use self::settings::Settings;
use super::{Backend, Heap, NativeQueue, Program};
use crate::threads::spin::cores;
use crate::threads::{Interest, lock};
use crate::types::config::DeviceConfig;
use crate::types::description::DeviceDescription;
use crate::types::dims::LaunchLimits;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::finding::Finding;
use crate::types::form::Form;
use crate::types::kind::PlatformKind;
use crate::types::region::{BLOCK_ALIGN, Block};

/// Reports which C++ compiler a load would use. Blocks.
pub(crate) fn diagnose() -> Finding {
    Finding::of("C++ compiler", cuda_c::host::describe_compiler())
}

pub(crate) struct HostDevice {
    description: DeviceDescription,
    /// For the modules that are loaded from now on.
    settings: Mutex<Settings>,
    /// Set once the device is abandoned, to end the kernels that are running.
    stop: Arc<AtomicBool>,
}

impl HostDevice {
    /// Opens the device. Blocks, because it reads the system's description from files.
    pub(crate) fn open(ordinal: usize) -> Self {
        let (name, vendor) = system::processor();
        let description = DeviceDescription {
            kind: PlatformKind::Host,
            ordinal,
            name,
            vendor,
            driver_version: None,
            compute_capability: None,
            compute_units: cores(),
            memory_bytes: system::memory_bytes(),
            limits: LaunchLimits::SM_90,
            uuid: None,
            pci_bus_id: None,
            numa_node: None,
        };
        Self {
            description,
            settings: Mutex::default(),
            stop: Arc::default(),
        }
    }

    /// Makes the blocks of a launch run in order, on the submitting thread. Even a kernel with
    /// atomics then gives the same result each time.
    pub(crate) fn on_one_core(mut self) -> Self {
        self.description.compute_units = 1;
        self
    }

    pub(super) fn program(&self, forms: &[Form], interest: &Interest) -> Result<HostProgram> {
        let settings = *lock(&self.settings);
        HostProgram::load(forms, settings, self.description.compute_units, interest)
    }
}

impl Backend for HostDevice {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn heap(&self) -> Arc<dyn Heap> {
        Arc::new(SystemHeap)
    }

    fn is_host_memory(&self) -> bool {
        true
    }

    fn is_synchronous(&self) -> bool {
        true
    }

    fn configure(&self, config: &DeviceConfig) {
        lock(&self.settings).update(config);
    }

    fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    fn free_memory(&self) -> Result<Option<usize>> {
        Ok(system::available_bytes())
    }

    fn trim(&self) {
        cuda_c::host::release_idle_stacks();
    }

    fn load(&self, forms: &[Form], interest: &Interest) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(self.program(forms, interest)?))
    }

    fn native_queue(&self) -> Box<dyn NativeQueue> {
        Box::new(native_queue::HostQueue {
            stop: self.stop.clone(),
        })
    }

    fn can_access(&self, _: &dyn Backend) -> Result<bool> {
        Ok(true)
    }
}

/// Ordinary memory, from the global allocator.
pub(crate) struct SystemHeap;

impl Heap for SystemHeap {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let layout = Layout::from_size_align(bytes, BLOCK_ALIGN).ok();
        // SAFETY: a heap is never asked for 0 bytes.
        let block = layout.map(|layout| unsafe { std::alloc::alloc(layout) } as Block);
        block.filter(|&block| block != 0).ok_or_else(|| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("the system has no {bytes} bytes to give"),
            )
        })
    }

    unsafe fn free(&self, block: Block, bytes: usize) {
        // SAFETY: `allocate` made the block with this layout, which it found valid.
        unsafe {
            std::alloc::dealloc(
                block as *mut u8,
                Layout::from_size_align_unchecked(bytes, BLOCK_ALIGN),
            );
        }
    }

    /// This spares a typical loop its page faults, and leaves most memory to the rest of the
    /// process.
    fn cache_limit(&self) -> usize {
        512 << 20
    }

    /// A checked kernel may touch all its arguments, so it could otherwise run from one into the
    /// next unnoticed.
    fn gap(&self) -> Option<usize> {
        Some(BLOCK_ALIGN)
    }
}
