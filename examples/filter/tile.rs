//! Cutting a picture into tiles, and putting it together again.

use image::GrayImage;

/// Half a million pixels fill any GPU, and a photograph still makes enough tiles to overlap.
const TILE: (usize, usize) = (1024, 512);

/// A rectangle of a picture.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    left: usize,
    top: usize,
    width: usize,
    height: usize,
}

impl Tile {
    pub(crate) fn cover(picture: &GrayImage) -> Vec<Self> {
        let (width, height) = (picture.width() as usize, picture.height() as usize);
        let row = |top| {
            (0..width).step_by(TILE.0).map(move |left| Self {
                left,
                top,
                width: TILE.0.min(width - left),
                height: TILE.1.min(height - top),
            })
        };
        (0..height).step_by(TILE.1).flat_map(row).collect()
    }

    pub(crate) fn size_with(self, margin: usize) -> (usize, usize) {
        (self.width + 2 * margin, self.height + 2 * margin)
    }

    /// The tile's pixels, with `margin` more on every side.
    pub(crate) fn cut(self, picture: &GrayImage, margin: usize) -> Vec<u8> {
        let (stride, last_row) = (picture.width() as usize, picture.height() as usize - 1);
        let (width, height) = self.size_with(margin);
        let inside = self.left.saturating_sub(margin)..stride.min(self.left + self.width + margin);
        let mut pixels = Vec::with_capacity(width * height);
        for y in 0..height {
            let source = (self.top + y).saturating_sub(margin).min(last_row);
            let row = &picture.as_raw()[source * stride..][..stride];
            pixels.resize(y * width + margin.saturating_sub(self.left), row[0]);
            pixels.extend_from_slice(&row[inside.clone()]);
            pixels.resize((y + 1) * width, row[stride - 1]);
        }
        pixels
    }

    pub(crate) fn paste(self, pixels: &[u8], picture: &mut GrayImage) {
        let stride = picture.width() as usize;
        let rows = picture.chunks_mut(stride).skip(self.top);
        for (row, source) in rows.zip(pixels.chunks(self.width)) {
            row[self.left..][..self.width].copy_from_slice(source);
        }
    }
}
