//! The kernels of the examples' image filter.

use crate::twin::Param::{I32, Ptr};
use crate::twin::{Launch, Trap, Twin};

pub(super) const TWINS: &[Twin] = &[
    Twin {
        name: "blur",
        params: &[I32, I32, Ptr, Ptr],
        run: |launch| stencil(launch, 2, |rows| blur([1, 4, 6, 4, 1], rows)),
    },
    Twin {
        name: "weighted_blur",
        params: &[I32, I32, Ptr, Ptr, Ptr],
        run: |launch| {
            let weights: Vec<u32> = launch.read(launch.ptr(2), 5);
            let weights = std::array::from_fn(|index| weights[index]);
            stencil(launch, 3, |rows| blur(weights, rows))
        },
    },
    Twin {
        name: "sobel",
        params: &[I32, I32, Ptr, Ptr],
        run: |launch| stencil(launch, 2, sobel),
    },
];

/// Gives each pixel that has a thread the value of `pixel` on its `N` by `N` window of the input,
/// which is argument `from`. The output is the next.
fn stencil<const N: usize>(
    launch: &mut Launch<'_>,
    from: usize,
    pixel: impl Fn([&[u8]; N]) -> u8,
) -> Result<(), Trap> {
    let [width, height] = [0, 1].map(|index| launch.arg::<i32>(index).max(0) as usize);
    let [columns, rows, _] = launch.threads();
    let stride = width + N - 1;
    let input: Vec<u8> = launch.read(launch.ptr(from), stride * (height + N - 1));
    for y in 0..height.min(rows) {
        let window = |x: usize| std::array::from_fn(|row| &input[(y + row) * stride + x..]);
        let row = Vec::from_iter((0..width.min(columns)).map(|x| pixel(window(x))));
        launch.write(launch.ptr(from + 1).at(y * width), &row);
    }
    Ok(())
}

fn blur([v, w, x, y, z]: [u32; 5], rows: [&[u8]; 5]) -> u8 {
    let weigh = |[a, b, c, d, e]: [u32; 5]| v * a + w * b + x * c + y * d + z * e;
    let across = |row: &[u8]| {
        weigh([
            row[0].into(),
            row[1].into(),
            row[2].into(),
            row[3].into(),
            row[4].into(),
        ])
    };
    ((weigh(rows.map(across)) + 128) / 256) as u8
}

fn sobel([top, middle, bottom]: [&[u8]; 3]) -> u8 {
    let weigh = |a: u8, b: u8, c: u8| u32::from(a) + 2 * u32::from(b) + u32::from(c);
    let across = weigh(top[2], middle[2], bottom[2]).abs_diff(weigh(top[0], middle[0], bottom[0]));
    let down = weigh(bottom[0], bottom[1], bottom[2]).abs_diff(weigh(top[0], top[1], top[2]));
    (across.max(down) + across.min(down) * 3 / 8).min(255) as u8
}
