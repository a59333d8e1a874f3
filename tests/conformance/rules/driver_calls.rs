//! What the CUDA backend asks of the driver as work goes on, which no hardware would change.

use std::collections::BTreeMap;

use stream_executor::{Buffer, Device, DeviceConfig, Result, Stream, StreamConfig};

use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{Steps, stepped};
use crate::support::{Gate, assert_same, pattern, read};

const SIM: &[Target] = &[Target::Sim];
const REASON: &str = "only the simulated driver counts its calls";

cases![
    small_transfers_pin_no_memory_of_their_own_whatever_the_cache_limit
        .only(&[Target::Sim], "it counts driver calls"),
    launches_behind_a_gate_take_about_one_call_each.only(SIM, REASON),
    launches_as_they_come_take_one_call_each_besides_fences.only(SIM, REASON),
    steady_work_creates_nothing.only(SIM, REASON),
    steady_inline_work_creates_nothing.only(SIM, REASON),
    large_transfer_makes_do_with_little_pinned_memory.only(SIM, REASON),
];

const LAUNCHES: u32 = 5000;

/// The driver calls that `work` makes.
async fn calls_of(work: impl Future<Output = Result<()>>) -> Result<BTreeMap<String, u64>> {
    let before = sim::control().call_counts();
    work.await?;
    let mut calls = sim::control().call_counts();
    calls.retain(|name, count| {
        *count -= before.get(name).unwrap_or(&0);
        *count > 0
    });
    Ok(calls)
}

/// The calls for a chain of launches whose futures are dropped, and for the wait for the last.
/// Polls and waits are left out: how many there are depends on how long the device takes.
async fn pipelined(cx: Context, gated: bool) -> Outcome<BTreeMap<String, u64>> {
    let device = cx.device().await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc(1).await?);
    let stream = device.stream();
    steps.advance(&stream, &data, 0)?.await?;
    let calls = calls_of(async {
        let gate = gated.then(|| Gate::on(&stream)).transpose()?;
        for salt in 0..LAUNCHES {
            steps.advance(&stream, &data, salt)?;
        }
        drop(gate);
        stream.synchronize().await
    });
    let mut calls = calls.await?;
    let expected = (0..LAUNCHES).fold(0, stepped);
    assert_eq!(read(&device, &data).await?, [expected]);
    assert_eq!(calls["cuLaunchKernel"], u64::from(LAUNCHES));
    println!("{calls:?}");
    calls.retain(|name, _| name != "cuEventQuery" && name != "cuEventSynchronize");
    Ok(calls)
}

async fn launches_behind_a_gate_take_about_one_call_each(cx: Context) -> Outcome {
    let mut calls = pipelined(cx, true).await?;
    let fences = calls["cuEventRecord"];
    assert!(fences <= u64::from(LAUNCHES.div_ceil(64)) + 2, "{fences}");
    // The pace decides how often a thread takes the stream up anew, and how many fences are in flight.
    // Each fence may cost a new event, and a new thread for the submitter and for the waiter.
    calls.retain(|name, _| name != "cuLaunchKernel" && name != "cuEventRecord");
    assert!(calls.values().sum::<u64>() <= 5 * fences, "{calls:?}");
    Ok(())
}

/// A worker that catches up with the caller records an event, so their number depends on the pace.
async fn launches_as_they_come_take_one_call_each_besides_fences(cx: Context) -> Outcome {
    let calls = pipelined(cx, false).await?;
    let (total, fences) = (calls.values().sum::<u64>(), calls["cuEventRecord"]);
    assert!(fences <= u64::from(LAUNCHES) + 1, "{fences} fences");
    // An event, and a new binding of the context if the next batch is a new job.
    let others = total.saturating_sub(2 * fences);
    assert!(others as f64 <= 1.1 * f64::from(LAUNCHES), "{others} calls");
    Ok(())
}

/// One of each kind of request that a service makes again and again, each awaited.
async fn serve(
    (device, config): (&Device, &StreamConfig),
    steps: &Steps,
    (stream, data): (&Stream, &Buffer<u32>),
    salt: u32,
) -> Result<()> {
    stream.upload(data, [salt; 4])?.await?;
    steps.advance(stream, data, 1)?.await?;
    let timer = stream.start_timer()?;
    steps.advance(stream, data, 2)?;
    timer.stop()?.await?;
    let pinned = device.alloc_pinned(4).await?;
    let pinned = stream.download_into(data, pinned)?.await?;

    let (own, buffer) = (device.stream_with(config.clone()), device.alloc(4).await?);
    own.upload(&buffer, pinned)?;
    steps.advance(&own, &buffer, 3)?;
    let expected = [1, 2, 3].into_iter().fold(salt, stepped);
    assert_eq!(own.download(&buffer)?.await?, [expected; 4]);
    Ok(())
}

async fn assert_steady(cx: Context, config: StreamConfig) -> Outcome {
    const CREATIONS: [&str; 4] = [
        "cuMemAlloc",
        "cuMemHostAlloc",
        "cuEventCreate",
        "cuStreamCreate",
    ];
    let device = cx.device().await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc(4).await?);
    let stream = device.stream_with(config.clone());
    // A pool grows whenever more is in use than ever before, and a race may cause that late. So the
    // steady state is looked for; anything that is made for each request keeps it from being found.
    let mut history = Vec::new();
    for _ in 0..10 {
        let mut calls = calls_of(async {
            for salt in 0..200 {
                serve((&device, &config), &steps, (&stream, &data), salt).await?;
            }
            Ok(())
        })
        .await?;
        calls.retain(|name, _| CREATIONS.iter().any(|creation| name.starts_with(creation)));
        if calls.is_empty() {
            println!("steady after {history:?}");
            assert!(!history.is_empty(), "the first round must make some");
            return Ok(());
        }
        history.push(calls);
    }
    Err(format!("every round made something: {history:?}").into())
}

async fn steady_work_creates_nothing(cx: Context) -> Outcome {
    assert_steady(cx, StreamConfig::new()).await
}

fn steady_inline_work_creates_nothing(cx: Context) -> Outcome {
    let runtime = cx.runtime();
    cx.allow_driver_calls();
    runtime.block_on(assert_steady(cx, StreamConfig::new().inline(true)))
}

async fn large_transfer_makes_do_with_little_pinned_memory(cx: Context) -> Outcome {
    let (device, control) = (cx.device().await?, sim::control());
    let (data, stream) = (device.alloc(4 << 20).await?, device.stream());
    control.fail_call("cuMemHostAlloc", 1, cuda_sim::code::OUT_OF_MEMORY);
    let host = stream.upload(&data, pattern(data.len(), 1))?.await?;
    assert_eq!(control.live().pinned_bytes, 4 << 20);
    assert_same(&stream.download(&data)?.await?, &host);
    assert_eq!(control.live().pinned_bytes, 20 << 20);
    Ok(())
}

async fn small_transfers_pin_no_memory_of_their_own_whatever_the_cache_limit(
    cx: Context,
) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).cache_limit(0)).await?;
    let (stream, data) = (device.stream(), device.alloc_from([0u32; 64]).await?);
    let before = sim::control().calls("cuMemHostAlloc");
    for value in 0..20 {
        stream.upload(&data, [value; 64])?.await?;
        assert_eq!(stream.download(&data)?.await?, [value; 64]);
    }
    assert_eq!(sim::control().calls("cuMemHostAlloc"), before);
    Ok(())
}
