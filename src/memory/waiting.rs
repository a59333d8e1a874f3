//! Allocating from a task, and waiting for memory when it is short.

use std::sync::Arc;

use futures::channel::oneshot;

use super::pool::{Lease, MemoryPool};
use crate::threads::lock;
use crate::types::error::{ErrorKind, Result};

/// What a request does when memory is short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Fail,
    /// It waits for the leases that are already [leaving](Lease::leave), and not for later ones.
    WaitForLeaving,
    /// It waits for as long as the end of a lease could help, behind earlier requests of this kind.
    Queue,
}

impl MemoryPool {
    /// Leases `bytes`, which is not 0, if that takes no call of the heap and no wait.
    pub(crate) fn try_allocate(
        self: &Arc<Self>,
        bytes: usize,
        shortage: Shortage,
    ) -> Option<Lease> {
        let state = lock(&self.state);
        if shortage == Shortage::Queue && !state.queue.requests.is_empty() {
            return None;
        }
        self.take(state, bytes).ok()
    }

    /// Leases `bytes`, which is not 0, with unspecified contents.
    pub(crate) async fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        shortage: Shortage,
    ) -> Result<Lease> {
        match shortage {
            Shortage::Fail => self.attempt(bytes).await,
            Shortage::WaitForLeaving => self.allocate_after_leaving(bytes).await,
            Shortage::Queue => self.allocate_in_turn(bytes).await,
        }
    }

    /// Like [`allocate_now`](Self::allocate_now), with any call of the heap on a worker.
    async fn attempt(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        match self.take(lock(&self.state), bytes) {
            Ok(lease) => return Ok(lease),
            Err(state) if state.ledger.has_room(bytes) => {}
            Err(state) => return Err(state.ledger.over_limit(bytes)),
        }
        let pool = self.clone();
        self.venue.call(move || pool.allocate_now(bytes)).await
    }

    async fn allocate_after_leaving(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        let horizon = {
            let mut state = lock(&self.state);
            state.listeners += 1;
            state.ledger.horizon()
        };
        let _listening = scopeguard::guard((), |()| lock(&self.state).listeners -= 1);
        // Each refusal by the heap empties the cache, so after one the heap is asked only once more.
        let mut is_refused = false;
        loop {
            let released = self.released.notified();
            let (expects_room, has_room) = match self.take(lock(&self.state), bytes) {
                Ok(lease) => return Ok(lease),
                Err(state) => (
                    state.ledger.expects_room(bytes, horizon),
                    state.ledger.has_room(bytes),
                ),
            };
            if !expects_room {
                return self.attempt(bytes).await;
            }
            if has_room && !is_refused {
                match self.attempt(bytes).await {
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => is_refused = true,
                    result => return result,
                }
            }
            released.await;
        }
    }

    async fn allocate_in_turn(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        let (arrival, is_first) = {
            let mut state = lock(&self.state);
            if bytes > state.ledger.limit {
                return Err(state.ledger.over_limit(bytes));
            }
            state.queue.arrivals += 1;
            (state.queue.arrivals, state.queue.requests.is_empty())
        };
        // Only a request that has been refused joins an empty queue, so that an ordinary call of
        // the heap holds up nobody.
        if is_first {
            match self.attempt(bytes).await {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                result => return result,
            }
        }
        let (sender, receiver) = oneshot::channel();
        let _place = scopeguard::guard((), |()| {
            let mut state = lock(&self.state);
            if let Some(_request) = state.queue.requests.remove(&arrival) {
                self.offer_room(state);
            }
        });
        {
            let mut state = lock(&self.state);
            state.queue.requests.insert(arrival, (bytes, sender));
            self.offer_room(state);
        }
        let answer = receiver.await;
        answer.expect("a request leaves the queue with its answer, or with its future")
    }
}
