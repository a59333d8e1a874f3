//! What a graph records, what a replay does with it, and what each refuses.

use futures::future::try_join_all;
use stream_executor::{
    Arg, Buffer, Commands, Completion, Device, ErrorKind, Graph, GraphBuilder, GraphScalar, Kernel,
    LaunchDims, LaunchShape, ModuleSpec, Result, Stream,
};

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::{plain, plain_module, stepped};
use crate::model::{Several, several};
use crate::support::{Gate, assert_error, assert_same, other_device, pattern, read};

cases![
    commands_run_in_order_at_each_replay_and_not_before,
    one_function_queues_on_a_stream_and_records_in_a_graph,
    graph_with_nothing_to_do_keeps_its_place_in_the_stream,
    fills_of_every_width_and_alignment,
    each_replay_has_its_own_scalars_and_the_rest_default,
    scalars_of_every_size_reach_their_parameters,
    struct_is_a_scalar.except(&[Target::OpenCl], "OpenCL's buffers have no addresses"),
    tasks_never_see_each_others_scalars,
    refused_commands_leave_the_builder_as_it_was,
    refused_replays_leave_the_stream_as_it_was,
    peers_buffers_are_taken_only_over_an_enabled_link.on_several_devices(),
    rust_kernel_is_replayed_on_host_and_refused_elsewhere,
];

/// Records `advance` over all of `data`.
pub(super) fn advance(
    builder: &mut GraphBuilder,
    kernel: &Kernel,
    data: &Buffer<u32>,
    salt: impl Into<Arg>,
) -> Result<()> {
    let n = data.len();
    // SAFETY: the kernel touches the first `n` elements.
    unsafe { builder.launch(kernel, LaunchDims::for_len(n), (n as u32, salt, data)) }
}

/// A graph that advances `data` once, by a salt whose default is 1.
#[derive(Clone)]
pub(super) struct Stepper {
    pub(super) graph: Graph,
    pub(super) data: Buffer<u32>,
    salt: GraphScalar<u32>,
}

impl Stepper {
    pub(super) async fn new(device: &Device) -> Result<Self> {
        let (kernel, data) = (plain(device, "advance").await?, device.alloc(1).await?);
        let mut builder = device.graph();
        let salt = builder.scalar(1u32);
        advance(&mut builder, &kernel, &data, salt)?;
        let graph = builder.build().await?;
        Ok(Self { graph, data, salt })
    }

    pub(super) fn step(&self, stream: &Stream, salt: u32) -> Result<Completion<()>> {
        // SAFETY: the salt does not change what the kernel touches.
        unsafe { stream.replay_with(&self.graph, [self.salt.bind(salt)]) }
    }
}

/// What steps with `salts` make of 0.
pub(super) fn after(salts: impl IntoIterator<Item = u32>) -> u32 {
    salts.into_iter().fold(0, stepped)
}

async fn commands_run_in_order_at_each_replay_and_not_before(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let module = plain_module(&device).await?;
    let (kernel, nothing) = (
        module.kernel("advance").await?,
        module.kernel("nothing").await?,
    );
    let mut expected = pattern(600, 1);
    let data = device.alloc_from(expected.clone()).await?;
    let mut builder = device.graph();
    advance(&mut builder, &kernel, &data, 1u32)?;
    builder.copy_to(&data.slice(..100)?, &data.slice(450..550)?)?;
    builder.fill(&data.slice(50..70)?, 0x0102_0304)?;
    // SAFETY: the kernel touches no memory.
    unsafe { builder.launch(&nothing, (1, 1), ())? };
    advance(&mut builder, &kernel, &data, 2u32)?;
    let graph = builder.build().await?;
    assert_same(&read(&device, &data).await?, &expected);

    for _ in 0..3 {
        device.stream().replay(&graph)?.await?;
        expected.iter_mut().for_each(|x| *x = stepped(*x, 1));
        expected.copy_within(..100, 450);
        expected[50..70].fill(0x0102_0304);
        expected.iter_mut().for_each(|x| *x = stepped(*x, 2));
        assert_same(&read(&device, &data).await?, &expected);
    }
    Ok(())
}

async fn graph_with_nothing_to_do_keeps_its_place_in_the_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = plain(&device, "advance").await?;
    let (none, one) = (device.alloc::<u32>(0).await?, device.alloc(1).await?);
    for commands in 0..3 {
        let mut builder = device.graph();
        let salt = builder.scalar(1u32);
        if commands > 0 {
            builder.fill(&none, 1)?;
            builder.copy_to(&none, &one.slice(1..)?)?;
            advance(&mut builder, &kernel, &none, salt)?;
        }
        if commands > 1 {
            // SAFETY: the kernel touches no element.
            unsafe { builder.launch(&kernel, (1, 1), (0u32, salt, &none))? };
        }
        let (graph, stream) = (builder.build().await?, device.stream());
        // SAFETY: likewise.
        unsafe { stream.replay_with(&graph, [salt.bind(2)])? }.await?;
        let gate = Gate::on(&stream)?;
        let replay = stream.replay(&graph)?;
        gate.fail("ahead of it");
        assert_error(replay.await, ErrorKind::Callback, &["ahead of it"]);
    }
    assert_eq!(read(&device, &one).await?, [0]);
    Ok(())
}

async fn fills_of_every_width_and_alignment(cx: Context) -> Outcome {
    async fn check<const N: usize>(device: &Device) -> Outcome
    where
        [u8; N]: bytemuck::Pod,
    {
        let value: [u8; N] = std::array::from_fn(|at| at as u8 + 1);
        // The longest is several times what a fill starts from where it has to double.
        for (offset, count) in [(0, 1), (1, 5), (4, 5), (3, 300_000 / N)] {
            let bytes = device.alloc::<u8>(offset + 2 * (count * N + 1)).await?;
            let mut builder = device.graph();
            for start in [offset, offset + count * N + 1] {
                builder.fill(&bytes.slice(start..start + count * N)?.cast()?, value)?;
            }
            let (graph, stream) = (builder.build().await?, device.stream());
            let run = [value.repeat(count), vec![0xee]].concat();
            for _ in 0..2 {
                stream.fill(&bytes, 0xee)?;
                stream.replay(&graph)?;
                let expected = [vec![0xee; offset], run.repeat(2)].concat();
                assert_same(&stream.download(&bytes)?.await?, &expected);
            }
        }
        Ok(())
    }
    let device = cx.device().await?;
    check::<1>(&device).await?;
    check::<2>(&device).await?;
    check::<3>(&device).await?;
    check::<4>(&device).await?;
    check::<8>(&device).await?;
    check::<24>(&device).await
}

async fn each_replay_has_its_own_scalars_and_the_rest_default(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, data) = (plain(&device, "advance").await?, device.alloc(1).await?);
    let mut builder = device.graph();
    let (a, b) = (builder.scalar(1u32), builder.scalar(2u32));
    for salt in [Arg::new(a), Arg::new(9u32), Arg::new(b), Arg::new(a)] {
        advance(&mut builder, &kernel, &data, salt)?;
    }
    let (graph, stream) = (builder.build().await?, device.stream());
    let gate = Gate::on(&stream)?;
    // SAFETY: the salts do not change what the kernel touches.
    unsafe {
        stream.replay_with(&graph, [b.bind(20), a.bind(10)])?;
        stream.replay_with(&graph, [b.bind(21)])?;
        stream.replay_with(&graph, vec![a.bind(11)])?;
    }
    stream.replay(&graph)?;
    gate.open();
    let salts = [(10, 20), (1, 21), (11, 2), (1, 2)].map(|(a, b)| [a, 9, b, a]);
    assert_eq!(stream.download(&data)?.await?, [after(salts.concat())]);
    Ok(())
}

async fn scalars_of_every_size_reach_their_parameters(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (widen, out) = (
        plain(&device, "widen").await?,
        device.alloc::<f64>(10).await?,
    );
    let mut builder = device.graph();
    let (a, b, c) = (
        builder.scalar(0i8),
        builder.scalar(0f64),
        builder.scalar(0i16),
    );
    let (f, j) = (builder.scalar(0f32), builder.scalar(0i32));
    let args = (a, b, c, 4i64, 5u8, f, true, 8u64, 9u16, j, &out);
    // SAFETY: the kernel writes ten elements, whatever the scalars are.
    unsafe {
        builder.launch(&widen, (1, 1), args)?;
        let values = [
            a.bind(-1),
            b.bind(2.5),
            c.bind(-3),
            f.bind(6.5),
            j.bind(-10),
        ];
        let graph = builder.build().await?;
        device.stream().replay_with(&graph, values)?;
    }
    let expected = [-1.0, 2.5, -3.0, 4.0, 5.0, 6.5, 1.0, 8.0, 9.0, -10.0];
    assert_eq!(read(&device, &out).await?, expected);
    Ok(())
}

async fn struct_is_a_scalar(cx: Context) -> Outcome {
    #[derive(Clone, Copy, bytemuck::NoUninit)]
    #[repr(C)]
    struct Scaling([u64; 2], u32, u32);

    let device = cx.device().await?;
    let scale = plain(&device, "scale").await?;
    let (from, to) = (
        device.alloc_from([1u32, 2, 3]).await?,
        device.alloc::<u32>(3).await?,
    );
    let pointers = [&from, &to].map(|buffer| buffer.device_ptr().unwrap());
    let mut builder = device.graph();
    let job = builder.scalar(Scaling(pointers, 3, 2));
    // SAFETY: each job is within the two buffers, which are declared.
    unsafe {
        builder.launch(&scale, (1, 4), (Arg::new(job).reads(&from).writes(&to),))?;
        drop(from);
        let graph = builder.build().await?;
        device.stream().replay(&graph)?;
        let shorter = job.bind(Scaling(pointers, 2, 10));
        device.stream().replay_with(&graph, [shorter])?;
    }
    assert_eq!(read(&device, &to).await?, [10, 20, 6]);
    Ok(())
}

async fn tasks_never_see_each_others_scalars(cx: Context) -> Outcome {
    const TASKS: u32 = 16;
    const EACH: u32 = 20;
    let device = cx.device().await?;
    let saxpy = plain(&device, "saxpy").await?;
    let len = TASKS as usize;
    let ones = device.alloc_from(vec![1f32; len]).await?;
    let sums = device.alloc::<f32>(len).await?;
    // Two launches share the scalars, so values that were mixed or lost show in the sums.
    let mut builder = device.graph();
    let (n, a) = (builder.scalar(0i32), builder.scalar(0f32));
    for _ in 0..2 {
        // SAFETY: the kernel touches no element by default.
        unsafe { builder.launch(&saxpy, (1, TASKS), (n, a, &ones, &sums))? };
    }
    let graph = builder.build().await?;
    let tasks = (1..=TASKS).map(|task| {
        let (graph, stream) = (graph.clone(), device.stream());
        tokio::spawn(async move {
            for _ in 0..EACH {
                let values = [n.bind(task as i32), a.bind(task as f32)];
                // SAFETY: `n` is at most the length of each buffer.
                unsafe { stream.replay_with(&graph, values)? };
                tokio::task::yield_now().await;
            }
            stream.synchronize().await
        })
    });
    try_join_all(tasks)
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    let sum = |first| (2 * EACH * (first..=TASKS).sum::<u32>()) as f32;
    assert_eq!(
        read(&device, &sums).await?,
        Vec::from_iter((1..=TASKS).map(sum))
    );
    Ok(())
}

async fn refused_commands_leave_the_builder_as_it_was(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let (kernel, data) = (
        plain(&device, "advance").await?,
        device.alloc::<u32>(4).await?,
    );
    let foreign = other.alloc::<u32>(4).await?;
    let mut builder = device.graph();
    let (float, stray) = (builder.scalar(1f32), device.graph().scalar(1u32));
    // SAFETY: the launch is refused.
    let too_wide = unsafe { builder.launch(&kernel, (1, 1 << 20), (0u32, 0u32, &data)) };
    let refusals = [
        (too_wide, "over the limit"),
        (
            advance(&mut builder, &kernel, &data, 1.0),
            "argument 2 is f64",
        ),
        (
            advance(&mut builder, &kernel, &data, float),
            "argument 2 is f32",
        ),
        (
            advance(&mut builder, &kernel, &data, stray),
            "argument 2 is a scalar of a graph",
        ),
        (
            advance(&mut builder, &kernel, &foreign, 1u32),
            "no peer access",
        ),
        (builder.copy_to(&data, &data.slice(1..)?), "has 4 elements"),
        (
            builder.copy_to(&data.slice(..3)?, &data.slice(1..)?),
            "overlap",
        ),
        (builder.copy_to(&foreign, &data), "the source is on"),
        (builder.copy_to(&data, &foreign), "the destination is on"),
        (builder.fill(&foreign, 1), "the buffer is on"),
    ];
    let place = format!("in a graph on {device}");
    for (refusal, words) in refusals {
        assert_error(refusal, ErrorKind::InvalidArgument, &[&place, words]);
    }
    advance(&mut builder, &kernel, &data.slice(..1)?, 5u32)?;
    let graph = builder.build().await?;

    // No refused command has left an access behind, which this would hold up.
    let (held, rest) = (device.stream(), data.slice(1..)?);
    let gate = Gate::on(&held)?;
    held.fill(&rest, 7)?;
    held.copy_to(&data.slice(1..2)?, &foreign.slice(..1)?)?;
    device.stream().replay(&graph)?.await?;
    gate.open();
    assert_eq!(read(&device, &data).await?, [5, 7, 7, 7]);
    Ok(())
}

async fn refused_replays_leave_the_stream_as_it_was(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let (device, other) = (platform.device(0).await?, other_device().await?);
    let (stepper, stream) = (Stepper::new(&device).await?, device.stream());
    let Stepper { graph, data, salt } = &stepper;
    let (kernel, stray) = (
        plain(&device, "advance").await?,
        device.graph().scalar(1u32),
    );
    // SAFETY: each call is refused.
    let refusals = unsafe {
        [
            (other.stream().replay(graph), "the graph was recorded on"),
            (
                stream.replay_with(graph, [salt.bind(2), stray.bind(2)]),
                "value 2 is for a scalar of another graph",
            ),
            (
                stream.replay_with(graph, [salt.bind(2), salt.bind(3)]),
                "value 2 is for a scalar that already has one",
            ),
            (
                stream.launch(&kernel, (1, 1), (1u32, *salt, data)),
                "argument 2 is a scalar of a graph",
            ),
        ]
    };
    for (refusal, words) in refusals {
        assert_error(refusal, ErrorKind::InvalidArgument, &[words]);
    }
    stream.replay(graph)?;
    assert_eq!(stream.download(data)?.await?, [after([1])]);

    platform.shutdown().await?;
    assert_error(stream.replay(graph), ErrorKind::Shutdown, &["replay"]);
    assert_error(
        device.graph().build().await,
        ErrorKind::Shutdown,
        &["graph"],
    );
    Ok(())
}

async fn peers_buffers_are_taken_only_over_an_enabled_link(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let kernel = plain(&devices[0], "advance").await?;
    let near = devices[0].alloc::<u32>(2).await?;
    let far = devices[1].alloc_from([1u32, 2]).await?;
    let mut builder = devices[0].graph();
    let refused = builder.copy_to(&far, &near);
    assert_error(refused, ErrorKind::InvalidArgument, &["no peer access"]);

    let report = platform.enable_peer_access().await?;
    if !report.status(0, 1).is_some_and(|link| link.is_enabled()) {
        assert_eq!(cx.target, Target::Cuda, "only real GPUs may lack the link");
        let refused = builder.copy_to(&far, &near);
        assert_error(refused, ErrorKind::InvalidArgument, &["no peer access"]);
        return Ok(());
    }
    advance(&mut builder, &kernel, &far, 3u32)?;
    builder.copy_to(&far, &near)?;
    builder.copy_to(&near.slice(..1)?, &far.slice(1..)?)?;
    let graph = builder.build().await?;
    let wrong = devices[1].stream().replay(&graph);
    assert_error(wrong, ErrorKind::InvalidArgument, &["recorded on"]);

    let writer = devices[1].stream();
    let gate = Gate::on(&writer)?;
    writer.upload(&far, [10, 20])?;
    devices[0].stream().replay(&graph)?;
    gate.open();
    let (first, second) = (stepped(10, 3), stepped(20, 3));
    assert_eq!(read(&devices[1], &far).await?, [first, first]);
    assert_eq!(read(&devices[0], &near).await?, [first, second]);
    Ok(())
}

/// A Rust kernel is always Host's, so a GPU's graph never has to call back to the CPU.
async fn rust_kernel_is_replayed_on_host_and_refused_elsewhere(cx: Context) -> Outcome {
    let (device, host) = (cx.device().await?, other_device().await?);
    let spec = ModuleSpec::rust("put", |_: LaunchShape, to: &mut [u32], at: u32| {
        to[at as usize] += 1;
    });
    let (put, data) = (
        host.load(spec).await?.kernel("put").await?,
        host.alloc::<u32>(2).await?,
    );
    let mut builder = host.graph();
    let at = builder.scalar(0u32);
    // SAFETY: the kernel is safe Rust.
    unsafe {
        let refused = device.graph().launch(&put, (1, 1), (&data, 0u32));
        assert_error(
            refused,
            ErrorKind::InvalidArgument,
            &["the kernel was loaded on"],
        );
        builder.launch(&put, (1, 1), (&data, at))?;
        let graph = builder.build().await?;
        host.stream().replay_with(&graph, [at.bind(1)])?;
    }
    assert_eq!(read(&host, &data).await?, [0, 1]);
    Ok(())
}

async fn one_function_queues_on_a_stream_and_records_in_a_graph(cx: Context) -> Outcome {
    fn pass(to: &mut impl Commands, advance: &Kernel, [x, y]: &[Buffer<u32>; 2]) -> Result<()> {
        assert_error(to.add_copy(x, x), ErrorKind::InvalidArgument, &["overlap"]);
        // SAFETY: the kernel touches the one element of `x`.
        unsafe { to.add_launch(advance, (1, 1), (1u32, 2u32, x))? };
        to.add_copy(x, y)?;
        to.add_fill(x, 7)
    }
    let device = cx.device().await?;
    let (advance, stream) = (plain(&device, "advance").await?, device.stream());
    let buffers = [device.alloc(1).await?, device.alloc(1).await?];
    let mut builder = device.graph();
    pass(&mut builder, &advance, &buffers)?;
    pass(&mut &stream, &advance, &buffers)?;
    assert_eq!(stream.download(&buffers[1])?.await?, [stepped(0, 2)]);
    stream.replay(&builder.build().await?)?;
    assert_eq!(stream.download(&buffers[1])?.await?, [stepped(7, 2)]);
    Ok(())
}
