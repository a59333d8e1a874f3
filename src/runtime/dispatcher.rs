//! A device's scheduler under its lock, and carrying out the scheduler's actions.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{
    AtomicBool, AtomicU64, AtomicUsize, Ordering::Acquire, Ordering::Relaxed, fence,
};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::device::{DeviceCore, FaultListener, Loss};
use super::op::{PeerMemory, Runtime};
use super::op_pool::OpPool;
use super::settle::settle;
use super::virtual_clock::VirtualClock;
use super::watchdog;
use crate::scheduler::{
    Action, Actions, Home, Owner, Patrol, Profile, Retired, Role, Scheduler, StreamKey,
    StreamTimeline,
};
use crate::threads::prefetch;
use crate::threads::sync::{OrderedMutex, Rank, thread};
use crate::threads::{self, foreign, lock, timer};
use crate::types::backlog::Backlog;
use crate::types::config::DeviceConfig;
use crate::types::counters::Counters;
use crate::types::error::{Error, ErrorKind, Result};

/// How a device's streams get their threads.
pub(super) trait Spawner: Send + Sync {
    /// Has the [step loop](super::step_loop) run for `role` in `stream`, soon.
    fn spawn(&self, stream: StreamRef, role: Role);

    /// Has `ring`, which does not block, called after `delay` on the device's clock.
    fn set_alarm(&self, delay: Duration, ring: Box<dyn FnOnce() + Send>) {
        timer::after(delay, ring);
    }

    /// Whether its work runs only as tasks of the runtimes that queue or await it.
    fn is_cooperative(&self) -> bool {
        false
    }

    /// Has a cooperative spawner run its work on this thread's runtime too, while the result lasts.
    fn attend(&self) -> Option<Attendance> {
        None
    }

    /// Has a cooperative spawner end the waits of the steps on `device`, which is lost.
    fn interrupt(&self, _device: &DeviceCore) {}

    fn virtual_clock(&self) -> Option<Arc<dyn VirtualClock>> {
        None
    }
}

pub(super) type Attendance = Arc<dyn Any + Send + Sync>;

/// One device's queue. Handles keep it alive, and so does each thread or watcher that has work of
/// the device to see to.
pub(crate) struct Dispatcher {
    scheduler: CachePadded<OrderedMutex<Scheduler<Runtime>>>,
    pub(crate) device: Arc<DeviceCore>,
    pub(super) op_pool: OpPool,
    /// As [`Spawner::is_cooperative`] says.
    pub(super) is_cooperative: bool,
    pub(super) spawner: Box<dyn Spawner>,
}

/// A stream, with what it takes to step it.
#[derive(Clone)]
pub(crate) struct StreamRef {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) timeline: Arc<StreamTimeline>,
}

impl StreamRef {
    pub(super) fn new(dispatcher: &Arc<Dispatcher>, timeline: Arc<StreamTimeline>) -> Self {
        let dispatcher = dispatcher.clone();
        Self {
            dispatcher,
            timeline,
        }
    }

    pub(super) fn device(&self) -> &DeviceCore {
        &self.dispatcher.device
    }

    /// As [`Dispatcher::with`], and with the stream's key.
    #[inline]
    pub(super) fn with<T>(
        &self,
        change: impl FnOnce(&mut Scheduler<Runtime>, StreamKey) -> T,
    ) -> T {
        let key = self.timeline.key();
        (self.dispatcher).with(|scheduler| change(scheduler, key))
    }

    #[inline]
    pub(super) fn settle(&self, retired: &mut Retired<Runtime>) {
        retired.fences.clear();
        if !retired.is_empty() {
            let op_pool = &self.dispatcher.op_pool;
            settle(retired, &self.timeline, self.device(), op_pool);
        }
    }

    /// Starts to fetch the scheduler's lock, and the lines of the stream at these `hints`.
    #[inline]
    pub(super) fn prefetch(&self, [record, pending]: &[AtomicUsize; 2]) {
        prefetch::lines(std::ptr::from_ref(&self.dispatcher.scheduler).addr(), 1);
        prefetch::lines(record.load(Relaxed), 1);
        prefetch::lines(pending.load(Relaxed), 1);
        prefetch::to_read(record.load(Relaxed) + 64, 1);
    }
}

impl Dispatcher {
    /// The dispatcher of `device`, which has none now. It fails if the device is lost.
    pub(super) fn new(
        device: Arc<DeviceCore>,
        (max_batch, submits_ahead): (usize, usize),
        spawner: impl Spawner + 'static,
    ) -> Result<Arc<Self>> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let profile = Profile {
            max_batch,
            submits_ahead,
            has_free_fences: device.backend.is_synchronous(),
            waits_for_peers: device.backend.waits_for_peers(),
        };
        let dispatcher = Arc::new_cyclic(|owner: &Weak<Self>| {
            let home = Home::new(MADE.fetch_add(1, Relaxed), owner.clone(), dispose);
            let scheduler = OrderedMutex::new(Rank::Scheduler, Scheduler::new(home, profile));
            Self {
                scheduler: CachePadded::new(scheduler),
                device,
                op_pool: OpPool::new(),
                is_cooperative: spawner.is_cooperative(),
                spawner: Box::new(spawner),
            }
        });
        let listener = Arc::downgrade(&dispatcher);
        dispatcher.device.listen(listener)?;
        let settings = lock(&dispatcher.device.settings).clone();
        dispatcher.with(|scheduler| scheduler.configure(&settings));
        Ok(dispatcher)
    }

    /// The dispatcher of a timeline, unless all its work has retired and all its handles are gone.
    pub(super) fn of(timeline: &StreamTimeline) -> Option<Arc<Self>> {
        let owner = timeline.home.owner.upgrade();
        // An upgrade that fails does not by itself show the caller the timeline's last state.
        fence(Acquire);
        owner.map(Self::from_owner)
    }

    fn from_owner(owner: Arc<Owner>) -> Arc<Self> {
        let dispatcher = owner.downcast();
        dispatcher.expect("every scheduler is made by a dispatcher")
    }

    /// Runs `change` under the scheduler's lock, and the actions that it leaves after.
    #[inline]
    pub(super) fn with<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Scheduler<Runtime>) -> T,
    ) -> T {
        let mut actions = None;
        let result = self.locked(change, &mut actions);
        if let Some(actions) = actions {
            self.carry_out(actions);
        }
        result
    }

    /// Runs `change` under the scheduler's lock, and takes the `actions` that it leaves, if any. A
    /// panic there loses the device, and goes on.
    #[inline]
    pub(super) fn locked<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Scheduler<Runtime>) -> T,
        actions: &mut Option<Actions>,
    ) -> T {
        let unwinding = scopeguard::guard(self, |dispatcher| {
            let dispatcher = dispatcher.clone();
            threads::spawn_quietly(move || dispatcher.wreck("its scheduler has panicked"));
        });
        let mut scheduler = self.scheduler.lock();
        let result = change(&mut scheduler);
        if !scheduler.actions.is_empty() {
            *actions = Some(std::mem::take(&mut scheduler.actions));
        }
        scopeguard::ScopeGuard::into_inner(unwinding);
        result
    }

    pub(super) fn is_locked(&self) -> bool {
        self.scheduler.is_locked()
    }

    /// Carries out `actions`, and then those that they cause on other devices.
    #[inline(never)]
    pub(super) fn carry_out(self: &Arc<Self>, actions: Actions) {
        // A chain of joins may cross between devices any number of times, so this does not recurse.
        let mut caused = VecDeque::new();
        (actions.into_iter()).for_each(|action| self.act(action, &mut caused));
        while let Some((dispatcher, action)) = caused.pop_front() {
            dispatcher.act(action, &mut caused);
        }
    }

    fn act(self: &Arc<Self>, action: Action, caused: &mut VecDeque<(Arc<Self>, Action)>) {
        let mut tell = |other: Arc<Self>, news: &mut dyn FnMut(&mut Scheduler<Runtime>)| {
            let mut actions = None;
            other.locked(news, &mut actions);
            caused.extend((actions.into_iter().flatten()).map(|action| (other.clone(), action)));
        };
        match action {
            Action::Start(timeline, role) => {
                self.spawner.spawn(StreamRef::new(self, timeline), role);
            }
            Action::Patrol(patrol) => {
                let dispatcher = self.clone();
                threads::spawn(move || dispatcher.patrol(patrol));
            }
            Action::Alarm(delay) => {
                let dispatcher = Arc::downgrade(self);
                let ring = move || dispatcher.upgrade().iter().for_each(Self::watch);
                self.spawner.set_alarm(delay, Box::new(ring));
            }
            Action::Want(dependency) => {
                if let Some(other) = Self::of(&dependency.timeline) {
                    tell(other, &mut |other| other.want(&dependency));
                }
            }
            Action::Watch(dependency, address, wants_fence) => {
                let Some(other) = Self::of(&dependency.timeline) else {
                    // It has retired meanwhile.
                    return tell(self.clone(), &mut |own| own.notify(address));
                };
                let links = &self.device.links;
                let wants_fence = wants_fence && links.is(&other.device, |it| it.shares_failure);
                let mut offer = None;
                tell(other, &mut |other| {
                    offer = other.watch(&dependency, (self.clone(), address), wants_fence);
                });
                if offer.is_some() {
                    tell(self.clone(), &mut |own| {
                        offer
                            .take()
                            .into_iter()
                            .for_each(|it| own.offer(address, it));
                    });
                }
            }
            Action::Notify(owner, address) => {
                tell(Self::from_owner(owner), &mut |other| other.notify(address));
            }
            // A panic in foreign code must not end the step that happens to be here.
            Action::Wake(waker) => drop(foreign(|| waker.wake())),
            Action::Abort(handle) => drop(foreign(|| handle.abort())),
            Action::Free(value) => drop(foreign(|| drop(value))),
            Action::TrimHeap => trim_heap(),
        }
    }

    /// Holds a thread for as long as the scheduler wants `patrol`.
    fn patrol(self: &Arc<Self>, patrol: Patrol) {
        let interval = match patrol {
            // Work that nobody awaits or depends on retires up to twice this late.
            Patrol::ParkedStreams => Duration::from_millis(1),
            // A runtime that is merely busy polls a task that it has woken far sooner.
            Patrol::WaitQueues => Duration::from_millis(250),
        };
        loop {
            thread::sleep(interval);
            if !self.with(|scheduler| scheduler.patrol(patrol)) {
                break;
            }
        }
    }

    /// As [`with`](Self::with), for a question whose answer depends on the time.
    fn at_present<T>(self: &Arc<Self>, ask: impl FnOnce(&mut Scheduler<Runtime>) -> T) -> T {
        let now = self.device.nanos();
        self.with(|scheduler| {
            scheduler.set_time(now);
            ask(scheduler)
        })
    }

    /// The watchdog's look. It abandons the device if any work has run for too long.
    fn watch(self: &Arc<Self>) {
        let Some(overdue) = self.at_present(Scheduler::watchdog) else {
            return;
        };
        let (stream, culprit, limit) = (overdue.stream, overdue.culprit, overdue.limit);
        let reason =
            format!("the {culprit} has run for longer than the watchdog's limit of {limit:?}");
        if overdue.is_peer_copy {
            let fault = Error::new(ErrorKind::DeviceLost, reason);
            self.evict(&fault, |it| {
                it.abandon_copies(&fault, |other, _| other == stream)
            });
            return self.at_present(|scheduler| scheduler.resume_watch(stream, 0));
        }
        let dispatcher = self.clone();
        watchdog::confirm(overdue.fences, move |ended| match ended {
            Some(count) => dispatcher.at_present(|it| it.resume_watch(stream, count)),
            None => dispatcher.device.abandon(reason),
        });
    }

    /// Has the scheduler `evict` threads. Their work retires only once its memory is in quarantine.
    fn evict(
        self: &Arc<Self>,
        fault: &Error,
        evict: impl FnOnce(&mut Scheduler<Runtime>) -> Vec<PeerMemory>,
    ) {
        let mut actions = None;
        for (storage, touch) in self.locked(evict, &mut actions).into_iter().flatten() {
            storage.quarantine(touch, fault);
        }
        actions
            .into_iter()
            .for_each(|actions| self.carry_out(actions));
    }

    /// Loses the device after a panic of our own, and resolves every future of its work.
    pub(super) fn wreck(self: &Arc<Self>, panic: &str) {
        let fault = self.device.fault_from(&self.device.panicked(panic));
        // Work on their memory may be ordered only through the operations that are given up here.
        for peer in self.device.links.peers(|_| true) {
            peer.runs_on.store(true, Relaxed);
            peer.lose(fault.clone());
        }
        let (is_first, wreckage) = self.with(|scheduler| {
            let is_first = self.device.set_fault(&fault);
            (is_first, scheduler.wreck(&fault))
        });
        self.spawner.interrupt(&self.device);
        if is_first {
            self.device.announce(&fault);
        }
        // This may be a borrowed thread, which must not drop a user's values.
        let dispatcher = self.clone();
        threads::spawn(move || {
            for (timeline, mut retired) in wreckage {
                StreamRef::new(&dispatcher, timeline).settle(&mut retired);
            }
        });
    }

    /// Applies the settings that `config` gives, which has been checked.
    pub(crate) fn configure(self: &Arc<Self>, config: &DeviceConfig) {
        self.device.configure(config);
        self.with(|scheduler| scheduler.configure(config));
    }

    /// The clock of its Mock, if it is of one.
    pub(crate) fn virtual_clock(&self) -> Option<Arc<dyn VirtualClock>> {
        self.spawner.virtual_clock()
    }

    pub(crate) fn counters(self: &Arc<Self>) -> Counters {
        Counters {
            memory: self.device.pool.stats(),
            ..self.at_present(Scheduler::counters)
        }
    }

    pub(crate) fn backlog(self: &Arc<Self>) -> Backlog {
        let (mut operations, total) = self.at_present(Scheduler::backlog);
        (operations.iter_mut()).for_each(|each| each.kernel = each.title.name.text());
        Backlog {
            device: self.device.to_string(),
            fault: self.device.check().err(),
            operations,
            total,
        }
    }

    /// The longest that any work has now been running, and the longest that any has run and ended.
    pub(crate) fn longest_runs(self: &Arc<Self>) -> (Duration, Duration) {
        self.at_present(Scheduler::longest_runs)
    }
}

impl FaultListener for Dispatcher {
    fn lose(self: Arc<Self>, fault: &Error, loss: Loss) -> bool {
        let mut is_first = false;
        // The device and its streams fail under one lock, so nobody sees one without the other.
        self.evict(fault, |scheduler| {
            is_first = self.device.set_fault(fault);
            match loss {
                Loss::Abandonment => return scheduler.abandon(fault),
                Loss::Fault => scheduler.lose(fault),
            }
            Vec::new()
        });
        if is_first {
            self.spawner.interrupt(&self.device);
        }
        is_first
    }

    fn abandon_peer(self: Arc<Self>, peer: &DeviceCore, fault: &Error) {
        let is_of_it = |_, memory: &PeerMemory| {
            (memory.iter()).any(|(storage, _)| std::ptr::eq(&*storage.device, peer))
        };
        self.evict(fault, |scheduler| scheduler.abandon_copies(fault, is_of_it));
    }
}

/// Has a worker drop `error`, if it may hold a value of the user's.
fn dispose(error: Error) {
    if error.kind() == ErrorKind::Callback {
        threads::spawn_brief(move || drop(error));
    }
}

/// glibc keeps freed memory below any that is still in use, until it is asked for it. Asking takes long,
/// so it is done once for all the requests of a second.
fn trim_heap() {
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    let trim = || {
        IS_DUE.store(false, Relaxed);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it has no preconditions.
        let _ = unsafe { libc::malloc_trim(0) };
    };
    if !IS_DUE.swap(true, Relaxed) {
        timer::after(Duration::from_secs(1), move || threads::spawn(trim));
    }
}
