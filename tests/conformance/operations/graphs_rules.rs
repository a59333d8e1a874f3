//! A replay is one operation to the rules of ordering, ownership and failure.

use stream_executor::{
    Buffer, Device, DeviceConfig, ErrorKind, Graph, LaunchShape, Module, ModuleSpec, Result,
};

use super::graphs::{Stepper, advance, after};
use crate::harness::{Context, Outcome, Target, cases, pocl};
use crate::kernels::{Steps, Trouble, plain};
use crate::model::{Several, several};
use crate::support::{Gate, assert_error, assert_pending, eventually, failure_of, read, settle};

const CAUSE: &str = "the writer failed";
const NO_SYMBOLS: &str = "OpenCL has no way to reach a variable";

cases![
    replay_waits_for_what_conflicts_and_for_nothing_else,
    later_work_waits_only_where_it_conflicts_with_a_replay,
    replays_of_one_graph_run_in_call_order,
    replays_that_write_no_buffer_are_ordered_too,
    only_bytes_that_are_read_first_fail_on_poison,
    cancelled_replay_poisons_exactly_what_it_writes,
    replay_that_has_started_ends_in_spite_of_a_cancel.only(
        &[Target::Host],
        "only a Rust kernel can tell that it is running"
    ),
    variables_are_ordered_against_a_graphs_launches.except(&[Target::OpenCl], NO_SYMBOLS),
    graph_that_reads_a_variable_waits_for_launches.except(&[Target::OpenCl], NO_SYMBOLS),
    queued_replay_needs_no_handle_and_then_frees_everything,
    allocation_does_not_wait_for_memory_that_a_graph_keeps,
    fault_within_a_graph_fails_the_replay_and_all_after.prepare(pocl::allow_faults),
    lost_peer_fails_the_replay_but_not_its_device
        .on_several_devices()
        .with_faults()
        .except(
            &[Target::OpenCl, Target::Cuda],
            "two devices may have no link, or fail as one"
        ),
];

fn element(data: &Buffer<u32>, index: usize) -> Result<Buffer<u32>> {
    data.slice(index..=index)
}

/// Five elements, and a graph that uses them so: 0 is read; 1 is overwritten, then read; 2 is read,
/// then overwritten; 3 is not touched; 4 is overwritten.
async fn mixed(device: &Device) -> Result<(Buffer<u32>, Graph)> {
    let data = device.alloc_from([10, 11, 12, 13, 14]).await?;
    let mut builder = device.graph();
    builder.copy_to(&element(&data, 0)?, &element(&data, 1)?)?;
    builder.copy_to(&element(&data, 2)?, &element(&data, 4)?)?;
    builder.copy_to(&element(&data, 1)?, &element(&data, 2)?)?;
    Ok((data, builder.build().await?))
}

/// Each element of [`mixed`], with whether another operation writes it, and whether that conflicts.
fn conflicts() -> impl Iterator<Item = (usize, bool, bool)> {
    let both = |index| {
        [
            (index, true, index != 3),
            (index, false, index != 3 && index != 0),
        ]
    };
    (0..5).flat_map(both)
}

async fn replay_waits_for_what_conflicts_and_for_nothing_else(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, graph) = mixed(&device).await?;
    for (index, writes, conflicts) in conflicts() {
        let (held, one) = (device.stream(), element(&data, index)?);
        let gate = Gate::on(&held)?;
        match writes {
            true => drop(held.fill(&one, 1)?),
            false => drop(held.download(&one)?),
        }
        let mut replay = device.stream().replay(&graph)?;
        if conflicts {
            settle().await;
            assert_pending(&mut replay);
            drop(gate);
        }
        replay.await?;
    }
    Ok(())
}

async fn later_work_waits_only_where_it_conflicts_with_a_replay(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, graph) = mixed(&device).await?;
    let spare = device.alloc(1).await?;
    for (index, writes, conflicts) in conflicts() {
        let (held, one) = (device.stream(), element(&data, index)?);
        let gate = Gate::on(&held)?;
        held.replay(&graph)?;
        let mut later = match writes {
            true => device.stream().fill(&one, 1)?,
            false => device.stream().copy_to(&one, &spare)?,
        };
        if conflicts {
            settle().await;
            assert_pending(&mut later);
            drop(gate);
        }
        later.await?;
    }
    Ok(())
}

async fn replays_of_one_graph_run_in_call_order(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let stepper = Stepper::new(&device).await?;
    let streams = [(); 12].map(|()| device.stream());
    let gates = streams.iter().map(Gate::on).collect::<Result<Vec<_>>>()?;
    for salt in 0..60 {
        stepper.step(&streams[salt as usize * 5 % 12], salt)?;
    }
    gates.into_iter().rev().for_each(drop);
    assert_eq!(read(&device, &stepper.data).await?, [after(0..60)]);
    Ok(())
}

async fn replays_that_write_no_buffer_are_ordered_too(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let nothing = plain(&device, "nothing").await?;
    let mut builder = device.graph();
    // SAFETY: the kernel touches no memory.
    unsafe { builder.launch(&nothing, (1, 1), ())? };
    let (graph, held) = (builder.build().await?, device.stream());
    let gate = Gate::on(&held)?;
    let first = held.replay(&graph)?;
    let mut second = device.stream().replay(&graph)?;
    settle().await;
    assert_pending(&mut second);
    // It is only an order, through which no failure passes.
    gate.fail(CAUSE);
    assert_error(first.await, ErrorKind::Callback, &[CAUSE]);
    Ok(second.await?)
}

async fn only_bytes_that_are_read_first_fail_on_poison(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for index in 0..5 {
        let ((data, graph), failing) = (mixed(&device).await?, device.stream());
        let gate = Gate::on(&failing)?;
        failing.fill(&element(&data, index)?, 1)?;
        let replay = device.stream().replay(&graph)?;
        gate.fail(CAUSE);
        if index == 0 || index == 2 {
            assert_error(replay.await, ErrorKind::Callback, &[CAUSE]);
            continue;
        }
        replay.await?;
        assert_eq!(read(&device, &data.slice(..3)?).await?, [10, 10, 10]);
        assert_eq!(read(&device, &data.slice(4..)?).await?, [12]);
        assert_eq!(read(&device, &data).await.is_err(), index == 3);
    }
    Ok(())
}

async fn cancelled_replay_poisons_exactly_what_it_writes(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let ((data, graph), stream) = (mixed(&device).await?, device.stream());
    let _gate = Gate::on(&stream)?;
    let replay = stream.replay(&graph)?;
    stream.cancel();
    assert_error(replay.await, ErrorKind::Cancelled, &[]);
    assert_error(stream.replay(&graph), ErrorKind::Cancelled, &[]);
    let mut left = Vec::new();
    for index in 0..5 {
        left.push(read(&device, &element(&data, index)?).await.ok());
    }
    assert_eq!(left, [Some(vec![10]), None, None, Some(vec![13]), None]);

    // The graph itself is unharmed.
    device.stream().fill(&element(&data, 2)?, 7)?;
    device.stream().replay(&graph)?;
    assert_eq!(read(&device, &data).await?, [10, 10, 10, 13, 7]);
    Ok(())
}

async fn replay_that_has_started_ends_in_spite_of_a_cancel(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, stream) = (device.alloc::<u32>(1).await?, device.stream());
    let own = stream.clone();
    let spec = ModuleSpec::rust("cancel", move |_: LaunchShape| own.cancel());
    let cancel = device.load(spec).await?.kernel("cancel").await?;
    let mut builder = device.graph();
    // SAFETY: the kernel is safe Rust.
    unsafe { builder.launch(&cancel, (1, 1), ())? };
    builder.fill(&data, 1)?;
    let (graph, gate) = (builder.build().await?, Gate::on(&stream)?);
    let (replay, next) = (stream.replay(&graph)?, stream.download(&data)?);
    gate.open();
    replay.await?;
    assert_error(next.await, ErrorKind::Cancelled, &[]);
    assert_eq!(read(&device, &data).await?, [1]);
    Ok(())
}

pub(super) async fn variables(device: &Device) -> Result<Module> {
    let spec = ModuleSpec::cuda(include_str!("../kernels/variables.cu"));
    device.load(spec.named("variables.cu")).await
}

async fn variables_are_ordered_against_a_graphs_launches(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (module, data) = (
        variables(&device).await?,
        device.alloc_from([1u32; 4]).await?,
    );
    let factors = module.symbol::<u32>("factors").await?;
    let launches = module.symbol::<u32>("launches").await?;
    let mut builder = device.graph();
    builder.fill(&factors.slice(..2)?, 3)?;
    let apply = module.kernel("apply").await?;
    // SAFETY: the kernel touches four elements, and only this graph launches it.
    unsafe { builder.launch(&apply, (1, 4), (&data,))? };
    let (graph, held) = (builder.build().await?, device.stream());
    let gate = Gate::on(&held)?;
    held.fill(&factors.slice(2..)?, 5)?;
    device.stream().replay(&graph)?;
    let count = device.stream().download(&launches)?;
    device.stream().fill(&factors, 2)?;
    device.stream().replay(&graph)?;
    gate.open();
    assert_eq!(count.await?, [1]);
    assert_eq!(read(&device, &data).await?, [9, 9, 10, 10]);
    Ok(())
}

async fn graph_that_reads_a_variable_waits_for_launches(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = variables(&device).await?;
    let (apply, launches) = (
        module.kernel("apply").await?,
        module.symbol::<u32>("launches").await?,
    );
    let (data, seen) = (device.alloc::<u32>(8).await?, device.alloc(1).await?);
    let mut builder = device.graph();
    builder.copy_to(&launches, &seen)?;
    let held = device.stream();
    let gate = Gate::on(&held)?;
    // SAFETY: each launch touches four elements, and the copy keeps the two apart.
    unsafe {
        builder.launch(&apply, (1, 4), (data.slice(..4)?,))?;
        held.launch(&apply, (1, 4), (data.slice(4..)?,))?;
    }
    let mut replay = device.stream().replay(&builder.build().await?)?;
    settle().await;
    assert_pending(&mut replay);
    gate.open();
    assert_eq!(read(&device, &seen).await?, [1]);
    Ok(())
}

async fn queued_replay_needs_no_handle_and_then_frees_everything(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (stream, out) = (device.stream(), device.alloc::<u32>(4).await?);
    let (kernel, scratch) = (
        plain(&device, "advance").await?,
        device.alloc::<u32>(4).await?,
    );
    let mut builder = device.graph();
    builder.fill(&scratch.cast::<u64>()?, 2 << 32 | 1)?;
    advance(&mut builder, &kernel, &scratch, 5u32)?;
    builder.copy_to(&scratch, &out)?;
    drop((kernel, scratch));
    let gate = Gate::on(&stream)?;
    stream.replay(&builder.build().await?)?;
    drop(stream);

    let canaries = [device.alloc::<u32>(4).await?, device.alloc(4).await?];
    gate.open();
    assert_eq!(
        read(&device, &out).await?,
        [after([1, 5]), after([2, 5])].repeat(2)
    );
    for canary in canaries {
        assert_eq!(read(&device, &canary).await?, [0; 4]);
    }
    let only_out_is_left = || device.memory_stats().count() == 1;
    eventually("the graph's memory is freed", only_out_is_left).await;
    Ok(())
}

async fn allocation_does_not_wait_for_memory_that_a_graph_keeps(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).memory_limit(6000))
        .await?;
    let mut builder = device.graph();
    builder.fill(&device.alloc::<u8>(4000).await?, 1)?;
    let graph = builder.build().await?;
    assert_error(device.alloc::<u8>(4000).await, ErrorKind::OutOfMemory, &[]);
    // Once only a replay has the memory, it is worth waiting for.
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    stream.replay(&graph)?;
    drop(graph);
    let mut waiting = Box::pin(device.alloc::<u8>(4000));
    assert_pending(&mut waiting);
    gate.open();
    waiting.await?;
    Ok(())
}

async fn fault_within_a_graph_fails_the_replay_and_all_after(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (trouble, data) = (
        Trouble::load(cx, &device).await?,
        device.alloc::<u32>(1).await?,
    );
    let (mut builder, mut late) = (device.graph(), device.graph());
    builder.fill(&data, 1)?;
    // SAFETY: the kernel touches no memory.
    unsafe { builder.launch(&trouble.fault, (1, 1), ())? };
    builder.fill(&data, 2)?;
    late.fill(&data, 3)?;
    let (graph, stream) = (builder.build().await?, device.stream());
    let gate = Gate::on(&stream)?;
    let (first, second) = (stream.replay(&graph)?, device.stream().replay(&graph)?);
    gate.open();
    let cause = device.lost().await.to_string();
    for result in [
        first.await,
        second.await,
        failure_of(device.stream().replay(&graph)).await,
        late.build().await.map(drop),
    ] {
        assert_error(result, ErrorKind::DeviceLost, &[&cause]);
    }
    Ok(())
}

async fn lost_peer_fails_the_replay_but_not_its_device(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let (near, far) = (
        devices[0].alloc::<u32>(1).await?,
        devices[1].alloc(1).await?,
    );
    let mut builder = devices[0].graph();
    builder.copy_to(&far, &near)?;
    let (graph, stream) = (builder.build().await?, devices[0].stream());
    let gate = Gate::on(&stream)?;
    let queued = stream.replay(&graph)?;
    Trouble::load(cx, &devices[1])
        .await?
        .fault(&devices[1].stream())?;
    let cause = devices[1].lost().await.to_string();
    gate.open();
    assert_error(queued.await, ErrorKind::DeviceLost, &[&cause]);

    let stream = devices[0].stream();
    assert_error(stream.replay(&graph), ErrorKind::DeviceLost, &[&cause]);
    stream.fill(&near, 0)?;
    Steps::load(&devices[0]).await?.advance(&stream, &near, 4)?;
    assert_eq!(stream.download(&near)?.await?, [4]);
    Ok(())
}
