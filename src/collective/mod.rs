//! Communicators: a small control plane, and the engines below it that carry the data.
//!
//! - A [`mesh`] links the ranks of one job, [`in_process`] or over [`tcp`].
//! - A [`group`] is one rank's side of one communicator. Its [`protocol`] compares each call with the
//!   other ranks', keeps the deadlines, and spreads the first failure.
//! - An [`engine`] gets a [`task`] only once every rank has announced the same call.
//! - [`rank`] makes groups: at the start, and of the survivors after a failure.

mod arithmetic;
mod clock;
mod engine;
mod group;
mod in_process;
mod mesh;
mod message;
mod protocol;
mod rank;
mod signature;
mod task;
mod tcp;

pub(crate) use rank::Rank;
pub(crate) use signature::{DataType, Direction, Kind, Operator, Shape, Signature, TransferShape};
pub(crate) use task::{Span, Task};
pub(crate) use tcp::Meeting;

/// Each rank has a link to every other, and a descriptor for it if it is in another process.
pub(crate) const MAX_RANKS: usize = 1024;
