//! The three other ways to wait for the GPU. They queue the very same driver calls.
//!
//! A job's future is never dropped early, and a job that fails ends the program, so the memory that
//! a stream uses outlives its work.

use stream_executor::cudarc::driver::result::{self, DriverError, stream};
use stream_executor::cudarc::driver::sys::{CUdeviceptr, CUstream};

use crate::Result;
use crate::job::{Data, Job, Memory};
use crate::raw::{Handle, Raw};

pub(crate) enum Waiter {
    /// `cuStreamSynchronize` on the runtime's thread.
    Blocking,
    SpawnBlocking,
    #[cfg(feature = "cuda-async")]
    CudaAsync(cuda_async::scheduling_policies::SingleStream),
}

/// Lends a stream to `cuda-async`.
///
/// # Safety
/// The stream is of that context, and outlives the policy.
#[cfg(feature = "cuda-async")]
pub(crate) unsafe fn policy_for(
    stream: Handle<CUstream>,
    context: &std::sync::Arc<cuda_core::Context>,
) -> cuda_async::scheduling_policies::SingleStream {
    // SAFETY: the caller's promise.
    let stream = unsafe { cuda_core::Stream::borrow_raw(stream.0.cast(), context) };
    cuda_async::scheduling_policies::SingleStream::from_stream(stream)
}

/// A native stream and a buffer. It is made and dropped where the context is current.
pub(crate) struct Peer {
    raw: Raw,
    waiter: Waiter,
    stream: Handle<CUstream>,
    buffer: CUdeviceptr,
    len: usize,
}

impl Peer {
    pub(crate) fn new(raw: Raw, waiter: Waiter, len: usize) -> Result<Self> {
        assert!(len > 0, "a chain needs an element");
        Ok(Self {
            raw,
            waiter,
            stream: Handle(stream::create(stream::StreamKind::NonBlocking)?),
            // SAFETY: any bits are a `u32`.
            buffer: unsafe { result::malloc_sync(len * size_of::<u32>()) }?,
            len,
        })
    }

    /// Has `cuda-async` wait for the stream.
    #[cfg(feature = "cuda-async")]
    pub(crate) fn with_cuda_async(mut self, context: &std::sync::Arc<cuda_core::Context>) -> Self {
        // SAFETY: the stream is of that context, and `drop` lets go of this before it destroys it.
        self.waiter = Waiter::CudaAsync(unsafe { policy_for(self.stream, context) });
        self
    }

    pub(crate) async fn run<H: Memory>(&mut self, job: Job, mut data: Data<H>) -> Result<Data<H>> {
        let (raw, stream, buffer) = (self.raw, self.stream, self.buffer);
        let lens = [&data.input, &data.output].map(|memory| memory.as_ref().len());
        assert_eq!(lens, [self.len; 2]);
        // SAFETY: the lengths match, and each use below has the context current and then waits.
        let enqueue = move |data: &mut Data<H>| unsafe { raw.enqueue(job, stream, buffer, data) };
        let block = move |mut data| -> std::result::Result<_, DriverError> {
            let stream = stream;
            enqueue(&mut data)?;
            // SAFETY: the stream is live.
            unsafe { stream::synchronize(stream.0) }.map(|()| data)
        };
        match &self.waiter {
            Waiter::Blocking => data = block(data)?,
            Waiter::SpawnBlocking => {
                let bound = move || raw.bind().and_then(|()| block(data));
                data = tokio::task::spawn_blocking(bound).await??;
            }
            #[cfg(feature = "cuda-async")]
            Waiter::CudaAsync(policy) => {
                use cuda_async::device_operation::{DeviceOp, value, with_context};

                let operation = with_context(|_| value(enqueue(&mut data)));
                operation.schedule(policy)?.await??;
            }
        }
        Ok(data)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.waiter = Waiter::Blocking;
        // SAFETY: the handles are this value's, and its jobs have ended.
        unsafe {
            let _ = stream::destroy(self.stream.0);
            let _ = result::free_sync(self.buffer);
        }
    }
}
