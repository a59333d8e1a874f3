//! What every NCCL function goes through: the check of threads, the counters and planted errors.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::Mutex;

use cuda_sim::code::Code;
use cuda_sim::nccl;

use crate::call::{Outcome, Sim, UNPOISONED};
use crate::state::Handle;
use crate::violation::{self, require};

/// The communicators that a thread is in a call on. The set is outside the simulator's lock, so that
/// it includes a call that waits for that lock.
static IN_CALL: Mutex<BTreeSet<Handle>> = Mutex::new(BTreeSet::new());

/// Names the function that this thread is in, for a violation that comes before the lock.
pub(super) fn entering(name: &'static CStr) {
    violation::entering(name.to_str().expect("names are ASCII"));
}

/// Runs an NCCL function. `body` is given the error, if any, that the test has planted for this call.
pub(super) fn call(name: &'static CStr, body: impl FnOnce(Sim, Outcome) -> Outcome) -> Code {
    let mut sim = Sim::enter(name);
    sim.advance();
    let nth = sim.tally.calls[name];
    let mut failing = sim.config.failing_calls.iter();
    let due = failing.find(|call| call.nth == nth && call.name.as_deref() == name.to_str().ok());
    let planted = due.map_or(Ok(()), |call| Err(call.code));
    if planted.is_err() {
        sim.nccl.last_error = c"the test made this call fail";
    }
    body(sim, planted).err().unwrap_or(nccl::SUCCESS)
}

/// Runs an NCCL function that needs `communicator` to itself.
pub(super) fn call_on(
    name: &'static CStr,
    communicator: Handle,
    body: impl FnOnce(Sim, Outcome) -> Outcome,
) -> Code {
    entering(name);
    require!(
        IN_CALL.lock().expect(UNPOISONED).insert(communicator),
        "two threads are in calls on the communicator {communicator:#x}"
    );
    let result = call(name, body);
    IN_CALL.lock().expect(UNPOISONED).remove(&communicator);
    result
}
