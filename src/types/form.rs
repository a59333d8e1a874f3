//! The forms in which a module can be given.

use std::fmt;
use std::sync::Arc;

use cuda_c::source::CudaSource;

use super::args::ArgPack;
use super::dims::LaunchShape;
use super::error::{Error, ErrorKind};
use super::signature::KernelInfo;

#[derive(Clone)]
pub(crate) enum Form {
    Cubin(Arc<Vec<u8>>),
    Fatbin(Arc<Vec<u8>>),
    Cuda(CudaSource),
    OpenCl(OpenClSource),
    #[cfg_attr(
        not(feature = "opencl"),
        allow(dead_code, reason = "no device loads it")
    )]
    OpenClBinary(Arc<Vec<u8>>),
    Ptx(Arc<str>),
    Rust(Arc<RustForm>),
}

impl Form {
    fn name(&self) -> &'static str {
        match self {
            Self::Cubin(_) => "a cubin",
            Self::Fatbin(_) => "a fatbin",
            Self::Cuda(_) => "CUDA C",
            Self::OpenCl(_) => "OpenCL C",
            Self::OpenClBinary(_) => "an OpenCL binary",
            Self::Ptx(_) => "PTX",
            Self::Rust(_) => "Rust kernels",
        }
    }

    /// The error of a device that runs none of `forms`.
    pub(crate) fn none_runs(forms: &[Self], needs: &str) -> Error {
        let mut has: Vec<_> = forms.iter().map(Self::name).collect();
        has.sort_unstable();
        has.dedup();
        let message = format!(
            "the module has {}, but this device needs {needs}",
            has.join(" and ")
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

impl fmt::Debug for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// OpenCL C source.
#[derive(Clone)]
#[cfg_attr(
    not(feature = "opencl"),
    allow(dead_code, reason = "no device loads it")
)]
pub(crate) struct OpenClSource {
    /// The file name that diagnostics show.
    pub(crate) name: String,
    pub(crate) text: Arc<str>,
    /// Macros, as name and value.
    pub(crate) defines: Vec<(String, String)>,
}

/// A kernel written as a Rust closure.
pub(crate) struct RustForm {
    pub(crate) info: KernelInfo,
    /// For each parameter, the size of its elements if it is a slice.
    pub(crate) element_sizes: Vec<Option<usize>>,
    pub(crate) body: Box<dyn RustBody>,
}

pub(crate) trait RustBody: Send + Sync {
    /// # Safety
    /// `args` match the kernel's parameters. Each buffer is host memory, aligned for its slice and
    /// a whole number of elements long. Until the call returns nothing else writes those bytes,
    /// nor reads the bytes of a mutable slice.
    unsafe fn run(&self, shape: LaunchShape, args: &ArgPack);
}
