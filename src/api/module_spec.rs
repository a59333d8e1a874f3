//! What to load.

use std::sync::Arc;

use super::rust_kernel::RustKernel;
use crate::types::form::Form;
use crate::types::source::CudaSource;

/// A module in one or more forms, of which a device loads the best that it can run.
///
/// | Platform | Forms, best first |
/// |---|---|
/// | CUDA | cubin, fatbin, CUDA C, PTX |
/// | Host | for each name, a Rust kernel, then CUDA C |
///
/// A form is passed over if the GPU, the driver or a missing compiler rules it out. CUDA C that does
/// not compile is always an error.
///
/// ```
/// use stream_executor::{LaunchShape, ModuleSpec};
///
/// let source = "__global__ void negate(int* x) { x[threadIdx.x] = -x[threadIdx.x]; }";
/// let spec = ModuleSpec::cuda(source).named("negate.cu").with(ModuleSpec::rust(
///     "negate",
///     |_: LaunchShape, x: &mut [i32]| x.iter_mut().for_each(|x| *x = -*x),
/// ));
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "MultiKernelLoaderSpec", alias = "MultiModuleLoaderSpec")]
pub struct ModuleSpec {
    forms: Vec<Form>,
}

impl ModuleSpec {
    /// CUDA C source. NVRTC compiles it for a GPU, and the system's C++ compiler (`CXX`, else `c++`)
    /// for the CPU.
    pub fn cuda(source: impl AsRef<str>) -> Self {
        Self::of(Form::Cuda(CudaSource::inline(source.as_ref())))
    }

    /// PTX, which the CUDA driver compiles with no toolkit.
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
    pub fn rust<Params>(name: impl Into<String>, kernel: impl RustKernel<Params>) -> Self {
        Self::of(Form::Rust(Arc::new(kernel.into_form(name.into()).0)))
    }

    /// Sets the file name that the compiler's messages give for the CUDA C source.
    pub fn named(mut self, file_name: impl Into<String>) -> Self {
        let name = file_name.into();
        for form in &mut self.forms {
            if let Form::Cuda(source) = form {
                source.name.clone_from(&name);
            }
        }
        self
    }

    /// Adds the forms of `other`: more Rust kernels, or the same kernels in another form. Of two
    /// forms of one kind, the first is preferred.
    pub fn with(mut self, other: Self) -> Self {
        self.forms.extend(other.forms);
        self
    }

    fn of(form: Form) -> Self {
        Self { forms: vec![form] }
    }

    pub(super) fn forms(&self) -> &[Form] {
        &self.forms
    }
}
