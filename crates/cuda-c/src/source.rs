//! CUDA C source, with everything that shapes how it compiles.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Far more than a kernel file needs, and little enough that a runaway compile gets noticed.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Nothing here is checked or read from disk until it is compiled.
#[derive(Clone, Debug)]
pub struct CudaSource {
    /// The file name that diagnostics show.
    pub name: String,
    /// The main file.
    pub text: Text,
    /// Template kernels to instantiate, as C++ spells them: `sgemm<32>`.
    pub instances: Vec<String>,
    /// Macros, as name and value.
    pub defines: Vec<(String, String)>,
    /// The folders in which headers are looked for.
    pub include_dirs: Vec<PathBuf>,
    /// In-memory headers, as name and text.
    pub headers: Vec<(String, Arc<str>)>,
    /// Whether arithmetic may trade precision for speed.
    pub fast_math: bool,
    /// Whether the language is C++20, and not C++17.
    pub cpp20: bool,
    /// The CPU checks these and otherwise ignores them.
    pub gpu: GpuOptions,
    /// How long a compile may take.
    pub time_limit: Duration,
}

/// The options that only NVRTC takes.
#[derive(Clone, Debug, Default)]
pub struct GpuOptions {
    /// In place of the device's own, such as `sm_90a`.
    pub architecture: Option<String>,
    /// Whether device code may use `__int128`.
    pub int128: bool,
    /// Whether the machine code keeps source lines.
    pub line_info: bool,
    /// The most registers that a thread may use.
    pub max_registers: Option<u32>,
    /// Further options, as NVRTC spells them.
    pub others: Vec<String>,
}

/// Where the text of a file is.
#[derive(Clone, Debug)]
pub enum Text {
    /// In memory.
    Inline(Arc<str>),
    /// On disk.
    File(PathBuf),
}

impl CudaSource {
    /// A source in memory, with the default options.
    pub fn inline(text: impl Into<Arc<str>>) -> Self {
        Self::new("kernel.cu".into(), Text::Inline(text.into()))
    }

    /// A source on disk, with the default options.
    pub fn file(path: PathBuf) -> Self {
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
