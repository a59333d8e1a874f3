//! Checking a launch's arguments against its kernel, and working out what it reads and writes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::arg::{Arg, Value};
use super::kernel::Kernel;
use crate::api::memory::buffer::RawBuffer;
use crate::runtime::{DeviceCore, Place};
use crate::types::args::ArgPack;
use crate::types::dims::{LaunchDims, LaunchShape};
use crate::types::error::{Error, Result};
use crate::types::form::RustForm;
use crate::types::region::{Access, Region};
use crate::types::signature::{Param, ParamKind, Scalar};

const POINTER_BYTES: usize = ParamKind::POINTER_BYTES;

pub(crate) type Accesses<'a> = SmallVec<[(Place<'a>, Access); 8]>;

/// Checks a launch on `device`, for a stream or for the graph whose id is `graph`. Returns `None`
/// for a launch with no threads. Fills in `pack` and `accesses`, which are too large to return
/// cheaply.
#[inline]
pub(crate) fn check_launch<'a>(
    device: &Arc<DeviceCore>,
    graph: Option<u64>,
    kernel: &'a Kernel,
    dims: LaunchDims,
    args: &'a [Arg],
    (pack, accesses): (&mut ArgPack, &mut Accesses<'a>),
) -> Result<Option<LaunchShape>> {
    kernel.check_on(device)?;
    let is_stray = |arg: &Arg| arg.varies.is_some_and(|id| Some(id.graph) != graph);
    if let Some(index) = args.iter().position(is_stray) {
        return Err(Error::invalid(format!(
            "argument {} is a scalar of a graph that this launch is not part of",
            index + 1
        )));
    }
    if dims.varies.is_some_and(|id| Some(id.graph) != graph) {
        return Err(Error::invalid(
            "its size is a `GraphDims` of a graph that this launch is not part of",
        ));
    }
    let shape = dims.check(&kernel.limits)?;
    bind(kernel, device, args, (pack, accesses))?;
    if let Some(shape) = shape {
        kernel.function.check(shape, pack)?;
        if shape.scheduling.needs_resident_blocks() {
            kernel.function.check_residency(shape)?;
        }
    }
    if let Some(variables) = &kernel.variables {
        accesses.push((Place::all_variables(variables), Access::Read));
    }
    Ok(shape)
}

/// Messages count arguments from 1.
fn bind<'a>(
    kernel: &Kernel,
    device: &Arc<DeviceCore>,
    args: &'a [Arg],
    (pack, accesses): (&mut ArgPack, &mut Accesses<'a>),
) -> Result<()> {
    let function = &*kernel.function;
    let params = function.info().params.as_deref();
    if let Some(params) = params.filter(|params| params.len() != args.len()) {
        let types: Vec<_> = params.iter().map(|param| param.spelling.as_str()).collect();
        return Err(Error::invalid(format!(
            "{} arguments were given, but the kernel takes {} ({})",
            args.len(),
            params.len(),
            types.join(", ")
        )));
    }
    let size = |arg: &Arg| match &arg.value {
        Value::Bytes(bytes) => bytes.len(),
        Value::Buffer(..) | Value::Null => POINTER_BYTES,
    };
    let (total, limit) = (
        args.iter().map(size).sum::<usize>(),
        device.backend.description().limits.param_bytes,
    );
    if total > limit {
        return Err(Error::invalid(format!(
            "{total} bytes of arguments are over the limit of {limit}"
        )));
    }

    for (index, arg) in args.iter().enumerate() {
        let (number, param) = (index + 1, params.map(|params| &params[index]));
        if let Some(param) = param {
            check(number, arg, param)?;
        }
        let mut uses = |buffer: &'a RawBuffer, access| {
            accesses.push((buffer.place().of_argument(number), access));
            check_reach(device, buffer, number)
        };
        for (buffer, access) in &arg.declared {
            pack.declare(buffer.region, *access);
            uses(buffer, *access)?;
        }
        match &arg.value {
            Value::Bytes(bytes) => pack.push_value(bytes),
            Value::Null => pack.push_buffer(Region::NULL, Access::Read),
            Value::Buffer(buffer, stated) => {
                let is_read = param.is_some_and(is_constant) || kernel.read_only.contains(&index);
                let access = access(*stated, is_read);
                pack.push_buffer(buffer.region, access);
                uses(buffer, access)?;
            }
        }
    }
    if let Some(closure) = function.as_rust() {
        check_slices(closure, args, params)?;
    }
    Ok(())
}

/// Fails unless work on `device` can use `buffer`, which argument `number` gives or declares.
pub(crate) fn check_reach(device: &DeviceCore, buffer: &RawBuffer, number: usize) -> Result<()> {
    match buffer.out_of_reach(device) {
        None => buffer.device().check(),
        Some(place) => Err(Error::invalid(format!(
            "the buffer of argument {number} is {place}; bring it over with `copy_to`"
        ))),
    }
}

fn is_constant(param: &Param) -> bool {
    matches!(param.kind, ParamKind::Pointer { constant: true, .. })
}

fn access(stated: Option<Access>, is_constant: bool) -> Access {
    match (stated, is_constant) {
        // The caller and the signature disagree, so assume both accesses.
        (Some(Access::Overwrite), true) | (None, false) => Access::ReadWrite,
        (Some(stated), _) => stated,
        (None, true) => Access::Read,
    }
}

fn check(number: usize, arg: &Arg, param: &Param) -> Result<()> {
    let fits = match (&arg.value, param.kind) {
        (_, ParamKind::Unknown) => true,
        (Value::Bytes(bytes), ParamKind::Scalar(taken)) => {
            // A type that is not a scalar may be a wrapper around one.
            bytes.len() == taken.size() && arg.scalar.is_none_or(|given| given.passes_for(taken))
        }
        (Value::Bytes(bytes), ParamKind::Aggregate { size } | ParamKind::Untyped { size }) => {
            bytes.len() == size
        }
        (value, ParamKind::Opaque) => matches!(value, Value::Bytes(_)),
        // A bare address is taken for a pointer only when it says what it points to.
        (Value::Bytes(bytes), ParamKind::Pointer { .. }) => {
            bytes.len() == POINTER_BYTES
                && !arg.declared.is_empty()
                && arg.scalar != Some(Scalar::F64)
        }
        (
            Value::Buffer(..),
            ParamKind::Pointer {
                pointee: Some(taken),
                ..
            },
        ) => arg
            .scalar
            .is_none_or(|given| given == taken || given == Scalar::U8),
        (Value::Buffer(..) | Value::Null, ParamKind::Pointer { .. }) => true,
        (Value::Buffer(..) | Value::Null, ParamKind::Untyped { size }) => size == POINTER_BYTES,
        (Value::Buffer(..) | Value::Null, ParamKind::Scalar(_) | ParamKind::Aggregate { .. }) => {
            false
        }
    };
    let spelling = &param.spelling;
    if !fits {
        let size = match param.kind {
            ParamKind::Aggregate { size } | ParamKind::Untyped { size } => {
                format!(" ({size} bytes)")
            }
            _ => String::new(),
        };
        return Err(Error::invalid(format!(
            "argument {number} is {arg:?}, but the kernel takes {spelling}{size}"
        )));
    }
    if let (Value::Buffer(buffer, _), ParamKind::Pointer { align, .. }) = (&arg.value, param.kind)
        && !buffer.region.address().is_multiple_of(align as u64)
    {
        let offset = buffer.region.offset;
        return Err(Error::invalid(format!(
            "argument {number} starts at byte {offset} of its buffer, but {spelling} is aligned to {align}"
        )));
    }
    Ok(())
}

/// Checks what Rust's references need on top of what C's pointers do. The arguments have been
/// `checked` against a signature, but if the closure stands in for another kernel, that signature
/// is not the closure's own.
fn check_slices(closure: &RustForm, args: &[Arg], checked: Option<&[Param]>) -> Result<()> {
    let params = closure.info.params.as_deref().unwrap_or_default();
    for (index, (arg, param)) in args.iter().zip(params).enumerate() {
        if checked.is_none_or(|checked| checked[index].kind != param.kind) {
            check(index + 1, arg, param)?;
        }
        let Some(element_size) = closure.element_sizes[index] else {
            continue;
        };
        let refuse = |why: &str| {
            Err(Error::invalid(format!(
                "argument {} {why}, but the kernel takes {}",
                index + 1,
                param.spelling
            )))
        };
        let (buffer, stated) = match &arg.value {
            Value::Buffer(buffer, stated) => (buffer, *stated),
            Value::Bytes(_) => return refuse("is not a buffer"),
            Value::Null => continue,
        };
        if !buffer.region.len.is_multiple_of(element_size) {
            return refuse(&format!(
                "has {} bytes, which leaves part of an element",
                buffer.region.len
            ));
        }
        if is_constant(param) {
            continue;
        }
        if stated == Some(Access::Read) {
            return refuse("is marked as read only");
        }
        let overlaps =
            |other: &Arg| matches!(&other.value, Value::Buffer(other, _) if other.overlaps(buffer));
        if let Some(other) = (0..args.len()).find(|&other| other != index && overlaps(&args[other]))
        {
            return refuse(&format!("overlaps argument {}", other + 1));
        }
    }
    Ok(())
}
