//! Where a Mock has runners, and where it needs one.
//!
//! A runtime may stop at any time with a runner's task in it, and nothing tells. So there is a runner
//! both where work is queued and wherever it is awaited; whichever runs does the work.

use std::sync::{Arc, Weak};
use std::task::Waker;

use tokio::runtime::Handle;

use super::clock::Anchor;
use crate::threads;

/// Where a runner runs.
#[derive(Clone)]
pub(super) enum Site {
    Runtime(Handle),
    Worker,
}

impl Site {
    pub(super) fn here() -> Self {
        Handle::try_current().map_or(Self::Worker, Self::Runtime)
    }

    /// `None` on one of our own workers, which acts for whoever uses the Mock.
    fn of_user() -> Option<Self> {
        Some(Self::here()).filter(|site| *site != Self::Worker || !threads::is_ours())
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

pub(super) struct Seat {
    site: Site,
    /// `None` until a thread of the site has read its clock.
    pub(super) anchor: Option<Anchor>,
    pub(super) activity: Activity,
}

pub(super) enum Activity {
    /// There is no runner. The seat stays for its anchor, and to say where the last one ran.
    Vacant,
    Working,
    Asleep(Waker),
}

pub(super) struct Seats {
    /// At most one is vacant, and then it is the only one.
    all: Vec<Seat>,
    /// Where futures wait, for as long as they do.
    waiters: Vec<Weak<Site>>,
}

impl Seats {
    pub(super) fn new() -> Self {
        let first = Seat {
            site: Site::here(),
            anchor: Some(Anchor::at(0)),
            activity: Activity::Vacant,
        };
        Self {
            all: vec![first],
            waiters: Vec::new(),
        }
    }

    pub(super) fn at(&mut self, site: &Site) -> Option<&mut Seat> {
        self.all.iter_mut().find(|seat| seat.site == *site)
    }

    /// The anchor of the runner at `site`, unless that is in the midst of an instant.
    pub(super) fn resting_at(&mut self, site: &Site) -> Option<&mut Anchor> {
        let seat = self.at(site)?;
        let is_resting = !matches!(seat.activity, Activity::Working);
        seat.anchor.as_mut().filter(|_| is_resting)
    }

    /// Notes that a future waits on this thread, until the result is dropped.
    pub(super) fn note_waiter(&mut self) -> Option<Arc<Site>> {
        let site = Site::of_user()?;
        self.waiters.retain(|waiter| waiter.strong_count() > 0);
        let mut known = self.waiters.iter().filter_map(Weak::upgrade);
        known.find(|known| **known == site).or_else(|| {
            let site = Arc::new(site);
            self.waiters.push(Arc::downgrade(&site));
            Some(site)
        })
    }

    pub(super) fn has_runner(&mut self, site: &Site) -> bool {
        let is_taken = |seat: &mut Seat| !matches!(seat.activity, Activity::Vacant);
        self.at(site).is_some_and(is_taken)
    }

    /// The runner at `site` has nothing left to do.
    pub(super) fn vacate(&mut self, site: &Site) {
        match &mut self.all[..] {
            [only] => only.activity = Activity::Vacant,
            _ => self.all.retain(|seat| seat.site != *site),
        }
    }

    /// The runtime at `site` has shut down.
    pub(super) fn forget(&mut self, site: &Site) {
        self.all.retain(|seat| seat.site != *site);
        self.waiters
            .retain(|waiter| waiter.upgrade().is_some_and(|waiter| *waiter != *site));
    }

    /// Where a runner is needed for a job that this thread has scheduled.
    pub(super) fn site_of_caller(&self) -> Site {
        let last = || self.all.last().map(|seat| seat.site.clone());
        Site::of_user().or_else(last).unwrap_or(Site::Worker)
    }

    /// Gives the wakers of the runners that sleep, and takes a seat for each runner that is missing,
    /// at `site` or where a future waits.
    pub(super) fn rouse(&mut self, site: Site) -> (Vec<Waker>, Vec<Site>) {
        let waker = |seat: &Seat| match &seat.activity {
            Activity::Asleep(waker) => Some(waker.clone()),
            Activity::Vacant | Activity::Working => None,
        };
        let wakers = self.all.iter().filter_map(waker).collect();
        let waiters = self.waiters.iter().filter_map(Weak::upgrade);
        let mut missing = vec![site];
        missing.extend(waiters.map(|site| Site::clone(&site)));
        missing.retain(|site| self.claim(site));
        (wakers, missing)
    }

    /// Takes the seat at `site` for a new runner, unless it has one.
    fn claim(&mut self, site: &Site) -> bool {
        let vacant = self
            .all
            .pop_if(|seat| matches!(seat.activity, Activity::Vacant));
        let is_free = self.at(site).is_none();
        if is_free {
            let same = vacant.filter(|seat| seat.site == *site);
            self.all.push(Seat {
                site: site.clone(),
                anchor: same.and_then(|seat| seat.anchor),
                activity: Activity::Working,
            });
        }
        is_free
    }
}
