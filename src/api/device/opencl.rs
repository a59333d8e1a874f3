//! The forms of a module that OpenCL devices run.

use std::sync::Arc;

use crate::api::module::Module;
use crate::api::module::spec::ModuleSpec;
use crate::types::error::Result;
use crate::types::form::{Form, OpenClSource};

impl ModuleSpec {
    /// OpenCL C source, which the device's driver compiles.
    ///
    /// A launch is the same as for CUDA C: a block is a work-group, and the global size is the grid
    /// times the block. A `__local` pointer parameter takes no argument; each gets the launch's
    /// [`shared_bytes`](crate::LaunchDims::shared_bytes). So one spec can hold both languages:
    ///
    /// ```
    /// use stream_executor::{Device, LaunchDims, ModuleSpec};
    ///
    /// const CUDA: &str = "__global__ void reverse(int* x) {
    ///     extern __shared__ int copy[];
    ///     copy[threadIdx.x] = x[threadIdx.x];
    ///     __syncthreads();
    ///     x[threadIdx.x] = copy[blockDim.x - 1 - threadIdx.x];
    /// }";
    /// const OPENCL: &str = "__kernel void reverse(__global int* x, __local int* copy) {
    ///     size_t i = get_local_id(0);
    ///     copy[i] = x[i];
    ///     barrier(CLK_LOCAL_MEM_FENCE);
    ///     x[i] = copy[get_local_size(0) - 1 - i];
    /// }";
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = match Device::open("opencl").await {
    ///     Ok(device) => device,
    ///     Err(_) => Device::open("auto").await?,
    /// };
    /// let spec = ModuleSpec::cuda(CUDA).with(ModuleSpec::opencl(OPENCL));
    /// let reverse = device.load(spec).await?.kernel("reverse").await?;
    /// let x = device.alloc_from([1, 2, 3]).await?;
    ///
    /// let stream = device.stream();
    /// // SAFETY: each of the 3 threads has an element of `x` and 4 bytes of shared memory.
    /// unsafe { stream.launch(&reverse, LaunchDims::new(1, 3).shared_bytes(12), (&x,))? };
    /// assert_eq!(stream.download(&x)?.await?, [3, 2, 1]);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "AddOpenCLTextInMemory")]
    pub fn opencl(source: impl AsRef<str>) -> Self {
        Self::of(Form::OpenCl(OpenClSource {
            name: "kernel.cl".to_owned(),
            text: source.as_ref().into(),
            defines: Vec::new(),
        }))
    }

    /// An OpenCL program binary: from [`Module::binary`], or from an offline compiler such as an
    /// FPGA's. A device whose driver refuses it goes on to the next form.
    ///
    /// A binary need not name the types of its kernels' parameters. A launch then checks only the
    /// number of arguments and which of them are buffers, and every buffer counts as written.
    ///
    /// # Safety
    /// `binary` is whole and well formed, and any code that it runs as it loads has no undefined
    /// behaviour. The driver trusts its contents, and a CPU's driver loads it into this process.
    #[doc(alias = "AddOpenCLBinaryOnDisk")]
    pub unsafe fn opencl_binary(binary: impl Into<Vec<u8>>) -> Self {
        Self::of(Form::OpenClBinary(Arc::new(binary.into())))
    }
}

impl Module {
    /// The program binary of an OpenCL module, for [`ModuleSpec::opencl_binary`]. It suits the same
    /// model of device with the same driver.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on other platforms.
    pub async fn binary(&self) -> Result<Vec<u8>> {
        let program = self.program.clone();
        self.device
            .call("reading a module's binary", move |_| program.binary())
            .await
    }
}
