//! What happens when our own code panics, shown with a backend that does so on request.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures::executor::block_on;

use super::{BYTE, Pretend, fill, stream_on};
use crate::backend::host::HostDevice;
use crate::backend::{Backend, Command, Fence, NativeQueue, Timestamp};
use crate::runtime::ops::Work;
use crate::runtime::{DeviceCore, Oneshot, OpFuture, Place, Storage, StreamCore, observe};
use crate::threads::caught;
use crate::types::config::StreamConfig;
use crate::types::error::{ErrorKind, Result};
use crate::types::region::Access;

/// The call that panics.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    Submit,
    Fence,
    Wait,
    /// A fence is reached, and then its destructor does.
    Drop,
    /// None does, and fences are never reached.
    None,
}

fn buggy(bug: Bug) -> Pretend<Bug> {
    Pretend::new(bug, || ())
}

impl NativeQueue for Bug {
    unsafe fn submit(&mut self, _: Command<'_>) -> Result<()> {
        assert!(*self != Self::Submit, "a bug");
        Ok(())
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        assert!(*self != Self::Fence, "a bug");
        Ok(Some(Arc::new(BuggyFence(*self))))
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        unreachable!("these tests time nothing")
    }
}

struct BuggyFence(Bug);

impl Drop for BuggyFence {
    fn drop(&mut self) {
        assert!(self.0 != Bug::Drop, "a bug");
    }
}

impl Fence for BuggyFence {
    fn poll(&self) -> Result<bool> {
        Ok(false)
    }

    fn wait(&self) -> Result<()> {
        assert!(self.0 != Bug::Wait, "a bug");
        if self.0 == Bug::Drop {
            return Ok(());
        }
        loop {
            std::thread::park();
        }
    }
}

fn stream(backend: impl Backend, config: StreamConfig) -> StreamCore {
    stream_on(DeviceCore::new(Arc::new(backend)), config)
}

fn allocate(stream: &StreamCore) -> Arc<Storage> {
    let lease = stream.device().pool.allocate_now(1).unwrap();
    Storage::new(stream.device().clone(), Some(lease))
}

/// Queues `work` as an access to the first byte of `storage`.
fn enqueue(
    stream: &StreamCore,
    work: Work,
    storage: &Arc<Storage>,
    access: Access,
) -> OpFuture<()> {
    let region = BYTE;
    let accesses = [(Place::new(storage, region), access)];
    stream.enqueue(|| work, &accesses, Oneshot::unit()).unwrap()
}

/// Fails the test unless `future` resolves, and with the loss of a device.
fn assert_lost(mut future: OpFuture<()>) {
    let (sender, answer) = mpsc::channel();
    std::thread::spawn(move || sender.send(block_on(std::future::poll_fn(|cx| future.poll(cx)))));
    let answer = answer.recv_timeout(Duration::from_secs(60));
    let error = answer.expect("the future hangs").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceLost, "{error}");
}

#[test]
fn panic_in_a_step_loses_the_device_resolves_its_futures_and_leaks_their_memory() {
    let bugs = [Bug::Submit, Bug::Fence, Bug::Wait];
    for (bug, is_inline) in bugs.into_iter().flat_map(|bug| [(bug, false), (bug, true)]) {
        let buggy = stream(buggy(bug), StreamConfig::new().inline(is_inline));
        let sound = stream(HostDevice::open(1), StreamConfig::new());
        let (storage, device) = (allocate(&buggy), buggy.device());
        let write = enqueue(&buggy, fill(), &storage, Access::Overwrite);
        let read = enqueue(&sound, Work::Marker, &storage, Access::Read);
        [observe(&buggy.record()), write, read]
            .into_iter()
            .for_each(assert_lost);

        let fault = device.check().unwrap_err().to_string();
        assert_eq!(fault, "host:0 is lost: internal error: a bug", "{bug:?}");
        assert!(!sound.device().is_lost());
        drop(storage);
        while device.pool.stats().in_use() > 0 {
            std::thread::yield_now();
        }
        assert_eq!(device.pool.stats().cached(), 0, "{bug:?}");
    }
}

#[test]
fn panic_while_settling_resolves_the_future_and_loses_the_device() {
    let stream = stream(buggy(Bug::Drop), StreamConfig::new());
    let storage = allocate(&stream);
    assert_lost(enqueue(&stream, fill(), &storage, Access::Overwrite));
    block_on(stream.device().lost());
}

#[test]
fn panic_under_the_schedulers_lock_loses_the_device_and_those_whose_memory_it_has_used() {
    let [peer, stranger] = [1, 2].map(|at| stream(HostDevice::open(at), StreamConfig::new()));
    let stream = stream(buggy(Bug::None), StreamConfig::new());
    let write = enqueue(&stream, fill(), &allocate(&peer), Access::Overwrite);
    let event = observe(&stream.record());
    caught(|| stream.dispatcher().with(|_| panic!("a bug"))).unwrap_err();
    [event, write].into_iter().for_each(assert_lost);
    let lost = [stream, peer, stranger].map(|each| each.device().is_lost());
    assert_eq!(lost, [true, true, false]);
}

#[test]
fn refusal_during_a_users_panic_leaks_nothing() {
    struct EnqueuesOnDrop<'a>(&'a StreamCore, Arc<Storage>, &'a AtomicBool);
    impl Drop for EnqueuesOnDrop<'_> {
        fn drop(&mut self) {
            let (storage, region) = (&self.1, BYTE);
            let accesses = [(Place::new(storage, region), Access::Read)];
            let refused = self.0.enqueue(|| Work::Marker, &accesses, Oneshot::unit());
            self.2.store(refused.is_err(), Relaxed);
        }
    }
    let (stream, is_refused) = (
        stream(HostDevice::open(0), StreamConfig::new()),
        false.into(),
    );
    stream.cancel();
    let user = || {
        let _guard = EnqueuesOnDrop(&stream, allocate(&stream), &is_refused);
        panic!("a user's bug")
    };
    caught::<()>(user).unwrap_err();
    let stats = stream.device().pool.stats();
    assert!(is_refused.into_inner() && stats.in_use() == 0 && stats.cached() > 0);
}
