//! CUDA C source, with everything that shapes how it compiles.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Far more than a kernel file needs, and little enough that a runaway compile gets noticed.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Nothing here is checked or read from disk until a device compiles it.
#[derive(Clone, Debug)]
pub(crate) struct CudaSource {
    /// The file name that diagnostics show.
    pub(crate) name: String,
    pub(crate) text: Text,
    /// Template kernels to instantiate, as C++ spells them: `sgemm<32>`.
    pub(crate) instances: Vec<String>,
    /// Macros, as name and value.
    pub(crate) defines: Vec<(String, String)>,
    pub(crate) include_dirs: Vec<PathBuf>,
    /// In-memory headers, as name and text.
    pub(crate) headers: Vec<(String, Arc<str>)>,
    pub(crate) fast_math: bool,
    pub(crate) cpp20: bool,
    pub(crate) gpu: GpuOptions,
    pub(crate) time_limit: Duration,
}

/// The options that only NVRTC takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct GpuOptions {
    /// In place of the device's own, such as `sm_90a`.
    pub(crate) architecture: Option<String>,
    pub(crate) int128: bool,
    pub(crate) line_info: bool,
    pub(crate) max_registers: Option<u32>,
    /// Further options, as NVRTC spells them.
    pub(crate) others: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Text {
    Inline(Arc<str>),
    File(PathBuf),
}

impl CudaSource {
    pub(crate) fn inline(text: impl Into<Arc<str>>) -> Self {
        Self::new("kernel.cu".into(), Text::Inline(text.into()))
    }

    pub(crate) fn file(path: PathBuf) -> Self {
        Self::new(path.display().to_string(), Text::File(path))
    }

    fn new(name: String, text: Text) -> Self {
        Self {
            name,
            text,
            instances: Vec::new(),
            defines: Vec::new(),
            include_dirs: Vec::new(),
            headers: Vec::new(),
            fast_math: false,
            cpp20: false,
            gpu: GpuOptions::default(),
            time_limit: DEFAULT_TIME_LIMIT,
        }
    }
}
