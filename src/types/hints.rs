//! Requests about on-chip memory. They can change speed, and never a result.

/// How a kernel would like on-chip memory split between the L1 cache and shared memory.
///
/// A CUDA driver may overrule it. Other platforms only remember it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "KernelCacheConfig")]
pub enum CacheConfig {
    /// The driver decides.
    #[default]
    NoPreference,
    /// More shared memory.
    PreferShared,
    /// More L1 cache.
    PreferL1,
    /// As much of each.
    PreferEqual,
}

/// The width of a device's shared-memory banks.
///
/// Only Kepler GPUs could change it, and CUDA 12 does not support those. It is passed to the CUDA
/// driver and remembered on every platform, for ported code, but has no effect on any of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "SharedMemoryConfig")]
pub enum BankConfig {
    /// The device's own width.
    #[default]
    Default,
    /// Four bytes.
    FourBytes,
    /// Eight bytes.
    EightBytes,
}
