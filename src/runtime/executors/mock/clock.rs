//! Ties virtual time, which counts nanoseconds, to Tokio's clock, which ticks in milliseconds.
//!
//! Virtual time may run ahead of Tokio's by less than a tick. An operation therefore never ends late
//! by Tokio's clock, and rounding never adds up.

use std::time::Duration;

use tokio::time::Instant;

use super::agenda::Agenda;

const TICK: u64 = 1_000_000;

/// An instant of one runtime's clock, and the virtual time that it stands for.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    instant: Instant,
    time: u64,
}

impl Anchor {
    pub(super) fn at(time: u64) -> Self {
        Self {
            instant: Instant::now(),
            time,
        }
    }

    /// Brings the agenda up to the runtime's clock.
    ///
    /// A clock that is not paused counts only while some operation takes time. Otherwise timers and
    /// the log would show how fast the machine is, and differ from run to run.
    pub(super) fn catch_up<T>(&mut self, agenda: &mut Agenda<T>) {
        let ticks = u64::try_from(self.instant.elapsed().as_millis()).unwrap_or(u64::MAX);
        let reading = self.time.saturating_add(ticks.saturating_mul(TICK));
        let is_overtaken = agenda.now().saturating_sub(reading) >= TICK;
        if is_overtaken || agenda.next_time().is_none() && !is_paused() {
            *self = Self::at(agenda.now());
        } else {
            agenda.advance(reading);
        }
    }

    /// When something that is due at `time` may happen.
    pub(super) fn deadline(&self, time: u64) -> Instant {
        self.instant + Duration::from_millis(time.saturating_sub(self.time) / TICK)
    }
}

/// Whether this thread's runtime has a paused clock, which is to say one that stands still while the
/// system's moves.
pub(super) fn is_paused() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    while std::time::Instant::now() == real {
        std::hint::spin_loop();
    }
    Instant::now() == before
}
