//! Graphs whose replays take other buffers and launch sizes, and graphs' 2-D copies, labels and times.

use std::time::Duration;

use futures::future::try_join_all;
use stream_executor::{
    Arg, Buffer, Completion, Device, ErrorKind, Graph, GraphBuffer, GraphDims, GraphScalar,
    GraphValue, LaunchDims, LaunchShape, ModuleSpec, OperationKind, Rect, Result, Stream, Timeline,
};

use super::graphs::advance;
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{plain, stepped};
use crate::support::{
    Gate, assert_error, assert_pending, assert_same, other_device, pattern, read, settle,
};

const INVALID: ErrorKind = ErrorKind::InvalidArgument;

cases![
    replay_takes_buffers_of_any_length_with_a_grid_to_match,
    tasks_never_see_each_others_buffers,
    replay_is_ordered_and_poisoned_by_the_buffers_that_it_is_given,
    slices_casts_and_rectangles_follow_their_buffer,
    one_buffer_may_take_two_places_and_its_poison_still_shows,
    what_could_not_be_replaced_is_refused_as_it_is_recorded,
    bad_replacements_are_refused_and_change_nothing,
    fill_of_a_cast_is_refused_a_part_of_an_element,
    launch_that_must_overwrite_is_not_skipped,
    launch_cannot_have_its_own_form_of_a_variable_size,
    nodes_take_no_room_from_operations.only(&[Target::Mock], "every platform has the same journal"),
    rust_kernel_never_gets_replacements_that_alias.only(&Target::CPU, "it has a Rust kernel"),
    replay_updates_only_the_launches_that_change
        .only(&[Target::Sim], "only the simulated driver counts its calls"),
    column_blocks_in_a_graph_keep_their_poison_apart,
    timeline_has_the_label_and_the_nodes,
    nodes_take_their_own_virtual_times.only(&[Target::Mock], "only Mock's times are exact"),
];

fn replay(
    stream: &Stream,
    graph: &Graph,
    values: impl IntoIterator<Item = GraphValue>,
) -> Result<Completion<()>> {
    // SAFETY: each test gives its kernels a count that is within their buffers.
    unsafe { stream.replay_with(graph, values) }
}

/// A graph that sets its output to 3, blends its input into that, and advances it by 5.
#[derive(Clone)]
struct Pass {
    graph: Graph,
    defaults: [Buffer<u32>; 2],
    buffers: [GraphBuffer<u32>; 2],
    count: GraphScalar<u32>,
    dims: GraphDims,
}

impl Pass {
    async fn new(device: &Device) -> Result<Self> {
        let (blend, step) = (
            plain(device, "blend").await?,
            plain(device, "advance").await?,
        );
        let (input, output) = (device.alloc_from([1; 4]).await?, device.alloc(4).await?);
        let mut builder = device.graph();
        let buffers = [builder.buffer(&input)?, builder.buffer(&output)?];
        let (count, dims) = (builder.scalar(4u32), builder.dims(LaunchDims::for_len(4)));
        builder.fill(&output, 3)?;
        // SAFETY: the kernels touch the first `count` elements.
        unsafe {
            builder.launch(&blend, dims, (count, &input, &output))?;
            builder.launch(&step, dims, (count, 5u32, &output))?;
        }
        Ok(Self {
            graph: builder.build().await?,
            defaults: [input, output],
            buffers,
            count,
            dims,
        })
    }

    fn run(
        &self,
        stream: &Stream,
        input: &Buffer<u32>,
        output: &Buffer<u32>,
    ) -> Result<Completion<()>> {
        let len = input.len().min(output.len());
        let values = [
            self.buffers[0].bind(input),
            self.buffers[1].bind(output),
            self.count.bind(len as u32),
            self.dims.bind(LaunchDims::for_len(len)),
        ];
        replay(stream, &self.graph, values)
    }
}

fn passed(input: &[u32]) -> Vec<u32> {
    Vec::from_iter(input.iter().map(|&value| stepped(stepped(3, value), 5)))
}

async fn replay_takes_buffers_of_any_length_with_a_grid_to_match(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (pass, stream) = (Pass::new(&device).await?, device.stream());
    for len in [700, 0, 4, 1, 0, 300] {
        let data = pattern(len, 1);
        let (input, output) = (
            device.alloc_from(data.clone()).await?,
            device.alloc(len).await?,
        );
        pass.run(&stream, &input, &output)?;
        drop(input);
        assert_same(&read(&device, &output).await?, &passed(&data));
        assert_eq!(read(&device, &pass.defaults[1]).await?, [0; 4]);
        // What a replay does not name has its default again.
        stream.replay(&pass.graph)?;
        assert_eq!(read(&device, &pass.defaults[1]).await?, passed(&[1; 4]));
        stream.fill(&pass.defaults[1], 0)?;
    }
    Ok(())
}

async fn tasks_never_see_each_others_buffers(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let pass = Pass::new(&device).await?;
    let task = |salt: u32| {
        let (pass, stream) = (pass.clone(), device.stream());
        tokio::spawn(async move {
            for round in 0..10 {
                let data = pattern(1 + (salt * 37 + round) as usize, salt);
                let input = stream.alloc_from(data.clone()).await?;
                let output = stream.alloc(data.len()).await?;
                pass.run(&stream, &input, &output)?;
                assert_same(&stream.download(&output)?.await?, &passed(&data));
            }
            Result::<_>::Ok(())
        })
    };
    try_join_all((0..8).map(task))
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    Ok(())
}

async fn replay_is_ordered_and_poisoned_by_the_buffers_that_it_is_given(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let pass = Pass::new(&device).await?;
    let (input, output) = (device.alloc::<u32>(6).await?, device.alloc(6).await?);
    let writer = device.stream();
    let gate = Gate::on(&writer)?;
    writer.fill(&input, 8)?;
    let mut waiting = pass.run(&device.stream(), &input, &output)?;
    let result = device.stream().download(&output)?;
    settle().await;
    assert_pending(&mut waiting);
    gate.open();
    assert_eq!(result.await?, passed(&[8; 6]));

    let gate = Gate::on(&writer)?;
    writer.fill(&input.slice(5..)?, 9)?;
    writer.fill(&pass.defaults[0], 9)?;
    let failed = pass.run(&device.stream(), &input, &output)?;
    gate.fail("the input is never written");
    assert!(failed.await.unwrap_err().is_poison());
    assert!(
        read(&device, &output.slice(5..)?)
            .await
            .unwrap_err()
            .is_poison()
    );
    assert_eq!(read(&device, &pass.defaults[1]).await?, [0; 4]);
    // The poison of a default does not reach a replay that replaces it.
    pass.run(&device.stream(), &input.slice(..5)?, &output)?
        .await?;
    assert_eq!(read(&device, &output).await?[4..], [passed(&[8])[0], 3]);
    Ok(())
}

async fn slices_casts_and_rectangles_follow_their_buffer(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = plain(&device, "advance").await?;
    let (arena, fixed) = (
        device.alloc::<u32>(20).await?,
        device.alloc::<u32>(2).await?,
    );
    let default = arena.slice(4..12)?;
    let mut builder = device.graph();
    let place = builder.buffer(&default)?;
    builder.fill(&arena.slice(..4)?, 7)?;
    builder.fill(&default.slice(..4)?.cast::<u64>()?, 2 << 32 | 1)?;
    builder.copy_to(&arena.slice(..2)?, &default.slice(6..)?)?;
    advance(&mut builder, &kernel, &default.slice(3..5)?, 1u32)?;
    let last = Rect::new(0..2, 3..4, 4);
    builder.copy_2d(&default, last, &fixed, last.packed())?;
    let (graph, stream) = (builder.build().await?, device.stream());

    let other = device.alloc::<u32>(10).await?;
    replay(&stream, &graph, [place.bind(&other.slice(2..)?)])?;
    let expected = [1, 2, 1, stepped(2, 1), 1, 0, 7, 7];
    assert_eq!(read(&device, &other).await?[2..], expected);
    assert_eq!(read(&device, &fixed).await?, [stepped(2, 1), 7]);
    assert_eq!(read(&device, &default).await?, [0; 8]);
    let words = ["value 1", "in parts", "32 bytes, not 40"];
    assert_error(
        replay(&stream, &graph, [place.bind(&other)]),
        INVALID,
        &words,
    );
    stream.replay(&graph)?;
    assert_eq!(read(&device, &default).await?, expected);
    Ok(())
}

async fn one_buffer_may_take_two_places_and_its_poison_still_shows(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (src, dst) = (device.alloc::<u32>(2).await?, device.alloc::<u32>(2).await?);
    let (kept, both) = (device.alloc(2).await?, device.alloc_from([4, 5]).await?);
    let mut builder = device.graph();
    let places = [builder.buffer(&dst)?, builder.buffer(&src)?];
    builder.copy_to(&src, &kept)?;
    builder.fill(&dst, 6)?;
    let graph = builder.build().await?;
    let in_place = || replay(&device.stream(), &graph, places.map(|it| it.bind(&both)));
    in_place()?;
    assert_eq!(read(&device, &kept).await?, [4, 5]);
    assert_eq!(read(&device, &both).await?, [6, 6]);

    let failed = device.stream();
    let _gate = Gate::on(&failed)?;
    failed.fill(&both, 0)?;
    failed.cancel();
    assert!(in_place()?.await.unwrap_err().is_poison());
    Ok(())
}

async fn what_could_not_be_replaced_is_refused_as_it_is_recorded(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, data) = (
        plain(&device, "advance").await?,
        device.alloc::<u32>(12).await?,
    );
    let mut builder = device.graph();
    builder.fill(&data.slice(..2)?, 1)?;
    builder.buffer(&data.slice(4..8)?)?;
    for (range, why) in [
        (1..3, "earlier command"),
        (7..9, "overlaps another"),
        (9..9, "empty"),
    ] {
        let refused = builder.buffer(&data.slice(range)?);
        assert_error(refused, INVALID, &["replaceable buffer in a graph", why]);
    }
    assert_error(builder.fill(&data, 2), INVALID, &["fill", "only partly"]);
    let salt = Arg::new(1u32).reads(&data.slice(5..6)?);
    let pointed = advance(&mut builder, &kernel, &data.slice(..1)?, salt);
    assert_error(pointed, INVALID, &["`advance`", "pointer"]);
    let (none, alien) = (
        builder.dims(LaunchDims::for_len(0)),
        device.graph().dims((1, 1)),
    );
    let args = (0u32, 0u32, data.slice(..1)?);
    // SAFETY: the kernel touches no element.
    unsafe {
        assert_error(
            builder.launch(&kernel, none, args.clone()),
            INVALID,
            &["no threads"],
        );
        assert_error(
            builder.launch(&kernel, alien, args.clone()),
            INVALID,
            &["GraphDims"],
        );
        assert_error(
            device.stream().launch(&kernel, alien, args),
            INVALID,
            &["GraphDims"],
        );
    }
    device.stream().replay(&builder.build().await?)?;
    assert_eq!(read(&device, &data).await?[..5], [1, 1, 0, 0, 0]);
    Ok(())
}

async fn bad_replacements_are_refused_and_change_nothing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (pass, other, stream) = (
        Pass::new(&device).await?,
        Pass::new(&device).await?,
        device.stream(),
    );
    let ([input, output], dims, good) = (pass.buffers, pass.dims, &other.defaults[0]);
    let far = other_device().await?.alloc::<u32>(4).await?;
    let constant = device.alloc_read_only([0u32; 4]).await?;
    for (values, words) in [
        (vec![input.bind(&far)], ["launch of `blend`", "argument 2"]),
        (vec![output.bind(&far)], ["fill", "the buffer is on"]),
        (vec![output.bind(&constant)], ["write", "read-only"]),
        (vec![dims.bind((1, 1 << 20))], ["`blend`", "over the limit"]),
        (
            vec![other.buffers[0].bind(good)],
            ["buffer", "another graph"],
        ),
        (
            vec![other.dims.bind((1, 1))],
            ["launch size", "another graph"],
        ),
        (
            vec![input.bind(good), input.bind(good)],
            ["value 2", "already"],
        ),
        (
            vec![dims.bind((1, 4)), dims.bind((1, 4))],
            ["value 2", "already"],
        ),
        (
            vec![dims.bind(LaunchDims::new(1, 4).programmatic())],
            ["`blend`", "as it was recorded"],
        ),
    ] {
        let refused = replay(&stream, &pass.graph, values);
        assert_error(refused, INVALID, &["replay on", words[0], words[1]]);
    }
    assert_eq!(stream.download(&pass.defaults[1])?.await?, [0; 4]);
    Ok(())
}

async fn rust_kernel_never_gets_replacements_that_alias(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let copy = |_: LaunchShape, from: &[u32], to: &mut [u32]| to.copy_from_slice(from);
    let kernel = device
        .load(ModuleSpec::rust("copy", copy))
        .await?
        .kernel("copy")
        .await?;
    let (from, to) = (device.alloc::<u32>(2).await?, device.alloc::<u32>(2).await?);
    let mut builder = device.graph();
    let source = builder.buffer(&from)?;
    // SAFETY: the kernel is safe Rust.
    unsafe { builder.launch(&kernel, (1, 1), (&from, &to))? };
    let refused = replay(
        &device.stream(),
        &builder.build().await?,
        [source.bind(&to)],
    );
    assert_error(refused, INVALID, &["overlaps argument 1"]);
    Ok(())
}

async fn replay_updates_only_the_launches_that_change(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (pass, stream) = (Pass::new(&device).await?, device.stream());
    let (a, b) = (device.alloc::<u32>(4).await?, device.alloc::<u32>(4).await?);
    let [input, output] = pass.buffers;
    let calls = || {
        ["cuGraphExecKernelNodeSetParams", "cuGraphLaunch"].map(|name| sim::control().calls(name))
    };
    for (values, updates) in [
        (vec![], 0),
        (vec![input.bind(&a)], 1),
        (vec![input.bind(&a)], 0),
        (vec![input.bind(&a), output.bind(&b)], 2),
        (vec![], 2),
        (vec![pass.dims.bind((2, 2))], 2),
    ] {
        let before = calls();
        replay(&stream, &pass.graph, values)?.await?;
        assert_eq!(calls(), [before[0] + updates, before[1] + 1]);
    }
    assert_eq!(sim::control().calls("cuLaunchKernel"), 0);
    Ok(())
}

async fn column_blocks_in_a_graph_keep_their_poison_apart(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let column = |index: usize| Rect::new(0..3, index..index + 1, 2);
    let (source, matrix) = (
        device.alloc_from([1u32, 2, 3]).await?,
        device.alloc(6).await?,
    );
    let (all, mut graphs) = (device.alloc::<u32>(6).await?, Vec::new());
    for written in [1, 2] {
        let mut builder = device.graph();
        for index in 0..written {
            builder.copy_2d(&source, column(0).packed(), &matrix, column(index))?;
        }
        builder.copy_to(&matrix, &all)?;
        graphs.push(builder.build().await?);
    }
    let failed = device.stream();
    let _gate = Gate::on(&failed)?;
    failed.fill(&matrix, 0)?;
    failed.cancel();
    // The first reads a column that it has not written, and the second does not.
    assert!(
        device
            .stream()
            .replay(&graphs[0])?
            .await
            .unwrap_err()
            .is_poison()
    );
    device.stream().replay(&graphs[1])?;
    assert_eq!(read(&device, &all).await?, [1, 1, 2, 2, 3, 3]);

    let failed = device.stream();
    let _gate = Gate::on(&failed)?;
    failed.replay(&graphs[0])?;
    failed.cancel();
    let download = |index| device.stream().download_2d(&matrix, column(index));
    assert!(download(0)?.await.unwrap_err().is_poison());
    assert_eq!(download(1)?.await?, [1, 2, 3]);
    Ok(())
}

/// A graph of a fill, a launch and a copy.
async fn labelled(device: &Device) -> Result<Graph> {
    let (kernel, data) = (
        plain(device, "advance").await?,
        device.alloc::<u32>(8).await?,
    );
    let mut builder = device.graph();
    builder.label("encoder");
    builder.fill(&data, 1)?;
    advance(&mut builder, &kernel, &data, 1u32)?;
    builder.copy_to(&data.slice(..2)?, &data.slice(2..4)?)?;
    builder.build().await
}

async fn timeline_has_the_label_and_the_nodes(cx: Context) -> Outcome {
    use OperationKind::{Copy, Fill, Launch};
    let device = cx.device().await?;
    let (graph, stream) = (labelled(&device).await?, device.stream());
    let gate = Gate::on(&stream)?.reached().await;
    let timeline = Timeline::record([&device]);
    let replayed = stream.replay(&graph)?;
    assert!(device.backlog().to_string().contains("replay of `encoder`"));
    gate.open();
    replayed.await?;

    let replay = timeline.operations().pop().ok_or("no record")?;
    assert_eq!(
        (replay.kind(), replay.label()),
        (OperationKind::Replay, "encoder")
    );
    let nodes = Vec::from_iter(
        replay
            .nodes()
            .iter()
            .map(|it| (it.kind(), it.label(), it.bytes())),
    );
    let json = timeline.to_json().await?;
    assert!(json.contains(r#""graph":"encoder""#), "{json}");
    if Target::CUDA_BACKEND.contains(&cx.target) {
        assert_eq!(nodes, []);
        return Ok(());
    }
    assert_eq!(
        nodes,
        [(Fill, "", 32), (Launch, "advance", 0), (Copy, "", 8)]
    );
    let times = replay.nodes().iter().flat_map(|it| [it.start(), it.end()]);
    assert!(
        [replay.start()]
            .into_iter()
            .chain(times)
            .chain([replay.end()])
            .is_sorted()
    );
    assert!(json.contains(r#""name":"advance""#), "{json}");
    Ok(())
}

async fn nodes_take_their_own_virtual_times(cx: Context) -> Outcome {
    let (device, time) = (cx.device().await?, Duration::from_millis(3));
    cx.mock().kernel_time("advance", time);
    let (graph, timeline) = (labelled(&device).await?, Timeline::record([&device]));
    device.stream().replay(&graph)?.await?;
    let launch = timeline.operations()[0].nodes()[1].clone();
    assert_eq!(launch.end() - launch.start(), time);
    Ok(())
}

async fn fill_of_a_cast_is_refused_a_part_of_an_element(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (bytes, other) = (device.alloc::<u8>(16).await?, device.alloc::<u8>(16).await?);
    let mut builder = device.graph();
    let place = builder.buffer(&bytes)?;
    builder.fill(&bytes.cast::<u64>()?, u64::MAX)?;
    let (graph, stream) = (builder.build().await?, device.stream());
    let refused = replay(&stream, &graph, [place.bind(&other.slice(..3)?)]);
    assert_error(refused, INVALID, &["fill", "3 bytes", "elements of 8"]);
    replay(&stream, &graph, [place.bind(&other.slice(1..9)?)])?;
    assert_eq!(
        read(&device, &other).await?[..10],
        [0, !0, !0, !0, !0, !0, !0, !0, !0, 0]
    );
    Ok(())
}

async fn launch_that_must_overwrite_is_not_skipped(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, output) = (
        plain(&device, "coordinates").await?,
        device.alloc::<u32>(1).await?,
    );
    let mut builder = device.graph();
    let dims = builder.dims((1, 1));
    // SAFETY: the one thread writes the one element.
    unsafe { builder.launch(&kernel, dims, (output.as_write(),))? };
    let refused = replay(
        &device.stream(),
        &builder.build().await?,
        [dims.bind(LaunchDims::for_len(0))],
    );
    assert_error(
        refused,
        INVALID,
        &["no threads", "argument 1", "`as_scratch`"],
    );
    Ok(())
}

async fn launch_cannot_have_its_own_form_of_a_variable_size(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, mut builder) = (plain(&device, "nothing").await?, device.graph());
    let dims = LaunchDims::from(builder.dims((1, 1))).shared_bytes(64);
    // SAFETY: the kernel touches no memory.
    let refused = unsafe { builder.launch(&kernel, dims, ()) };
    assert_error(refused, INVALID, &["differs from", "`GraphDims`"]);
    Ok(())
}

async fn nodes_take_no_room_from_operations(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, mut builder) = (device.alloc::<u8>(1).await?, device.graph());
    for _ in 0..1000 {
        builder.fill(&data, 1)?;
    }
    let (graph, stream) = (builder.build().await?, device.stream());
    let timeline = Timeline::record([&device]);
    for _ in 0..103 {
        stream.replay(&graph)?.await?;
    }
    let nodes = Vec::from_iter(timeline.operations().iter().map(|it| it.nodes().len()));
    assert_eq!(nodes, [&[0; 3][..], &[1000; 100]].concat());
    Ok(())
}
