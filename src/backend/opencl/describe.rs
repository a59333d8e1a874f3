//! Asking the driver what a device is.

use opencl3::device::{CL_DEVICE_PCI_BUS_INFO_KHR, Device, get_device_data};

use super::status::Status;
use crate::backend::numa_node;
use crate::types::description::DeviceDescription;
use crate::types::dims::LaunchLimits;
use crate::types::error::Result;
use crate::types::kind::PlatformKind;

pub(super) const INFO: &str = "clGetDeviceInfo";

pub(super) fn describe(
    device: &Device,
    kind: PlatformKind,
    ordinal: usize,
) -> Result<DeviceDescription> {
    let pci_bus_id = pci_bus_id(device);
    let memory_bytes = device.global_mem_size().of(INFO)?;
    Ok(DeviceDescription {
        kind,
        ordinal,
        name: device.name().of(INFO)?.trim().to_owned(),
        vendor: device.vendor().of(INFO)?.trim().to_owned(),
        driver_version: version(device),
        compute_capability: None,
        compute_units: device.max_compute_units().of(INFO)? as usize,
        memory_bytes: memory_bytes.try_into().unwrap_or(usize::MAX),
        limits: limits(device)?,
        uuid: None,
        numa_node: pci_bus_id.as_deref().and_then(numa_node),
        pci_bus_id,
    })
}

/// The device's limits, but none above those of the other platforms, so that a launch which is
/// accepted here is accepted there.
fn limits(device: &Device) -> Result<LaunchLimits> {
    let most = LaunchLimits::SM_90;
    let within = |value: u64, most: u32| value.min(most.into()) as u32;
    let threads = device.max_work_group_size().of(INFO)?;
    let axes = device.max_work_item_sizes().of(INFO)?;
    let axis = |index: usize| axes.get(index).map_or(1, |&size| size as u64);
    Ok(LaunchLimits {
        threads_per_block: within(threads as u64, most.threads_per_block),
        block: [0, 1, 2].map(|index| within(axis(index), most.block[index])),
        shared_bytes: within(device.local_mem_size().of(INFO)?, most.shared_bytes),
        param_bytes: device.max_parameter_size().of(INFO)?.min(most.param_bytes),
        ..most
    })
}

/// From text of the form `OpenCL 3.0 anything`.
pub(super) fn version(device: &Device) -> Option<(u32, u32)> {
    let text = device.version().ok()?;
    let (major, minor) = text.split(' ').nth(1)?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Only a driver with `cl_khr_pci_bus_info` answers.
fn pci_bus_id(device: &Device) -> Option<String> {
    let bytes = get_device_data(device.id(), CL_DEVICE_PCI_BUS_INFO_KHR).ok()?;
    let [domain, bus, slot, function]: [u32; 4] = bytemuck::try_pod_read_unaligned(&bytes).ok()?;
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}
