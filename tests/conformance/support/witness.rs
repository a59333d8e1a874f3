//! Values that tell the test what the library did with them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::eventually;

/// Counts the calls and drops of the closures and host data that it hands out.
#[derive(Clone, Default)]
pub(crate) struct Witness(Arc<Counts>);

#[derive(Default)]
struct Counts {
    made: AtomicUsize,
    calls: AtomicUsize,
    drops: AtomicUsize,
}

impl Witness {
    pub(crate) fn closure(&self) -> impl FnOnce() + Send + use<> {
        let watched = self.watch(());
        move || {
            let watched = watched;
            watched.witness.0.calls.fetch_add(1, SeqCst);
        }
    }

    pub(crate) fn watch<T>(&self, value: T) -> Watched<T> {
        self.0.made.fetch_add(1, SeqCst);
        Watched {
            value,
            witness: self.clone(),
        }
    }

    pub(crate) fn calls(&self) -> usize {
        self.0.calls.load(SeqCst)
    }

    pub(crate) fn drops(&self) -> usize {
        self.0.drops.load(SeqCst)
    }

    /// Waits until everything handed out has been dropped, each thing once.
    pub(crate) async fn all_dropped(&self) {
        let made = self.0.made.load(SeqCst);
        eventually("every watched value is dropped", || self.drops() >= made).await;
        assert_eq!(self.drops(), made, "something was dropped twice");
    }
}

pub(crate) struct Watched<T> {
    value: T,
    witness: Witness,
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        self.witness.0.drops.fetch_add(1, SeqCst);
    }
}

impl<T> AsRef<[T]> for Watched<Vec<T>> {
    fn as_ref(&self) -> &[T] {
        &self.value
    }
}

impl<T> AsMut<[T]> for Watched<Vec<T>> {
    fn as_mut(&mut self) -> &mut [T] {
        &mut self.value
    }
}

/// Records the order in which things happen.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<usize>>>);

impl Journal {
    pub(crate) fn note(&self, entry: usize) {
        self.0.lock().unwrap().push(entry);
    }

    /// A callback that notes `entry`.
    pub(crate) fn noting(&self, entry: usize) -> impl FnOnce() + Send + use<> {
        let journal = self.clone();
        move || journal.note(entry)
    }

    pub(crate) fn entries(&self) -> Vec<usize> {
        self.0.lock().unwrap().clone()
    }
}
