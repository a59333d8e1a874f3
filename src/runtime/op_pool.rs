//! Reusing the boxes of retired operations.
//!
//! One thread queues an operation and another retires it, which is the pattern that allocators serve
//! worst. So each thread keeps empty boxes, and trades them through a device's pool in bundles.

use std::cell::RefCell;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::op::{Body, Op};
use super::ops::Work;
use crate::threads::prefetch;
use crate::threads::sync::{IS_MODEL, OrderedMutex, Rank};

const BUNDLE: usize = 64;

/// Enough for a stream at its default soft limit, and under half a megabyte.
const MAX_BUNDLES: usize = 16;

thread_local! {
    static AT_HAND: RefCell<Vec<Op>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct OpPool(CachePadded<OrderedMutex<Bundles>>);

#[derive(Default)]
struct Bundles {
    full: Vec<Vec<Op>>,
    /// Lists that once were full, for their memory.
    emptied: Vec<Vec<Op>>,
}

impl OpPool {
    pub(super) fn new() -> Self {
        Self(CachePadded::new(OrderedMutex::new(
            Rank::Leaf,
            Bundles::default(),
        )))
    }

    /// An operation that does `work`, which is made in place since it is too large to move cheaply.
    #[inline(always)]
    pub(super) fn op(&self, work: impl FnOnce() -> Work) -> Op {
        let mut op = self.take().unwrap_or_else(Body::empty);
        // What was there holds nothing, and to read it would wait for the other core.
        std::mem::forget(std::mem::replace(&mut op.work, work()));
        let header = op.work.header();
        std::mem::forget(std::mem::replace(&mut op.header, header));
        op.reply = None;
        op
    }

    fn take(&self) -> Option<Op> {
        let take = |at_hand: &RefCell<Vec<Op>>| {
            let at_hand = &mut *at_hand.borrow_mut();
            if at_hand.is_empty() {
                let mut bundles = self.0.lock();
                let emptied = std::mem::replace(at_hand, bundles.full.pop()?);
                if bundles.emptied.len() < MAX_BUNDLES {
                    bundles.emptied.push(emptied);
                }
            }
            let op = at_hand.pop();
            if let [.., after_next, next] = &at_hand[..] {
                after_next.prefetch();
                next.reply
                    .iter()
                    .for_each(|reply| prefetch::shared(&reply.0));
            }
            op
        };
        // A model's threads share the thread-locals, and its runs must share nothing.
        (!IS_MODEL).then(|| AT_HAND.try_with(take).ok())??
    }

    /// Keeps `op`, which has been settled, so that dropping it runs no code but the allocator's.
    #[inline]
    pub(super) fn recycle(&self, mut op: Op) {
        debug_assert!(matches!(op.work, Work::Marker) && op.holds.is_empty());
        if IS_MODEL {
            return;
        }
        op.header.dependencies = SmallVec::new();
        if op.holds.spilled() {
            op.holds = SmallVec::new();
        }
        let _ = AT_HAND.try_with(|at_hand| {
            let at_hand = &mut *at_hand.borrow_mut();
            if at_hand.len() >= BUNDLE {
                let mut bundles = self.0.lock();
                if bundles.full.len() < MAX_BUNDLES {
                    let emptied = bundles.emptied.pop().unwrap_or_default();
                    bundles.full.push(std::mem::replace(at_hand, emptied));
                }
                drop(bundles);
                at_hand.clear();
            }
            at_hand.push(op);
        });
    }
}
