//! A stream's allocations: their order, their failures, and waiting for memory.

use std::pin::Pin;
use std::task::Poll;

use stream_executor::{Buffer, Device, ErrorKind, QueueLimits, Result, Stream, StreamConfig};

use super::caching::{draining, lasting, tiny_gpu, unwritten};
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::Trouble;
use crate::support::{Gate, assert_error, assert_pending, eventually, poll_once, read, settle};

const LIMIT: usize = 4096;

cases![
    cached_allocations_are_ready_at_once_and_written_in_order,
    empty_and_overflowing_requests,
    old_bytes_are_poisoned_when_the_stream_ends_first,
    refused_allocation_frees_its_memory_and_leaves_the_stream,
    waiting_requests_are_served_in_order_polled_or_not,
    dropped_request_gives_up_its_place_and_its_memory,
    request_that_can_never_fit_fails_at_once,
    higher_limit_serves_a_waiting_request,
    wait_ends_with_its_stream,
    wait_ends_with_a_shutdown,
    wait_ends_with_the_device.only(
        &[Target::Mock, Target::Sim],
        "it loses the device from outside"
    ),
    callback_does_not_wait,
    request_waits_when_the_driver_refuses
        .only(&[Target::Sim], "it fills the simulated driver")
        .prepare(tiny_gpu),
    request_that_the_driver_refuses_takes_no_room_from_others
        .only(&[Target::Sim], "it steers the simulated driver")
        .prepare(draining),
    crowd_of_waiting_requests_all_get_their_turn,
];

type Request = Pin<Box<dyn Future<Output = Result<Buffer<u8>>> + Send>>;

fn waiting_stream(device: &Device) -> Stream {
    device.stream_with(StreamConfig::new().wait_for_memory(true))
}

/// A request that has begun to wait.
#[track_caller]
fn waiting(stream: &Stream, bytes: usize) -> Request {
    let stream = stream.clone();
    // SAFETY: no test reads the buffer.
    let mut request: Request = Box::pin(async move { unsafe { stream.alloc_uninit(bytes) }.await });
    assert_pending(&mut request);
    request
}

/// Like [`waiting`], in a task that only a wake-up makes go on.
async fn asleep(stream: &Stream) -> tokio::task::JoinHandle<Result<Buffer<u8>>> {
    let task = tokio::spawn(waiting(stream, 1));
    settle().await;
    assert!(!task.is_finished());
    task
}

/// A device at its limit, and the buffer that fills it.
async fn full(cx: Context) -> Result<(Device, Buffer<u8>)> {
    let device = cx.configured(lasting().memory_limit(LIMIT)).await?;
    let all = unwritten(&device, LIMIT).await?;
    Ok((device, all))
}

/// Leaves `count` blocks of 64 sevens in the cache.
async fn leave_old_bytes(device: &Device, count: usize) -> Result<()> {
    let mut old = Vec::new();
    for _ in 0..count {
        old.push(device.alloc_from([7u32; 64]).await?);
    }
    Ok(())
}

#[track_caller]
fn at_once<T>(future: impl Future<Output = T>) -> T {
    match poll_once(&mut Box::pin(future)) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the first poll is pending"),
    }
}

async fn cached_allocations_are_ready_at_once_and_written_in_order(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    for stream in [device.stream(), waiting_stream(&device)] {
        leave_old_bytes(&device, 3).await?;
        let gate = Gate::on(&stream)?;
        let zeros = at_once(stream.alloc::<u32>(64))?;
        let ones = at_once(stream.alloc_from([1u32; 64]))?;
        // SAFETY: the fill writes all of it first.
        let twos = at_once(unsafe { stream.alloc_uninit::<u32>(64) })?;
        device.stream().fill(&twos, 2)?;
        assert_eq!(read(&device, &twos).await?, [2; 64]);

        let mut early = device.stream().download(&zeros)?;
        settle().await;
        assert_pending(&mut early);
        gate.open();
        assert_eq!(early.await?, [0; 64]);
        assert_eq!(read(&device, &ones).await?, [1; 64]);
    }
    Ok(())
}

async fn empty_and_overflowing_requests(cx: Context) -> Outcome {
    let config = StreamConfig::new().label("decode");
    let stream = cx.device().await?.stream_with(config);
    assert!(at_once(stream.alloc::<u32>(0))?.is_empty());
    assert!(at_once(stream.alloc_from([0u32; 0]))?.is_empty());
    let words = ["allocation", "decode", "overflows"];
    let refused = stream.alloc::<u64>(usize::MAX).await;
    assert_error(refused, ErrorKind::InvalidArgument, &words);
    let refused = stream.alloc::<u8>(isize::MAX as usize).await;
    assert_error(refused, ErrorKind::OutOfMemory, &["decode"]);
    Ok(stream.synchronize().await?)
}

async fn old_bytes_are_poisoned_when_the_stream_ends_first(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    for kind in [ErrorKind::Cancelled, ErrorKind::Callback] {
        leave_old_bytes(&device, 2).await?;
        let stream = device.stream();
        let gate = Gate::on(&stream)?;
        let buffers = [
            stream.alloc(64).await?,
            stream.alloc_from([1u32; 64]).await?,
        ];
        match kind {
            ErrorKind::Cancelled => stream.cancel(),
            _ => drop(gate.fail("no")),
        }
        for buffer in &buffers {
            assert_error(read(&device, buffer).await, kind, &[]);
            let copy = device.alloc::<u32>(64).await?;
            assert_error(device.stream().copy_to(buffer, &copy)?.await, kind, &[]);
            // An overwrite of one half leaves the other poisoned.
            let half = buffer.slice(..32)?;
            device.stream().fill(&half, 3)?;
            assert_eq!(read(&device, &half).await?, [3; 32]);
            assert_error(read(&device, &buffer.slice(32..)?).await, kind, &[]);
        }
        assert_error(stream.alloc::<u32>(64).await, kind, &[]);
        // SAFETY: nothing reads the buffer.
        assert_error(unsafe { stream.alloc_uninit::<u32>(64) }.await, kind, &[]);
    }
    Ok(())
}

async fn refused_allocation_frees_its_memory_and_leaves_the_stream(cx: Context) -> Outcome {
    let limits = QueueLimits::default().hard_operations(1);
    let device = cx.configured(lasting().queue_limits(limits)).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    assert_error(stream.alloc::<u8>(1).await, ErrorKind::QueueFull, &[]);
    assert_error(stream.alloc_from([1u8]).await, ErrorKind::QueueFull, &[]);
    assert_eq!(device.memory_stats().count(), 0);
    gate.open();
    Ok(stream.synchronize().await?)
}

async fn waiting_requests_are_served_in_order_polled_or_not(cx: Context) -> Outcome {
    let device = cx.configured(lasting().memory_limit(LIMIT)).await?;
    let held = unwritten(&device, LIMIT / 2).await?;
    drop(unwritten(&device, 256).await?);
    let mut large = waiting(&waiting_stream(&device), LIMIT);
    // The limit and the cache could serve these two, but it is not their turn.
    let unpolled = waiting(&waiting_stream(&device), 256);
    let mut small = waiting(&waiting_stream(&device), 256);
    settle().await;
    assert_pending(&mut large);
    assert_pending(&mut small);

    drop(held);
    let large = large.await?;
    assert_pending(&mut small);
    drop(large);
    let _small = small.await?;
    assert_eq!(device.memory_stats().count(), 2);
    drop(unpolled);
    assert_eq!(device.memory_stats().count(), 1);
    Ok(())
}

async fn dropped_request_gives_up_its_place_and_its_memory(cx: Context) -> Outcome {
    let device = cx.configured(lasting().memory_limit(LIMIT)).await?;
    let (stream, _held) = (waiting_stream(&device), unwritten(&device, 256).await?);
    let first = waiting(&stream, LIMIT);
    let second = asleep(&stream).await;
    drop(first);
    drop(second.await??);
    assert_eq!(device.memory_stats().in_use(), 256);
    Ok(())
}

async fn request_that_can_never_fit_fails_at_once(cx: Context) -> Outcome {
    let (device, _all) = full(cx).await?;
    let stream = waiting_stream(&device);
    let _ahead = waiting(&stream, 1);
    let refused = at_once(stream.alloc::<u8>(LIMIT + 1));
    assert_error(refused, ErrorKind::OutOfMemory, &["4097", "4096"]);
    Ok(())
}

async fn higher_limit_serves_a_waiting_request(cx: Context) -> Outcome {
    let (device, _all) = full(cx).await?;
    let request = asleep(&waiting_stream(&device)).await;
    cx.configured(lasting().memory_limit(2 * LIMIT)).await?;
    assert_eq!(request.await??.len(), 1);
    Ok(())
}

async fn wait_ends_with_its_stream(cx: Context) -> Outcome {
    let (device, _all) = full(cx).await?;
    let [cancelled, failed, failed_later] = [(); 3].map(|()| waiting_stream(&device));

    let request = asleep(&cancelled).await;
    cancelled.cancel();
    assert_error(request.await?, ErrorKind::Cancelled, &[]);

    let gate = Gate::on(&failed)?;
    let request = asleep(&failed).await;
    gate.fail("queued before");
    assert_error(request.await?, ErrorKind::Callback, &["queued before"]);

    let request = asleep(&failed_later).await;
    Gate::on(&failed_later)?.fail("queued after");
    assert_error(request.await?, ErrorKind::Callback, &["queued after"]);
    Ok(())
}

async fn wait_ends_with_a_shutdown(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let device = platform.device(lasting().memory_limit(LIMIT)).await?;
    let _all = unwritten(&device, LIMIT).await?;
    let request = asleep(&waiting_stream(&device)).await;
    platform.shutdown().await?;
    assert_error(request.await?, ErrorKind::Shutdown, &[]);
    Ok(())
}

async fn wait_ends_with_the_device(cx: Context) -> Outcome {
    let (device, all) = full(cx).await?;
    let request = asleep(&waiting_stream(&device)).await;
    match cx.target {
        Target::Mock => cx.mock().lose(0)?,
        _ => {
            sim::control().fault_at(1, cuda_sim::code::ILLEGAL_ADDRESS);
            assert!(device.stream().fill(&all, 0)?.await.is_err());
        }
    }
    assert_error(request.await?, ErrorKind::DeviceLost, &[]);
    Ok(())
}

async fn callback_does_not_wait(cx: Context) -> Outcome {
    let (device, _all) = full(cx).await?;
    let stream = waiting_stream(&device);
    let own = stream.clone();
    let inside = stream.then_do_async_callback(move || async move { own.alloc::<u8>(1).await })?;
    assert_error(inside.await?, ErrorKind::OutOfMemory, &[]);

    let begun_outside = waiting(&stream, 1);
    let inside = device.stream().then_do_async_callback(|| begun_outside)?;
    assert_error(inside.await?, ErrorKind::OutOfMemory, &[]);
    Ok(())
}

async fn request_waits_when_the_driver_refuses(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    let stream = waiting_stream(&device);
    // With no buffer to wait for, the driver's refusal is final.
    (1..=4)
        .for_each(|nth| sim::control().fail_call("cuMemAlloc", nth, cuda_sim::code::OUT_OF_MEMORY));
    assert_error(stream.alloc::<u8>(256).await, ErrorKind::OutOfMemory, &[]);

    // Rounded up, this takes all that the driver has, and leaves room under the limit.
    let all = unwritten(&device, (1 << 20) - 1).await?;
    let request = asleep(&stream).await;
    drop(all);
    assert_eq!(request.await??.len(), 1);
    Ok(())
}

async fn crowd_of_waiting_requests_all_get_their_turn(cx: Context) -> Outcome {
    let device = cx.configured(lasting().memory_limit(LIMIT)).await?;
    let tasks = Vec::from_iter((0..16u8).map(|task| {
        let stream = waiting_stream(&device);
        tokio::spawn(async move {
            for round in 1..=10 {
                let data = vec![task; round * (400 - usize::from(task))];
                let buffer = stream.alloc_from(data.clone()).await?;
                assert!(stream.download(&buffer)?.await? == data);
            }
            Result::Ok(())
        })
    }));
    for task in tasks {
        let result: Result<()> = task.await?;
        result?;
    }
    eventually("all is freed", || device.memory_stats().count() == 0).await;
    assert!(device.memory_stats().peak() <= LIMIT);
    Ok(())
}

/// The retry of the waiting request empties the cache, and that free waits for the kernel.
async fn request_that_the_driver_refuses_takes_no_room_from_others(cx: Context) -> Outcome {
    let device = cx.configured(lasting().memory_limit(4 * LIMIT)).await?;
    let (trouble, none) = (Trouble::load(cx, &device).await?, device.alloc(0).await?);
    let (_kept, freed) = (
        unwritten(&device, LIMIT).await?,
        unwritten(&device, LIMIT / 2).await?,
    );
    let (control, stream) = (sim::control(), waiting_stream(&device));
    let mut request = waiting(&stream, 3 * LIMIT);
    let (items, frees) = (control.items(), control.calls("cuMemFree"));
    let mut kernel = trouble.slow_copy(&device.stream(), 20_000, &none, &none)?;
    eventually("the kernel runs", || control.items() > items).await;
    control.fail_call("cuMemAlloc", 1, cuda_sim::code::OUT_OF_MEMORY);
    drop(freed);
    eventually("the retry frees", || control.calls("cuMemFree") > frees).await;

    assert_eq!(device.memory_stats().in_use(), LIMIT);
    assert_pending(&mut request);
    assert_pending(&mut kernel);
    Ok(())
}
