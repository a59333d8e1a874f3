//! Lets loads of one source that overlap in time share one compile.
//!
//! The first load compiles on its own thread, and the others sleep on theirs. The compile goes on
//! while any of them is awaited.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::cache::Key;
use crate::threads::{Interest, lock};
use crate::types::error::{Error, ErrorKind, Result};

/// How often a compile, or a load that waits for one, looks whether it is still awaited.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(20);

/// Tells a compile whether to go on. Once it has said no, it never says yes.
pub(super) type IsWanted<'a> = &'a dyn Fn() -> bool;

/// The compiles under way, by their keys.
pub(super) struct Flights<T>(Mutex<BTreeMap<[u8; 32], Arc<Flight<T>>>>);

struct Flight<T> {
    /// One for each load that has joined. It is locked only under the lock of [`Flights`].
    interests: Mutex<Vec<Interest>>,
    result: Mutex<Option<Result<T>>>,
    landed: Condvar,
}

impl<T: Clone> Flights<T> {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Gives the result of the compile that is under way for `key`, or else runs `compile`.
    /// With no key, nothing is shared.
    pub(super) fn share(
        &self,
        key: Option<&Key>,
        interest: &Interest,
        compile: impl FnOnce(IsWanted<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(key) = key.map(Key::finish) else {
            return compile(&|| interest.is_alive());
        };
        let mut flights = lock(&self.0);
        if let Some(flight) = flights.get(&key).cloned() {
            let mut interests = lock(&flight.interests);
            interests.retain(Interest::is_alive);
            interests.push(interest.clone());
            drop((interests, flights));
            return flight.wait(interest);
        }
        let flight = Arc::new(Flight {
            interests: Mutex::new(vec![interest.clone()]),
            result: Mutex::new(None),
            landed: Condvar::new(),
        });
        flights.insert(key, flight.clone());
        drop(flights);

        let leader = Leader {
            flights: self,
            key,
            flight,
        };
        let result = compile(&|| leader.stays_if(|all| all.iter().any(Interest::is_alive)));
        *lock(&leader.flight.result) = Some(result.clone());
        result
    }
}

impl<T: Clone> Flight<T> {
    fn wait(&self, interest: &Interest) -> Result<T> {
        let mut result = lock(&self.result);
        while result.is_none() && interest.is_alive() {
            let waited = self.landed.wait_timeout(result, HEARTBEAT);
            result = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        result.clone().unwrap_or_else(|| Err(abandoned()))
    }
}

/// The load that compiles. Dropping it answers the others, also after a panic.
struct Leader<'a, T> {
    flights: &'a Flights<T>,
    key: [u8; 32],
    flight: Arc<Flight<T>>,
}

impl<T> Leader<'_, T> {
    /// Takes the flight off the list unless `holds`. Both happen under one lock, so that no load
    /// joins a compile that is being given up.
    fn stays_if(&self, holds: impl FnOnce(&[Interest]) -> bool) -> bool {
        let mut flights = lock(&self.flights.0);
        let stays = holds(&lock(&self.flight.interests));
        let is_ours = |listed| Arc::ptr_eq(listed, &self.flight);
        if !stays && flights.get(&self.key).is_some_and(is_ours) {
            flights.remove(&self.key);
        }
        stays
    }
}

impl<T> Drop for Leader<'_, T> {
    fn drop(&mut self) {
        self.stays_if(|_| false);
        lock(&self.flight.result).get_or_insert_with(|| {
            let message = "internal error: the compile that this load shared has panicked";
            Err(Error::new(ErrorKind::Unavailable, message))
        });
        self.flight.landed.notify_all();
    }
}

/// What a load that nobody awaits ends with.
pub(super) fn abandoned() -> Error {
    Error::new(ErrorKind::Cancelled, "nobody awaits the load")
}
