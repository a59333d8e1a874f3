//! What the devices of one Mock share: the agenda, and its virtual time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, SetOnce};

use super::agenda::Agenda;
use super::seats::{Seats, Site};
use crate::backend::mock::Script;
use crate::threads::{lock, shielded};

pub(crate) struct Simulation {
    pub(crate) script: Arc<Script>,
    /// No job runs, and nothing of the user's is dropped, under this lock.
    pub(super) state: Mutex<State>,
    /// Notified when a runner finds nothing left to do.
    pub(super) quiet: Notify,
}

pub(super) struct State {
    pub(super) agenda: Agenda<Job>,
    pub(super) seats: Seats,
    /// The names of the kernels that are held.
    pub(super) held_kernels: Vec<(String, Arc<Latch>)>,
    /// How many jobs the runners are running now.
    pub(super) running: usize,
    /// How many host callbacks the runners have stopped waiting for.
    pub(super) blocked: usize,
    /// While there are any, a paused clock keeps to the pace of the real one until then.
    pub(super) paced_until: Instant,
}

type Code = dyn FnOnce(&Arc<Simulation>) + Send;

/// Some steps of one stream.
pub(super) struct Job {
    /// The ordinal of the stream's device.
    pub(super) device: usize,
    pub(super) code: Box<Code>,
}

impl Simulation {
    pub(crate) fn new(script: Arc<Script>, seed: u64) -> Arc<Self> {
        Arc::new(Self {
            script,
            state: Mutex::new(State {
                agenda: Agenda::new(seed),
                seats: Seats::new(),
                held_kernels: Vec::new(),
                running: 0,
                blocked: 0,
                paced_until: Instant::now(),
            }),
            quiet: Notify::new(),
        })
    }

    /// The virtual time.
    pub(crate) fn now(&self) -> Duration {
        Duration::from_nanos(self.state_now().agenda.now())
    }

    /// The state, with the time that has passed while this runtime's runner was at rest.
    pub(super) fn state_now(&self) -> MutexGuard<'_, State> {
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        if let Some(anchor) = state.seats.resting_at(&Site::here()) {
            anchor.catch_up(&mut state.agenda);
            self.script.now.store(state.agenda.now(), Relaxed);
        }
        guard
    }
}

/// Where work waits for a test, and the test for that work.
#[derive(Debug, Default)]
pub(crate) struct Latch {
    pub(super) reached: SetOnce<()>,
    pub(super) released: SetOnce<()>,
}

impl Latch {
    /// Resolves once work has come to the latch.
    pub(crate) async fn reached(&self) {
        shielded(self.reached.wait()).await;
    }

    /// Waits at the latch until it is released.
    pub(crate) async fn pass(&self) {
        let _ = self.reached.set(());
        self.released.wait().await;
    }
}
