//! The finishing times of streams and devices.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use cuda_sim::code::{self, Code};

use super::contexts::current_device;
use super::costs::{self, Cost};
use super::{Call, Nanos};
use crate::ffi::Out;
use crate::state::Handle;

/// The null stream, the legacy stream and the per-thread stream have the handles up to this one.
const LAST_DEFAULT: Handle = 2;

#[derive(Default)]
pub(super) struct Device {
    /// When its last kernel finishes.
    kernels: AtomicU64,
    /// When all its work finishes.
    finish: AtomicU64,
    /// How many of its streams are held.
    pub(super) held: AtomicUsize,
}

/// A stream's handle is the pointer of an `Arc` of this.
#[derive(Default)]
pub(super) struct Stream {
    device: usize,
    finish: AtomicU64,
    /// How many flags and host functions have yet to be delivered.
    pub(super) signals: AtomicUsize,
    /// Whether it has entries in the backlog, which `finish` does not cover.
    pub(super) held: AtomicBool,
}

impl Stream {
    pub(super) fn new(device: usize) -> Arc<Self> {
        Arc::new(Self {
            device,
            ..Self::default()
        })
    }

    pub(super) fn finish(&self) -> Nanos {
        self.finish.load(Acquire)
    }

    pub(super) fn is_held(&self) -> bool {
        self.held.load(Acquire)
    }

    fn is_done(&self, now: Nanos) -> bool {
        !self.is_held() && self.finish() <= now && self.signals.load(Acquire) == 0
    }
}

impl Call {
    pub(super) fn stream(self, handle: Handle) -> Arc<Stream> {
        if handle <= LAST_DEFAULT {
            return self.model.default_streams[current_device()].clone();
        }
        let pointer = handle as *const Stream;
        // SAFETY: by the C caller's promise the handle is from `create_stream` and not destroyed, so
        // it still owns a count of its own.
        unsafe {
            Arc::increment_strong_count(pointer);
            Arc::from_raw(pointer)
        }
    }

    pub(super) fn device_of(self, stream: &Stream) -> &'static Device {
        &self.model.devices[stream.device]
    }

    /// Keeps `stream` busy until `time` at least, and gives that time.
    pub(super) fn occupy(self, stream: &Stream, time: Nanos) -> Nanos {
        stream.finish.fetch_max(time, AcqRel);
        self.device_of(stream).finish.fetch_max(time, AcqRel);
        time
    }

    /// Queues work that needs the device to itself, behind every kernel that the device has been given.
    pub(super) fn queue_kernel(self, stream: Handle, duration: Nanos) -> Code {
        self.in_order(&self.stream(stream), move |stream| {
            let ready = stream.finish().max(self.arrival(costs::LAUNCH));
            let finish_after = |previous: Nanos| previous.max(ready) + duration;
            let kernels = &self.device_of(stream).kernels;
            let previous = kernels.update(AcqRel, Acquire, finish_after);
            self.occupy(stream, finish_after(previous));
        });
        self.charge(costs::LAUNCH)
    }

    /// Queues an entry that marks the end of the work before it, and gives the time at which the
    /// stream passes it. Only an idle stream has to be started for it.
    pub(super) fn queue_marker(self, stream: &Stream, cost: Cost) -> Nanos {
        match stream.finish() {
            finish if finish > self.end(cost) => finish,
            _ => self.occupy(stream, self.arrival(cost)),
        }
    }

    /// Charges a query, and answers it as things stand when it returns.
    pub(super) fn query(self, is_done: impl FnOnce(Nanos) -> bool) -> Code {
        self.charge(costs::QUERY);
        if is_done(self.end(costs::QUERY)) {
            code::SUCCESS
        } else {
            code::NOT_READY
        }
    }

    pub(crate) fn create_stream(self, out: Out<Handle>) -> Code {
        out.set(Arc::into_raw(Stream::new(current_device())) as Handle);
        self.charge(costs::STREAM)
    }

    pub(crate) fn destroy_stream(self, stream: Handle) -> Code {
        if stream > LAST_DEFAULT {
            // SAFETY: by the C caller's promise the handle is from `create_stream`, and this is its
            // last use.
            drop(unsafe { Arc::from_raw(stream as *const Stream) });
        }
        self.charge(costs::STREAM)
    }

    pub(crate) fn query_stream(self, stream: Handle) -> Code {
        let stream = self.stream(stream);
        self.query(|now| stream.is_done(now))
    }

    pub(crate) fn synchronize_stream(self, stream: Handle) -> Code {
        let stream = self.stream(stream);
        while !stream.is_done(self.model.now()) {}
        self.charge(costs::QUERY)
    }

    pub(crate) fn synchronize_context(self) -> Code {
        let device = &self.model.devices[current_device()];
        while device.held.load(Acquire) > 0 {
            std::hint::spin_loop();
        }
        self.model.spin_until(device.finish.load(Acquire));
        self.charge(costs::QUERY)
    }
}
