//! The executor of a Mock: the same schedulers, stepped in virtual time and in an order that a seed
//! picks.
//!
//! What a worker would do for a real device becomes a job on an agenda. A *runner*, which is a task
//! on a runtime that uses the Mock, takes jobs at random from those that are due. An operation runs
//! when it starts; its submitter then sleeps on the agenda for as long as the operation should take.

mod agenda;
mod callbacks;
mod clock;
mod executor;
mod hold;
mod runner;
mod seats;
mod simulation;

pub(crate) use simulation::{Latch, Simulation};
