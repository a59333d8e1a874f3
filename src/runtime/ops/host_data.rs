//! The host's side of an upload or a download.

use std::sync::Arc;

use crate::backend::HostMemory;
use crate::memory::Lease;
use crate::runtime::device::DeviceCore;
use crate::runtime::storage::Storage;
use crate::scheduler::Class;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::rows::Rows;

/// Host memory that a transfer owns, and hands back when it has succeeded. Its bytes do not move, and
/// are writable if they are a destination.
pub(crate) trait HostData: Send {
    /// Gives the memory to the transfer's future.
    ///
    /// # Safety
    /// If the bytes are a destination, the transfer has written its rows.
    unsafe fn deliver(self: Box<Self>);
}

pub(crate) struct HostSide {
    route: Route,
    /// The bytes of `data` that the transfer reads or writes.
    rows: Rows,
    /// `None` once it has been delivered or leaked.
    data: Option<Box<dyn HostData>>,
}

/// How the bytes get between the host's memory and the device.
enum Route {
    /// They are in this allocation of pinned memory, and the device uses them directly.
    Pinned(Arc<Storage>),
    /// They pass through pinned memory that the transfer has to itself, once it has been submitted.
    /// No thread then has to wait for the device, so the transfer can share a batch and a fence.
    Staged(Option<Lease>),
    /// The native queue moves them, and the submitter waits until it has.
    Pageable,
}

/// Copying this much takes about 10 µs, which the other operations of a batch can bear. It also
/// bounds the staging of a full native queue at 32 MiB.
const MAX_STAGED: usize = 128 << 10;

impl HostSide {
    /// The host's side of a transfer on `device`. `pinned` is the allocation that holds all of `rows`.
    pub(crate) fn new(
        (data, rows): (Box<dyn HostData>, Rows),
        pinned: Option<Arc<Storage>>,
        device: &DeviceCore,
    ) -> Self {
        let is_staged = rows.bytes() <= MAX_STAGED && device.backend.stages_transfers();
        let route = match pinned {
            Some(storage) => Route::Pinned(storage),
            None if is_staged => Route::Staged(None),
            None => Route::Pageable,
        };
        let data = Some(data);
        Self { route, rows, data }
    }

    pub(super) fn class(&self) -> Class {
        match self.route {
            Route::Pinned(_) | Route::Staged(_) => Class::OwningCommand,
            Route::Pageable => Class::Blocking,
        }
    }

    /// Has `submit` give the bytes to a native queue of `device`, unless there are none.
    pub(super) fn transfer(
        &mut self,
        (kind, device): (OperationKind, &DeviceCore),
        mut submit: impl FnMut(Rows, HostMemory) -> Result<()>,
    ) -> Result<()> {
        let rows = self.rows;
        if self.data.is_none() || rows.bytes() == 0 {
            return Ok(());
        }
        let pinned = match &mut self.route {
            Route::Pinned(_) => Some(rows),
            Route::Staged(lease) => {
                *lease = device.staging(rows.bytes())?;
                let staging = lease.as_ref().map(|lease| rows.packed_at(start_of(lease)));
                if let (Some(staging), OperationKind::Upload) = (staging, kind) {
                    // SAFETY: the operation owns both, and they are equally large.
                    unsafe { rows.copy_to(staging) };
                }
                staging
            }
            Route::Pageable => None,
        };
        let submitted = device.attempt(kind, || match pinned {
            Some(pinned) => submit(pinned, HostMemory::Pinned),
            None => submit(rows, HostMemory::Pageable),
        });
        if submitted.is_err() && device.is_lost() && device.backend.lends_host_data() {
            std::mem::forget(self.data.take());
        }
        submitted
    }

    /// # Safety
    /// The transfer, which is of this `kind`, has succeeded.
    pub(super) unsafe fn deliver(&mut self, kind: OperationKind) {
        let route = std::mem::replace(&mut self.route, Route::Pageable);
        let Some(data) = self.data.take() else { return };
        if let (Route::Staged(Some(lease)), OperationKind::Download) = (&route, kind) {
            // SAFETY: as for an upload; and the device has filled the staging.
            unsafe { self.rows.packed_at(start_of(lease)).copy_to(self.rows) };
        }
        drop(route);
        // SAFETY: the rows of a destination have now been written.
        unsafe { data.deliver() }
    }

    pub(super) fn abandon(&mut self, is_running: bool) {
        match &self.route {
            Route::Pinned(storage) => {
                storage.abandon();
                // It may only borrow the memory, which dropping it would hand back to the user.
                std::mem::forget(self.data.take_if(|_| is_running));
            }
            Route::Staged(lease) => lease.iter().for_each(Lease::abandon),
            Route::Pageable => {}
        }
    }
}

/// The first byte of a lease of host memory.
pub(super) fn start_of(lease: &Lease) -> *mut u8 {
    lease.region().address() as *mut u8
}
