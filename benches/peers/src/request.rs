//! One request, as each contender makes it: a new stream, two new buffers, an upload from a `Vec`, a
//! short kernel, and a download to a new `Vec`.

use stream_executor::cudarc::driver::result::{self, DriverError, event, stream};
use stream_executor::cudarc::driver::sys::{self, CUdeviceptr, CUevent_flags, CUstream};
use stream_executor::{Device, StreamConfig};

use crate::Result;
use crate::job::Step;
use crate::ours::Kernels;
use crate::raw::{Handle, Raw};

pub(crate) const KERNEL_MICROS: u32 = 10;

/// What a contender needs to make requests, on any thread.
pub(crate) enum Server {
    /// It spins on the calling thread.
    Raw(Raw),
    /// It sleeps on a blocking event, in `spawn_blocking`.
    Asleep(Raw),
    #[cfg(feature = "cuda-async")]
    CudaAsync(Raw, std::sync::Arc<cuda_core::Context>),
    Ours {
        device: Device,
        kernels: Box<Kernels>,
        inline: bool,
    },
}

impl Server {
    /// Gives what `advance_slowly` makes of `input`, which is not empty.
    pub(crate) async fn request(&self, input: Vec<u32>, salt: u32) -> Result<Vec<u32>> {
        let step = Step {
            micros: KERNEL_MICROS,
            len: input.len() as u32,
            salt,
        };
        match *self {
            Self::Raw(raw) => {
                let mut request = RawRequest::new(raw, input)?;
                request.submit(step)?;
                Ok(request.finish()?)
            }
            Self::Asleep(raw) => {
                let blocking = move || {
                    let mut request = RawRequest::new(raw, input)?;
                    request.submit(step)?;
                    // A download to a `Vec` would spin until the kernel ends, so the sleep comes first.
                    request.sleep()?;
                    request.finish()
                };
                Ok(tokio::task::spawn_blocking(blocking).await??)
            }
            #[cfg(feature = "cuda-async")]
            Self::CudaAsync(raw, ref context) => {
                use cuda_async::device_operation::{DeviceOp, value, with_context};

                let mut request = RawRequest::new(raw, input)?;
                // SAFETY: the stream is of that context, and the policy is dropped before it is destroyed.
                let policy = unsafe { crate::peer::policy_for(request.stream, context) };
                let operation = with_context(|_| value(request.submit(step)));
                operation.schedule(&policy)?.await??;
                drop(policy);
                // The task may have moved to another thread.
                raw.bind()?;
                Ok(request.finish()?)
            }
            Self::Ours {
                ref device,
                ref kernels,
                inline,
            } => {
                let stream = device.stream_with(StreamConfig::new().inline(inline));
                let from = stream.alloc_from(input).await?;
                // SAFETY: the kernel writes every element before anything reads it.
                let to = unsafe { stream.alloc_uninit(from.len()) }.await?;
                // SAFETY: both buffers have `step.len` elements.
                unsafe { kernels.step(&stream, step, &from, &to)? };
                Ok(stream.download(&to)?.await?)
            }
        }
    }
}

/// A request in plain driver calls. A failure ends the program, so only `finish` frees anything.
struct RawRequest {
    raw: Raw,
    stream: Handle<CUstream>,
    input: Vec<u32>,
    from: CUdeviceptr,
    to: CUdeviceptr,
}

impl RawRequest {
    /// Leaves the context current, as the other methods need it.
    fn new(raw: Raw, input: Vec<u32>) -> Result<Self, DriverError> {
        raw.bind()?;
        let stream = stream::create(stream::StreamKind::NonBlocking)?;
        // SAFETY: the stream is live, and the memory is used only in it.
        let alloc = || unsafe { result::malloc_async(stream, size_of_val(&input[..])) };
        Ok(Self {
            raw,
            stream: Handle(stream),
            from: alloc()?,
            to: alloc()?,
            input,
        })
    }

    /// Queues the upload and the kernel.
    fn submit(&mut self, step: Step) -> Result<(), DriverError> {
        assert_eq!(step.len as usize, self.input.len());
        // SAFETY: both buffers are as long as the input, which is kept until the stream has finished.
        unsafe {
            result::memcpy_htod_async(self.from, &self.input, self.stream.0)?;
            self.raw.step(self.stream, step, self.from, self.to)
        }
    }

    /// Sleeps until the queued work has finished.
    fn sleep(&self) -> Result<(), DriverError> {
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32
            | CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let mut done = std::ptr::null_mut();
        // SAFETY: the stream is live, and the event is from its creation until its last use here.
        unsafe {
            sys::cuEventCreate(&raw mut done, flags).result()?;
            event::record(done, self.stream.0)?;
            event::synchronize(done)?;
            event::destroy(done)
        }
    }

    /// Downloads the result, and frees the buffers and the stream.
    fn finish(self) -> Result<Vec<u32>, DriverError> {
        let (stream, len) = (self.stream.0, self.input.len());
        let mut output = Vec::with_capacity(len);
        // SAFETY: the handles are this value's, and the download has written `len` elements once the
        // stream has been synchronised.
        unsafe {
            result::memcpy_dtoh_async(&mut output.spare_capacity_mut()[..len], self.to, stream)?;
            stream::synchronize(stream)?;
            output.set_len(len);
            result::free_async(self.from, stream)?;
            result::free_async(self.to, stream)?;
            stream::destroy(stream)?;
        }
        Ok(output)
    }
}
