//! The kinds of platform.

use std::fmt;
use std::str::FromStr;

use super::error::Error;

/// A family of devices with one driver.
///
/// It prints as `CUDA`, `OpenCL`, `OpenCL+Altera`, `Host` or `Mock`, and parses from those in any
/// letter case.
///
/// ```
/// use stream_executor::PlatformKind;
///
/// assert_eq!("cuda".parse::<PlatformKind>()?, PlatformKind::Cuda);
/// assert_eq!(PlatformKind::OpenClAltera.to_string(), "OpenCL+Altera");
/// # Ok::<(), stream_executor::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PlatformKind {
    /// NVIDIA GPUs.
    Cuda,
    /// OpenCL devices.
    OpenCl,
    /// Intel (Altera) FPGAs, through OpenCL.
    OpenClAltera,
    /// The CPU.
    Host,
    /// Devices that exist only in a test.
    Mock,
}

impl PlatformKind {
    /// What its device `ordinal` prints as, such as `cuda:0`.
    pub(crate) fn device_name(self, ordinal: usize) -> String {
        format!("{self}:{ordinal}").to_ascii_lowercase()
    }

    const ALL: [Self; 5] = [
        Self::Cuda,
        Self::OpenCl,
        Self::OpenClAltera,
        Self::Host,
        Self::Mock,
    ];

    /// Whether the platform runs kernels given at run time on real hardware: CUDA, OpenCL and Host.
    #[doc(alias = "PlatformIsRunnable")]
    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Cuda | Self::OpenCl | Self::Host)
    }

    /// Whether the platform runs such kernels on an accelerator: CUDA and OpenCL.
    #[doc(alias = "PlatformIsRunnableOnDevice")]
    pub fn is_runnable_on_device(self) -> bool {
        matches!(self, Self::Cuda | Self::OpenCl)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::OpenCl => "OpenCL",
            Self::OpenClAltera => "OpenCL+Altera",
            Self::Host => "Host",
            Self::Mock => "Mock",
        }
    }
}

impl fmt::Display for PlatformKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for PlatformKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let valid = Self::ALL.map(Self::name).join(", ");
                Error::invalid(format!(
                    "{name:?} is not a platform; the platforms are {valid}"
                ))
            })
    }
}
