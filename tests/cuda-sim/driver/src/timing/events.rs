//! Events, each of which holds the time at which its stream passes its latest record.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use cuda_sim::code::{self, Code};

use super::{Call, Nanos, costs};
use crate::ffi::Out;
use crate::state::Handle;

/// An event's handle is the pointer of a `Box` of this.
struct Event {
    is_blocking: bool,
    /// It is 0 until the first record, so an unrecorded event counts as complete.
    finish: AtomicU64,
}

impl Call {
    fn event(&self, handle: Handle) -> &Event {
        // SAFETY: by the C caller's promise the handle is from `create_event`, and is not destroyed
        // during this call.
        unsafe { &*(handle as *const Event) }
    }

    fn finish_of(self, event: Handle) -> Nanos {
        self.event(event).finish.load(Acquire)
    }

    pub(crate) fn create_event(self, out: Out<Handle>, is_blocking: bool) -> Code {
        let event = Event {
            is_blocking,
            finish: AtomicU64::new(0),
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
        let finish = self.queue_marker(&self.stream(stream), costs::RECORD);
        self.event(event).finish.store(finish, Release);
        self.charge(costs::RECORD)
    }

    pub(crate) fn wait_for_event(self, stream: Handle, event: Handle) -> Code {
        self.occupy(&self.stream(stream), self.finish_of(event));
        self.charge(costs::RECORD)
    }

    pub(crate) fn query_event(self, event: Handle) -> Code {
        let finish = self.finish_of(event);
        self.query(|now| finish <= now)
    }

    pub(crate) fn synchronize_event(self, event: Handle) -> Code {
        let (finish, is_blocking) = (self.finish_of(event), self.event(event).is_blocking);
        self.charge(costs::QUERY);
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
