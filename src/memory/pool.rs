//! A caching allocator. Taking and returning a cached block makes no driver call.
//!
//! A lease is dropped only after all work on it has retired, so a cached block is idle and any
//! stream may have it next.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::Notify;

use super::ledger::{Ledger, block_size};
use crate::backend::Heap;
use crate::threads::{self, Venue, lock};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Block;
use crate::types::stats::MemoryStats;

/// The memory of one heap, with a limit on the bytes in use and a cache of freed blocks.
pub(crate) struct MemoryPool {
    heap: Arc<dyn Heap>,
    venue: Venue,
    ledger: Mutex<Ledger>,
    /// This lock is held while blocks go back to the heap, so that a trim waits for frees under
    /// way.
    freeing: Mutex<()>,
    released: Notify,
    /// Whether a worker is bringing the cache back under its limit.
    shrinking: AtomicBool,
}

impl MemoryPool {
    pub(crate) fn new(heap: Arc<dyn Heap>, limit: usize, venue: Venue) -> Arc<Self> {
        let (ledger, freeing) = Default::default();
        let pool = Self {
            heap,
            venue,
            ledger,
            freeing,
            released: Notify::new(),
            shrinking: AtomicBool::new(false),
        };
        pool.set_limit(limit);
        Arc::new(pool)
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        lock(&self.ledger).stats.limit = limit;
    }

    pub(crate) fn stats(&self) -> MemoryStats {
        lock(&self.ledger).stats
    }

    /// Leases `bytes`, which is not 0, with unspecified contents.
    ///
    /// If memory is short and `may_wait` is true, this waits for the leases that are already
    /// [leaving](Lease::leave). It does not wait for leases that start to leave later.
    pub(crate) async fn allocate(self: &Arc<Self>, bytes: usize, may_wait: bool) -> Result<Lease> {
        let horizon = if may_wait {
            lock(&self.ledger).horizon()
        } else {
            0
        };
        let leaving = || lock(&self.ledger).is_any_leaving(horizon);
        let mut retried = false;
        loop {
            let released = self.released.notified();
            let Some(lease) = self.reserve(bytes, horizon)? else {
                released.await;
                continue;
            };
            if lease.block.is_some() {
                return Ok(lease);
            }
            let may_retry = !retried && leaving();
            match self.venue.call(move || lease.obtain_block()).await {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && may_retry => retried = true,
                result => return result,
            }
            loop {
                let released = self.released.notified();
                if !leaving() {
                    break;
                }
                released.await;
            }
        }
    }

    /// Counts `bytes` against the limit, and takes a cached block if there is one.
    /// `None` means that there will be room once the leases before `horizon` have left.
    fn reserve(self: &Arc<Self>, bytes: usize, horizon: u64) -> Result<Option<Lease>> {
        let mut ledger = lock(&self.ledger);
        if let Some(size) = block_size(bytes)
            && ledger.reserve(bytes)
        {
            let block = ledger.take_cached(size);
            if block.is_some() {
                ledger.note_peak();
            }
            let (ticket, abandoned) = Default::default();
            return Ok(Some(Lease {
                pool: self.clone(),
                block,
                size,
                bytes,
                ticket,
                abandoned,
            }));
        }
        let MemoryStats { in_use, limit, .. } = ledger.stats;
        let leaving = ledger.leaving_before(horizon);
        if leaving > 0 && bytes <= limit.saturating_sub(in_use - leaving) {
            return Ok(None);
        }
        let message =
            format!("{bytes} bytes on top of {in_use} in use are over the limit of {limit}");
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }

    /// Gives every cached block back to the heap.
    pub(crate) async fn empty_cache(self: &Arc<Self>) -> Result<()> {
        let pool = self.clone();
        self.venue
            .call(move || {
                pool.trim(0);
                Ok(())
            })
            .await
    }

    /// Gives cached blocks back to the heap until `keep` bytes at most are left. Blocks.
    pub(crate) fn trim(&self, keep: usize) {
        let _freeing = lock(&self.freeing);
        let evict = || lock(&self.ledger).evict(keep);
        while let Some((block, size)) = evict() {
            // SAFETY: a cached block came from this heap with this size, and has no lease.
            unsafe { self.heap.free(block, size) };
        }
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        let mut ledger = std::mem::take(&mut *lock(&self.ledger));
        let heap = self.heap.clone();
        threads::spawn(move || {
            while let Some((block, size)) = ledger.evict(0) {
                // SAFETY: as in `trim`.
                unsafe { heap.free(block, size) };
            }
        });
    }
}

/// The use of one block. Dropping it never blocks.
pub(crate) struct Lease {
    pool: Arc<MemoryPool>,
    /// This is `None` only while the pool is getting the block from the heap.
    block: Option<Block>,
    size: usize,
    bytes: usize,
    ticket: OnceLock<u64>,
    abandoned: AtomicBool,
}

impl Lease {
    pub(crate) fn block(&self) -> Block {
        self.block.unwrap_or_default()
    }

    /// Says that only queued work holds the lease now, so that allocations may wait for it.
    pub(crate) fn leave(&self) {
        self.ticket
            .get_or_init(|| lock(&self.pool.ledger).announce_leaving(self.bytes));
    }

    /// Leaks the block, because a faulted driver might still touch it.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    fn obtain_block(mut self) -> Result<Self> {
        let pool = &self.pool;
        let MemoryStats {
            in_use,
            limit,
            cached,
            ..
        } = pool.stats();
        // The cache counts against the limit too, so it is trimmed to make room.
        if cached > limit.saturating_sub(in_use) {
            pool.trim(limit.saturating_sub(in_use));
        }
        self.block = Some(pool.heap.allocate(self.size).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            pool.trim(0);
            pool.heap.allocate(self.size)
        })?);
        lock(&pool.ledger).note_peak();
        Ok(self)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let keep = self.pool.heap.cache_limit();
        let mut ledger = lock(&self.pool.ledger);
        ledger.release(self.bytes, self.ticket.get().copied());
        if let Some(block) = self.block.filter(|_| !*self.abandoned.get_mut()) {
            ledger.cache(block, self.size);
        }
        let overfull = ledger.stats.cached > keep;
        drop(ledger);
        self.pool.released.notify_waiters();
        if overfull && !self.pool.shrinking.swap(true, SeqCst) {
            let pool = self.pool.clone();
            threads::spawn(move || {
                loop {
                    pool.trim(keep);
                    pool.shrinking.store(false, SeqCst);
                    // A lease that was dropped during the trim saw `shrinking`, and started no
                    // worker.
                    if pool.stats().cached <= keep || pool.shrinking.swap(true, SeqCst) {
                        break;
                    }
                }
            });
        }
    }
}
