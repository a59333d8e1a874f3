//! The three kinds of thread that run the step loop: a device's workers, a user's thread that an
//! inline stream borrows, and a Mock's tasks in virtual time.

pub(super) mod inline;
mod mock;
mod waiting;
mod workers;

pub(crate) use mock::{Latch, Simulation};
pub(crate) use workers::on_workers;
