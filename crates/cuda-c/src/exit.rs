//! The one exit hook, which lets a process exit while other threads compile or call a driver.
//!
//! `exit` leaves those threads running. Without the hook, a C++ compiler would outlive the process
//! and leave its folder behind, and NVRTC or a driver would have its statics destroyed under it. The
//! hook kills compilers, removes folders, waits for the work that cannot be interrupted, and then runs
//! the [last step](set_last_step).
//!
//! # What runs before `main`
//!
//! On Linux, the loader calls one function of this module, from `.init_array`. On the main thread,
//! that function passes the hook to `atexit`, and makes a thread-local whose destructor calls the hook
//! too. It starts no thread, opens no file and loads no library. Until something has been
//! [registered](register), the hook does nothing.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use slab::Slab;

use super::single_flight::POLL_INTERVAL;
use crate::error::{Error, ErrorKind, Result};

/// How long an exiting process waits for [`run_protected`] work, which cannot be interrupted.
const MAX_WAIT: Duration = Duration::from_secs(120);
/// NVRTC recurses on nested expressions, and expects the stack of a main thread or more.
const STACK_BYTES: usize = 64 << 20;
/// A library makes statics as it goes, most of them early on. This often, and then ever less so, the
/// waiting thread moves our exit hook ahead of their destructors.
const FIRST_PAUSE: Duration = Duration::from_micros(100);

/// Something to see to if the process exits now.
#[derive(Debug)]
pub enum Cleanup {
    /// Kills this group of processes.
    KillGroup(libc::pid_t),
    /// Removes this folder.
    Remove(PathBuf),
    /// Waits for work that cannot be interrupted, but no longer than until this time.
    WaitUntil(Instant),
}

struct State {
    cleanups: Slab<Cleanup>,
    last_step: Option<fn()>,
    exiting: bool,
}

static STATE: Mutex<State> = Mutex::new(State {
    cleanups: Slab::new(),
    last_step: None,
    exiting: false,
});
static CHANGED: Condvar = Condvar::new();
/// The process that installed the hook. A forked child inherits the hook, but not the work.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Keeps a cleanup on the list.
///
/// Once the process is exiting, neither making nor dropping one returns: the thread would only go
/// on to report a failure that nobody should see.
#[derive(Debug)]
pub struct Registration(usize);

/// Keeps `cleanup` on the list for as long as the result lives.
pub fn register(cleanup: Cleanup) -> Registration {
    let mut state = lock();
    if state.exiting {
        cleanup.run();
        halt(state);
    }
    claim_hook();
    Registration(state.cleanups.insert(cleanup))
}

/// Has the hook call `step` once, after all the work that it waits for has ended. It is for what
/// would keep that work from ending, such as a stop to all driver calls. `step` must not panic.
///
/// Exit handlers that the application registers after this call run before `step`.
pub fn set_last_step(step: fn()) {
    extern "C" fn run_last_step() {
        at_exit();
        // A forked child inherits the hook, but not the work that the step waits for.
        if OWNER.get() == Some(&std::process::id()) {
            let step = lock().last_step.take();
            step.inspect(|step| step());
        }
    }
    claim_hook();
    if lock().last_step.replace(step).is_none() {
        // SAFETY: `run_last_step` is a plain function that does not unwind.
        unsafe { libc::atexit(run_last_step) };
    }
}

/// Runs `work`, a call into one of NVIDIA's libraries, so that an exit waits for it.
pub fn run_protected<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    run_protected_while(work, || Ok(()))
}

/// Like [`run_protected`], but gives up at the first error of `keep_waiting`. `work` has a thread of its
/// own, and then runs on to its end there.
pub(crate) fn run_protected_while<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    keep_waiting: impl Fn() -> Result<()>,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let registration = register(Cleanup::WaitUntil(Instant::now() + MAX_WAIT));
    std::thread::Builder::new()
        .name("se-nvidia".into())
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let value = work();
            overtake_destructors();
            drop(registration);
            sender.send(value).ok()
        })
        .map_err(|error| {
            let message = format!("the system is short of threads or memory: {error}");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
    let mut pause = FIRST_PAUSE;
    loop {
        let received = receiver.recv_timeout(pause);
        overtake_destructors();
        match received {
            Ok(value) => return Ok(value),
            Err(RecvTimeoutError::Timeout) => keep_waiting()?,
            Err(RecvTimeoutError::Disconnected) => {
                let message = "internal error: a call into NVIDIA's library has panicked";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        pause = POLL_INTERVAL.min(pause + pause / 128);
    }
}

/// Hooks run last in, first out. Calling this again puts ours ahead of the destructors that a
/// library has registered since.
pub fn install_hook() {
    // SAFETY: `at_exit` is a plain function that does not unwind.
    unsafe { libc::atexit(at_exit) };
}

/// As [`install_hook`], for callers that repeat it. A hook cannot be removed, so past a few
/// megabytes of them this does nothing; by then a library has made all the statics that it will.
fn overtake_destructors() {
    static LEFT: AtomicU32 = AtomicU32::new(100_000);
    if LEFT
        .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        .is_ok()
    {
        install_hook();
    }
}

/// Makes an exit from the main thread see to the cleanups before anything else.
///
/// No hook can be sure to come before the destructors that NVRTC registers as it loads and runs.
/// But `exit` starts with the calling thread's thread-locals, and only `exit` ends the main thread.
/// That thread may never call this library, so the loader runs this on it.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_MAIN_THREAD: extern "C" fn() = {
    struct Watcher;
    impl Drop for Watcher {
        fn drop(&mut self) {
            at_exit();
        }
    }
    thread_local!(static WATCHER: Watcher = const { Watcher });
    extern "C" fn watch() {
        // SAFETY: neither call has preconditions.
        if unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) } {
            // The hook stays unclaimed: a daemon forks before it compiles anything.
            install_hook();
            WATCHER.with(|_| ());
        }
    }
    watch
};

/// Makes this the process whose exit the hook acts on.
fn claim_hook() {
    if OWNER.set(std::process::id()).is_ok() {
        install_hook();
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = lock();
        state.cleanups.remove(self.0);
        CHANGED.notify_all();
        if state.exiting {
            halt(state);
        }
    }
}

impl Cleanup {
    fn run(&self) {
        match self {
            Self::KillGroup(group) => {
                // SAFETY: `killpg` has no preconditions.
                unsafe { libc::killpg(*group, libc::SIGKILL) };
            }
            // A file may be added between the emptying of the folder and its removal.
            Self::Remove(folder) => _ = (0..3).find(|_| std::fs::remove_dir_all(folder).is_ok()),
            Self::WaitUntil(_) => {}
        }
    }
}

fn lock() -> MutexGuard<'static, State> {
    crate::lock(&STATE)
}

fn halt(state: MutexGuard<'_, State>) -> ! {
    drop(state);
    loop {
        std::thread::park();
    }
}

/// The hook. It runs once for each time that it was installed.
extern "C" fn at_exit() {
    if OWNER.get() != Some(&std::process::id()) {
        return;
    }
    let mut state = lock();
    state.exiting = true;
    let mut cleanups = Vec::from_iter(state.cleanups.iter().map(|(_, cleanup)| cleanup));
    cleanups.sort_by_key(|cleanup| !matches!(cleanup, Cleanup::KillGroup(_)));
    cleanups.into_iter().for_each(Cleanup::run);
    while let Some(left) = (state.cleanups.iter()).find_map(|(_, cleanup)| match cleanup {
        Cleanup::WaitUntil(deadline) => deadline.checked_duration_since(Instant::now()),
        _ => None,
    }) {
        let waited = CHANGED.wait_timeout(state, left);
        state = waited.unwrap_or_else(PoisonError::into_inner).0;
    }
}
