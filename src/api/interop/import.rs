//! An application's own context, streams and events.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream};
use futures::channel::oneshot;

use crate::api::device::Device;
use crate::api::stream::Stream;
use crate::api::stream::event::Event;
use crate::backend::cuda::{CudaDevice, Loan};
use crate::runtime::ops::{Native, Work};
use crate::runtime::{Oneshot, QueueClass};
use crate::types::config::StreamConfig;
use crate::types::error::Result;

impl Device {
    /// The GPU's primary context, in which all of this library's work runs.
    ///
    /// `CudaContext::new` gives the same context. This handle differs in two ways: dropping it never
    /// calls the driver, and cudarc tracks the slices that are made through it across all streams,
    /// those that [closures](Stream::then_do_cuda) are lent included.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the device is a CUDA one, and
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if it has faulted.
    pub async fn cuda_context(&self) -> Result<Arc<CudaContext>> {
        let action = "getting the CUDA context";
        self.check_open(action)?;
        self.core
            .call(action, |device| {
                CudaDevice::of(&*device.backend)?.safe_context()
            })
            .await
    }

    /// An event for the work that an application's own `stream` has been given. Await it, or have a
    /// stream of any device [`wait`](Stream::wait) for it. It fails if the GPU faults.
    ///
    /// This future resolves as soon as a worker has recorded a fence in `stream`, so the event covers
    /// all that was queued before the call, and nothing that is queued after it resolves. While 64
    /// imports of a device are unfinished, the next waits for one of them. Begin no capture on
    /// `stream` until it has resolved.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let device = stream_executor::Device::open("cuda").await?;
    /// let theirs = device.cuda_context().await?.new_stream()?;
    /// let zeros = theirs.alloc_zeros::<f32>(1 << 20)?;
    /// let zeroed = device.import_cuda_stream(&theirs).await?;
    /// zeroed.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream is not of this GPU's primary
    /// context, is the per-thread stream, or is capturing;
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the device is a CUDA one; and as for
    /// [any operation](Stream#errors).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect on `stream`.
    pub async fn import_cuda_stream(&self, stream: &Arc<CudaStream>) -> Result<Event> {
        let (action, theirs) = ("importing a CUDA stream", stream.clone());
        self.check_cuda(action, |cuda| cuda.check_stream(stream))?;
        let follow = move |queue: &Loan| queue.end_with(&theirs);
        self.follow(action, follow).await?.0.record()
    }

    /// An event for the latest record of an application's own `event`, as
    /// [`import_cuda_stream`](Self::import_cuda_stream) gives for a stream.
    ///
    /// Once this future has resolved, `event` may be recorded again. One that has never been
    /// recorded counts as complete, as it does in CUDA. The wait sleeps, whatever its flags.
    ///
    /// # Errors
    /// As for `import_cuda_stream`.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect on `event`.
    pub async fn import_cuda_event(&self, event: &Arc<CudaEvent>) -> Result<Event> {
        let (action, theirs) = ("importing a CUDA event", event.clone());
        self.check_cuda(action, |cuda| cuda.check_context(event.context()))?;
        let follow = move |queue: &Loan| queue.follow_event(&theirs);
        self.follow(action, follow).await?.0.record()
    }

    pub(super) fn check_cuda<T>(
        &self,
        action: &str,
        check: impl FnOnce(&CudaDevice) -> Result<T>,
    ) -> Result<T> {
        CudaDevice::of(&*self.core.backend)
            .and_then(check)
            .map_err(|error| self.core.failed(action, error))
    }

    /// Makes a stream whose first operation runs `follow`, and ends when the work that `follow`
    /// names does. Also returns the value of `follow`. Once this future resolves, with either
    /// outcome, `follow` will not run any more.
    pub(super) async fn follow<T: Send + 'static>(
        &self,
        action: &'static str,
        follow: impl FnOnce(&Loan) -> Result<T> + Send + 'static,
    ) -> Result<(Stream, T)> {
        let config = StreamConfig::new().label("import");
        let stream = self.stream_in(QueueClass::Import, config)?;
        let (sender, followed) = oneshot::channel();
        let (oneshot, device) = (Oneshot::empty(), self.core.clone());
        let native = Native::new(stream.0.address(), &oneshot, move |queue, _| {
            let value = follow(Loan::of(queue)).map_err(|error| device.failed(action, error))?;
            drop(sender.send(value));
            Ok(())
        });
        let done = stream.enqueue(action, || Work::Native(native), &[], oneshot)?;
        match followed.await {
            Ok(value) => Ok((stream, value)),
            Err(oneshot::Canceled) => Err(done.await.expect_err("only a failure sends no value")),
        }
    }
}
