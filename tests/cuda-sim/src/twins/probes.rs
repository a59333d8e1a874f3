//! Kernels with which the simulator's own tests provoke it.

use std::time::Duration;

use crate::twin::Param::{I32, Ptr};
use crate::twin::{Launch, Trap, Twin};

pub(super) const TWINS: &[Twin] = &[
    Twin {
        name: "probe_pause",
        params: &[I32, I32],
        run: pause,
    },
    Twin {
        name: "probe_global",
        params: &[Ptr],
        run: global,
    },
];

/// Takes some milliseconds, then fails with the given code unless that is 0.
fn pause(launch: &mut Launch<'_>) -> Result<(), Trap> {
    launch.takes(Duration::from_millis(launch.arg::<u32>(0).into()));
    match launch.arg(1) {
        0 => Ok(()),
        code => Err(Trap(code)),
    }
}

/// Copies the second element of the module's `table`.
fn global(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let value = launch.load(launch.global::<f32>("table").at(1));
    launch.store(launch.ptr(0), value);
    Ok(())
}
