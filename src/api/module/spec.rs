//! What to load.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cuda_c::source::CudaSource;

use super::rust_kernel::RustKernel;
use crate::types::form::{Form, OpenClSource};

/// A module in one or more forms, of which a device loads the best that it can run.
///
/// | Platform | Forms, best first |
/// |---|---|
/// | CUDA | cubin, fatbin, CUDA C, PTX |
/// | OpenCL | an OpenCL binary, OpenCL C |
/// | OpenCL+Altera | an OpenCL binary |
/// | Host, Mock | for each name, a Rust kernel; then CUDA C, PTX, the PTX in a fatbin |
///
/// A form is passed over if the GPU, the driver or a missing compiler rules it out. CUDA C that does
/// not compile is always an error.
///
/// ```
/// use stream_executor::{Device, LaunchShape, ModuleSpec};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// // A GPU runs the CUDA C, and Host runs the closure.
/// let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
/// let spec = ModuleSpec::cuda(source).with(ModuleSpec::rust(
///     "twice",
///     |_: LaunchShape, x: &mut [i32]| x.iter_mut().for_each(|x| *x *= 2),
/// ));
/// let device = Device::open("auto").await?;
/// let twice = device.load(spec).await?.kernel("twice").await?;
///
/// let (stream, x) = (device.stream(), device.alloc_from([1, 2, 3]).await?);
/// // SAFETY: each of the 3 threads touches its own element of `x`.
/// unsafe { stream.launch(&twice, (1, 3), (&x,))? };
/// assert_eq!(stream.download(&x)?.await?, [2, 4, 6]);
/// # Ok(()) }
/// ```
///
/// # Options for CUDA C
/// An option applies to the CUDA C that the spec holds so far, and is checked when the spec is
/// loaded. It means the same on every platform unless its docs say otherwise.
/// [`named`](Self::named) and [`define`](Self::define) also apply to OpenCL C. [The
/// manual](crate::manual::kernels) lists what CUDA C may use.
///
/// ```
/// use stream_executor::{Device, ModuleSpec};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let source = r#"
///     #include "scale.h"
///     template <class T> __global__ void scale(T* x) { x[threadIdx.x] = scaled(x[threadIdx.x]); }"#;
/// let spec = ModuleSpec::cuda(source)
///     .header("scale.h", "template <class T> __device__ T scaled(T x) { return FACTOR * x; }")
///     .define("FACTOR", 3)
///     .instantiate("scale<float>");
/// let kernel = Device::open("host").await?.load(spec).await?.kernel("scale<float>").await?;
/// assert_eq!(kernel.name(), "scale<float>");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "MultiKernelLoaderSpec", alias = "MultiModuleLoaderSpec")]
pub struct ModuleSpec {
    forms: Vec<Form>,
}

impl ModuleSpec {
    /// CUDA C source. NVRTC compiles it for a GPU, and the system's C++ compiler (`CXX`, else `c++`)
    /// for the CPU, where [`CpuEngine`](crate::CpuEngine) can choose NVRTC too.
    pub fn cuda(source: impl AsRef<str>) -> Self {
        Self::of(Form::Cuda(CudaSource::inline(source.as_ref())))
    }

    /// CUDA C in a file, which is read when a device loads it.
    ///
    /// It may be in UTF-8, UTF-16 or Latin-1, with any line endings. A quoted `#include` looks beside
    /// it first.
    pub fn cuda_file(path: impl Into<PathBuf>) -> Self {
        Self::of(Form::Cuda(CudaSource::file(path.into())))
    }

    /// PTX, which the CUDA driver compiles with no toolkit. On the CPU, [the PTX
    /// engine](crate::manual::ptx) runs it.
    #[doc(alias = "AddCudaPtxInMemory")]
    pub fn ptx(text: impl AsRef<str>) -> Self {
        Self::of(Form::Ptx(text.as_ref().into()))
    }

    /// Machine code for one GPU architecture.
    ///
    /// Drivers before CUDA 12.4 cannot list such an image, so there a kernel is found only by its
    /// symbol, and the arguments of an `extern "C"` kernel are not checked.
    ///
    /// # Safety
    /// `image` is a whole, well-formed cubin. The driver trusts the sizes and offsets within it.
    #[doc(alias = "AddCudaCubinInMemory")]
    pub unsafe fn cubin(image: impl Into<Vec<u8>>) -> Self {
        Self::of(Form::Cubin(Arc::new(image.into())))
    }

    /// Code for several GPU architectures. What is said of a [`cubin`](Self::cubin) holds here too.
    /// The CPU runs the PTX within it, if it has any.
    ///
    /// # Safety
    /// `image` is a whole, well-formed fatbin. The driver trusts the sizes and offsets within it.
    pub unsafe fn fatbin(image: impl Into<Vec<u8>>) -> Self {
        Self::of(Form::Fatbin(Arc::new(image.into())))
    }

    /// A kernel for the CPU, which needs no compiler.
    ///
    /// The closure is called once for each launch, on a worker thread, and does the work of the
    /// whole grid. A buffer arrives as a slice of its own length, and [`Null`](crate::Null) as an
    /// empty one. A launch is refused if a `&mut` slice would overlap another. A panic is a device
    /// fault, as a trap is on a GPU.
    ///
    /// If the spec also has CUDA C or PTX with a kernel of that name, launches are checked and ordered
    /// by that kernel's signature and limits. Looking up a closure whose parameters differ from them
    /// is an error.
    ///
    /// ```
    /// use stream_executor::{Device, LaunchShape, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let spec = ModuleSpec::rust("sum", |_: LaunchShape, x: &[u32], sum: &mut [u32]| {
    ///     sum[0] = x.iter().sum();
    /// });
    /// let device = Device::open("host").await?;
    /// let kernel = device.load(spec).await?.kernel("sum").await?;
    /// let (x, sum) = (device.alloc_from([1u32, 2, 3]).await?, device.alloc::<u32>(1).await?);
    ///
    /// let stream = device.stream();
    /// // SAFETY: the kernel is safe Rust.
    /// unsafe { stream.launch(&kernel, (1, 1), (&x, &sum))? };
    /// assert_eq!(stream.download(&sum)?.await?, [6]);
    /// # Ok(()) }
    /// ```
    pub fn rust<Params>(name: impl Into<String>, kernel: impl RustKernel<Params>) -> Self {
        Self::of(Form::Rust(Arc::new(kernel.into_form(name.into()).0)))
    }

    /// Sets the file name that the compiler's messages give for the CUDA C or OpenCL C source.
    pub fn named(self, file_name: impl Into<String>) -> Self {
        let name = file_name.into();
        self.each_source(|source| source.name.clone_from(&name))
            .each_opencl(|source| source.name.clone_from(&name))
    }

    /// Compiles an instance of a template kernel, such as `sgemm<32>`. That is then the kernel's name.
    #[doc(alias = "nvrtcAddNameExpression")]
    pub fn instantiate(self, instance: impl AsRef<str>) -> Self {
        self.each_source(|source| source.instances.push(instance.as_ref().trim().into()))
    }

    /// Defines a macro, as `-Dname=value` does. The name may have parameters: `SQUARE(x)`.
    pub fn define(self, name: impl Into<String>, value: impl Display) -> Self {
        let define = (name.into(), value.to_string());
        let add = |defines: &mut Vec<(String, String)>| {
            defines.retain(|(name, _)| *name != define.0);
            defines.push(define.clone());
        };
        self.each_source(|source| add(&mut source.defines))
            .each_opencl(|source| add(&mut source.defines))
    }

    /// Adds a folder to search for headers, after those added before.
    pub fn include_dir(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.each_source(|source| source.include_dirs.push(folder.clone()))
    }

    /// Supplies the text that `#include "name"` finds, ahead of any include folder.
    pub fn header(self, name: impl Into<String>, text: impl AsRef<str>) -> Self {
        let header = (name.into(), Arc::from(text.as_ref()));
        self.each_source(|source| source.headers.push(header.clone()))
    }

    /// Lets floating-point results be less exact, for speed, as `--use_fast_math` does.
    ///
    /// On the CPU it only lets multiplications and additions fuse.
    pub fn fast_math(self) -> Self {
        self.each_source(|source| source.fast_math = true)
    }

    /// Compiles as C++20 instead of C++17.
    ///
    /// ```
    /// # use stream_executor::{Device, ModuleSpec};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let source = "template <class T> concept Small = sizeof(T) <= 4; static_assert(Small<int>);";
    /// let spec = ModuleSpec::cuda(source).cpp20();
    /// Device::open("host").await?.load(spec).await?;
    /// # Ok(()) }
    /// ```
    pub fn cpp20(self) -> Self {
        self.each_source(|source| source.cpp20 = true)
    }

    /// Allows `__int128` on a GPU. The CPU has it anyway.
    ///
    /// ```
    /// # use stream_executor::{Device, ModuleSpec};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let source = "__global__ void square(__int128* x) { *x *= *x; }";
    /// let spec = ModuleSpec::cuda(source).int128();
    /// Device::open("host").await?.load(spec).await?;
    /// # Ok(()) }
    /// ```
    pub fn int128(self) -> Self {
        self.each_source(|source| source.gpu.int128 = true)
    }

    /// Compiles for a GPU architecture, such as `sm_90a`, instead of the device's own.
    ///
    /// `wgmma` and `setmaxnreg` need `sm_90a`. A GPU that cannot run the architecture passes on to the
    /// spec's next form. The CPU prefers a source that names none. Its C++ compiler ignores the name.
    ///
    /// ```
    /// # use stream_executor::{Device, ModuleSpec};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let portable = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// # let hopper = portable;
    /// let spec = ModuleSpec::cuda(hopper).architecture("sm_90a").with(ModuleSpec::cuda(portable));
    /// Device::open("host").await?.load(spec).await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "gpu-architecture")]
    pub fn architecture(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.each_source(|source| source.gpu.architecture = Some(name.clone()))
    }

    /// Keeps source lines in a GPU's code, for Nsight Compute and compute-sanitizer.
    ///
    /// ```
    /// # use stream_executor::{Device, ModuleSpec};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// let spec = ModuleSpec::cuda(source).line_info();
    /// Device::open("host").await?.load(spec).await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "lineinfo")]
    pub fn line_info(self) -> Self {
        self.each_source(|source| source.gpu.line_info = true)
    }

    /// Limits each thread on a GPU to `count` registers, from 1 to 255. The compiler raises a count
    /// that is below its own minimum, and a kernel's `__launch_bounds__` takes precedence.
    ///
    /// ```
    /// # use stream_executor::{Device, ModuleSpec};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// let spec = ModuleSpec::cuda(source).max_registers(64);
    /// Device::open("host").await?.load(spec).await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "maxrregcount")]
    pub fn max_registers(self, count: u32) -> Self {
        self.each_source(|source| source.gpu.max_registers = Some(count))
    }

    /// Passes one more option to NVRTC, with any value after an `=`. The CPU checks only its form.
    ///
    /// Where a method such as [`max_registers`](Self::max_registers) or [`cpp20`](Self::cpp20) sets
    /// the same option, this one wins. Each call adds an option and replaces no earlier one. With an
    /// option that names files, such as `-I`, the module is not cached.
    ///
    /// A load fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if NVRTC refuses the
    /// option, or if the option names an architecture: give that to
    /// [`architecture`](Self::architecture).
    ///
    /// ```
    /// # use stream_executor::{Device, ModuleSpec};
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// let spec = ModuleSpec::cuda(source).nvrtc_option("--fmad=false");
    /// Device::open("host").await?.load(spec).await?;
    /// # Ok(()) }
    /// ```
    pub fn nvrtc_option(self, option: impl Into<String>) -> Self {
        let option = option.into();
        self.each_source(|source| source.gpu.others.push(option.clone()))
    }

    /// Fails a compile that takes longer than `limit`, instead of two minutes, with
    /// [`Compile`](crate::ErrorKind::Compile).
    ///
    /// The compiler is then stopped. NVRTC stops at the end of its current step. Before 12.8 NVRTC
    /// cannot be stopped, and finishes on a thread of its own.
    pub fn compile_timeout(self, limit: Duration) -> Self {
        self.each_source(|source| source.time_limit = limit)
    }

    /// Adds the forms of `other`: more Rust kernels, or the same kernels in another form. Of two
    /// forms of one kind, the first is preferred.
    pub fn with(mut self, other: Self) -> Self {
        self.forms.extend(other.forms);
        self
    }

    pub(crate) fn of(form: Form) -> Self {
        Self { forms: vec![form] }
    }

    fn each_source(mut self, mut change: impl FnMut(&mut CudaSource)) -> Self {
        for form in &mut self.forms {
            if let Form::Cuda(source) = form {
                change(source);
            }
        }
        self
    }

    fn each_opencl(mut self, mut change: impl FnMut(&mut OpenClSource)) -> Self {
        for form in &mut self.forms {
            if let Form::OpenCl(source) = form {
                change(source);
            }
        }
        self
    }

    pub(crate) fn forms(&self) -> &[Form] {
        &self.forms
    }

    pub(crate) fn into_forms(self) -> Vec<Form> {
        self.forms
    }
}
