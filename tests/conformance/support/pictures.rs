//! Pictures for the examples' filter, and what it must make of them. `tests/service` uses this too.

use image::{GrayImage, Luma};

/// The filter by its definition: the whole picture at once, with no tiles.
pub(crate) fn reference(picture: &GrayImage) -> Vec<u8> {
    weighted_reference(picture, [1, 4, 6, 4, 1])
}

/// The same with other weights for the blur.
pub(crate) fn weighted_reference(picture: &GrayImage, weights: [i32; 5]) -> Vec<u8> {
    let (width, height) = (picture.width() as i32, picture.height() as i32);
    let grid = |margin: i32| {
        (-margin..height + margin).flat_map(move |y| (-margin..width + margin).map(move |x| (x, y)))
    };
    let pixels = picture.as_raw();
    let pixel =
        |x: i32, y: i32| pixels[(y.clamp(0, height - 1) * width + x.clamp(0, width - 1)) as usize];

    let blurred = Vec::from_iter(grid(1).map(|(x, y)| {
        let mut sum = 128;
        for (dy, row_weight) in (-2..).zip(weights) {
            for (dx, weight) in (-2..).zip(weights) {
                sum += row_weight * weight * i32::from(pixel(x + dx, y + dy));
            }
        }
        sum / 256
    }));
    let at = |x: i32, y: i32| blurred[((y + 1) * (width + 2) + x + 1) as usize];
    Vec::from_iter(grid(0).map(|(x, y)| {
        let (mut across, mut down) = (0, 0);
        for (offset, weight) in [(-1, 1), (0, 2), (1, 1)] {
            across += weight * (at(x + 1, y + offset) - at(x - 1, y + offset));
            down += weight * (at(x + offset, y + 1) - at(x + offset, y - 1));
        }
        let (across, down) = (across.abs(), down.abs());
        (across.max(down) + across.min(down) * 3 / 8).min(255) as u8
    }))
}

/// Noise over blocks: gradients of every strength, up to saturation.
pub(crate) fn noise(seed: u64, width: u32, height: u32) -> GrayImage {
    let mut rng = fastrand::Rng::with_seed(seed);
    GrayImage::from_fn(width, height, |x, y| {
        Luma([rng.u8(..80) + 175 * ((x / 9 + y / 7) % 2) as u8])
    })
}
