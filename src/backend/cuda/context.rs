//! A GPU's primary context, with the streams and events that are made in it.
//!
//! All of them last as long as the process. Releasing the last reference to the context would reset
//! it while other libraries still use it, and destroying streams has crashed drivers when it raced
//! other calls. Idle streams and events are reused instead.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cuda_c::exit;
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUcontext, CUdevice, CUevent, CUstream, CUstreamCaptureMode};

use super::calls;
use super::driver::{Driver, Failure, cu};
use crate::threads::{self, lock};
use crate::types::error::{Error, Result};

/// A driver handle, which the driver lets any thread use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shared<T>(pub(super) T);

// SAFETY: the handles are opaque, and the driver API is thread-safe for all that we wrap.
unsafe impl<T> Send for Shared<*mut T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Shared<*mut T> {}

/// `CU_STREAM_NON_BLOCKING`: no implicit order with the legacy default stream.
const NON_BLOCKING: u32 = 1;
/// `CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING`: cheap to record, and waits sleep.
const FENCE_FLAGS: u32 = 1 | 2;

pub(super) struct Context {
    pub(super) driver: &'static Driver,
    pub(super) ordinal: usize,
    pub(super) device: CUdevice,
    pub(super) raw: Shared<CUcontext>,
    /// Handles to the same context in cudarc's safe layer. Each stream that has been lent has one,
    /// under the stream's address, and the application has one, under `None`.
    pub(super) safe: Mutex<BTreeMap<Option<usize>, Arc<CudaContext>>>,
    /// Whether the driver has been given pageable memory because no memory could be pinned.
    pub(super) has_copied_unstaged: AtomicBool,
    /// Whether it may be running a kernel that never ends, behind which every free would wait.
    pub(super) is_abandoned: AtomicBool,
    /// The idle streams, indexed by whether they have high priority.
    streams: [Mutex<Vec<Shared<CUstream>>>; 2],
    /// The idle events, indexed by whether they are timed.
    events: [Mutex<Vec<Shared<CUevent>>>; 2],
}

thread_local! {
    /// The context that `bind` last made current on this thread, and the `threads::epoch` of that
    /// call.
    static BOUND: Cell<Option<(CUcontext, u64)>> = const { Cell::new(None) };
}

/// Sets this thread's capture mode to relaxed. In the default mode, a worker's queries and frees
/// would break a graph capture on any other thread.
pub(super) fn relax_capture_mode() -> Result<(), Failure> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a live value.
    unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut mode)) }
}

impl Context {
    pub(super) fn of(driver: &'static Driver, ordinal: usize) -> Result<&'static Self> {
        static CONTEXTS: Mutex<BTreeMap<usize, &'static Context>> = Mutex::new(BTreeMap::new());
        if let Some(context) = lock(&CONTEXTS).get(&ordinal) {
            return Ok(context);
        }
        // Retaining takes long, so it happens outside the lock. A race only adds a reference.
        let retain = move || {
            let (mut device, mut raw) = (0, null_mut());
            // SAFETY: the pointers are to live values.
            unsafe {
                cu!(cuDeviceGet(&mut device, ordinal as i32))?;
                cu!(cuDevicePrimaryCtxRetain(&mut raw, device))?;
            }
            Ok::<_, Failure>((device, Shared(raw)))
        };
        let (device, raw) = exit::run_protected(retain).map_err(Error::from_compiler)??;
        let (safe, has_copied_unstaged, streams, events) = Default::default();
        let context = Self {
            driver,
            ordinal,
            device,
            raw,
            safe,
            has_copied_unstaged,
            is_abandoned: AtomicBool::new(false),
            streams,
            events,
        };
        Ok(lock(&CONTEXTS)
            .entry(ordinal)
            .or_insert_with(|| Box::leak(Box::new(context))))
    }

    /// Makes the context current on this worker.
    pub(super) fn bind(&self) -> Result<(), Failure> {
        let wanted = (self.raw.0, threads::epoch());
        let bound = BOUND.get();
        if bound == Some(wanted) {
            return Ok(());
        }
        if bound.is_none() {
            relax_capture_mode()?;
        }
        // SAFETY: the context is retained.
        unsafe { cu!(cuCtxSetCurrent(self.raw.0))? };
        BOUND.set(Some(wanted));
        Ok(())
    }

    /// Makes the context current for a call that frees something, and says whether to make that call.
    /// After a fault it would only fail, and after an abandonment it might never return.
    pub(super) fn bind_to_free(&self) -> bool {
        !self.is_abandoned.load(Relaxed) && self.bind().is_ok()
    }

    /// Runs `work` with this thread set up like a worker, and then puts it back as it was.
    pub(super) fn borrow_thread(&self, work: &mut dyn FnMut()) {
        let (mut theirs, mut mode) = (
            null_mut(),
            CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        );
        // A driver call would never return, and this may be the thread that exits.
        if calls::is_exiting() {
            return;
        }
        // SAFETY: the pointers are to live values.
        let asked = unsafe {
            cu!(cuCtxGetCurrent(&mut theirs))
                .and_then(|()| cu!(cuThreadExchangeStreamCaptureMode(&mut mode)))
        };
        if asked.is_err() {
            return;
        }
        let outer = BOUND.replace(Some((theirs, threads::epoch())));
        work();
        let ours = BOUND.replace(outer).map(|(context, _)| context);
        // SAFETY: the thread had this context and this mode. Only a fault could make either call fail.
        unsafe {
            if ours != Some(theirs) {
                let _ = cu!(cuCtxSetCurrent(theirs));
            }
            let _ = cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
        }
    }

    /// Takes an idle stream, or creates one. The context must be current.
    pub(super) fn take_stream(&self, is_high_priority: bool) -> Result<Shared<CUstream>, Failure> {
        if let Some(stream) = lock(&self.streams[usize::from(is_high_priority)]).pop() {
            return Ok(stream);
        }
        let (mut stream, mut least, mut priority) = (null_mut(), 0, 0);
        // SAFETY: the pointers are to live values.
        unsafe {
            if is_high_priority {
                cu!(cuCtxGetStreamPriorityRange(&mut least, &mut priority))?;
            }
            cu!(cuStreamCreateWithPriority(
                &mut stream,
                NON_BLOCKING,
                priority
            ))?;
        }
        Ok(Shared(stream))
    }

    pub(super) fn return_stream(&self, stream: Shared<CUstream>, is_high_priority: bool) {
        lock(&self.streams[usize::from(is_high_priority)]).push(stream);
    }

    /// Takes an idle event, or creates one. The context must be current.
    pub(super) fn take_event(&self, timed: bool) -> Result<Shared<CUevent>, Failure> {
        if let Some(event) = lock(&self.events[usize::from(timed)]).pop() {
            return Ok(event);
        }
        let mut event = null_mut();
        // SAFETY: the pointer is to a live value.
        unsafe {
            cu!(cuEventCreate(
                &mut event,
                if timed { 0 } else { FENCE_FLAGS }
            ))?
        };
        Ok(Shared(event))
    }

    pub(super) fn return_event(&self, event: Shared<CUevent>, timed: bool) {
        lock(&self.events[usize::from(timed)]).push(event);
    }
}
