//! Figures about a memory pool.

/// A snapshot of a memory pool, in bytes unless said otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "AllocatorStats")]
pub struct MemoryStats {
    pub(crate) in_use: usize,
    pub(crate) peak: usize,
    pub(crate) cached: usize,
    pub(crate) limit: usize,
    pub(crate) count: usize,
}

impl MemoryStats {
    /// What live allocations asked for. One lives while a handle or queued work refers to it.
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// The most that has been in use at once.
    pub fn peak(&self) -> usize {
        self.peak
    }

    /// Freed, and kept for reuse. Trimming gives it back to the system.
    pub fn cached(&self) -> usize {
        self.cached
    }

    /// The most that may be in use.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The number of live allocations.
    pub fn count(&self) -> usize {
        self.count
    }
}
