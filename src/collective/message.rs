//! What the ranks tell each other.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::signature::Signature;
use crate::types::error::{Error, ErrorKind};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// The sender wants to go on with the ranks of this view.
    Propose(View),
    /// For the group of the view that has this [id](View::id).
    Group(u64, Note),
}

/// Which ranks of a job make up a communicator. A rank's view only ever grows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct View {
    /// Tells apart two communicators of the same ranks.
    pub(super) generation: u64,
    /// By their numbers in the job's first communicator.
    pub(super) excluded: BTreeSet<usize>,
}

impl View {
    /// It grows with the view, so no two views that one rank has proposed share it.
    pub(super) fn id(&self) -> u64 {
        self.generation.saturating_add(self.excluded.len() as u64)
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.generation >= other.generation && self.excluded.is_superset(&other.excluded)
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.generation = self.generation.max(other.generation);
        self.excluded.extend(&other.excluded);
    }
}

/// A message between the ranks of one communicator, which it calls by their numbers there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Note {
    /// The sender has made this call, as far as it concerns the receiver.
    Call(Signature),
    /// The sender has finished every call that it has announced. If its process ends now, that is no
    /// failure.
    Done,
    /// The sender will make no further call.
    Leave,
    /// Asks for a `Status` with the same number.
    Probe(u64),
    Status(u64, Status),
    /// The sender knows of this failure. It had finished so many
    /// [dealings](Signature::dealings_with) with the receiver before.
    Failed(Failure, u64),
    /// A key and its value, with which the engines connect.
    Publish(String, Vec<u8>),
}

/// What keeps a rank's oldest unfinished call from ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Status {
    /// It has no such call.
    Idle,
    /// Its stream has not come to the call.
    Held,
    /// This rank has not made the matching call.
    WaitsFor(usize),
    InEngine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Fault {
    RankFailed,
    TimedOut,
    Mismatch,
}

/// Why a communicator has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) fault: Fault,
    pub(super) culprit: Option<usize>,
    pub(super) text: String,
}

impl Failure {
    /// Keeps a message within the size that a link accepts.
    const MAX_TEXT: usize = 4096;

    pub(super) fn new(fault: Fault, culprit: Option<usize>, mut text: String) -> Self {
        text.truncate(text.floor_char_boundary(Self::MAX_TEXT));
        Self {
            fault,
            culprit,
            text,
        }
    }

    /// A failure of `rank`, which has done `what`.
    pub(super) fn of_rank(rank: usize, what: impl std::fmt::Display) -> Self {
        Self::new(Fault::RankFailed, Some(rank), format!("rank {rank} {what}"))
    }

    pub(super) fn error(&self) -> Error {
        let kind = match self.fault {
            Fault::RankFailed => ErrorKind::RankFailed,
            Fault::TimedOut => ErrorKind::TimedOut,
            Fault::Mismatch => ErrorKind::Mismatch,
        };
        Error::new(kind, &self.text).blaming(self.culprit)
    }
}
