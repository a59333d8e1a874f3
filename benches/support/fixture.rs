//! The smallest launch that has an input and an output.

use stream_executor::{Buffer, Completion, Device, Kernel, ModuleSpec, Result, Stream};

/// A stream, and a one-thread kernel with two buffers of its own.
#[derive(Clone)]
pub(crate) struct AddOne {
    pub(crate) stream: Stream,
    kernel: Kernel,
    from: Buffer<u32>,
    to: Buffer<u32>,
}

impl AddOne {
    pub(crate) async fn kernel(device: &Device) -> Result<Kernel> {
        let cuda = ModuleSpec::cuda(include_str!("../kernels/add_one.cu")).named("add_one.cu");
        let opencl = ModuleSpec::opencl(include_str!("../kernels/add_one.cl"));
        device
            .load(cuda.with(opencl))
            .await?
            .kernel("add_one")
            .await
    }

    pub(crate) async fn new(stream: Stream, kernel: &Kernel) -> Result<Self> {
        let device = stream.device();
        Ok(Self {
            stream,
            kernel: kernel.clone(),
            from: device.alloc_from([41]).await?,
            to: device.alloc(1).await?,
        })
    }

    pub(crate) fn launch(&self) -> Result<Completion<()>> {
        let args = (&self.from, &self.to);
        // SAFETY: the kernel's one thread touches the one element of each buffer.
        unsafe { self.stream.launch(&self.kernel, (1, 1), args) }
    }

    /// Panics unless a launch has run.
    pub(crate) async fn check(&self) -> Result<()> {
        assert_eq!(self.stream.download(&self.to)?.await?, [42]);
        Ok(())
    }
}
