//! Lets a process exit while the driver is compiling.
//!
//! The compiler runs within the process, and `exit` would destroy its statics under it. The hook of
//! [`cuda_c::exit`] waits for it, but hooks run last in, first out, and the compiler registers
//! destructors in the midst of its work. So the hook is put in front again after each early use.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cuda_c::exit::{self, Cleanup, Registration};
use opencl3::event::{CL_RUNNING, cl_event, cl_int, set_event_callback};

use super::event::Event;
use crate::threads::{self, lock};

/// How long after a call began an exiting process still waits for it.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// How long an exiting process waits for a launch to start. This is shorter,
/// since the launch may be behind a long kernel.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(10);

/// A compiler makes its statics on first use, so after this many uses it has made nearly all.
const EARLY_USES: usize = 64;

/// PoCL compiles apart for grids with this many threads along an axis.
const LARGE_GRID: usize = 65_535;

/// How many holds there have been.
static USES: AtomicUsize = AtomicUsize::new(0);

/// Keeps an exit waiting.
pub(super) struct Hold(#[allow(dead_code, reason = "it acts when it is dropped")] Registration);

impl Hold {
    fn new(timeout: Duration) -> Self {
        USES.fetch_add(1, Relaxed);
        Self(exit::register(Cleanup::WaitUntil(Instant::now() + timeout)))
    }

    /// Keeps the hold until `launch` runs or fails. The driver's callback ends the hold, unless
    /// [`Event::has_ended`] sees the change first.
    pub(super) fn until_running(self, launch: &Event) {
        extern "C" fn release(_: cl_event, _: cl_int, hold: *mut c_void) {
            // SAFETY: the box was given up for this call, which the driver makes once.
            unsafe { Box::from_raw(hold.cast::<LaunchHold>()) }.release();
        }
        let hold = (launch.hold).get_or_init(|| LaunchHold(Arc::new(Mutex::new(Some(self)))));
        let hold = Box::into_raw(Box::new(hold.clone()));
        if set_event_callback(launch.raw.0, CL_RUNNING, release, hold.cast()).is_err() {
            // SAFETY: the driver has not taken the box.
            drop(unsafe { Box::from_raw(hold) });
        }
    }
}

/// The [`Hold`] of a launch, which its event and its callback share.
#[derive(Clone)]
pub(super) struct LaunchHold(Arc<Mutex<Option<Hold>>>);

impl LaunchHold {
    pub(super) fn release(&self) {
        let hold = lock(&self.0).take();
        if let Some(hold) = hold {
            // During an exit the drop never returns, and the caller needs its thread back.
            threads::spawn(move || drop(hold));
        }
    }
}

impl Drop for Hold {
    /// Puts the hook that waits ahead of the destructors that the compiler has just registered.
    fn drop(&mut self) {
        if USES.load(Relaxed) < EARLY_USES {
            exit::install_hook();
        }
    }
}

/// Makes a call that may enter the compiler.
pub(super) fn hold_exit<T>(call: impl FnOnce() -> T) -> T {
    let _hold = Hold::new(CALL_TIMEOUT);
    call()
}

/// The shapes that a kernel has been launched with. A CPU driver compiles again for each, on a
/// thread of its own, just before the launch runs.
#[derive(Default)]
pub(super) struct Variants(Mutex<BTreeSet<([usize; 3], bool)>>);

impl Variants {
    pub(super) fn hold_if_new(&self, global: [usize; 3], local: [usize; 3]) -> Option<Hold> {
        let is_large = global.iter().any(|&threads| threads >= LARGE_GRID);
        let is_new = lock(&self.0).insert((local, is_large));
        is_new.then(|| Hold::new(LAUNCH_TIMEOUT))
    }
}
