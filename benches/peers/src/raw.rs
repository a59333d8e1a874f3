//! The jobs as plain driver calls, through cudarc's thinnest layer. Every peer queues its work so.

use std::ffi::{CStr, CString, c_void};

use stream_executor::cudarc::driver::result::{self, DriverError};
use stream_executor::cudarc::driver::sys::{CUcontext, CUdeviceptr, CUfunction, CUstream};

use crate::job::{BLOCK, Data, Job, KERNELS, Memory, PAUSE};

/// A driver handle.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub(crate) T);

// SAFETY: the driver lets any thread use its handles.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<*mut T> {}

/// The first GPU's primary context and the kernels in it, which last as long as the process.
#[derive(Clone, Copy)]
pub(crate) struct Raw {
    context: Handle<CUcontext>,
    nothing: Handle<CUfunction>,
    advance: Handle<CUfunction>,
    pause: Handle<CUfunction>,
}

impl Raw {
    /// Leaves the context current. There must be a driver.
    pub(crate) fn open() -> Result<Self, DriverError> {
        result::init()?;
        // SAFETY: each handle comes from the call before, and each image is PTX that ends in a NUL.
        unsafe {
            let context = result::primary_ctx::retain(result::device::get(0)?)?;
            result::ctx::set_current(context)?;
            let load = |text| {
                let text = CString::new(text).expect("PTX has no NUL");
                result::module::load_data(text.as_ptr().cast())
            };
            let get =
                |module, name: &CStr| result::module::get_function(module, name.into()).map(Handle);
            let module = load(KERNELS)?;
            Ok(Self {
                context: Handle(context),
                nothing: get(module, c"nothing")?,
                advance: get(module, c"advance")?,
                pause: get(load(PAUSE)?, c"probe_pause")?,
            })
        }
    }

    pub(crate) fn bind(self) -> Result<(), DriverError> {
        // SAFETY: the context is retained for good.
        unsafe { result::ctx::set_current(self.context.0) }
    }

    /// # Safety
    /// The context is current, and the stream is live. `buffer` has as many elements as the input and
    /// the output, and at least one. All three are left alone until the stream has passed this point.
    pub(crate) unsafe fn enqueue<H: Memory>(
        self,
        job: Job,
        Handle(stream): Handle<CUstream>,
        buffer: CUdeviceptr,
        data: &mut Data<H>,
    ) -> Result<(), DriverError> {
        // SAFETY: the caller's promise; and each kernel gets the parameters that it declares.
        unsafe {
            let launch = |kernel: Handle<CUfunction>, grid, block, params: &mut [*mut c_void]| {
                result::launch_kernel(kernel.0, (grid, 1, 1), (block, 1, 1), 0, stream, params)
            };
            let advance = |len: u32, salt: u32| {
                let params = &mut [param(&len), param(&salt), param(&buffer)];
                launch(self.advance, len.div_ceil(BLOCK), BLOCK, params)
            };
            let upload = || result::memcpy_htod_async(buffer, data.input.as_ref(), stream);
            let mut download = || result::memcpy_dtoh_async(data.output.as_mut(), buffer, stream);
            match job {
                Job::Empty => launch(self.nothing, 1, 1, &mut []),
                Job::Chain(launches) => (0..launches).try_for_each(|salt| advance(1, salt)),
                Job::Pause(time) => launch(self.pause, 1, 1, &mut [param(&time), param(&0u32)]),
                Job::Upload => upload(),
                Job::Download => download(),
                Job::Request(salt) => {
                    upload()?;
                    advance(data.input.as_ref().len() as u32, salt)?;
                    download()
                }
            }
        }
    }
}

fn param<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// Whether the driver that has been loaded is the simulated one.
pub(crate) fn is_simulated() -> bool {
    // SAFETY: the names are C strings, nothing new is loaded, and the address is not used.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !driver.is_null() && !libc::dlsym(driver, c"cudaSimHooks".as_ptr()).is_null()
    }
}
