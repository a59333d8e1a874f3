//! The kinds of operation, one to a file. [`Work`] is any of them.

mod bounce;
mod callback;
mod collective;
mod copy;
mod download;
mod fill;
mod host_data;
mod launch;
mod native;
mod peer_copy;
mod plan;
mod replay;
mod timer;
mod upload;
mod work;

pub(crate) use bounce::Bounce;
pub(crate) use callback::AsyncCallback;
pub(super) use collective::Concluding;
pub(crate) use collective::{Collective, Communicating, Ticket};
pub(crate) use copy::LocalCopy;
pub(crate) use download::Download;
pub(crate) use fill::Fill;
pub(crate) use host_data::{HostData, HostSide};
pub(crate) use launch::Launch;
pub(crate) use native::{Kept, Native};
pub(crate) use peer_copy::PeerCopy;
pub(crate) use plan::{Changes, Patch, Plan, Values};
pub(super) use replay::NodeEnd;
pub(crate) use replay::Replay;
pub(crate) use timer::{StartTimer, StopTimer, TimerCell};
pub(crate) use upload::Upload;
pub(crate) use work::Work;
