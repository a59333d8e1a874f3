//! Which times count as the device's, shown with a clock that only the test moves.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures::executor::block_on;
use smallbox::smallbox;

use super::{Pretend, fill, stream_on};
use crate::backend::{Command, Fence, NativeQueue, Timestamp};
use crate::runtime::ops::Work;
use crate::runtime::{DeviceCore, Oneshot, OpFuture, StreamCore};
use crate::threads::Venue;
use crate::types::config::{DeviceConfig, StreamConfig, WaitPolicy};
use crate::types::error::Result;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
struct Clock(Arc<AtomicU32>);

impl Clock {
    fn pass(&self, hours: u32) {
        self.0.fetch_add(hours, Relaxed);
    }
}

/// Each command takes one hour.
impl NativeQueue for Clock {
    unsafe fn submit(&mut self, _: Command<'_>) -> Result<()> {
        self.pass(1);
        Ok(())
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        Ok(None)
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        unreachable!("these tests have no timer")
    }
}

/// A stream of a device that takes ten hours to save a borrowed thread's state.
fn stream(clock: &Clock, device: DeviceConfig, config: StreamConfig) -> Arc<StreamCore> {
    let (moved, read) = (clock.clone(), clock.clone());
    let backend = Arc::new(Pretend::new(clock.clone(), move || moved.pass(10)));
    let now = move || HOUR * read.0.load(Relaxed);
    let stream = stream_on(DeviceCore::with(backend, Venue::worker(), now), config);
    stream.dispatcher().configure(&device);
    Arc::new(stream)
}

fn enqueue(stream: &StreamCore, work: Work) -> OpFuture<()> {
    stream.enqueue(|| work, &[], Oneshot::unit()).unwrap()
}

/// Awaits `future`, and gives the longest that the device has taken for any work.
fn longest_run(stream: &StreamCore, mut future: OpFuture<()>) -> Duration {
    block_on(poll_fn(|cx| future.poll(cx))).unwrap();
    stream.dispatcher().longest_runs().1
}

#[test]
fn what_an_inline_stream_does_before_it_submits_is_not_timed() {
    let device = DeviceConfig::new(0);
    let stream = stream(&Clock::default(), device, StreamConfig::new().inline(true));
    let filled = enqueue(&stream, fill());
    // The first poll would borrow this thread again.
    while stream.timeline().retired() == 0 {
        std::thread::yield_now();
    }
    assert_eq!(longest_run(&stream, filled), HOUR);
}

#[test]
fn slow_destructor_is_not_timed_with_the_work_behind_it() {
    let (clock, (sender, filled)) = (Clock::default(), mpsc::channel());
    let device = DeviceConfig::new(0).wait_policy(WaitPolicy::Sleep);
    let stream = stream(&clock, device, StreamConfig::new());
    let value = scopeguard::guard(stream.clone(), move |stream| {
        clock.pass(10);
        sender.send(enqueue(&stream, fill())).unwrap();
    });
    let callback = move || {
        let _kept = &value;
        Ok(())
    };
    enqueue(&stream, Work::Callback(smallbox!(callback)));
    assert_eq!(longest_run(&stream, filled.recv().unwrap()), HOUR);
}
