//! A device's scheduler under its lock, and carrying out the scheduler's actions.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Acquire, Ordering::Relaxed, fence};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::device::{DeviceCore, FaultListener};
use super::op::Runtime;
use super::op_pool::OpPool;
use super::settle::settle;
use crate::scheduler::{
    Action, Actions, Home, Owner, Patrol, Profile, Retired, Role, Scheduler, StreamKey,
    StreamTimeline,
};
use crate::threads::prefetch;
use crate::threads::sync::{OrderedMutex, Rank, thread};
use crate::threads::{self, foreign, lock};
use crate::types::config::DeviceConfig;
use crate::types::counters::Counters;
use crate::types::error::{Error, ErrorKind, Result};

/// How a device's streams get their threads.
pub(super) trait Spawner: Send + Sync {
    /// Has the [step loop](super::step_loop) run for `role` in `stream`, soon.
    fn spawn(&self, stream: StreamRef, role: Role);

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
pub(super) struct StreamRef {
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

    pub(super) fn settle(&self, retired: &mut Retired<Runtime>) {
        let op_pool = &self.dispatcher.op_pool;
        settle(retired, &self.timeline, self.device(), op_pool);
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
        max_batch: usize,
        spawner: impl Spawner + 'static,
    ) -> Result<Arc<Self>> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let profile = Profile {
            max_batch,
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
                let mut fence = None;
                tell(other, &mut |other| {
                    fence = other.watch(&dependency, (self.clone(), address), wants_fence);
                });
                if fence.is_some() {
                    tell(self.clone(), &mut |own| {
                        let offer = |fence| own.offer(address, dependency.clone(), fence);
                        fence.take().into_iter().for_each(offer);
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
        }
    }

    /// The watchdog's work. It holds a thread only while the scheduler wants the patrol.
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

    pub(crate) fn counters(self: &Arc<Self>) -> Counters {
        Counters {
            memory: self.device.pool.stats(),
            ..self.with(|scheduler| scheduler.counters())
        }
    }
}

impl FaultListener for Dispatcher {
    fn lose(self: Arc<Self>, fault: &Error) -> bool {
        // The device and its streams fail under one lock, so nobody sees one without the other.
        let is_first = self.with(|scheduler| {
            let is_first = self.device.set_fault(fault);
            scheduler.lose(fault);
            is_first
        });
        if is_first {
            self.spawner.interrupt(&self.device);
        }
        is_first
    }
}

/// Has a worker drop `error`, if it may hold a value of the user's.
fn dispose(error: Error) {
    if error.kind() == ErrorKind::Callback {
        threads::spawn_quietly(move || drop(error));
    }
}
