//! What this machine has. Nothing here asks the library, so a bug in it cannot turn into a skip.

use std::env;
use std::ffi::c_int;
use std::process::Command;
use std::sync::LazyLock;

use libloading::Library;

use super::{pocl, sim};

const DRIVER_NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];
const NVRTC_NAMES: [&str; 3] = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"];

pub(crate) const INSTALLATIONS: &str = "STREAM_EXECUTOR_TEST_INSTALLATIONS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A C++ compiler, for CUDA C on Host.
    Compiler,
    Simulator,
    /// NVIDIA's driver, with a device.
    Gpu,
    TwoGpus,
    /// NVIDIA's NVRTC.
    Nvrtc,
    /// The folder that `.ci/installations` makes, in [`INSTALLATIONS`].
    Installations,
    /// PoCL, and a build with the `opencl` feature.
    Pocl,
    /// No CUDA driver on the library path.
    NoDriver,
    /// No cuBLAS on the library path.
    #[cfg(feature = "cuda")]
    NoCublas,
    /// No NVRTC in the system's own folders, so that the library path decides whether there is one.
    NoSystemNvrtc,
}

impl Need {
    /// Gives the reason if the need is not met.
    pub(super) fn check(self) -> Result<(), String> {
        static COMPILER: LazyLock<Result<(), String>> = LazyLock::new(find_compiler);
        static GPUS: LazyLock<Result<c_int, String>> = LazyLock::new(count_gpus);
        match self {
            Self::Simulator | Self::Gpu if !cfg!(feature = "cuda") => {
                Err("the `cuda` feature is off".to_owned())
            }
            Self::Compiler => COMPILER.clone(),
            Self::Simulator => sim::find(),
            Self::Gpu => GPUS.clone().map(drop),
            Self::TwoGpus => match GPUS.clone()? {
                1 => Err("there is only one GPU".to_owned()),
                _ => Ok(()),
            },
            Self::Nvrtc => open_real(&NVRTC_NAMES).map(drop),
            Self::Installations => env::var_os(INSTALLATIONS).map(drop).ok_or(format!(
                "{INSTALLATIONS} does not name the output of .ci/installations"
            )),
            Self::Pocl => pocl::find(),
            Self::NoDriver => match open(&DRIVER_NAMES) {
                Some(_) => Err("this machine has a CUDA driver".to_owned()),
                None => Ok(()),
            },
            #[cfg(feature = "cuda")]
            // SAFETY: loading cuBLAS has no preconditions.
            Self::NoCublas => match unsafe { cudarc::cublas::sys::is_culib_present() } {
                true => Err("this machine has cuBLAS".to_owned()),
                false => Ok(()),
            },
            Self::NoSystemNvrtc => match has_system_nvrtc() {
                true => Err("NVRTC is installed for the whole system".to_owned()),
                false => Ok(()),
            },
        }
    }
}

fn find_compiler() -> Result<(), String> {
    let setting = env::var("CXX").unwrap_or_default();
    let compiler = setting.split_whitespace().next().unwrap_or("c++");
    let ran = Command::new(compiler).arg("--version").output();
    ran.map(drop)
        .map_err(|_| format!("there is no C++ compiler (`{compiler}`)"))
}

fn count_gpus() -> Result<c_int, String> {
    let driver = open_real(&DRIVER_NAMES)?;
    let mut count = 0;
    // SAFETY: these are the signatures in `cuda.h`, and the library is never unloaded.
    let status = unsafe {
        let init = driver.get::<unsafe extern "C" fn(u32) -> c_int>("cuInit");
        let get_count = driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDeviceGetCount");
        let (Ok(init), Ok(get_count)) = (init, get_count) else {
            return Err("libcuda.so is not a CUDA driver".to_owned());
        };
        match init(0) {
            0 => get_count(&mut count),
            status => status,
        }
    };
    if status == 0 && count > 0 {
        Ok(count)
    } else {
        Err(format!("the CUDA driver has no device (status {status})"))
    }
}

fn has_system_nvrtc() -> bool {
    let listing = Command::new("/sbin/ldconfig").arg("-p").output();
    listing.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("libnvrtc.so"))
}

/// Like [`open`], but the simulator does not pass for NVIDIA's library.
fn open_real(names: &[&str]) -> Result<&'static Library, String> {
    match open(names) {
        None => Err(format!("there is no {} on the library path", names[0])),
        Some(library) if sim::is_simulated(library) => {
            Err(format!("the {} on the library path is simulated", names[0]))
        }
        Some(library) => Ok(library),
    }
}

/// The first of `names` that loads. It stays loaded: NVIDIA's libraries do not survive unloading.
fn open(names: &[&str]) -> Option<&'static Library> {
    // SAFETY: the initialisers of the driver and of NVRTC have no preconditions.
    let library = names
        .iter()
        .find_map(|name| unsafe { Library::new(*name) }.ok())?;
    Some(Box::leak(Box::new(library)))
}
