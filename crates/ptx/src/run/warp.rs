//! The state of a warp: where its lanes are, what they wait for, and when it gives way.

use super::stack::Stack;
use crate::lanes::{Row, WARP};

/// How many ops a warp runs before it gives way. It is some tens of microseconds, which bounds how
/// long a stop takes, and keeps the warps of a block near each other in memory.
const SLICE_OPS: i64 = 4096;

/// How many times a warp may see the same result of a poll before it is taken to spin.
const MAX_REPEATS: u32 = 3;

/// After so many slices a warp is taken to spin whatever it reads. A slice with a poll of any
/// result counts as [`POLLING_SLICES`].
const MAX_SLICES: u32 = 4096;
const POLLING_SLICES: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Ready,
    /// The lanes spin, and go on when no others of the warp are ready.
    Spinning,
    /// They are at a warp operation, which other lanes have not reached.
    Lanes,
    /// They are at a barrier, which other lanes of the warp have not reached.
    Barrier,
    /// The warp has arrived at a barrier, and waits for other warps.
    Warps,
}

/// Lanes that are at the same op.
#[derive(Clone, Copy, Debug)]
pub(super) struct Group {
    pub(super) pc: usize,
    pub(super) mask: u32,
    pub(super) wait: Wait,
}

/// Whether a warp that gives way seems to wait for others, from the weakest sign to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spin {
    #[default]
    No,
    /// It polls shared memory, so it waits for its own block.
    OnBlock,
    /// It has run for so long that it may wait in a way that polls do not show.
    Overdue,
    /// It polls global memory.
    OnGrid,
}

/// Decides when a warp gives way, and whether it spins.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The ops that have run in this slice.
    spent: i64,
    slices: u32,
    has_polled: bool,
    /// Digests of the last polls, the newest first.
    polls: [u64; 8],
    repeats: u32,
    spin: Spin,
}

impl Pace {
    /// Counts a jump back over `ops` ops. Returns true if the slice has ended.
    #[inline(always)]
    pub(super) fn spend(&mut self, ops: usize) -> bool {
        self.spent += ops as i64;
        self.spent >= SLICE_OPS
    }

    pub(super) fn end_slice_soon(&mut self) {
        self.spent = SLICE_OPS;
    }

    /// Notes a read that another thread's write may change. `digest` covers what it saw.
    pub(super) fn poll(&mut self, digest: u64, spin: Spin) {
        self.has_polled = true;
        if !self.polls.contains(&digest) {
            self.polls.rotate_right(1);
            self.polls[0] = digest;
        } else if self.repeats < MAX_REPEATS {
            self.repeats += 1;
        } else {
            (self.spin, self.repeats) = (self.spin.max(spin), 0);
            self.end_slice_soon();
        }
    }

    /// Notes a volatile write. Code that has them often relies on its lanes staying together.
    pub(super) fn signal(&mut self) {
        self.repeats = 0;
    }

    pub(super) fn end_slice(&mut self) -> Spin {
        self.slices += if self.has_polled { POLLING_SLICES } else { 1 };
        if self.slices >= MAX_SLICES {
            (self.spin, self.slices) = (self.spin.max(Spin::Overdue), 0);
        } else if self.spin != Spin::No {
            self.slices -= POLLING_SLICES - 1;
        }
        (self.spent, self.has_polled) = (0, false);
        std::mem::take(&mut self.spin)
    }
}

/// A `cp.async` whose bytes have been read, but not yet written.
#[derive(Debug)]
pub(super) struct PendingCopy {
    pub(super) pc: usize,
    /// The lanes that have not waited for it.
    pub(super) mask: u32,
    pub(super) size: usize,
    /// For each lane: how many groups it had committed, its shared address, and its bytes.
    pub(super) groups: [u32; WARP],
    pub(super) addresses: [u64; WARP],
    pub(super) bytes: [[u8; 16]; WARP],
}

#[derive(Debug, Default)]
pub(super) struct Warp {
    /// Its index in the block.
    pub(super) index: usize,
    /// The lanes that have not exited. Each is in one of `groups`, or is running.
    pub(super) live: u32,
    pub(super) groups: Vec<Group>,
    pub(super) registers: Vec<Row>,
    pub(super) stack: Stack,
    pub(super) pace: Pace,
    pub(super) copies: Vec<PendingCopy>,
    /// How many groups of copies each lane has committed.
    pub(super) committed: [u32; WARP],
}

impl Warp {
    #[inline(always)]
    pub(super) fn park(&mut self, pc: usize, mask: u32, wait: Wait) {
        if mask != 0 {
            self.groups.push(Group { pc, mask, wait });
        }
    }

    /// Takes the ready lanes that are earliest in the code. Also returns where the next ready lanes
    /// are, which these may join.
    #[inline(always)]
    pub(super) fn take_earliest(&mut self) -> Option<(Group, usize)> {
        if let [
            group @ Group {
                wait: Wait::Ready, ..
            },
        ] = self.groups[..]
        {
            self.groups.clear();
            return Some((group, usize::MAX));
        }
        let is_ready = |group: &&Group| group.wait == Wait::Ready;
        let mut earliest = *self.groups.iter().filter(is_ready).min_by_key(|it| it.pc)?;
        let mut next = usize::MAX;
        self.groups.retain(|group| {
            let joins = is_ready(&group) && group.pc == earliest.pc;
            if joins {
                earliest.mask |= group.mask;
            } else if is_ready(&group) {
                next = next.min(group.pc);
            }
            !joins
        });
        Some((earliest, next))
    }

    /// The lanes that wait for `wait`.
    #[inline(always)]
    pub(super) fn lanes(&self, wait: Wait) -> u32 {
        self.waiting(wait).fold(0, |mask, group| mask | group.mask)
    }

    #[inline(always)]
    pub(super) fn waiting(&self, wait: Wait) -> impl Iterator<Item = Group> {
        self.groups
            .iter()
            .copied()
            .filter(move |it| it.wait == wait)
    }

    /// Makes the groups that wait for `from` wait for `to`, `ops` further on.
    #[inline(always)]
    pub(super) fn promote(&mut self, from: Wait, to: Wait, ops: usize) {
        for group in self.groups.iter_mut().filter(|it| it.wait == from) {
            (group.wait, group.pc) = (to, group.pc + ops);
        }
    }
}
