//! A device as the queue sees it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::journal::Journals;
use super::machine::DeviceKey;
use super::peers::Links;
use super::pump::with_machine;
use super::simulation::Simulation;
use super::trace::Dial;
use crate::backend::{Backend, Lane, Program, host};
use crate::memory::Pool;
use crate::threads::{CallQueue, Hint, Venue, foreign};
use crate::types::config::DeviceConfig;
use crate::types::counters::Counters;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::hints::BankConfig;

/// What all the handles, streams and buffers of one device share.
pub(crate) struct DeviceCore {
    pub(super) key: DeviceKey,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) pinned_pool: Arc<Pool>,
    pub(crate) host_pool: Arc<Pool>,
    pub(crate) bank_config: Hint<BankConfig>,
    pub(super) links: Links,
    /// The pump, if the device is a Mock's.
    pub(crate) simulation: Option<Arc<Simulation>>,
    pub(crate) venue: Venue,
    /// Its loads wait here, so that they hold up no other call and no other device.
    loads: Arc<CallQueue>,
    pub(crate) journals: Journals,
    pub(super) dial: Dial,
    /// How many streams users have made.
    pub(super) streams_made: AtomicU64,
    label: String,
    /// Set under the machine's lock as its streams fail, so that nobody sees one without the other.
    fault: OnceLock<Error>,
    faulted: Notify,
    /// For this device's side of the copies that other devices' streams run.
    pub(super) guest_lane: Mutex<Box<dyn Lane>>,
}

impl DeviceCore {
    /// Blocks.
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Self::with(backend, None, Venue::Worker)
    }

    pub(crate) fn simulated(backend: Arc<dyn Backend>, simulation: Arc<Simulation>) -> Arc<Self> {
        Self::with(backend, Some(simulation), Venue::Caller)
    }

    fn with(
        backend: Arc<dyn Backend>,
        simulation: Option<Arc<Simulation>>,
        venue: Venue,
    ) -> Arc<Self> {
        let host_bytes = host::machine_facts::memory_bytes();
        let description = backend.description();
        Arc::new(Self {
            key: with_machine(|machine, _| machine.add_device()),
            pool: Pool::new(backend.heap(), description.memory_bytes, venue),
            pinned_pool: Pool::new(
                backend
                    .pinned_heap()
                    .unwrap_or_else(|| Arc::new(host::SystemHeap)),
                host_bytes,
                venue,
            ),
            host_pool: Pool::new(Arc::new(host::SystemHeap), host_bytes, venue),
            bank_config: Hint::default(),
            links: Links::default(),
            simulation,
            venue,
            loads: Arc::default(),
            journals: Journals::default(),
            dial: Dial::default(),
            streams_made: AtomicU64::new(0),
            label: description.label(),
            fault: OnceLock::new(),
            faulted: Notify::new(),
            guest_lane: Mutex::new(backend.lane()),
            backend,
        })
    }

    /// Applies the settings that `config` gives, which has been checked.
    pub(crate) fn configure(&self, config: &DeviceConfig) {
        if let Some(limit) = config.memory_limit {
            self.pool
                .set_limit(limit.min(self.backend.description().memory_bytes));
        }
        self.backend.configure(config);
        with_machine(|machine, effects| machine.configure(self.key, config, effects));
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            memory: self.pool.stats(),
            ..with_machine(|machine, _| machine.counters(self.key))
        }
    }

    /// The host's time, or a Mock's virtual time.
    pub(super) fn now(&self) -> Duration {
        static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
        match &self.simulation {
            None => ZERO.elapsed(),
            Some(simulation) => simulation.now(),
        }
    }

    /// Fails with the fault, if the device has had one.
    pub(crate) fn check(&self) -> Result<()> {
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
            faulted.await;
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

    /// Fails the whole device, and gives its first fault.
    pub(crate) fn lose(&self, error: Error) -> Error {
        // The call that notices a fault is rarely the one that caused it, so it is not named.
        let fault = Error::new(ErrorKind::DeviceLost, format!("{self} is lost: {error}"));
        let is_first = with_machine(|machine, effects| {
            let is_first = self.fault.set(fault.clone()).is_ok();
            if is_first {
                machine.lose(self.key, &fault, effects);
            }
            is_first
        });
        if is_first {
            if let Some(simulation) = &self.simulation {
                simulation.lose(self);
            }
            // Wakers and subscribers are foreign code.
            let _ = foreign(|| self.faulted.notify_waiters());
            let _ = foreign(|| tracing::error!(device = %self, %fault, "device lost"));
        }
        self.fault.get().cloned().unwrap_or(fault)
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
            call()
        })
    }

    /// Runs a backend call on a worker, unless the device is lost.
    pub(crate) async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        action: impl fmt::Display + Send + 'static,
        call: impl Fn(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check()?;
        let device = self.clone();
        self.venue
            .call(move || {
                device
                    .making_room(|| call(&device))
                    .map_err(|error| device.failed(action, error))
            })
            .await
    }

    /// Loads the best of `forms`. Dropping the future stops the compiler, unless another load shares it.
    pub(crate) async fn load(self: &Arc<Self>, forms: Vec<Form>) -> Result<Arc<dyn Program>> {
        let device = self.clone();
        let loading = self.venue.call_in(&self.loads, move |interest| {
            if !interest.is_alive() {
                return Err(device.cancelled());
            }
            device
                .making_room(|| device.backend.load(&forms, interest))
                .map_err(|error| device.failed("load", error))
        });
        loading.await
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

impl Drop for DeviceCore {
    fn drop(&mut self) {
        drop(with_machine(|machine, _| machine.remove_device(self.key)));
    }
}

/// The handles that descend from one `Platform`, which are shut down together.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    /// Set under the machine's lock, so that no operation is admitted after the drain has begun.
    closed: AtomicBool,
}

impl Scope {
    pub(super) fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.closed.load(Relaxed) {
            true => Err(Error::new(
                ErrorKind::Shutdown,
                "the platform has been shut down",
            )),
            false => Ok(()),
        }
    }
}
