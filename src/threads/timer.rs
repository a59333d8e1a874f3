//! One thread for all the alarms of the process.
//!
//! It is not a worker, because its alarms are for when workers are stuck or cannot be started. Its
//! lock comes after every other, and nothing else happens under it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::foreign::foreign;
use super::sync::IS_MODEL;

/// When an alarm is due, and a number that tells it from others that are due then.
type Key = (Instant, u64);

struct Timer {
    alarms: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    alarms_set: u64,
    has_thread: bool,
}

static TIMER: Mutex<Timer> = Mutex::new(Timer {
    alarms: BTreeMap::new(),
    alarms_set: 0,
    has_thread: false,
});

static CHANGED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Timer> {
    TIMER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it cancels the alarm.
pub(crate) struct Alarm(Key);

impl Alarm {
    /// Has `ring`, which does not block, called after `delay`. Returns `None` if that is never.
    ///
    /// If the system has refused the timer its thread, the alarm rings once a later one gets it.
    pub(crate) fn set(delay: Duration, ring: impl FnOnce() + Send + 'static) -> Option<Self> {
        let due = Instant::now().checked_add(delay).filter(|_| !IS_MODEL)?;
        let _ = start();
        let mut timer = lock();
        timer.alarms_set += 1;
        let key = (due, timer.alarms_set);
        timer.alarms.insert(key, Box::new(ring));
        if timer.alarms.keys().next() == Some(&key) {
            CHANGED.notify_one();
        }
        Some(Self(key))
    }

    pub(crate) fn is_due(&self) -> bool {
        self.0.0 <= Instant::now()
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let ring = lock().alarms.remove(&self.0);
        drop(ring);
    }
}

/// Sets an [`Alarm`] that cannot be cancelled.
pub(crate) fn after(delay: Duration, ring: impl FnOnce() + Send + 'static) {
    std::mem::forget(Alarm::set(delay, ring));
}

/// Makes sure of the timer's thread, which stays for the life of the process.
pub(crate) fn start() -> io::Result<()> {
    let mut timer = lock();
    if !timer.has_thread && !IS_MODEL {
        std::thread::Builder::new()
            .name("se-timer".into())
            .spawn(run)?;
        timer.has_thread = true;
    }
    Ok(())
}

fn run() {
    super::os_thread::mark_as_ours();
    let mut timer = lock();
    loop {
        let Some(first) = timer.alarms.first_entry() else {
            timer = CHANGED.wait(timer).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let left = first.key().0.saturating_duration_since(Instant::now());
        if left.is_zero() {
            let ring = first.remove();
            drop(timer);
            let _ = foreign(ring);
            timer = lock();
        } else {
            let woken = CHANGED.wait_timeout(timer, left);
            (timer, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }
}
