//! A caching allocator. Taking and returning a span makes no driver call.
//!
//! A lease is dropped only after all work on it has retired, so a free span is unused and any
//! stream may have it next.
//!
//! The heap is never called under the lock of the state, because a free may wait for the whole GPU.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use tokio::sync::Notify;

use super::ledger::{Growth, Ledger};
use super::segments::{Extent, Layout, Taken};
use crate::backend::Heap;
use crate::threads::timer::Alarm;
use crate::threads::{self, Venue, caught, foreign, lock};
use crate::types::config::DeviceConfig;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;
use crate::types::stats::MemoryStats;

/// If this variable is `0`, each buffer is a driver allocation of exactly its size.
const SPLIT_SWITCH: &str = "STREAM_EXECUTOR_SUBALLOCATE";

/// Getting a segment again takes about 100 µs, which is nothing beside this much idleness.
const CACHE_TIMEOUT: Duration = Duration::from_secs(5);

/// The memory of one heap, with a limit on the bytes in use and a cache of idle segments.
pub(crate) struct MemoryPool {
    heap: Arc<dyn Heap>,
    pub(super) venue: Venue,
    pub(super) state: Mutex<State>,
    /// This lock is held while segments go back to the heap, so that a trim waits for frees under
    /// way.
    freeing: Mutex<()>,
    /// Notified when memory comes back, while `State::listeners` is not 0.
    pub(super) released: Notify,
}

pub(super) struct State {
    pub(super) ledger: Ledger,
    /// Whether a job is giving the evicted segments back to the heap.
    is_freeing: bool,
    /// `None` if idle segments stay.
    cache_timeout: Option<Duration>,
    /// The next look for idle segments, and the ledger's time when that was set.
    alarm: Option<(Alarm, u64)>,
    pub(super) listeners: usize,
    pub(super) queue: Queue,
}

/// The requests that wait until there is memory for them.
#[derive(Default)]
pub(super) struct Queue {
    /// The size of each, and where its answer goes, in order of arrival.
    pub(super) requests: BTreeMap<u64, (usize, oneshot::Sender<Result<Lease>>)>,
    pub(super) arrivals: u64,
    /// Whether a job is serving the requests.
    is_served: bool,
    /// Whether anything has changed since that job last tried the first request.
    has_news: bool,
}

impl MemoryPool {
    pub(crate) fn new(heap: Arc<dyn Heap>, limit: usize, venue: Venue) -> Arc<Self> {
        static MAY_SPLIT: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os(SPLIT_SWITCH).is_none_or(|value| value != "0"));
        let layout = match heap.gap() {
            _ if !*MAY_SPLIT => Layout::Exact,
            Some(gap) => Layout::Split { gap },
            None => Layout::Whole,
        };
        let state = State {
            ledger: Ledger::new(layout, bounded(limit), heap.cache_limit()),
            is_freeing: false,
            // Nothing on a Mock may depend on real time.
            cache_timeout: matches!(venue, Venue::Worker(_)).then_some(CACHE_TIMEOUT),
            alarm: None,
            listeners: 0,
            queue: Queue::default(),
        };
        Arc::new(Self {
            heap,
            venue,
            state: Mutex::new(state),
            freeing: Mutex::default(),
            released: Notify::new(),
        })
    }

    pub(crate) fn set_limit(self: &Arc<Self>, limit: usize) {
        let mut state = lock(&self.state);
        state.ledger.limit = bounded(limit);
        state.ledger.evict_excess();
        self.offer_room(state);
    }

    /// Applies the settings of the cache that `config` gives.
    pub(crate) fn configure_cache(self: &Arc<Self>, config: &DeviceConfig) {
        let mut state = lock(&self.state);
        if let Some(limit) = config.cache_limit {
            state.ledger.cache_limit = limit;
            state.ledger.evict_excess();
        }
        if let (Some(timeout), Venue::Worker(_)) = (config.cache_timeout, &self.venue) {
            state.cache_timeout = Instant::now().checked_add(timeout).map(|_| timeout);
            state.alarm = None;
        }
        self.tidy(state);
    }

    pub(crate) fn stats(&self) -> MemoryStats {
        lock(&self.state).ledger.stats()
    }

    /// Leases `bytes` from a free span, if there is one and the limit allows it. Otherwise it gives
    /// the lock back.
    pub(super) fn take<'a>(
        self: &Arc<Self>,
        mut state: MutexGuard<'a, State>,
        bytes: usize,
    ) -> Result<Lease, MutexGuard<'a, State>> {
        let Some(span) = state.ledger.take(bytes) else {
            return Err(state);
        };
        self.tidy(state);
        Ok(self.lease(span, bytes))
    }

    /// Leases `bytes`, which is not 0, with unspecified contents. It never waits for other leases.
    /// Blocks in the heap, unless a free span serves it.
    pub(crate) fn allocate_now(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        self.obtain(bytes, true)
    }

    /// While the heap is asked, the request counts against the limit only if it `holds_room`. One
    /// that is tried again and again must not, or it would have others refused.
    fn obtain(self: &Arc<Self>, bytes: usize, holds_room: bool) -> Result<Lease> {
        let mut state = match self.take(lock(&self.state), bytes) {
            Ok(lease) => return Ok(lease),
            Err(state) if !state.ledger.has_room(bytes) => {
                return Err(state.ledger.over_limit(bytes));
            }
            Err(state) => state,
        };
        let growth = state.ledger.begin_growth(bytes);
        if !holds_room {
            state.ledger.count_out(bytes);
        }
        self.tidy(state);
        let grown = caught(|| self.new_segment(growth)).unwrap_or_else(|panic| {
            let message = format!("internal error: {panic}");
            Err(Error::new(ErrorKind::Unavailable, message))
        });

        let mut state = lock(&self.state);
        let ledger = &mut state.ledger;
        if holds_room {
            ledger.count_out(bytes);
        }
        let leased = match grown {
            Ok(extent) if holds_room || ledger.has_room(bytes) => {
                ledger.count_in(bytes);
                Ok(ledger.end_growth(extent, bytes))
            }
            Ok(extent) => {
                ledger.discard(extent);
                Err(ledger.over_limit(bytes))
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                (ledger.take_from(bytes, true)).ok_or_else(|| ledger.explain(bytes, error))
            }
            Err(error) => Err(error),
        };
        // The room that a refused request has held must be offered in the same instant as it ends.
        match holds_room && leased.is_err() {
            true => self.offer_room(state),
            false => self.tidy(state),
        }
        leased.map(|span| self.lease(span, bytes))
    }

    /// Asks the heap for the preferred size, then for the smallest, and then for that once more
    /// with the cache emptied. Blocks.
    fn new_segment(&self, growth: Growth) -> Result<Extent> {
        let ask = |bytes| (self.heap.allocate(bytes)).map(|block| Extent { block, bytes });
        if growth.needs_room {
            self.free_evicted();
        }
        if growth.preferred > growth.smallest {
            match ask(growth.preferred) {
                Err(error) if error.kind() != ErrorKind::DeviceLost => {}
                result => return result,
            }
        }
        ask(growth.smallest).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.trim(0);
            ask(growth.smallest)
        })
    }

    fn lease(self: &Arc<Self>, span: Taken, bytes: usize) -> Lease {
        Lease {
            pool: self.clone(),
            span,
            bytes,
            ticket: AtomicU64::new(HELD),
            abandoned: AtomicBool::new(false),
        }
    }

    /// Gives every idle segment back to the heap.
    pub(crate) async fn empty_cache(self: &Arc<Self>) -> Result<()> {
        let pool = self.clone();
        self.venue
            .call(move || {
                pool.trim(0);
                Ok(())
            })
            .await
    }

    /// Gives idle segments back to the heap until `keep` bytes at most are left. Blocks.
    pub(crate) fn trim(&self, keep: usize) {
        // Evicting one at a time leaves the others to serve requests while a free waits.
        self.free_while(|ledger| ledger.evict_one_over(keep));
    }

    /// Blocks until the heap has every evicted segment back.
    fn free_evicted(&self) {
        self.free_while(|_| ());
    }

    /// Frees evicted segments until there is none, even after `evict` has had its turn.
    fn free_while(&self, evict: impl Fn(&mut Ledger)) {
        let _freeing = lock(&self.freeing);
        loop {
            let mut state = lock(&self.state);
            evict(&mut state.ledger);
            let Some(extent) = state.ledger.evicted.pop() else {
                state.is_freeing = false;
                if state.ledger.cached() == 0 {
                    state.alarm = None;
                }
                return;
            };
            drop(state);
            // SAFETY: the segment came from this heap with this size, and has no lease.
            unsafe { self.heap.free(extent.block, extent.bytes) };
            lock(&self.state).ledger.note_freed(extent);
        }
    }

    /// Unlocks the pool, and sees to it that evicted and idle segments go back to the heap.
    fn tidy(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.alarm.is_none()
            && state.ledger.cached() > 0
            && let Some(timeout) = state.cache_timeout
        {
            let pool = Arc::downgrade(self);
            let ring = move || pool.upgrade().iter().for_each(Self::evict_idle);
            state.alarm = Alarm::set(timeout, ring).map(|alarm| (alarm, state.ledger.now()));
        }
        if !state.ledger.evicted.is_empty() && !std::mem::replace(&mut state.is_freeing, true) {
            drop(state);
            self.start(|pool| pool.free_evicted());
        }
    }

    /// Evicts the segments that have been idle ever since the alarm was set.
    fn evict_idle(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if let Some((_, time)) = state.alarm.take_if(|(alarm, _)| alarm.is_due()) {
            state.ledger.evict_idle_before(time);
        }
        self.tidy(state);
    }

    /// Like [`tidy`](Self::tidy), and has the requests that wait for memory try again.
    pub(super) fn offer_room(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let State { ledger, queue, .. } = &mut *state;
        let mut must_serve = false;
        if let Some((_, &(bytes, _))) = queue.requests.first_key_value() {
            queue.has_news = true;
            let has_answer = ledger.has_room(bytes) || !ledger.may_get_room(bytes);
            must_serve = has_answer && !std::mem::replace(&mut queue.is_served, true);
        }
        let has_listeners = state.listeners > 0;
        self.tidy(state);
        if has_listeners {
            // Wakers are foreign code.
            let _ = foreign(|| self.released.notify_waiters());
        }
        if must_serve {
            self.start(Self::serve);
        }
    }

    /// Answers the queue's requests in order, until one has to wait. The pool does this, and not
    /// each future, so that a future that is not polled holds up no other. Blocks.
    fn serve(self: &Arc<Self>) {
        loop {
            let mut state = lock(&self.state);
            let queue = &mut state.queue;
            let first = queue.requests.first_key_value().filter(|_| queue.has_news);
            let Some((&arrival, &(bytes, _))) = first else {
                queue.is_served = false;
                return;
            };
            queue.has_news = false;
            drop(state);

            let answer = self.obtain(bytes, false);
            let mut state = lock(&self.state);
            let is_short = (answer.as_ref()).is_err_and(|it| it.kind() == ErrorKind::OutOfMemory);
            // With news, even the last lease may have ended since the refusal.
            if is_short && (state.queue.has_news || state.ledger.may_get_room(bytes)) {
                continue;
            }
            let request = state.queue.requests.remove(&arrival);
            state.queue.has_news = true;
            drop(state);
            let _ = foreign(|| request.map(|(_, sender)| drop(sender.send(answer))));
        }
    }

    /// Runs `job` on a worker, or on a Mock at once.
    fn start(self: &Arc<Self>, job: fn(&Arc<Self>)) {
        match self.venue {
            Venue::Caller => job(self),
            Venue::Worker(_) => {
                let pool = self.clone();
                threads::spawn(move || job(&pool));
            }
        }
    }
}

/// No allocation is larger than this, so sums and roundings of sizes under a limit cannot overflow.
fn bounded(limit: usize) -> usize {
    limit.min(isize::MAX as usize)
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        let ledger = &mut lock(&self.state).ledger;
        ledger.evict_down_to(0);
        let (heap, evicted) = (self.heap.clone(), std::mem::take(&mut ledger.evicted));
        if evicted.is_empty() {
            return;
        }
        threads::spawn(move || {
            for Extent { block, bytes } in evicted {
                // SAFETY: as in `free_while`.
                unsafe { heap.free(block, bytes) };
            }
        });
    }
}

/// In `Lease::ticket`, these say that it is not leaving yet, and that the ledger has let go of it.
const HELD: u64 = u64::MAX;
const ENDED: u64 = u64::MAX - 1;

/// The use of one span. Dropping it never blocks.
pub(crate) struct Lease {
    pool: Arc<MemoryPool>,
    span: Taken,
    bytes: usize,
    /// Its ticket once it is leaving. It changes only under the lock of the pool.
    ticket: AtomicU64,
    abandoned: AtomicBool,
}

impl Lease {
    /// Returns the bytes that were asked for. They start a block of their own, whatever segment
    /// they are in.
    pub(crate) fn region(&self) -> Region {
        Region {
            block: self.span.block,
            offset: 0,
            len: self.bytes,
        }
    }

    /// Says that only queued work holds the lease now, so that allocations may wait for it.
    pub(crate) fn leave(&self) {
        let mut state = lock(&self.pool.state);
        if self.ticket.load(Relaxed) == HELD {
            (self.ticket).store(state.ledger.announce_leaving(self.bytes), Relaxed);
        }
    }

    /// Leaks the span, and so its segment, because a faulted driver might still touch it.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    /// Leaks the span now. A stuck thread may hold the lease for ever, so nobody must wait for it.
    pub(crate) fn write_off(&self) {
        self.abandon();
        self.end();
    }

    fn end(&self) {
        let mut state = lock(&self.pool.state);
        let ticket = self.ticket.load(Relaxed);
        if ticket != ENDED {
            self.ticket.store(ENDED, Relaxed);
            let span = (!self.abandoned.load(Relaxed)).then_some(self.span);
            (state.ledger).release(self.bytes, span, (ticket != HELD).then_some(ticket));
            self.pool.offer_room(state);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
    }
}
