//! The examples that use several devices, run as a user runs them.

use std::fs;

use image::{GrayImage, Luma};
use serde_json::Value;

use super::simulate;
use crate::harness::programs::{build_examples, run, succeed};
use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::support::assert_same;
use crate::support::pictures::reference;

cases![
    devices_prints_tables_and_json
        .except(&[Target::Mock], "it lists real devices")
        .prepare(two_devices)
        .rounds(2),
    devices_says_what_it_found_and_what_to_install
        .only(&[Target::Sim], "it needs a driver with no NVRTC")
        .needs(Need::NoSystemNvrtc)
        .prepare(|environment| {
            two_devices(environment)?;
            environment.set("CUDA_SIM_DRIVER", "12.0");
            environment.set("CXX", "absent-compiler");
            sim::remove_nvrtc(environment)
        }),
    pipeline_filters_a_folder_and_skips_what_it_cannot_read
        .prepare(two_devices)
        .rounds(3),
    pipeline_writes_a_timeline.prepare(two_devices),
    pipeline_explains_what_is_wrong.prepare(build_examples),
];

/// On the simulated driver, the first reaches the second, and the second reaches none.
fn two_devices(environment: &mut Environment) -> Outcome {
    simulate(environment, "yy,ny")?;
    build_examples(environment)
}

fn devices_prints_tables_and_json(cx: Context) -> Outcome {
    let first = cx.target.device_name();
    if cx.round % 2 == 1 {
        let tables = succeed(cx, "devices", &["--host", "2"])?;
        let rows = |name| tables.lines().filter(|line| line.starts_with(name)).count();
        // One row in the table of devices, and one in its platform's matrix.
        assert_eq!((rows(first), rows("host:1")), (2, 2), "{tables}");
        assert!(
            tables.contains(" enabled") && tables.contains("opencl+altera is absent: "),
            "{tables}"
        );
        return Ok(());
    }
    let platforms: Vec<Value> =
        serde_json::from_str(&succeed(cx, "devices", &["--json", "--host", "2"])?)?;
    let ours = platforms
        .iter()
        .find(|platform| platform["devices"][0]["device"] == first)
        .ok_or("not listed")?;
    let (devices, links) = (
        ours["devices"].as_array().ok_or("no devices")?,
        ours["links"].as_array().ok_or("no links")?,
    );
    assert_eq!(links.len(), devices.len().pow(2));
    let speeds = links
        .iter()
        .map(|link| &link["copy_gb_per_s"])
        .chain(devices.iter().map(|device| &device["upload_gb_per_s"]));
    assert!(speeds.map(Value::as_f64).all(|speed| speed > Some(0.0)));
    if cx.target == Target::Sim {
        let access = Vec::from_iter(links.iter().map(|link| &link["access"]));
        assert_eq!(access, ["local", "enabled", "unsupported", "local"]);
    }
    Ok(())
}

fn devices_says_what_it_found_and_what_to_install(cx: Context) -> Outcome {
    let printed = succeed(cx, "devices", &[])?;
    for words in [
        "GPU-a0b1c2d3-",
        "NVIDIA driver: CUDA 12.0 (/",
        "NVRTC for sm_90: none",
        "pip install nvidia-cuda-nvrtc-cu12",
        "C++ compiler: none",
        "apt install g++",
    ] {
        assert!(printed.contains(words), "no `{words}` in:\n{printed}");
    }
    Ok(())
}

fn pipeline_filters_a_folder_and_skips_what_it_cannot_read(cx: Context) -> Outcome {
    let (input, output) = (
        cx.scratch().join("my photos"),
        cx.scratch().join("out/edges"),
    );
    fs::create_dir_all(input.join("a folder"))?;
    let pictures = [("a.png", 1, 1), ("b c.png", 1100, 530), ("d.png", 40, 30)].map(
        |(name, width, height)| {
            (
                name,
                GrayImage::from_fn(width, height, |x, y| Luma([((x * x + 7 * y) % 251) as u8])),
            )
        },
    );
    for (name, picture) in &pictures {
        picture.save(input.join(name))?;
    }
    fs::write(input.join("notes.txt"), "not a picture")?;
    fs::write(input.join("cut.png"), &fs::read(input.join("d.png"))?[..50])?;

    let count = (cx.round % 3 + 1).to_string();
    let devices = if cx.target == Target::Host {
        &["--host", &count][..]
    } else {
        &[]
    };
    let ran = run(
        cx,
        "pipeline",
        &[devices, &["my photos", "out/edges"]].concat(),
    )?;
    let (stdout, stderr) = (
        String::from_utf8(ran.stdout)?,
        String::from_utf8(ran.stderr)?,
    );
    assert!(
        ran.status.success() && stdout.contains("3 written to out/edges, 2 skipped"),
        "{stdout}{stderr}"
    );
    assert!(
        stderr.lines().count() == 2 && stderr.contains("notes.txt") && stderr.contains("cut.png"),
        "{stderr}"
    );
    if cx.target == Target::Sim {
        assert!(
            stdout.contains("blur on cuda:0; edges on cuda:1"),
            "{stdout}"
        );
    }
    assert_eq!(fs::read_dir(&output)?.count(), pictures.len());
    for (name, picture) in &pictures {
        let edges = image::open(output.join(format!("{name}.edges.png")))?.into_luma8();
        assert_same(edges.as_raw(), &reference(picture));
    }
    Ok(())
}

fn pipeline_writes_a_timeline(cx: Context) -> Outcome {
    fs::create_dir(cx.scratch().join("in"))?;
    GrayImage::new(1030, 3).save(cx.scratch().join("in/two tiles.png"))?;
    succeed(cx, "pipeline", &["--trace", "trace.json", "in", "out"])?;
    let trace: Value = serde_json::from_slice(&fs::read(cx.scratch().join("trace.json"))?)?;
    let events = trace["traceEvents"].as_array().ok_or("no events")?;
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    for name in ["upload", "blur", "copy", "sobel", "download"] {
        assert_eq!(named(name).count(), 2, "{name}: {trace}");
    }
    let first = named("process_name").next().ok_or("no device")?;
    assert_eq!(first["args"]["name"], cx.target.device_name());
    let bytes = named("download").filter_map(|event| event["args"]["bytes"].as_u64());
    assert_eq!(bytes.sum::<u64>(), 1030 * 3);
    Ok(())
}

fn pipeline_explains_what_is_wrong(cx: Context) -> Outcome {
    for (arguments, words) in [
        (&["nowhere", "out"][..], "cannot list nowhere"),
        (&["only one"], "usage"),
        (&["--host", "0", ".", "out"], "0 devices"),
        (&["--host", "many", ".", "out"], "needs a number"),
        (&[".", "out", "--trace"], "needs a file"),
        (
            &["--trace", "absent/t.json", ".", "out"],
            "cannot write absent/t.json",
        ),
        (&["--fast", ".", "out"], "no option --fast"),
    ] {
        let ran = run(cx, "pipeline", arguments)?;
        let stderr = String::from_utf8(ran.stderr)?;
        assert!(
            ran.status.code() == Some(1) && stderr.contains(words),
            "{stderr}"
        );
    }
    Ok(())
}
