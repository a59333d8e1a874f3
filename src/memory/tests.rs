//! The ledger beside a model that keeps plain lists, and works everything else out from them.

use std::ops::Range;

use proptest::prelude::*;

use super::ledger::Ledger;
use super::segments::{Extent, Layout, Taken};
use crate::types::region::{BLOCK_ALIGN, Block};

#[derive(Clone, Debug)]
enum Step {
    /// With `is_tight`, the heap has only the smallest segment to give.
    Allocate {
        bytes: usize,
        is_tight: bool,
    },
    Free(prop::sample::Index),
    Abandon(prop::sample::Index),
    Trim(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let bytes = prop_oneof![1..2000usize, 1..200_000usize, 1..4_000_000usize];
    let step = prop_oneof![
        20 => (bytes, any::<bool>()).prop_map(|(bytes, is_tight)| Step::Allocate { bytes, is_tight }),
        18 => any::<prop::sample::Index>().prop_map(Step::Free),
        1 => any::<prop::sample::Index>().prop_map(Step::Abandon),
        1 => (0..2_000_000usize).prop_map(Step::Trim),
    ];
    prop::collection::vec(step, 0..150)
}

fn layouts() -> impl Strategy<Value = Layout> {
    let split = [0, BLOCK_ALIGN].map(|gap| Layout::Split { gap });
    prop::sample::select([split, [Layout::Whole, Layout::Exact]].concat())
}

struct Segment {
    bytes: Range<usize>,
    is_small: bool,
    /// The step at which a lease in it last ended.
    last_used: usize,
}

struct Model {
    layout: Layout,
    segments: Vec<Segment>,
    live: Vec<(Taken, usize)>,
    abandoned: Vec<(Taken, usize)>,
    /// Segments are adjacent, so that a merge across two would show.
    next_address: usize,
    peak: usize,
}

fn is_small(bytes: usize) -> bool {
    bytes <= 1 << 20
}

impl Model {
    /// The bytes that are taken in `segment`, in order.
    fn taken_in(&self, segment: &Segment) -> Vec<Range<usize>> {
        let all = (self.live.iter().chain(&self.abandoned)).map(|&(taken, bytes)| {
            taken.block as usize..taken.block as usize + self.layout.smallest_segment(bytes)
        });
        let mut inside = Vec::from_iter(all.filter(|run| segment.bytes.contains(&run.start)));
        inside.sort_by_key(|run| run.start);
        inside
    }

    /// The free runs of `segment`. It checks that no two taken runs overlap or lack their gap.
    fn free_in(&self, segment: &Segment) -> Vec<usize> {
        let taken = self.taken_in(segment);
        let Layout::Split { gap } = self.layout else {
            assert!(taken.len() <= 1 && taken.iter().all(|run| run.end <= segment.bytes.end));
            return Vec::from_iter(taken.is_empty().then_some(segment.bytes.len()));
        };
        let (mut runs, mut start) = (Vec::new(), segment.bytes.start);
        for run in taken {
            assert!(start <= run.start && run.end <= segment.bytes.end);
            runs.push((run.start - start).saturating_sub(gap));
            start = run.end + gap;
        }
        runs.push(segment.bytes.end.saturating_sub(start));
        runs
    }

    fn idle(&self) -> impl Iterator<Item = &Segment> {
        (self.segments.iter()).filter(|segment| self.taken_in(segment).is_empty())
    }

    fn in_use(&self) -> usize {
        self.live.iter().map(|(_, bytes)| bytes).sum()
    }

    /// How many bytes of a free run the ledger may count to the lease before it. A rest that holds
    /// only a gap is not split off.
    fn slack(&self) -> usize {
        match self.layout {
            Layout::Split { gap } => gap,
            Layout::Whole | Layout::Exact => 0,
        }
    }

    fn must_serve(&self, bytes: usize) -> bool {
        let serves = |segment: &Segment, run: usize| match self.layout {
            Layout::Split { .. } => {
                segment.is_small == is_small(bytes) && run >= bytes + self.slack()
            }
            Layout::Whole => (bytes..=bytes + bytes / 2).contains(&run),
            Layout::Exact => run == bytes,
        };
        let mut segments = self.segments.iter();
        segments.any(|each| self.free_in(each).into_iter().any(|run| serves(each, run)))
    }

    fn allocate(&mut self, ledger: &mut Ledger, bytes: usize, is_tight: bool) {
        let has_room = self.in_use() + bytes <= ledger.limit;
        assert_eq!(ledger.has_room(bytes), has_room);
        let busy = self
            .segments
            .iter()
            .filter(|each| !self.taken_in(each).is_empty());
        let is_short = busy.map(|each| each.bytes.len()).sum::<usize>() + bytes > ledger.limit;
        let taken = match ledger.take(bytes) {
            Some(taken) => taken,
            None if !has_room => return,
            None => {
                assert!(!self.must_serve(bytes), "a free run was passed over");
                let growth = ledger.begin_growth(bytes);
                let size = if is_tight {
                    growth.smallest
                } else {
                    growth.preferred
                };
                let start = self.next_address;
                self.next_address += size.next_multiple_of(BLOCK_ALIGN);
                self.segments.push(Segment {
                    bytes: start..start + size,
                    is_small: is_small(bytes),
                    last_used: 0,
                });
                let block = start as Block;
                ledger.end_growth(Extent { block, bytes: size }, bytes)
            }
        };
        assert!(has_room && (taken.block as usize).is_multiple_of(BLOCK_ALIGN));
        let (layout, home) = (self.layout, self.segment_of(taken));
        match layout {
            Layout::Split { .. } => assert!(home.is_small == is_small(bytes) || is_short),
            Layout::Whole => assert_eq!(home.bytes.start, taken.block as usize),
            Layout::Exact => assert_eq!(home.bytes.len(), bytes),
        }
        self.live.push((taken, bytes));
        self.peak = self.peak.max(self.in_use());
    }

    fn segment_of(&mut self, taken: Taken) -> &mut Segment {
        let mut segments = self.segments.iter_mut();
        let home = segments.find(|segment| segment.bytes.contains(&(taken.block as usize)));
        home.expect("a lease is in a segment")
    }

    /// Takes back the evicted segments. With `by_age`, each must be the one that was idle longest,
    /// unless it is over the cache's limit by itself.
    fn free_evicted(&mut self, ledger: &mut Ledger, by_age: bool) {
        for extent in std::mem::take(&mut ledger.evicted) {
            let bytes = extent.block as usize..extent.block as usize + extent.bytes;
            assert!(self.idle().any(|segment| segment.bytes == bytes));
            if by_age && extent.bytes <= ledger.cache_limit {
                let oldest = self.idle().min_by_key(|segment| segment.last_used);
                assert_eq!(oldest.map(|segment| &segment.bytes), Some(&bytes));
            }
            self.segments.retain(|segment| segment.bytes != bytes);
            ledger.note_freed(extent);
        }
    }

    fn check(&self, ledger: &Ledger) {
        let stats = ledger.stats();
        let size = |segment: &Segment| segment.bytes.len();
        assert_eq!(stats.in_use, self.in_use());
        assert_eq!((stats.count, stats.peak), (self.live.len(), self.peak));
        assert_eq!(
            stats.reserved,
            self.segments.iter().map(size).sum::<usize>()
        );
        assert_eq!(stats.cached, self.idle().map(size).sum::<usize>());
        assert!(stats.cached <= ledger.cache_limit);
        let runs = self.segments.iter().flat_map(|each| self.free_in(each));
        let largest = runs.max().unwrap_or(0);
        assert!(
            (largest.saturating_sub(self.slack())..=largest).contains(&stats.largest_free_block)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn ledger_agrees_with_the_model(
        layout in layouts(),
        limit in prop_oneof![Just(1 << 40), 1..16_000_000usize],
        cache_limit in prop_oneof![Just(usize::MAX), 0..4_000_000usize],
        steps in steps(),
    ) {
        let mut ledger = Ledger::new(layout, limit, cache_limit);
        let (segments, live, abandoned) = Default::default();
        let mut model = Model { layout, segments, live, abandoned, next_address: 0, peak: 0 };
        for (time, step) in steps.into_iter().enumerate() {
            match step {
                Step::Allocate { bytes, is_tight } => model.allocate(&mut ledger, bytes, is_tight),
                Step::Free(_) | Step::Abandon(_) if model.live.is_empty() => {}
                Step::Free(index) => {
                    let (taken, bytes) = model.live.remove(index.index(model.live.len()));
                    ledger.release(bytes, Some(taken), None);
                    model.segment_of(taken).last_used = time;
                }
                Step::Abandon(index) => {
                    let lease = model.live.remove(index.index(model.live.len()));
                    ledger.release(lease.1, None, None);
                    model.abandoned.push(lease);
                }
                Step::Trim(keep) => {
                    ledger.evict_down_to(keep);
                    assert!(ledger.cached() <= keep);
                }
            }
            model.free_evicted(&mut ledger, !matches!(step, Step::Allocate { .. }));
            model.check(&ledger);
        }
    }
}

#[test]
fn only_segments_that_stayed_idle_time_out() {
    let mut ledger = Ledger::new(Layout::Exact, 1 << 20, usize::MAX);
    for bytes in [1000, 2000] {
        ledger.begin_growth(bytes);
        let block = 4 * bytes as Block;
        let taken = ledger.end_growth(Extent { block, bytes }, bytes);
        ledger.release(bytes, Some(taken), None);
    }
    let time = ledger.now();
    let reused = ledger.take(1000);
    ledger.release(1000, reused, None);
    ledger.evict_idle_before(time);
    assert_eq!((ledger.cached(), ledger.evicted.len()), (1000, 1));
}
