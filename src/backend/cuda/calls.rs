//! Counts the driver calls that are under way, so that an exit can stop new ones and wait for those.
//!
//! Each thread counts its own, so a call takes no lock and writes nothing that another thread uses. A
//! caller raises its count and then reads `EXITING`, and [`stop`] sets `EXITING` and then reads the
//! counts. All four steps are `SeqCst`, so at least one of the two sees the other.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::threads::lock;

/// A call that is stuck behind a long kernel is not worth holding the exit for.
const MAX_WAIT: Duration = Duration::from_secs(1);

type Count = CachePadded<AtomicUsize>;

static EXITING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
/// The count of each thread that has made a call. A thread takes the lock for its first call only.
static COUNTS: Mutex<Vec<Weak<Count>>> = Mutex::new(Vec::new());

thread_local! {
    static COUNT: Arc<Count> = new_count();
}

#[cold]
fn new_count() -> Arc<Count> {
    let (count, mut counts) = (Arc::default(), lock(&COUNTS));
    counts.retain(|count| count.strong_count() > 0);
    counts.push(Arc::downgrade(&count));
    count
}

/// Runs `call`, which must not unwind, or gives `None` if the process is exiting.
pub(super) fn unless_exiting<T>(call: impl FnOnce() -> T) -> Option<T> {
    let mut call = Some(call);
    let mut counted = |count: &Arc<Count>| {
        count.fetch_add(1, SeqCst);
        let result = call.take().filter(|_| !is_exiting()).map(|call| call());
        count.fetch_sub(1, SeqCst);
        result
    };
    // A thread that is ending may have lost its thread-locals already.
    (COUNT.try_with(&mut counted)).unwrap_or_else(|_| counted(&new_count()))
}

pub(super) fn is_exiting() -> bool {
    EXITING.load(SeqCst)
}

/// Refuses further calls, and lets those under way end before the driver tears itself down.
pub(super) fn stop() {
    EXITING.store(true, SeqCst);
    let deadline = Instant::now() + MAX_WAIT;
    while under_way() > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn under_way() -> usize {
    let counts = lock(&COUNTS);
    let live = counts.iter().filter_map(Weak::upgrade);
    live.map(|count| count.load(SeqCst)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_counts_its_own_calls_and_an_exit_sees_them_all() {
        struct CallsOnDrop;
        impl Drop for CallsOnDrop {
            fn drop(&mut self) {
                assert_eq!(unless_exiting(under_way), Some(2));
            }
        }
        thread_local!(static OUTLIVES_THE_COUNT: CallsOnDrop = const { CallsOnDrop });

        let on_another_thread = || {
            OUTLIVES_THE_COUNT.with(|_| ());
            unless_exiting(|| (COUNT.with(|count| count.load(SeqCst)), under_way()))
        };
        let seen = unless_exiting(|| std::thread::spawn(on_another_thread).join().unwrap());
        assert_eq!(seen.flatten(), Some((1, 2)));
        assert_eq!(under_way(), 0);
    }
}
