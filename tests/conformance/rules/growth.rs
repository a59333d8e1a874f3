//! Memory, driver objects and threads return to where they were.

use std::sync::{Arc, Barrier};

use futures::future::try_join_all;
use stream_executor::{Device, Result};

use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::Steps;
use crate::support::usage::{library_threads, resident_bytes};
use crate::support::{Gate, eventually, read};

cases![
    hundred_thousand_cycles_of_alloc_launch_and_drop_leave_nothing.long_on(&Target::ALL),
    thousand_short_lived_streams_leave_nothing,
    long_lived_buffer_forgets_its_past_readers,
    idle_and_gated_streams_hold_no_threads,
    threads_of_a_burst_go_away,
    dropping_every_handle_frees_memory_and_modules.only(
        &[Target::Sim],
        "only the simulated driver counts its objects"
    ),
];

/// The threads that may stay with an idle device: one for each of 8 native queues, and a few more.
const RESTING_THREADS: usize = 12;

/// Checks that `work`, done at its full `size` after a warm-up, keeps nothing.
async fn assert_no_growth<Work: Future<Output = Outcome>>(
    cx: Context,
    device: &Device,
    size: usize,
    work: impl Fn(usize) -> Work,
) -> Outcome {
    let at_rest = device.memory_stats();
    work(size / 10).await?;
    // A leak shows in every pass. Native queues that are first used late take their staging memory
    // only once, and all eight together can account for five passes at most.
    for pass in 1.. {
        let before = resident_bytes();
        work(size).await?;
        let grown = resident_bytes().saturating_sub(before);
        if grown < 6 << 20 {
            break;
        }
        assert!(pass < 6, "the process still grows, by {grown} bytes a pass");
    }

    eventually("the buffers are freed", || {
        let stats = device.memory_stats();
        (stats.in_use(), stats.count()) == (at_rest.in_use(), at_rest.count())
    })
    .await;
    eventually("the threads end", || library_threads() <= RESTING_THREADS).await;
    if cx.target == Target::Sim {
        // Pools may keep what the busiest moment needed, but nothing for each cycle.
        let live = sim::control().live();
        assert!(live.streams <= 16 && live.events < 500, "{live:?}");
    }
    Ok(())
}

async fn hundred_thousand_cycles_of_alloc_launch_and_drop_leave_nothing(cx: Context) -> Outcome {
    let device = &cx.device().await?;
    let (steps, stream) = (&Steps::load(device).await?, &device.stream());
    assert_no_growth(cx, device, 100_000, |cycles| async move {
        for cycle in 0..cycles {
            let data = device.alloc(1 + cycle % 7).await?;
            let launch = steps.advance(stream, &data, 1)?;
            if cycle % 64 == 0 {
                launch.await?;
            }
        }
        Ok(stream.synchronize().await?)
    })
    .await
}

async fn thousand_short_lived_streams_leave_nothing(cx: Context) -> Outcome {
    let device = &cx.device().await?;
    let steps = &Steps::load(device).await?;
    assert_no_growth(cx, device, 1000, |streams| async move {
        for _ in 0..streams {
            let (stream, data) = (device.stream(), device.alloc(4096).await?);
            let timer = stream.start_timer()?;
            let _abandoned = stream.start_timer()?;
            steps.advance(&stream, &data, 1)?;
            let elapsed = timer.stop()?;
            device.stream().wait(&stream.record()?)?;
            stream.download(&data)?.await?;
            elapsed.await?;
        }
        Ok(())
    })
    .await
}

async fn long_lived_buffer_forgets_its_past_readers(cx: Context) -> Outcome {
    let device = &cx.device().await?;
    let (weights, out) = (&device.alloc::<u32>(64).await?, &device.alloc(1).await?);
    assert_no_growth(cx, device, 30_000, |readers| async move {
        for reader in 0..readers {
            let start = reader % 64;
            let copy = device
                .stream()
                .copy_to(&weights.slice(start..start + 1)?, out)?;
            if start == 0 {
                copy.await?;
            }
        }
        Ok(read(device, out).await.map(drop)?)
    })
    .await
}

async fn idle_and_gated_streams_hold_no_threads(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let mut streams = Vec::new();
    for _ in 0..300 {
        let (idle, gated) = (device.stream(), device.stream());
        idle.fill(&data, 1)?.await?;
        streams.push((idle, Gate::on(&gated)?.reached().await, gated));
    }
    eventually("the threads end", || library_threads() <= RESTING_THREADS).await;
    Ok(())
}

async fn threads_of_a_burst_go_away(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let barrier = Arc::new(Barrier::new(50));
    let callbacks = (0..50).map(|_| {
        let barrier = Arc::clone(&barrier);
        device.stream().then_do_host_callback(move || {
            barrier.wait();
            library_threads()
        })
    });
    let counts = try_join_all(callbacks.collect::<Result<Vec<_>>>()?).await?;
    assert!(
        counts.into_iter().max() >= Some(50),
        "the count misses threads"
    );
    eventually("the threads end", || library_threads() <= RESTING_THREADS).await;
    drop(device);
    eventually("one thread is left", || library_threads() <= 1).await;
    Ok(())
}

async fn dropping_every_handle_frees_memory_and_modules(cx: Context) -> Outcome {
    let held = || {
        let live = sim::control().live();
        [live.device_bytes, live.pinned_bytes, live.modules]
    };
    for _ in 0..30 {
        let device = cx.device().await?;
        let (steps, data) = (
            Steps::load(&device).await?,
            device.alloc_from(vec![1; 1000]).await?,
        );
        let stream = device.stream();
        let timer = stream.start_timer()?;
        steps.advance(&stream, &data, 1)?;
        timer.stop()?.await?;
        stream.download(&data)?;
        assert!(!held().contains(&0));

        drop((device, steps, data, stream, timer));
        eventually("the driver holds nothing", || held() == [0; 3]).await;
    }
    // The context, its streams and its events last as long as the process, and are used again.
    let live = sim::control().live();
    assert!(
        live.context_retains == 1 && live.streams <= 8 && live.events < 30,
        "{live:?}"
    );
    Ok(())
}
