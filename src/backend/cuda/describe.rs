//! Asking the driver what a GPU is.

use std::collections::BTreeSet;
use std::ffi::CStr;

use cuda_c::nvrtc;
use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::{self, *};

use super::context::Context;
use super::driver::{Driver, Failure, GetUuid, cu, guarded};
use crate::backend::numa_node;
use crate::types::description::{DeviceDescription, GpuIdentity};
use crate::types::dims::LaunchLimits;
use crate::types::error::Result;
use crate::types::finding::Finding;
use crate::types::kind::PlatformKind;

/// Returns the UUIDs and bus id of each GPU, in order of ordinal, without opening any. Blocks.
pub(crate) fn identities() -> Result<Vec<GpuIdentity>> {
    let driver = Driver::get()?;
    each_device(driver, |device| identity(driver, device))
}

/// Reports on the driver, and then on the compiler for each kind of GPU. Blocks.
pub(crate) fn diagnose() -> Vec<Finding> {
    const DRIVER: &str = "NVIDIA driver";
    let found = Driver::get().and_then(|driver| Ok((driver, each_device(driver, capability)?)));
    let (driver, capabilities) = match found {
        Ok(found) => found,
        Err(error) => return vec![Finding::of(DRIVER, Err(error))],
    };
    let ((major, minor), path) = (driver.version(), driver.path.display());
    let mut findings = vec![Finding::of(
        DRIVER,
        Result::<_>::Ok(format!("CUDA {major}.{minor} ({path})")),
    )];
    for capability in BTreeSet::from_iter(capabilities) {
        let driver = driver.version();
        let of_compiler = nvrtc::diagnose(nvrtc::Gpu { driver, capability });
        findings.extend(of_compiler.into_iter().map(|finding| Finding {
            component: finding.component,
            found: finding.found,
            problem: finding.problem,
        }));
    }
    findings
}

fn each_device<T>(driver: &Driver, ask: impl Fn(CUdevice) -> Result<T, Failure>) -> Result<Vec<T>> {
    let answer = |ordinal| {
        let mut device = 0;
        // SAFETY: the pointer is to a live value.
        unsafe { cu!(cuDeviceGet(&mut device, ordinal as i32))? };
        Ok(ask(device)?)
    };
    (0..driver.device_count).map(answer).collect()
}

pub(super) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32, Failure> {
    let mut value = 0;
    // SAFETY: the pointer is to a live value.
    unsafe { cu!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
}

fn capability(device: CUdevice) -> Result<(u32, u32), Failure> {
    Ok((
        attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    ))
}

fn text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

fn identity(driver: &Driver, device: CUdevice) -> Result<GpuIdentity, Failure> {
    let digits = |get: GetUuid| {
        let mut bytes = [0; 16];
        // SAFETY: the pointer is to as many bytes as a UUID has.
        guarded("cuDeviceGetUuid", || unsafe { get(&mut bytes, device) })?;
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        Ok([0..8, 8..12, 12..16, 16..20, 20..32]
            .map(|group| &hex[group])
            .join("-"))
    };
    let own = digits(driver.uuid)?;
    let card = driver.card_uuid.map_or_else(|| Ok(own.clone()), digits)?;
    let mut bus = [0u8; 32];
    // SAFETY: the buffer is longer than the stated length.
    let has_bus = unsafe { cu!(cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), 31, device)) }.is_ok();
    Ok(GpuIdentity {
        uuid: format!("{}-{own}", if own == card { "GPU" } else { "MIG" }),
        card_uuid: format!("GPU-{card}"),
        pci_bus_id: has_bus.then(|| text(&bus).to_ascii_lowercase()),
    })
}

/// Returns the free and the total bytes of a device. It fails if the context has had a fault.
pub(super) fn memory(context: &Context) -> Result<(usize, usize), Failure> {
    let (mut free, mut total) = (0, 0);
    context.bind()?;
    // SAFETY: the pointers are to live values.
    unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut total))? };
    Ok((free, total))
}

/// Describes the device. Like [`memory`], which it calls, it fails if the context has had a fault.
pub(super) fn describe(context: &Context, ordinal: usize) -> Result<DeviceDescription, Failure> {
    let device = context.device;
    let number = |which| attribute(device, which);
    let axes = |[x, y, z]: [CUdevice_attribute; 3]| Ok([number(x)?, number(y)?, number(z)?]);

    let (_, memory_bytes) = memory(context)?;
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the stated length.
    unsafe { cu!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))? };
    let GpuIdentity {
        uuid, pci_bus_id, ..
    } = identity(context.driver, device)?;
    let capability = capability(device)?;
    let has_large_params = capability >= (7, 0) && context.driver.version() >= (12, 1);
    let limits = LaunchLimits {
        threads_per_block: number(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        block: axes([
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
        ])?,
        grid: axes([
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
        ])?,
        shared_bytes: number(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?.max(number(
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?),
        param_bytes: if has_large_params {
            LaunchLimits::SM_90.param_bytes
        } else {
            4096
        },
        required_block: None,
    };
    Ok(DeviceDescription {
        kind: PlatformKind::Cuda,
        ordinal,
        name: text(&name),
        vendor: "NVIDIA".to_owned(),
        driver_version: Some(context.driver.version()),
        compute_capability: Some(capability),
        compute_units: number(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        memory_bytes,
        limits,
        uuid: Some(uuid),
        numa_node: pci_bus_id.as_deref().and_then(numa_node),
        pci_bus_id,
    })
}
