//! One rank's call that moves data: the bytes that it touches, and the calls that it matches.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use super::arithmetic::{Element, Reduction};
use crate::state::Handle;
use crate::violation::{require, violation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AllReduce(Reduction),
    Reduce { reduction: Reduction, root: i32 },
    AllGather,
    ReduceScatter(Reduction),
    Broadcast { root: i32 },
    Send { peer: i32 },
    Recv { peer: i32 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) communicator: Handle,
    pub(crate) stream: Handle,
    pub(crate) kind: Kind,
    pub(super) element: Element,
    pub(super) count: usize,
    pub(super) send: u64,
    pub(super) receive: u64,
}

/// A rank, and the number of ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

/// The calls on one channel match in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Channel {
    Collectives,
    Pair { from: usize, to: usize },
}

/// Where an operation meets its matching ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) channel: Channel,
    /// How many meetings come before this one on the channel.
    pub(crate) number: u64,
    /// The rank in a collective, 0 for a send, and 1 for a receive.
    pub(crate) seat: usize,
    pub(crate) seats: usize,
}

/// How many calls one rank has made, by channel and seat.
#[derive(Debug, Default)]
pub(crate) struct Sequence(BTreeMap<(Channel, usize), u64>);

impl Sequence {
    pub(crate) fn next(&mut self, kind: Kind, Member { rank, size }: Member) -> Place {
        let pair = |from, to| Channel::Pair { from, to };
        let (channel, seat, seats) = match kind {
            Kind::Send { peer } => (pair(rank, peer as usize), 0, 2),
            Kind::Recv { peer } => (pair(peer as usize, rank), 1, 2),
            _ => (Channel::Collectives, rank, size),
        };
        let made = self.0.entry((channel, seat)).or_default();
        *made += 1;
        Place {
            channel,
            number: *made - 1,
            seat,
            seats,
        }
    }
}

impl Operation {
    /// The bytes of `count` elements.
    pub(crate) fn len(&self) -> usize {
        self.count.saturating_mul(self.element.size())
    }

    /// The addresses that `member` reads.
    pub(super) fn input(&self, member: Member) -> Range<u64> {
        let blocks = match self.kind {
            Kind::ReduceScatter(_) => member.size,
            Kind::Broadcast { root } => usize::from(root as usize == member.rank),
            Kind::Recv { .. } => 0,
            _ => 1,
        };
        self.span(self.send, blocks)
    }

    /// The addresses that `member` writes.
    pub(super) fn output(&self, member: Member) -> Range<u64> {
        let blocks = match self.kind {
            Kind::AllGather => member.size,
            Kind::Reduce { root, .. } => usize::from(root as usize == member.rank),
            Kind::Send { .. } => 0,
            _ => 1,
        };
        self.span(self.receive, blocks)
    }

    fn span(&self, start: u64, blocks: usize) -> Range<u64> {
        let end = start.checked_add(self.len().saturating_mul(blocks) as u64);
        start..end.unwrap_or_else(|| violation!("{self} is out of bounds of any memory"))
    }

    /// Requires all that depends on this call's arguments alone.
    pub(super) fn check(&self, member: Member) {
        let named = match self.kind {
            Kind::Reduce { root, .. } | Kind::Broadcast { root } => Some(("root", root)),
            Kind::Send { peer } | Kind::Recv { peer } => Some(("peer", peer)),
            _ => None,
        };
        if let Some((role, rank)) = named {
            require!(
                usize::try_from(rank).is_ok_and(|rank| rank < member.size),
                "the {role} {rank} is not one of {} ranks",
                member.size
            );
        }
        let (input, output) = (self.input(member), self.output(member));
        for span in [&input, &output] {
            require!(
                span.is_empty() || span.start.is_multiple_of(self.element.size() as u64),
                "the buffer at {:#x} is misaligned for {self}",
                span.start
            );
        }
        let own_block = self.len().saturating_mul(member.rank) as u64;
        let is_in_place = match self.kind {
            Kind::AllGather => self.send.checked_sub(self.receive) == Some(own_block),
            Kind::ReduceScatter(_) => self.receive.checked_sub(self.send) == Some(own_block),
            _ => self.send == self.receive,
        };
        require!(
            is_in_place || !overlap(&input, &output),
            "the buffers of {self} overlap, but not in its in-place form"
        );
    }

    /// Whether `other`, which has a seat in the same meeting, asks for the same thing.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let is_pair = matches!(self.kind, Kind::Send { .. } | Kind::Recv { .. });
        (is_pair || self.kind == other.kind)
            && (self.element, self.count) == (other.element, other.count)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} {:?}", self.kind, self.count, self.element)
    }
}

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
