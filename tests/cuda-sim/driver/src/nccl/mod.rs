//! A strict stand-in for NCCL, written from `nccl.h`. All ranks are in this process.
//!
//! - `api` has the exported symbols, and `call` is what each of them goes through.
//! - `communicator` creates, polls and aborts a rank, whose `config` must not be blocking.
//! - An `operation` is one call that moves data. A `group` collects them, and `launch` puts them in
//!   a stream as one entry.
//! - The matching operations of the ranks come together in a `meeting`, which uses `arithmetic`.

mod api;
mod arithmetic;
mod call;
mod communicator;
mod config;
pub(crate) mod group;
mod launch;
mod meeting;
pub(crate) mod operation;

use std::collections::BTreeMap;
use std::ffi::CStr;

use crate::state::{Handle, stale};
pub(crate) use communicator::UniqueId;
use communicator::{Clique, Communicator};
pub(crate) use meeting::Task;
use meeting::{Key, Meeting};

#[derive(Debug, Default)]
pub(crate) struct Nccl {
    /// One for each id that has been given out. None is removed, so a used id is recognised.
    cliques: Vec<Clique>,
    communicators: BTreeMap<Handle, Communicator>,
    meetings: BTreeMap<Key, Meeting>,
    /// What `ncclGetLastError` gives, for any communicator.
    last_error: &'static CStr,
    pub(crate) aborts_hang: bool,
}

impl Nccl {
    pub(crate) fn live_communicators(&self) -> usize {
        self.communicators.len()
    }

    fn communicator(&mut self, handle: Handle) -> &mut Communicator {
        self.communicators
            .get_mut(&handle)
            .unwrap_or_else(|| stale("communicator", handle))
    }
}
