//! What an engine and its group know of each other.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use crate::collective::signature::Signature;
use crate::collective::task::Task;
use crate::threads::{caught, lock};
use crate::types::error::{Error, ErrorKind, Result};

/// One rank's engine. No method blocks.
pub(in crate::collective) trait Engine: Send + Sync {
    /// Fails if it cannot make such a call.
    fn check(&self, _signature: &Signature) -> Result<()> {
        Ok(())
    }

    /// Says that a call has been made, which will be started unless the engine is stopped first. The
    /// join, which is the first task, comes with no such notice.
    fn expect(&self) {}

    /// Runs `task` after those before it. It lets go of the task before it reports its end.
    fn start(&self, task: Arc<Task>);

    /// Gives up all its tasks, frees what it has, and reports when it touches no buffer any more. It is
    /// called once, and no task is started after it.
    fn stop(&self);
}

/// What an engine tells its group.
pub(in crate::collective) trait Reports: Send + Sync {
    /// Puts a value on the board of every rank.
    fn publish(&self, key: &str, value: &[u8]);

    /// The oldest `count` tasks have succeeded, unless a peer has been aborted.
    fn finished(self: Arc<Self>, count: usize);

    /// The engine cannot go on. It is stopped next.
    fn failed(self: Arc<Self>, error: Error);

    fn stopped(self: Arc<Self>);
}

/// An engine's place in a communicator.
#[derive(Clone)]
pub(in crate::collective) struct Seat {
    pub(in crate::collective) rank: usize,
    pub(in crate::collective) size: usize,
    /// How long the join may take.
    #[cfg_attr(not(feature = "gloo"), allow(dead_code, reason = "only Gloo needs it"))]
    pub(in crate::collective) timeout: Duration,
    pub(in crate::collective) board: Arc<Board>,
    pub(in crate::collective) group: Weak<dyn Reports>,
}

impl Seat {
    pub(super) fn publish(&self, key: &str, value: &[u8]) {
        self.group
            .upgrade()
            .inspect(|group| group.publish(key, value));
    }

    /// Reports that so many tasks have finished, or else the error.
    pub(super) fn report(&self, outcome: Result<usize>) {
        match (self.group.upgrade(), outcome) {
            (Some(group), Ok(count)) => group.finished(count),
            (Some(group), Err(error)) => group.failed(error),
            (None, _) => {}
        }
    }

    pub(super) fn stopped(&self) {
        self.group.upgrade().into_iter().for_each(Reports::stopped);
    }
}

/// Runs some work of an engine, and turns a panic into an error.
pub(super) fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    caught(work).unwrap_or_else(|panic| {
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("internal error: {panic}"),
        ))
    })
}

/// The error of work that ends because its engine is being stopped.
pub(super) fn stopping() -> Error {
    Error::new(ErrorKind::Cancelled, "the communicator has ended")
}

/// The values that the ranks have published, with which their engines connect.
#[derive(Default)]
pub(in crate::collective) struct Board {
    /// The values, and whether it is closed.
    state: Mutex<(HashMap<String, Vec<u8>>, bool)>,
    changed: Condvar,
}

impl Board {
    pub(in crate::collective) fn put(&self, key: String, value: Vec<u8>) {
        lock(&self.state).0.insert(key, value);
        self.changed.notify_all();
    }

    pub(in crate::collective) fn close(&self) {
        *lock(&self.state) = (HashMap::new(), true);
        self.changed.notify_all();
    }

    /// Blocks until some rank has published `key`, or the board is closed.
    pub(super) fn get(&self, key: &str) -> Result<Vec<u8>> {
        let is_awaited = |(values, is_closed): &mut (HashMap<_, _>, bool)| {
            !*is_closed && !values.contains_key(key)
        };
        let state = self.changed.wait_while(lock(&self.state), is_awaited);
        let value = state
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .get(key)
            .cloned();
        value.ok_or_else(stopping)
    }
}
