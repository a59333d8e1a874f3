//! The time by which a communicator keeps its deadlines.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::runtime::{Dispatcher, VirtualClock};
use crate::threads::{self, timer};

/// Dropping it cancels the alarm.
pub(super) type Alarm = Box<dyn Send>;

#[derive(Clone)]
pub(super) enum Clock {
    Real,
    Virtual(Arc<dyn VirtualClock>),
}

impl Clock {
    /// The clock of a Mock if every rank is on a device of that one, and else the real one.
    pub(super) fn shared_by(devices: &[Arc<Dispatcher>]) -> Self {
        let mut clocks = devices.iter().map(|device| device.virtual_clock());
        let first = clocks.next().flatten();
        let shared =
            first.filter(|first| clocks.all(|it| it.is_some_and(|it| Arc::ptr_eq(&it, first))));
        shared.map_or(Self::Real, Self::Virtual)
    }

    pub(super) fn is_virtual(&self) -> bool {
        matches!(self, Self::Virtual(_))
    }

    pub(super) fn now(&self) -> Duration {
        static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::Real => ZERO.elapsed(),
            Self::Virtual(clock) => clock.now(),
        }
    }

    /// Has `ring`, which does not block, called after `delay`.
    pub(super) fn set_alarm(&self, delay: Duration, ring: impl FnOnce() + Send + 'static) -> Alarm {
        match self {
            Self::Real => Box::new(timer::Alarm::set(delay, ring)),
            Self::Virtual(clock) => clock.clone().set_deadline(delay, Box::new(ring)),
        }
    }

    /// Has `work`, which may block, done on another thread, or in virtual time once it has `taken` so
    /// long.
    pub(super) fn spawn(&self, taken: Duration, work: impl FnOnce() + Send + 'static) {
        match self {
            Self::Real => threads::spawn(work),
            Self::Virtual(clock) => clock.clone().run_after(taken, Box::new(work)),
        }
    }
}
