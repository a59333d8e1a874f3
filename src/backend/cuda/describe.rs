//! Asking the driver what a GPU is.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute::{self, *};

use super::context::Context;
use super::driver::{Failure, cu};
use crate::backend::numa_node;
use crate::types::description::DeviceDescription;
use crate::types::dims::LaunchLimits;
use crate::types::kind::PlatformKind;

/// Also fails if the context has had a fault, since it asks the context for its memory.
pub(super) fn describe(context: &Context, ordinal: usize) -> Result<DeviceDescription, Failure> {
    let device = context.device;
    let number = |which: CUdevice_attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a live value.
        unsafe { cu!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
    };
    let axes = |[x, y, z]: [CUdevice_attribute; 3]| Ok([number(x)?, number(y)?, number(z)?]);

    let (mut name, mut bus, mut free, mut memory_bytes) = ([0u8; 256], [0u8; 32], 0, 0);
    context.bind()?;
    // SAFETY: each buffer is longer than the stated length, and the other pointers are to live
    // values.
    let has_bus = unsafe {
        cu!(cuMemGetInfo_v2(&mut free, &mut memory_bytes))?;
        cu!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        cu!(cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), 31, device)).is_ok()
    };
    let text = |bytes| {
        CStr::from_bytes_until_nul(bytes)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let pci_bus_id = has_bus.then(|| text(&bus).to_ascii_lowercase());

    let capability = (
        number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    );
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
        numa_node: pci_bus_id.as_deref().and_then(numa_node),
        pci_bus_id,
    })
}
