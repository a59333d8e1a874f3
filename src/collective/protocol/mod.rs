//! One rank's side of the control plane, as plain data: events go in, and [`Effect`]s come out.
//!
//! A call is *announced* to the ranks that it concerns as soon as it is made, and *agreed* once they have
//! announced the same. In a chain of calls that has long happened when its stream comes to it, and the
//! engine can *start* it at once. When the engine has *finished*, the call is *concluded*, and retires.
//!
//! The first failure goes to every rank, and each sends it back. Futures fail at once, but their calls
//! are concluded only when the engine has stopped.

mod blame;
mod events;
mod failing;
mod matching;
mod progress;
mod state;

pub(super) use state::{Effect, Protocol};
