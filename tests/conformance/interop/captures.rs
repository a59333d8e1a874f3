//! Closures as nodes of a graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cuda_sim::code;
use stream_executor::{Buffer, Commands, Device, ErrorKind, Graph, LaunchDims, Result};

use super::application::OnCuda;
use crate::harness::{Context, ON_PURPOSE, Outcome, Target, cases, sim};
use crate::kernels::{plain, stepped};
use crate::support::{Gate, Witness, assert_error, eventually, read, settle};

cases![
    closures_run_between_other_nodes_at_each_replay.on_cuda(),
    graph_keeps_what_is_kept_and_drops_the_closure.on_cuda(),
    kept_values_and_owners_are_dropped_in_the_gpus_context.on_cuda(),
    closure_that_fails_fails_only_the_build.on_cuda(),
    build_survives_each_failing_call_of_a_capture.on_the_simulator(),
    closure_is_ordered_and_poisoned_by_its_buffers.on_cuda(),
    closure_is_refused_a_replaceable_buffer.on_cuda(),
    other_platforms_have_no_closures.except(&Target::CUDA_BACKEND, "CUDA has them"),
];

/// Adds a copy through cudarc, and counts the closure's calls.
fn copy(
    to: &mut impl Commands,
    [src, dst]: [&Buffer<u32>; 2],
    calls: &Arc<AtomicUsize>,
) -> Result<()> {
    let (buffers, calls) = ((src.as_read(), dst.as_write()), calls.clone());
    let (src, dst) = (src.clone(), dst.clone());
    // SAFETY: the copy is on the lent stream, reads `src`, and writes all of `dst`.
    unsafe {
        to.add_cuda(buffers, move |cuda| {
            calls.fetch_add(1, SeqCst);
            Ok((cuda.stream()).memcpy_dtod(&cuda.view(&src)?, &mut cuda.view_mut(&dst)?)?)
        })
    }
}

/// A graph that copies the first of two new elements, which are 1 and 0, to the second.
async fn copying(device: &Device, calls: &Arc<AtomicUsize>) -> Result<(Graph, Buffer<u32>)> {
    let (data, mut builder) = (device.alloc_from([1, 0]).await?, device.graph());
    copy(&mut builder, [&data.slice(..1)?, &data.slice(1..)?], calls)?;
    Ok((builder.build().await?, data))
}

async fn closures_run_between_other_nodes_at_each_replay(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, calls) = (plain(&device, "advance").await?, Arc::default());
    let (a, b) = (device.alloc_from([1u32]).await?, device.alloc(1).await?);
    let mut builder = device.graph();
    let salt = builder.scalar(2u32);
    copy(&mut builder, [&a, &b], &calls)?;
    // SAFETY: the kernel touches one element, and the closure queues nothing.
    unsafe {
        builder.launch(&kernel, LaunchDims::for_len(1), (1u32, salt, &b))?;
        builder.then_do_cuda((), |_| Ok(()))?;
    }
    copy(&mut builder, [&b, &a], &calls)?;
    builder.fill(&b, 0)?;
    let (graph, mut stream) = (builder.build().await?, device.stream());
    assert_eq!(read(&device, &a).await?, [1]);

    stream.replay(&graph)?;
    // SAFETY: the salt does not change what the kernel touches.
    unsafe { stream.replay_with(&graph, [salt.bind(3)])? };
    assert_eq!(read(&device, &a).await?, [stepped(stepped(1, 2), 3)]);
    assert_eq!(calls.load(SeqCst), 2);
    if cx.target == Target::Sim {
        assert_eq!(sim::control().calls("cuGraphLaunch"), 2);
    }
    copy(&mut stream, [&b, &a], &calls)?;
    assert_eq!(read(&device, &a).await?, [0]);
    Ok(())
}

async fn graph_keeps_what_is_kept_and_drops_the_closure(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (captured, kept) = (Witness::default(), Witness::default());
    let (mut builder, capture, maker) = (device.graph(), captured.watch(()), kept.clone());
    builder.fill(&device.alloc::<u32>(1).await?, 1)?;
    // SAFETY: it queues nothing.
    unsafe {
        builder.then_do_cuda((), move |cuda| {
            let _ = &capture;
            cuda.keep(maker.watch(()));
            Ok(())
        })?;
    }
    let (graph, stream) = (builder.build().await?, device.stream());
    assert_eq!(captured.drops(), 1);
    let gate = Gate::on(&stream)?;
    stream.replay(&graph)?;
    drop(graph);
    settle().await;
    assert_eq!(kept.drops(), 0);
    gate.open();
    kept.all_dropped().await;
    Ok(())
}

async fn closure_that_fails_fails_only_the_build(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, calls) = (device.alloc::<u32>(2).await?, Arc::default());
    for (way, kind, words) in [
        (0, ErrorKind::Callback, "no such plan"),
        (1, ErrorKind::Callback, "panicked"),
        (
            2,
            ErrorKind::InvalidArgument,
            "capture of a CUDA closure was broken",
        ),
        (3, ErrorKind::Callback, "another device"),
    ] {
        let mut builder = device.graph();
        builder.fill(&data, 1)?;
        // SAFETY: it queues nothing.
        unsafe {
            builder.then_do_cuda((), move |cuda| match way {
                0 => Err("no such plan".into()),
                1 => panic!("{ON_PURPOSE}"),
                2 => cuda.stream().synchronize().or(Ok(())),
                _ => {
                    Err(stream_executor::Error::new(ErrorKind::DeviceLost, "another device").into())
                }
            })?;
        }
        assert_error(builder.build().await, kind, &["building a graph", words]);
        let (graph, data) = copying(&device, &calls).await?;
        device.stream().replay(&graph)?;
        assert_eq!(read(&device, &data).await?, [1, 1]);
    }
    Ok(())
}

async fn build_survives_each_failing_call_of_a_capture(cx: Context) -> Outcome {
    let (device, calls) = (cx.device().await?, Arc::default());
    for (call, nth) in [
        ("cuStreamBeginCapture", 1),
        ("cuStreamGetCaptureInfo", 1),
        ("cuStreamGetCaptureInfo", 2),
        ("cuStreamUpdateCaptureDependencies", 1),
        ("cuStreamUpdateCaptureDependencies", 2),
        ("cuGraphInstantiateWithFlags", 1),
    ] {
        sim::control().fail_call(call, nth, code::INVALID_VALUE);
        assert_error(
            copying(&device, &calls).await,
            ErrorKind::InvalidArgument,
            &[call],
        );
        // A lack of memory gets a second try.
        sim::control().fail_call(call, nth, code::OUT_OF_MEMORY);
        let (graph, data) = copying(&device, &calls).await?;
        device.stream().replay(&graph)?;
        assert_eq!(read(&device, &data).await?, [1, 1]);
    }
    eventually("no graph is left", || sim::control().live().graphs == 0).await;
    Ok(())
}

async fn closure_is_ordered_and_poisoned_by_its_buffers(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let ((graph, data), writer) = (copying(&device, &Arc::default()).await?, device.stream());
    for fails in [false, true] {
        let gate = Gate::on(&writer)?;
        writer.fill(&data.slice(..1)?, 5)?;
        device.stream().replay(&graph)?;
        let copied = device.stream().download(&data.slice(1..)?)?;
        if fails {
            gate.fail("the source is never written");
            assert!(copied.await.unwrap_err().is_poison());
        } else {
            gate.open();
            assert_eq!(copied.await?, [5]);
        }
    }
    Ok(())
}

async fn closure_is_refused_a_replaceable_buffer(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (a, b, mut builder) = (
        device.alloc(1).await?,
        device.alloc(1).await?,
        device.graph(),
    );
    builder.buffer(&a)?;
    let refused = copy(&mut builder, [&a, &b], &Arc::default());
    assert_error(
        refused,
        ErrorKind::InvalidArgument,
        &["CUDA closure in a graph", "replaceable"],
    );
    Ok(())
}

async fn other_platforms_have_no_closures(cx: Context) -> Outcome {
    let built = copying(&cx.device().await?, &Arc::default()).await;
    assert_error(built, ErrorKind::Unsupported, &["CUDA closure in a graph"]);
    Ok(())
}

/// Sends the context that is current where it is dropped, and leaves that thread with none.
struct Probe(tokio::sync::mpsc::UnboundedSender<usize>);

impl Drop for Probe {
    fn drop(&mut self) {
        let current = cudarc::driver::result::ctx::get_current().ok().flatten();
        self.0.send(current.map_or(0, |it| it as usize)).ok();
        // SAFETY: null is always a valid context to set.
        unsafe { cudarc::driver::result::ctx::set_current(std::ptr::null_mut()) }.ok();
    }
}

async fn kept_values_and_owners_are_dropped_in_the_gpus_context(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (sender, mut contexts) = tokio::sync::mpsc::unbounded_channel();
    let (mut builder, other) = (device.graph(), sender.clone());
    // SAFETY: the buffer has no elements, and the closure queues nothing.
    unsafe {
        let borrow = |_| device.borrow_memory::<u8>(0, 0, Probe(other.clone()));
        drop(futures::future::try_join_all((0..20).map(borrow)).await?);
        builder.then_do_cuda((), move |cuda| {
            cuda.keep(Probe(sender.clone()));
            Ok(())
        })?;
    }
    drop(builder.build().await?);
    let own = device.cuda_context().await?.cu_ctx() as usize;
    for _ in 0..21 {
        assert_eq!(contexts.recv().await, Some(own));
    }
    Ok(())
}
