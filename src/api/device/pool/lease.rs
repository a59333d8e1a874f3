//! What one item of a pool runs on.

use std::fmt;
use std::sync::Arc;

use super::roster::{Booking, Member};
use crate::api::device::Device;
use crate::api::module::Module;
use crate::api::stream::Stream;
use crate::runtime::DeviceCore;

/// The device, module, state and stream that one item of a [`DevicePool`](crate::DevicePool) runs on.
pub struct PoolLease<S = ()> {
    index: usize,
    member: Arc<Member<S>>,
    stream: Stream,
    /// Counts the item for a lease from `DevicePool::lease`. `run` and `map` count theirs in their
    /// futures.
    item: Option<Arc<Item>>,
}

impl<S> PoolLease<S> {
    pub(super) fn new(index: usize, member: Arc<Member<S>>, booking: Booking) -> (Item, Self) {
        let stream = member.device.stream();
        let lease = Self {
            index,
            member,
            stream: stream.clone(),
            item: None,
        };
        (Item { stream, booking }, lease)
    }

    pub(super) fn holding(self, item: Item) -> Self {
        let item = Some(Arc::new(item));
        Self { item, ..self }
    }

    /// The device's place in [`DevicePool::devices`](crate::DevicePool::devices).
    pub fn index(&self) -> usize {
        self.index
    }

    /// The device that was chosen.
    pub fn device(&self) -> &Device {
        &self.member.device
    }

    /// The pool's module on that device.
    pub fn module(&self) -> &Module {
        &self.member.module
    }

    /// What the pool has [prepared](crate::DevicePool::with_state) for that device.
    pub fn state(&self) -> &S {
        &self.member.state
    }

    /// Returns a stream of the chosen device for this item alone, so that one item's failure does
    /// not reach another.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

/// Counts an item as in flight until it is dropped, and then until its stream's work has ended.
pub(super) struct Item {
    stream: Stream,
    booking: Booking,
}

impl Item {
    pub(super) fn device(&self) -> &DeviceCore {
        self.stream.0.device()
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        self.stream.keep(self.booking.clone());
    }
}

impl<S> Clone for PoolLease<S> {
    fn clone(&self) -> Self {
        Self {
            index: self.index,
            member: self.member.clone(),
            stream: self.stream.clone(),
            item: self.item.clone(),
        }
    }
}

impl<S> fmt::Debug for PoolLease<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("PoolLease").field("index", &self.index))
            .field("stream", &self.stream)
            .finish_non_exhaustive()
    }
}
