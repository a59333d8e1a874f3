//! The library's side of `cuda_sim::Control`.

use std::ffi::{CStr, c_char};

use cuda_sim::code::Code;
use cuda_sim::{FailingCall, Fault, Hooks, Live};

use crate::call::{Sim, ThreadState};
use crate::violation::{self, require};

#[unsafe(export_name = "cudaSimHooks")]
static HOOKS: Hooks = Hooks {
    mark_runtime_thread,
    allow_application,
    live,
    call_count,
    items,
    spinning_waits,
    fail_call,
    fault_at,
    fault_now,
    fail_communicators,
    hang_nccl_aborts,
};

extern "C" fn mark_runtime_thread(marked: bool) {
    ThreadState::update(|thread| thread.is_runtime = marked);
}

extern "C" fn allow_application() {
    Sim::lock().has_application = true;
}

extern "C" fn live() -> Live {
    let sim = Sim::lock();
    Live {
        device_bytes: sim.memory.device_bytes.iter().sum(),
        pinned_bytes: sim.memory.pinned_bytes,
        streams: sim
            .streams
            .iter()
            .filter(|stream| stream.handle.is_some())
            .count() as u64,
        events: sim.events.len() as u64,
        modules: sim.modules.len() as u64,
        graphs: (sim.graphs.len() + sim.execs.len()) as u64,
        context_retains: sim.devices.iter().map(|device| device.retains).sum(),
        communicators: sim.nccl.live_communicators() as u64,
    }
}

extern "C" fn call_count(index: usize, count: &mut u64) -> *const c_char {
    Sim::lock()
        .tally
        .calls
        .iter()
        .nth(index)
        .map_or(std::ptr::null(), |(name, calls)| {
            *count = *calls;
            name.as_ptr()
        })
}

extern "C" fn items() -> u64 {
    Sim::lock().tally.items
}

extern "C" fn spinning_waits() -> u64 {
    Sim::lock().tally.spinning_waits
}

/// # Safety
/// `name` is null or a C string.
unsafe extern "C" fn fail_call(name: *const c_char, nth: u64, code: Code) {
    // SAFETY: not null, so a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    let mut sim = Sim::lock();
    let so_far = match name {
        Some(name) => sim.tally.calls.get(name).copied().unwrap_or(0),
        None => sim.tally.driver_calls,
    };
    let name = name.map(|name| name.to_string_lossy().into_owned());
    sim.config.failing_calls.push(FailingCall {
        name,
        nth: so_far + nth,
        code,
    });
}

extern "C" fn fault_at(nth: u64, code: Code) {
    let mut sim = Sim::lock();
    sim.config.fault = Some(Fault {
        nth: sim.tally.items + nth,
        code,
    });
}

extern "C" fn fault_now(device: usize, code: Code) {
    violation::entering("Control::fault_now");
    let mut sim = Sim::lock();
    require!(device < sim.config.devices, "there is no device {device}");
    sim.advance();
    sim.fail_device(device, code);
}

extern "C" fn fail_communicators(device: usize, code: Code) {
    violation::entering("Control::fail_communicators");
    let mut sim = Sim::lock();
    require!(device < sim.config.devices, "there is no device {device}");
    sim.nccl.fail_communicators(device, code);
}

extern "C" fn hang_nccl_aborts() {
    Sim::lock().nccl.aborts_hang = true;
}
