//! Foreseeing when a device's work ends, in order to be awake then.
//!
//! A thread that sleeps in the driver wakes tens of microseconds after the work has ended, and the
//! task that it wakes takes as long again. So a device remembers how long each kind of work has
//! taken. If that has been steady, the waiting thread sleeps on a timer until shortly before the end,
//! wakes those who wait for it, and polls.
//!
//! All of this affects speed only. Threads update it with no lock, and may lose each other's updates.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A device remembers this many kinds of work. One that comes later may take another's place.
const KINDS: usize = 256;

/// Longer work is not foreseen: two wake-ups add only a few hundredths to it.
const HORIZON: Duration = Duration::from_millis(4);

/// The longest sleep between two polls, and so the most that a wrong forecast can delay an answer.
const MAX_NAP: Duration = Duration::from_micros(400);

/// A shorter sleep would cost as much processor time as it saves.
const MIN_NAP: Duration = Duration::from_micros(30);

/// A time that is seen may be over the true one by two wake-ups, and still agree with it.
const TOLERANCE: Duration = Duration::from_micros(150);

/// A forecast survives fewer surprises in a row than this.
const MAX_TRUST: u8 = 3;

/// The range of how late a timer is taken to wake its thread, in µs. It starts in the middle.
const LATENESS: (u32, u32) = (5, 75);

/// How long a device's work takes, by a hash of what it is.
pub(crate) struct Forecasts {
    entries: Box<[AtomicU64; KINDS]>,
    /// Three timers in four wake their thread less than this many µs late.
    lateness: AtomicU32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Entry {
    /// The low bits of the work's hash.
    tag: u16,
    trust: u8,
    micros: u32,
}

impl Entry {
    fn pack(self) -> u64 {
        u64::from(self.tag) << 48 | u64::from(self.trust) << 32 | u64::from(self.micros)
    }

    fn unpack(bits: u64) -> Self {
        Self {
            tag: (bits >> 48) as u16,
            trust: (bits >> 32) as u8,
            micros: bits as u32,
        }
    }
}

/// What a thread that waits for some work had best do now.
#[derive(Debug, PartialEq)]
pub(crate) enum Advice {
    /// There is no forecast, or it has proved wrong.
    None,
    /// The work is long: sleep in the driver at once.
    Sleep,
    /// Sleep for this long, poll once, and ask again.
    Nap(Duration),
    /// The end is this near: poll.
    Poll(Duration),
}

impl Forecasts {
    pub(crate) fn new() -> Self {
        Self {
            entries: Box::new([const { AtomicU64::new(0) }; KINDS]),
            lateness: AtomicU32::new(LATENESS.0.midpoint(LATENESS.1)),
        }
    }

    fn find(&self, work: u64) -> (&AtomicU64, Option<Entry>) {
        let slot = &self.entries[(work >> 56) as usize % KINDS];
        let entry = Entry::unpack(slot.load(Relaxed));
        (slot, (entry.tag == work as u16).then_some(entry))
    }

    /// What to do about `work`, which has been on the device for `elapsed`.
    pub(crate) fn advise(&self, work: u64, elapsed: Duration) -> Advice {
        let Some(entry) = self.find(work).1.filter(|entry| entry.trust > 0) else {
            return Advice::None;
        };
        let whole = Duration::from_micros(entry.micros.into());
        // The timer wakes this thread, and this thread then wakes another.
        let lead = 2 * Duration::from_micros(self.lateness.load(Relaxed).into());
        match whole.checked_sub(elapsed) {
            _ if whole > HORIZON => Advice::Sleep,
            Some(left) if left >= lead + MIN_NAP => Advice::Nap((left - lead).min(MAX_NAP)),
            Some(left) => Advice::Poll(left),
            None if elapsed < whole + lead => Advice::Poll(Duration::ZERO),
            None => Advice::None,
        }
    }

    /// Notes that `work` was seen to have ended after `elapsed`. It may have ended sooner, so a
    /// forecast falls at once and rises slowly.
    pub(crate) fn learn(&self, work: u64, elapsed: Duration) {
        let seen = u32::try_from(elapsed.as_micros()).unwrap_or(u32::MAX);
        let (slot, old) = self.find(work);
        let (trust, micros) = match old {
            Some(Entry { trust, micros, .. }) => {
                let agrees = seen.abs_diff(micros) <= TOLERANCE.as_micros() as u32 + micros / 8;
                match (agrees, seen.checked_sub(micros)) {
                    (true, Some(more)) => (trust + 1, micros + more.div_ceil(8)),
                    (true, None) => (trust + 1, seen),
                    (false, Some(_)) if trust > 1 => (trust - 1, micros),
                    (false, _) => (0, seen),
                }
            }
            None => (0, seen),
        };
        let (tag, trust) = (work as u16, trust.min(MAX_TRUST));
        slot.store(Entry { tag, trust, micros }.pack(), Relaxed);
    }

    /// Sleeps for `time`, as exactly as the system can, and notes how late it woke.
    pub(crate) fn nap(&self, time: Duration) {
        let end = Instant::now() + time;
        // Linux lets a timer run 50 µs late unless told otherwise. A slack of 0 restores the default.
        // SAFETY: both calls take only numbers, and affect only this thread.
        let set_slack =
            |nanos: libc::c_ulong| unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, nanos) };
        set_slack(1);
        std::thread::sleep(time);
        set_slack(0);
        let lateness = self.lateness.load(Relaxed);
        let next = match end.elapsed().as_micros() > lateness.into() {
            true => lateness + 3,
            false => lateness - 1,
        };
        (self.lateness).store(next.clamp(LATENESS.0, LATENESS.1), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: u64 = 0x1234_5678_9abc_def0;
    const NOW: Duration = Duration::ZERO;

    fn after(micros: &[u64]) -> Forecasts {
        let forecasts = Forecasts::new();
        for &seen in micros {
            forecasts.learn(WORK, Duration::from_micros(seen));
        }
        forecasts
    }

    fn poll_for(micros: u64) -> Advice {
        Advice::Poll(Duration::from_micros(micros))
    }

    #[test]
    fn work_is_foreseen_only_once_two_times_agree() {
        assert_eq!(after(&[]).advise(WORK, NOW), Advice::None);
        assert_eq!(after(&[50]).advise(WORK, NOW), Advice::None);
        assert_eq!(after(&[50, 900, 50]).advise(WORK, NOW), Advice::None);
        assert_eq!(after(&[90, 50]).advise(WORK, NOW), poll_for(50));
        assert_eq!(after(&[90, 50]).advise(WORK ^ 1, NOW), Advice::None);
    }

    #[test]
    fn naps_are_short_and_end_before_the_work_does() {
        let (forecasts, mut elapsed) = (after(&[3000, 3000]), NOW);
        while let Advice::Nap(time) = forecasts.advise(WORK, elapsed) {
            assert!((MIN_NAP..=MAX_NAP).contains(&time));
            elapsed += time;
        }
        let left = Duration::from_millis(3) - elapsed;
        assert!(!left.is_zero() && left < MAX_NAP);
        assert_eq!(forecasts.advise(WORK, elapsed), Advice::Poll(left));
        assert_eq!(forecasts.advise(WORK, 2 * elapsed), Advice::None);
    }

    #[test]
    fn long_work_is_slept_through() {
        assert_eq!(after(&[99_000, 101_000]).advise(WORK, NOW), Advice::Sleep);
    }

    #[test]
    fn one_delay_changes_nothing_but_quicker_work_ends_a_forecast_at_once() {
        assert_eq!(after(&[50, 50, 50, 9000]).advise(WORK, NOW), poll_for(50));
        let quicker = after(&[2000, 2000, 2000, 2000, 400]);
        assert_eq!(quicker.advise(WORK, NOW), Advice::None);
    }
}
