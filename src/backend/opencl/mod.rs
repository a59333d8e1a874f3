//! OpenCL devices, through opencl3, which loads the library at run time.
//!
//! It uses opencl3's plain functions. The wrapper types call the driver when they are dropped, and
//! panic if it fails.

mod build;
mod command_queue;
mod context;
mod describe;
mod event;
mod exit;
mod inventory;
mod kernel;
mod layout;
mod memory;
mod module;
mod native_queue;
mod pinned;
mod signature;
mod status;
mod sub_buffers;
mod views;

use std::ffi::c_void;
use std::sync::Arc;

use self::context::Context;
use super::{Backend, Heap, NativeQueue, Program, own};
use crate::threads::Interest;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, Result};
use crate::types::form::Form;
use crate::types::kind::PlatformKind;

/// An object of the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Handle(*mut c_void);

// SAFETY: the handles are opaque, and any thread may use them. The one call that is not
// thread-safe, the setting of a kernel's arguments, is made under a lock.
unsafe impl Send for Handle {}
// SAFETY: likewise.
unsafe impl Sync for Handle {}

/// The number of devices of OpenCL or of OpenCL+Altera, which is not 0. Blocks.
pub(crate) fn device_count(kind: PlatformKind) -> Result<usize> {
    Ok(inventory::devices(kind)?.len())
}

/// Blocks. If a command of the device has failed, this fails too, unless it `renews` the context.
pub(crate) fn open(kind: PlatformKind, ordinal: usize, renews: bool) -> Result<Arc<dyn Backend>> {
    let devices = inventory::devices(kind)?;
    let missing = || Error::invalid("there is no such device");
    let (group, device) = devices.get(ordinal).ok_or_else(missing)?;
    Ok(Arc::new(OpenClDevice {
        context: Context::of(group, device, renews)?,
        description: describe::describe(device, kind, ordinal)?,
    }))
}

struct OpenClDevice {
    context: &'static Context,
    description: DeviceDescription,
}

impl Backend for OpenClDevice {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn heap(&self) -> Arc<dyn Heap> {
        Arc::new(memory::DeviceHeap(self.context))
    }

    fn pinned_heap(&self) -> Option<Arc<dyn Heap>> {
        Some(Arc::new(pinned::PinnedHeap(self.context)))
    }

    fn is_host_memory(&self) -> bool {
        false
    }

    fn lends_host_data(&self) -> bool {
        true
    }

    fn has_addresses(&self) -> bool {
        false
    }

    fn load(&self, forms: &[Form], _: &Interest) -> Result<Arc<dyn Program>> {
        let module = module::OpenClModule::load(self.context, &self.description, forms)?;
        Ok(Arc::new(module))
    }

    fn native_queue(&self) -> Box<dyn NativeQueue> {
        Box::new(native_queue::OpenClQueue::new(self.context))
    }

    /// Within a context, access needs no enabling.
    fn can_access(&self, peer: &dyn Backend) -> Result<bool> {
        Ok(self.context.raw == own::<Self>(peer).context.raw)
    }
}
