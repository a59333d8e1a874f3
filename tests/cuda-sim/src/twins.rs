//! The twins of the kernels that spin on the GPU's clock. Run as PTX, they would hold the
//! simulator's lock and a core for all that time.

use std::time::Duration;

use crate::twin::{Launch, Trap, Twin};

/// Every twin.
pub const ALL: &[Twin] = &[
    Twin {
        name: "slow_copy",
        run: slow_copy,
    },
    Twin {
        name: "advance_slowly",
        run: advance_slowly,
    },
    Twin {
        name: "probe_pause",
        run: pause,
    },
];

/// Takes some milliseconds, and copies `n` words.
fn slow_copy(launch: &mut Launch<'_>) -> Result<(), Trap> {
    launch.takes(Duration::from_millis(launch.arg::<u32>(0).into()));
    let values: Vec<u32> = launch.read(launch.ptr(2), launch.arg::<u32>(1) as usize);
    launch.write(launch.ptr(3), &values);
    Ok(())
}

/// Takes some microseconds, and stores `from[i] * 31 + salt` in `to[i]` for each `i` below `n`.
fn advance_slowly(launch: &mut Launch<'_>) -> Result<(), Trap> {
    launch.takes(Duration::from_micros(launch.arg::<u32>(0).into()));
    let len = launch.threads()[0].min(launch.arg::<u32>(1) as usize);
    let salt: u32 = launch.arg(2);
    let mut values: Vec<u32> = launch.read(launch.ptr(3), len);
    for value in &mut values {
        *value = value.wrapping_mul(31).wrapping_add(salt);
    }
    launch.write(launch.ptr(4), &values);
    Ok(())
}

/// Takes some milliseconds, then fails with the given code unless that is 0.
fn pause(launch: &mut Launch<'_>) -> Result<(), Trap> {
    launch.takes(Duration::from_millis(launch.arg::<u32>(0).into()));
    match launch.arg(1) {
        0 => Ok(()),
        code => Err(Trap(code)),
    }
}
