//! Placing readings of a device's clock on the host's clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Timestamp;
use crate::threads::lock;
use crate::types::error::Result;

/// CUDA gives intervals as `f32` milliseconds, which over this long are still good to 0.1 µs.
const ANCHOR_LIFE: Duration = Duration::from_secs(1);

/// Places readings of a device's clock, which has no known zero, on the host's.
///
/// It makes no call that waits for the device. Instead it keeps one reading with a guess at its
/// time, and corrects the guess whenever that would put an operation outside the interval in which
/// the host knows it to have run.
#[derive(Default)]
pub(crate) struct ClockMap(Mutex<Option<(Arc<dyn Timestamp>, Duration)>>);

impl ClockMap {
    /// The times of `start` and `end`, which are no earlier than `begun` and no later than `seen`.
    pub(crate) fn place(
        &self,
        start: Arc<dyn Timestamp>,
        end: &dyn Timestamp,
        (begun, seen): (Duration, Duration),
    ) -> Result<(Duration, Duration)> {
        let length = end.since(&*start)?;
        let anchor = lock(&self.0).clone();
        let (guess, is_old) = match anchor {
            None => (begun, true),
            Some((timestamp, time)) => match start.since(&*timestamp)? {
                Duration::ZERO => (time.saturating_sub(timestamp.since(&*start)?), false),
                later => (time + later, later > ANCHOR_LIFE),
            },
        };
        let time = guess.min(seen.saturating_sub(length)).max(begun);
        if is_old || time != guess {
            let replaced = lock(&self.0).replace((start, time));
            drop(replaced);
        }
        Ok((time, time + length))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_late_first_start_is_corrected_and_intervals_stay_exact() {
        let (map, zero) = (ClockMap::default(), Instant::now());
        let ms = Duration::from_millis;
        let place = |start, end, begun, seen| {
            let (start, end) = (Arc::new(zero + ms(start)), zero + ms(end));
            map.place(start, &end, (ms(begun), ms(seen))).unwrap()
        };
        // The device's clock is 1,000 ms ahead, and the first operation waits 5 ms on the device.
        assert_eq!(place(1015, 1020, 10, 21), (ms(10), ms(15)));
        assert_eq!(place(1030, 1032, 30, 33), (ms(30), ms(32)));
        assert_eq!(place(1050, 1057, 40, 60), (ms(50), ms(57)));
        // One that began before the reading that is kept.
        assert_eq!(place(1025, 1070, 22, 75), (ms(25), ms(70)));
    }
}
