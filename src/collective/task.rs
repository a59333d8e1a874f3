//! One rank's call, with its memory.

use std::sync::Arc;

use smallvec::SmallVec;

use super::signature::{Direction, Signature};
use crate::runtime::{DeviceCore, Place, Storage};
use crate::types::region::Region;

/// Some bytes of an allocation, which this keeps alive.
#[derive(Clone)]
pub(crate) struct Span {
    pub(super) storage: Arc<Storage>,
    pub(super) region: Region,
}

impl Span {
    pub(crate) fn of(place: Place<'_>) -> Self {
        Self {
            storage: place.storage.clone(),
            region: place.region,
        }
    }

    pub(super) fn place(&self) -> Place<'_> {
        Place::new(&self.storage, self.region)
    }

    pub(super) fn device(&self) -> &Arc<DeviceCore> {
        &self.storage.device
    }

    /// The `len` bytes from `start` on, or as many of them as there are.
    pub(super) fn part(&self, start: usize, len: usize) -> Self {
        Self {
            storage: self.storage.clone(),
            region: self.region.part(start, len),
        }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage) && self.region == other.region
    }
}

/// The API has checked that the spans are of the rank's device and of the lengths that the signature
/// implies, and that they overlap only as a call in place does.
pub(crate) struct Task {
    pub(crate) signature: Signature,
    /// What a collective reads on this rank, or what is sent, in the order of the sends.
    pub(crate) inputs: SmallVec<[Span; 1]>,
    /// What a collective writes on this rank, or what is received, in the order of the receives.
    pub(crate) outputs: SmallVec<[Span; 1]>,
}

impl Task {
    /// A call that touches no buffer.
    pub(crate) fn bare(signature: Signature) -> Self {
        let (inputs, outputs) = Default::default();
        Self {
            signature,
            inputs,
            outputs,
        }
    }

    /// Its sends, each with the rank that it goes to.
    pub(super) fn sends(&self) -> impl Iterator<Item = (usize, &Span)> {
        self.peers(Direction::Send).zip(&self.inputs)
    }

    /// Its receives, each with the rank that it comes from.
    pub(super) fn receives(&self) -> impl Iterator<Item = (usize, &Span)> {
        self.peers(Direction::Receive).zip(&self.outputs)
    }

    fn peers(&self, direction: Direction) -> impl Iterator<Item = usize> {
        let transfers = match &self.signature {
            Signature::Transfers(transfers) => &transfers[..],
            Signature::Collective(..) => &[],
        };
        let chosen = transfers.iter().filter(move |it| it.direction == direction);
        chosen.map(|it| it.peer)
    }

    /// The size of its input or of its output, whichever is larger.
    pub(super) fn bytes(&self) -> usize {
        let total = |spans: &[Span]| spans.iter().map(|span| span.region.len).sum::<usize>();
        total(&self.inputs).max(total(&self.outputs))
    }
}
