//! The pump of a Mock: the same machine, stepped in virtual time and in an order that a seed picks.
//!
//! What the machine would have a worker do for a Mock's stream becomes a [`Job`] on the agenda. A
//! *driver*, which is a task on the runtime that uses the Mock, takes jobs at random from those that
//! are due. An operation runs when it starts; its turn then sleeps on the agenda for as long as the
//! operation should take.

mod agenda;
mod clock;
mod driver;
mod hold;
mod patience;
mod seats;
mod turn;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub(crate) use hold::Latch;
pub(super) use seats::Site;
pub(super) use turn::Job;

use agenda::Agenda;
use hold::Holds;
use seats::Seats;

use crate::backend::mock::Script;
use crate::threads::lock;

pub(crate) struct Simulation {
    pub(crate) script: Arc<Script>,
    /// No job runs, and nothing of the user's is dropped, under this lock.
    state: Mutex<State>,
    /// Notified when a driver finds nothing left to do.
    quiet: Notify,
}

struct State {
    agenda: Agenda<Job>,
    seats: Seats,
    holds: Holds,
    /// Jobs that drivers are running now.
    running: usize,
    /// Host callbacks that the drivers have stopped waiting for.
    blocked: usize,
    /// While there are any, a paused clock keeps to the pace of the real one until then.
    paced_until: Instant,
}

impl Simulation {
    pub(crate) fn new(script: Arc<Script>, seed: u64) -> Arc<Self> {
        Arc::new(Self {
            script,
            state: Mutex::new(State {
                agenda: Agenda::new(seed),
                seats: Seats::new(),
                holds: Holds::default(),
                running: 0,
                blocked: 0,
                paced_until: Instant::now(),
            }),
            quiet: Notify::new(),
        })
    }

    /// Has `change` alter the agenda, then sees to it that a driver looks.
    fn schedule<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state_now();
        let result = change(&mut state);
        self.rouse(state);
        result
    }

    pub(super) fn push(self: &Arc<Self>, job: Job) {
        self.schedule(|state| state.agenda.push(job));
    }

    /// A future of this Mock is being polled. Its runtime may not be the one that queued the work,
    /// and that one may never run again. The future keeps the result while it waits.
    pub(super) fn attend(self: &Arc<Self>) -> Option<Arc<Site>> {
        let mut state = lock(&self.state);
        let site = state.seats.note_waiter()?;
        if !state.seats.has_driver(&site) && !state.agenda.is_empty() {
            self.rouse(state);
        }
        Some(site)
    }

    /// The virtual time.
    pub(crate) fn now(&self) -> Duration {
        Duration::from_nanos(self.state_now().agenda.now())
    }

    /// The state, with the time that has passed while this runtime's driver was at rest.
    fn state_now(&self) -> MutexGuard<'_, State> {
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        if let Some(anchor) = state.seats.resting_at(&Site::here()) {
            anchor.catch_up(&mut state.agenda);
            self.script.now.store(state.agenda.now(), Relaxed);
        }
        guard
    }

    /// Waits until nothing is left but work that is held, or behind a callback.
    pub(crate) async fn settled(self: &Arc<Self>) {
        loop {
            let quiet = self.quiet.notified();
            // Async callbacks that are due get their chance to run.
            tokio::task::yield_now().await;
            let _waiting = self.attend();
            if lock(&self.state).is_quiet() {
                return;
            }
            quiet.await;
        }
    }
}

impl State {
    fn is_quiet(&self) -> bool {
        self.agenda.is_empty() && self.running == 0
    }
}
