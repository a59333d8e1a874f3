//! Keeping work from running until the test lets it go.

use std::sync::Arc;

use tokio::sync::SetOnce;

use super::{Job, Simulation};
use crate::backend::mock::Script;
use crate::queue::machine::Batch;
use crate::queue::pump::Pump;
use crate::threads::{foreign, lock};

/// Where work waits for a test, and the test for that work.
#[derive(Debug, Default)]
pub(crate) struct Latch {
    reached: SetOnce<()>,
    released: SetOnce<()>,
}

impl Latch {
    /// Resolves once work has come to the latch.
    pub(crate) async fn reached(&self) {
        self.reached.wait().await;
    }

    /// Waits at the latch until it is released.
    pub(crate) async fn pass(&self) {
        let _ = self.reached.set(());
        self.released.wait().await;
    }
}

#[derive(Default)]
pub(super) struct Holds {
    /// The names of the kernels that are held.
    kernels: Vec<(String, Arc<Latch>)>,
    launches: Vec<Job>,
}

impl Holds {
    pub(super) fn take(&mut self, mut chosen: impl FnMut(&Job) -> bool) -> Vec<Job> {
        self.launches.extract_if(.., |job| chosen(job)).collect()
    }
}

impl Simulation {
    /// Has every launch of `kernel` that starts from now on wait at `latch`.
    pub(crate) fn hold_kernel(&self, kernel: &str, latch: Arc<Latch>) {
        let mut state = lock(&self.state);
        state.holds.kernels.push((kernel.to_owned(), latch));
    }

    pub(crate) fn release(self: &Arc<Self>, latch: &Arc<Latch>) {
        let _ = latch.released.set(());
        self.schedule(|state| {
            let holds = &mut state.holds;
            holds.kernels.retain(|(_, held)| !Arc::ptr_eq(held, latch));
            // Each looks again, and waits again if another latch holds it.
            for job in holds.take(|_| true) {
                state.agenda.push(job);
            }
        });
    }

    /// Gives the turn back, unless what it has in hand runs a kernel that is held.
    pub(super) fn hold_if_asked(
        &self,
        pump: Box<Pump>,
        batch: Batch,
    ) -> Option<(Box<Pump>, Batch)> {
        let mut state = lock(&self.state);
        let runs = |name: &str| {
            let mut work = pump.hand.iter().map(|op| &op.work);
            work.any(|work| work.launches(|kernel| Script::names(name, kernel)))
        };
        let held = state.holds.kernels.iter().filter(|(name, _)| runs(name));
        let latches: Vec<_> = held.map(|(_, latch)| latch.clone()).collect();
        if latches.is_empty() || pump.device.is_lost() {
            return Some((pump, batch));
        }
        state.holds.launches.push(Job::Launch(pump, batch));
        drop(state);
        for latch in latches {
            let _ = foreign(|| latch.reached.set(()));
        }
        None
    }
}
