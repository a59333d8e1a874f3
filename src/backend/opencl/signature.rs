//! Asking the driver what a kernel takes.

use std::ptr::null;

use opencl3::error_codes::CL_KERNEL_ARG_INFO_NOT_AVAILABLE;
use opencl3::kernel::*;
use opencl3::types::cl_mem;

use super::build::KernelObject;
use super::context::Context;
use super::layout::Layout;
use super::status::Status;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::signature::{Param, ParamKind};

const ARG_INFO: &str = "clGetKernelArgInfo";
const GROUP_INFO: &str = "clGetKernelWorkGroupInfo";

/// How a parameter gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Passing {
    Value,
    /// A `__global` or `__constant` pointer.
    Buffer {
        is_written: bool,
    },
    /// A `__local` pointer, which is not one of the launch's arguments.
    Local,
}

/// A parameter as the driver describes it.
pub(super) struct Declared {
    pub(super) passing: Passing,
    spelling: String,
    /// The type of the value or of the pointee, where it has a layout and the driver names it.
    pub(super) type_name: Option<String>,
}

impl Declared {
    /// The parameter that an argument is checked against, if it takes one.
    pub(super) fn param(&self, layout: Option<Layout>) -> Option<Param> {
        let kind = match (self.passing, layout) {
            (Passing::Local, _) => return None,
            (Passing::Buffer { is_written }, _) => ParamKind::Pointer {
                pointee: layout.and_then(|layout| layout.scalar),
                align: layout.map_or(1, |layout| layout.align),
                constant: !is_written,
            },
            (Passing::Value, Some(Layout { size, scalar, .. })) => {
                scalar.map_or(ParamKind::Aggregate { size }, ParamKind::Scalar)
            }
            (Passing::Value, None) => ParamKind::Opaque,
        };
        let spelling = self.spelling.clone();
        Some(Param { spelling, kind })
    }
}

/// May set the kernel's arguments.
pub(super) fn declarations(kernel: &KernelObject) -> Result<Vec<Declared>> {
    let kernel = kernel.0.0;
    let count = get_kernel_info(kernel, CL_KERNEL_NUM_ARGS).of("clGetKernelInfo")?;
    let declared = |index| match get_kernel_arg_info(kernel, index, CL_KERNEL_ARG_TYPE_NAME) {
        Err(CL_KERNEL_ARG_INFO_NOT_AVAILABLE) => Ok(guess(kernel, index)),
        name => read(kernel, index, String::from(name.of(ARG_INFO)?).trim()),
    };
    (0..count.to_uint()).map(declared).collect()
}

fn read(kernel: cl_kernel, index: cl_uint, name: &str) -> Result<Declared> {
    let info = |which| get_kernel_arg_info(kernel, index, which).of(ARG_INFO);
    let is_image = info(CL_KERNEL_ARG_ACCESS_QUALIFIER)?.to_uint() != CL_KERNEL_ARG_ACCESS_NONE;
    if is_image || ["sampler_t", "queue_t"].contains(&name) {
        let message = format!(
            "parameter {} is {name}, but a launch can pass only values and buffers",
            index + 1
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let qualifiers = info(CL_KERNEL_ARG_TYPE_QUALIFIER)?.to_ulong();
    let is_const = qualifiers & u64::from(CL_KERNEL_ARG_TYPE_CONST) != 0;
    let buffer = |is_written| Passing::Buffer { is_written };
    let (passing, space) = match info(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?.to_uint() {
        CL_KERNEL_ARG_ADDRESS_GLOBAL if is_const => (buffer(false), "__global const "),
        CL_KERNEL_ARG_ADDRESS_GLOBAL => (buffer(true), "__global "),
        CL_KERNEL_ARG_ADDRESS_CONSTANT => (buffer(false), "__constant "),
        CL_KERNEL_ARG_ADDRESS_LOCAL => (Passing::Local, "__local "),
        _ => (Passing::Value, ""),
    };
    let type_name = match passing {
        Passing::Value => Some(name),
        Passing::Buffer { .. } => name.strip_suffix('*').map(str::trim_end),
        Passing::Local => None,
    };
    Ok(Declared {
        passing,
        spelling: format!("{space}{name}"),
        type_name: type_name.filter(|name| *name != "void").map(Into::into),
    })
}

/// A binary need not have argument info, but the driver still tells the three kinds apart by what
/// it accepts: only a pointer may be null, and only a `__local` one with any size.
fn guess(kernel: cl_kernel, index: cl_uint) -> Declared {
    // SAFETY: the driver reads nothing through a null value.
    let takes_null = |size| unsafe { set_kernel_arg(kernel, index, size, null()) }.is_ok();
    let (passing, spelling) = if takes_null(4 * size_of::<cl_mem>()) {
        (Passing::Local, "a __local pointer")
    } else if takes_null(size_of::<cl_mem>()) {
        (Passing::Buffer { is_written: true }, "a pointer")
    } else {
        (Passing::Value, "a value")
    };
    Declared {
        passing,
        spelling: spelling.to_owned(),
        type_name: None,
    }
}

/// The block that `reqd_work_group_size` asks for.
pub(super) fn required_block(context: &Context, kernel: &KernelObject) -> Result<Option<[u32; 3]>> {
    let which = CL_KERNEL_COMPILE_WORK_GROUP_SIZE;
    let axes = get_kernel_work_group_info(kernel.0.0, context.device.0, which).of(GROUP_INFO)?;
    Ok(match axes.to_vec_size()[..] {
        [x, y, z] if x > 0 => Some([x, y, z].map(|axis| saturate(axis as u64))),
        _ => None,
    })
}

/// The most threads in a block, and the bytes of `__local` variables. The second also counts
/// `__local` arguments once they are set.
pub(super) fn resources(context: &Context, kernel: &KernelObject) -> Result<(u32, u32)> {
    let info =
        |which| get_kernel_work_group_info(kernel.0.0, context.device.0, which).of(GROUP_INFO);
    Ok((
        saturate(info(CL_KERNEL_WORK_GROUP_SIZE)?.to_size() as u64),
        saturate(info(CL_KERNEL_LOCAL_MEM_SIZE)?.to_ulong()),
    ))
}

fn saturate(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}
