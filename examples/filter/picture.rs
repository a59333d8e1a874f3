//! Reads, makes and writes the grey pictures that the filter works on.

use std::error::Error;
use std::fs;
use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, GrayImage, ImageDecoder, ImageFormat, ImageReader, Limits, Luma, LumaA};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const FORMATS: [ImageFormat; 2] = [ImageFormat::Png, ImageFormat::Jpeg];

/// Reads a PNG or JPEG, whatever the file is called, as a viewer would show it on white.
pub(crate) fn read(path: &Path) -> Result<GrayImage> {
    let picture = fs::read(path)
        .map_err(Into::into)
        .and_then(|bytes| to_grey(open(&bytes, Limits::no_limits())?));
    picture.map_err(|error| format!("cannot read {}: {error}", path.display()).into())
}

/// Reads the header of a PNG or JPEG, and none of its pixels.
pub(crate) fn open(bytes: &[u8], limits: Limits) -> Result<impl ImageDecoder> {
    let format = image::guess_format(bytes)
        .ok()
        .filter(|format| FORMATS.contains(format));
    let format = format.ok_or("it is not a PNG or JPEG picture")?;
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;
    if format == ImageFormat::Jpeg && !reaches_its_end(bytes) {
        return Err("the JPEG is cut short".into());
    }
    Ok(decoder)
}

/// Whether a JPEG has its end marker. The decoder would make up the pixels that are missing.
fn reaches_its_end(mut jpeg: &[u8]) -> bool {
    loop {
        let skip = match *jpeg {
            [] => return false,
            [0xff, 0xd9, ..] => return true,
            // A segment with a length. It may hold a thumbnail, which has an end of its own.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        jpeg = jpeg.get(skip..).unwrap_or_default();
    }
}

/// Decodes a picture as a viewer would show it on white.
pub(crate) fn to_grey(mut decoder: impl ImageDecoder) -> Result<GrayImage> {
    // The decoder aborts the process if it cannot get its memory, so ask first.
    let size = usize::try_from(decoder.total_bytes()).unwrap_or(usize::MAX);
    if Vec::<u8>::new().try_reserve_exact(size).is_err() {
        let (width, height) = decoder.dimensions();
        return Err(format!("{width} x {height} pixels do not fit in memory").into());
    }

    let orientation = decoder.orientation()?;
    let mut grey = DynamicImage::from(on_white(DynamicImage::from_decoder(decoder)?));
    grey.apply_orientation(orientation);
    Ok(grey.into_luma8())
}

/// Transparent pixels often hold leftover colours, which would show as edges.
fn on_white(picture: DynamicImage) -> GrayImage {
    if !picture.color().has_alpha() {
        return picture.into_luma8();
    }
    let picture = picture.into_luma_alpha8();
    GrayImage::from_fn(picture.width(), picture.height(), |x, y| {
        let LumaA([grey, alpha]) = *picture.get_pixel(x, y);
        let darkness = (u32::from(255 - grey) * u32::from(alpha) + 127) / 255;
        Luma([255 - darkness as u8])
    })
}

/// The format that the name of an output file asks for.
pub(crate) fn format_for(path: &Path) -> Result<ImageFormat> {
    let format = ImageFormat::from_path(path)
        .ok()
        .filter(|format| FORMATS.contains(format));
    let problem = || {
        format!(
            "cannot write {}: the name must end in .png or .jpg",
            path.display()
        )
    };
    Ok(format.ok_or_else(problem)?)
}

/// Encodes before it opens the file, so that a picture that the format cannot hold leaves none.
pub(crate) fn write(picture: &GrayImage, path: &Path, format: ImageFormat) -> Result<()> {
    let write = || -> Result<()> {
        let mut bytes = Cursor::new(Vec::new());
        picture.write_to(&mut bytes, format)?;
        Ok(fs::write(path, bytes.into_inner())?)
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}

/// Rings over a chequerboard.
pub(crate) fn sample() -> GrayImage {
    GrayImage::from_fn(1920, 1080, |x, y| {
        let radius = (x.abs_diff(960).pow(2) + y.abs_diff(540).pow(2)).isqrt();
        Luma([match radius {
            ..420 => [230, 40][(radius / 60 % 2) as usize],
            _ => [100, 160][((x / 120 + y / 120) % 2) as usize],
        }])
    })
}
