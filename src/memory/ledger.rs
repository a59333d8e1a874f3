//! The accounts of a pool: what is in use, what is cached, and what is about to be freed.

use std::collections::BTreeMap;

use crate::types::region::{BLOCK_ALIGN, Block};
use crate::types::stats::MemoryStats;

/// The size of the block that serves `bytes`, or `None` if that overflows.
///
/// Rounding lets nearby sizes share blocks. It wastes an eighth at most, and never over 2 MiB,
/// which is a GPU's page.
pub(super) fn block_size(bytes: usize) -> Option<usize> {
    let step = (bytes.checked_next_power_of_two()? / 16).clamp(BLOCK_ALIGN, 2 << 20);
    bytes.checked_next_multiple_of(step)
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) stats: MemoryStats,
    /// Free blocks by size. No list is empty.
    cache: BTreeMap<usize, Vec<Block>>,
    /// The bytes of allocations that only queued work still holds, by ticket.
    leaving: BTreeMap<u64, usize>,
    leaving_bytes: usize,
    next_ticket: u64,
}

impl Ledger {
    /// Counts a new allocation, if the limit has room for it.
    pub(super) fn reserve(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.stats.limit.saturating_sub(self.stats.in_use);
        if fits {
            self.stats.in_use += bytes;
            self.stats.count += 1;
        }
        fits
    }

    /// Updates the peak. It is called once a reservation has its block, so a failed one does not
    /// count.
    pub(super) fn note_peak(&mut self) {
        self.stats.peak = self.stats.peak.max(self.stats.in_use);
    }

    pub(super) fn release(&mut self, bytes: usize, ticket: Option<u64>) {
        self.stats.in_use -= bytes;
        self.stats.count -= 1;
        if let Some(ticket) = ticket {
            self.leaving_bytes -= self.leaving.remove(&ticket).unwrap_or(0);
        }
    }

    pub(super) fn cache(&mut self, block: Block, size: usize) {
        self.cache.entry(size).or_default().push(block);
        self.stats.cached += size;
    }

    pub(super) fn take_cached(&mut self, size: usize) -> Option<Block> {
        let blocks = self.cache.get_mut(&size)?;
        let block = blocks.pop();
        if blocks.is_empty() {
            self.cache.remove(&size);
        }
        self.stats.cached -= size;
        block
    }

    /// Takes the largest cached block, while more than `keep` bytes are cached.
    pub(super) fn evict(&mut self, keep: usize) -> Option<(Block, usize)> {
        let (&size, _) = self
            .cache
            .last_key_value()
            .filter(|_| self.stats.cached > keep)?;
        Some((self.take_cached(size)?, size))
    }

    /// Records that `bytes` will be released once queued work retires. Returns a ticket for
    /// `release`.
    pub(super) fn announce_leaving(&mut self, bytes: usize) -> u64 {
        self.leaving.insert(self.next_ticket, bytes);
        self.leaving_bytes += bytes;
        self.next_ticket += 1;
        self.next_ticket - 1
    }

    /// Returns a number above every ticket given so far. Later tickets are at or above it.
    pub(super) fn horizon(&self) -> u64 {
        self.next_ticket
    }

    pub(super) fn is_any_leaving(&self, horizon: u64) -> bool {
        self.leaving.range(..horizon).next().is_some()
    }

    /// The bytes still to come back from tickets below `horizon`.
    pub(super) fn leaving_before(&self, horizon: u64) -> usize {
        // A waiter asks at each release, and its horizon is recent, so the later tickets are fewer.
        let later = self.leaving.range(horizon..).map(|(_, bytes)| bytes);
        self.leaving_bytes - later.sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_waste_little() {
        for bytes in (0..40).flat_map(|shift| [1 << shift, (1 << shift) + 1, 3 << shift]) {
            let size = block_size(bytes).unwrap();
            assert!(size >= bytes && size.is_multiple_of(BLOCK_ALIGN));
            assert!(
                size - bytes <= (bytes / 8).clamp(BLOCK_ALIGN, 2 << 20),
                "{bytes}"
            );
        }
        assert_eq!(block_size(usize::MAX), None);
    }
}
