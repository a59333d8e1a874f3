//! The kernels of `tests/conformance/kernels/variables.cu`.

use crate::twin::Param::{I32, Ptr};
use crate::twin::{Launch, Trap, Twin};

pub(super) const TWINS: &[Twin] = &[
    Twin {
        name: "tally::apply",
        params: &[Ptr],
        run: apply,
    },
    Twin {
        name: "mirror",
        params: &[Ptr, Ptr],
        run: |launch| mirror(launch, launch.threads()[0], [0, 1]),
    },
    Twin {
        name: "mirror_many",
        params: &[I32, Ptr],
        run: |launch| mirror(launch, launch.arg::<u32>(0) as usize, [1, 1]),
    },
];

fn apply(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let factors = launch.read(launch.global::<u32>("factors"), 4);
    let data = launch.read(launch.ptr::<u32>(0), 4);
    let products = data
        .iter()
        .zip(factors)
        .map(|(value, factor)| value.wrapping_mul(factor));
    launch.write(launch.ptr(0), &Vec::from_iter(products));
    let launches = launch.global::<u32>("launches");
    let count = launch.load(launches);
    launch.write(launches, &[count + 1]);
    Ok(())
}

/// Reverses `len` words from one pointer argument into another.
fn mirror(launch: &mut Launch<'_>, len: usize, [from, to]: [usize; 2]) -> Result<(), Trap> {
    let mut words = launch.read(launch.ptr::<u32>(from), len);
    words.reverse();
    launch.write(launch.ptr(to), &words);
    Ok(())
}
