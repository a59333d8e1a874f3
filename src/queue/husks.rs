//! Reusing the boxes of retired operations.
//!
//! One thread queues an operation and another retires it, which is the pattern that allocators serve
//! worst. So each thread keeps empty boxes, and trades them with the others a bundle at a time.

use std::cell::RefCell;
use std::sync::Mutex;

use super::op::Op;
use crate::threads::lock;

const BUNDLE: usize = 64;

/// Enough for a stream at its default soft limit, and under half a megabyte.
const MOST_BUNDLES: usize = 16;

thread_local! {
    static KEPT: RefCell<Vec<Op>> = const { RefCell::new(Vec::new()) };
}

/// Full bundles, and the emptied lists that once held some.
static DEPOT: Mutex<[Vec<Vec<Op>>; 2]> = Mutex::new([Vec::new(), Vec::new()]);

/// An empty operation, if there is a spare one.
#[inline]
pub(super) fn take() -> Option<Op> {
    let take = |kept: &RefCell<Vec<Op>>| {
        let kept = &mut *kept.borrow_mut();
        if kept.is_empty() {
            let [full, emptied] = &mut *lock(&DEPOT);
            let list = std::mem::replace(kept, full.pop()?);
            if emptied.len() < MOST_BUNDLES {
                emptied.push(list);
            }
        }
        let op = kept.pop();
        if let [.., after_next, next] = &kept[..] {
            after_next.fetch();
            next.fetch_reply();
        }
        op
    };
    KEPT.try_with(take).ok().flatten()
}

/// Keeps `op`, which is empty, so that dropping it runs no code but the allocator's.
#[inline]
pub(super) fn give(op: Op) {
    let _ = KEPT.try_with(|kept| {
        let kept = &mut *kept.borrow_mut();
        if kept.len() >= BUNDLE {
            let mut depot = lock(&DEPOT);
            let [full, emptied] = &mut *depot;
            if full.len() < MOST_BUNDLES {
                full.push(std::mem::replace(kept, emptied.pop().unwrap_or_default()));
            } else {
                drop(depot);
                kept.clear();
            }
        }
        kept.push(op);
    });
}
