//! The devices that a pool has now, and choosing among them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::device::Device;
use crate::api::module::Module;
use crate::threads::lock;

/// Work never seems stuck sooner than this, since a busy host may take that long to see it end.
const MIN_STUCK: Duration = Duration::from_millis(50);

/// It always does after this long, so that one slow kernel does not blind the pool for good.
const MAX_STUCK: Duration = Duration::from_secs(1);

/// A device, with what the pool keeps for it.
pub(super) struct Member<S> {
    pub(super) device: Device,
    pub(super) module: Module,
    pub(super) state: S,
    /// Each item in flight has a clone.
    booking: Booking,
}

/// Counts one item as in flight on a device, for as long as it lasts.
pub(super) type Booking = Arc<()>;

impl<S> Member<S> {
    pub(super) fn new(device: Device, module: Module, state: S) -> Self {
        Self {
            device,
            module,
            state,
            booking: Booking::default(),
        }
    }
}

pub(super) struct Roster<S> {
    current: Mutex<Current<S>>,
    /// The devices at the start, and after each replacement. A user may have borrowed any of these.
    history: boxcar::Vec<Vec<Device>>,
}

struct Current<S> {
    members: Vec<Arc<Member<S>>>,
    /// Where the next search begins, so that equally loaded devices take turns.
    next: usize,
}

impl<S> Current<S> {
    fn devices(&self) -> Vec<Device> {
        Vec::from_iter(self.members.iter().map(|member| member.device.clone()))
    }
}

impl<S> Roster<S> {
    pub(super) fn new(members: Vec<Member<S>>) -> Self {
        let members = Vec::from_iter(members.into_iter().map(Arc::new));
        let current = Current { members, next: 0 };
        Self {
            history: boxcar::vec![current.devices()],
            current: Mutex::new(current),
        }
    }

    pub(super) fn devices(&self) -> &[Device] {
        &self.history[self.history.count() - 1]
    }

    pub(super) fn replace(&self, index: usize, member: Member<S>) {
        let mut current = lock(&self.current);
        let old = std::mem::replace(&mut current.members[index], Arc::new(member));
        self.history.push(current.devices());
        // The state's destructor is the user's.
        drop(current);
        drop(old);
    }

    /// Chooses a device for one item. A lost one is the last choice, and a stuck one the last but that.
    pub(super) fn book(&self) -> (usize, Arc<Member<S>>, Booking) {
        let is_stuck = stuck(self.devices());
        let mut current = lock(&self.current);
        let Current { members, next } = &mut *current;
        let order = (0..members.len()).map(|step| (*next + step) % members.len());
        let best = order.min_by_key(|&index| {
            let Member {
                device, booking, ..
            } = &*members[index];
            (
                device.is_lost(),
                is_stuck[index],
                Arc::strong_count(booking),
            )
        });
        let index = best.unwrap_or_default();
        *next = index + 1;
        (
            index,
            members[index].clone(),
            members[index].booking.clone(),
        )
    }
}

/// Whether the work of each of `devices` seems stuck.
fn stuck(devices: &[Device]) -> Vec<bool> {
    let runs = Vec::from_iter(
        devices
            .iter()
            .map(|device| device.dispatcher.longest_runs()),
    );
    let usual = runs
        .iter()
        .map(|(_, ended)| *ended)
        .max()
        .unwrap_or_default();
    let limit = usual.saturating_mul(2).clamp(MIN_STUCK, MAX_STUCK);
    Vec::from_iter(runs.iter().map(|(current, _)| *current > limit))
}
