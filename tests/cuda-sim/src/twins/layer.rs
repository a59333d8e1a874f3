//! The kernels on either side of the cuBLAS example's SGEMM.

use crate::twin::Param::{F32, I32, Ptr};
use crate::twin::{Launch, Trap, Twin};

pub(super) const TWINS: &[Twin] = &[
    Twin {
        name: "center",
        params: &[I32, F32, Ptr],
        run: center,
    },
    Twin {
        name: "bias_relu",
        params: &[I32, I32, Ptr, Ptr],
        run: bias_relu,
    },
];

fn count(launch: &Launch<'_>) -> usize {
    (launch.arg::<i32>(0).max(0) as usize).min(launch.threads()[0])
}

fn center(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let (mean, x) = (launch.arg::<f32>(1), launch.ptr::<f32>(2));
    let values = launch.read(x, count(launch));
    launch.write(x, &Vec::from_iter(values.iter().map(|value| value - mean)));
    Ok(())
}

fn bias_relu(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let (n, rows, y) = (count(launch), launch.arg::<i32>(1), launch.ptr::<f32>(3));
    let bias = launch.read(launch.ptr::<f32>(2), n.min(rows as usize));
    let values = launch.read(y, n).into_iter().zip(bias.iter().cycle());
    launch.write(y, &Vec::from_iter(values.map(|(y, b)| (y + b).max(0.0))));
    Ok(())
}
