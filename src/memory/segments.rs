//! Splitting a heap's allocations into spans, and merging the spans again.
//!
//! A request takes the shortest free span that holds it, among all the segments of its size class.
//! Spans are linked only within their segment, so no merge crosses two allocations of the heap.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use slab::Slab;

use crate::types::region::{BLOCK_ALIGN, Block};

/// The largest request of each size class but the last. One live span keeps its whole segment from
/// the heap, so a segment serves another class only when memory is short. More classes held more
/// memory in `benches/memory`, since none can use the free bytes of another.
const CLASS_LIMITS: [usize; 3] = [1 << 20, 256 << 20, 4 << 30];

const CLASSES: usize = CLASS_LIMITS.len() + 1;

/// The most bytes of a segment that is made for several requests, by class.
const MAX_SHARED: [usize; CLASSES] = [8 << 20, 256 << 20, 0, 0];

/// A segment for several requests has up to this fraction of what its class holds. A growing pool
/// then calls the heap a logarithmic number of times, and overshoots by little.
const GROWTH_DIVISOR: usize = 16;

/// How requests are laid out in segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// Requests share segments, with `gap` unused bytes after each. The gap of a segment's last
    /// span lies beyond the segment, so it takes no memory.
    Split { gap: usize },
    /// A request has a segment to itself, which may be up to half as large again.
    Whole,
    /// A request has a segment of exactly its size, so that a sanitizer sees every overrun.
    Exact,
}

impl Layout {
    fn gap(self) -> usize {
        match self {
            Self::Split { gap } => gap,
            Self::Whole | Self::Exact => 0,
        }
    }

    fn class(self, bytes: usize) -> usize {
        match self {
            Self::Split { .. } => CLASS_LIMITS.partition_point(|&limit| limit < bytes),
            Self::Whole | Self::Exact => 0,
        }
    }

    /// The size of the smallest segment that serves `bytes`, which is at most `isize::MAX`.
    pub(super) fn smallest_segment(self, bytes: usize) -> usize {
        match self {
            Self::Split { .. } => bytes.next_multiple_of(BLOCK_ALIGN),
            Self::Whole | Self::Exact => bytes,
        }
    }
}

/// An allocation of the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) block: Block,
    pub(super) bytes: usize,
}

/// A span that has been taken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taken {
    span: usize,
    pub(super) block: Block,
}

#[derive(Debug)]
struct Segment {
    extent: Extent,
    class: usize,
    /// The span at offset 0. Splitting and merging keep the earlier span, so it never changes.
    first: usize,
    /// Its key in `Segments::idle`, while it is idle.
    idle_since: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    segment: usize,
    offset: usize,
    /// It includes the gap.
    len: usize,
    previous: Option<usize>,
    next: Option<usize>,
    is_free: bool,
}

/// The class, length, segment and offset of a free span. Among equals the first segment is taken,
/// so that the others can stay idle.
type FreeKey = (usize, usize, usize, usize);

#[derive(Debug)]
pub(super) struct Segments {
    pub(super) layout: Layout,
    segments: Slab<Segment>,
    spans: Slab<Span>,
    free: BTreeMap<FreeKey, usize>,
    /// The idle segments, in the order in which they became idle.
    idle: BTreeMap<u64, usize>,
    /// How often a segment has become idle. It serves as a clock that costs nothing to read.
    now: u64,
    idle_bytes: usize,
    class_bytes: [usize; CLASSES],
}

impl Segments {
    pub(super) fn new(layout: Layout) -> Self {
        Self {
            layout,
            segments: Slab::new(),
            spans: Slab::new(),
            free: BTreeMap::new(),
            idle: BTreeMap::new(),
            now: 0,
            idle_bytes: 0,
            class_bytes: [0; CLASSES],
        }
    }

    /// The bytes of all segments.
    pub(super) fn bytes(&self) -> usize {
        self.class_bytes.iter().sum()
    }

    pub(super) fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    /// A time that is later than that of every segment that is idle now.
    pub(super) fn now(&self) -> u64 {
        self.now
    }

    /// The bytes of the longest free span.
    pub(super) fn largest_free(&self) -> usize {
        let longest = (0..CLASSES).filter_map(|class| {
            let mut spans = self.free.range((class, 0, 0, 0)..(class + 1, 0, 0, 0));
            spans.next_back().map(|(&(_, len, ..), _)| len)
        });
        longest.max().map_or(0, |len| len - self.layout.gap())
    }

    /// The size to ask the heap for when no span serves `bytes`, if memory is plentiful.
    pub(super) fn preferred_segment(&self, bytes: usize) -> usize {
        let (smallest, gap) = (self.layout.smallest_segment(bytes), self.layout.gap());
        // Rounding lets a slightly larger request reuse the segment. It adds an eighth at most,
        // and never over 2 MiB, which is a GPU's page.
        let step = (bytes.next_power_of_two() / 16).clamp(BLOCK_ALIGN, 2 << 20);
        let rounded = bytes.next_multiple_of(step);
        match self.layout {
            Layout::Exact => bytes,
            Layout::Whole => rounded,
            Layout::Split { .. } => {
                let class = self.layout.class(bytes);
                let share = (self.class_bytes[class] / GROWTH_DIVISOR).min(MAX_SHARED[class]);
                // A whole number of such requests fills the segment.
                let count = (share / smallest).max(1);
                rounded.max(count * (smallest + gap) - gap)
            }
        }
    }

    /// Takes the free span that fits `bytes` best.
    pub(super) fn take(&mut self, bytes: usize) -> Option<Taken> {
        let (class, len) = (self.layout.class(bytes), self.span_len(bytes));
        let longest = match self.layout {
            Layout::Split { .. } => usize::MAX,
            Layout::Whole => (len + len / 2).next_multiple_of(BLOCK_ALIGN),
            Layout::Exact => len,
        };
        let fitting = (class, len, 0, 0)..=(class, longest, usize::MAX, usize::MAX);
        let (_, span) = self.free.extract_if(fitting, |_, _| true).next()?;
        self.end_idleness(self.spans[span].segment);
        Some(self.cut(span, len))
    }

    /// Takes the free span that fits `bytes` best in a segment of any class that is not idle, and so
    /// cannot go back to the heap anyway.
    pub(super) fn take_stranded(&mut self, bytes: usize) -> Option<Taken> {
        let len = self.span_len(bytes);
        let is_stranded = |(key, _): &(&FreeKey, &usize)| self.segments[key.2].idle_since.is_none();
        let best_in = |class| {
            self.free
                .range((class, len, 0, 0)..(class + 1, 0, 0, 0))
                .find(is_stranded)
        };
        let (&key, &span) = (0..CLASSES)
            .filter_map(best_in)
            .min_by_key(|(key, _)| key.1)?;
        self.free.remove(&key);
        Some(self.cut(span, len))
    }

    /// Adds a segment that was allocated for `bytes`, and takes those from its start.
    pub(super) fn add(&mut self, extent: Extent, bytes: usize) -> Taken {
        let class = self.layout.class(bytes);
        let first = self.spans.insert(Span {
            segment: self.segments.vacant_key(),
            offset: 0,
            len: extent.bytes + self.layout.gap(),
            previous: None,
            next: None,
            is_free: true,
        });
        self.segments.insert(Segment {
            extent,
            class,
            first,
            idle_since: None,
        });
        self.class_bytes[class] += extent.bytes;
        self.cut(first, self.span_len(bytes))
    }

    /// Frees a span, and merges it with its free neighbours. A span that is never given back keeps
    /// its neighbours apart, and its segment from becoming idle.
    pub(super) fn give_back(&mut self, Taken { mut span, .. }: Taken) {
        let Span { previous, next, .. } = self.spans[span];
        if let Some(next) = next.filter(|&next| self.spans[next].is_free) {
            self.free.remove(&self.key(next));
            self.absorb(span, next);
        }
        if let Some(previous) = previous.filter(|&previous| self.spans[previous].is_free) {
            self.free.remove(&self.key(previous));
            self.absorb(previous, span);
            span = previous;
        }
        self.spans[span].is_free = true;
        self.free.insert(self.key(span), span);
        let merged = self.spans[span];
        if merged.previous.is_none() && merged.next.is_none() {
            let segment = &mut self.segments[merged.segment];
            segment.idle_since = Some(self.now);
            self.idle.insert(self.now, merged.segment);
            self.idle_bytes += segment.extent.bytes;
            self.now += 1;
        }
    }

    /// Removes the segment that has been idle longest, among those that became idle at a time in
    /// `since` and whose size `is_wanted` accepts. Returns it with that time.
    pub(super) fn evict(
        &mut self,
        since: impl RangeBounds<u64>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Option<(Extent, u64)> {
        let mut idle = self.idle.range(since);
        let (&time, &key) = idle.find(|&(_, &key)| is_wanted(self.segments[key].extent.bytes))?;
        self.end_idleness(key);
        self.free.remove(&self.key(self.segments[key].first));
        let segment = self.segments.remove(key);
        self.spans.remove(segment.first);
        self.class_bytes[segment.class] -= segment.extent.bytes;
        if self.segments.is_empty() {
            // The tables of a burst go back with its memory.
            (self.segments, self.spans) = (Slab::new(), Slab::new());
        }
        Some((segment.extent, time))
    }

    fn span_len(&self, bytes: usize) -> usize {
        self.layout.smallest_segment(bytes) + self.layout.gap()
    }

    fn key(&self, span: usize) -> FreeKey {
        let span = &self.spans[span];
        let class = self.segments[span.segment].class;
        (class, span.len, span.segment, span.offset)
    }

    fn end_idleness(&mut self, segment: usize) {
        let segment = &mut self.segments[segment];
        if let Some(time) = segment.idle_since.take() {
            self.idle.remove(&time);
            self.idle_bytes -= segment.extent.bytes;
        }
    }

    /// Takes the first `len` bytes of a span that is not in `free`. The rest becomes a free span,
    /// if it could serve any request.
    fn cut(&mut self, span: usize, len: usize) -> Taken {
        let whole = self.spans[span];
        if matches!(self.layout, Layout::Split { gap } if whole.len - len > gap) {
            let rest = self.spans.insert(Span {
                offset: whole.offset + len,
                len: whole.len - len,
                previous: Some(span),
                ..whole
            });
            if let Some(next) = whole.next {
                self.spans[next].previous = Some(rest);
            }
            (self.spans[span].len, self.spans[span].next) = (len, Some(rest));
            self.free.insert(self.key(rest), rest);
        }
        self.spans[span].is_free = false;
        let block = self.segments[whole.segment].extent.block + whole.offset as Block;
        Taken { span, block }
    }

    /// Extends `span` over `next`, which follows it.
    fn absorb(&mut self, span: usize, next: usize) {
        let Span { len, next, .. } = self.spans.remove(next);
        self.spans[span].len += len;
        self.spans[span].next = next;
        if let Some(next) = next {
            self.spans[next].previous = Some(span);
        }
    }
}
