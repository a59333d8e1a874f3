//! Queues and memory are bounded: callers wait at a soft limit and are refused at a hard one.

use stream_executor::{Device, DeviceConfig, ErrorKind, QueueLimits, Result};

use crate::harness::{Context, Outcome, cases};
use crate::support::usage::resident_bytes;
use crate::support::{Gate, Witness, assert_error, assert_pending, read, settle};

cases![
    ready_waits_at_the_streams_operation_limit,
    ready_waits_at_the_streams_byte_limit,
    ready_waits_at_the_devices_operation_limit,
    ready_waits_at_the_devices_byte_limit,
    ready_is_first_come_first_served,
    dropped_or_forgotten_ready_does_not_hold_up_the_line,
    full_stream_does_not_hold_up_the_ready_of_another,
    ready_fails_when_its_stream_does,
    default_soft_limit_is_about_a_thousand_operations,
    hard_operation_limit_refuses_and_recovers,
    hard_byte_limit_refuses_and_recovers,
    lone_transfer_over_the_hard_byte_limit_is_admitted,
    skipped_and_refused_work_gives_its_room_back,
    flood_is_refused_in_bounded_memory,
    flood_of_events_and_waits_is_bounded,
    producers_that_await_ready_are_never_refused,
    request_after_out_of_memory_succeeds,
    allocation_at_the_limit_waits_for_a_dropped_buffer,
    cached_memory_gives_way_to_another_size,
    request_beyond_any_device_is_out_of_memory,
];

const MIB: usize = 1 << 20;

pub(super) async fn limited(cx: Context, limits: QueueLimits) -> Result<Device> {
    cx.configured(DeviceConfig::new(0).queue_limits(limits))
        .await
}

/// Queues a gate and three uploads of 100 bytes, which must be just what reaches the soft limit.
async fn check_soft_limit(cx: Context, limits: QueueLimits, holds_other_streams: bool) -> Outcome {
    let device = limited(cx, limits).await?;
    let data = device.alloc::<u8>(100).await?;
    let (stream, other) = (device.stream(), device.stream());
    let gate = Gate::on(&stream)?;
    for _ in 0..3 {
        stream.ready().await?;
        stream.upload(&data, vec![1; 100])?;
    }

    let (mut own, mut others) = (Box::pin(stream.ready()), Box::pin(other.ready()));
    assert_pending(&mut own);
    if holds_other_streams {
        assert_pending(&mut others);
    } else {
        others.as_mut().await?;
    }
    // A soft limit refuses nothing.
    let download = stream.download(&data)?;
    settle().await;
    assert_pending(&mut own);

    gate.open();
    own.await?;
    if holds_other_streams {
        others.await?;
    }
    assert_eq!(download.await?, [1; 100]);
    Ok(())
}

async fn ready_waits_at_the_streams_operation_limit(cx: Context) -> Outcome {
    check_soft_limit(cx, QueueLimits::default().stream_operations(4), false).await
}

async fn ready_waits_at_the_streams_byte_limit(cx: Context) -> Outcome {
    check_soft_limit(cx, QueueLimits::default().stream_bytes(300), false).await
}

async fn ready_waits_at_the_devices_operation_limit(cx: Context) -> Outcome {
    check_soft_limit(cx, QueueLimits::default().device_operations(4), true).await
}

async fn ready_waits_at_the_devices_byte_limit(cx: Context) -> Outcome {
    check_soft_limit(cx, QueueLimits::default().device_bytes(300), true).await
}

/// Each task takes the one free place with a gate, so the order of the gates is that of service.
async fn ready_is_first_come_first_served(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().device_operations(1)).await?;
    let mut gate = Gate::on(&device.stream())?;
    let (serve, mut served) = tokio::sync::mpsc::unbounded_channel();
    let streams = [(); 8].map(|()| device.stream());
    let mut line = Vec::new();
    for (place, stream) in streams.iter().enumerate() {
        let serve = serve.clone();
        let mut turn = Box::pin(async move {
            stream.ready().await?;
            serve.send((place, Gate::on(stream)?)).ok();
            Result::<()>::Ok(())
        });
        assert_pending(&mut turn);
        line.push(turn);
    }
    // The latest arrival is polled first, so that it would jump the line if it could.
    let line = futures::future::try_join_all(line.into_iter().rev());
    let server = async {
        for expected in 0..8 {
            gate.open();
            let (place, next) = served.recv().await.expect("a sender is alive");
            assert_eq!(place, expected);
            gate = next;
        }
    };
    tokio::join!(line, server).0?;
    Ok(())
}

async fn dropped_or_forgotten_ready_does_not_hold_up_the_line(cx: Context) -> Outcome {
    let limits = QueueLimits::default().stream_operations(1);
    let stream = limited(cx, limits.device_operations(1)).await?.stream();
    let gate = Gate::on(&stream)?;
    let [mut early, mut woken, mut forgotten, mut last] =
        [(); 4].map(|()| Box::pin(stream.ready()));
    for ready in [&mut early, &mut woken, &mut forgotten, &mut last] {
        assert_pending(ready);
    }
    drop(early);
    std::mem::forget(forgotten);
    gate.open().await?;
    settle().await;
    drop(woken);
    Ok(last.await?)
}

async fn full_stream_does_not_hold_up_the_ready_of_another(cx: Context) -> Outcome {
    let limits = QueueLimits::default().stream_operations(1);
    let device = limited(cx, limits.device_operations(2)).await?;
    let (stuck, moving) = (device.stream(), device.stream());
    let (_stuck_gate, gate) = (Gate::on(&stuck)?, Gate::on(&moving)?);
    let (mut first, mut second) = (Box::pin(stuck.ready()), Box::pin(moving.ready()));
    assert_pending(&mut first);
    assert_pending(&mut second);
    gate.open();
    tokio::select! {
        _ = first => panic!("the full stream is ready"),
        ready = second => Ok(ready?),
    }
}

async fn ready_fails_when_its_stream_does(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().device_operations(1)).await?;
    let _gate = Gate::on(&device.stream())?;
    let stream = device.stream();
    let waiter = tokio::spawn({
        let stream = stream.clone();
        async move { stream.ready().await }
    });
    settle().await;
    stream.cancel();
    assert_error(waiter.await?, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn default_soft_limit_is_about_a_thousand_operations(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let _gate = Gate::on(&stream)?;
    for _ in 0..500 {
        stream.then_do_host_callback(|| ())?;
    }
    stream.ready().await?;
    for _ in 0..1500 {
        stream.then_do_host_callback(|| ())?;
    }
    assert_pending(&mut Box::pin(stream.ready()));
    Ok(())
}

async fn hard_operation_limit_refuses_and_recovers(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().hard_operations(37)).await?;
    let data = device.alloc::<u32>(1).await?;
    let (stream, other) = (device.stream(), device.stream());
    let witness = Witness::default();
    let gate = Gate::on(&stream)?;
    for value in 1..37 {
        stream.fill(&data, value)?;
    }

    let words = ["37", cx.target.device_name()];
    assert_error(stream.fill(&data, 99), ErrorKind::QueueFull, &words);
    assert_error(
        other.then_do_host_callback(witness.closure()),
        ErrorKind::QueueFull,
        &words,
    );
    let (event, synchronized) = (stream.record()?, stream.synchronize());
    gate.open();
    event.await?;
    synchronized.await?;

    assert_eq!(other.download(&data)?.await?, [36]);
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn hard_byte_limit_refuses_and_recovers(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().hard_bytes(2500)).await?;
    let data = device.alloc::<u8>(1000).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    stream.upload(&data, vec![1; 1000])?;
    stream.download(&data)?;

    assert_error(
        stream.upload(&data, vec![2; 1000]),
        ErrorKind::QueueFull,
        &["2500"],
    );
    assert_error(stream.download(&data), ErrorKind::QueueFull, &["2500"]);
    // A fill holds no host bytes.
    stream.fill(&data.slice(..1)?, 3)?;
    gate.open();
    stream.synchronize().await?;
    assert_eq!(stream.download(&data)?.await?[..2], [3, 1]);
    Ok(())
}

async fn lone_transfer_over_the_hard_byte_limit_is_admitted(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().hard_bytes(100)).await?;
    let data = device.alloc::<u8>(1000).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    let upload = stream.upload(&data, vec![1; 1000])?;
    assert_error(stream.download(&data), ErrorKind::QueueFull, &["100"]);
    gate.open();
    upload.await?;
    assert_eq!(stream.download(&data)?.await?, [1; 1000]);
    Ok(())
}

async fn skipped_and_refused_work_gives_its_room_back(cx: Context) -> Outcome {
    let soft = QueueLimits::default().device_operations(1).device_bytes(1);
    let device = limited(cx, soft.hard_operations(4).hard_bytes(300)).await?;
    let data = device.alloc::<u8>(100).await?;
    for round in 0..50 {
        let stream = device.stream();
        stream.ready().await?;
        let gate = Gate::on(&stream)?;
        assert_error(
            stream.upload(&data, vec![0; 99]),
            ErrorKind::InvalidArgument,
            &[],
        );
        for _ in 0..3 {
            stream.upload(&data, vec![1; 100])?;
        }
        assert_error(stream.download(&data), ErrorKind::QueueFull, &[]);
        if round % 2 == 0 {
            stream.cancel();
        } else {
            gate.fail("skip them");
        }
    }
    Ok(())
}

async fn flood_is_refused_in_bounded_memory(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().hard_bytes(32 * MIB)).await?;
    let data = device.alloc::<u8>(MIB).await?;
    let stream = device.stream();
    let _gate = Gate::on(&stream)?;
    let before = resident_bytes();
    let mut accepted = 0;
    for _ in 0..500 {
        match stream.upload(&data, vec![1; MIB]) {
            Ok(_) => accepted += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::QueueFull),
        }
    }
    assert_eq!(accepted, 32);
    let grown = resident_bytes().saturating_sub(before);
    assert!(grown < 64 * MIB, "grew by {grown} bytes");
    Ok(())
}

/// Markers are never refused for a limit, so dropped ones must not pile up behind a gate.
async fn flood_of_events_and_waits_is_bounded(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().hard_operations(1000)).await?;
    let (stream, waiter) = (device.stream(), device.stream());
    let _gate = Gate::on(&stream)?;
    let before = resident_bytes();
    for _ in 0..300_000 {
        drop(stream.synchronize());
        if let Err(error) = waiter.wait(&stream.record()?) {
            assert_eq!(error.kind(), ErrorKind::QueueFull);
        }
    }
    let grown = resident_bytes().saturating_sub(before);
    assert!(grown < 4 * MIB, "grew by {grown} bytes");
    Ok(())
}

async fn producers_that_await_ready_are_never_refused(cx: Context) -> Outcome {
    // Each of the 8 producers can pass `ready` just below the soft limit.
    let soft = QueueLimits::default()
        .stream_operations(4)
        .device_operations(16);
    let device = limited(cx, soft.hard_operations(16 + 8)).await?;
    let data = device.alloc::<u32>(8).await?;
    let mut producers = Vec::new();
    for index in 0..8 {
        let (stream, own) = (device.stream(), data.slice(index..index + 1)?);
        producers.push(tokio::spawn(async move {
            for value in 0..1000 {
                stream.ready().await?;
                stream.fill(&own, value)?;
            }
            stream.synchronize().await
        }));
    }
    for producer in producers {
        producer.await??;
    }
    assert_eq!(read(&device, &data).await?, [999; 8]);
    Ok(())
}

async fn request_after_out_of_memory_succeeds(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).memory_limit(8 * MIB))
        .await?;
    let held = device.alloc::<u8>(4 * MIB).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    let fill = stream.fill(&held, 1)?;

    // The gated buffer is still in use, so there is nothing to wait for.
    let words = [cx.target.device_name(), "6291456", "8388608"];
    assert_error(
        device.alloc::<u8>(6 * MIB).await,
        ErrorKind::OutOfMemory,
        &words,
    );
    assert_error(
        device.alloc_from(vec![1u8; 6 * MIB]).await,
        ErrorKind::OutOfMemory,
        &words,
    );
    let _fits = device.alloc::<u8>(4 * MIB).await?;
    gate.open();
    fill.await?;
    assert!(!device.is_lost());
    assert_eq!(device.memory_stats().peak(), 8 * MIB);
    Ok(())
}

async fn allocation_at_the_limit_waits_for_a_dropped_buffer(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).memory_limit(MIB))
        .await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    stream.fill(&device.alloc::<u8>(MIB).await?, 1)?;

    let mut next = Box::pin(device.alloc::<u8>(MIB));
    assert_pending(&mut next);
    settle().await;
    assert_pending(&mut next);
    gate.open();
    assert!(read(&device, &next.await?).await? == [0; MIB]);
    Ok(())
}

async fn cached_memory_gives_way_to_another_size(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).memory_limit(8 * MIB))
        .await?;
    for mebibytes in [8, 1, 7, 2, 6, 3, 8] {
        let data = device.alloc::<u8>(mebibytes * MIB).await?;
        device.stream().fill(&data, 1)?;
        let stats = device.memory_stats();
        assert!(stats.in_use() + stats.cached() <= 8 * MIB, "{stats:?}");
    }
    Ok(())
}

async fn request_beyond_any_device_is_out_of_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let words = [cx.target.device_name(), "1152921504606846976"];
    assert_error(
        device.alloc::<u8>(1 << 60).await,
        ErrorKind::OutOfMemory,
        &words,
    );
    assert_eq!(device.memory_stats().in_use(), 0);
    assert_eq!(read(&device, &device.alloc_from([1u8]).await?).await?, [1]);
    Ok(())
}
