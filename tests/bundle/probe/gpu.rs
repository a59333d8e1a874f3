//! The few driver calls that the measurements share.
//!
//! A measurement has its process to itself and destroys no handle that it still uses, so handles
//! are plain copies. A failed call panics, which the report shows in place of the figure.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUevent_flags as Flags, CUresult};

pub(crate) const KERNEL: &CStr = c"probe_pause";

#[track_caller]
pub(crate) fn check(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS);
}

#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    context: sys::CUcontext,
    pause: sys::CUfunction,
}

// SAFETY: driver handles may be used from any thread.
unsafe impl Send for Gpu {}

impl Gpu {
    pub(crate) fn open() -> Self {
        result::init().unwrap();
        // SAFETY: each handle comes from the call before.
        let gpu = unsafe {
            let context = result::primary_ctx::retain(result::device::get(0).unwrap()).unwrap();
            result::ctx::set_current(context).unwrap();
            let pause = result::module::get_function(load_module(), KERNEL.into()).unwrap();
            Self { context, pause }
        };
        // The first launch loads the kernel's code.
        let stream = gpu.stream();
        stream.pause(0);
        stream.synchronize();
        gpu
    }

    /// Gives the report's line if the device has no stream-ordered memory.
    pub(crate) fn require_pools(self) -> Result<(), String> {
        let pools = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        // SAFETY: the device comes from the driver.
        match unsafe { result::device::get_attribute(result::device::get(0).unwrap(), pools) } {
            Ok(0) => Err("skipped: the device has no memory pools".to_owned()),
            answer => Ok(_ = answer.unwrap()),
        }
    }

    /// A new stream, for use on the calling thread.
    pub(crate) fn stream(self) -> Stream {
        // SAFETY: the context is retained for good.
        unsafe { result::ctx::set_current(self.context) }.unwrap();
        Stream {
            raw: result::stream::create(result::stream::StreamKind::NonBlocking).unwrap(),
            pause: self.pause,
        }
    }
}

pub(crate) fn load_module() -> sys::CUmodule {
    load_ptx(include_str!("pause.ptx"))
}

pub(crate) fn load_ptx(text: &str) -> sys::CUmodule {
    let ptx = CString::new(text).unwrap();
    let mut module = null_mut();
    // SAFETY: the image is PTX that ends in a NUL, and there are no options.
    check(unsafe {
        sys::cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 0, null_mut(), null_mut())
    });
    module
}

#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub(crate) raw: sys::CUstream,
    pause: sys::CUfunction,
}

impl Stream {
    pub(crate) fn pause(self, milliseconds: u32) {
        self.launch(milliseconds, 0);
    }

    pub(crate) fn trap_after(self, milliseconds: u32) {
        self.launch(milliseconds, CUresult::CUDA_ERROR_LAUNCH_FAILED as u32);
    }

    fn launch(self, mut milliseconds: u32, mut code: u32) {
        let mut params = [(&raw mut milliseconds).cast(), (&raw mut code).cast()];
        // SAFETY: the kernel takes these two values, and touches no memory.
        unsafe {
            result::launch_kernel(self.pause, (1, 1, 1), (1, 1, 1), 0, self.raw, &mut params)
        }
        .unwrap();
    }

    pub(crate) fn record(self, event: Event) {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuEventRecord(event.0, self.raw) });
    }

    pub(crate) fn wait(self, event: Event) {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuStreamWaitEvent(self.raw, event.0, 0) });
    }

    pub(crate) fn synchronize(self) {
        // SAFETY: the stream is live.
        check(unsafe { sys::cuStreamSynchronize(self.raw) });
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Event(sys::CUevent);

impl Event {
    /// An untimed event. A thread that waits for a `blocking` one sleeps.
    pub(crate) fn new(blocking: bool) -> Self {
        let sleep = if blocking {
            Flags::CU_EVENT_BLOCKING_SYNC as u32
        } else {
            0
        };
        let mut event = null_mut();
        // SAFETY: `event` is valid for the write.
        check(unsafe {
            sys::cuEventCreate(&mut event, Flags::CU_EVENT_DISABLE_TIMING as u32 | sleep)
        });
        Self(event)
    }

    pub(crate) fn synchronize(self) -> CUresult {
        // SAFETY: the event is live.
        unsafe { sys::cuEventSynchronize(self.0) }
    }

    pub(crate) fn is_complete(self) -> bool {
        // SAFETY: the event is live.
        let status = unsafe { sys::cuEventQuery(self.0) };
        if status == CUresult::CUDA_ERROR_NOT_READY {
            return false;
        }
        check(status);
        true
    }

    pub(crate) fn poll(self) {
        while !self.is_complete() {
            std::hint::spin_loop();
        }
    }
}

/// A word of pinned memory that the device writes and the host polls.
pub(crate) struct Flag {
    pub(crate) word: &'static AtomicU32,
    pub(crate) on_device: sys::CUdeviceptr,
}

impl Flag {
    pub(crate) fn new() -> Self {
        let (mut host, mut on_device) = (null_mut(), 0);
        // SAFETY: the memory is aligned, is never freed, and is used only as this atomic.
        let word = unsafe {
            check(sys::cuMemHostAlloc(
                &mut host,
                4,
                sys::CU_MEMHOSTALLOC_DEVICEMAP,
            ));
            check(sys::cuMemHostGetDevicePointer_v2(&mut on_device, host, 0));
            host.cast::<u32>().write(0);
            AtomicU32::from_ptr(host.cast())
        };
        Self { word, on_device }
    }

    pub(crate) fn wait_for(&self, value: u32) {
        while self.word.load(Ordering::Acquire) != value {
            std::hint::spin_loop();
        }
    }
}

/// The CPU time of all threads so far, the driver's among them.
pub(crate) fn process_cpu_time() -> Duration {
    unsafe extern "C" {
        /// C's `clock`, which counts microseconds on POSIX systems.
        safe fn clock() -> libc::clock_t;
    }
    Duration::from_micros(clock() as u64)
}

pub(crate) fn time(action: impl FnOnce()) -> Duration {
    let start = Instant::now();
    action();
    start.elapsed()
}
