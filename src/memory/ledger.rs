//! The accounts of a pool, and its decisions: when to grow, by how much, and what to evict.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use super::segments::{Extent, Layout, Segments, Taken};
use crate::types::error::{Error, ErrorKind};
use crate::types::region::BLOCK_ALIGN;
use crate::types::stats::MemoryStats;

/// How to get a segment for a request that no free span serves.
#[derive(Clone, Copy, Debug)]
pub(super) struct Growth {
    pub(super) preferred: usize,
    pub(super) smallest: usize,
    /// Whether the evicted segments must go back to the heap first, to keep within the limit.
    pub(super) needs_room: bool,
}

#[derive(Debug)]
pub(super) struct Ledger {
    segments: Segments,
    pub(super) limit: usize,
    pub(super) cache_limit: usize,
    /// The bytes and the number of leases, and of requests that are getting a segment.
    in_use: usize,
    count: usize,
    peak: usize,
    /// The segments that have been evicted, and that no thread has begun to free.
    pub(super) evicted: Vec<Extent>,
    /// The bytes of those, and of any that is being freed.
    evicted_bytes: usize,
    /// The bytes of leases that only queued work still holds, by ticket.
    leaving: BTreeMap<u64, usize>,
    leaving_bytes: usize,
    next_ticket: u64,
}

impl Ledger {
    pub(super) fn new(layout: Layout, limit: usize, cache_limit: usize) -> Self {
        Self {
            segments: Segments::new(layout),
            limit,
            cache_limit,
            in_use: 0,
            count: 0,
            peak: 0,
            evicted: Vec::new(),
            evicted_bytes: 0,
            leaving: BTreeMap::new(),
            leaving_bytes: 0,
            next_ticket: 0,
        }
    }

    pub(super) fn stats(&self) -> MemoryStats {
        MemoryStats {
            in_use: self.in_use,
            peak: self.peak,
            cached: self.cached(),
            reserved: self.reserved(),
            largest_free_block: self.segments.largest_free(),
            limit: self.limit,
            count: self.count,
        }
    }

    pub(super) fn cached(&self) -> usize {
        self.segments.idle_bytes()
    }

    fn reserved(&self) -> usize {
        self.segments.bytes() + self.evicted_bytes
    }

    /// Whether the limit allows `bytes` more.
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.limit.saturating_sub(self.in_use)
    }

    /// Whether the end of other leases could help a request for `bytes` that has been refused.
    pub(super) fn may_get_room(&self, bytes: usize) -> bool {
        bytes <= self.limit && self.count > 0
    }

    /// The error for a request that the limit refuses.
    pub(super) fn over_limit(&self, bytes: usize) -> Error {
        let (in_use, limit, held) = (self.in_use, self.limit, self.describe_holdings());
        let message = format!(
            "{bytes} bytes on top of {in_use} in use are over the limit of {limit} ({held})"
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }

    /// Adds the pool's figures to the heap's refusal of a request.
    pub(super) fn explain(&self, bytes: usize, refusal: Error) -> Error {
        let (in_use, held) = (self.in_use, self.describe_holdings());
        refusal.during(format!(
            "{bytes} bytes on top of {in_use} in use do not fit ({held})"
        ))
    }

    fn describe_holdings(&self) -> String {
        let (reserved, largest) = (self.reserved(), self.segments.largest_free());
        format!("{reserved} bytes are reserved, and the largest free block has {largest}")
    }

    /// Starts a lease in a free span, if there is one and the limit allows it.
    pub(super) fn take(&mut self, bytes: usize) -> Option<Taken> {
        let busy = self.segments.bytes() - self.cached();
        let is_short = bytes > self.limit.saturating_sub(busy);
        self.take_from(bytes, is_short)
    }

    /// As [`take`](Self::take). If memory `is_short`, a span of another size class will do.
    pub(super) fn take_from(&mut self, bytes: usize, is_short: bool) -> Option<Taken> {
        let own = self.has_room(bytes).then(|| self.segments.take(bytes))?;
        let taken = own.or_else(|| is_short.then(|| self.segments.take_stranded(bytes))?)?;
        self.count_in(bytes);
        self.peak = self.peak.max(self.in_use);
        self.evict_excess();
        Some(taken)
    }

    /// Counts a request that the limit allows and no free span serves, and evicts what should make
    /// way for its segment. [`end_growth`](Self::end_growth) or [`count_out`](Self::count_out)
    /// follows.
    pub(super) fn begin_growth(&mut self, bytes: usize) -> Growth {
        self.count_in(bytes);
        let smallest = self.segments.layout.smallest_segment(bytes);
        while self.segments.bytes() + smallest > self.limit && self.evict_oldest() {}
        let preferred = Some(self.segments.preferred_segment(bytes))
            .filter(|preferred| self.reserved() + preferred <= self.limit)
            .unwrap_or(smallest);
        // A buffer that grows would leave a trail of segments that it has outgrown. Only smaller
        // segments give way to a new one, so a load that repeats soon stops calling the heap.
        let peak = self.peak.max(self.in_use);
        let budget = match self.segments.layout {
            // A segment that is not split cannot stand in for smaller ones, so a load that has
            // stopped growing needs some of each size.
            Layout::Whole | Layout::Exact if self.in_use <= self.peak => peak.saturating_mul(4),
            _ => peak.saturating_add(peak / 2),
        };
        let mut from = 0;
        while self.segments.bytes() + preferred > budget
            && let Some(time) = self.evict(from.., |size| size < smallest)
        {
            from = time;
        }
        Growth {
            preferred,
            smallest,
            needs_room: self.reserved() + preferred > self.limit,
        }
    }

    /// Starts the lease of a request that has got its segment.
    pub(super) fn end_growth(&mut self, extent: Extent, bytes: usize) -> Taken {
        self.peak = self.peak.max(self.in_use);
        self.segments.add(extent, bytes)
    }

    /// Has a segment that no request has taken go back to the heap.
    pub(super) fn discard(&mut self, extent: Extent) {
        self.evicted.push(extent);
        self.evicted_bytes += extent.bytes;
    }

    pub(super) fn count_in(&mut self, bytes: usize) {
        self.in_use += bytes;
        self.count += 1;
    }

    pub(super) fn count_out(&mut self, bytes: usize) {
        self.in_use -= bytes;
        self.count -= 1;
    }

    /// Ends a lease of `bytes`. Its span is `None` if that must never be used again.
    pub(super) fn release(&mut self, bytes: usize, span: Option<Taken>, ticket: Option<u64>) {
        self.count_out(bytes);
        if let Some(ticket) = ticket {
            self.leaving_bytes -= self.leaving.remove(&ticket).unwrap_or(0);
        }
        let Some(span) = span else { return };
        let (before, cache_limit) = (self.now(), self.cache_limit);
        self.segments.give_back(span);
        if self.cached() > cache_limit {
            // A segment that cannot stay must not push out all the others first.
            self.evict(before.., |size| size > cache_limit);
        }
        self.evict_excess();
    }

    /// Evicts until the cache is within its own limit, and within what is left of the pool's.
    pub(super) fn evict_excess(&mut self) {
        // Without an allowance for rounding, a load that fills the limit would never be cached.
        let rounding = self.limit / 64 + BLOCK_ALIGN;
        let room = (self.limit.saturating_sub(self.in_use)).saturating_add(rounding);
        self.evict_down_to(room.min(self.cache_limit));
    }

    pub(super) fn evict_down_to(&mut self, keep: usize) {
        while self.cached() > keep && self.evict_oldest() {}
    }

    /// Evicts a segment if over `keep` bytes are cached and no evicted segment waits to be freed.
    pub(super) fn evict_one_over(&mut self, keep: usize) {
        if self.cached() > keep && self.evicted.is_empty() {
            self.evict_oldest();
        }
    }

    /// A time for [`evict_idle_before`](Self::evict_idle_before).
    pub(super) fn now(&self) -> u64 {
        self.segments.now()
    }

    /// Evicts the segments that have been idle ever since `time`.
    pub(super) fn evict_idle_before(&mut self, time: u64) {
        while self.evict(..time, |_| true).is_some() {}
    }

    fn evict_oldest(&mut self) -> bool {
        self.evict(.., |_| true).is_some()
    }

    fn evict(
        &mut self,
        since: impl RangeBounds<u64>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Option<u64> {
        let (extent, time) = self.segments.evict(since, is_wanted)?;
        self.discard(extent);
        Some(time)
    }

    /// Records that the heap has an evicted segment back.
    pub(super) fn note_freed(&mut self, extent: Extent) {
        self.evicted_bytes -= extent.bytes;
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

    /// Whether leases with tickets below `horizon` are still to end, and the limit will then allow
    /// `bytes` more.
    pub(super) fn expects_room(&self, bytes: usize, horizon: u64) -> bool {
        // A waiter asks at each release, and its horizon is recent, so the later tickets are fewer.
        let later = self.leaving.range(horizon..).map(|(_, bytes)| bytes);
        let leaving = self.leaving_bytes - later.sum::<usize>();
        leaving > 0 && bytes <= self.limit.saturating_sub(self.in_use - leaving)
    }
}
