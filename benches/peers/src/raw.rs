//! The jobs as plain driver calls, through cudarc's thinnest layer. Every peer queues its work so.

use std::ffi::{CStr, CString, c_void};

use stream_executor::cudarc::driver::result::{self, DriverError};
use stream_executor::cudarc::driver::sys::{CUcontext, CUdeviceptr, CUfunction, CUstream};

use crate::job::{BLOCK, Data, Job, KERNELS, Memory, Step};

/// A driver handle.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub(crate) T);

// SAFETY: the driver lets any thread use its handles.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<*mut T> {}

/// A GPU's primary context and the kernels in it, which last as long as the process.
#[derive(Clone, Copy)]
pub(crate) struct Raw {
    context: Handle<CUcontext>,
    nothing: Handle<CUfunction>,
    advance: Handle<CUfunction>,
    advance_slowly: Handle<CUfunction>,
}

impl Raw {
    /// Leaves the context current. There must be a driver.
    pub(crate) fn open(ordinal: i32) -> Result<Self, DriverError> {
        result::init()?;
        // SAFETY: each handle comes from the call before, and the image is PTX that ends in a NUL.
        unsafe {
            let context = result::primary_ctx::retain(result::device::get(ordinal)?)?;
            result::ctx::set_current(context)?;
            let text = CString::new(KERNELS).expect("PTX has no NUL");
            let module = result::module::load_data(text.as_ptr().cast())?;
            let get = |name: &CStr| result::module::get_function(module, name.into()).map(Handle);
            Ok(Self {
                context: Handle(context),
                nothing: get(c"nothing")?,
                advance: get(c"advance")?,
                advance_slowly: get(c"advance_slowly")?,
            })
        }
    }

    pub(crate) fn context(self) -> CUcontext {
        self.context.0
    }

    pub(crate) fn bind(self) -> Result<(), DriverError> {
        // SAFETY: the context is retained for good.
        unsafe { result::ctx::set_current(self.context.0) }
    }

    /// # Safety
    /// The context is current, and the stream is live. Both buffers have `step.len` elements at least,
    /// and are left alone until the stream has passed this point.
    pub(crate) unsafe fn step(
        self,
        Handle(stream): Handle<CUstream>,
        step: Step,
        from: CUdeviceptr,
        to: CUdeviceptr,
    ) -> Result<(), DriverError> {
        let Step { micros, len, salt } = &step;
        let params = &mut [
            param(micros),
            param(len),
            param(salt),
            param(&from),
            param(&to),
        ];
        let (grid, block) = ((step.grid(), 1, 1), (BLOCK, 1, 1));
        // SAFETY: the caller's promise; and these are the parameters that the kernel declares.
        unsafe { result::launch_kernel(self.advance_slowly.0, grid, block, 0, stream, params) }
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
            let launch = |kernel: Handle<CUfunction>, block, params: &mut [*mut c_void]| {
                result::launch_kernel(kernel.0, (1, 1, 1), (block, 1, 1), 0, stream, params)
            };
            let advance = |salt: u32| {
                let params = &mut [param(&1u32), param(&salt), param(&buffer)];
                launch(self.advance, BLOCK, params)
            };
            match job {
                Job::Empty => launch(self.nothing, 1, &mut []),
                Job::Chain(launches) => (0..launches).try_for_each(advance),
                Job::Pause(micros) => {
                    self.step(Handle(stream), Step::pause(micros), buffer, buffer)
                }
                Job::Upload => result::memcpy_htod_async(buffer, data.input.as_ref(), stream),
                Job::Download => result::memcpy_dtoh_async(data.output.as_mut(), buffer, stream),
            }
        }
    }
}

fn param<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}
