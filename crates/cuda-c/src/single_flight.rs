//! Lets loads of one source that overlap in time share one compile.
//!
//! The first load compiles on its own thread, and the others sleep on theirs. The compile goes on
//! while any of them is awaited.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::cache::Key;
use crate::error::{Error, ErrorKind, Result};
use crate::lock;

/// How often a compile, or a load that waits for one, looks whether it is still awaited.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Tells whether the result of a compile is still wanted. Once it has said no, it never says yes.
pub type IsWanted<'a> = &'a dyn Fn() -> bool;

/// The compiles under way, by their keys.
pub(crate) struct SingleFlight<T>(Mutex<BTreeMap<[u8; 32], Arc<Flight<T>>>>);

/// A compile that is under way.
struct Flight<T> {
    /// How many loads wait for the first one's compile. It rises only under the lock of the list.
    followers: AtomicUsize,
    result: Mutex<Option<Result<T>>>,
    finished: Condvar,
}

impl<T: Clone> SingleFlight<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Gives the result of the compile that is under way for `key`, or else runs `compile`.
    /// With no key, nothing is shared.
    pub(crate) fn share(
        &self,
        key: Option<&Key>,
        is_wanted: IsWanted<'_>,
        compile: impl FnOnce(IsWanted<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(key) = key.map(Key::finish) else {
            return compile(is_wanted);
        };
        let mut flights = lock(&self.0);
        if let Some(flight) = flights.get(&key).cloned() {
            flight.followers.fetch_add(1, Relaxed);
            drop(flights);
            let result = flight.wait(is_wanted);
            flight.followers.fetch_sub(1, Relaxed);
            return result;
        }
        let flight = Arc::new(Flight {
            followers: AtomicUsize::new(0),
            result: Mutex::new(None),
            finished: Condvar::new(),
        });
        flights.insert(key, flight.clone());
        drop(flights);

        let leader = Leader {
            flights: self,
            key,
            flight,
        };
        let has_followers = || leader.flight.followers.load(Relaxed) > 0;
        let result = compile(&|| is_wanted() || leader.stays_if(has_followers));
        *lock(&leader.flight.result) = Some(result.clone());
        result
    }
}

impl<T: Clone> Flight<T> {
    fn wait(&self, is_wanted: IsWanted<'_>) -> Result<T> {
        let mut result = lock(&self.result);
        while result.is_none() && is_wanted() {
            let waited = self.finished.wait_timeout(result, POLL_INTERVAL);
            result = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        result.clone().unwrap_or_else(|| Err(abandoned()))
    }
}

/// The load that compiles. Dropping it answers the others, also after a panic.
struct Leader<'a, T> {
    flights: &'a SingleFlight<T>,
    key: [u8; 32],
    flight: Arc<Flight<T>>,
}

impl<T> Leader<'_, T> {
    /// Takes the flight off the list unless `holds`. Both happen under one lock, so that no load
    /// joins a compile that is being given up.
    fn stays_if(&self, holds: impl FnOnce() -> bool) -> bool {
        let mut flights = lock(&self.flights.0);
        let stays = holds();
        let is_ours = |listed| Arc::ptr_eq(listed, &self.flight);
        if !stays && flights.get(&self.key).is_some_and(is_ours) {
            flights.remove(&self.key);
        }
        stays
    }
}

impl<T> Drop for Leader<'_, T> {
    fn drop(&mut self) {
        self.stays_if(|| false);
        lock(&self.flight.result).get_or_insert_with(|| {
            let message = "internal error: the compile that this load shared has panicked";
            Err(Error::new(ErrorKind::Unavailable, message))
        });
        self.flight.finished.notify_all();
    }
}

/// What a load that nobody awaits ends with.
pub(crate) fn abandoned() -> Error {
    Error::new(ErrorKind::Cancelled, "nobody awaits the load")
}
