//! Who last wrote, and who has since read, each byte of one allocation.
//!
//! Poison needs no state of its own: a writer that failed stays in the map until it is overwritten,
//! and a reader's edge to it inherits the failure.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::progress::{Edge, Progress};
use crate::types::region::Access;

/// Spent entries are swept out when a collection has doubled, and never below this size.
const SWEEP_FLOOR: usize = 8;

pub(super) type Edges = SmallVec<[Edge; 1]>;

#[derive(Debug, Default)]
pub(super) struct HazardMap {
    /// Disjoint spans by their start. Bytes in no span are free of hazards.
    spans: BTreeMap<usize, Span>,
    sweep_at: usize,
}

#[derive(Clone, Debug, Default)]
struct Span {
    end: usize,
    writer: Option<Edge>,
    readers: Edges,
    sweep_at: usize,
}

/// The operation that is being admitted: number `count - 1` of `stream`.
#[derive(Clone, Copy)]
pub(super) struct Newcomer<'a> {
    pub(super) stream: &'a Arc<Progress>,
    pub(super) count: u64,
}

impl HazardMap {
    /// Records an access to `range`, and adds what it must wait for to `edges`.
    pub(super) fn access(
        &mut self,
        range: Range<usize>,
        access: Access,
        by: Newcomer<'_>,
        edges: &mut Edges,
    ) {
        if range.is_empty() {
            return;
        }
        if let Some(span) = self
            .spans
            .get_mut(&range.start)
            .filter(|span| span.end == range.end)
        {
            span.conflicts(access, by, edges);
            return span.record(access, by);
        }
        self.split_at(range.start);
        self.split_at(range.end);

        // What the range holds from now on, in order. Spans that have come to be alike are joined,
        // or reads of a buffer that was once written in many slices would stay slow for good.
        let mut spans = SmallVec::<[(usize, Span); 2]>::new();
        let mut append = |start, mut span: Span| {
            span.record(access, by);
            match spans.last_mut() {
                Some((_, last)) if last.is_like(&span) => last.end = span.end,
                _ => spans.push((start, span)),
            }
        };
        let untouched = |end| Span {
            end,
            ..Span::default()
        };
        let mut at = range.start;
        for (start, mut span) in self.spans.extract_if(range.clone(), |_, _| true) {
            span.conflicts(access, by, edges);
            // A writer stands for all that it waits for, so one span replaces them all.
            if access == Access::Read {
                if at < start {
                    append(at, untouched(start));
                }
                at = span.end;
                span.tidy();
                append(start, span);
            }
        }
        if at < range.end {
            append(at, untouched(range.end));
        }
        self.spans.extend(spans);

        if self.spans.len() > self.sweep_at.max(SWEEP_FLOOR) {
            self.spans.retain(|_, span| !span.is_spent());
            self.sweep_at = 2 * self.spans.len();
        }
    }

    fn split_at(&mut self, at: usize) {
        if let Some((_, span)) = self.spans.range_mut(..at).next_back()
            && span.end > at
        {
            span.readers.retain(|reader| !reader.is_spent());
            let tail = span.clone();
            span.end = at;
            self.spans.insert(at, tail);
        }
    }
}

impl Span {
    fn conflicts(&self, access: Access, by: Newcomer<'_>, edges: &mut Edges) {
        // A stream's own order covers its earlier operations, and their failures.
        let others = |edge: &&Edge| !edge.is_on(by.stream) && !edge.is_spent();
        if let Some(writer) = self.writer.as_ref().filter(others) {
            let reads = matches!(access, Access::Read | Access::ReadWrite);
            add_edge(
                edges,
                if reads {
                    writer.clone()
                } else {
                    writer.order_only()
                },
            );
        }
        if access != Access::Read {
            self.readers
                .iter()
                .filter(others)
                .for_each(|reader| add_edge(edges, reader.clone()));
        }
    }

    fn record(&mut self, access: Access, by: Newcomer<'_>) {
        let reads = access == Access::Read;
        let inherits = if reads || access == Access::Fence {
            0
        } else {
            by.count
        };
        if !reads {
            self.readers.clear();
        }
        let last = if reads {
            self.readers.last_mut()
        } else {
            self.writer.as_mut()
        };
        if let Some(last) = last.filter(|last| last.is_on(by.stream)) {
            (last.count, last.inherits) = (by.count, inherits);
            return;
        }
        let edge = Edge {
            stream: by.stream.clone(),
            count: by.count,
            inherits,
        };
        if !reads {
            self.writer = Some(edge);
            return;
        }
        if self.readers.len() > self.sweep_at.max(SWEEP_FLOOR) {
            // Keep one reader a stream: its latest.
            self.readers.retain(|reader| !reader.is_spent());
            self.readers
                .sort_unstable_by_key(|r| (Arc::as_ptr(&r.stream), u64::MAX - r.count));
            self.readers
                .dedup_by_key(|reader| Arc::as_ptr(&reader.stream));
            self.sweep_at = 2 * self.readers.len();
        }
        self.readers.push(edge);
    }

    /// Forgets what is spent, where that is cheap.
    fn tidy(&mut self) {
        self.writer.take_if(|writer| writer.is_spent());
        if self.readers.len() <= SWEEP_FLOOR {
            self.readers.retain(|reader| !reader.is_spent());
        }
    }

    /// Whether it is plain that both have the same hazards.
    fn is_like(&self, other: &Self) -> bool {
        let same = |a: &Edge, b: &Edge| a.is_on(&b.stream) && a.count == b.count;
        let same_writer = match (&self.writer, &other.writer) {
            (Some(a), Some(b)) => same(a, b),
            (a, b) => a.is_none() && b.is_none(),
        };
        let count = self.readers.len();
        same_writer
            && count <= SWEEP_FLOOR
            && count == other.readers.len()
            && self
                .readers
                .iter()
                .zip(&other.readers)
                .all(|(a, b)| same(a, b))
    }

    fn is_spent(&self) -> bool {
        self.writer.iter().chain(&self.readers).all(Edge::is_spent)
    }
}

/// Adds `edge`, merging it with the last if that is to the same stream.
fn add_edge(edges: &mut Edges, edge: Edge) {
    match edges.last_mut().filter(|last| last.is_on(&edge.stream)) {
        Some(last) => {
            last.count = last.count.max(edge.count);
            last.inherits = last.inherits.max(edge.inherits);
        }
        None if edge.is_spent() => {}
        None => edges.push(edge),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::error::Error;

    /// The edges of an access, as (stream, count, inherits).
    fn access(
        map: &mut HazardMap,
        (stream, count): (&Arc<Progress>, u64),
        range: Range<usize>,
        access: Access,
    ) -> Vec<(usize, u64, u64)> {
        let mut edges = Edges::new();
        map.access(range, access, Newcomer { stream, count }, &mut edges);
        edges
            .iter()
            .map(|edge| (edge.stream.key, edge.count, edge.inherits))
            .collect()
    }

    fn streams<const N: usize>() -> [Arc<Progress>; N] {
        std::array::from_fn(|key| Arc::new(Progress::new(key)))
    }

    #[test]
    fn only_overlapping_accesses_that_are_not_both_reads_conflict() {
        let (mut map, [a, b, c]) = (HazardMap::default(), streams());
        assert_eq!(access(&mut map, (&a, 1), 0..10, Access::Overwrite), []);
        assert_eq!(access(&mut map, (&b, 1), 10..20, Access::Read), []);
        assert_eq!(access(&mut map, (&c, 1), 9..15, Access::Read), [(0, 1, 1)]);
        assert_eq!(
            access(&mut map, (&a, 2), 15..16, Access::ReadWrite),
            [(1, 1, 0)]
        );
        assert_eq!(
            access(&mut map, (&b, 2), 9..10, Access::Overwrite),
            [(0, 1, 0), (2, 1, 0)]
        );
    }

    #[test]
    fn a_failed_write_poisons_its_bytes_until_each_is_overwritten() {
        let (mut map, [a, b, c]) = (HazardMap::default(), streams());
        access(&mut map, (&a, 1), 0..10, Access::Overwrite);
        a.fail(0, Error::invalid("skipped"));
        a.set_retired(1);
        assert_eq!(access(&mut map, (&b, 1), 0..5, Access::Overwrite), []);
        b.set_retired(1);
        assert_eq!(access(&mut map, (&c, 1), 0..5, Access::Read), []);
        assert_eq!(access(&mut map, (&c, 2), 4..6, Access::Read), [(0, 1, 1)]);
    }

    #[test]
    fn read_joins_the_spans_of_retired_slice_writes() {
        let (mut map, [a, b]) = (HazardMap::default(), streams());
        for slice in 0..1000 {
            access(
                &mut map,
                (&a, slice as u64 + 1),
                2 * slice..2 * slice + 1,
                Access::Overwrite,
            );
        }
        access(&mut map, (&b, 1), 0..2000, Access::Read);
        a.set_retired(999);
        assert_eq!(
            access(&mut map, (&b, 2), 0..2000, Access::Read),
            [(0, 1000, 1000)]
        );
        assert_eq!(Vec::from_iter(map.spans.keys().copied()), [0, 1998, 1999]);
        assert_eq!(
            access(&mut map, (&a, 1001), 7..8, Access::Overwrite),
            [(1, 2, 0)]
        );
    }

    #[test]
    fn retired_accesses_do_not_pile_up() {
        let (mut map, streams) = (HazardMap::default(), streams::<2>());
        for count in 1..10_000 {
            let stream = &streams[count as usize % 2];
            access(&mut map, (stream, count), 0..1, Access::Read);
            access(
                &mut map,
                (stream, count),
                count as usize..count as usize + 1,
                Access::Overwrite,
            );
            stream.set_retired(count);
        }
        assert!(map.spans.len() <= 2 * SWEEP_FLOOR);
        assert!(map.spans[&0].readers.len() <= 2 * SWEEP_FLOOR);
    }
}
