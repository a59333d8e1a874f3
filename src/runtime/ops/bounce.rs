//! Host memory that bytes pass through on their way between devices.

use super::host_data::start_of;
use crate::backend::{Command, HostMemory, Route};
use crate::memory::Lease;
use crate::runtime::device::DeviceCore;
use crate::threads::lock;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;
use crate::types::rows::Rows;

/// Its bytes begin uninitialised, and are aligned for any number.
pub(crate) struct Bounce(Memory);

enum Memory {
    /// Devices that stage their transfers use it directly, and so make no copy of their own.
    Pinned(Lease),
    Pageable(Vec<u64>),
}

impl Bounce {
    /// Makes room for `bytes` that pass between two devices. Blocks.
    pub(crate) fn new(bytes: usize, [from, to]: [&DeviceCore; 2]) -> Result<Self> {
        let stager = if from.backend.stages_transfers() {
            from
        } else {
            to
        };
        if let Some(lease) = stager.staging(bytes.max(1))? {
            return Ok(Self(Memory::Pinned(lease)));
        }
        let mut words = Vec::new();
        words.try_reserve_exact(bytes.div_ceil(8)).map_err(|_| {
            let message = format!("there are no {bytes} bytes of host memory to pass data through");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        Ok(Self(Memory::Pageable(words)))
    }

    pub(crate) fn start(&mut self) -> *mut u8 {
        match &mut self.0 {
            Memory::Pinned(lease) => start_of(lease),
            Memory::Pageable(words) => words.as_mut_ptr().cast(),
        }
    }

    /// Returns its own bytes from `offset` on as rows like `other`, and what they are to `device`.
    fn side(&mut self, device: &DeviceCore, offset: usize, other: Rows) -> (Rows, HostMemory) {
        let memory = match self.0 {
            Memory::Pinned(_) if device.backend.stages_transfers() => HostMemory::Pinned,
            Memory::Pinned(_) | Memory::Pageable(_) => HostMemory::Pageable,
        };
        (other.packed_at(self.start().wrapping_add(offset)), memory)
    }

    /// The command with which `device` copies `src` to the bytes from `offset` on.
    pub(super) fn download(
        &mut self,
        device: &DeviceCore,
        src: Rows,
        offset: usize,
    ) -> Command<'static> {
        let (dst, memory) = self.side(device, offset, src);
        Command::copy(src, dst, Route::Download(memory))
    }

    /// The command with which `device` copies the bytes from `offset` on to `dst`.
    pub(super) fn upload(
        &mut self,
        device: &DeviceCore,
        offset: usize,
        dst: Rows,
    ) -> Command<'static> {
        let (src, memory) = self.side(device, offset, dst);
        Command::copy(src, dst, Route::Upload(memory))
    }

    /// Copies `src`, which is memory of `device`, to its own first bytes. Blocks.
    ///
    /// # Safety
    /// It has room for `src`, which stays alive and unwritten for the whole call. After an error, it is
    /// only dropped.
    pub(crate) unsafe fn fetch(&mut self, device: &DeviceCore, src: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if device.backend.is_host_memory() {
                (self.start()).copy_from_nonoverlapping(src.address() as *const u8, src.len);
                return Ok(());
            }
            self.transfer(device, src, |it| it.download(device, src.into(), 0))
        }
    }

    /// Copies its own first bytes to `dst`, which is memory of `device`. Blocks.
    ///
    /// # Safety
    /// Those bytes have been written, and `dst` stays alive and otherwise untouched for the whole
    /// call. After an error, it is only dropped.
    pub(crate) unsafe fn store(&mut self, device: &DeviceCore, dst: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if device.backend.is_host_memory() {
                (self.start()).copy_to_nonoverlapping(dst.address() as *mut u8, dst.len);
                return Ok(());
            }
            self.transfer(device, dst, |it| it.upload(device, 0, dst.into()))
        }
    }

    /// # Safety
    /// `command` moves the bytes of `region`, and keeps the promises of `NativeQueue::submit`.
    unsafe fn transfer(
        &mut self,
        device: &DeviceCore,
        region: Region,
        command: impl FnOnce(&mut Self) -> Command<'static>,
    ) -> Result<()> {
        device.check()?;
        if region.len == 0 {
            return Ok(());
        }
        let mut queue = lock(&device.guest_queue);
        // SAFETY: the caller's promise, which lasts until the fence below is reached.
        let submitted = unsafe { queue.submit(command(self)) };
        let fence = queue.fence();
        drop(queue);
        let submitted = submitted.map_err(|error| device.failed("copy", error));
        if let Err(fault) = device.wait_for(fence) {
            // The driver may still touch the memory.
            std::mem::forget(std::mem::replace(&mut self.0, Memory::Pageable(Vec::new())));
            return Err(fault);
        }
        submitted
    }
}
