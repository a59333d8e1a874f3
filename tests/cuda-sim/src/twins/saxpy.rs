//! The kernel of the first program.

use crate::twin::Param::{F32, I32, Ptr};
use crate::twin::{Launch, Trap, Twin};

pub(super) const TWINS: &[Twin] = &[Twin {
    name: "saxpy",
    params: &[I32, F32, Ptr, Ptr],
    run: saxpy,
}];

fn saxpy(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let n = (launch.arg::<i32>(0).max(0) as usize).min(launch.threads()[0]);
    let a = launch.arg::<f32>(1);
    let x = launch.read(launch.ptr::<f32>(2), n);
    let mut y = launch.read(launch.ptr::<f32>(3), n);
    for (y, x) in y.iter_mut().zip(x) {
        // NVRTC fuses the multiplication and the addition.
        *y = a.mul_add(x, *y);
    }
    launch.write(launch.ptr(3), &y);
    Ok(())
}
