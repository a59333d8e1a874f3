//! Arguments of a graph that can change from replay to replay.

use std::any::type_name;
use std::fmt;

use bytemuck::NoUninit;
use smallvec::SmallVec;

use crate::api::module::arg::Arg;

/// Names a scalar of one graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScalarId {
    pub(crate) graph: u64,
    /// The scalar's index among that graph's scalars.
    pub(crate) index: usize,
}

/// A value that each replay of one graph may choose anew, from [`GraphBuilder::scalar`].
///
/// Pass it to any number of that builder's launches, in the place of a `T`.
///
/// [`GraphBuilder::scalar`]: crate::GraphBuilder::scalar
#[derive(Clone, Copy)]
pub struct GraphScalar<T> {
    pub(crate) id: ScalarId,
    pub(crate) default: T,
}

impl<T: NoUninit> GraphScalar<T> {
    /// Pairs it with the `value` that it is to have in one call of
    /// [`Stream::replay_with`](crate::Stream::replay_with).
    pub fn bind(&self, value: T) -> GraphValue {
        GraphValue {
            id: self.id,
            bytes: SmallVec::from_slice(bytemuck::bytes_of(&value)),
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

/// A [`GraphScalar`] with its value for one replay, from [`GraphScalar::bind`].
#[derive(Clone, Debug)]
#[must_use = "it changes nothing until it is given to a replay"]
pub struct GraphValue {
    pub(crate) id: ScalarId,
    pub(crate) bytes: SmallVec<[u8; 16]>,
}
