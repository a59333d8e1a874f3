//! Events, each of which holds the time at which its stream passes its latest record.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cuda_sim::code::{self, Code};

use super::lock::SpinLock;
use super::{Call, Nanos, costs};
use crate::ffi::Out;
use crate::state::Handle;

/// The finishing time of a record in a held stream. It is later than any other.
const UNKNOWN: Nanos = Nanos::MAX;

/// An event's handle is the pointer of a `Box` of this.
struct Event {
    is_blocking: bool,
    /// It is 0 until the first record, so an unrecorded event counts as complete.
    finish: AtomicU64,
    /// While `finish` is [`UNKNOWN`], the time of the latest record arrives here.
    deferred: SpinLock<Arc<OnceLock<Nanos>>>,
}

impl Call {
    fn event(&self, handle: Handle) -> &Event {
        // SAFETY: by the C caller's promise the handle is from `create_event`, and is not destroyed
        // during this call.
        unsafe { &*(handle as *const Event) }
    }

    fn finish_of(self, event: Handle) -> Nanos {
        let event = self.event(event);
        match event.finish.load(Acquire) {
            UNKNOWN => event.deferred.lock().get().copied().unwrap_or(UNKNOWN),
            finish => finish,
        }
    }

    fn deferred(self, event: Handle) -> Arc<OnceLock<Nanos>> {
        self.event(event).deferred.lock().clone()
    }

    pub(crate) fn create_event(self, out: Out<Handle>, is_blocking: bool) -> Code {
        let event = Event {
            is_blocking,
            finish: AtomicU64::new(0),
            deferred: SpinLock::default(),
        };
        out.set(Box::into_raw(Box::new(event)) as Handle);
        self.charge(costs::EVENT)
    }

    pub(crate) fn destroy_event(self, event: Handle) -> Code {
        // SAFETY: by the C caller's promise the handle is from `create_event`, and this is its last use.
        drop(unsafe { Box::from_raw(event as *mut Event) });
        self.charge(costs::EVENT)
    }

    pub(crate) fn record(self, event: Handle, stream: Handle) -> Code {
        let stream = self.stream(stream);
        let finish = if stream.is_held() {
            let time = Arc::new(OnceLock::new());
            *self.event(event).deferred.lock() = time.clone();
            self.in_order(&stream, move |stream| {
                time.get_or_init(|| self.queue_marker(stream, costs::RECORD));
            });
            UNKNOWN
        } else {
            self.queue_marker(&stream, costs::RECORD)
        };
        self.event(event).finish.store(finish, Release);
        self.charge(costs::RECORD)
    }

    pub(crate) fn wait_for_event(self, stream: Handle, event: Handle) -> Code {
        let stream = self.stream(stream);
        match self.finish_of(event) {
            UNKNOWN => {
                let time = self.deferred(event);
                self.hold(&stream, move |stream| {
                    time.get().map(|time| self.occupy(stream, *time)).is_some()
                });
            }
            finish => self.in_order(&stream, move |stream| {
                self.occupy(stream, finish);
            }),
        }
        self.charge(costs::RECORD)
    }

    pub(crate) fn query_event(self, event: Handle) -> Code {
        let finish = self.finish_of(event);
        self.query(|now| finish <= now)
    }

    pub(crate) fn synchronize_event(self, event: Handle) -> Code {
        let (mut finish, is_blocking) = (self.finish_of(event), self.event(event).is_blocking);
        self.charge(costs::QUERY);
        if finish == UNKNOWN {
            let time = self.deferred(event);
            while !is_blocking && time.get().is_none() {
                std::hint::spin_loop();
            }
            finish = *time.wait();
        }
        let left = finish.saturating_sub(self.model.now());
        if is_blocking && left > 0 {
            std::thread::sleep(Duration::from_nanos(left));
        }
        self.model.spin_until(finish);
        code::SUCCESS
    }

    pub(crate) fn elapsed(self, milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
        let (start, end) = (self.finish_of(start), self.finish_of(end));
        milliseconds.set((end.wrapping_sub(start) as i64 as f64 / 1e6) as f32);
        self.query(|now| start.max(end) <= now)
    }
}
