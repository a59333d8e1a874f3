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
    /// The bytes that live allocations asked for. An allocation lives while a handle or queued work
    /// refers to it.
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// The most bytes that have been in use at once.
    pub fn peak(&self) -> usize {
        self.peak
    }

    /// The bytes that are freed and kept for reuse. Trimming gives them back to the system.
    pub fn cached(&self) -> usize {
        self.cached
    }

    /// The most bytes that may be in use.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The number of live allocations.
    pub fn count(&self) -> usize {
        self.count
    }
}
