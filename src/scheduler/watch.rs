//! Waiting for other streams, on this device or another, and joins.
//!
//! A stream that cannot go on leaves its address with the stream that it waits for. If that is on
//! another device, the address travels there as an [`Action`], and the answer comes back as one. So
//! no thread ever holds the locks of two schedulers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::operation::{Payloads, Schedulable};
use super::protocol::{Action, Actions, Offer};
use super::state::{Join, Scheduler, shrink_after_burst};
use super::stream::{Watcher, Watchers};
use super::timeline::{Address, Dependencies, Dependency, Flow, Node, Owner, Standing, StreamKey};

type Choice = fn(&Watcher) -> bool;

pub(super) const ALL: Choice = |_| true;

/// Those who are alerted spin, so they must be few.
const MAX_ALERTED: usize = 4;

/// An alert looks this many fences ahead.
const MAX_FORESEEN: usize = 4;

impl<P: Payloads> Scheduler<P> {
    /// Notes that someone waits for `dependency`, so that its operations get a fence.
    pub(crate) fn want(&mut self, dependency: &Dependency) {
        let Address { home, node, .. } = dependency.timeline.address;
        match node {
            Node::Stream(_) if dependency.is_retired() => {}
            Node::Stream(key) if home == self.home.id => self.streams[key].want(dependency.count),
            Node::Stream(_) => self.actions.push(Action::Want(dependency.clone())),
            // A join has wanted all that it stands for.
            Node::Join(_) => {}
        }
    }

    /// Has the stream or join at `address`, of the scheduler `owner`, notified when `dependency`
    /// retires or fails. The dependency is on this device, and may have done either since the other
    /// scheduler looked. If the watcher `wants_fence` and there is one to wait for, offers that instead.
    pub(crate) fn watch(
        &mut self,
        dependency: &Dependency,
        (owner, address): (Arc<Owner>, Address),
        wants_fence: bool,
    ) -> Option<Offer<P::Fence>> {
        match dependency.standing() {
            Standing::Open => match wants_fence.then(|| self.make_offer(dependency)).flatten() {
                Some(offer) => return Some(offer),
                None => {
                    let owner = Some(owner);
                    self.add_watcher(dependency, address, Watcher { owner, wants_fence });
                }
            },
            Standing::Retired | Standing::Failed(_) => {
                self.actions.push(Action::Notify(owner, address))
            }
        }
        None
    }

    /// An offer for another device to meet `dependency` with, which is open and on this one.
    fn make_offer(&self, dependency: &Dependency) -> Option<Offer<P::Fence>> {
        let (fence, is_proven) = self.fence_for(dependency)?;
        let producer = &self.streams[dependency.timeline.key()];
        let covered = (dependency.count - producer.timeline.retired()) as usize;
        let ops = producer
            .in_flight
            .iter()
            .take(if is_proven { 0 } else { covered });
        let mut behind = Dependencies::new();
        for awaited in ops.rev().flat_map(|op| &op.header().dependencies) {
            if !behind.iter().any(|it| it.covers(awaited)) && !awaited.is_retired() {
                behind.push(awaited.order_only());
            }
        }
        let (met, fence) = (dependency.clone(), fence.clone());
        Some(Offer { met, fence, behind })
    }

    /// The fence of this device that a native queue may wait for, to meet an open `dependency`, and
    /// whether reaching it [proves](super::proof) the work before it.
    pub(super) fn fence_for(&self, dependency: &Dependency) -> Option<(&P::Fence, bool)> {
        let address = dependency.timeline.address;
        let producer = match address.node {
            Node::Stream(key) if address.home == self.home.id => &self.streams[key],
            Node::Stream(_) | Node::Join(_) => return None,
        };
        let mut checkpoints = producer.checkpoints.iter();
        let covering = checkpoints.find(|each| each.count >= dependency.count)?;
        let is_sure = producer.options.class.is_self_contained();
        let fence = covering.fence.as_ref().filter(|_| is_sure)?;
        Some((fence, !producer.has_unproven()))
    }

    /// Has the stream or join at `address`, of this scheduler, look again at what it waits for.
    pub(crate) fn notify(&mut self, address: Address) {
        self.notify_all(vec![address]);
    }

    /// Stalls the stream or join at `address` until `dependency`, which is open, retires or fails,
    /// or has a fence if the stream `wants_fence`.
    pub(super) fn stall(&mut self, address: Address, dependency: &Dependency, wants_fence: bool) {
        if dependency.timeline.address.home == self.home.id {
            let owner = None;
            self.add_watcher(dependency, address, Watcher { owner, wants_fence });
        } else {
            let wants_fence = wants_fence && self.profile.waits_for_peers;
            self.actions
                .push(Action::Watch(dependency.clone(), address, wants_fence));
        }
    }

    fn add_watcher(&mut self, dependency: &Dependency, address: Address, watcher: Watcher) {
        let watchers = match dependency.timeline.address.node {
            Node::Join(index) => &mut self.joins[index].watchers,
            Node::Stream(key) => {
                let producer = &mut self.streams[key];
                // A watch from another device may overtake the want that was sent before it.
                producer.want(dependency.count);
                producer.unpark(&mut self.actions);
                &mut producer.watchers
            }
        };
        watchers.insert((dependency.count, address), watcher);
    }

    /// Notifies those who wait for `count` operations of the stream or fewer, and are `chosen`.
    pub(super) fn notify_watchers(&mut self, key: StreamKey, count: u64, chosen: Choice) {
        let watchers = &mut self.streams[key].watchers;
        if !watchers.is_empty() {
            let mut local = Vec::new();
            release(watchers, (count, chosen), &mut local, &mut self.actions);
            self.notify_all(local);
        }
    }

    /// Wakes those who wait for the first `count` operations of the stream, which are about to end,
    /// so that they are awake by then. The same goes for work behind them that `is_brief`.
    pub(crate) fn alert(
        &mut self,
        key: StreamKey,
        count: u64,
        is_brief: impl Fn(&P::Fence) -> bool,
    ) {
        let stream = &self.streams[key];
        let near = stream.checkpoints.iter().take(MAX_FORESEEN);
        let near =
            near.take_while(|it| it.count <= count || it.fence.as_ref().is_some_and(&is_brief));
        let count = near.clone().last().map_or(count, |last| last.count);
        let lasts = near.filter_map(|each| stream.last_under(each)?.reply());
        let observers = stream.observers.range(..=count).flat_map(|(_, all)| all);
        let replies = lasts.chain(observers.map(|(_, reply)| reply));
        let wakers = replies
            .filter(|it| P::is_awaited(it))
            .take(MAX_ALERTED)
            .filter_map(P::alert);
        self.actions.extend(wakers.map(Action::Wake));
        if stream.watchers.len() <= MAX_ALERTED {
            stream.timeline.imminent.store(count, Relaxed);
            self.notify_watchers(key, count, ALL);
        }
    }

    /// Notifies each of `addresses`, and all who wait for the joins that this retires or fails.
    pub(super) fn notify_all(&mut self, mut addresses: Vec<Address>) {
        let mut next = 0;
        while let Some(&address) = addresses.get(next) {
            next += 1;
            // A watcher may have gone on without this notice, and may have been removed since.
            if let Some(key) = self.find(address) {
                self.streams[key].wake(&mut self.actions);
            } else if let Node::Join(index) = address.node
                && (self.joins.get(index)).is_some_and(|join| join.timeline.address == address)
            {
                self.advance_join(index, &mut addresses);
            }
        }
    }

    /// Makes a [`Join`] of `dependencies`, and gives the dependency on that.
    pub(super) fn join(&mut self, dependencies: Dependencies) -> Dependency {
        dependencies.iter().for_each(|each| self.want(each));
        let inherits = dependencies.iter().any(|each| each.inherits > 0).into();
        let timeline = self.new_timeline(Node::Join(self.joins.vacant_key()), None);
        let index = self.joins.insert(Join {
            timeline: timeline.clone(),
            dependencies,
            watchers: Watchers::new(),
        });
        self.advance_join(index, &mut Vec::new());
        Dependency {
            timeline,
            count: 1,
            inherits,
            flow: Some(Flow::default()),
        }
    }

    /// Drops the dependencies of a join that are met, and stalls on the first that is not. Adds to
    /// `local` those of this device who must hear that the join has retired or failed.
    fn advance_join(&mut self, index: usize, local: &mut Vec<Address>) {
        let join = &mut self.joins[index];
        while let Some(last) = join.dependencies.last_mut() {
            match last.standing() {
                Standing::Retired => drop(join.dependencies.pop()),
                Standing::Failed(cause) => {
                    last.inherits = 0;
                    join.timeline.fail(0, last.explain(cause, None));
                    release(&mut join.watchers, (1, ALL), local, &mut self.actions);
                }
                Standing::Open => {
                    let (address, open) = (join.timeline.address, last.clone());
                    return self.stall(address, &open, false);
                }
            }
        }
        join.timeline.set_retired(1);
        let mut watchers = self.joins.remove(index).watchers;
        release(&mut watchers, (1, ALL), local, &mut self.actions);
        shrink_after_burst(&mut self.joins, &mut self.peaks[1], &mut self.actions);
    }
}

/// Takes out the `chosen` watchers of `count` operations or fewer. Those of this device go to `local`.
pub(super) fn release(
    watchers: &mut Watchers,
    (count, chosen): (u64, Choice),
    local: &mut Vec<Address>,
    actions: &mut Actions,
) {
    let covered = ..=(count, Address::LAST);
    for ((_, address), watcher) in watchers.extract_if(covered, |_, watcher| chosen(watcher)) {
        match watcher.owner {
            None => local.push(address),
            Some(owner) => actions.push(Action::Notify(owner, address)),
        }
    }
}
