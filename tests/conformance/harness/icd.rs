//! Puts a child on the OpenCL driver that [`LIBRARY`] names, in place of PoCL.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::program::Program;

use super::case::{Outcome, cases};
use super::context::Context;
use super::process::Environment;
use super::target::Target;
use super::{programs, run_errand};

cases![meet_the_driver];

/// The name or path of a driver's library, as a file in `/etc/OpenCL/vendors` would give it.
const LIBRARY: &str = "STREAM_EXECUTOR_OPENCL_ICD";

const DEVICES: &str = "devices: ";
const NOTE: &str = "note: ";

pub(super) fn library() -> Option<OsString> {
    env::var_os(LIBRARY).filter(|name| !name.is_empty())
}

/// Makes `library` the child's only driver, whether or not the system lists it.
pub(super) fn select(
    environment: &mut Environment,
    library: OsString,
    vendors: &Path,
    seed: u64,
) -> Outcome {
    fs::create_dir(vendors)?;
    fs::write(
        vendors.join("chosen.icd"),
        [library.as_bytes(), b"\n"].concat(),
    )?;
    // Some loaders append a file's name with no separator.
    environment.set("OCL_ICD_VENDORS", vendors.join(""));
    environment.remove("OCL_ICD_FILENAMES");
    environment.remove("OPENCL_DYLIB_PATH");
    // As on PoCL, the seed picks shared virtual memory or buffer objects.
    let has_svm = (seed ^ seed >> 2) & 1;
    environment.set("STREAM_EXECUTOR_OPENCL_SVM", has_svm.to_string());
    Ok(())
}

/// How many devices the driver has, or why it has none.
///
/// A child asks the driver, so that this process never holds a context on a GPU.
pub(super) fn count_devices() -> Result<usize, String> {
    static COUNT: LazyLock<Result<usize, String>> = LazyLock::new(|| {
        let printed = run_errand(Target::OpenCl, &cases()[0]).map_err(|failure| failure.0)?;
        if let Some(start) = printed.find(NOTE) {
            eprint!("{}", &printed[start..]);
        }
        let count = (printed.lines()).find_map(|line| line.strip_prefix(DEVICES)?.parse().ok());
        count.filter(|count| *count > 0).ok_or_else(|| {
            let name = library().unwrap_or_default();
            format!("no OpenCL loader finds a device of {}", name.display())
        })
    });
    match cfg!(feature = "opencl") {
        true => COUNT.clone(),
        false => Err("the `opencl` feature is off".to_owned()),
    }
}

fn meet_the_driver(_: Context) -> Outcome {
    let platforms = opencl3::platform::get_platforms().unwrap_or_default();
    let devices = Vec::from_iter(
        (platforms.iter())
            .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default()),
    );
    println!("{DEVICES}{}", devices.len());
    if let Some(first) = devices.first().copied().map(Device::new) {
        println!("{NOTE}opencl:0 is {} by {}", first.name()?, first.vendor()?);
        if let Err(failure) = compile_trouble(first) {
            println!("{NOTE}tests with a slow kernel will fail: {}", failure.0);
        }
    }
    Ok(())
}

/// Leaves this driver's binary of the slow kernel where `pocl::trouble` reads it. A driver that
/// is not NVIDIA's gets the source for CPUs.
fn compile_trouble(device: Device) -> Outcome {
    let source = match device.vendor()?.contains("NVIDIA") {
        true => include_str!("../kernels/trouble_nvidia.cl"),
        false => include_str!("../kernels/trouble.cl"),
    };
    let context = opencl3::context::Context::from_device(&device)?;
    let program = Program::create_and_build_from_source(&context, source, "-cl-kernel-arg-info")?;
    let folder = programs::root().join("pocl");
    fs::create_dir_all(&folder)?;
    Ok(fs::write(
        folder.join("trouble.bin"),
        &program.get_binaries()?[0],
    )?)
}
