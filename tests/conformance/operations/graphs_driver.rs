//! What the CUDA backend asks of the driver for a graph, and what it does when that fails.

use std::collections::BTreeMap;

use cuda_sim::code;
use stream_executor::{Buffer, Device, ErrorKind, Graph, LaunchDims, Result};

use super::graphs::{Stepper, advance, after};
use super::graphs_rules::variables;
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::plain;
use crate::support::{Gate, assert_error, eventually, pattern, poll_once, read};

const SIM: &[Target] = &[Target::Sim];
const REASON: &str = "only the simulated driver counts its calls, and fails on request";

const LAUNCH: &str = "cuGraphLaunch";
const UPDATE: &str = "cuGraphExecKernelNodeSetParams";

cases![
    replay_is_one_graph_launch_and_updates_only_what_changed.only(SIM, REASON),
    driver_has_everything_back_once_the_last_replay_ends.only(SIM, REASON),
    build_that_fails_or_is_dropped_leaks_nothing.only(SIM, REASON),
    failed_update_leaves_no_value_to_a_later_replay.only(SIM, REASON),
    replay_short_of_memory_is_tried_again_and_runs_once.only(SIM, REASON),
    fault_at_each_node_fails_the_replay
        .only(SIM, REASON)
        .rounds(4),
    node_gets_more_shared_memory_than_the_default
        .only(&Target::CUDA_BACKEND, "only CUDA has to ask for it"),
];

/// The driver calls that `work` makes, apart from those that wait or get a stream ready.
async fn calls_of(work: impl Future<Output = Result<()>>) -> Result<BTreeMap<String, u64>> {
    let before = sim::control().call_counts();
    work.await?;
    let mut calls = sim::control().call_counts();
    calls.retain(|name, count| {
        *count -= before.get(name).unwrap_or(&0);
        let chores = ["cuEvent", "cuStream", "cuCtx", "cuThread"];
        *count > 0 && !chores.iter().any(|chore| name.starts_with(chore))
    });
    Ok(calls)
}

async fn all_graphs_destroyed() {
    eventually("no graph is left", || sim::control().live().graphs == 0).await;
}

/// A graph of four nodes, of every kind.
async fn every_kind(device: &Device, data: &Buffer<u32>) -> Result<Graph> {
    let kernel = plain(device, "advance").await?;
    let mut builder = device.graph();
    builder.fill(data, 1)?;
    advance(&mut builder, &kernel, data, 2u32)?;
    builder.copy_to(&data.slice(..1)?, &data.slice(1..)?)?;
    advance(&mut builder, &kernel, data, 3u32)?;
    builder.build().await
}

async fn replay_is_one_graph_launch_and_updates_only_what_changed(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, data) = (
        plain(&device, "advance").await?,
        device.alloc::<u32>(4).await?,
    );
    let mut builder = device.graph();
    let (a, b) = (builder.scalar(1u32), builder.scalar(2u32));
    builder.fill(&data.cast::<u64>()?, 1)?;
    builder.fill(&data.slice(..1)?, 1)?;
    builder.copy_to(&data.slice(..2)?, &data.slice(2..)?)?;
    for _ in 0..20 {
        advance(&mut builder, &kernel, &data, 7u32)?;
    }
    for salt in [a, b, b] {
        advance(&mut builder, &kernel, &data, salt)?;
    }
    let (graph, stream) = (builder.build().await?, device.stream());
    for (x, y, updates) in [
        (1, 2, 0),
        (5, 2, 1),
        (5, 2, 0),
        (5, 6, 2),
        (1, 2, 3),
        (1, 2, 0),
    ] {
        // SAFETY: the salts do not change what the kernel touches.
        let replay = async { unsafe { stream.replay_with(&graph, [a.bind(x), b.bind(y)])? }.await };
        let mut expected = BTreeMap::from([(LAUNCH.to_owned(), 1)]);
        expected.extend((updates > 0).then(|| (UPDATE.to_owned(), updates)));
        assert_eq!(calls_of(replay).await?, expected);
        let last = after([7; 20].into_iter().chain([x, y, y]));
        assert_eq!(read(&device, &data).await?[3], last);
    }
    Ok(())
}

async fn driver_has_everything_back_once_the_last_replay_ends(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, stream) = (device.alloc(2).await?, device.stream());
    let gate = Gate::on(&stream)?;
    stream.replay(&every_kind(&device, &data).await?)?;
    let live = sim::control().live();
    assert_eq!((live.graphs, live.modules), (2, 1));
    gate.open();
    assert_eq!(read(&device, &data).await?, [after([1, 2, 3]); 2]);
    all_graphs_destroyed().await;
    eventually("the module is unloaded", || {
        sim::control().live().modules == 0
    })
    .await;
    Ok(())
}

async fn build_that_fails_or_is_dropped_leaks_nothing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc(2).await?;
    for call in [
        "cuGraphCreate",
        "cuGraphAddMemsetNode",
        "cuGraphAddKernelNode",
        "cuGraphAddMemcpyNode",
        "cuGraphInstantiateWithFlags",
    ] {
        sim::control().fail_call(call, 1, code::INVALID_VALUE);
        let words = ["building a graph on cuda:0", call];
        assert_error(
            every_kind(&device, &data).await,
            ErrorKind::InvalidArgument,
            &words,
        );
        // A lack of memory gets a second try.
        sim::control().fail_call(call, 1, code::OUT_OF_MEMORY);
        device.stream().replay(&every_kind(&device, &data).await?)?;
        assert_eq!(read(&device, &data).await?, [after([1, 2, 3]); 2]);
        all_graphs_destroyed().await;
    }
    let (mut builder, before) = (device.graph(), sim::control().calls("cuGraphDestroy"));
    builder.fill(&data, 1)?;
    drop(data);
    drop(poll_once(&mut Box::pin(builder.build())));
    device.trim().await?;
    let is_destroyed = || sim::control().calls("cuGraphDestroy") > before;
    eventually("the dropped build is undone", is_destroyed).await;
    all_graphs_destroyed().await;
    Ok(())
}

async fn failed_update_leaves_no_value_to_a_later_replay(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, data) = (plain(&device, "advance").await?, device.alloc(1).await?);
    let mut builder = device.graph();
    let salt = builder.scalar(1u32);
    builder.fill(&data, 0)?;
    advance(&mut builder, &kernel, &data, salt)?;
    advance(&mut builder, &kernel, &data, salt)?;
    let graph = builder.build().await?;
    for (call, nth) in [(UPDATE, 1), (UPDATE, 2), (LAUNCH, 1)] {
        sim::control().fail_call(call, nth, code::INVALID_VALUE);
        // SAFETY: the salt does not change what the kernel touches.
        let failed = unsafe { device.stream().replay_with(&graph, [salt.bind(9)])? };
        let words = ["replay on cuda:0", call];
        assert_error(failed.await, ErrorKind::InvalidArgument, &words);
        assert_error(
            read(&device, &data).await,
            ErrorKind::InvalidArgument,
            &words,
        );
        device.stream().replay(&graph)?;
        assert_eq!(read(&device, &data).await?, [after([1, 1])]);
    }
    Ok(())
}

async fn replay_short_of_memory_is_tried_again_and_runs_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (stepper, stream) = (Stepper::new(&device).await?, device.stream());
    for (salt, call) in [(2, UPDATE), (3, LAUNCH)] {
        sim::control().fail_call(call, 1, code::OUT_OF_MEMORY);
        stepper.step(&stream, salt)?.await?;
    }
    assert_eq!(read(&device, &stepper.data).await?, [after([2, 3])]);
    Ok(())
}

async fn fault_at_each_node_fails_the_replay(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let graph = every_kind(&device, &device.alloc(2).await?).await?;
    sim::control().fault_at(cx.round as u64 % 4 + 1, code::ILLEGAL_ADDRESS);
    let replay = device.stream().replay(&graph)?;
    assert_error(replay.await, ErrorKind::DeviceLost, &["700"]);
    Ok(())
}

async fn node_gets_more_shared_memory_than_the_default(cx: Context) -> Outcome {
    const WORDS: usize = 14 << 10;
    let device = cx.device().await?;
    let mirror = variables(&device).await?.kernel("mirror_many").await?;
    let mut expected = pattern(WORDS, 1);
    let data = device.alloc_from(expected.clone()).await?;
    let (mut builder, dims) = (device.graph(), LaunchDims::from((1, 256)));
    // SAFETY: the kernel touches as many elements, and as many words of shared memory.
    unsafe { builder.launch(&mirror, dims.shared_bytes(4 * WORDS), (WORDS as u32, &data))? };
    device.stream().replay(&builder.build().await?)?;
    expected.reverse();
    assert!(read(&device, &data).await? == expected);
    Ok(())
}
