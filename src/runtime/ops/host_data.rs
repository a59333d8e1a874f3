//! The host's side of an upload or a download.

use std::sync::Arc;

use crate::runtime::device::DeviceCore;
use crate::runtime::storage::Storage;
use crate::scheduler::Class;
use crate::types::error::Result;

/// Host memory that a transfer owns, and hands back when it has succeeded.
pub(crate) trait HostData: Send {
    /// The same bytes each time, which do not move. They are writable if they are a destination.
    fn bytes(&self) -> *mut [u8];

    /// Gives the memory to the transfer's future.
    ///
    /// # Safety
    /// If the bytes are a destination, all of them have been written.
    unsafe fn deliver(self: Box<Self>);
}

pub(crate) struct HostSide {
    /// The allocation that the bytes are in, if they are pinned. The device then uses them directly.
    pub(crate) pinned: Option<Arc<Storage>>,
    /// `None` once it has been delivered or leaked.
    pub(crate) data: Option<Box<dyn HostData>>,
}

impl HostSide {
    /// Other memory is staged by the thread that submits the transfer.
    pub(super) fn class(&self) -> Class {
        match self.pinned {
            Some(_) => Class::OwningCommand,
            None => Class::Blocking,
        }
    }

    /// Has `submit` give the bytes to a native queue of `device`, unless there are none.
    pub(super) fn transfer(
        &mut self,
        action: &str,
        device: &DeviceCore,
        mut submit: impl FnMut(*mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let bytes = self.data.as_ref().map(|data| data.bytes());
        let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else {
            return Ok(());
        };
        let submitted = device.attempt(action, || submit(bytes));
        if submitted.is_err() && device.is_lost() && device.backend.lends_host_data() {
            std::mem::forget(self.data.take());
        }
        submitted
    }

    /// # Safety
    /// As for [`HostData::deliver`].
    pub(super) unsafe fn deliver(&mut self) {
        self.pinned = None;
        if let Some(data) = self.data.take() {
            // SAFETY: the caller's promise.
            unsafe { data.deliver() }
        }
    }

    pub(super) fn abandon(&self) {
        self.pinned.iter().for_each(|storage| storage.abandon());
    }
}
