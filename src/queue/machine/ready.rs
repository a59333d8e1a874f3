//! Waiting for room under the soft limits.

use std::task::{Poll, Waker};

use super::{Effects, Machine, Stream};
use crate::queue::gate::Gate;
use crate::queue::progress::StreamKey;
use crate::types::error::Result;

/// Which soft limit a task waits at. Each has its own line, so that the tasks of a full stream do
/// not hold up those of other streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::queue) enum Line {
    Stream,
    Device,
}

impl Machine {
    fn gate(&mut self, key: StreamKey, line: Line) -> (&mut Gate, bool) {
        let stream = &mut self.streams[key];
        let device = &mut self.devices[stream.device.key];
        match line {
            Line::Stream => (
                &mut stream.gate,
                stream.load.is_under(device.settings.0.limits.stream),
            ),
            Line::Device => (
                &mut device.gate,
                device.load.is_under(device.settings.0.limits.device),
            ),
        }
    }

    pub(in crate::queue) fn has_room(&mut self, (key, line): (StreamKey, Line)) -> bool {
        self.gate(key, line).1
    }

    pub(in crate::queue) fn poll_line(
        &mut self,
        (key, line): (StreamKey, Line),
        ticket: &mut Option<u64>,
        waker: &mut Option<Waker>,
        effects: &mut Effects,
    ) -> Poll<Result<()>> {
        let stream = &self.streams[key];
        stream.scope.check()?;
        stream.progress.failure().map_or(Ok(()), Err)?;
        let (gate, has_room) = self.gate(key, line);
        match gate.try_pass(ticket, has_room, (key, waker), effects) {
            true => Poll::Ready(Ok(())),
            false => {
                // Only retirement makes room, and that takes a mark.
                let stream = &mut self.streams[key];
                stream.want(stream.taken);
                stream.unpark(effects);
                Poll::Pending
            }
        }
    }

    pub(in crate::queue) fn leave_line(
        &mut self,
        (key, line): (StreamKey, Line),
        ticket: &mut Option<u64>,
        effects: &mut Effects,
    ) {
        let (gate, has_room) = self.gate(key, line);
        gate.leave(ticket, has_room, effects);
    }

    /// Tells the lines of a stream that some of its work has retired.
    pub(super) fn offer_room(&mut self, key: StreamKey, effects: &mut Effects) {
        for line in [Line::Stream, Line::Device] {
            if let (gate, true) = self.gate(key, line)
                && !gate.is_empty()
            {
                gate.wake_first(1, effects);
            }
        }
    }

    /// Whether a ticker must be started, now that some line needs one.
    pub(in crate::queue) fn claim_ticker(&mut self) -> bool {
        !std::mem::replace(&mut self.has_ticker, true)
    }

    /// The ticker's step. `false` ends its role.
    pub(in crate::queue) fn tick(&mut self, effects: &mut Effects) -> bool {
        let of_streams = self.streams.iter_mut().map(|(_, stream)| &mut stream.gate);
        let of_devices = self.devices.iter_mut().map(|(_, device)| &mut device.gate);
        of_streams
            .chain(of_devices)
            .for_each(|gate| gate.tick(effects));
        self.has_ticker = effects.needs_ticks;
        self.has_ticker
    }

    /// Has every task that waits on behalf of the chosen streams look again.
    pub(super) fn wake_lines(&mut self, which: impl Fn(&Stream) -> bool, effects: &mut Effects) {
        for key in self.keys_of(&which) {
            self.streams[key].gate.wake_all(|_| true, effects);
        }
        for (_, device) in &mut self.devices {
            // A forgotten future leaves its key behind, after its stream is gone.
            let chosen = |key| self.streams.get(key).is_none_or(&which);
            device.gate.wake_all(chosen, effects);
        }
    }
}
