//! The choice of how CUDA C runs on the CPU.

use super::error::{Error, Result};

const VARIABLE: &str = "STREAM_EXECUTOR_CPU_ENGINE";

/// How Host and Mock run CUDA C. A module that is PTX already runs on the PTX engine in every case.
///
/// [`DeviceConfig::cpu_engine`](crate::DeviceConfig::cpu_engine) chooses for one device. The
/// environment variable `STREAM_EXECUTOR_CPU_ENGINE`, which is `auto`, `native` or `ptx`, sets the
/// default. [The manual](crate::manual::ptx#choosing-an-engine) compares the engines.
///
/// ```
/// use stream_executor::{CpuEngine, DeviceConfig, ErrorKind, ModuleSpec, Platform};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let config = DeviceConfig::new(0).cpu_engine(CpuEngine::Native);
/// let device = Platform::host(1)?.device(config).await?;
/// let source = r#"__global__ void lane(int* x) { asm("mov.u32 %0, %%laneid;" : "=r"(*x)); }"#;
/// let refused = device.load(ModuleSpec::cuda(source)).await;
/// assert_eq!(refused.unwrap_err().kind(), ErrorKind::Compile);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CpuEngine {
    /// `Native`, and then `Ptx` if the C++ compiler refuses the source or is not installed.
    #[default]
    Auto,
    /// The system's C++ compiler makes machine code of the source. This is the fastest engine.
    Native,
    /// NVRTC makes PTX of the source, and the PTX engine interprets that. This is the closest to a
    /// GPU.
    Ptx,
}

impl CpuEngine {
    /// Returns `chosen`, or else the default that the environment sets.
    pub(crate) fn or_default(chosen: Option<Self>) -> Result<Self> {
        let value = match chosen {
            Some(engine) => return Ok(engine),
            None => std::env::var_os(VARIABLE).unwrap_or_default(),
        };
        match value.to_ascii_lowercase().to_str().map(str::trim) {
            Some("" | "auto") => Ok(Self::Auto),
            Some("native") => Ok(Self::Native),
            Some("ptx") => Ok(Self::Ptx),
            _ => Err(Error::invalid(format!(
                "{VARIABLE} is {value:?}, but must be `auto`, `native` or `ptx`"
            ))),
        }
    }
}
