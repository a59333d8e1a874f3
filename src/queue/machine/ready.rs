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
            Line::Stream => (&mut stream.gate, stream.load.is_under(device.limits.stream)),
            Line::Device => (&mut device.gate, device.load.is_under(device.limits.device)),
        }
    }

    pub(in crate::queue) fn poll_line(
        &mut self,
        (key, line): (StreamKey, Line),
        ticket: &mut Option<u64>,
        waker: &Waker,
        effects: &mut Effects,
    ) -> Poll<Result<()>> {
        let stream = &self.streams[key];
        stream.scope.check()?;
        stream.progress.failure().map_or(Ok(()), Err)?;
        let (gate, has_room) = self.gate(key, line);
        match gate.try_pass(ticket, has_room, (key, waker), &mut effects.wakers) {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }

    pub(in crate::queue) fn leave_line(
        &mut self,
        (key, line): (StreamKey, Line),
        ticket: &mut Option<u64>,
        effects: &mut Effects,
    ) {
        let (gate, has_room) = self.gate(key, line);
        gate.leave(ticket, has_room, &mut effects.wakers);
    }

    /// Tells the lines of a stream that some of its work has retired.
    pub(super) fn offer_room(&mut self, key: StreamKey, effects: &mut Effects) {
        let stream = &self.streams[key];
        let loads = [stream.load, self.devices[stream.device.key].load];
        for (line, load) in [Line::Stream, Line::Device].into_iter().zip(loads) {
            match self.gate(key, line) {
                // No later retirement will come to wake anyone.
                (gate, _) if load.operations == 0 => gate.wake_all(|_| true, &mut effects.wakers),
                (gate, true) => gate.offer(&mut effects.wakers),
                (_, false) => {}
            }
        }
    }

    /// Has every task that waits on behalf of the chosen streams look again.
    pub(super) fn wake_lines(&mut self, which: impl Fn(&Stream) -> bool, effects: &mut Effects) {
        for (_, stream) in self.streams.iter_mut().filter(|(_, stream)| which(stream)) {
            stream.gate.wake_all(|_| true, &mut effects.wakers);
        }
        for (_, device) in &mut self.devices {
            // A forgotten future leaves its key behind, after its stream is gone.
            let chosen = |key| self.streams.get(key).is_none_or(&which);
            device.gate.wake_all(chosen, &mut effects.wakers);
        }
    }
}
