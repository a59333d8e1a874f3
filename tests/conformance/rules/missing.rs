//! A missing library, symbol, device or compiler is an error that can be printed, never a panic.
//!
//! The harness ends a process at its first unplanned panic, caught or not. CI also runs this module
//! from a binary built with `panic = "abort"`.

use std::fs;
use std::os::unix::fs::symlink;

use stream_executor::{Device, ErrorKind, LaunchShape, ModuleSpec, Platform, PlatformKind};

use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::kernels::{ADVANCE_PTX, assert_advances, plain_module, plain_spec};
use crate::support::{assert_error, read};

const NO_CUDA: &str = "it is about a machine with no CUDA";
const NO_OPENCL: &str = "it is about a machine with no OpenCL";

cases![
    no_driver
        .only(&[Target::Host], NO_CUDA)
        .needs(Need::NoDriver),
    driver_that_does_not_load
        .only(&[Target::Host], NO_CUDA)
        .prepare(plant_an_empty_driver),
    driver_without_its_symbols
        .only(&[Target::Host], NO_CUDA)
        .prepare(plant_another_library),
    driver_with_no_device
        .only(&Target::CUDA_BACKEND, "it needs a driver")
        .prepare(hide_devices),
    no_nvrtc_leaves_ptx_working
        .only(
            &[Target::Sim],
            "only the simulated driver can be had without NVRTC"
        )
        .needs(Need::NoSystemNvrtc)
        .prepare(sim::remove_nvrtc),
    no_opencl_library
        .only(&[Target::Host], NO_OPENCL)
        .prepare(plant_an_empty_opencl),
    opencl_library_without_its_symbols
        .only(&[Target::Host], NO_OPENCL)
        .prepare(plant_another_opencl),
    no_opencl_driver
        .only(&[Target::OpenCl], "it needs the library")
        .prepare(hide_opencl_drivers),
    opencl_driver_with_no_device
        .only(&[Target::OpenCl], "it needs a driver")
        .needs(Need::Pocl)
        .prepare(hide_opencl_devices),
    no_compiler_leaves_rust_kernels_working
        .only(&[Target::Host], "only Host uses the C++ compiler")
        .on_engine("native")
        .prepare(hide_the_compiler),
    no_compiler_leaves_the_ptx_engine_working
        .only(&[Target::Host], "only Host uses the C++ compiler")
        .needs(Need::Nvrtc)
        .prepare(hide_the_compiler),
    compiler_named_by_cxx_is_missing
        .only(&[Target::Host], "only Host uses the C++ compiler")
        .on_engine("native")
        .prepare(name_a_missing_compiler),
];

/// Checks that every way to ask for CUDA is `Unavailable`, and that "auto" gives a working Host.
/// Without the `cuda` feature, that is the reason.
async fn assert_only_host(cx: Context, words: &[&str]) -> Outcome {
    let words = match cfg!(feature = "cuda") {
        true => words,
        false => &["`cuda` feature"],
    };
    for name in ["cuda", "cuda:0", "gpu", "/device:GPU:0"] {
        let error = assert_error(Device::open(name).await, ErrorKind::Unavailable, words);
        assert!(format!("{error:?}").contains(&error.to_string()));
    }
    assert_error(
        Platform::open(PlatformKind::Cuda).await,
        ErrorKind::Unavailable,
        words,
    );

    let device = Device::open("auto").await?;
    assert_eq!(device.kind(), PlatformKind::Host);
    assert_eq!(read(&device, &device.alloc_from([1u8]).await?).await?, [1]);
    if cx.target == Target::Host {
        assert_advances(&device, plain_spec()).await?;
    }
    Ok(())
}

async fn no_driver(cx: Context) -> Outcome {
    assert_only_host(cx, &["libcuda"]).await
}

const DRIVER_NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];

fn plant_an_empty_driver(environment: &mut Environment) -> Outcome {
    for name in DRIVER_NAMES {
        fs::write(environment.scratch.join(name), "")?;
    }
    environment
        .library_path
        .insert(0, environment.scratch.clone());
    Ok(())
}

async fn driver_that_does_not_load(cx: Context) -> Outcome {
    assert_only_host(cx, &["libcuda"]).await
}

/// The C library stands in for a driver that has none of the symbols.
fn plant_another_library(environment: &mut Environment) -> Outcome {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let libc = maps
        .split_whitespace()
        .find(|word| word.contains("/libc.so"));
    for name in DRIVER_NAMES {
        symlink(
            libc.ok_or("libc is not mapped")?,
            environment.scratch.join(name),
        )?;
    }
    environment
        .library_path
        .insert(0, environment.scratch.clone());
    Ok(())
}

async fn driver_without_its_symbols(cx: Context) -> Outcome {
    assert_only_host(cx, &["cu"]).await
}

fn hide_devices(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_VISIBLE_DEVICES", "");
    environment.set("CUDA_SIM_DEVICES", "0");
    environment.remove("CUDA_SIM_LINKS");
    Ok(())
}

async fn driver_with_no_device(cx: Context) -> Outcome {
    assert_only_host(cx, &["device"]).await
}

async fn no_nvrtc_leaves_ptx_working(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_error(
        plain_module(&device).await,
        ErrorKind::Unavailable,
        &["NVRTC", "nstall"],
    );
    assert_advances(&device, ModuleSpec::ptx(ADVANCE_PTX)).await?;
    assert_advances(&device, plain_spec().with(ModuleSpec::ptx(ADVANCE_PTX))).await
}

fn hide_the_compiler(environment: &mut Environment) -> Outcome {
    environment.remove("CXX");
    environment.set("PATH", environment.scratch.clone());
    environment.set("STREAM_EXECUTOR_CACHE_DIR", environment.scratch.clone());
    Ok(())
}

async fn no_compiler_leaves_rust_kernels_working(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_error(
        plain_module(&device).await,
        ErrorKind::Unavailable,
        &["c++", "nstall"],
    );

    let rust = ModuleSpec::rust(
        "advance",
        |_: LaunchShape, _: u32, salt: u32, data: &mut [u32]| {
            data.iter_mut()
                .for_each(|value| *value = crate::kernels::stepped(*value, salt));
        },
    );
    assert_advances(&device, rust.clone()).await?;
    assert_advances(&device, plain_spec().with(rust)).await
}

async fn no_compiler_leaves_the_ptx_engine_working(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_advances(&device, plain_spec()).await?;
    assert_advances(&device, ModuleSpec::ptx(ADVANCE_PTX)).await
}

fn name_a_missing_compiler(environment: &mut Environment) -> Outcome {
    environment.set("CXX", environment.scratch.join("absent-compiler"));
    Ok(())
}

async fn compiler_named_by_cxx_is_missing(cx: Context) -> Outcome {
    let loaded = plain_module(&cx.device().await?).await;
    assert_error(loaded, ErrorKind::Unavailable, &["absent-compiler", "CXX"]);
    Ok(())
}

/// Checks that both OpenCL platforms are `Unavailable`, for a reason with `words`, and that Host
/// works. Without the `opencl` feature, that is the reason.
async fn assert_no_opencl(words: &str) -> Outcome {
    let words = match cfg!(feature = "opencl") {
        true => words,
        false => "`opencl` feature",
    };
    for kind in [PlatformKind::OpenCl, PlatformKind::OpenClAltera] {
        let name = kind.to_string();
        assert_error(
            Platform::open(kind).await,
            ErrorKind::Unavailable,
            &[&name, words],
        );
        assert_error(Device::open(&name).await, ErrorKind::Unavailable, &[words]);
    }
    assert_advances(&Device::open("host").await?, plain_spec()).await
}

fn plant_an_empty_opencl(environment: &mut Environment) -> Outcome {
    fs::write(environment.scratch.join("libOpenCL.so.1"), "")?;
    environment
        .library_path
        .insert(0, environment.scratch.clone());
    Ok(())
}

async fn no_opencl_library(_: Context) -> Outcome {
    assert_no_opencl("libOpenCL.so.1").await
}

fn plant_another_opencl(environment: &mut Environment) -> Outcome {
    environment.set("OPENCL_DYLIB_PATH", "libc.so.6");
    Ok(())
}

async fn opencl_library_without_its_symbols(_: Context) -> Outcome {
    assert_no_opencl("clGetPlatformIDs").await
}

fn hide_opencl_drivers(environment: &mut Environment) -> Outcome {
    environment.set("OCL_ICD_VENDORS", environment.scratch.clone());
    Ok(())
}

async fn no_opencl_driver(_: Context) -> Outcome {
    assert_no_opencl("no OpenCL driver is installed").await
}

fn hide_opencl_devices(environment: &mut Environment) -> Outcome {
    environment.set("POCL_DEVICES", "none");
    Ok(())
}

async fn opencl_driver_with_no_device(_: Context) -> Outcome {
    assert_no_opencl("no available device").await
}
