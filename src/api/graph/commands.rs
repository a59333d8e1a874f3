//! Code that is written once, for streams and for graphs.

use super::builder::GraphBuilder;
#[cfg(feature = "cuda")]
use crate::api::interop::CudaScope;
use crate::api::memory::buffer::{Buffer, Element};
use crate::api::module::arg::LaunchArgs;
use crate::api::module::kernel::Kernel;
use crate::api::stream::Stream;
use crate::types::dims::LaunchDims;
use crate::types::error::Result;
use crate::types::rect::Rect;

/// What takes launches, copies, fills and CUDA closures in order: a [`Stream`], which queues them, or a
/// [`GraphBuilder`], which records them.
///
/// Each call makes the checks of the call that it stands for, and gives its errors. There are no
/// futures, so on a stream await a later operation, or [`synchronize`](Stream::synchronize).
///
/// ```
/// use stream_executor::{Buffer, Commands, Device, Kernel, LaunchShape, ModuleSpec, Result};
///
/// fn forward(to: &mut impl Commands, add: &Kernel, x: &Buffer<u32>, y: &Buffer<u32>) -> Result<()> {
///     to.add_fill(y, 1)?;
///     // SAFETY: the kernel is safe Rust.
///     unsafe { to.add_launch(add, (1, 1), (x, y))? };
///     to.add_copy(y, x)
/// }
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let device = Device::open("host").await?;
/// let spec = ModuleSpec::rust("add", |_: LaunchShape, x: &[u32], y: &mut [u32]| y[0] += x[0]);
/// let add = device.load(spec).await?.kernel("add").await?;
/// let (x, y) = (device.alloc_from([10]).await?, device.alloc(1).await?);
///
/// let (mut stream, mut builder) = (device.stream(), device.graph());
/// forward(&mut stream, &add, &x, &y)?;
/// forward(&mut builder, &add, &x, &y)?;
/// stream.replay(&builder.build().await?)?;
/// assert_eq!(stream.download(&x)?.await?, [12]);
/// # Ok(()) }
/// ```
pub trait Commands: sealed::Sealed {
    /// Adds a run of `kernel`.
    ///
    /// # Safety
    /// As for [`Stream::launch`]. Where `self` may be a builder, also as for [`GraphBuilder::launch`].
    unsafe fn add_launch(
        &mut self,
        kernel: &Kernel,
        dims: impl Into<LaunchDims>,
        args: impl LaunchArgs,
    ) -> Result<()>;

    /// Adds a copy, as [`Stream::copy_to`] or [`GraphBuilder::copy_to`] does.
    fn add_copy<T: Element>(&mut self, src: &Buffer<T>, dst: &Buffer<T>) -> Result<()>;

    /// Adds a 2-D copy, as [`Stream::copy_2d`] or [`GraphBuilder::copy_2d`] does.
    fn add_copy_2d<T: Element>(
        &mut self,
        src: &Buffer<T>,
        from: Rect,
        dst: &Buffer<T>,
        to: Rect,
    ) -> Result<()>;

    /// Adds a closure that queues CUDA work of its own, such as a cuBLAS call.
    ///
    /// # Safety
    /// As for [`Stream::then_do_cuda`]. Where `self` may be a builder, also as for
    /// [`GraphBuilder::then_do_cuda`], which has an example.
    #[cfg(feature = "cuda")]
    unsafe fn add_cuda<F>(&mut self, buffers: impl LaunchArgs, closure: F) -> Result<()>
    where
        F: FnMut(&CudaScope) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
            + Send
            + 'static;

    /// Adds a fill, as [`Stream::fill`] or [`GraphBuilder::fill`] does.
    fn add_fill<T: Element>(&mut self, dst: &Buffer<T>, value: T) -> Result<()>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! commands {
    ($($target:ty),*) => {$(
        impl sealed::Sealed for $target {}

        impl Commands for $target {
            unsafe fn add_launch(
                &mut self,
                kernel: &Kernel,
                dims: impl Into<LaunchDims>,
                args: impl LaunchArgs,
            ) -> Result<()> {
                // SAFETY: the caller's promise.
                unsafe { self.launch(kernel, dims, args) }.map(drop)
            }

            fn add_copy<T: Element>(&mut self, src: &Buffer<T>, dst: &Buffer<T>) -> Result<()> {
                self.copy_to(src, dst).map(drop)
            }

            fn add_copy_2d<T: Element>(
                &mut self,
                src: &Buffer<T>,
                from: Rect,
                dst: &Buffer<T>,
                to: Rect,
            ) -> Result<()> {
                self.copy_2d(src, from, dst, to).map(drop)
            }

            #[cfg(feature = "cuda")]
            unsafe fn add_cuda<F>(&mut self, buffers: impl LaunchArgs, closure: F) -> Result<()>
            where
                F: FnMut(&CudaScope) -> Result<(), Box<dyn std::error::Error + Send + Sync>>
                    + Send
                    + 'static,
            {
                // SAFETY: the caller's promise.
                unsafe { self.then_do_cuda(buffers, closure) }.map(drop)
            }

            fn add_fill<T: Element>(&mut self, dst: &Buffer<T>, value: T) -> Result<()> {
                self.fill(dst, value).map(drop)
            }
        }
    )*};
}

commands!(Stream, &Stream, GraphBuilder);
