//! What the machine leaves for its caller to do.

use std::sync::Arc;
use std::task::Waker;

use futures::future::AbortHandle;
use smallvec::SmallVec;

use crate::queue::progress::StreamKey;
use crate::queue::simulation::{Job, Simulation};

/// What to do after the lock is released.
#[derive(Default)]
pub(in crate::queue) struct Effects {
    /// Streams whose turn a worker must take.
    pub(in crate::queue) turns: SmallVec<[StreamKey; 2]>,
    /// Streams that need a sweeper.
    pub(in crate::queue) sweeps: Vec<StreamKey>,
    /// Turns and sweeps of Mock streams.
    pub(in crate::queue) simulated: Vec<(Arc<Simulation>, Job)>,
    /// Whether some line of waiting tasks is held up.
    pub(in crate::queue) needs_ticks: bool,
    pub(in crate::queue) starts_minder: bool,
    pub(in crate::queue) wakers: Vec<Waker>,
    pub(in crate::queue) aborts: Vec<AbortHandle>,
    /// Values whose destructors take the lock, or are a user's.
    pub(in crate::queue) garbage: Vec<Box<dyn Send>>,
}

impl Effects {
    /// Whether there is nothing to do, and so nothing has been allocated.
    #[inline]
    pub(in crate::queue) fn is_empty(&self) -> bool {
        let Self {
            turns,
            sweeps,
            simulated,
            needs_ticks,
            starts_minder,
            wakers,
            aborts,
            garbage,
        } = self;
        let lists = [
            turns.len(),
            sweeps.capacity(),
            simulated.capacity(),
            wakers.capacity(),
            aborts.capacity(),
            garbage.capacity(),
        ];
        lists.into_iter().fold(0, |any, len| any | len) == 0 && !needs_ticks && !starts_minder
    }
}
