//! The scalars, buffers and launch sizes of a graph that can change from replay to replay.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;

use bytemuck::NoUninit;
use smallvec::SmallVec;

use crate::api::memory::buffer::{Buffer, Element, RawBuffer};
use crate::api::module::arg::Arg;
use crate::types::dims::LaunchDims;
use crate::types::variable::VariableId;

/// A value that each replay of one graph may choose anew, from [`GraphBuilder::scalar`].
///
/// Pass it to any number of that builder's launches, in the place of a `T`.
///
/// [`GraphBuilder::scalar`]: crate::GraphBuilder::scalar
#[derive(Clone, Copy)]
pub struct GraphScalar<T> {
    pub(crate) id: VariableId,
    pub(crate) default: T,
}

impl<T: NoUninit> GraphScalar<T> {
    /// Pairs it with the `value` that it is to have in one call of
    /// [`Stream::replay_with`](crate::Stream::replay_with).
    pub fn bind(&self, value: T) -> GraphValue {
        GraphValue {
            id: self.id,
            given: Given::Scalar(SmallVec::from_slice(bytemuck::bytes_of(&value))),
        }
    }
}

impl<T: NoUninit> From<GraphScalar<T>> for Arg {
    fn from(scalar: GraphScalar<T>) -> Self {
        let mut arg = Self::new(scalar.default);
        arg.varies = Some(scalar.id);
        arg
    }
}

impl<T> fmt::Debug for GraphScalar<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphScalar({})", type_name::<T>())
    }
}

/// A buffer of one graph that each replay may replace, from [`GraphBuilder::buffer`].
///
/// [`GraphBuilder::buffer`]: crate::GraphBuilder::buffer
#[derive(Clone, Copy)]
pub struct GraphBuffer<T> {
    pub(super) id: VariableId,
    pub(super) element: PhantomData<fn() -> T>,
}

impl<T: Element> GraphBuffer<T> {
    /// Pairs it with the `buffer` that takes its place in one call of
    /// [`Stream::replay_with`](crate::Stream::replay_with).
    pub fn bind(&self, buffer: &Buffer<T>) -> GraphValue {
        GraphValue {
            id: self.id,
            given: Given::Buffer(AssertUnwindSafe(buffer.raw.clone())),
        }
    }
}

impl<T> fmt::Debug for GraphBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBuffer({})", type_name::<T>())
    }
}

/// A launch size that each replay of one graph may choose anew, from [`GraphBuilder::dims`].
///
/// Pass it to any number of that builder's launches, in the place of a [`LaunchDims`].
///
/// [`GraphBuilder::dims`]: crate::GraphBuilder::dims
#[derive(Clone, Copy, Debug)]
pub struct GraphDims {
    pub(super) id: VariableId,
    pub(super) default: LaunchDims,
}

impl GraphDims {
    /// Pairs it with the `dims` that it is to have in one call of
    /// [`Stream::replay_with`](crate::Stream::replay_with).
    pub fn bind(&self, dims: impl Into<LaunchDims>) -> GraphValue {
        GraphValue {
            id: self.id,
            given: Given::Dims(Box::new(dims.into())),
        }
    }
}

impl From<GraphDims> for LaunchDims {
    fn from(GraphDims { id, mut default }: GraphDims) -> Self {
        default.varies = Some(id);
        default
    }
}

/// A [`GraphScalar`], a [`GraphBuffer`] or a [`GraphDims`], with what it is for one replay.
#[derive(Clone)]
#[must_use = "it changes nothing until it is given to a replay"]
pub struct GraphValue {
    pub(super) id: VariableId,
    pub(super) given: Given,
}

pub(super) enum Given {
    Scalar(SmallVec<[u8; 16]>),
    /// A handle cannot be left half changed, so a value stays safe across a panic.
    Buffer(AssertUnwindSafe<RawBuffer>),
    Dims(Box<LaunchDims>),
}

impl Clone for Given {
    fn clone(&self) -> Self {
        match self {
            Self::Scalar(bytes) => Self::Scalar(bytes.clone()),
            Self::Buffer(buffer) => Self::Buffer(AssertUnwindSafe(buffer.0.clone())),
            Self::Dims(dims) => Self::Dims(dims.clone()),
        }
    }
}

impl Given {
    /// What messages call the variable that it is for.
    pub(super) fn noun(&self) -> &'static str {
        match self {
            Self::Scalar(_) => "scalar",
            Self::Buffer(_) => "buffer",
            Self::Dims(_) => "launch size",
        }
    }
}

impl fmt::Debug for GraphValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphValue(for a {})", self.given.noun())
    }
}
