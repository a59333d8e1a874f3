//! Waiting on the device, and what must be known before work that has done so may retire.
//!
//! Within one device, a fence that is reached proves all the work before it: a fault would have
//! failed the fence. It proves less of work that used another device's memory, or waited for
//! another device's fence, because a fault there releases it to run on rubbish. Such work, and any
//! that waits for it on the device, is *unproven*. It retires only once what it waited for has
//! retired, and it fails if that did, or if the device whose memory it used is lost by then.

use super::operation::{Payloads, Schedulable};
use super::protocol::{Action, Offer};
use super::state::Scheduler;
use super::timeline::{Address, Dependency, StreamKey};

impl<P: Payloads> Scheduler<P> {
    /// Gives the stream at `address` the `offer` of another device. The two are lost together.
    pub(crate) fn offer(&mut self, address: Address, offer: Offer<P::Fence>) {
        match self.find(address) {
            Some(key) => {
                self.streams[key].offers.push(offer);
                self.streams[key].wake(&mut self.actions);
            }
            None => self.actions.push(Action::Free(Box::new(offer.fence))),
        }
    }

    /// Whether the stream's operations from number `from` up to `count`, whose fence has been
    /// reached, may retire. If not, the stream is woken when that may have changed.
    pub(super) fn prove(&mut self, key: StreamKey, from: u64, count: u64) -> bool {
        let stream = &self.streams[key];
        let (address, retired) = (stream.timeline.address, stream.timeline.retired());
        for number in from..count.min(stream.unproven) {
            let op = &self.streams[key].in_flight[(number - retired) as usize];
            let dependencies = &op.header().dependencies;
            if let Some(open) = dependencies.iter().find(|each| !each.is_retired()) {
                // A failure is no news here: only the retirement lets this go on.
                self.stall(address, &open.order_only(), false);
                return false;
            }
            let site = || self.streams[key].timeline.site(op.header().summary.title);
            let inherited =
                |each: &Dependency| Some(each.explain(each.failure_or_fault()?, site()));
            let failure = dependencies.iter().find_map(inherited);
            if let Some(cause) = failure.or_else(|| op.peer_fault()) {
                self.fail(key, number, cause);
            }
        }
        true
    }
}
