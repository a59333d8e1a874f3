//! Bursts stay within the stated bounds on threads, and what they took is given back.

use futures::executor::block_on;
use futures::future::join_all;
use stream_executor::{DeviceConfig, ErrorKind, Result};

use crate::harness::{Context, Outcome, Target, cases};
use crate::support::usage::{resident_bytes, with_peak_threads};
use crate::support::{Gate, Witness, assert_error, assert_pending, eventually, settle};

const NO_DRIVER: &str = "no driver takes part";

cases![
    cancelled_write_fails_a_crowd_of_readers_on_few_threads.only(&[Target::Host], NO_DRIVER),
    finished_write_releases_a_crowd_of_readers_on_few_threads.only(&[Target::Host], NO_DRIVER),
    async_callbacks_outside_a_runtime_hold_no_thread.only(&[Target::Host], NO_DRIVER),
    host_callbacks_past_the_cap_wait_their_turn,
    burst_of_streams_is_given_back.only(&[Target::Host], NO_DRIVER),
    graph_of_too_many_separate_slices_is_refused.only(&[Target::Host], NO_DRIVER),
];

/// Two for each of a device's 8 native queues.
const THREADS: usize = 16;

const CROWD: usize = 10_000;

/// Has a crowd of streams read what one writes, and gives their outcomes and the peak of threads.
async fn crowd_behind_a_write(cx: Context, cancels: bool) -> Outcome<(Vec<Result<()>>, usize)> {
    let device = cx.device().await?;
    let (source, copies) = (device.alloc::<u8>(1).await?, device.alloc(CROWD).await?);
    let writer = device.stream();
    let gate = Gate::on(&writer)?.reached().await;
    writer.fill(&source, 1)?;
    let work = async {
        let read = |at| device.stream().copy_to(&source, &copies.slice(at..=at)?);
        let reads = Result::<Vec<_>>::from_iter((0..CROWD).map(read))?;
        match cancels {
            true => writer.cancel(),
            false => drop(gate),
        }
        Result::<_>::Ok(join_all(reads).await)
    };
    let (outcomes, peak) = with_peak_threads(work).await;
    Ok((outcomes?, peak))
}

async fn cancelled_write_fails_a_crowd_of_readers_on_few_threads(cx: Context) -> Outcome {
    let (outcomes, peak) = crowd_behind_a_write(cx, true).await?;
    for outcome in outcomes {
        assert_error(outcome, ErrorKind::Cancelled, &[]);
    }
    assert!(peak <= THREADS, "{peak} threads");
    Ok(())
}

async fn finished_write_releases_a_crowd_of_readers_on_few_threads(cx: Context) -> Outcome {
    let (outcomes, peak) = crowd_behind_a_write(cx, false).await?;
    Result::<()>::from_iter(outcomes)?;
    assert!(peak <= THREADS, "{peak} threads");
    Ok(())
}

fn async_callbacks_outside_a_runtime_hold_no_thread(cx: Context) -> Outcome {
    let device = block_on(cx.device())?;
    let work = async {
        let gates = Result::<Vec<_>>::from_iter((0..500).map(|_| Gate::on(&device.stream())))?;
        let gates = join_all(gates.into_iter().map(Gate::reached)).await;
        Result::<()>::from_iter(join_all(gates.into_iter().map(Gate::open)).await)
    };
    let (outcome, peak) = block_on(with_peak_threads(work));
    assert!(peak <= THREADS, "{peak} threads");
    Ok(outcome?)
}

async fn host_callbacks_past_the_cap_wait_their_turn(cx: Context) -> Outcome {
    let capped = |threads| cx.configured(DeviceConfig::new(0).callback_threads(threads));
    let (device, witness) = (capped(2).await?, Witness::default());
    let first = Gate::blocking(&device.stream())?.reached().await;
    let _second = Gate::blocking(&device.stream())?.reached().await;
    let cancelled = device.stream();
    let skipped = cancelled.then_do_host_callback(witness.closure())?;
    let mut third = device.stream().then_do_host_callback(witness.closure())?;
    // Neither an async callback nor the device's work needs one of those threads.
    device.stream().then_do_async_callback(async || ())?.await?;
    device.alloc::<u8>(1).await?;
    settle().await;
    assert_pending(&mut third);
    cancelled.cancel();
    assert_error(skipped.await, ErrorKind::Cancelled, &[]);

    let fourth = Gate::blocking(&device.stream())?;
    first.open();
    third.await?;
    let (_fourth, mut fifth) = (
        fourth.reached().await,
        device.stream().then_do_host_callback(|| ())?,
    );
    settle().await;
    assert_pending(&mut fifth);
    capped(3).await?;
    fifth.await?;
    assert_eq!(witness.calls(), 1);
    Ok(())
}

async fn burst_of_streams_is_given_back(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let before = resident_bytes();
    let streams = Vec::from_iter((0..200_000).map(|_| device.stream()));
    let (_survivor, taken) = (device.stream(), resident_bytes() - before);
    drop(streams);
    eventually("it is given back", || {
        resident_bytes() < before + taken / 10
    })
    .await;
    Ok(())
}

async fn graph_of_too_many_separate_slices_is_refused(cx: Context) -> Outcome {
    const LIMIT: usize = 1 << 16;
    let device = cx.device().await?;
    let data = device.alloc::<u8>(2 * LIMIT + 2).await?;
    let build = async |slices: usize, stride: usize| {
        let mut builder = device.graph();
        for at in (0..slices).map(|slice| slice * stride) {
            builder.fill(&data.slice(at..=at)?, 1)?;
        }
        builder.build().await
    };
    assert_error(
        build(LIMIT + 1, 2).await,
        ErrorKind::InvalidArgument,
        &["65537", "65536"],
    );
    // Slices that adjoin count as one.
    Ok(device.stream().replay(&build(LIMIT + 1, 1).await?)?.await?)
}
