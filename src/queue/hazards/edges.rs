//! Sets of edges, and keeping them small.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::queue::progress::{Edge, Progress};

/// A set with edges to more streams than this is joined. It is a device's default number of lanes:
/// more streams than that cannot all be on the device, where an edge would be cheaper than a join.
pub(super) const FEW: usize = 8;

pub(in crate::queue) type Edges = SmallVec<[Edge; 1]>;

/// The operation that is being admitted: number `count - 1` of `stream`.
pub(in crate::queue) struct Newcomer<'a> {
    pub(in crate::queue) stream: &'a Arc<Progress>,
    pub(in crate::queue) count: u64,
    /// What it must wait for.
    pub(in crate::queue) edges: &'a mut Edges,
    /// Gives one edge that stands for many: it retires when they all have, and fails if one does.
    pub(in crate::queue) join: &'a mut dyn FnMut(Edges) -> Edge,
}

impl Newcomer<'_> {
    /// An edge to it, which passes its failure on if `inherited`.
    pub(super) fn edge(&self, inherited: bool) -> Edge {
        Edge {
            stream: self.stream.clone(),
            count: self.count,
            inherits: if inherited { self.count } else { 0 },
        }
    }

    /// Makes it wait for `edge`, and fail with that if it `reads` what that has written.
    pub(super) fn wait_for(&mut self, edge: &Edge, reads: bool) {
        // A stream's own order covers its earlier operations, and their failures.
        if edge.is_on(self.stream) || edge.is_spent() {
            return;
        }
        if reads {
            add(self.edges, edge);
        } else if !edge.is_retired() {
            add(self.edges, &edge.order_only());
        }
    }

    /// Makes `edges` few, so that any number of operations can copy them, with the same meaning.
    pub(super) fn condense(&mut self, edges: &mut Edges) {
        if edges.len() > FEW {
            tidy(edges);
        }
        if edges.len() > FEW {
            // An edge on its own stream may be to the newcomer itself, which will wait for the join.
            let (own, others) = edges.drain(..).partition(|edge| edge.is_on(self.stream));
            *edges = own;
            edges.push((self.join)(others));
        }
    }
}

/// Adds `edge`, merging it with one of the last few if that is to the same stream.
pub(super) fn add(edges: &mut Edges, edge: &Edge) {
    let mut recent = edges.iter_mut().rev().take(FEW);
    match recent.find(|other| other.is_on(&edge.stream)) {
        Some(other) => absorb(other, edge),
        None => edges.push(edge.clone()),
    }
}

/// Drops what is spent, and keeps one edge for each stream.
pub(super) fn tidy(edges: &mut Edges) {
    edges.retain(|edge| !edge.is_spent());
    edges.sort_by_key(|edge| edge.stream.serial);
    edges.dedup_by(|edge, kept| {
        let is_same = kept.is_on(&edge.stream);
        if is_same {
            absorb(kept, edge);
        }
        is_same
    });
}

fn absorb(edge: &mut Edge, other: &Edge) {
    edge.count = edge.count.max(other.count);
    edge.inherits = edge.inherits.max(other.inherits);
}
