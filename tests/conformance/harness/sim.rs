//! Puts a child on the simulated driver, and lets a body steer it.

use cuda_sim::{Config, Control, DriverVersion, Nvrtc};
use libloading::Library;

use super::case::Outcome;
use super::process::Environment;
use super::programs;

/// With `0`, the library gives each buffer a driver allocation of exactly its size.
pub(crate) const SPLIT_SWITCH: &str = "STREAM_EXECUTOR_SUBALLOCATE";

/// The simulator of this process, in a body that runs only on it.
pub(crate) fn control() -> Control {
    Control::attach().expect("the process runs on the simulated driver")
}

/// Leaves the child with the simulated driver and with no NVRTC at all.
pub(crate) fn remove_nvrtc(environment: &mut Environment) -> Outcome {
    let driver_only = cuda_sim::install(environment.scratch.join("driver"), Nvrtc::Absent)?;
    environment.library_path = vec![driver_only.folder().to_owned()];
    environment.remove("CUDA_SIM_RECORD");
    hide_real_nvrtc(environment);
    Ok(())
}

/// Takes away each way in which the environment points at an NVRTC, but for the simulator's folder.
pub(crate) fn hide_real_nvrtc(environment: &mut Environment) {
    environment.library_path.truncate(1);
    for root in ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"] {
        environment.remove(root);
    }
}

pub(super) fn find() -> Result<(), String> {
    install().map(drop).map_err(|error| error.to_string())
}

pub(crate) fn select(environment: &mut Environment, seed: u64) -> Outcome {
    environment
        .library_path
        .insert(0, install()?.folder().to_owned());
    // Neighbouring seeds mostly differ in driver, and each driver meets each runtime.
    let drivers = [DriverVersion::V13_0, DriverVersion::V12_0];
    let driver = drivers[((seed ^ seed >> 2) & 1) as usize];
    for (name, value) in Config::new(seed).driver(driver).to_env() {
        environment.set(name, value);
    }
    // The driver sees an overrun only at the end of its own allocation. Half the seeds keep
    // buffers apart. Neighbouring seeds mostly differ in that, and it meets each driver and each runtime.
    if (seed ^ seed >> 3) & 1 == 0 {
        environment.set(SPLIT_SWITCH, "0");
    }
    Ok(())
}

fn install() -> std::io::Result<cuda_sim::Installation> {
    cuda_sim::install(programs::root().join("simulated-driver"), Nvrtc::Simulated)
}

pub(super) fn is_simulated(library: &Library) -> bool {
    // SAFETY: the address is not used.
    unsafe { library.get::<*const ()>("cudaSimHooks") }.is_ok()
}

/// The file of the stand-in for NCCL.
pub(crate) fn nccl() -> Outcome<std::path::PathBuf> {
    let installation = install()?;
    installation.add_nccl()?;
    Ok(installation.folder().join("libnccl.so.2"))
}
