//! Keeping launches from running until the test lets them go.

use std::sync::Arc;

use super::simulation::{Job, Latch, Simulation};
use crate::backend::mock::Script;
use crate::runtime::device::DeviceCore;
use crate::runtime::op::Runtime;
use crate::scheduler::Batch;
use crate::threads::{foreign, lock};

impl Simulation {
    /// Has every launch of `kernel` that starts from now on wait at `latch`.
    pub(crate) fn hold_kernel(&self, kernel: &str, latch: Arc<Latch>) {
        let held = (kernel.to_owned(), latch);
        lock(&self.state).held_kernels.push(held);
    }

    pub(crate) fn release(self: &Arc<Self>, latch: &Arc<Latch>) {
        let _ = latch.released.set(());
        self.schedule(|state| {
            (state.held_kernels).retain(|(_, held)| !Arc::ptr_eq(held, latch));
            // Each looks again, and waits again if another latch holds it.
            state.agenda.release();
        });
    }

    /// Gives `batch` back, unless it runs a kernel that is held. Then it keeps the job that `retry`
    /// makes of it, until a latch is released or `device` is lost.
    pub(super) fn hold_if_asked(
        &self,
        (device, batch): (&DeviceCore, Box<Batch<Runtime>>),
        retry: impl FnOnce(Box<Batch<Runtime>>) -> Job,
    ) -> Option<Box<Batch<Runtime>>> {
        let mut state = lock(&self.state);
        let runs = |name: &str| {
            let mut works = batch.ops.iter().map(|op| &op.work);
            works.any(|work| work.runs_kernel(|kernel| Script::names(name, kernel)))
        };
        let held = state.held_kernels.iter().filter(|(name, _)| runs(name));
        let latches = Vec::from_iter(held.map(|(_, latch)| latch.clone()));
        if latches.is_empty() || device.is_lost() {
            return Some(batch);
        }
        state.agenda.hold(retry(batch));
        drop(state);
        for latch in latches {
            let _ = foreign(|| latch.reached.set(()));
        }
        None
    }
}
