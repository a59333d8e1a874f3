//! What this machine has. Nothing here asks the library, so a bug in it cannot turn into a skip.

use std::ffi::c_int;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use libloading::Library;

use super::{icd, pocl, sim};

const DRIVER_NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];
const NVRTC_NAMES: [&str; 3] = ["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"];

pub(crate) const INSTALLATIONS: &str = "STREAM_EXECUTOR_TEST_INSTALLATIONS";

/// The folders in which toolkits are installed by default. A name may end in `*`.
const TOOLKITS: [&str; 3] = ["/usr/local/cuda*", "/opt/cuda", "/usr/lib/cuda"];
/// The variables that name a toolkit or a Python environment.
const ROOT_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"];
/// Where any of those keeps its libraries.
const LIBRARY_FOLDERS: [&str; 4] = [
    "lib64",
    "lib",
    "targets/*/lib",
    "lib*/python3*/site-packages/nvidia/cu*/lib",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A C++ compiler, for CUDA C on Host.
    Compiler,
    Simulator,
    /// NVIDIA's driver, with a device.
    Gpu,
    TwoGpus,
    FourGpus,
    /// NVIDIA's NCCL, named by `STREAM_EXECUTOR_NCCL` or on the library path.
    Nccl,
    /// A release of that which takes two ranks on one GPU.
    NcclForOneGpu,
    /// A build with the `gloo` feature.
    Gloo,
    NoGloo,
    /// NVIDIA's NVRTC, on the library path or in a place where it is usually installed.
    Nvrtc,
    /// The folder that `.ci/installations` makes, in [`INSTALLATIONS`].
    Installations,
    /// PoCL as the harness sets it up, and a build with the `opencl` feature.
    Pocl,
    /// A device of the OpenCL driver that the user has named in place of PoCL.
    NamedOpenCl,
    TwoOpenClDevices,
    /// No CUDA driver on the library path.
    NoDriver,
    /// No cuBLAS on the library path.
    #[cfg(feature = "cuda")]
    NoCublas,
    /// No NVRTC in the system's own folders, so that the environment decides whether there is one.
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
            Self::FourGpus => match GPUS.clone()? {
                ..4 => Err("there are fewer than four GPUs".to_owned()),
                _ => Ok(()),
            },
            Self::Nccl => find_nccl(22703),
            Self::NcclForOneGpu => find_nccl(23000),
            Self::Gloo if !cfg!(feature = "gloo") => Err("the `gloo` feature is off".to_owned()),
            Self::NoGloo if cfg!(feature = "gloo") => Err("the `gloo` feature is on".to_owned()),
            Self::Gloo | Self::NoGloo => Ok(()),
            Self::Installations => env::var_os(INSTALLATIONS).map(drop).ok_or(format!(
                "{INSTALLATIONS} does not name the output of .ci/installations"
            )),
            Self::Nvrtc => find_nvrtc(),
            Self::Pocl if icd::library().is_some() => {
                Err("it needs PoCL as the suite sets it up".to_owned())
            }
            Self::Pocl => pocl::find(),
            Self::NamedOpenCl => icd::count_devices().map(drop),
            Self::TwoOpenClDevices if icd::library().is_some() && icd::count_devices()? < 2 => {
                Err("the OpenCL driver has only one device".to_owned())
            }
            Self::TwoOpenClDevices => Ok(()),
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
    count_devices(open_real(&DRIVER_NAMES)?)
}

fn count_devices(driver: &Library) -> Result<c_int, String> {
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

/// Whether this process's driver, real or simulated, has a GPU that admits one process at a time.
pub(super) fn has_exclusive_gpu() -> bool {
    const COMPUTE_MODE: c_int = 20;
    const EXCLUSIVE_PROCESS: c_int = 3;
    type GetAttribute = unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int;
    let Some(driver) = open(&DRIVER_NAMES) else {
        return false;
    };
    // SAFETY: this is the signature in `cuda.h`, and the library is never unloaded.
    let Ok(get) = (unsafe { driver.get::<GetAttribute>("cuDeviceGetAttribute") }) else {
        return false;
    };
    (0..count_devices(driver).unwrap_or(0)).any(|device| {
        let mut mode = 0;
        // SAFETY: `mode` is valid for the write.
        unsafe { get(&mut mode, COMPUTE_MODE, device) == 0 && mode == EXCLUSIVE_PROCESS }
    })
}

fn find_nccl(least: c_int) -> Result<(), String> {
    let name = env::var("STREAM_EXECUTOR_NCCL").unwrap_or_else(|_| "libnccl.so.2".into());
    let (library, mut version) = (open_real(&[&name])?, 0);
    // SAFETY: this is the signature in `nccl.h`, and the library is never unloaded.
    unsafe {
        let get_version =
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("ncclGetVersion");
        get_version.map_err(|error| error.to_string())?(&mut version);
    }
    (version >= least)
        .then_some(())
        .ok_or(format!("NCCL is release {version}, before {least}"))
}

fn find_nvrtc() -> Result<(), String> {
    let mut named = (ROOT_VARIABLES.iter().filter_map(env::var_os)).filter(|root| !root.is_empty());
    if named.any(|root| holds_nvrtc(root.into())) || has_system_nvrtc() {
        return Ok(());
    }
    (open_real(&NVRTC_NAMES).map(drop))
        .map_err(|reason| format!("{reason}, and no toolkit, conda or virtual environment has one"))
}

fn has_system_nvrtc() -> bool {
    let listing = Command::new("/sbin/ldconfig").arg("-p").output();
    let mut toolkits = TOOLKITS.iter().flat_map(|path| matches("/".into(), path));
    listing.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("libnvrtc.so"))
        || toolkits.any(holds_nvrtc)
        // Debian's layout, for a system whose loader cache is out of date.
        || !matches("/usr/lib".into(), "*/libnvrtc.so*").is_empty()
}

fn holds_nvrtc(root: PathBuf) -> bool {
    let patterns = LIBRARY_FOLDERS.map(|folder| format!("{folder}/libnvrtc.so*"));
    (patterns.iter()).any(|pattern| !matches(root.clone(), pattern).is_empty())
}

/// The paths under `root` that exist and fit `pattern`, in which a name may end in `*`.
fn matches(root: PathBuf, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![root];
    for name in pattern.split('/') {
        paths = match name.strip_suffix('*') {
            None => Vec::from_iter(paths.iter().map(|path| path.join(name))),
            Some(start) => (paths.iter().flat_map(fs::read_dir).flatten().flatten())
                .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
                .map(|entry| entry.path())
                .collect(),
        };
    }
    paths.retain(|path| path.exists());
    paths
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
