//! The kernels in `tests/conformance/kernels` and `benches/kernels`.

use std::time::Duration;

use crate::twin::Param::{Bytes, F32, F64, I8, I16, I32, I64, Ptr};
use crate::twin::{self, Launch, Param, Trap, Twin};

type Outcome = Result<(), Trap>;

const fn twin(
    name: &'static str,
    params: &'static [Param],
    run: fn(&mut Launch<'_>) -> Outcome,
) -> Twin {
    Twin { name, params, run }
}

pub(super) const TWINS: &[Twin] = &[
    twin("nothing", &[], |_| Ok(())),
    twin("advance", &[I32, I32, Ptr], advance),
    twin("advance", &[Ptr], |launch| increment(launch, 0)),
    twin("add_one", &[Ptr, Ptr], |launch| increment(launch, 1)),
    twin("blend", &[I32, Ptr, Ptr], blend),
    twin("coordinates", &[Ptr], coordinates),
    twin(
        "widen",
        &[I8, F64, I16, I64, I8, F32, I8, I64, I16, I32, Ptr],
        widen,
    ),
    twin("address_of", &[Ptr, Ptr], address_of),
    twin("scale", &[Bytes(24)], scale),
    twin("share_block_id", &[I32, Ptr], share_block_id),
    twin("sum_blocks", &[Ptr, Ptr], sum_blocks),
    twin("slow_copy", &[I32, I32, Ptr, Ptr], slow_copy),
    twin("greet", &[I32], |launch| {
        launch.print(&format!("hello {}\n", launch.arg::<i32>(0)));
        Ok(())
    }),
    twin("fault", &[], |_| Err(Trap::TRAP)),
];

/// How many threads pass the guard `i < n`.
fn active(launch: &Launch<'_>, n: u32) -> usize {
    launch.threads()[0].min(n as usize)
}

/// Multiplies each element of `data` by 31 and adds its term.
fn step(launch: &mut Launch<'_>, data: twin::Ptr<u32>, terms: &[u32]) {
    let mut values = launch.read(data, terms.len());
    for (value, term) in values.iter_mut().zip(terms) {
        *value = value.wrapping_mul(31).wrapping_add(*term);
    }
    launch.write(data, &values);
}

fn advance(launch: &mut Launch<'_>) -> Outcome {
    let salts = vec![launch.arg(1); active(launch, launch.arg(0))];
    step(launch, launch.ptr(2), &salts);
    Ok(())
}

/// Adds one to what the first argument points at, and stores it through argument `to`.
fn increment(launch: &mut Launch<'_>, to: usize) -> Outcome {
    let counter: u32 = launch.load(launch.ptr(0));
    launch.store(launch.ptr(to), counter.wrapping_add(1));
    Ok(())
}

fn blend(launch: &mut Launch<'_>) -> Outcome {
    let from = launch.read(launch.ptr(1), active(launch, launch.arg(0)));
    step(launch, launch.ptr(2), &from);
    Ok(())
}

fn coordinates(launch: &mut Launch<'_>) -> Outcome {
    let indices = |[width, height, depth]: [u32; 3]| {
        let plane = move |z| (0..height).map(move |y| z << 8 | y << 4);
        (0..depth)
            .flat_map(plane)
            .flat_map(move |row: u32| (0..width).map(move |x| row | x))
    };
    let dims = launch.dims();
    let threads = |block: u32| indices(dims.block).map(move |thread| block << 12 | thread);
    launch.write(
        launch.ptr(0),
        &Vec::from_iter(indices(dims.grid).flat_map(threads)),
    );
    Ok(())
}

fn widen(launch: &mut Launch<'_>) -> Outcome {
    let values: [f64; 10] = [
        launch.arg::<i8>(0).into(),
        launch.arg(1),
        launch.arg::<i16>(2).into(),
        launch.arg::<i64>(3) as f64,
        launch.arg::<u8>(4).into(),
        launch.arg::<f32>(5).into(),
        (launch.arg::<u8>(6) != 0).into(),
        launch.arg::<u64>(7) as f64,
        launch.arg::<u16>(8).into(),
        launch.arg::<i32>(9).into(),
    ];
    launch.write(launch.ptr(10), &values);
    Ok(())
}

fn address_of(launch: &mut Launch<'_>) -> Outcome {
    launch.store(launch.ptr(1), launch.ptr::<u8>(0).address());
    Ok(())
}

fn scale(launch: &mut Launch<'_>) -> Outcome {
    let [from, to, rest] = launch.arg::<[u64; 3]>(0);
    let [n, factor]: [u32; 2] = bytemuck::cast(rest);
    let mut values: Vec<u32> = launch.read(twin::Ptr::new(from), active(launch, n));
    for value in &mut values {
        *value = value.wrapping_mul(factor);
    }
    launch.write(twin::Ptr::new(to), &values);
    Ok(())
}

fn share_block_id(launch: &mut Launch<'_>) -> Outcome {
    let (base, width) = (launch.arg::<u32>(0), launch.dims().block[0]);
    let ids = (0..launch.threads()[0] as u32).map(|thread| base + thread / width);
    launch.write(launch.ptr(1), &Vec::from_iter(ids));
    Ok(())
}

fn sum_blocks(launch: &mut Launch<'_>) -> Outcome {
    let width = launch.dims().block[0];
    if launch.dims().shared_bytes < 4 * width {
        return Err(Trap::ILLEGAL_ADDRESS);
    }
    let values: Vec<u32> = launch.read(launch.ptr(0), launch.threads()[0]);
    let sum = |block: &[u32]| block.iter().copied().fold(0, u32::wrapping_add);
    launch.write(
        launch.ptr(1),
        &Vec::from_iter(values.chunks(width as usize).map(sum)),
    );
    Ok(())
}

fn slow_copy(launch: &mut Launch<'_>) -> Outcome {
    launch.takes(Duration::from_millis(launch.arg::<u32>(0).into()));
    let values: Vec<u32> = launch.read(launch.ptr(2), launch.arg::<u32>(1) as usize);
    launch.write(launch.ptr(3), &values);
    Ok(())
}
