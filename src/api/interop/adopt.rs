//! Making a buffer of an application's `CudaSlice`.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::CudaSlice;

use crate::api::device::Device;
use crate::api::memory::borrowed::region_at;
use crate::api::memory::buffer::{Buffer, Element, byte_len};
use crate::backend::cuda::{Adopted, CudaDevice, Loan};
use crate::runtime::ops::Work;
use crate::runtime::{Oneshot, Storage};
use crate::types::error::{Error, Result};
use crate::types::region::Access;

const ACTION: &str = "adopting a CUDA slice";

impl Device {
    /// Makes a buffer of `slice`, with no copy.
    ///
    /// Work on the buffer comes after all that the slice's own stream has been given, and after each
    /// use on another stream that cudarc has tracked. The future does not wait for that work, only
    /// for a worker to [import](Self::import_cuda_stream) it. It counts as an import until that work
    /// ends, so behind 64 unfinished ones it does wait.
    ///
    /// Once the future has resolved, the slice's stream is not used again. When the buffer has been
    /// dropped and its work has ended, a worker frees the memory with `cuMemFree`. If the GPU
    /// faults under that work, it is leaked. It counts in no limit or statistic. Peer
    /// access does not cover it, so another GPU's kernels cannot use it; `copy_to` can.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let device = stream_executor::Device::open("cuda").await?;
    /// let theirs = device.cuda_context().await?.new_stream()?;
    /// let weights = device.adopt(theirs.clone_htod(&[1.0f32, 2.0])?).await?;
    /// assert_eq!(device.stream().download(&weights)?.await?, [1.0, 2.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`import_cuda_stream`](Self::import_cuda_stream), for the slice's stream. The error
    /// [gives the slice back](AdoptError::into_slice), as it was.
    ///
    /// # Cancel safety
    /// Dropping the future drops the slice, as dropping an [`AdoptError`] does.
    pub fn adopt<T: Element>(
        &self,
        slice: CudaSlice<T>,
    ) -> impl Future<Output = Result<Buffer<T>, AdoptError<T>>> + Send + use<T> {
        let bytes = self.check_cuda(ACTION, |cuda| {
            cuda.check_stream(slice.stream())?;
            byte_len::<T>(slice.len())
        });
        let (device, slice) = (self.clone(), Arc::new(Adopted::new(slice)));
        async move {
            let adopted = async { device.buffer_of(&slice, bytes?).await }.await;
            adopted.map_err(|error| AdoptError { error, slice })
        }
    }

    async fn buffer_of<T: Element>(
        &self,
        slice: &Arc<Adopted<T>>,
        len: usize,
    ) -> Result<Buffer<T>> {
        let theirs = slice.clone();
        let follow = move |queue: &Loan| theirs.with(|slice| queue.follow_slice(slice));
        let (stream, address) = self.follow(ACTION, follow).await?;
        // cudarc can wrap any address.
        let region =
            region_at::<T>(address, len).map_err(|error| self.core.failed(ACTION, error))?;
        let buffer = Buffer::new(Storage::adopted(self.core.clone(), slice.clone()), region);
        // To the queue, the application's pending work is the buffer's first writer.
        let written = [(buffer.raw.place(), Access::Overwrite)];
        stream.enqueue(ACTION, || Work::Marker, &written, Oneshot::unit())?;
        let (device, slice) = (self.core.clone(), slice.clone());
        let detach = move || CudaDevice::of(&*device.backend).map(|cuda| slice.detach(cuda));
        self.core.unless_lost(self.core.venue.call(detach)).await?;
        Ok(buffer)
    }
}

/// Why [`Device::adopt`] refused a slice, with the slice. It converts to an [`Error`].
///
/// If this error is dropped, a worker drops the slice soon after. That uses the slice's stream, so
/// take the slice back if that stream may capture. A slice of the per-thread stream is dropped at
/// once instead, since a worker's per-thread stream is a different stream.
pub struct AdoptError<T: 'static> {
    error: Error,
    slice: Arc<Adopted<T>>,
}

impl<T> AdoptError<T> {
    /// The reason.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The slice, as it was given.
    pub fn into_slice(self) -> CudaSlice<T> {
        self.slice.give_back()
    }
}

impl<T> From<AdoptError<T>> for Error {
    fn from(refusal: AdoptError<T>) -> Self {
        refusal.error
    }
}

impl<T> fmt::Display for AdoptError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for AdoptError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for AdoptError<T> {}
