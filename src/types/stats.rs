//! Figures about a memory pool.

/// A snapshot of a memory pool, in bytes unless said otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "AllocatorStats")]
pub struct MemoryStats {
    pub(crate) in_use: usize,
    pub(crate) peak: usize,
    pub(crate) cached: usize,
    pub(crate) reserved: usize,
    pub(crate) largest_free_block: usize,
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
    ///
    /// Free bytes that share a driver allocation with a live buffer are reused too, but cannot be
    /// given back. They count only as [`reserved`](Self::reserved).
    pub fn cached(&self) -> usize {
        self.cached
    }

    /// All the bytes that the pool holds from the system: those in use, those cached, and the free
    /// bytes and padding between live allocations.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Platform::host(1)?.device(0).await?;
    /// drop(device.alloc::<u8>(4096).await?);
    /// assert_eq!(device.memory_stats().reserved(), 4096);
    /// device.trim().await?;
    /// assert_eq!(device.memory_stats().reserved(), 0);
    /// # Ok(()) }
    /// ```
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// The longest run of free bytes among those reserved. A larger allocation needs the driver.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Platform::host(1)?.device(0).await?;
    /// drop((device.alloc::<u8>(1024).await?, device.alloc::<u8>(4096).await?));
    /// assert_eq!(device.memory_stats().largest_free_block(), 4096);
    /// # Ok(()) }
    /// ```
    pub fn largest_free_block(&self) -> usize {
        self.largest_free_block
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
