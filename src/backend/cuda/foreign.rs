//! Memory that an application has allocated: checking a device pointer, and pinning host memory.

use std::ffi::c_void;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::{CU_MEMHOSTREGISTER_PORTABLE, CU_MEMHOSTREGISTER_READ_ONLY};

use super::context::Context;
use super::describe::attribute;
use super::driver::cu;
use crate::types::error::{Error, Result};
use crate::types::region::Region;

/// `CU_MEMORYTYPE_DEVICE`, which managed memory has too.
const DEVICE_MEMORY: u32 = 2;

/// Fails unless `region` lies in one allocation, or one reserved range, of the context's GPU.
pub(super) fn check(context: &Context, region: Region) -> Result<()> {
    let (mut kind, mut ordinal, mut start, mut size) = (0u32, 0i32, 0u64, 0usize);
    let mut asked = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut answers: [*mut c_void; 4] = [
        (&raw mut kind).cast(),
        (&raw mut ordinal).cast(),
        (&raw mut start).cast(),
        (&raw mut size).cast(),
    ];
    let address = region.address();
    context.bind()?;
    // SAFETY: each answer is a live value of its attribute's type. An unknown address gives no error.
    unsafe {
        cu!(cuPointerGetAttributes(
            4,
            asked.as_mut_ptr(),
            answers.as_mut_ptr(),
            address
        ))?
    };
    let room = (start + size as u64).saturating_sub(address);
    Err(Error::invalid(if kind != DEVICE_MEMORY {
        format!("{address:#x} is not in device memory")
    } else if usize::try_from(ordinal) != Ok(context.ordinal) {
        format!("{address:#x} is in the memory of cuda:{ordinal}")
    } else if region.len as u64 > room {
        let len = region.len;
        format!("{len} bytes at {address:#x} are over the {room} that are left of its allocation")
    } else {
        return Ok(());
    }))
}

/// Pins `region` for every GPU.
///
/// # Safety
/// As for [`Backend::pin`](crate::backend::Backend::pin).
pub(super) unsafe fn register(context: &Context, region: Region, is_written: bool) -> Result<()> {
    let can_protect = CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
    // Without this flag, the driver refuses pages that the process cannot write.
    let flags = match !is_written && attribute(context.device, can_protect)? != 0 {
        true => CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_READ_ONLY,
        false => CU_MEMHOSTREGISTER_PORTABLE,
    };
    context.bind()?;
    // SAFETY: the caller's promise.
    Ok(unsafe {
        cu!(cuMemHostRegister_v2(
            region.address() as _,
            region.len,
            flags
        ))
    }?)
}
