//! Ordering, hazards, failure and completion, for every platform.
//!
//! The operations of a stream are numbered from 0. One is *admitted* when it has its number and its
//! edges, *resolved* when its future has the answer, and *retired* when it and all that it depends
//! on have stopped touching memory. A stream's operations retire in order.
//!
//! [`machine`] decides, with no I/O and no clock. [`pump`] carries its decisions out on workers,
//! and [`simulation`] does so for a Mock.

mod callback;
mod calling;
mod device;
mod execute;
mod footprint;
mod gate;
mod graph;
mod hazards;
mod husks;
mod inline;
mod journal;
mod machine;
#[cfg(all(test, loom))]
mod models;
mod native;
mod op;
mod peers;
mod pinned;
mod progress;
mod pump;
mod simulation;
mod slot;
mod storage;
mod stream;
mod trace;
mod transit;

pub(crate) use callback::in_callback;
pub(crate) use device::{DeviceCore, Scope};
pub(crate) use footprint::Footprint;
pub(crate) use graph::{Patch, Plan, Replay, Values};
pub(crate) use journal::Journal;
pub(crate) use machine::{LaneClass, Refusal};
pub(crate) use native::Kept;
pub(crate) use op::{HostData, Op, TimerCell, Work};
pub(crate) use pinned::Pinned;
pub(crate) use progress::Edge;
pub(crate) use simulation::{Latch, Simulation};
pub(crate) use slot::{Slot, Waiter};
pub(crate) use storage::{Place, Storage};
pub(crate) use stream::{StreamCore, drain, observe};
