//! Who last wrote, and who has since read, each byte of one allocation.
//!
//! A binary tree over the bytes. An access is noted on the largest nodes that it covers, so it costs
//! steps in proportion to the depth, however many slices and streams are at work beneath it:
//! - a write turns those nodes into leaves, and pays once for what it clears away;
//! - a read takes their summaries of the writers below, which are kept until the next write there.
//!
//! A reader stays on its node when a part of that is written. A later writer of the part then waits
//! for it twice, directly and through the earlier writer, which does no harm.
//!
//! A strided write turns the leaves that it spans into [`Columns`], so its cost does not depend on its
//! number of rows. Only where they are columns of another pitch does it go down to each row. A strided
//! read waits for just the writers of its own columns, but is noted as a reader of whole nodes.
//!
//! Poison needs no state of its own: a writer that failed stays in the tree until it is overwritten,
//! and a reader's dependency on it inherits the failure.

mod columns;
mod dependencies;
#[cfg(all(test, not(loom)))]
mod tests;

use std::ops::{DerefMut, Range};

use columns::Columns;
pub(super) use dependencies::Newcomer;
use dependencies::{FEW, add, tidy};

use super::timeline::{Dependencies, Dependency};
use crate::types::region::Access;
use crate::types::rows::Stride;

/// Spent entries are swept out when a collection has doubled, and never below this size.
const SWEEP_FLOOR: usize = 2 * FEW;

/// One access of an operation.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    /// Which of the operation's allocations it is to.
    pub(crate) map: usize,
    pub(crate) range: Range<usize>,
    /// Which bytes of the range it is to, if not all.
    pub(crate) stride: Option<Stride>,
    pub(crate) access: Access,
    /// The number of the argument that it is for, or 0.
    pub(crate) argument: u16,
    /// The claims of one phase are made at once, after those listed before them.
    pub(crate) phase: u32,
}

#[derive(Debug, Default)]
pub(crate) struct HazardMap {
    /// Covers the bytes below `end`. The rest are free of hazards.
    root: Node,
    end: usize,
    /// The forks and readers that the last sweep left, plus the forks and lists of readers since.
    size: usize,
    sweep_at: usize,
}

#[derive(Debug, Default)]
struct Node {
    /// Those who read all of its bytes.
    readers: Dependencies,
    /// The length at which `readers` is next tidied.
    tidy_at: usize,
    below: Below,
}

#[derive(Debug)]
enum Below {
    /// All of its bytes have this last writer.
    Leaf(Option<Dependency>),
    Columns(Box<Columns>),
    Fork(Box<Fork>),
}

impl Default for Below {
    fn default() -> Self {
        Self::Leaf(None)
    }
}

#[derive(Debug)]
struct Fork {
    /// Where the second half starts.
    at: usize,
    halves: [Node; 2],
    /// A few dependencies that stand for the writers of both halves, once a read has asked.
    writers: Option<Dependencies>,
}

/// One access on its way down the tree.
struct Visit<'a, 'b> {
    range: Range<usize>,
    stride: Option<Stride>,
    access: Access,
    by: &'a mut Newcomer<'b>,
    /// How many forks and lists of readers it has added.
    added: usize,
}

impl HazardMap {
    /// Records all the `claims` of one operation in its allocations' `maps`.
    pub(super) fn record(
        maps: &mut [impl DerefMut<Target = Self>],
        claims: &[Claim],
        by: &mut Newcomer<'_>,
    ) {
        for phase in claims.chunk_by(|a, b| a.phase == b.phase) {
            // Overwrites go last, or one would hide poison from a read by the same operation.
            for overwrites in [false, true] {
                for claim in phase {
                    if claim.access.ignores_contents() == overwrites {
                        by.argument = claim.argument;
                        let bytes = (claim.range.clone(), claim.stride);
                        maps[claim.map].access(bytes, claim.access, by);
                    }
                }
            }
        }
    }

    /// Records an access to `range`, and adds what it must wait for to the newcomer's dependencies.
    fn access(
        &mut self,
        (range, stride): (Range<usize>, Option<Stride>),
        access: Access,
        by: &mut Newcomer<'_>,
    ) {
        if range.is_empty() {
            return;
        }
        if range.end > self.end {
            self.widen(range.end);
        }
        let mut visit = Visit {
            range,
            stride,
            access,
            by,
            added: 0,
        };
        visit.enter(&mut self.root, 0..self.end, true);
        self.size += visit.added;
        if self.size > self.sweep_at.max(SWEEP_FLOOR) {
            self.size = self.root.sweep();
            self.sweep_at = 2 * self.size;
        }
    }

    /// Puts a new root above the tree. Doubling keeps such levels few.
    fn widen(&mut self, end: usize) {
        if self.end > 0 {
            let halves = [std::mem::take(&mut self.root), Node::default()];
            self.root.below = Below::fork(self.end, halves);
        }
        self.end = end.max(self.end.saturating_mul(2));
    }
}

impl Below {
    fn fork(at: usize, halves: [Node; 2]) -> Self {
        Self::Fork(Box::new(Fork {
            at,
            halves,
            writers: None,
        }))
    }
}

impl Visit<'_, '_> {
    /// Goes to the bytes of `node` that the access is to.
    ///
    /// A leaf is cut where the range ends, which takes the fewest nodes, if the fork above is `even`.
    /// Else it is cut in the middle, so that the depth is at most twice the bits of the size.
    fn enter(&mut self, node: &mut Node, bytes: Range<usize>, even: bool) {
        let Range { start, end } = self.range;
        let is_spanned = start <= bytes.start && bytes.end <= end;
        let middle = bytes.start.midpoint(bytes.end);
        let mut at = match even {
            true if start > bytes.start => start,
            true => end,
            false => middle,
        };
        match self.stride.filter(|_| is_spanned) {
            None if is_spanned => return self.whole(node),
            None => {}
            Some(stride) => match self.enter_rows(node, &bytes, stride) {
                Some(edge) => at = edge,
                None => return,
            },
        }
        if !matches!(node.below, Below::Fork(_)) {
            node.cut(&bytes, at);
            self.added += 1;
        }
        if self.access != Access::Read {
            self.wait_for_readers(node);
        }
        let Below::Fork(fork) = &mut node.below else {
            unreachable!("it has just been cut")
        };
        if self.access != Access::Read {
            fork.writers = None;
        }
        let (at, [first, second]) = (fork.at, &mut fork.halves);
        if start < at {
            self.enter(first, bytes.start..at, at == middle);
        }
        if at < end {
            self.enter(second, at..bytes.end, at == middle);
        }
    }

    /// Goes to a node that lies between the first byte of a strided access and its last. If that does not
    /// do, it gives the edge of a row, near the middle of `bytes`, at which to go on below.
    fn enter_rows(
        &mut self,
        node: &mut Node,
        bytes: &Range<usize>,
        stride: Stride,
    ) -> Option<usize> {
        let (start, Stride { width, pitch }) = (self.range.start, stride);
        let edges_near = |byte: usize| {
            let row = byte - (byte - start) % pitch;
            [row, row + width, row + pitch].into_iter()
        };
        let mut edges = edges_near(bytes.start.midpoint(bytes.end)).chain(edges_near(bytes.start));
        let Some(edge) = edges.find(|&edge| bytes.start < edge && edge < bytes.end) else {
            // The node is within one row, or between two.
            if (bytes.start - start) % pitch < width {
                self.whole(node);
            }
            return None;
        };
        match &mut node.below {
            Below::Fork(_) => return Some(edge),
            Below::Columns(same) if same.pitch == pitch => {}
            Below::Columns(other) => match other.sweep() {
                0 => **other = Columns::new(pitch, bytes, None),
                _ => return Some(edge),
            },
            Below::Leaf(_) if self.access == Access::Read => {
                self.whole(node);
                return None;
            }
            Below::Leaf(writer) => {
                node.below = Below::Columns(Box::new(Columns::new(pitch, bytes, writer.take())));
                self.added += 1;
            }
        }
        let Below::Columns(columns) = &mut node.below else {
            unreachable!("every other node has been dealt with")
        };
        for run in columns.touched(&(start..start + width), bytes) {
            for writer in columns.writers_of(run.clone()) {
                self.by.wait_for(writer, !self.access.ignores_contents());
            }
            if self.access != Access::Read {
                columns.write(run, self.by.dependency(true));
            }
        }
        match self.access {
            Access::Read => self.note_reader(node),
            _ => self.wait_for_readers(node),
        }
        None
    }

    fn whole(&mut self, node: &mut Node) {
        if self.access != Access::Read {
            return self.write(node);
        }
        for writer in node.writers(self.by) {
            self.by.wait_for(writer, true);
        }
        self.note_reader(node);
    }

    /// Waits for the readers of `node`, who stay on it because only a part of it is written.
    fn wait_for_readers(&mut self, node: &mut Node) {
        self.by.condense(&mut node.readers);
        for reader in &node.readers {
            self.by.wait_for(reader, false);
        }
    }

    fn note_reader(&mut self, node: &mut Node) {
        match node.readers.last_mut() {
            Some(last) if last.is_on(self.by.timeline) => last.count = self.by.count,
            _ => {
                if node.readers.len() > node.tidy_at.max(SWEEP_FLOOR) {
                    node.tidy_readers();
                }
                self.added += usize::from(node.readers.is_empty());
                node.readers.push(self.by.dependency(false));
            }
        }
    }

    /// A writer stands for all that it waits for, so it replaces them all.
    fn write(&mut self, node: &mut Node) {
        self.wait_for_all(node);
        node.readers.clear();
        let inherited = self.access != Access::Exclusive;
        match &mut node.below {
            // The commonest case spares the count of references two atomic steps.
            Below::Leaf(Some(last)) if last.is_on(self.by.timeline) => {
                last.count = self.by.count;
                last.inherits = if inherited { last.count } else { 0 };
                last.flow = Some(self.by.flow());
            }
            below => *below = Below::Leaf(Some(self.by.dependency(inherited))),
        }
    }

    fn wait_for_all(&mut self, node: &Node) {
        let reads = self.access == Access::ReadWrite;
        match &node.below {
            Below::Leaf(None) => {}
            Below::Leaf(Some(writer)) => self.by.wait_for(writer, reads),
            Below::Columns(columns) => {
                let writers = columns.writers_of(0..columns.pitch);
                writers.for_each(|writer| self.by.wait_for(writer, reads));
            }
            Below::Fork(fork) => fork.halves.iter().for_each(|half| self.wait_for_all(half)),
        }
        for reader in &node.readers {
            self.by.wait_for(reader, false);
        }
    }
}

impl Node {
    fn with(below: Below) -> Self {
        Self {
            below,
            ..Self::default()
        }
    }

    /// Divides a leaf that has `bytes` in two.
    fn cut(&mut self, bytes: &Range<usize>, at: usize) {
        let halves = match std::mem::take(&mut self.below) {
            Below::Leaf(writer) => {
                let writer = writer.filter(|writer| !writer.is_spent());
                [Below::Leaf(writer.clone()), Below::Leaf(writer)]
            }
            Below::Columns(columns) => [bytes.start..at, at..bytes.end]
                .map(|half| Below::Columns(Box::new(columns.part(&half)))),
            Below::Fork(_) => unreachable!("only a leaf is cut"),
        };
        self.below = Below::fork(at, halves.map(Self::with));
    }

    /// A few dependencies that stand for the last writers of its bytes.
    fn writers(&mut self, by: &mut Newcomer<'_>) -> &[Dependency] {
        match &mut self.below {
            Below::Leaf(writer) => {
                // Otherwise each read of a constant would look at the timeline that wrote it.
                writer.take_if(|writer| !writer.is_on(by.timeline) && writer.is_spent());
                writer.as_slice()
            }
            Below::Columns(columns) => columns.summary(by),
            Below::Fork(fork) => fork.writers.get_or_insert_with(|| {
                let mut writers = Dependencies::new();
                for half in &mut fork.halves {
                    let live = half
                        .writers(by)
                        .iter()
                        .filter(|dependency| !dependency.is_spent());
                    live.for_each(|dependency| add(&mut writers, dependency.clone()));
                }
                by.condense(&mut writers);
                writers
            }),
        }
    }

    fn tidy_readers(&mut self) {
        tidy(&mut self.readers);
        self.tidy_at = 2 * self.readers.len();
    }

    /// Drops what is spent. Gives the number of forks and of readers that are left.
    fn sweep(&mut self) -> usize {
        self.readers.retain(|reader| !reader.is_spent());
        let below = match &mut self.below {
            Below::Leaf(writer) => {
                writer.take_if(|writer| writer.is_spent());
                0
            }
            Below::Columns(columns) => {
                let left = columns.sweep();
                if left == 0 {
                    self.below = Below::Leaf(None);
                }
                left
            }
            Below::Fork(fork) => {
                let left: usize = fork.halves.iter_mut().map(Node::sweep).sum();
                let is_blank = |half: &Node| matches!(half.below, Below::Leaf(None));
                if left == 0 && fork.halves.iter().all(is_blank) {
                    self.below = Below::Leaf(None);
                    0
                } else {
                    left + 1
                }
            }
        };
        below + self.readers.len()
    }
}
