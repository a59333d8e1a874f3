//! NVIDIA GPUs, through cudarc's bindings to the driver, which is loaded at run time.

mod adopted;
mod attributes;
mod calls;
mod capture;
mod context;
mod copy;
mod describe;
mod driver;
mod event;
mod foreign;
mod graph;
mod heap;
mod interop;
mod lent;
mod library;
mod load;
mod module;
mod native_queue;
pub(crate) mod nccl;
mod staging;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use self::adopted::Adopted;
use self::context::Context;
pub(crate) use self::describe::{diagnose, identities};
use self::driver::{Driver, code, cu, guarded};
pub(crate) use self::interop::{Loan, describe_error};
pub(crate) use self::lent::LentStream;
pub(crate) use self::module::raw_function;
use super::graph::GraphMaker;
use super::{Backend, Heap, NativeQueue, Program, own};
use crate::threads::Interest;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::hints::BankConfig;
use crate::types::region::Region;

/// The number of GPUs, which is not 0. Blocks.
pub(crate) fn device_count() -> Result<usize> {
    Ok(Driver::get()?.device_count)
}

pub(crate) struct CudaDevice {
    context: &'static Context,
    description: DeviceDescription,
}

/// Blocks.
pub(crate) fn open(ordinal: usize) -> Result<Arc<dyn Backend>> {
    let context = Context::of(Driver::get()?, ordinal)?;
    if context.is_abandoned.load(Relaxed) {
        let message = "it has been abandoned, and what it was running cannot be stopped";
        return Err(Error::new(ErrorKind::DeviceLost, message));
    }
    Ok(Arc::new(CudaDevice {
        context,
        description: describe::describe(context, ordinal)?,
    }))
}

impl Backend for CudaDevice {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn heap(&self) -> Arc<dyn Heap> {
        Arc::new(heap::DeviceHeap(self.context))
    }

    fn pinned_heap(&self) -> Option<Arc<dyn Heap>> {
        Some(Arc::new(heap::PinnedHeap(self.context)))
    }

    fn stop(&self) {
        self.context.is_abandoned.store(true, Relaxed);
    }

    fn borrow_thread(&self, work: &mut dyn FnMut()) {
        self.context.borrow_thread(work);
    }

    fn is_host_memory(&self) -> bool {
        false
    }

    fn waits_for_peers(&self) -> bool {
        true
    }

    fn stages_transfers(&self) -> bool {
        true
    }

    fn lends_host_data(&self) -> bool {
        self.context.has_copied_unstaged.load(Relaxed)
    }

    fn check_foreign(&self, region: Region) -> Result<()> {
        foreign::check(self.context, region)
    }

    unsafe fn pin(&self, region: Region, is_written: bool) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { foreign::register(self.context, region, is_written) }.map(|()| true)
    }

    unsafe fn unpin(&self, region: Region) -> bool {
        // SAFETY: the caller's promise.
        self.context.bind_to_free()
            && unsafe { cu!(cuMemHostUnregister(region.address() as _)) }.is_ok()
    }

    fn free_later(&self, task: Box<dyn FnOnce() + Send>) {
        // cudarc frees in whatever context is current. A fault is reported elsewhere.
        let context = self.context;
        let bound = move || {
            let _ = context.bind();
            task();
        };
        adopted::queue_free(context.ordinal, Box::new(bound));
    }

    fn free_memory(&self) -> Result<Option<usize>> {
        Ok(Some(describe::memory(self.context)?.0))
    }

    fn load(&self, forms: &[Form], interest: &Interest) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(load::best(
            self.context,
            &self.description,
            forms,
            interest,
        )?))
    }

    fn native_queue(&self) -> Box<dyn NativeQueue> {
        Box::new(native_queue::CudaQueue::new(self.context))
    }

    fn graph_maker(&self) -> Option<&dyn GraphMaker> {
        Some(self)
    }

    fn can_access(&self, peer: &dyn Backend) -> Result<bool> {
        let (mut can, peer) = (0, own::<Self>(peer).context);
        // SAFETY: the pointer is to a live value.
        unsafe {
            cu!(cuDeviceCanAccessPeer(
                &mut can,
                self.context.device,
                peer.device
            ))?
        };
        Ok(can != 0)
    }

    fn set_peer_access(&self, peer: &dyn Backend, enabled: bool) -> Result<()> {
        let peer = own::<Self>(peer).context.raw.0;
        self.context.bind()?;
        // SAFETY: both contexts are retained.
        let changed = unsafe {
            match enabled {
                true => cu!(cuCtxEnablePeerAccess(peer, 0)),
                false => cu!(cuCtxDisablePeerAccess(peer)),
            }
        };
        changed.or_else(|failure| match failure.code() {
            code::PEER_ALREADY_ENABLED | code::PEER_NOT_ENABLED => Ok(()),
            _ => Err(failure.into()),
        })
    }

    fn set_bank_config(&self, config: BankConfig) -> Result<()> {
        let Some(set) = self.context.driver.set_bank_config else {
            return Ok(());
        };
        let config = match config {
            BankConfig::Default => 0,
            BankConfig::FourBytes => 1,
            BankConfig::EightBytes => 2,
        };
        self.context.bind()?;
        // SAFETY: it takes a plain `CUsharedconfig`.
        Ok(guarded("cuCtxSetSharedMemConfig", || unsafe {
            set(config)
        })?)
    }
}
