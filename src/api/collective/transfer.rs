//! One send or receive of a group.

use std::fmt;

use crate::api::memory::buffer::{Buffer, Element, RawBuffer};
use crate::collective::{DataType, Direction, Shape, TransferShape};

/// A send or a receive, for [`Communicator::exchange`](crate::Communicator::exchange).
#[derive(Clone)]
pub struct Transfer {
    pub(super) shape: TransferShape,
    pub(super) buffer: RawBuffer,
}

impl Transfer {
    /// Sends `src` to the rank `to`.
    pub fn send<T: Element>(src: &Buffer<T>, to: usize) -> Self {
        Self::new(Direction::Send, src, to)
    }

    /// Fills `dst` with what the rank `from` sends, which must have the same type and length.
    pub fn recv<T: Element>(dst: &Buffer<T>, from: usize) -> Self {
        Self::new(Direction::Receive, dst, from)
    }

    fn new<T: Element>(direction: Direction, buffer: &Buffer<T>, peer: usize) -> Self {
        let (data, count) = (DataType::of::<T>(), buffer.len());
        let shape = Shape { data, count };
        Self {
            shape: TransferShape {
                direction,
                peer,
                shape,
            },
            buffer: buffer.raw.clone(),
        }
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transfer({})", self.shape)
    }
}
