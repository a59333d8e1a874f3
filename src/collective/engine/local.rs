//! The engine for ranks in one process. They meet at a hub, which runs a [`Plan`] once all the ranks that
//! it needs have come. So no thread ever waits for a rank.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::plan::Plan;
use super::seat::{Engine, Seat, contained};
use crate::collective::clock::Clock;
use crate::collective::message::View;
use crate::collective::signature::Signature;
use crate::collective::task::{Span, Task};
use crate::threads::lock;

/// The hubs of one job's communicators.
#[derive(Default)]
pub(super) struct Hubs(Mutex<Vec<(View, Weak<Hub>)>>);

impl Hubs {
    pub(super) fn engine(&self, seat: Seat, view: &View, clock: &Clock) -> LocalEngine {
        let mut hubs = lock(&self.0);
        hubs.retain(|(_, hub)| hub.strong_count() > 0);
        let known = hubs
            .iter()
            .find(|(it, _)| it == view)
            .and_then(|(_, hub)| hub.upgrade());
        let hub = known.unwrap_or_else(|| {
            let hub = Arc::new(Hub {
                clock: clock.clone(),
                places: Mutex::new((0..seat.size).map(|_| Place::default()).collect()),
            });
            hubs.push((view.clone(), Arc::downgrade(&hub)));
            hub
        });
        let rank = seat.rank;
        lock(&hub.places)[rank].seat = Some(seat);
        LocalEngine { hub, rank }
    }
}

pub(super) struct LocalEngine {
    hub: Arc<Hub>,
    rank: usize,
}

struct Hub {
    clock: Clock,
    /// By rank.
    places: Mutex<Vec<Place>>,
}

#[derive(Default)]
struct Place {
    /// It is taken to report that the engine has stopped.
    seat: Option<Seat>,
    /// Only the first is being worked on.
    tasks: VecDeque<Arc<Task>>,
    /// Whether the first is a collective that has its plan, or transfers that have been listed below.
    is_open: bool,
    /// Its sends and its receives that have no plan yet, each with its peer.
    sends: Vec<(usize, Span)>,
    receives: Vec<(usize, Span)>,
    /// How many plans of the first task have not ended.
    plans: usize,
    /// How many of those are touching memory now.
    running: usize,
    is_stopped: bool,
}

impl Engine for LocalEngine {
    fn start(&self, task: Arc<Task>) {
        let mut places = lock(&self.hub.places);
        places[self.rank].tasks.push_back(task);
        self.hub.advance(places, &[self.rank]);
    }

    fn stop(&self) {
        let mut places = lock(&self.hub.places);
        let place = &mut places[self.rank];
        let kept = Place {
            seat: place.seat.take(),
            plans: place.plans,
            running: place.running,
            is_stopped: true,
            ..Place::default()
        };
        let _tasks = std::mem::replace(place, kept);
        self.hub.advance(places, &[self.rank]);
    }
}

impl Hub {
    /// Does what has become possible for `ranks`.
    fn advance(self: &Arc<Self>, mut places: MutexGuard<'_, Vec<Place>>, ranks: &[usize]) {
        let (mut plans, mut finished, mut stopped) = (Vec::new(), Vec::new(), Vec::new());
        for &rank in ranks {
            loop {
                let place = &mut places[rank];
                if place.is_stopped {
                    stopped.extend(place.seat.take_if(|_| place.running == 0));
                    break;
                }
                if !place.is_open {
                    open(&mut places, rank, &mut plans);
                }
                let place = &mut places[rank];
                if !place.is_open || place.plans + place.sends.len() + place.receives.len() > 0 {
                    break;
                }
                place.is_open = false;
                place.tasks.pop_front();
                finished.extend(place.seat.clone());
            }
        }
        drop(places);
        finished.iter().for_each(|seat| seat.report(Ok(1)));
        stopped.iter().for_each(Seat::stopped);
        for (plan, ranks) in plans {
            let hub = self.clone();
            let taken = self.clock.is_virtual().then(|| plan.virtual_time());
            (self.clock).spawn(taken.unwrap_or_default(), move || hub.run(plan, &ranks));
        }
    }

    /// Runs the `plan` of `ranks`, unless one of them has been stopped.
    fn run(self: &Arc<Self>, plan: Plan, ranks: &[usize]) {
        let mut places = lock(&self.places);
        if ranks.iter().any(|&rank| places[rank].is_stopped) {
            return;
        }
        ranks.iter().for_each(|&rank| places[rank].running += 1);
        drop(places);
        // SAFETY: each rank's call has its memory to itself until it finishes, which it does not before
        // this plan has, or until its engine has stopped, which waits for the plans that are running.
        let outcome = contained(|| unsafe { plan.run(!self.clock.is_virtual()) });
        drop(plan);
        if let Err(error) = &outcome {
            // One report fails them all. A device that is lost has been blamed already.
            let seat = lock(&self.places)[ranks[error.rank().unwrap_or(0)]]
                .seat
                .clone();
            seat.inspect(|seat| seat.report(Err(error.clone())));
        }
        let mut places = lock(&self.places);
        for &rank in ranks {
            places[rank].running -= 1;
            places[rank].plans -= usize::from(outcome.is_ok());
        }
        self.advance(places, ranks);
    }
}

/// Opens the first task of `rank` if it can, and adds the `plans` that this makes possible, each with
/// its ranks.
fn open(places: &mut [Place], rank: usize, plans: &mut Vec<(Plan, Vec<usize>)>) {
    let Some(task) = places[rank].tasks.front().cloned() else {
        return;
    };
    let before = plans.len();
    if let Signature::Collective(kind, shape) = task.signature {
        let waiting = |place: &Place| {
            let is_collective = |it: &&Arc<Task>| matches!(it.signature, Signature::Collective(..));
            place
                .tasks
                .front()
                .filter(|_| !place.is_open)
                .filter(is_collective)
                .cloned()
        };
        let Some(tasks) = places.iter().map(waiting).collect::<Option<Vec<_>>>() else {
            return;
        };
        places.iter_mut().for_each(|place| place.is_open = true);
        plans.push((
            Plan::collective(kind, shape, &tasks),
            Vec::from_iter(0..places.len()),
        ));
    } else {
        places[rank].is_open = true;
        // Takes the first transfer with `rank` out of a peer's list.
        let take = |list: &mut Vec<(usize, Span)>| {
            Some(list.remove(list.iter().position(|it| it.0 == rank)?).1)
        };
        for (to, src) in task.sends() {
            match take(&mut places[to].receives) {
                Some(dst) => plans.push((Plan::transfer(src, &dst), vec![to, rank])),
                None => places[rank].sends.push((to, src.clone())),
            }
        }
        for (from, dst) in task.receives() {
            match take(&mut places[from].sends) {
                Some(src) => plans.push((Plan::transfer(&src, dst), vec![rank, from])),
                None => places[rank].receives.push((from, dst.clone())),
            }
        }
    }
    for &rank in plans[before..].iter().flat_map(|(_, ranks)| ranks) {
        places[rank].plans += 1;
    }
}
