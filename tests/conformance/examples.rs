//! The examples, run as a user runs them.

use std::fs;
use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{GrayImage, ImageBuffer, ImageEncoder, ImageFormat, Luma, LumaA, Rgb, Rgba, imageops};

use crate::harness::programs::{build_examples, run, succeed};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::assert_same;
use crate::support::pictures::{noise, reference};

cases![
    quickstart_prints_its_result
        .except(&[Target::OpenCl], "it is CUDA C alone")
        .prepare(build_examples),
    edges_equals_the_reference_at_any_size.prepare(build_examples),
    edges_equals_the_reference_on_a_photograph.prepare(build_examples),
    edges_reads_every_colour_type.prepare(build_examples),
    edges_turns_a_jpeg_upright_whatever_it_is_called.prepare(build_examples),
    edges_makes_its_own_picture.prepare(build_examples),
    edges_explains_what_is_wrong.prepare(build_examples),
];

fn quickstart_prints_its_result(cx: Context) -> Outcome {
    let printed = succeed(cx, "quickstart", &[])?;
    assert!(
        printed.starts_with("kernel done\ny[0] = 5 after "),
        "{printed}"
    );
    Ok(())
}

/// Filters the file `input`, which must be seen as `picture`.
fn assert_filters(cx: Context, input: &str, picture: &GrayImage) -> Outcome {
    println!("filtering {input}");
    let printed = succeed(cx, "edges", &[input, "out put.png"])?;
    for word in [
        cx.target.device_name(),
        "upload",
        "blur",
        "sobel",
        "download",
    ] {
        assert!(printed.contains(word), "no `{word}` in: {printed}");
    }
    let edges = image::open(cx.scratch().join("out put.png"))?.into_luma8();
    assert_eq!(edges.dimensions(), picture.dimensions());
    assert_same(edges.as_raw(), &reference(picture));
    Ok(())
}

fn edges_equals_the_reference_at_any_size(cx: Context) -> Outcome {
    // The last three span several tiles, some of them narrower than the kernels' reach.
    for (width, height) in [(1, 1), (2, 3), (33, 9), (1, 2600), (5122, 2), (1025, 514)] {
        let (picture, name) = (
            noise(cx.seed, width, height),
            format!("{width}x{height}.png"),
        );
        picture.save(cx.scratch().join(&name))?;
        assert_filters(cx, &name, &picture)?;
    }
    Ok(())
}

fn edges_equals_the_reference_on_a_photograph(cx: Context) -> Outcome {
    const PHOTOGRAPH: &[u8] = include_bytes!("../pictures/rocket.jpg");
    fs::write(cx.scratch().join("rocket.jpg"), PHOTOGRAPH)?;
    let picture = image::load_from_memory(PHOTOGRAPH)?.into_luma8();
    assert_filters(cx, "rocket.jpg", &picture)
}

fn edges_reads_every_colour_type(cx: Context) -> Outcome {
    let picture = noise(cx.seed, 40, 30);
    let grey = |x, y| picture.get_pixel(x, y)[0];
    let deep = |x, y| u16::from(grey(x, y)) * 257;
    let path = |name| cx.scratch().join(name);
    ImageBuffer::from_fn(40, 30, |x, y| Rgb([grey(x, y); 3])).save(path("rgb.png"))?;
    ImageBuffer::from_fn(40, 30, |x, y| Luma([deep(x, y)])).save(path("grey16.png"))?;
    // On white, black ink of this opacity gives the same grey.
    ImageBuffer::from_fn(40, 30, |x, y| LumaA([0, !grey(x, y)])).save(path("alpha.png"))?;
    ImageBuffer::from_fn(40, 30, |x, y| Rgba([0, 0, 0, !deep(x, y)])).save(path("rgba16.png"))?;
    for name in ["rgb.png", "grey16.png", "alpha.png", "rgba16.png"] {
        assert_filters(cx, name, &picture)?;
    }
    Ok(())
}

fn edges_turns_a_jpeg_upright_whatever_it_is_called(cx: Context) -> Outcome {
    // A TIFF header and one entry: orientation 6, a quarter turn clockwise.
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    encoder.set_exif_metadata(exif.to_vec())?;
    noise(cx.seed, 40, 24).write_with_encoder(encoder)?;
    let upright = imageops::rotate90(&image::load_from_memory(&jpeg)?.into_luma8());
    for name in ["photo.jpg", "misnamed.png", "no-extension"] {
        fs::write(cx.scratch().join(name), &jpeg)?;
        assert_filters(cx, name, &upright)?;
    }

    succeed(cx, "edges", &["photo.jpg", "out.JPG"])?;
    let written = fs::read(cx.scratch().join("out.JPG"))?;
    assert_eq!(image::guess_format(&written)?, ImageFormat::Jpeg);
    Ok(())
}

fn edges_makes_its_own_picture(cx: Context) -> Outcome {
    succeed(cx, "edges", &[])?;
    let edges = image::open(cx.scratch().join("edges.png"))?.into_luma8();
    assert_eq!(edges.dimensions(), (1920, 1080));
    assert!(edges.contains(&0) && edges.contains(&255));
    Ok(())
}

fn edges_explains_what_is_wrong(cx: Context) -> Outcome {
    let mut png = Cursor::new(Vec::new());
    noise(cx.seed, 64, 64).write_to(&mut png, ImageFormat::Png)?;
    let png = png.into_inner();
    let files = [
        ("good.png", &png[..]),
        ("cut.png", &png[..png.len() / 2]),
        ("empty.png", b""),
        ("text.jpg", b"not a picture"),
    ];
    for (name, bytes) in files {
        fs::write(cx.scratch().join(name), bytes)?;
    }
    noise(cx.seed, 70_000, 1).save(cx.scratch().join("wide.png"))?;

    let mistakes: [(&[&str], &str); 11] = [
        (&["absent.png"], "cannot read absent.png"),
        (&["cut.png"], "cannot read cut.png"),
        (&["empty.png"], "not a PNG or JPEG"),
        (&["text.jpg"], "not a PNG or JPEG"),
        (&["good.png", "out.gif"], "must end in .png or .jpg"),
        (
            &["good.png", "absent/out.png"],
            "cannot write absent/out.png",
        ),
        (&["wide.png", "out.jpg"], "cannot write out.jpg"),
        (&["good.png", "out.png", "extra"], "usage"),
        (&["--fast"], "usage"),
        (&["--device"], "needs a name"),
        (&["--device", "tpu", "good.png"], "tpu"),
    ];
    for (arguments, explanation) in mistakes {
        let output = run(cx, "edges", arguments)?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{arguments:?}: {stderr}");
        assert!(stderr.contains(explanation), "{arguments:?}: {stderr}");
    }
    assert_eq!(
        fs::read_dir(cx.scratch())?.count(),
        files.len() + 1,
        "a failed run left a file"
    );
    Ok(())
}
