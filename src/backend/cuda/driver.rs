//! The checked layer over cudarc's FFI: finding the driver, calling it, and reading its errors.
//!
//! cudarc panics on a missing library or symbol, so nothing is called before [`Driver::get`] has
//! found every symbol in [`REQUIRED`]. Calls that only some drivers have, or only some of cudarc's
//! bindings, are resolved here by hand.
//!
//! cudarc returns codes as a Rust enum, which a driver newer than its bindings can go beyond. So a
//! result is only compared with success, turned into a number, or handed back to the driver.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use cuda_c::error_or_shortage;
use cuda_c::exit;
use cuda_c::library::{NotOpened, file_of, find};
use cudarc::driver::DriverError;
use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUmodule,
    CUresult, CUstream,
};

use super::attributes::{LaunchConfig, Value};
use super::{calls, library};
use crate::types::error::{Error, ErrorKind, Result};

const MIN_VERSION: u32 = 12_000;

/// Every symbol that is reached through cudarc. A test compares the list with the sources.
const REQUIRED: &[&str] = &[
    "cuCtxDisablePeerAccess",
    "cuCtxEnablePeerAccess",
    "cuCtxGetCurrent",
    "cuCtxGetStreamPriorityRange",
    "cuCtxSetCurrent",
    "cuDeviceCanAccessPeer",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDeviceGetPCIBusId",
    "cuDevicePrimaryCtxRetain",
    "cuDriverGetVersion",
    "cuEventCreate",
    "cuEventQuery",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuFuncGetAttribute",
    "cuFuncSetAttribute",
    "cuFuncSetCacheConfig",
    "cuGetErrorName",
    "cuGetErrorString",
    "cuGraphAddMemcpyNode",
    "cuGraphAddMemsetNode",
    "cuGraphCreate",
    "cuGraphDestroy",
    "cuGraphExecDestroy",
    "cuGraphInstantiateWithFlags",
    "cuGraphLaunch",
    "cuInit",
    "cuLaunchKernel",
    "cuMemAlloc_v2",
    "cuMemFreeHost",
    "cuMemFree_v2",
    "cuMemGetInfo_v2",
    "cuMemHostAlloc",
    "cuMemHostRegister_v2",
    "cuMemHostUnregister",
    "cuMemcpy3DAsync_v2",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemsetD16Async",
    "cuMemsetD32Async",
    "cuMemsetD8Async",
    "cuModuleGetFunction",
    "cuModuleGetGlobal_v2",
    "cuModuleLoadDataEx",
    "cuModuleUnload",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "cuOccupancyMaxPotentialBlockSize",
    "cuPointerGetAttributes",
    "cuStreamBeginCapture_v2",
    "cuStreamCreateWithPriority",
    "cuStreamEndCapture",
    "cuStreamIsCapturing",
    "cuStreamQuery",
    "cuStreamSynchronize",
    "cuStreamWaitEvent",
    "cuThreadExchangeStreamCaptureMode",
];

/// The further symbols that cudarc's safe layer calls for us.
const REQUIRED_BY_CUDARC: &[&str] = &[
    "cuDevicePrimaryCtxRelease_v2",
    "cuEventDestroy_v2",
    "cuMemFreeAsync",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
];

/// Calls one of cudarc's driver functions, and checks its result.
macro_rules! cu {
    ($function:ident($($arg:expr),* $(,)?)) => {
        $crate::backend::cuda::driver::guarded(stringify!($function), || {
            cudarc::driver::sys::$function($($arg),*)
        })
    };
}
pub(super) use cu;

pub(super) type GetUuid = unsafe extern "C" fn(*mut [u8; 16], CUdevice) -> CUresult;

pub(super) struct Driver {
    /// The version as the driver reports it, such as 13000 for CUDA 13.0.
    version: u32,
    pub(super) path: PathBuf,
    pub(super) device_count: usize,
    /// Gets a device's UUID. For a MIG instance, that is the UUID of the instance.
    pub(super) uuid: GetUuid,
    /// Gets the UUID of the whole card. The call is superseded, so a later driver may drop it.
    pub(super) card_uuid: Option<GetUuid>,
    pub(super) add_kernel_node: unsafe extern "C" fn(
        *mut CUgraphNode,
        CUgraph,
        *const CUgraphNode,
        usize,
        *const KernelParams,
    ) -> CUresult,
    pub(super) set_kernel_node:
        unsafe extern "C" fn(CUgraphExec, CUgraphNode, *const KernelParams) -> CUresult,
    pub(super) set_node_attribute:
        unsafe extern "C" fn(CUgraphNode, c_uint, *const Value) -> CUresult,
    pub(super) enable_node: unsafe extern "C" fn(CUgraphExec, CUgraphNode, c_uint) -> CUresult,
    pub(super) capture_info: unsafe extern "C" fn(
        CUstream,
        *mut c_uint,
        *mut u64,
        *mut CUgraph,
        *mut *const CUgraphNode,
        *mut usize,
    ) -> CUresult,
    pub(super) set_capture_dependencies:
        unsafe extern "C" fn(CUstream, *const CUgraphNode, usize, c_uint) -> CUresult,
    pub(super) launch_with_attributes: unsafe extern "C" fn(
        *const LaunchConfig,
        CUfunction,
        *mut *mut c_void,
        *mut *mut c_void,
    ) -> CUresult,
    pub(super) elapsed_time: unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult,
    /// The call is deprecated, so a later driver may drop it.
    pub(super) set_bank_config: Option<unsafe extern "C" fn(c_uint) -> CUresult>,
    /// Drivers have these calls from CUDA 12.4 on.
    pub(super) reflection: Option<Reflection>,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`, which cudarc's bindings for CUDA 11 lack.
#[repr(C)]
pub(super) struct KernelParams {
    pub(super) function: CUfunction,
    pub(super) grid: [c_uint; 3],
    pub(super) block: [c_uint; 3],
    pub(super) shared_bytes: c_uint,
    pub(super) args: *mut *mut c_void,
    pub(super) extra: *mut *mut c_void,
    pub(super) kernel: *mut c_void,
    pub(super) context: CUcontext,
}

/// The calls that list the kernels of a binary image, and their parameters.
pub(super) struct Reflection {
    pub(super) count: unsafe extern "C" fn(*mut c_uint, CUmodule) -> CUresult,
    pub(super) enumerate: unsafe extern "C" fn(*mut CUfunction, c_uint, CUmodule) -> CUresult,
    pub(super) name: unsafe extern "C" fn(*mut *const c_char, CUfunction) -> CUresult,
    pub(super) param: unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> CUresult,
}

impl Driver {
    /// Loads and initialises the driver. Only success is remembered.
    pub(super) fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Driver> = OnceLock::new();
        if let Some(driver) = DRIVER.get() {
            return Ok(driver);
        }
        let driver = exit::run_protected(Self::load).map_err(Error::from_compiler)??;
        exit::set_last_step(calls::stop);
        Ok(DRIVER.get_or_init(|| driver))
    }

    pub(super) fn version(&self) -> (u32, u32) {
        (self.version / 1000, self.version % 1000 / 10)
    }

    fn load() -> Result<Self> {
        const INSTALL: &str = "install one of CUDA 12.0 or later, which is release 525 or later";
        let library = library::open(&["cuda", "nvcuda"]).map_err(|failure| match failure {
            NotOpened::Absent(why) => {
                Error::not_installed(format!("no NVIDIA driver: {INSTALL} ({why})"))
            }
            NotOpened::Broken(why) => {
                let message = format!("the NVIDIA driver does not load ({why})");
                Error::from_compiler(error_or_shortage(cuda_c::ErrorKind::Unavailable, message))
            }
        })?;
        let path = file_of(library, "cuInit").unwrap_or_else(|| "libcuda.so".into());
        let unusable = |why: String| {
            let message = format!("the NVIDIA driver ({}) {why}", path.display());
            Error::new(ErrorKind::Unavailable, message)
        };
        let missing = |name: &str| unusable(format!("lacks `{name}`: {INSTALL}"));
        // SAFETY: the address is only tested, never called.
        let lacks = |name: &&&str| unsafe { find::<usize>(library, name) }.is_none();
        if let Some(name) = REQUIRED.iter().chain(REQUIRED_BY_CUDARC).find(lacks) {
            return Err(missing(name));
        }
        let failed = |failure: Failure| unusable(format!("fails: {failure}{}", failure.remedy()));
        let (mut version, mut count) = (0, 0);
        // SAFETY: the symbols exist, and the pointers are to live integers.
        unsafe {
            cu!(cuDriverGetVersion(&mut version)).map_err(failed)?;
            if version < MIN_VERSION as i32 {
                let (major, minor) = (version / 1000, version % 1000 / 10);
                return Err(unusable(format!("is of CUDA {major}.{minor}: {INSTALL}")));
            }
            cu!(cuInit(0)).map_err(failed)?;
            cu!(cuDeviceGetCount(&mut count)).map_err(failed)?;
        }
        if count <= 0 {
            return Err(unusable("finds no GPU".to_owned()));
        }
        let timing = if version >= 12_080 {
            "cuEventElapsedTime_v2"
        } else {
            "cuEventElapsedTime"
        };
        macro_rules! require {
            ($name:expr) => {
                find(library, $name).ok_or_else(|| missing($name))?
            };
        }
        // SAFETY: each field's type is its function's prototype in `cuda.h`.
        unsafe {
            let reflection = || {
                Some(Reflection {
                    count: find(library, "cuModuleGetFunctionCount")?,
                    enumerate: find(library, "cuModuleEnumerateFunctions")?,
                    name: find(library, "cuFuncGetName")?,
                    param: find(library, "cuFuncGetParamInfo")?,
                })
            };
            Ok(Self {
                version: version as u32,
                device_count: count as usize,
                uuid: require!("cuDeviceGetUuid_v2"),
                card_uuid: find(library, "cuDeviceGetUuid"),
                add_kernel_node: require!("cuGraphAddKernelNode_v2"),
                set_kernel_node: require!("cuGraphExecKernelNodeSetParams_v2"),
                set_node_attribute: require!("cuGraphKernelNodeSetAttribute"),
                enable_node: require!("cuGraphNodeSetEnabled"),
                capture_info: require!("cuStreamGetCaptureInfo_v2"),
                set_capture_dependencies: require!("cuStreamUpdateCaptureDependencies"),
                launch_with_attributes: require!("cuLaunchKernelEx"),
                elapsed_time: require!(timing),
                set_bank_config: find(library, "cuCtxSetSharedMemConfig"),
                reflection: (version >= 12_040).then(reflection).flatten(),
                path,
            })
        }
    }
}

/// A driver call that did not succeed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    call: &'static str,
    result: CUresult,
}

pub(super) mod code {
    pub(in crate::backend::cuda) const INVALID_VALUE: u32 = 1;
    pub(in crate::backend::cuda) const NOT_FOUND: u32 = 500;
    pub(in crate::backend::cuda) const NOT_READY: u32 = 600;
    pub(in crate::backend::cuda) const PEER_ALREADY_ENABLED: u32 = 704;
    pub(in crate::backend::cuda) const PEER_NOT_ENABLED: u32 = 705;
}

impl Failure {
    /// An error from cudarc's safe layer, in which `call` says what was being done.
    pub(super) fn of(call: &'static str, error: DriverError) -> Self {
        let result = error.0;
        Self { call, result }
    }

    pub(super) fn code(self) -> u32 {
        self.result as u32
    }

    /// What to do about a driver that does not start, as the end of a sentence.
    fn remedy(self) -> &'static str {
        match self.code() {
            34 => "; it is the toolkit's stub, so take the `stubs` folder off the library path",
            100 => "; check CUDA_VISIBLE_DEVICES, and that a container has been given the GPU",
            802 => "; a machine with NVSwitch needs `nvidia-fabricmanager` running",
            803 => "; the kernel module is of another release, so reboot or reinstall the driver",
            804 => "; this GPU cannot use the `compat` folder, so take that off the library path",
            _ => "",
        }
    }

    /// Classifies the error code. Codes are matched by number, because cudarc's names for them
    /// depend on the CUDA version that it was built for.
    pub(super) fn kind(self) -> ErrorKind {
        match self.code() {
            2 => ErrorKind::OutOfMemory,
            // The sticky errors; an uncorrectable ECC or link error; a context that another library
            // has destroyed; and the unknown.
            226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 | 214 | 220 | 709 | 999 => {
                ErrorKind::DeviceLost
            }
            // An image or PTX that does not load.
            200 | 218 | 222 | 300..=303 => ErrorKind::Compile,
            // No code for this GPU, no link to that peer, or no such feature.
            209 | 217 | 711 | 801 => ErrorKind::Unsupported,
            // A bad value or name, or a launch, cooperative grid or cluster that is too large; or host memory
            // that is registered already.
            1 | 500 | 701 | 720 | 912 | 712 => ErrorKind::InvalidArgument,
            _ => ErrorKind::Unavailable,
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} gave CUDA error {}", self.call, self.code())?;
        let (mut name, mut text) = (std::ptr::null(), std::ptr::null());
        // SAFETY: a failure comes from a loaded driver, which gives static strings or null.
        unsafe {
            let _ = cu!(cuGetErrorName(self.result, &mut name));
            let _ = cu!(cuGetErrorString(self.result, &mut text));
            for part in [name, text].into_iter().filter(|part| !part.is_null()) {
                write!(f, ", {}", CStr::from_ptr(part).to_string_lossy())?;
            }
        }
        Ok(())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::from_driver(
            failure.kind(),
            failure.to_string(),
            Some(failure.code() as i32),
        )
    }
}

/// Makes a driver call, unless the process is exiting: calls after `main` are undefined, so the
/// thread then sleeps until the process ends.
pub(super) fn guarded(name: &'static str, call: impl FnOnce() -> CUresult) -> Result<(), Failure> {
    checked(name, calls::unless_exiting(call))
}

/// Like [`guarded`], for code that may make any number of calls. `code` must not unwind.
pub(super) fn guarded_code<T>(code: impl FnOnce() -> T) -> T {
    let mut value = None;
    let _ = guarded("", || {
        value = Some(code());
        CUresult::CUDA_SUCCESS
    });
    value.expect("`guarded` returns only after the call")
}

/// Sleeps until `event` is reached. An exit does not wait for this call, which may never return.
///
/// # Safety
/// `event` is a live event.
pub(super) unsafe fn sleep_on(event: CUevent) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    let result = (!calls::is_exiting()).then(|| unsafe { sys::cuEventSynchronize(event) });
    checked("cuEventSynchronize", result)
}

fn checked(call: &'static str, result: Option<CUresult>) -> Result<(), Failure> {
    match result {
        Some(CUresult::CUDA_SUCCESS) => Ok(()),
        Some(result) if !calls::is_exiting() => Err(Failure { call, result }),
        _ => loop {
            std::thread::park();
        },
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn every_symbol_that_is_called_is_probed_first() {
        let mut called = BTreeSet::new();
        for file in
            std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/backend/cuda")).unwrap()
        {
            let source: String = std::fs::read_to_string(file.unwrap().path())
                .unwrap()
                .split_whitespace()
                .collect();
            for call in ["cu!(cu", "sys::cu"]
                .into_iter()
                .flat_map(|start| source.split(start).skip(1))
            {
                let name: String = call
                    .chars()
                    .take_while(|c| c.is_alphanumeric() || *c == '_')
                    .collect();
                called.extend((!name.is_empty()).then(|| format!("cu{name}")));
            }
        }
        assert_eq!(
            called,
            super::REQUIRED
                .iter()
                .map(|name| name.to_string())
                .collect()
        );
    }
}
