//! The platforms that bodies run on.

use stream_executor::PlatformKind;

use super::icd;
use super::machine::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Host,
    /// The CUDA backend on the simulated driver.
    Sim,
    /// The CUDA backend on NVIDIA's driver and a GPU.
    Cuda,
    /// The OpenCL backend on two devices of PoCL, or on the driver that the user names.
    OpenCl,
    /// One Mock for the whole process, with its clock running.
    Mock,
}

impl Target {
    pub(crate) const ALL: [Self; 5] = [Self::Host, Self::Sim, Self::Cuda, Self::OpenCl, Self::Mock];

    /// Why a case about sharing a device leaves Mock out.
    pub(crate) const FRESH: &str = "each Mock is opened afresh";

    /// The targets that run CUDA C and Rust kernels on the CPU.
    pub(crate) const CPU: [Self; 2] = [Self::Host, Self::Mock];

    /// The targets that go through the CUDA backend.
    pub(crate) const CUDA_BACKEND: [Self; 2] = [Self::Sim, Self::Cuda];

    /// The spelling in test names and in `STREAM_EXECUTOR_REQUIRE`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Sim => "sim",
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
            Self::Mock => "mock",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|target| target.name() == name)
    }

    pub(crate) fn kind(self) -> PlatformKind {
        match self {
            Self::Host => PlatformKind::Host,
            Self::Sim | Self::Cuda => PlatformKind::Cuda,
            Self::OpenCl => PlatformKind::OpenCl,
            Self::Mock => PlatformKind::Mock,
        }
    }

    /// The name that opens the target's first device, and that the device prints as.
    pub(crate) fn device_name(self) -> &'static str {
        match self {
            Self::Host => "host:0",
            Self::Sim | Self::Cuda => "cuda:0",
            Self::OpenCl => "opencl:0",
            Self::Mock => "mock:0",
        }
    }

    /// What the machine must have for the target to count as present.
    pub(super) fn needs(self) -> &'static [Need] {
        match self {
            Self::Host | Self::Mock => &[Need::Compiler],
            Self::Sim => &[Need::Simulator],
            Self::Cuda => &[Need::Gpu, Need::Nvrtc],
            Self::OpenCl if icd::library().is_some() => &[Need::NamedOpenCl, Need::Compiler],
            Self::OpenCl => &[Need::Pocl, Need::Compiler],
        }
    }
}
