//! All the locks, threads and clocks around the [scheduler](crate::scheduler).
//!
//! A [`Dispatcher`] keeps one device's scheduler under a lock, and carries out its actions. A thread
//! that has a role in a stream runs the [step loop](step_loop), with one of three [`executors`].
//! [`ops`] has one file for each kind of operation.

mod call;
mod callback_scope;
mod collectives;
mod device;
mod dispatcher;
mod executors;
mod fence;
mod future;
mod journal;
mod links;
#[cfg(all(test, loom))]
mod models;
mod oneshot;
mod op;
mod op_pool;
pub(crate) mod ops;
mod profiler;
mod room;
mod settle;
mod step_loop;
mod storage;
mod stream;
mod submit;
mod task;
#[cfg(all(test, not(loom)))]
mod tests;
mod trace;
mod virtual_clock;
mod watchdog;

pub(crate) use callback_scope::in_callback;
pub(crate) use device::{DeviceCore, Loss};
pub(crate) use dispatcher::Dispatcher;
pub(crate) use executors::{Latch, Simulation, on_workers};
pub(crate) use future::OpFuture;
pub(crate) use journal::Journal;
pub(crate) use oneshot::Oneshot;
pub(crate) use room::ReservedRoom;
pub(crate) use storage::{Place, Storage};
pub(crate) use stream::{StreamCore, observe, shut_down};
pub(crate) use virtual_clock::VirtualClock;

pub(crate) use crate::scheduler::{Dependency, QueueClass, Refusal};
pub(crate) use crate::types::shutdown::ShutdownGroup;
