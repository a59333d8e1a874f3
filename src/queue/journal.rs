//! Keeping the records of operations that have run.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::threads::lock;
use crate::types::operation::Operation;

/// The most records that a journal keeps: some 12 MB, and about what a trace viewer opens quickly.
const CAPACITY: usize = 100_000;

/// The newest operations of some devices, in the order in which they ended.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    kept: VecDeque<Operation>,
    dropped: u64,
}

impl Journal {
    fn add(&self, operation: Operation) {
        let mut entries = lock(&self.0);
        if entries.kept.len() == CAPACITY {
            entries.kept.pop_front();
            entries.dropped += 1;
        }
        entries.kept.push_back(operation);
    }

    pub(crate) fn read(&self) -> Vec<Operation> {
        lock(&self.0).kept.iter().cloned().collect()
    }

    pub(crate) fn take(&self) -> Vec<Operation> {
        std::mem::take(&mut lock(&self.0).kept).into()
    }

    /// How many records have made room for newer ones.
    pub(crate) fn dropped(&self) -> u64 {
        lock(&self.0).dropped
    }
}

/// The journals that one device writes to, for as long as each is alive.
#[derive(Default)]
pub(crate) struct Journals {
    all: Mutex<Vec<Weak<Journal>>>,
    /// Whether `all` has any, to read without the lock.
    any: AtomicBool,
}

impl Journals {
    pub(crate) fn attach(&self, journal: &Arc<Journal>) {
        let journal = Arc::downgrade(journal);
        let mut all = lock(&self.all);
        all.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&journal));
        all.push(journal);
        self.any.store(true, Relaxed);
    }

    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub(super) fn add(&self, operation: &Operation) {
        let mut all = lock(&self.all);
        all.retain(|journal| {
            let alive = journal.upgrade();
            alive.is_some_and(|journal| {
                journal.add(operation.clone());
                true
            })
        });
        self.any.store(!all.is_empty(), Relaxed);
    }
}
