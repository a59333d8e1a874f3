//! Pipelines across devices: direct copies, and devices that are lost together.

use std::sync::Arc;

use cuda_sim::code;
use stream_executor::{Buffer, Completion, Device, ErrorKind, HostBuffer, Stream};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tracing::Level;

use super::{Several, several, uneven_links};
use crate::harness::{Context, Environment, Outcome, Target, cases, sim};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{
    Gate, Log, assert_error, assert_pending, assert_same, eventually, failure_of, pattern, read,
    settle,
};

const ON_REQUEST: &str = "only the simulated driver fails on request, or counts calls";

cases![
    pipeline_within_a_domain_gives_the_right_values.on_several_devices(),
    fault_loses_the_whole_domain_and_no_other_device
        .on_several_devices()
        .with_faults(),
    domains_that_share_a_device_become_one
        .only(&[Target::Host, Target::Mock], "it needs three devices"),
    device_that_the_domain_has_written_to_is_lost_with_it
        .only(&[Target::Sim], ON_REQUEST)
        .prepare(uneven_links),
    pinned_memory_that_a_lost_member_may_still_write_is_not_handed_back
        .only(&[Target::Sim], ON_REQUEST)
        .prepare(deep_queues),
    domain_of_an_unknown_or_lost_device_is_refused
        .only(&[Target::Host, Target::Mock], "it needs three devices"),
    only_a_domain_is_given_work_before_its_producers_end
        .only(&[Target::Sim], ON_REQUEST)
        .prepare(deep_queues),
    fault_at_any_stage_of_a_pipeline_is_never_a_false_ok
        .only(&[Target::Sim], ON_REQUEST)
        .prepare(uneven_links)
        .rounds(12),
    copy_through_the_host_suggests_peer_access_once
        .only(
            &[Target::Sim, Target::Mock],
            "no other is sure to need the host"
        )
        .prepare(uneven_links),
    copy_through_the_host_passes_through_one_pinned_buffer
        .only(&[Target::Sim], ON_REQUEST)
        .prepare(uneven_links),
    direct_copy_does_not_drain_its_stream
        .only(&[Target::Sim], ON_REQUEST)
        .prepare(deep_queues),
];

const LEN: usize = 300;

/// Some seeds make the driver's queues so short that it takes nothing behind a long kernel.
fn deep_queues(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_QUEUE_DEPTH", "1024");
    uneven_links(environment)
}

/// A stream and a buffer on each of two devices.
struct Pipeline(Vec<(Stream, Steps, Buffer<u32>)>);

impl Pipeline {
    async fn new(devices: &[Device]) -> Outcome<Self> {
        let mut sides = Vec::new();
        for device in &devices[..2] {
            let data = device.alloc_from(pattern(LEN, 1)).await?;
            sides.push((device.stream(), Steps::load(device).await?, data));
        }
        Ok(Self(sides))
    }

    /// Queues an even number of stages, each a kernel and a copy to the other device.
    fn queue(&self, stages: u32) -> Outcome<Vec<Completion<()>>> {
        let mut futures = Vec::new();
        for stage in 0..stages {
            let (stream, steps, data) = &self.0[stage as usize % 2];
            futures.push(steps.advance(stream, data, stage)?);
            futures.push(stream.copy_to(data, &self.0[1 - stage as usize % 2].2)?);
        }
        Ok(futures)
    }

    async fn check(&self, stages: u32) -> Outcome {
        let (stream, _, data) = &self.0[0];
        let expected = pattern(LEN, 1).into_iter();
        let expected = Vec::from_iter(expected.map(|value| (0..stages).fold(value, stepped)));
        assert_eq!(stream.download(data)?.await?, expected);
        Ok(())
    }
}

async fn pipeline_within_a_domain_gives_the_right_values(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.share_failure_domain(&[0, 1]).await?;
    for _ in 0..2 {
        let pipeline = Pipeline::new(&devices).await?;
        pipeline.queue(40)?;
        pipeline.check(40).await?;
        platform.enable_peer_access().await?;
    }
    Ok(())
}

async fn fault_loses_the_whole_domain_and_no_other_device(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.share_failure_domain(&[0, 1]).await?;
    let bystander = devices[1].stream();
    let held = Gate::on(&bystander)?.reached().await;
    let trouble = Trouble::load(cx, &devices[0]).await?;
    let fault = trouble.fault(&devices[0].stream())?.await;
    assert_error(fault, ErrorKind::DeviceLost, &[]);

    let words = ["failure domain", &format!("{} is lost: ", devices[0])];
    assert_error(
        devices[1].alloc::<u8>(1).await,
        ErrorKind::DeviceLost,
        &words,
    );
    assert_error(held.open().await, ErrorKind::DeviceLost, &words);
    for outside in &devices[2..] {
        assert_eq!(read(outside, &outside.alloc_from([7u8]).await?).await?, [7]);
    }
    Ok(())
}

async fn domains_that_share_a_device_become_one(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    for ordinals in [&[][..], &[2], &[0, 1, 0], &[2, 1]] {
        platform.share_failure_domain(ordinals).await?;
    }
    let trouble = Trouble::load(cx, &devices[2]).await?;
    let fault = trouble.fault(&devices[2].stream())?.await;
    assert_error(fault, ErrorKind::DeviceLost, &[]);
    assert!(devices.iter().all(Device::is_lost));
    Ok(())
}

/// Device 0 is sound, so nothing stops the copy that it has been given.
async fn device_that_the_domain_has_written_to_is_lost_with_it(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    platform.share_failure_domain(&[0, 1]).await?;
    let (trouble, src) = (
        Trouble::load(cx, &devices[0]).await?,
        devices[0].alloc::<u32>(4).await?,
    );
    let (stream, dst) = (devices[0].stream(), devices[2].alloc::<u32>(4).await?);
    trouble.slow_copy(&stream, 200, &src.slice(..0)?, &src)?;
    stream.copy_to(&src, &dst)?;
    sim::control().fault_now(1, code::ILLEGAL_ADDRESS);
    assert_error(devices[1].free_memory().await, ErrorKind::DeviceLost, &[]);
    let overwrite = failure_of(devices[2].stream().fill(&dst, 1)).await;
    assert_error(overwrite, ErrorKind::DeviceLost, &["cuda:2", "cuda:1"]);
    Ok(())
}

async fn pinned_memory_that_a_lost_member_may_still_write_is_not_handed_back(
    cx: Context,
) -> Outcome {
    struct Borrowed(OwnedMutexGuard<HostBuffer<u32>>);
    impl AsMut<[u32]> for Borrowed {
        fn as_mut(&mut self) -> &mut [u32] {
            &mut self.0
        }
    }

    let (platform, devices) = several(cx).await?;
    platform.share_failure_domain(&[0, 1]).await?;
    let (trouble, stream) = (Trouble::load(cx, &devices[0]).await?, devices[0].stream());
    let data = devices[0].alloc::<u32>(4).await?;
    let pinned = Arc::new(Mutex::new(devices[0].alloc_pinned::<u32>(4).await?));
    let (items, gate) = (sim::control().items(), Gate::on(&stream)?);
    // The completion waiter wakes at the end of the first kernel, and then gives the rest up.
    let _first = trouble.slow_copy(&stream, 500, &data.slice(..0)?, &data)?;
    trouble.slow_copy(&stream, 20_000, &data.slice(..0)?, &data)?;
    let download = stream.download_into(&data, Borrowed(pinned.clone().lock_owned().await))?;
    gate.open();
    eventually("all are submitted", || sim::control().items() == items + 3).await;
    sim::control().fault_now(1, code::ILLEGAL_ADDRESS);
    assert_error(devices[1].free_memory().await, ErrorKind::DeviceLost, &[]);
    assert_error(download.await, ErrorKind::DeviceLost, &[]);
    eventually("it retires", || devices[0].counters().in_flight() == 0).await;
    settle().await;
    assert!(pinned.try_lock().is_err());
    Ok(())
}

async fn domain_of_an_unknown_or_lost_device_is_refused(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let unknown = platform.share_failure_domain(&[0, 1, 9]).await;
    assert_error(
        unknown,
        ErrorKind::InvalidArgument,
        &["failure domain", "9"],
    );
    let trouble = Trouble::load(cx, &devices[0]).await?;
    let fault = trouble.fault(&devices[0].stream())?.await;
    assert_error(fault, ErrorKind::DeviceLost, &[]);
    let lost = platform.share_failure_domain(&[0, 1]).await;
    assert_error(lost, ErrorKind::DeviceLost, &["failure domain"]);
    assert!(!devices[1].is_lost());
    Ok(())
}

async fn only_a_domain_is_given_work_before_its_producers_end(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let (trouble, none) = (
        Trouble::load(cx, &devices[0]).await?,
        devices[0].alloc(0).await?,
    );
    let waits = || sim::control().calls("cuStreamWaitEvent");
    let (isolated, before) = (Pipeline::new(&devices).await?, waits());
    isolated.queue(4)?;
    isolated.check(4).await?;
    assert_eq!(waits(), before);

    platform.share_failure_domain(&[0, 1]).await?;
    let pipeline = Pipeline::new(&devices).await?;
    let mut first = trouble.slow_copy(&pipeline.0[0].0, 20_000, &none, &none)?;
    pipeline.queue(2)?;
    eventually("the second device has its stage", || waits() > before).await;
    assert_pending(&mut first);
    Ok(())
}

/// The driver releases the other device, whose work then ends as if all were well.
async fn fault_at_any_stage_of_a_pipeline_is_never_a_false_ok(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    platform.share_failure_domain(&[0, 1]).await?;
    let pipeline = Pipeline::new(&devices).await?;
    let gate = Gate::on(&pipeline.0[0].0)?;
    let futures = pipeline.queue(6)?;
    let faulty = cx.round % futures.len();
    sim::control().fault_at(faulty as u64 + 1, code::ILLEGAL_ADDRESS);
    gate.open();
    for future in futures.into_iter().skip(faulty) {
        assert_error(future.await, ErrorKind::DeviceLost, &[]);
    }
    for device in &devices[..2] {
        device.lost().await;
    }
    assert!(!devices[2].is_lost());
    Ok(())
}

async fn direct_copy_does_not_drain_its_stream(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let trouble = Trouble::load(cx, &devices[0]).await?;
    let (near, far) = (
        devices[0].alloc::<u32>(4).await?,
        devices[1].alloc::<u32>(4).await?,
    );
    let (stream, before) = (devices[0].stream(), sim::control().items());
    let mut first = trouble.slow_copy(&stream, 20_000, &near.slice(..0)?, &near)?;
    stream.copy_to(&near, &far)?;
    stream.copy_to(&far, &near)?;
    stream.fill(&near, 1)?;
    let has_all = || sim::control().items() == before + 4;
    eventually("the driver has all four", has_all).await;
    assert_pending(&mut first);
    Ok(())
}

async fn copy_through_the_host_suggests_peer_access_once(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let mut buffers = Vec::new();
    for device in &devices {
        buffers.push(device.alloc::<u32>(4).await?);
    }
    let (log, stream) = (Log::collect(Level::INFO)?, devices[1].stream());
    for _ in 0..3 {
        stream.copy_to(&buffers[0], &buffers[1])?.await?;
    }
    let said = log.take();
    assert!(
        matches!(&said[..], [once] if once.contains("enable_peer_access")),
        "{said:?}"
    );

    // Devices 1 and 2 have no link, so there is nothing to suggest once that is known.
    platform.enable_peer_access().await?;
    stream.copy_to(&buffers[1], &buffers[2])?.await?;
    assert_eq!(log.take(), [""; 0]);
    Ok(())
}

/// The staging of a native queue would be pinned too if either side copied through it.
async fn copy_through_the_host_passes_through_one_pinned_buffer(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let len = (7 << 20) / size_of::<u32>();
    let mut pinned = devices[0].alloc_pinned::<u32>(len).await?;
    pinned.copy_from_slice(&pattern(len, 3));
    let (src, dst) = (devices[0].alloc(len).await?, devices[1].alloc(len).await?);
    let _pinned = devices[0].stream().upload(&src, pinned)?.await?;
    let before = sim::control().calls("cuMemHostAlloc");
    devices[0].stream().copy_to(&src, &dst)?.await?;
    assert_eq!(sim::control().calls("cuMemHostAlloc"), before + 1);
    assert_same(&read(&devices[1], &dst).await?, &pattern(len, 3));
    Ok(())
}
