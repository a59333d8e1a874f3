//! Keeping the records of operations that have run.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::threads::lock;
use crate::types::operation::Operation;

/// The most records that a journal keeps: some 15 MB, and about what a trace viewer opens quickly. It keeps as
/// many again for the nodes of the newest replays.
const CAPACITY: usize = 100_000;

/// The newest operations of some devices, in the order in which they ended.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// Each with the number that its device was attached under.
    kept: VecDeque<(usize, Operation)>,
    /// How many nodes those have.
    nodes: usize,
    /// The first this many have none.
    bare: usize,
    dropped: u64,
}

impl Journal {
    fn add(&self, source: usize, operation: Operation) {
        let entries = &mut *lock(&self.0);
        if entries.kept.len() == CAPACITY {
            entries.nodes -= entries.kept.pop_front().map_or(0, |(_, it)| it.nodes.len());
            entries.bare = entries.bare.saturating_sub(1);
            entries.dropped += 1;
        }
        entries.nodes += operation.nodes.len();
        entries.kept.push_back((source, operation));
        while entries.nodes > CAPACITY {
            entries.nodes -= std::mem::take(&mut entries.kept[entries.bare].1.nodes).len();
            entries.bare += 1;
        }
    }

    pub(crate) fn read(&self) -> Vec<Operation> {
        Vec::from_iter(lock(&self.0).kept.iter().map(|entry| entry.1.clone()))
    }

    /// The records with the numbers of their devices, and how many were dropped before them.
    pub(crate) fn snapshot(&self) -> (Vec<(usize, Operation)>, u64) {
        let entries = lock(&self.0);
        (entries.kept.iter().cloned().collect(), entries.dropped)
    }

    pub(crate) fn take(&self) -> Vec<Operation> {
        let mut entries = lock(&self.0);
        (entries.nodes, entries.bare) = (0, 0);
        let kept = std::mem::take(&mut entries.kept);
        drop(entries);
        Vec::from_iter(kept.into_iter().map(|entry| entry.1))
    }

    /// How many records have made room for newer ones.
    pub(crate) fn dropped(&self) -> u64 {
        lock(&self.0).dropped
    }
}

/// The journals that one device writes to, for as long as each is alive.
#[derive(Default)]
pub(crate) struct Journals {
    all: Mutex<Vec<(Weak<Journal>, usize)>>,
    /// Whether `all` has any, to read without the lock.
    any: AtomicBool,
}

impl Journals {
    /// Has the device write to `journal`, which does not have it yet, under the number `source`.
    pub(crate) fn attach(&self, journal: &Arc<Journal>, source: usize) {
        let journal = Arc::downgrade(journal);
        let mut all = lock(&self.all);
        all.retain(|(known, _)| known.strong_count() > 0);
        all.push((journal, source));
        self.any.store(true, Relaxed);
    }

    pub(super) fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub(super) fn add(&self, operation: &Operation) {
        let mut all = lock(&self.all);
        all.retain(|(journal, source)| {
            let alive = journal.upgrade();
            alive.is_some_and(|journal| {
                journal.add(*source, operation.clone());
                true
            })
        });
        self.any.store(!all.is_empty(), Relaxed);
    }
}
