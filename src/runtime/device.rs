//! A device as its operations see it: its backend, its memory and its fault.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use tokio::sync::Notify;

use super::journal::Journals;
use super::links::Links;
use crate::backend::clock_map::ClockMap;
use crate::backend::common::finish;
use crate::backend::{Backend, Fence, NativeQueue, Program, host};
use crate::memory::{Lease, MemoryPool};
use crate::scheduler::Nanos;
use crate::threads::forecast::Forecasts;
use crate::threads::{CallQueue, Hint, Venue, foreign, fork, lock, shielded};
use crate::types::config::DeviceConfig;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::hints::BankConfig;

/// Whoever has queued work to fail when a device is lost.
pub(super) trait FaultListener: Send + Sync {
    /// Fails the work, and calls [`DeviceCore::set_fault`] in the same instant. Gives its result.
    fn lose(self: Arc<Self>, fault: &Error, loss: Loss) -> bool;

    /// Fails the work that may be stuck within `peer`, which has been abandoned for `fault`.
    fn abandon_peer(self: Arc<Self>, peer: &DeviceCore, fault: &Error);
}

/// How a device is lost.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    /// Work that has started resolves once its thread comes back.
    Fault,
    /// No thread is waited for.
    Abandonment,
}

/// What all the handles, streams and buffers of one device share.
pub(crate) struct DeviceCore {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) pool: Arc<MemoryPool>,
    pub(crate) pinned_pool: Arc<MemoryPool>,
    pub(crate) host_pool: Arc<MemoryPool>,
    /// The pinned memory that small transfers and copies between devices pass through.
    pub(crate) staging_pool: Arc<MemoryPool>,
    pub(crate) bank_config: Hint<BankConfig>,
    pub(crate) links: Links<Self>,
    pub(crate) venue: Venue,
    /// Its loads wait here, so that they hold up no other call and no other device.
    loads: Arc<CallQueue>,
    pub(crate) journals: Journals,
    pub(super) is_profiled: bool,
    /// The clock of its spans and records.
    clock: Box<dyn Fn() -> Duration + Send + Sync>,
    pub(super) clock_map: ClockMap,
    pub(super) forecasts: Forecasts,
    /// How many streams users have made.
    pub(super) streams_made: AtomicU64,
    /// The settings so far, for a dispatcher that takes the place of one that is gone.
    pub(crate) settings: Mutex<DeviceConfig>,
    label: String,
    fault: OnceLock<Error>,
    /// Whether it is lost through no fault of its hardware, which goes on with what it was given.
    pub(super) runs_on: AtomicBool,
    /// Whether any of its memory is in [quarantine](super::Storage::quarantine).
    pub(super) has_quarantine: AtomicBool,
    faulted: Notify,
    listener: Mutex<Option<Weak<dyn FaultListener>>>,
    /// For this device's side of the copies that other devices' streams run.
    pub(crate) guest_queue: Mutex<Box<dyn NativeQueue>>,
}

impl DeviceCore {
    /// A device on the host's clock, whose blocking calls run on workers. Blocks.
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self::with(backend, Venue::worker(), || ZERO.elapsed())
    }

    pub(super) fn with(
        backend: Arc<dyn Backend>,
        venue: Venue,
        clock: impl Fn() -> Duration + Send + Sync + 'static,
    ) -> Arc<Self> {
        let host_bytes = host::system::memory_bytes();
        let description = backend.description();
        let pinned_heap = (backend.pinned_heap()).unwrap_or_else(|| Arc::new(host::SystemHeap));
        Arc::new(Self {
            pool: MemoryPool::new(backend.heap(), description.memory_bytes, venue.clone()),
            staging_pool: MemoryPool::new(pinned_heap.clone(), host_bytes, venue.clone()),
            pinned_pool: MemoryPool::new(pinned_heap, host_bytes, venue.clone()),
            host_pool: MemoryPool::new(Arc::new(host::SystemHeap), host_bytes, venue.clone()),
            bank_config: Hint::default(),
            links: Links::new(),
            venue,
            loads: Arc::default(),
            journals: Journals::default(),
            is_profiled: super::profiler::is_attached(),
            clock: Box::new(clock),
            clock_map: ClockMap::default(),
            forecasts: Forecasts::new(),
            streams_made: AtomicU64::new(0),
            settings: Mutex::default(),
            label: description.label(),
            fault: OnceLock::new(),
            runs_on: AtomicBool::new(false),
            has_quarantine: AtomicBool::new(false),
            faulted: Notify::new(),
            listener: Mutex::default(),
            guest_queue: Mutex::new(backend.native_queue()),
            backend,
        })
    }

    /// Applies those settings of `config` that are not the scheduler's.
    pub(super) fn configure(&self, config: &DeviceConfig) {
        if let Some(limit) = config.memory_limit {
            let memory = self.backend.description().memory_bytes;
            self.pool.set_limit(limit.min(memory));
        }
        for pool in [&self.pool, &self.pinned_pool, &self.host_pool] {
            pool.configure_cache(config);
        }
        // With no cache, each small transfer would pin memory and free it.
        self.staging_pool.configure_cache(&DeviceConfig {
            cache_limit: None,
            ..config.clone()
        });
        self.backend.configure(config);
        lock(&self.settings).update(config);
    }

    pub(super) fn now(&self) -> Duration {
        (self.clock)()
    }

    #[inline]
    pub(super) fn nanos(&self) -> Nanos {
        self.now().as_nanos() as Nanos
    }

    /// Whether this device's copies and kernels may use the memory of `other`.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.links.is(other, |link| link.is_enabled)
    }

    /// Fails with the fault, if the device has had one, and in a forked child.
    pub(crate) fn check(&self) -> Result<()> {
        fork::check()?;
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.fault.get().is_some()
    }

    pub(crate) async fn lost(&self) -> Error {
        loop {
            let faulted = self.faulted.notified();
            if let Err(fault) = self.check() {
                return fault;
            }
            shielded(faulted).await;
        }
    }

    /// Awaits `work`, which may be stuck in the driver, unless the device is lost first.
    pub(crate) async fn unless_lost<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match select(pin!(work), pin!(self.lost())).await {
            Either::Left((result, _)) => result,
            Either::Right((fault, _)) => Err(fault),
        }
    }

    /// Takes an error from the backend during `action`, and gives the one to report. A fatal error
    /// loses the device, and is reported as the device's first fault.
    pub(crate) fn failed(&self, action: impl fmt::Display, error: Error) -> Error {
        if error.kind() != ErrorKind::DeviceLost {
            return error.during(format!("{action} on {self}"));
        }
        self.lose(error)
    }

    /// Fails the whole device and its failure domain, and gives the device's first fault.
    pub(crate) fn lose(&self, error: Error) -> Error {
        self.lose_by(Loss::Fault, &error)
    }

    /// Like [`lose`](Self::lose), and goes on without the threads that work for those devices. It
    /// does that even if they are lost already.
    pub(crate) fn abandon(&self, reason: String) {
        self.runs_on.store(true, Relaxed);
        self.lose_by(
            Loss::Abandonment,
            &Error::new(ErrorKind::DeviceLost, reason),
        );
    }

    fn lose_by(&self, loss: Loss, error: &Error) -> Error {
        let fault = self.fault_from(error);
        if self.is_lost() && loss == Loss::Fault {
            return self.lose_alone(loss, fault);
        }
        // The others go first, so that whoever sees the fault here finds them lost too.
        self.lose_domain(loss, &fault);
        let fault = self.lose_alone(loss, fault);
        // A device may have joined meanwhile.
        self.lose_domain(loss, &fault);
        fault
    }

    /// Fails the devices that share this one's failure domain, for its `fault`.
    ///
    /// Their hardware is sound, and goes on with what it has been given. So the devices to whose
    /// memory they may still write are lost with them, and first.
    pub(crate) fn lose_domain(&self, loss: Loss, fault: &Error) {
        let mut doomed = self.links.peers(|link| link.shares_failure);
        let mut next = 0;
        while let Some(device) = doomed.get(next) {
            next += 1;
            // What a lost device may write has been seen to, and it takes no new work.
            let may_write = !device.is_lost();
            for peer in (device.links).peers(|it| it.shares_failure || may_write && it.is_written) {
                if !std::ptr::eq(&*peer, self) && !doomed.iter().any(|it| Arc::ptr_eq(it, &peer)) {
                    doomed.push(peer);
                }
            }
        }
        doomed.retain(|device| loss == Loss::Abandonment || !device.is_lost());
        for device in doomed.iter().rev() {
            let message = format!("{device} is lost with its failure domain: {fault}");
            device.runs_on.store(true, Relaxed);
            device.lose_alone(loss, fault.recast(ErrorKind::DeviceLost, message));
        }
    }

    fn lose_alone(&self, loss: Loss, fault: Error) -> Error {
        let registered = lock(&self.listener);
        let is_first = match registered.as_ref().and_then(Weak::upgrade) {
            // The lock keeps a new listener from missing the fault.
            None => {
                let is_first = self.set_fault(&fault);
                drop(registered);
                is_first
            }
            Some(listener) => {
                drop(registered);
                listener.lose(&fault, loss)
            }
        };
        let fault = self.fault.get().cloned().unwrap_or(fault);
        if loss == Loss::Abandonment {
            self.backend.stop();
            for peer in self.links.peers(|_| true) {
                let listener = lock(&peer.listener).as_ref().and_then(Weak::upgrade);
                listener
                    .into_iter()
                    .for_each(|it| it.abandon_peer(self, &fault));
            }
        }
        if is_first {
            self.announce(&fault);
        }
        fault
    }

    /// The error with which to lose the device after a panic of our own, which stops no hardware.
    pub(super) fn panicked(&self, message: impl fmt::Display) -> Error {
        self.runs_on.store(true, Relaxed);
        Error::new(ErrorKind::DeviceLost, format!("internal error: {message}"))
    }

    /// The call that notices a fault is rarely the one that caused it, so it is not named.
    pub(super) fn fault_from(&self, error: &Error) -> Error {
        error.recast(ErrorKind::DeviceLost, format!("{self} is lost: {error}"))
    }

    /// Makes `fault` the device's, and says whether it is the first. That one must be announced.
    pub(super) fn set_fault(&self, fault: &Error) -> bool {
        self.fault.set(fault.clone()).is_ok()
    }

    pub(super) fn announce(&self, fault: &Error) {
        // Wakers and subscribers are foreign code.
        let _ = foreign(|| self.faulted.notify_waiters());
        let _ = foreign(|| tracing::error!(device = %self, %fault, "device lost"));
    }

    /// Has `listener` told of a fault, in place of one that is gone. Fails if there has been one.
    pub(super) fn listen(&self, listener: Weak<dyn FaultListener>) -> Result<()> {
        *lock(&self.listener) = Some(listener);
        self.check()
    }

    /// Waits until a new fence is reached, and checks that the device is not lost.
    pub(crate) fn wait_for(&self, fence: Result<Option<Arc<dyn Fence>>>) -> Result<()> {
        let policy = lock(&self.settings).wait_policy.unwrap_or_default();
        let waited = fence.and_then(|fence| fence.map_or(Ok(()), |fence| finish(&*fence, policy)));
        waited.map_err(|error| self.lose(error)).and(self.check())
    }

    /// Makes a backend call for `action`, [making room](Self::making_room) for it if need be. Blocks.
    #[inline]
    pub(super) fn attempt<T>(
        &self,
        action: impl fmt::Display,
        call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        self.making_room(call)
            .map_err(|error| self.failed(action, error))
    }

    /// Makes a backend call. If that runs out of memory, empties the caches and makes it once more:
    /// modules and launches need memory that does not come from our pools. Blocks.
    pub(super) fn making_room<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        call().or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            // Even with nothing cached now, another caller's trim may just have made room.
            self.pool.trim(0);
            self.pinned_pool.trim(0);
            self.staging_pool.trim(0);
            call()
        })
    }

    /// Leases `bytes` of pinned memory to stage a transfer in, if the backend stages transfers and
    /// that much can be pinned. Blocks.
    pub(super) fn staging(&self, bytes: usize) -> Result<Option<Lease>> {
        let leased =
            (self.backend.stages_transfers()).then(|| self.staging_pool.allocate_now(bytes));
        match leased.transpose() {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(self.lose(error)),
            leased => Ok(leased.ok().flatten()),
        }
    }

    /// Runs a backend call on a worker, unless the device is lost.
    pub(crate) async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        action: impl fmt::Display + Send + 'static,
        call: impl Fn(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check()?;
        let device = self.clone();
        let call = move || device.attempt(action, || call(&device));
        self.unless_lost(self.venue.call(call)).await
    }

    /// Loads the best of `forms`. Dropping the future stops the compiler, unless another load shares it.
    pub(crate) async fn load(self: &Arc<Self>, forms: Vec<Form>) -> Result<Arc<dyn Program>> {
        let device = self.clone();
        let loading = self.venue.call_in(&self.loads, move |interest| {
            if !interest.is_alive() {
                return Err(device.cancelled());
            }
            device.attempt("load", || device.backend.load(&forms, interest))
        });
        self.unless_lost(loading).await
    }

    /// Its name, for a message about `other`. Devices of two Host platforms have the same name.
    pub(crate) fn name_beside(&self, other: &Self) -> String {
        match self.label == other.label {
            true => format!("the {self} of another platform"),
            false => self.label.clone(),
        }
    }

    pub(super) fn cancelled(&self) -> Error {
        Error::new(
            ErrorKind::Cancelled,
            format!("the stream on {self} was cancelled"),
        )
    }
}

impl fmt::Display for DeviceCore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.label)
    }
}
