//! Figures about a device's work.

use std::time::Duration;

use super::stats::MemoryStats;

/// A device's counters at one instant, from [`Device::counters`](crate::Device::counters).
///
/// Each operation that the device's streams have accepted is in exactly one of
/// [`queued`](Self::queued), [`in_flight`](Self::in_flight), [`done`](Self::done) and
/// [`failed`](Self::failed). Waits, timers and the writes that give new buffers their contents count
/// too. The first two are gauges; the others, and the bytes, never fall.
///
/// Equality leaves the times out, so two readings are equal if nothing has happened between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub(crate) queued: u64,
    pub(crate) in_flight: u64,
    pub(crate) done: u64,
    pub(crate) failed: u64,
    pub(crate) uploaded_bytes: u64,
    pub(crate) downloaded_bytes: u64,
    pub(crate) copied_bytes: u64,
    pub(crate) memory: MemoryStats,
    pub(crate) times: Times,
}

#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct Times {
    pub(crate) busy: Duration,
    pub(crate) queue_wait: Duration,
    pub(crate) oldest_age: Duration,
    pub(crate) longest_running: Duration,
}

impl PartialEq for Times {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Counters {
    /// Operations that wait in the library's queue.
    pub fn queued(&self) -> u64 {
        self.queued
    }

    /// Operations that the device has been given, and callbacks that are running.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Operations that have succeeded.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// Operations that have failed, been skipped or been cancelled, and have released their memory.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// The bytes of the uploads that have succeeded.
    pub fn uploaded_bytes(&self) -> u64 {
        self.uploaded_bytes
    }

    /// The bytes of the downloads that have succeeded.
    pub fn downloaded_bytes(&self) -> u64 {
        self.downloaded_bytes
    }

    /// The bytes of the copies between buffers that have succeeded, except those within graphs.
    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    /// The time so far during which the device has had work of at least one stream, as the host has
    /// seen it. Callbacks do not count. It never falls, and its rate is the device's utilisation.
    pub fn busy_time(&self) -> Duration {
        self.times.busy
    }

    /// The sum of the times that operations have waited in the library's queue before they were
    /// submitted or called. It never falls, and its rate over that of [`done`](Self::done) is the
    /// mean wait.
    pub fn queue_wait(&self) -> Duration {
        self.times.queue_wait
    }

    /// The time since the oldest unfinished operation was queued, or zero if there is none. It may be
    /// up to a millisecond too high, and is less exact once the device has been abandoned.
    pub fn oldest_age(&self) -> Duration {
        self.times.oldest_age
    }

    /// The longest that the work of one stream has now been [running](crate::OperationState::Running)
    /// with nothing seen to end, or zero if none is. A kernel that never ends shows here.
    pub fn longest_running(&self) -> Duration {
        self.times.longest_running
    }

    /// The state of the pool of device memory.
    pub fn memory(&self) -> MemoryStats {
        self.memory
    }
}
