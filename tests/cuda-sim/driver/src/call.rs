//! What every exported function goes through: the lock, the counters, injected errors and sleeping.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use cuda_sim::Config;
use cuda_sim::code::{self, Code};

use crate::clock::Clock;
use crate::state::{Handle, State};
use crate::violation::{self, require};

pub(crate) type Outcome = Result<(), Code>;

/// A panic cannot leave an `extern "C"` function, so nothing outlives one to find the lock poisoned.
pub(crate) const UNPOISONED: &str = "a panic in the simulator aborts";

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    let config = Config::from_env().unwrap_or_else(|error| violation::violation!("{error}"));
    Mutex::new(State::new(config))
});

/// Signals that work has started or finished, or that a device has failed.
pub(crate) static PROGRESS: Condvar = Condvar::new();

/// What the driver keeps for each thread. It has no destructor, so it works during thread exit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadState {
    pub(crate) context: Handle,
    pub(crate) capture_mode: u32,
    pub(crate) is_runtime: bool,
}

thread_local! {
    static THREAD: Cell<ThreadState> =
        const { Cell::new(ThreadState { context: 0, capture_mode: 0, is_runtime: false }) };
}

impl ThreadState {
    pub(crate) fn get() -> Self {
        THREAD.get()
    }

    pub(crate) fn update(change: impl FnOnce(&mut Self)) {
        let mut state = THREAD.get();
        change(&mut state);
        THREAD.set(state);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) calls: BTreeMap<&'static CStr, u64>,
    /// The calls that can be made to fail.
    pub(crate) driver_calls: u64,
    /// Launches, copies and fills.
    pub(crate) items: u64,
    pub(crate) spinning_waits: u64,
}

/// The locked simulator. The guard is absent only while this thread sleeps.
pub(crate) struct Sim(Option<MutexGuard<'static, State>>);

impl Deref for Sim {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("this thread is awake")
    }
}

impl DerefMut for Sim {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("this thread is awake")
    }
}

impl Sim {
    pub(crate) fn lock() -> Self {
        Self(Some(STATE.lock().expect(UNPOISONED)))
    }

    /// Starts an exported function: checks the thread and counts the call.
    pub(crate) fn enter(name: &'static CStr) -> Self {
        violation::entering(name.to_str().expect("names are ASCII"));
        require!(
            !ThreadState::get().is_runtime,
            "called from a thread of the async runtime"
        );
        let mut sim = Self::lock();
        *sim.tally.calls.entry(name).or_default() += 1;
        sim
    }

    /// Sleeps until the work in `clock` has finished or `device` has failed, with the lock
    /// released. The host learns nothing from that alone: see [`State::observe`].
    pub(crate) fn wait(&mut self, device: usize, clock: &Clock, event: Option<Handle>) -> Outcome {
        self.release(clock);
        loop {
            self.advance();
            self.healthy(device)?;
            if self.has_finished(clock) {
                return Ok(());
            }
            let deadline = self.next_deadline();
            self.sleepers.push(event);
            let guard = self.0.take().expect("this thread is awake");
            self.0 = Some(match deadline {
                Some(deadline) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    PROGRESS.wait_timeout(guard, left).expect(UNPOISONED).0
                }
                None => PROGRESS.wait(guard).expect(UNPOISONED),
            });
            let place = self.sleepers.iter().position(|sleeper| *sleeper == event);
            self.sleepers
                .swap_remove(place.expect("this thread put it there"));
        }
    }

    /// The implicit synchronisation that a free or a load may or may not do.
    pub(crate) fn maybe_drain(&mut self, device: usize) {
        if self.config.draining {
            let submitted = self.submitted_to(device);
            // The call has taken effect, so a fault meanwhile is for the next one to report.
            let _ = self.wait(device, &submitted, None);
        }
    }

    /// The error that the test has planted for this call.
    fn planted_error(&mut self, name: &'static CStr) -> Outcome {
        self.tally.driver_calls += 1;
        let due = self
            .config
            .failing_calls
            .iter()
            .find(|call| match &call.name {
                Some(wanted) => {
                    wanted.as_bytes() == name.to_bytes() && call.nth == self.tally.calls[name]
                }
                None => call.nth == self.tally.driver_calls,
            });
        let Some(code) = due.map(|call| call.code) else {
            return Ok(());
        };
        if code::STICKY.contains(&code)
            && let Some(device) = self.find_context(ThreadState::get().context)
        {
            self.fail_device(device, code);
            self.healthy(device)?;
        }
        Err(code)
    }
}

/// Runs a driver function that works before `cuInit`.
pub(crate) fn call_uninitialised(
    name: &'static CStr,
    body: impl FnOnce(&mut Sim) -> Outcome,
) -> Code {
    let mut sim = Sim::enter(name);
    sim.advance();
    sim.planted_error(name)
        .and_then(|()| body(&mut sim))
        .err()
        .unwrap_or(code::SUCCESS)
}

/// Runs a driver function.
pub(crate) fn call(name: &'static CStr, body: impl FnOnce(&mut Sim) -> Outcome) -> Code {
    call_uninitialised(name, |sim| {
        if sim.initialised {
            body(sim)
        } else {
            Err(code::NOT_INITIALIZED)
        }
    })
}

/// Runs a driver function that first appeared in CUDA `version`.
pub(crate) fn call_since(
    version: i32,
    name: &'static CStr,
    body: impl FnOnce(&mut Sim) -> Outcome,
) -> Code {
    call(name, |sim| {
        let reported = sim.config.driver.number();
        require!(
            reported >= version,
            "it needs driver {version}, but this one reports {reported}"
        );
        body(sim)
    })
}
