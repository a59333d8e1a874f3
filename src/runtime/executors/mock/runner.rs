//! Who takes jobs off the agenda: a task on each runtime that uses the Mock, or else a worker.
//!
//! A task keeps a paused clock honest, because Tokio moves that only when no task can run. A runner
//! lasts only while there is work, so an idle Mock holds neither a task nor a thread.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::clock::{Anchor, is_paused};
use super::seats::{Activity, Site};
use super::simulation::{Job, Simulation, State};
use crate::threads::{self, lock};

/// A runner lets other tasks run after one job in this many, as the seed has it.
const JOBS_PER_YIELD: u32 = 8;

/// Before time moves on, tasks get this many chances in a row to answer what has just happened.
const CHANCES: u32 = 3;

/// After this many jobs with no pause, time moves on all the same, or a stream that is fed without
/// end would stop the clock for the others.
const MAX_AT_ONE_INSTANT: u32 = 4096;

/// A job may be what a blocked callback waits for, so its thread gets this long to wake.
const GRACE: Duration = Duration::from_millis(10);

const PACE: Duration = Duration::from_millis(1);

impl Simulation {
    /// Has `change` alter the agenda, then sees to it that a runner looks.
    pub(super) fn schedule(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.state_now();
        change(&mut state);
        let site = state.seats.site_of_caller();
        self.rouse_at(state, site);
    }

    pub(super) fn push(self: &Arc<Self>, job: Job) {
        self.schedule(|state| state.agenda.push(job));
    }

    /// Notes that a future of this Mock is being polled. Its runtime may not be the one that queued
    /// the work, and that one may never run again. The future keeps the result while it waits.
    pub(super) fn attend(self: &Arc<Self>) -> Option<Arc<Site>> {
        let mut state = lock(&self.state);
        let site = state.seats.note_waiter()?;
        if !state.seats.has_runner(&site) && !state.agenda.is_empty() {
            self.rouse_at(state, Site::clone(&site));
        }
        Some(site)
    }

    /// Waits until nothing is left but work that is held, behind a callback, or waiting for a rank.
    pub(crate) async fn settled(self: &Arc<Self>) {
        let is_quiet = |state: &State| state.agenda.is_settled() && state.running == 0;
        loop {
            let quiet = self.quiet.notified();
            // Async callbacks that are due get their chance to run.
            tokio::task::yield_now().await;
            let _waiting = self.attend();
            if is_quiet(&lock(&self.state)) {
                return;
            }
            quiet.await;
        }
    }

    /// Wakes the runners, and starts those that are missing at `site` or where futures wait.
    fn rouse_at(self: &Arc<Self>, mut state: MutexGuard<'_, State>, site: Site) {
        let (wakers, missing) = state.seats.rouse(site);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        for site in missing {
            Runner::start(self.clone(), site);
        }
    }
}

/// What a runner does next.
enum Next {
    Run(Job),
    /// Let other tasks run.
    Yield,
    /// Sleep until woken, or until then.
    Sleep(Option<Instant>),
    Leave,
}

struct Runner {
    simulation: Arc<Simulation>,
    site: Site,
    /// Whether time may have passed since the last job.
    has_rested: bool,
    /// Jobs since time last had the chance to move.
    jobs: u32,
    /// Yields since the last job.
    chances: u32,
    has_job: bool,
    has_left: bool,
}

impl Runner {
    fn start(simulation: Arc<Simulation>, site: Site) {
        let runner = Self {
            simulation,
            site: site.clone(),
            has_rested: true,
            jobs: 0,
            chances: 0,
            has_job: false,
            has_left: false,
        };
        match site {
            Site::Runtime(runtime) => drop(runtime.spawn(runner.run_as_task())),
            Site::Worker => threads::spawn(|| runner.run_on_worker()),
        }
    }

    fn next(&mut self, waker: &Waker) -> Next {
        let simulation = &*self.simulation;
        let mut guard = lock(&simulation.state);
        let State {
            agenda,
            seats,
            running,
            blocked,
            paced_until,
            ..
        } = &mut *guard;
        if std::mem::take(&mut self.has_job) {
            *running -= 1;
            *paced_until = (*paced_until).max(std::time::Instant::now() + GRACE);
        }
        let seat = seats.at(&self.site).expect("a runner keeps its seat");
        seat.activity = Activity::Working;
        let anchor = seat.anchor.get_or_insert_with(|| Anchor::at(agenda.now()));
        if std::mem::take(&mut self.has_rested) || self.jobs >= MAX_AT_ONE_INSTANT {
            self.jobs = 0;
            anchor.catch_up(agenda);
        }
        let mut deadline = None;
        if !agenda.has_due()
            && let Some(time) = agenda.next_time()
        {
            if self.chances < CHANCES {
                self.chances += 1;
                return Next::Yield;
            }
            let due = anchor.deadline(time);
            if due <= Instant::now() {
                agenda.advance(time);
                self.jobs = 0;
            }
            deadline = Some(due);
        }
        simulation.script.now.store(agenda.now(), Relaxed);
        if agenda.has_due() && self.chances == 0 && agenda.once_in(JOBS_PER_YIELD) {
            self.chances = 1;
            return Next::Yield;
        }
        if let Some(job) = agenda.take() {
            (self.jobs, self.chances) = (self.jobs + 1, 0);
            (self.has_job, *running) = (true, *running + 1);
            return Next::Run(job);
        }

        self.has_rested = true;
        let paces = *blocked > 0 && std::time::Instant::now() < *paced_until && is_paused();
        let next = if paces || deadline.is_some() {
            seat.activity = Activity::Asleep(waker.clone());
            Next::Sleep(if paces { None } else { deadline })
        } else {
            self.has_left = true;
            seats.vacate(&self.site);
            Next::Leave
        };
        drop(guard);
        simulation.quiet.notify_waiters();
        next
    }

    async fn run_as_task(mut self) {
        loop {
            match poll_fn(|cx| Poll::Ready(self.next(cx.waker()))).await {
                Next::Run(job) => (job.code)(&self.simulation),
                Next::Yield => tokio::task::yield_now().await,
                Next::Sleep(Some(deadline)) => sleep_or_wake(deadline).await,
                Next::Sleep(None) => {
                    std::thread::sleep(PACE);
                    sleep_or_wake(Instant::now() + PACE).await;
                }
                Next::Leave => return,
            }
        }
    }

    fn run_on_worker(mut self) {
        struct Unpark(std::thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Arc::new(Unpark(std::thread::current())).into();
        loop {
            match self.next(&waker) {
                Next::Run(job) => (job.code)(&self.simulation),
                Next::Yield => {}
                Next::Sleep(deadline) => {
                    std::thread::park_timeout(deadline.map_or(PACE, |at| at - Instant::now()));
                }
                Next::Leave => return,
            }
        }
    }
}

/// Ends at `deadline`, or when its task is next woken for any other reason.
async fn sleep_or_wake(deadline: Instant) {
    let mut sleep = pin!(tokio::time::sleep_until(deadline));
    let mut is_first = true;
    let poll = |cx: &mut Context<'_>| match std::mem::take(&mut is_first) {
        true => sleep.as_mut().poll(cx),
        false => Poll::Ready(()),
    };
    poll_fn(poll).await;
}

impl Drop for Runner {
    /// Its runtime has shut down, so a worker finishes the work.
    fn drop(&mut self) {
        if !self.has_left {
            let mut state = lock(&self.simulation.state);
            state.running -= usize::from(self.has_job);
            state.seats.forget(&self.site);
            self.simulation.rouse_at(state, Site::Worker);
        }
    }
}
