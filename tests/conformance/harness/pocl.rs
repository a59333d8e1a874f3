//! Puts a child on two devices of PoCL, the OpenCL driver for CPUs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::program::Program;
use stream_executor::ModuleSpec;

use super::case::Outcome;
use super::process::Environment;
use super::programs;
use super::target::Target;

const SVM: &str = "STREAM_EXECUTOR_OPENCL_SVM";
pub(super) const THREADS: &str = "POCL_MAX_PTHREAD_COUNT";

/// PoCL 3.1 can fail an assertion here, if a kernel is launched with a wider grid than ever before
/// while narrower launches of it are running.
pub(super) const ABORTING_FUNCTION: &str = "pocl_release_dlhandle_cache";

type Made = LazyLock<Result<(), String>>;

fn path(name: &str) -> PathBuf {
    programs::root().join("pocl").join(name)
}

/// Other runs of the suite may be reading the file, so it is replaced in one step.
fn publish(name: &str, make: impl FnOnce(&Path) -> Outcome) -> Result<(), String> {
    let draft = path(&format!("{name}.{}", std::process::id()));
    let steps = || -> Outcome {
        fs::create_dir_all(path(""))?;
        make(&draft)?;
        Ok(fs::rename(&draft, path(name))?)
    };
    steps().map_err(|failure| failure.0)
}

fn device() -> Result<Device, String> {
    let platforms = opencl3::platform::get_platforms().unwrap_or_default();
    let pocl = platforms
        .iter()
        .find(|platform| platform.name().as_deref() == Ok("Portable Computing Language"));
    let id = pocl.and_then(|pocl| pocl.get_devices(CL_DEVICE_TYPE_CPU).ok()?.pop());
    id.map(Device::new)
        .ok_or_else(|| "PoCL (pocl-opencl-icd) is not installed".to_owned())
}

pub(super) fn find() -> Result<(), String> {
    match cfg!(feature = "opencl") {
        true => device().map(drop),
        false => Err("the `opencl` feature is off".to_owned()),
    }
}

pub(super) fn select(environment: &mut Environment, seed: u64) -> Outcome {
    static TROUBLE: Made = LazyLock::new(|| publish("trouble.bin", compile_trouble));
    TROUBLE.clone()?;
    environment.set("OCL_ICD_VENDORS", "pocl.icd");
    environment.set("POCL_DEVICES", "pthread pthread");
    environment.set(THREADS, "2");
    environment.set("POCL_CACHE_DIR", path("cache"));
    environment.set("CUDA_VISIBLE_DEVICES", "");
    environment.remove("OPENCL_DYLIB_PATH");
    // Neighbouring seeds mostly differ in their form of memory, and each form meets each runtime.
    match (seed ^ seed >> 2) & 1 {
        0 => use_buffer_objects(environment),
        _ => use_svm(environment),
    }
}

/// How many threads PoCL has in this child, once a device is open.
pub(crate) fn threads() -> usize {
    std::env::var(THREADS).map_or(0, |count| count.parse().expect("the harness sets a number"))
}

/// For a body whose kernels look at addresses, which buffer objects do not have.
pub(crate) fn use_svm(environment: &mut Environment) -> Outcome {
    environment.set(SVM, "1");
    Ok(())
}

/// PoCL forgives any concurrent use of buffer objects, so the disguise watches them.
pub(crate) fn use_buffer_objects(environment: &mut Environment) -> Outcome {
    environment.set(SVM, "0");
    disguise(environment, "")
}

/// Makes the `fault` kernel fault.
pub(crate) fn allow_faults(environment: &mut Environment) -> Outcome {
    disguise(environment, "")
}

/// Gives PoCL the `traits` of another driver: see `disguise.cpp`.
pub(crate) fn disguise(environment: &mut Environment, traits: &str) -> Outcome {
    static LIBRARY: Made = LazyLock::new(|| publish("disguise.so", compile_disguise));
    if environment.target == Target::OpenCl {
        LIBRARY.clone()?;
        environment.set("OPENCL_DYLIB_PATH", path("disguise.so"));
        environment.set("DISGUISE", traits);
    }
    Ok(())
}

/// The value of one of the counters of `disguise.cpp`, in this child.
pub(crate) fn count(name: &str) -> Outcome<u32> {
    // SAFETY: the library is loaded already, and each of its counters is an atomic `unsigned`.
    unsafe {
        let library = libloading::Library::new(path("disguise.so"))?;
        let counter = *library.get::<*const AtomicU32>(name.as_bytes())?;
        Ok((*counter).load(SeqCst))
    }
}

fn compile_disguise(library: &Path) -> Outcome {
    let source = tempfile::Builder::new().suffix(".cpp").tempfile()?;
    fs::write(&source, include_str!("disguise.cpp"))?;
    let output = Command::new("c++")
        .args(["-std=c++17", "-shared", "-fPIC", "-pthread", "-o"])
        .args([library, source.path()])
        .arg("-l:libOpenCL.so.1")
        .output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).into()),
    }
}

/// The library refuses assembly in source for a CPU, so the driver is asked directly, as an offline
/// compiler would be.
fn compile_trouble(file: &Path) -> Outcome {
    let context = Context::from_device(&device()?)?;
    let source = include_str!("../kernels/trouble.cl");
    let program = Program::create_and_build_from_source(&context, source, "-cl-kernel-arg-info")?;
    Ok(fs::write(file, &program.get_binaries()?[0])?)
}

/// The kernels of `trouble.cl`.
pub(crate) fn trouble() -> ModuleSpec {
    let binary = fs::read(path("trouble.bin")).expect("the harness has compiled it");
    // SAFETY: the binary is the driver's own, and runs nothing as it loads.
    unsafe { ModuleSpec::opencl_binary(binary) }
}

/// Whether `line` is the count that PoCL's compiler prints on stderr after errors. No option stops it.
pub(super) fn is_error_count(line: &str) -> bool {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
    [" error generated.", " errors generated."].contains(&rest)
}
