//! The CPU's share of a request: from a file to tiles, and back.

use std::error::Error;
use std::io::Cursor;
use std::sync::Arc;

use axum::http::StatusCode;
use image::{GrayImage, ImageDecoder, ImageError, ImageFormat, Limits};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};

use super::refusal::Refusal;
use crate::filter::tile::Tile;
use crate::filter::{BLUR_REACH, SOBEL_REACH, picture};

/// JPEG's own limit. The margins of a picture one pixel wide are six times its size.
const LONGEST_SIDE: u32 = 65_535;
/// What a decoder may allocate before the pixels: a PNG's text and profile are compressed too.
const METADATA_BYTES: u64 = 16 << 20;

/// The pixels of each tile of a picture. No tile is larger than the first.
pub(super) type Tiles = Vec<(Tile, Vec<u8>)>;

/// Runs jobs off the runtime's threads, a few at a time, in the order in which they came.
#[derive(Debug)]
pub(crate) struct Codecs(Arc<Semaphore>);

impl Codecs {
    pub(crate) fn new(at_once: usize) -> Self {
        Self(Arc::new(Semaphore::new(at_once)))
    }

    /// If the future is dropped, a job that is waiting never runs. One that has started cannot be
    /// stopped, so it keeps its turn and `held` until it ends.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        held: impl Send + 'static,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turn = self.0.clone().acquire_owned().await;
        let job = move || {
            let _held = (turn, held);
            job()
        };
        spawn_blocking(job).await
    }
}

/// Gives a picture's size, and its tiles with the margin that the kernels need. The size is checked
/// in the header, since a small file can hold a vast picture.
pub(super) fn decode(file: &[u8], max_pixels: u64) -> Result<((u32, u32), Tiles), Refusal> {
    let unreadable = |error: Box<dyn Error + Send + Sync>| match error.downcast_ref() {
        Some(ImageError::Limits(_)) => {
            let reason = format!("a row or the metadata is over {METADATA_BYTES} bytes, decoded");
            Refusal(StatusCode::PAYLOAD_TOO_LARGE, reason)
        }
        _ if file.starts_with(b"--") => {
            let reason = "the body is a form; send the bytes of the PNG or JPEG alone";
            Refusal(StatusCode::BAD_REQUEST, reason.into())
        }
        _ => Refusal(
            StatusCode::BAD_REQUEST,
            format!("cannot read the body: {error}"),
        ),
    };
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(METADATA_BYTES);
    let decoder = picture::open(file, limits).map_err(unreadable)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > max_pixels || width.max(height) > LONGEST_SIDE {
        let reason = format!(
            "{width} x {height} is over the limit of {max_pixels} pixels, or {LONGEST_SIDE} a side"
        );
        return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    let grey = picture::to_grey(decoder).map_err(unreadable)?;
    let cut = |tile: Tile| (tile, tile.cut(&grey, BLUR_REACH + SOBEL_REACH));
    let tiles = Tile::cover(&grey).into_iter().map(cut).collect();
    Ok((grey.dimensions(), tiles))
}

/// Puts tiles together as a PNG.
pub(super) fn encode((width, height): (u32, u32), tiles: Tiles) -> Result<Vec<u8>, Refusal> {
    let mut edges = GrayImage::new(width, height);
    for (tile, pixels) in tiles {
        tile.paste(&pixels, &mut edges);
    }
    let mut png = Cursor::new(Vec::new());
    let written = edges.write_to(&mut png, ImageFormat::Png);
    written.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(png.into_inner())
}
