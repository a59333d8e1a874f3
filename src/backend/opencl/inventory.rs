//! The devices of every installed driver, and which of them share a context.

use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use opencl3::context::context::{CL_CONTEXT_PLATFORM, create_context};
use opencl3::device::{CL_DEVICE_SVM_COARSE_GRAIN_BUFFER, CL_DEVICE_TYPE_ALL, Device};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};
use opencl3::types::{cl_context, cl_context_properties};

use super::Handle;
use super::describe::version;
use super::exit::hold_exit;
use super::status::Status;
use crate::threads::lock;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::kind::PlatformKind;

/// If this variable is 0, every device uses buffer objects instead of SVM.
const SVM_SWITCH: &str = "STREAM_EXECUTOR_OPENCL_SVM";

/// The first version with fills, barriers that take a wait list, and argument info.
const MIN_VERSION: (u32, u32) = (1, 2);

/// Devices that share a context, and so can use each other's memory.
pub(super) struct Group {
    platform: Platform,
    devices: Vec<Device>,
    is_fpga: bool,
    /// Whether its memory is shared virtual memory, rather than buffer objects.
    pub(super) has_svm: bool,
    /// Made when a device is first opened, and never released.
    context: Mutex<Option<Handle>>,
}

impl Group {
    pub(super) fn context(&self) -> Result<cl_context> {
        let mut context = lock(&self.context);
        if let Some(context) = *context {
            return Ok(context.0);
        }
        Ok(context.insert(Handle(self.new_context(&self.devices)?)).0)
    }

    /// Makes a context of these `devices` of the group.
    pub(super) fn new_context(&self, devices: &[Device]) -> Result<cl_context> {
        let ids = Vec::from_iter(devices.iter().map(Device::id));
        let platform = self.platform.id() as cl_context_properties;
        let properties = [CL_CONTEXT_PLATFORM, platform, 0];
        let made = hold_exit(|| create_context(&ids, properties.as_ptr(), None, null_mut()));
        made.of("clCreateContext")
    }
}

/// The devices of the platform `kind`, by ordinal. There is at least one.
pub(super) fn devices(kind: PlatformKind) -> Result<Vec<(&'static Group, Device)>> {
    static GROUPS: OnceLock<Result<Vec<Group>>> = OnceLock::new();
    let only_fpgas = match kind {
        PlatformKind::OpenCl => false,
        PlatformKind::OpenClAltera => true,
        PlatformKind::Cuda | PlatformKind::Host | PlatformKind::Mock => {
            unreachable!("{kind:?} is not an OpenCL platform")
        }
    };
    let groups = GROUPS.get_or_init(|| hold_exit(survey));
    let groups = groups.as_ref().map_err(Error::clone)?.iter();
    let devices: Vec<_> = groups
        .filter(|group| group.is_fpga || !only_fpgas)
        .flat_map(|group| group.devices.iter().map(move |device| (group, *device)))
        .collect();
    if devices.is_empty() {
        return Err(unavailable(
            "no installed OpenCL driver has an Intel or Altera FPGA",
        ));
    }
    Ok(devices)
}

fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

/// Lists the devices of every driver, passing over a driver that fails or has no device.
fn survey() -> Result<Vec<Group>> {
    const NO_DRIVER: &str = "no OpenCL driver is installed; install your device's, or PoCL (pocl-opencl-icd) for the CPU";
    let platforms = get_platforms().map_err(|error| match error.0 {
        DLOPEN_RUNTIME_LOAD_FAILED => unavailable(
            "the OpenCL library (libOpenCL.so.1) did not load; install an OpenCL driver, which brings it",
        ),
        CL_PLATFORM_NOT_FOUND_KHR => unavailable(NO_DRIVER),
        code => unavailable(format!("clGetPlatformIDs gave {error} ({code})")),
    })?;
    let (mut groups, mut reasons) = (Vec::new(), Vec::new());
    for platform in platforms {
        let name = platform.name().unwrap_or_default();
        match usable_devices(platform) {
            Ok(devices) => groups.extend(group(platform, is_fpga(&name), devices)),
            Err(reason) => {
                tracing::debug!(driver = name, %reason, "passing over an OpenCL driver");
                reasons.push(format!("{name}: {reason}"));
            }
        }
    }
    match (&groups[..], &reasons[..]) {
        ([], []) => Err(unavailable(NO_DRIVER)),
        ([], _) => Err(unavailable(reasons.join("; "))),
        _ => Ok(groups),
    }
}

fn usable_devices(platform: Platform) -> Result<Vec<Device>> {
    let ids = platform.get_devices(CL_DEVICE_TYPE_ALL);
    let mut devices = Vec::from_iter(ids.of("clGetDeviceIDs")?.into_iter().map(Device::new));
    devices.retain(|device| {
        device.available() == Ok(true)
            && version(device) >= Some(MIN_VERSION)
            && device.endian_little() == Ok(cfg!(target_endian = "little"))
    });
    if devices.is_empty() {
        return Err(unavailable(
            "the driver has no available device of OpenCL 1.2 or later",
        ));
    }
    Ok(devices)
}

/// Neighbours that work in the host's memory share a context; any other device has its own.
///
/// Between separate memories a driver moves whole allocations. Two devices that worked on different
/// slices of one at the same time, which the scheduler allows, would lose each other's writes.
fn group(platform: Platform, is_fpga: bool, devices: Vec<Device>) -> Vec<Group> {
    let allows_svm = std::env::var_os(SVM_SWITCH).is_none_or(|value| value != "0");
    let has_svm = |device: &Device| {
        allows_svm
            && version(device) >= Some((2, 0))
            && device.svm_mem_capability() & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0
    };
    let is_unified = |device: &Device| device.host_unified_memory() == Ok(true);
    devices
        .chunk_by(|a, b| is_unified(a) && is_unified(b) && has_svm(a) == has_svm(b))
        .map(|devices| Group {
            platform,
            devices: devices.to_vec(),
            is_fpga,
            has_svm: has_svm(&devices[0]),
            context: Mutex::default(),
        })
        .collect()
}

fn is_fpga(platform_name: &str) -> bool {
    let name = platform_name.to_ascii_lowercase();
    name.contains("altera") || name.contains("intel") && name.contains("fpga")
}

#[cfg(test)]
mod tests {
    use super::is_fpga;

    #[test]
    fn only_the_fpga_drivers_of_intel_and_altera_count() {
        for (name, expected) in [
            ("Altera SDK for OpenCL", true),
            ("Intel(R) FPGA SDK for OpenCL(TM)", true),
            ("Intel(R) FPGA Emulation Platform for OpenCL(TM)", true),
            ("Intel(R) OpenCL Graphics", false),
            ("Xilinx", false),
            ("Portable Computing Language", false),
        ] {
            assert_eq!(is_fpga(name), expected, "{name}");
        }
    }
}
