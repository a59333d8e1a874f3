//! Destructors, wakers, idle runtimes, a lack of threads and a fork: none of them makes a future hang.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use futures::executor::block_on;
use stream_executor::{Device, DeviceConfig, ErrorKind, Platform, Result, Stream, StreamConfig};

use crate::harness::{Context, ON_PURPOSE, Outcome, Target, cases, pocl};
use crate::kernels::Trouble;
use crate::support::usage::refuse_threads;
use crate::support::{Gate, Witness, assert_error, eventually, failure_of, other_device};

const ON_THE_RUNTIME: &str = "a Mock works on the runtime's own thread, which this would block";

cases![
    destructor_may_wait_for_a_callback_on_another_platform.except(&[Target::Mock], ON_THE_RUNTIME),
    destructor_that_awaits_its_own_stream_gets_an_error,
    thread_that_the_system_refuses_is_asked_for_again.only(&[Target::Host], "no driver takes part"),
    async_callback_is_cancelled_though_its_runtime_stands_still,
    async_callback_that_was_never_polled_is_cancelled,
    waker_that_panics_at_a_loss_keeps_no_other_asleep.prepare(pocl::allow_faults),
    waker_that_panics_at_a_shutdown_keeps_no_allocation_asleep,
    forked_child_gets_errors_that_name_the_fork,
];

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|code| code());
    }
}

impl<F: FnOnce()> AsRef<[u32]> for OnDrop<F> {
    fn as_ref(&self) -> &[u32] {
        &[1]
    }
}

async fn destructor_may_wait_for_a_callback_on_another_platform(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    for round in 0..200 {
        let (stream, other) = (device.stream(), other.stream());
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let gate = Gate::on(&stream)?;
        stream.keep(OnDrop(Some(move || {
            let answer = block_on(failure_of(other.then_do_host_callback(move || round)));
            sender.send(answer).unwrap();
        })));
        gate.open();
        assert_eq!(receiver.await??, round);
    }
    Ok(())
}

async fn destructor_that_awaits_its_own_stream_gets_an_error(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (sender, mut outcomes) = tokio::sync::mpsc::unbounded_channel();
    let awaiting = |stream: &Stream| {
        let (stream, sender) = (stream.clone(), sender.clone());
        OnDrop(Some(move || {
            let later = failure_of(stream.then_do_host_callback(|| ()));
            sender.send(block_on(later)).unwrap();
        }))
    };
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    stream.keep(awaiting(&stream));
    drop(stream.alloc_from(awaiting(&stream)).await?);
    stream.upload(&device.alloc(1).await?, awaiting(&stream))?;
    let value = awaiting(&stream);
    stream.then_do_host_callback(|| value)?;
    gate.open();
    for _ in 0..4 {
        let outcome = outcomes.recv().await.ok_or("no outcome")?;
        assert_error(outcome, ErrorKind::InvalidArgument, &["its own stream"]);
    }
    Ok(stream.synchronize().await?)
}

/// Each callback blocks until all have begun, so each needs a thread.
async fn thread_that_the_system_refuses_is_asked_for_again(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let barrier = Arc::new(std::sync::Barrier::new(8));
    refuse_threads(true);
    let callbacks = Result::<Vec<_>>::from_iter((0..8).map(|_| {
        let barrier = barrier.clone();
        device
            .stream()
            .then_do_host_callback(move || barrier.wait())
    }))?;
    tokio::time::sleep(Duration::from_millis(100)).await;
    refuse_threads(false);
    futures::future::try_join_all(callbacks).await?;
    Ok(())
}

fn async_callback_is_cancelled_though_its_runtime_stands_still(cx: Context) -> Outcome {
    let (idle, stream) = (cx.current_thread_runtime(), block_on(cx.device())?.stream());
    let gate = idle.block_on(async { Outcome::Ok(Gate::on(&stream)?.reached().await) })?;
    stream.cancel();
    assert_error(block_on(stream.synchronize()), ErrorKind::Cancelled, &[]);
    assert_error(block_on(gate.open()), ErrorKind::Cancelled, &[]);
    Ok(())
}

fn async_callback_that_was_never_polled_is_cancelled(cx: Context) -> Outcome {
    let (idle, device) = (cx.current_thread_runtime(), block_on(cx.device())?);
    let (stream, witness) = (device.stream(), Witness::default());
    let (closure, inside) = (witness.closure(), idle.enter());
    let callback = stream.then_do_async_callback(|| async { closure() })?;
    drop(inside);
    cx.runtime().block_on(async {
        let mut callback = callback;
        // A Mock makes progress only where it is awaited.
        drop(tokio::time::timeout(Duration::from_millis(10), &mut callback).await);
        eventually("it is handed over", || device.counters().in_flight() == 1).await;
        stream.cancel();
        assert_error(callback.await, ErrorKind::Cancelled, &[]);
        witness.all_dropped().await;
    });
    assert_eq!(witness.calls(), 0);
    Ok(())
}

struct Counting {
    woken: Arc<AtomicUsize>,
    panics: bool,
}

impl Wake for Counting {
    fn wake(self: Arc<Self>) {
        assert!(!self.panics, "{ON_PURPOSE}: a waker panics");
        self.woken.fetch_add(1, SeqCst);
    }
}

/// Polls 11 `futures` once. The waker of the middle one panics, and the others count in the result.
fn poll_with_one_bad_waker<F: Future>(futures: &mut [Pin<Box<F>>; 11]) -> Arc<AtomicUsize> {
    let woken = Arc::<AtomicUsize>::default();
    for (index, future) in futures.iter_mut().enumerate() {
        let (woken, panics) = (woken.clone(), index == 5);
        let waker = Waker::from(Arc::new(Counting { woken, panics }));
        let polled = (future.as_mut()).poll(&mut std::task::Context::from_waker(&waker));
        assert!(polled.is_pending());
    }
    woken
}

async fn waker_that_panics_at_a_loss_keeps_no_other_asleep(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let mut waits = [(); 11].map(|()| Box::pin(device.lost()));
    let woken = poll_with_one_bad_waker(&mut waits);
    Trouble::load(cx, &device).await?.fault(&device.stream())?;
    eventually("the others wake", || woken.load(SeqCst) == 10).await;
    Ok(())
}

async fn waker_that_panics_at_a_shutdown_keeps_no_allocation_asleep(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let device = (platform.device(DeviceConfig::new(0).memory_limit(1024))).await?;
    let _all = device.alloc::<u8>(1024).await?;
    let streams = [(); 11].map(|()| device.stream_with(StreamConfig::new().wait_for_memory(true)));
    let mut waits = streams
        .each_ref()
        .map(|stream| Box::pin(stream.alloc::<u8>(1)));
    let woken = poll_with_one_bad_waker(&mut waits);
    platform.shutdown().await?;
    eventually("the others wake", || woken.load(SeqCst) >= 10).await;
    Ok(())
}

fn forked_child_gets_errors_that_name_the_fork(cx: Context) -> Outcome {
    let device = block_on(cx.device())?;
    let (data, stream, held) = (
        block_on(device.alloc::<u32>(4))?,
        device.stream(),
        device.stream(),
    );
    let (open, gate) = mpsc::channel::<()>();
    let inherited = held.then_do_host_callback(move || gate.recv().is_err())?;
    // No worker then holds a lock.
    std::thread::sleep(Duration::from_millis(50));

    // SAFETY: the child runs only the library's checks and the allocator, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcomes = block_on(async {
            [
                inherited.await.map(drop),
                held.synchronize().await,
                failure_of(stream.fill(&data, 1)).await,
                stream.ready().await,
                stream.alloc::<u32>(4).await.map(drop),
                device.alloc::<u32>(1 << 20).await.map(drop),
                device.trim().await,
                Err(device.lost().await),
                Device::open("auto").await.map(drop),
                Platform::host(1).map(drop),
                Platform::mock(1).map(drop),
            ]
        });
        let names_fork = |outcome: &Result<()>| {
            (outcome.as_ref()).is_err_and(|error| error.to_string().contains("forked"))
        };
        let wrong = outcomes.iter().position(|outcome| !names_fork(outcome));
        // SAFETY: it ends the process.
        unsafe { libc::_exit(wrong.map_or(0, |index| index as i32 + 1)) };
    }
    let mut status = 0;
    let reaped = (0..10_000).any(|_| {
        std::thread::sleep(Duration::from_millis(2));
        // SAFETY: `status` is valid for the write.
        unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) == child }
    });
    if !reaped {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(child, libc::SIGKILL) };
        return Err("the child hangs".into());
    }
    assert_eq!(status, 0, "call {} is wrong", libc::WEXITSTATUS(status));
    drop(open);
    assert!(block_on(inherited)?);
    Ok(block_on(stream.fill(&data, 1)?)?)
}
