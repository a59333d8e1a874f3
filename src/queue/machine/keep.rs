//! Values that last as long as a stream's work. They are not operations, so no failure, limit or
//! shutdown refuses one.

use super::{Effects, Machine, Stream};
use crate::queue::progress::StreamKey;

impl Machine {
    /// Holds `value` until all that the stream has admitted has retired. Gives it back if there is
    /// nothing to wait for.
    pub(in crate::queue) fn keep(
        &mut self,
        key: StreamKey,
        value: Box<dyn Send>,
        effects: &mut Effects,
    ) -> Option<Box<dyn Send>> {
        let stream = &mut self.streams[key];
        let count = stream.admitted();
        if stream.progress.retired() == count || stream.device.is_lost() {
            return Some(value);
        }
        stream.kept.push_back((count, value));
        stream.want(count);
        stream.unpark(effects);
        None
    }
}

impl Stream {
    /// Lets go of the values that wait for `count` operations or fewer.
    #[inline]
    pub(super) fn release_kept(&mut self, count: u64, effects: &mut Effects) {
        while let Some((_, value)) = self.kept.pop_front_if(|(needed, _)| *needed <= count) {
            effects.garbage.push(value);
        }
    }
}
