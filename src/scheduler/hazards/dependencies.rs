//! Sets of dependencies, and keeping them small.

use std::sync::Arc;

use crate::scheduler::timeline::{Dependencies, Dependency, Flow, StreamTimeline};
use crate::types::title::Title;

/// A set of dependencies on more streams than this is joined. It is a device's default number of
/// native queues: more streams than that cannot all be on the device, where waiting for each would
/// be cheaper than a join.
pub(super) const FEW: usize = 8;

/// The operation that is being admitted: number `count - 1` of `timeline`.
pub(in crate::scheduler) struct Newcomer<'a> {
    pub(in crate::scheduler) timeline: &'a Arc<StreamTimeline>,
    pub(in crate::scheduler) count: u64,
    pub(in crate::scheduler) title: Title,
    /// The number of the argument whose access is being recorded, or 0.
    pub(in crate::scheduler) argument: u16,
    /// What it must wait for.
    pub(in crate::scheduler) dependencies: &'a mut Dependencies,
    /// Gives one dependency that stands for many: it retires when they all have, and fails if one does.
    pub(in crate::scheduler) join: &'a mut dyn FnMut(Dependencies) -> Dependency,
}

impl Newcomer<'_> {
    /// A dependency on it, which passes its failure on if `inherited`.
    pub(super) fn dependency(&self, inherited: bool) -> Dependency {
        Dependency {
            timeline: self.timeline.clone(),
            count: self.count,
            inherits: if inherited { self.count } else { 0 },
            flow: inherited.then(|| self.flow()),
        }
    }

    /// What a reader of its writes is to know of it.
    pub(super) fn flow(&self) -> Flow {
        Flow {
            writer: self.title,
            argument: 0,
        }
    }

    /// Makes it wait for `dependency`, and fail with that if it `reads` what that has written.
    pub(super) fn wait_for(&mut self, dependency: &Dependency, reads: bool) {
        // A stream's own order covers its earlier operations, and their failures.
        if dependency.is_on(self.timeline) || dependency.is_spent() {
            return;
        }
        if reads {
            let argument = self.argument;
            let flow = dependency.flow.map(|flow| Flow { argument, ..flow });
            add(
                self.dependencies,
                Dependency {
                    flow,
                    ..dependency.clone()
                },
            );
        } else if !dependency.is_retired() {
            add(self.dependencies, dependency.order_only());
        }
    }

    /// Makes `dependencies` few, so that any number of operations can copy them, with the same meaning.
    pub(super) fn condense(&mut self, dependencies: &mut Dependencies) {
        if dependencies.len() > FEW {
            tidy(dependencies);
        }
        if dependencies.len() > FEW {
            // A dependency on its own stream may be on the newcomer itself, which will wait for the join.
            let (own, others) = dependencies
                .drain(..)
                .partition(|dependency| dependency.is_on(self.timeline));
            *dependencies = own;
            dependencies.push((self.join)(others));
        }
    }
}

/// Adds `dependency`, merging it with one of the last few if that is on the same stream.
pub(super) fn add(dependencies: &mut Dependencies, dependency: Dependency) {
    let mut recent = dependencies.iter_mut().rev().take(FEW);
    match recent.find(|other| other.is_on(&dependency.timeline)) {
        Some(other) => absorb(other, &dependency),
        None => dependencies.push(dependency),
    }
}

/// Drops what is spent, and keeps one dependency for each stream.
pub(super) fn tidy(dependencies: &mut Dependencies) {
    dependencies.retain(|dependency| !dependency.is_spent());
    dependencies.sort_by_key(|dependency| dependency.timeline.address);
    dependencies.dedup_by(|dependency, kept| {
        let is_same = kept.is_on(&dependency.timeline);
        if is_same {
            absorb(kept, dependency);
        }
        is_same
    });
}

fn absorb(dependency: &mut Dependency, other: &Dependency) {
    dependency.count = dependency.count.max(other.count);
    // If any of a stream's operations fails, its later ones do.
    if other.inherits > dependency.inherits {
        (dependency.inherits, dependency.flow) = (other.inherits, other.flow);
    }
}
