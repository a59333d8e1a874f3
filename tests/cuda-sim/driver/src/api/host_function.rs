//! Host functions, which only the driver probe uses.

use cuda_sim::code::Code;

use crate::call::{ThreadState, call};
use crate::state::Handle;
use crate::timing::timed;
use crate::violation::require;

/// Any call may block, and this one does until the function has returned. That holds back the
/// caller's later work, but not what another thread adds to the stream meanwhile.
///
/// The function is not called after a fault.
#[unsafe(no_mangle)]
extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: Option<extern "C" fn(usize)>,
    data: usize,
) -> Code {
    timed!(launch_host_function(stream, function, data));
    let mut due = None;
    let status = call(c"cuLaunchHostFunc", |sim| {
        require!(function.is_some(), "the function is null");
        let index = sim.stream(stream)?;
        sim.require_not_capturing(index);
        sim.require_no_launch_in_progress(index);
        let (device, clock) = (sim.streams[index].device, sim.streams[index].clock.clone());
        sim.wait(device, &clock, None)?;
        sim.observe(&clock);
        due = function;
        Ok(())
    });
    if let Some(function) = due {
        let thread = std::thread::spawn(move || {
            // A host function may not call the driver, any more than a runtime's thread may.
            ThreadState::update(|thread| thread.is_runtime = true);
            function(data);
        });
        thread.join().expect("a C function does not unwind");
    }
    status
}
