//! Who takes jobs off the agenda: a task on each runtime that uses the Mock, or else a worker.
//!
//! A task keeps a paused clock honest, because Tokio moves that only when no task can run. A driver
//! lasts only while there is work, so an idle Mock holds neither a task nor a thread.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::clock::{Anchor, is_paused};
use super::turn::Job;
use super::{Simulation, State};
use crate::threads::{self, lock};

/// A driver lets other tasks run after one job in this many, as the seed has it.
const JOBS_PER_YIELD: u32 = 8;

/// Before time moves on, tasks get this many chances in a row to answer what has just happened.
const CHANCES: u32 = 3;

/// After this many jobs with no pause, time moves on all the same, or a stream that is fed without
/// end would stop the clock for the others.
const MOST_AT_ONE_INSTANT: u32 = 4096;

/// While a host callback is blocked, a paused clock is kept to the pace of the real one, since the
/// callback may be about to end. After this long it is taken to wait for the test.
const PACING: Duration = Duration::from_secs(5);

const PACE: Duration = Duration::from_millis(1);

/// Where a driver runs.
#[derive(Clone)]
pub(super) enum Site {
    Runtime(Handle),
    Worker,
}

impl Site {
    pub(super) fn here() -> Self {
        Handle::try_current().map_or(Self::Worker, Self::Runtime)
    }
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Runtime(one), Self::Runtime(other)) => one.id() == other.id(),
            (Self::Worker, Self::Worker) => true,
            _ => false,
        }
    }
}

struct Seat {
    site: Site,
    /// `None` until a thread of the site has read its clock.
    anchor: Option<Anchor>,
    activity: Activity,
}

enum Activity {
    /// There is no driver. The seat stays for its anchor, and to say where the last one ran.
    Vacant,
    Working,
    Asleep(Waker),
}

/// At most one seat is vacant, and then it is the only one.
pub(super) struct Drivers(Vec<Seat>);

impl Drivers {
    pub(super) fn new() -> Self {
        Self(vec![Seat {
            site: Site::here(),
            anchor: Some(Anchor::at(0)),
            activity: Activity::Vacant,
        }])
    }

    fn seat(&mut self, site: &Site) -> Option<&mut Seat> {
        self.0.iter_mut().find(|seat| seat.site == *site)
    }

    /// The anchor of the driver at `site`, unless that is in the midst of an instant.
    pub(super) fn resting_at(&mut self, site: &Site) -> Option<&mut Anchor> {
        let seat = self.seat(site)?;
        let is_resting = !matches!(seat.activity, Activity::Working);
        seat.anchor.as_mut().filter(|_| is_resting)
    }

    pub(super) fn is_any_working(&self) -> bool {
        let works = |seat: &Seat| matches!(seat.activity, Activity::Working);
        self.0.iter().any(works)
    }

    /// The site that should have a driver, for the sake of this thread. One of our own workers acts
    /// for whoever used the Mock last.
    fn site_for_here(&self) -> Site {
        match (Site::here(), self.0.last()) {
            (Site::Worker, Some(last)) if threads::is_worker() => last.site.clone(),
            (here, _) => here,
        }
    }

    pub(super) fn serves_here(&self) -> bool {
        let site = self.site_for_here();
        let serves = |seat: &Seat| seat.site == site && !matches!(seat.activity, Activity::Vacant);
        self.0.iter().any(serves)
    }
}

impl Simulation {
    /// Wakes the drivers, and starts one if this thread's site has none.
    pub(super) fn rouse(self: &Arc<Self>, state: MutexGuard<'_, State>) {
        let site = state.drivers.site_for_here();
        self.rouse_at(state, site);
    }

    fn rouse_at(self: &Arc<Self>, mut state: MutexGuard<'_, State>, site: Site) {
        let seats = &mut state.drivers.0;
        let vacant = seats.pop_if(|seat| matches!(seat.activity, Activity::Vacant));
        let is_new = !seats.iter().any(|seat| seat.site == site);
        let mut wakers = Vec::new();
        for seat in &mut *seats {
            if let Activity::Asleep(waker) = &seat.activity {
                wakers.push(waker.clone());
            }
        }
        if is_new {
            let same = vacant.as_ref().filter(|seat| seat.site == site);
            seats.push(Seat {
                site: site.clone(),
                anchor: same.and_then(|seat| seat.anchor),
                activity: Activity::Working,
            });
        }
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        if is_new {
            Driver::start(self.clone(), site);
        }
    }
}

/// What a driver does next.
enum Next {
    Run(Job),
    /// Let other tasks run.
    Yield,
    /// Sleep until woken, or until then.
    Sleep(Option<Instant>),
    Leave,
}

struct Driver {
    simulation: Arc<Simulation>,
    site: Site,
    /// Whether time may have passed since the last job.
    has_rested: bool,
    /// Jobs since time last had the chance to move.
    jobs: u32,
    /// Yields since the last job.
    chances: u32,
    has_left: bool,
}

impl Driver {
    fn start(simulation: Arc<Simulation>, site: Site) {
        let driver = Self {
            simulation,
            site: site.clone(),
            has_rested: true,
            jobs: 0,
            chances: 0,
            has_left: false,
        };
        match site {
            Site::Runtime(runtime) => drop(runtime.spawn(driver.run_as_task())),
            Site::Worker => threads::spawn(|| driver.run_on_worker()),
        }
    }

    fn next(&mut self, waker: &Waker) -> Next {
        let simulation = &*self.simulation;
        let mut guard = lock(&simulation.state);
        let State {
            agenda,
            drivers,
            blocked: (blocked, last_blocked),
            ..
        } = &mut *guard;
        let is_alone = drivers.0.len() == 1;
        let seat = drivers.seat(&self.site).expect("a driver keeps its seat");
        seat.activity = Activity::Working;
        let anchor = seat.anchor.get_or_insert_with(|| Anchor::at(agenda.now()));
        if std::mem::take(&mut self.has_rested) || self.jobs >= MOST_AT_ONE_INSTANT {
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
            return Next::Run(job);
        }

        self.has_rested = true;
        let paces = *blocked > 0 && last_blocked.elapsed() < PACING && is_paused();
        let next = if paces || deadline.is_some() {
            seat.activity = Activity::Asleep(waker.clone());
            Next::Sleep(if paces { None } else { deadline })
        } else {
            self.has_left = true;
            seat.activity = Activity::Vacant;
            drivers.0.retain(|seat| is_alone || seat.site != self.site);
            Next::Leave
        };
        drop(guard);
        simulation.quiet.notify_waiters();
        next
    }

    async fn run_as_task(mut self) {
        loop {
            match poll_fn(|cx| Poll::Ready(self.next(cx.waker()))).await {
                Next::Run(job) => job.run(&self.simulation),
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
                Next::Run(job) => job.run(&self.simulation),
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

impl Drop for Driver {
    /// Its runtime has shut down, so a worker finishes the work.
    fn drop(&mut self) {
        if !self.has_left {
            let mut state = lock(&self.simulation.state);
            state.drivers.0.retain(|seat| seat.site != self.site);
            self.simulation.rouse_at(state, Site::Worker);
        }
    }
}
