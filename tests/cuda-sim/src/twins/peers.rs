//! The kernel that only `benches/peers` has.

use std::time::Duration;

use crate::twin::Param::{I32, Ptr};
use crate::twin::{Launch, Trap, Twin};

pub(super) const TWINS: &[Twin] = &[Twin {
    name: "advance_slowly",
    params: &[I32, I32, I32, Ptr, Ptr],
    run: advance_slowly,
}];

/// Takes some microseconds, and stores `from[i] * 31 + salt` in `to[i]` for each `i` below `n`.
fn advance_slowly(launch: &mut Launch<'_>) -> Result<(), Trap> {
    launch.takes(Duration::from_micros(launch.arg::<u32>(0).into()));
    let len = launch.threads()[0].min(launch.arg::<u32>(1) as usize);
    if len > 0 {
        let salt: u32 = launch.arg(2);
        let mut values: Vec<u32> = launch.read(launch.ptr(3), len);
        for value in &mut values {
            *value = value.wrapping_mul(31).wrapping_add(salt);
        }
        launch.write(launch.ptr(4), &values);
    }
    Ok(())
}
