//! An edge filter for pictures of any size, shared by the examples.
//!
//! A picture is cut into tiles. Each tile has a stream of its own, and several are in flight, so
//! the copies of one overlap the kernels of another.

pub(crate) mod picture;
pub(crate) mod tile;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use image::GrayImage;
use stream_executor::{Buffer, Completion, Device, Kernel, LaunchDims, ModuleSpec, Result, Stream};
use tile::Tile;

/// One tile for each stage: upload, blur, Sobel and download.
pub(crate) const STREAMS: usize = 4;
/// How far each kernel looks from a pixel.
pub(crate) const BLUR_REACH: usize = 2;
pub(crate) const SOBEL_REACH: usize = 1;

/// The module of the kernels `blur`, `weighted_blur` and `sobel`.
pub(crate) fn spec() -> ModuleSpec {
    ModuleSpec::cuda(include_str!("kernels.cu"))
        .named("kernels.cu")
        .with(ModuleSpec::opencl(include_str!("kernels.cl")).named("kernels.cl"))
}

/// The kernels, loaded on one device.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    device: Device,
    blur: Kernel,
    sobel: Kernel,
}

/// The readings of the stream timers, summed over all tiles.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timings {
    pub(crate) tiles: usize,
    /// Upload, blur, Sobel and download.
    pub(crate) stages: [Duration; 4],
}

impl Filter {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        let module = device.load(spec()).await?;
        Ok(Self {
            device: device.clone(),
            blur: module.kernel("blur").await?,
            sobel: module.kernel("sobel").await?,
        })
    }

    /// Blurs `picture` and finds its edges. Past its border, the nearest pixel repeats.
    pub(crate) async fn apply(&self, picture: &GrayImage) -> Result<(GrayImage, Timings)> {
        let mut edges = GrayImage::new(picture.width(), picture.height());
        let mut timings = Timings::default();
        let mut finished = futures::stream::iter(Tile::cover(picture))
            .map(|tile| self.apply_to_tile(picture, tile))
            .buffer_unordered(STREAMS);
        while let Some((tile, pixels, stages)) = finished.try_next().await? {
            tile.paste(&pixels, &mut edges);
            timings.tiles += 1;
            for (total, stage) in timings.stages.iter_mut().zip(stages) {
                *total += stage;
            }
        }
        Ok((edges, timings))
    }

    async fn apply_to_tile(
        &self,
        picture: &GrayImage,
        tile: Tile,
    ) -> Result<(Tile, Vec<u8>, [Duration; 4])> {
        let pixels = tile.cut(picture, BLUR_REACH + SOBEL_REACH);
        let (blurred_size, size) = (tile.size_with(SOBEL_REACH), tile.size_with(0));
        let stream = self.device.stream();
        let input = stream.alloc(pixels.len()).await?;
        let blurred = stream.alloc(blurred_size.0 * blurred_size.1).await?;
        let output = stream.alloc(size.0 * size.1).await?;

        let (_, upload) = timed(&stream, || stream.upload(&input, pixels))?;
        // SAFETY: `input` is larger than `blurred` by the reach of the blur.
        let (_, blur) = timed(&stream, || unsafe {
            launch(&stream, &self.blur, blurred_size, &input, &blurred)
        })?;
        // SAFETY: `blurred` is larger than `output` by the reach of the Sobel operator.
        let (_, sobel) = timed(&stream, || unsafe {
            launch(&stream, &self.sobel, size, &blurred, &output)
        })?;
        let (edges, download) = timed(&stream, || stream.download(&output))?;

        let edges = edges.await?;
        let stages = [upload.await?, blur.await?, sobel.await?, download.await?];
        Ok((tile, edges, stages))
    }
}

/// Puts a timer around what `queue` adds to `stream`.
fn timed<T>(
    stream: &Stream,
    queue: impl FnOnce() -> Result<T>,
) -> Result<(T, Completion<Duration>)> {
    let timer = stream.start_timer()?;
    Ok((queue()?, timer.stop()?))
}

/// A thread for each of `width` by `height` pixels.
pub(crate) fn dims((width, height): (usize, usize)) -> LaunchDims {
    LaunchDims::new((width.div_ceil(32), height.div_ceil(8)), (32, 8))
}

/// Runs `kernel` with a thread for each pixel of `to`.
///
/// # Safety
/// `to` holds `width` by `height` pixels, and `from` the kernel's reach more on every side.
pub(crate) unsafe fn launch(
    stream: &Stream,
    kernel: &Kernel,
    (width, height): (usize, usize),
    from: &Buffer<u8>,
    to: &Buffer<u8>,
) -> Result<Completion<()>> {
    let dims = dims((width, height));
    // SAFETY: the caller vouches for the sizes.
    unsafe { stream.launch(kernel, dims, (width as i32, height as i32, from, to)) }
}
