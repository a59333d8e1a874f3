//! A closure that queues work on a stream's native stream.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction;
use cudarc::driver::{CudaStream, DriverError};

use super::view::{BufferView, BufferViewMut};
use crate::api::memory::buffer::{Buffer, Element};
use crate::api::module::arg::{Arg, LaunchArgs, Value};
use crate::api::module::bind::{Accesses, check_reach};
use crate::api::module::kernel::Kernel;
use crate::api::stream::Stream;
use crate::api::stream::completion::Completion;
use crate::backend::cuda::{CudaDevice, LentStream, Loan, describe_error, raw_function};
use crate::runtime::ops::{Kept, Native, Work};
use crate::runtime::{DeviceCore, Oneshot, Storage};
use crate::types::error::{Error, Result};
use crate::types::region::{Access, Region};

pub(super) const ACTION: &str = "CUDA closure";

pub(super) type AnyError = Box<dyn StdError + Send + Sync>;

impl Stream {
    /// Queues `closure`, which gets the native stream and queues work of its own there, such as
    /// cuBLAS or cuDNN calls. The future gives its value once that work is done.
    ///
    /// `buffers` is a tuple, or a `Vec<`[`Arg`]`>`, of all that the work touches. As in a launch, a
    /// buffer counts as read and written unless it is given [`as_read`](Buffer::as_read) or
    /// [`as_write`](Buffer::as_write). The work is ordered against all other work on those buffers,
    /// and keeps them alive.
    ///
    /// The closure runs on a worker, with the primary context current, as soon as the stream's
    /// earlier work has been submitted to the GPU. That work need not have finished. The closure
    /// should only queue its work and return. It must not wait for other work of this library, and
    /// awaiting its own stream gives an error. The closure's captures are dropped as it returns or
    /// unwinds, before its work has run. Give whatever else the work uses to [`CudaScope::keep`].
    ///
    /// If the closure panics or returns `Err`, the stream fails and the buffers that the closure
    /// should have written are poisoned. Work that it had queued by then still runs, and keeps its
    /// buffers until it ends, which may be after the future has given the error. An [`Error`] keeps
    /// its kind. Any other error gets the kind [`Callback`](crate::ErrorKind::Callback), except the
    /// driver's out-of-memory error. If the device faults, the closure's value is leaked.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Device::open("cuda").await?;
    /// let (x, y) = (device.alloc_from([1, 2, 3]).await?, device.alloc::<i32>(3).await?);
    /// let (stream, to) = (device.stream(), y.clone());
    /// // SAFETY: the copy is on the lent stream, reads `x`, and writes all of `y`.
    /// unsafe {
    ///     stream.then_do_cuda((x.as_read(), y.as_write()), move |cuda| {
    ///         Ok(cuda.stream().memcpy_dtod(&cuda.view(&x)?, &mut cuda.view_mut(&to)?)?)
    ///     })?
    /// };
    /// assert_eq!(stream.download(&y)?.await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// - The work keeps the promises of [`launch`](Self::launch) about `buffers`, and touches no
    ///   other buffer.
    /// - Memory that is not a buffer stays valid until the work has ended. Only these show that it has:
    ///   - the drop of a value that was given to [`CudaScope::keep`], or that the closure returned;
    ///   - `Ok` from this future, or from that of later work on this stream;
    ///   - any answer from a later [`synchronize`](Self::synchronize) that is awaited outside this
    ///     stream's closures and callbacks, if the device is then not [lost](crate::Device::is_lost).
    ///
    ///   An `Err` from an operation's future does not, and nor does [`Stream::keep`].
    /// - When the closure returns or unwinds, all its work on `buffers` is on the lent stream, or
    ///   has finished, or that stream has been made to wait for it.
    /// - By then the lent stream is not part of a capture that began on another stream, as it is
    ///   after a wait for an event of that capture. Nothing can tell when the work on such a stream
    ///   ends, so the device is lost.
    /// - The native stream is not destroyed. A clone of it may be kept, as a cuBLAS handle does, but
    ///   outside a closure that was lent it, nothing captures it or queues work on a buffer there.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the device is a CUDA one, and as for
    /// [any operation](Self#errors).
    ///
    /// # Cancel safety
    /// Dropping the future discards the value; the closure still runs.
    #[doc(alias = "cuStream", alias = "platform_specific_handle")]
    pub unsafe fn then_do_cuda<T, F>(
        &self,
        buffers: impl LaunchArgs,
        closure: F,
    ) -> Result<Completion<T>>
    where
        T: Send + 'static,
        F: FnOnce(&CudaScope) -> Result<T, Box<dyn StdError + Send + Sync>> + Send + 'static,
    {
        buffers.with_args(|buffers| {
            let accesses =
                accesses(self.0.device(), buffers).map_err(|error| self.refuse(ACTION, error))?;
            let declared = declared(&accesses);
            let (oneshot, device) = (Oneshot::empty(), self.0.device().clone());
            let native = Native::new(self.0.address(), &oneshot, move |queue, kept| {
                CudaScope::lend((device, declared, kept.clone()), queue, closure)
            });
            self.enqueue(ACTION, || Work::Native(native), &accesses, oneshot)
        })
    }
}

/// The buffers that a closure may view.
pub(super) type Declared = Vec<(Arc<Storage>, Region, Access)>;

pub(super) fn declared(accesses: &Accesses<'_>) -> Declared {
    let owned = accesses
        .iter()
        .map(|(place, access)| (place.storage.clone(), place.region, *access));
    owned.collect()
}

pub(super) fn accesses<'a>(device: &DeviceCore, buffers: &'a [Arg]) -> Result<Accesses<'a>> {
    CudaDevice::of(&*device.backend)?;
    let mut accesses = Accesses::new();
    for (number, arg) in (1..).zip(buffers) {
        let given = match &arg.value {
            Value::Buffer(buffer, stated) => Some((buffer, stated.unwrap_or(Access::ReadWrite))),
            Value::Bytes(_) if arg.declared.is_empty() => {
                return Err(Error::invalid(format!(
                    "argument {number} is {arg:?}, but only buffers are declared; capture other values"
                )));
            }
            Value::Bytes(_) | Value::Null => None,
        };
        let declared = arg
            .declared
            .iter()
            .map(|(buffer, access)| (buffer, *access));
        for (buffer, access) in declared.chain(given) {
            check_reach(device, buffer, number)?;
            accesses.push((buffer.place().of_argument(number), access));
        }
    }
    Ok(accesses)
}

fn into_error(error: AnyError) -> Error {
    if let Some(ours) = error.downcast_ref::<Error>() {
        return ours.clone();
    }
    match error.downcast_ref::<DriverError>() {
        Some(drivers) => describe_error(*drivers),
        None => Error::other(error),
    }
}

/// What the closure of [`Stream::then_do_cuda`] gets: the native stream, and its declared buffers
/// in the form that cudarc takes.
pub struct CudaScope {
    device: Arc<DeviceCore>,
    lent: LentStream,
    declared: Declared,
    kept: Kept,
}

impl CudaScope {
    /// Calls `closure` with the stream that `queue` lends.
    pub(super) fn lend<T: Send + 'static>(
        (device, declared, kept): (Arc<DeviceCore>, Declared, Kept),
        queue: &dyn Any,
        closure: impl FnOnce(&Self) -> Result<T, AnyError>,
    ) -> Result<T> {
        let scope = Loan::of(queue).stream().map(|lent| Self {
            device: device.clone(),
            lent,
            declared,
            kept,
        });
        let outcome = scope.and_then(|scope| scope.run(closure));
        outcome.map_err(|error| error.during(format!("{ACTION} on {device}")))
    }

    fn run<T: Send + 'static>(
        self,
        closure: impl FnOnce(&Self) -> Result<T, AnyError>,
    ) -> Result<T> {
        let value = closure(&self).map_err(into_error)?;
        match self.lent.check() {
            Ok(()) => Ok(value),
            Err(error) => {
                // The work is queued all the same, and may use the value.
                self.keep(value);
                Err(error)
            }
        }
    }

    /// The native stream. It is the same in every closure of a
    /// [dedicated stream](crate::Device::dedicated_stream), and may differ each time on any other.
    pub fn stream(&self) -> &Arc<CudaStream> {
        self.lent.stream()
    }

    /// Keeps `value` until the closure's work has ended, even if the closure fails or panics. A
    /// worker then drops it. If the device faults first, it is leaked. A graph's closure keeps it for as
    /// long as the graph and its replays last.
    ///
    /// Call it before queueing the work that uses the value, so that no `?` comes between them.
    ///
    /// Do not keep, or return, a `CudaSlice` that was allocated on [the lent stream](Self::stream):
    /// cudarc would free it there later, when another closure may have that stream. Drop it within the
    /// closure, where the free is ordered behind its work, or allocate it on a stream of your own.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("cuda").await?.stream();
    /// let workspace = std::sync::Arc::new(vec![0u8; 1024]);
    /// // SAFETY: it touches no buffer, and the workspace is kept.
    /// unsafe {
    ///     stream.then_do_cuda((), move |cuda| {
    ///         cuda.keep(workspace.clone());
    ///         // Queue work that reads `workspace`.
    ///         Ok(())
    ///     })?
    /// };
    /// # Ok(()) }
    /// ```
    pub fn keep(&self, value: impl Send + 'static) {
        self.kept.push(value);
    }

    /// Returns the driver's handle of `kernel`, for a launch with attributes that
    /// [`LaunchDims`](crate::LaunchDims) lacks. The module stays loaded until the closure's work has ended.
    ///
    /// Such a launch is ordered against a [variable](crate::Module::symbol) of the module only if that
    /// is among the declared buffers. It must opt in by itself to more than 48 KiB of shared memory, and
    /// must not lower that setting. What it prints is not flushed.
    ///
    /// ```no_run
    /// use stream_executor::cudarc::driver::result::launch_kernel;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("cuda").await?;
    /// let spec = stream_executor::ModuleSpec::cuda("__global__ void nothing() {}");
    /// let kernel = device.load(spec).await?.kernel("nothing").await?;
    /// // SAFETY: the kernel is on the lent stream, takes no arguments and touches no memory.
    /// unsafe {
    ///     device.stream().then_do_cuda((), move |cuda| {
    ///         let (function, stream) = (cuda.function(&kernel)?, cuda.stream().cu_stream());
    ///         Ok(launch_kernel(function, (1, 1, 1), (32, 1, 1), 0, stream, &mut [])?)
    ///     })?
    /// };
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `kernel` is another device's.
    #[doc(alias = "CUfunction")]
    pub fn function(&self, kernel: &Kernel) -> Result<CUfunction> {
        kernel.check_on(&self.device)?;
        self.keep(kernel.function.clone());
        Ok(raw_function(&*kernel.function))
    }

    /// `buffer`, for cudarc to read.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless it is a declared buffer, or a
    /// slice or cast of one.
    pub fn view<T: Element>(&self, buffer: &Buffer<T>) -> Result<BufferView<'_, T>> {
        self.find(buffer, |_| true, "")
    }

    /// `buffer`, for cudarc to write.
    ///
    /// # Errors
    /// As for [`view`](Self::view), and if it is declared only `as_read`.
    pub fn view_mut<T: Element>(&self, buffer: &Buffer<T>) -> Result<BufferViewMut<'_, T>> {
        self.find(buffer, |access| access != Access::Read, " as written")
            .map(BufferViewMut::new)
    }

    fn find<T: Element>(
        &self,
        buffer: &Buffer<T>,
        allows: fn(Access) -> bool,
        how: &str,
    ) -> Result<BufferView<'_, T>> {
        let place = buffer.raw.place();
        let wanted = place.region.range();
        let covers = |(storage, region, access): &(Arc<Storage>, Region, Access)| {
            let is_within = region.offset <= wanted.start && wanted.end <= region.range().end;
            Arc::ptr_eq(storage, place.storage) && is_within && allows(*access)
        };
        if !self.declared.iter().any(covers) {
            let message = format!("{buffer:?} is not within a buffer that is declared{how}");
            return Err(Error::invalid(message));
        }
        let address = place.region.address();
        Ok(BufferView::new(&self.lent, address, buffer.len()))
    }
}

impl fmt::Debug for CudaScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaScope").finish_non_exhaustive()
    }
}
