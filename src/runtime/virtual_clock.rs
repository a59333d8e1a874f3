//! A Mock's time, for work that is no step of a stream.

use std::sync::Arc;
use std::time::Duration;

pub(crate) type Timed = Box<dyn FnOnce() + Send>;

pub(crate) trait VirtualClock: Send + Sync {
    fn now(&self) -> Duration;

    /// Has `work` done after `delay`. The Mock is at work meanwhile.
    fn run_after(self: Arc<Self>, delay: Duration, work: Timed);

    /// Has `ring` called after `delay`, unless the result is dropped first. Time moves on for its sake,
    /// but the Mock counts as settled.
    fn set_deadline(self: Arc<Self>, delay: Duration, ring: Timed) -> Box<dyn Send>;
}
