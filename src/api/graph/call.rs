//! A call of a graph's builder, which can be checked again with other buffers or another size.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::api::memory::buffer::RawBuffer;
use crate::api::module::arg::{Arg, Value};
use crate::api::module::bind::{Accesses, check_launch};
use crate::api::module::kernel::Kernel;
use crate::api::stream::transfers::{Rects, check_copy};
use crate::backend::graph::Node;
use crate::runtime::{DeviceCore, Place};
use crate::types::args::ArgPack;
use crate::types::dims::LaunchDims;
use crate::types::error::{Error, Result};
use crate::types::region::Access;

#[derive(Clone)]
pub(super) enum Call {
    Launch {
        kernel: Kernel,
        dims: Box<LaunchDims>,
        args: Vec<Arg>,
    },
    Copy {
        src: RawBuffer,
        dst: RawBuffer,
        rects: Rects,
        element_size: usize,
    },
    Fill {
        pattern: SmallVec<[u8; 16]>,
        dst: RawBuffer,
        element_size: usize,
    },
}

impl Call {
    /// Checks it for the graph whose id is `graph`, and lists its `accesses`. Returns `None` if it has
    /// nothing to do.
    pub(super) fn check<'a>(
        &'a self,
        (device, graph): (&Arc<DeviceCore>, u64),
        accesses: &mut Accesses<'a>,
    ) -> Result<Option<Node>> {
        Ok(match self {
            Self::Launch { kernel, dims, args } => {
                let mut pack = ArgPack::default();
                let filled = (&mut pack, accesses);
                let shape = check_launch(device, Some(graph), kernel, **dims, args, filled)?;
                shape.map(|shape| Node::Launch {
                    function: kernel.function.clone(),
                    shape,
                    args: pack,
                })
            }
            Self::Copy {
                src,
                dst,
                rects,
                element_size,
            } => {
                let (from, to) = check_copy((src, dst), *rects, *element_size)?;
                for (side, buffer) in [("source", src), ("destination", dst)] {
                    if let Some(place) = buffer.out_of_reach(device) {
                        let message = format!("the {side} is {place}; copy it on a stream");
                        return Err(Error::invalid(message));
                    }
                    buffer.device().check()?;
                }
                accesses.push((Place::of_rows(src.place().storage, from), Access::Read));
                accesses.push((Place::of_rows(dst.place().storage, to), Access::Overwrite));
                (to.bytes() > 0).then_some(Node::Copy { src: from, dst: to })
            }
            Self::Fill {
                pattern,
                dst,
                element_size,
            } => {
                dst.check_on(device)?;
                // A cast of a replaceable buffer may be given any number of bytes.
                let len = dst.region.len;
                if !len.is_multiple_of(*element_size) {
                    let message =
                        format!("{len} bytes are not a whole number of elements of {element_size}");
                    return Err(Error::invalid(message));
                }
                accesses.push((dst.place(), Access::Overwrite));
                (dst.region.len > 0).then(|| Node::Fill {
                    pattern: pattern.clone(),
                    dst: dst.region,
                })
            }
        })
    }

    /// Returns the buffers that it is given directly, and not through a pointer in a value.
    pub(super) fn buffers(&mut self) -> SmallVec<[&mut RawBuffer; 8]> {
        match self {
            Self::Launch { args, .. } => {
                let values = args.iter_mut().map(|arg| &mut arg.value);
                SmallVec::from_iter(values.filter_map(|value| match value {
                    Value::Buffer(buffer, _) => Some(buffer),
                    Value::Bytes(_) | Value::Null => None,
                }))
            }
            Self::Copy { src, dst, .. } => SmallVec::from_iter([src, dst]),
            Self::Fill { dst, .. } => SmallVec::from_iter([dst]),
        }
    }

    pub(super) fn args(&self) -> &[Arg] {
        match self {
            Self::Launch { args, .. } => args,
            Self::Copy { .. } | Self::Fill { .. } => &[],
        }
    }

    /// Whether its size is a variable one that has been changed from the default among `defaults`. A replay
    /// would replace that change too.
    pub(super) fn alters_dims(&self, defaults: &[LaunchDims]) -> bool {
        match self {
            Self::Launch { dims, .. } => dims.varies.is_some_and(|id| defaults[id.index] != **dims),
            Self::Copy { .. } | Self::Fill { .. } => false,
        }
    }

    /// Returns the index of the graph's launch size that it has, if any.
    pub(super) fn variable_dims(&self) -> Option<usize> {
        match self {
            Self::Launch { dims, .. } => dims.varies.map(|id| id.index),
            Self::Copy { .. } | Self::Fill { .. } => None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch { kernel, .. } => write!(f, "launch of `{}`", kernel.name()),
            Self::Copy { .. } => f.write_str("copy"),
            Self::Fill { .. } => f.write_str("fill"),
        }
    }
}
