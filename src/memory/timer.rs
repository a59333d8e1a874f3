//! One thread for the alarms of all pools, which exists only while an alarm is set.
//!
//! It is not a worker, because it sleeps for seconds, and the system may have no second thread to
//! give for the work that would queue behind it.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::threads::{foreign, lock};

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

/// Dropping it cancels the alarm.
pub(super) struct Alarm(Key);

impl Alarm {
    pub(super) fn is_due(&self) -> bool {
        self.0.0 <= Instant::now()
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut timer = lock(&TIMER);
        if timer.alarms.remove(&self.0).is_some() && timer.alarms.is_empty() {
            CHANGED.notify_one();
        }
    }
}

/// Has `ring`, which does not block, called at `due`. Returns `None` if the system has no thread.
pub(super) fn set(due: Instant, ring: impl FnOnce() + Send + 'static) -> Option<Alarm> {
    let mut timer = lock(&TIMER);
    if !timer.has_thread {
        let builder = std::thread::Builder::new().name("se-idle-memory".into());
        builder.spawn(run).ok()?;
        timer.has_thread = true;
    }
    timer.alarms_set += 1;
    let key = (due, timer.alarms_set);
    timer.alarms.insert(key, Box::new(ring));
    if timer.alarms.keys().next() == Some(&key) {
        CHANGED.notify_one();
    }
    Some(Alarm(key))
}

fn run() {
    let mut timer = lock(&TIMER);
    while let Some(first) = timer.alarms.first_entry() {
        let left = first.key().0.saturating_duration_since(Instant::now());
        if left.is_zero() {
            let ring = first.remove();
            drop(timer);
            let _ = foreign(ring);
            timer = lock(&TIMER);
        } else {
            let woken = CHANGED.wait_timeout(timer, left);
            (timer, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }
    timer.has_thread = false;
}
