//! Closures that queue work on the native stream.

use cudarc::driver::result::launch_kernel;
use cudarc::driver::{CudaContext, DevicePtr, DeviceSlice, PushKernelArg};
use futures::future::try_join_all;
use stream_executor::{
    Arg, DeviceConfig, ErrorKind, ModuleSpec, Null, Operation, OperationKind, Priority,
    StreamConfig, Timeline,
};

use super::application::{Application, FOREVER, OnCuda, copy, native, outside, threads};
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{ADVANCE_PTX, Steps, Trouble, stepped};
use crate::support::{
    Gate, Witness, assert_error, assert_pending, eventually, other_device, read, settle,
};

cases![
    other_platforms_refuse_it.except(&Target::CUDA_BACKEND, "it is about the others"),
    its_work_is_ordered_by_the_buffers_that_it_declares.on_cuda(),
    closures_that_only_read_do_not_wait_for_each_other.on_cuda(),
    its_future_and_its_value_wait_for_its_work.on_the_simulator(),
    it_keeps_dropped_buffers_until_its_work_ends.on_cuda(),
    views_are_arguments_of_cudarcs_launches.on_cuda(),
    it_launches_a_kernel_of_its_own_device_by_its_handle.on_cuda(),
    only_declared_bytes_have_views.on_cuda(),
    bad_declarations_are_refused.on_cuda(),
    a_view_on_another_stream_keeps_the_order.on_cuda(),
    it_may_change_the_current_context.on_the_simulator(),
    cudarc_tracks_the_slices_of_our_context_through_it.on_cuda(),
    a_dedicated_stream_lends_one_handle_that_no_other_gets.on_cuda(),
    it_is_a_native_operation_on_a_timeline.on_cuda(),
    many_closures_leave_nothing_behind.on_the_simulator(),
];

async fn other_platforms_refuse_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let stream = device.stream();
    let words = [cx.target.device_name(), "CUDA device"];
    assert_error(native(&stream), ErrorKind::Unsupported, &words);
    assert_error(device.cuda_context().await, ErrorKind::Unsupported, &words);
    Ok(stream.synchronize().await?)
}

async fn its_work_is_ordered_by_the_buffers_that_it_declares(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, trouble) = (
        Steps::load(&device).await?,
        Trouble::load(cx, &device).await?,
    );
    let source = device.alloc_from([5u32; 4]).await?;
    let (middle, end) = (device.alloc(4).await?, device.alloc(4).await?);
    trouble.slow_copy(&device.stream(), 20, &source, &middle)?;
    copy(&device.stream(), &middle, &end)?;
    device.stream().fill(&middle, 0)?;
    steps.advance(&device.stream(), &end, 1)?;
    assert_eq!(read(&device, &end).await?, [stepped(5, 1); 4]);
    Ok(())
}

async fn closures_that_only_read_do_not_wait_for_each_other(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let source = device.alloc_from([5u32]).await?;
    let (one, other) = (device.alloc(1).await?, device.alloc(1).await?);
    let held = device.stream();
    let gate = Gate::on(&held)?;
    copy(&held, &source, &one)?;
    copy(&device.stream(), &source, &other)?.await?;

    // A buffer whose access is not declared counts as written.
    // SAFETY: it queues nothing.
    let mut writer = unsafe { device.stream().then_do_cuda((&source,), |_| Ok(7))? };
    settle().await;
    assert_pending(&mut writer);
    gate.open();
    assert_eq!(writer.await?, 7);
    Ok(())
}

async fn its_future_and_its_value_wait_for_its_work(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (captured, returned) = (Witness::default(), Witness::default());
    let queue = |stream: stream_executor::Stream| {
        let (capture, value) = (captured.watch(()), returned.watch(()));
        // SAFETY: the kernel is on the lent stream, and touches no memory.
        unsafe {
            stream.then_do_cuda((), move |cuda| {
                let _capture = capture;
                app.pause(cuda.stream(), FOREVER, 0).unwrap();
                Ok(value)
            })
        }
    };
    let mut kept = queue(device.stream())?;
    drop(queue(device.stream())?);
    captured.all_dropped().await;
    settle().await;
    assert_pending(&mut kept);
    assert_eq!(returned.drops(), 0);
    Ok(())
}

async fn it_keeps_dropped_buffers_until_its_work_ends(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (stream, from) = (device.stream(), device.alloc_from([3u32; 64]).await?);
    let (to, unused) = (device.alloc(64).await?, device.alloc(1).await?);
    app.pause_in_closure(&stream, (30, 0), &unused)?;
    std::mem::forget(copy(&stream, &from, &to)?);
    drop((stream, from, unused));
    let canary = device.alloc_from([9u32; 64]).await?;
    assert_eq!(read(&device, &to).await?, [3; 64]);
    drop((to, canary));
    eventually("the memory is back", || device.memory_stats().in_use() == 0).await;
    Ok(())
}

async fn views_are_arguments_of_cudarcs_launches(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let data = device.alloc_from([1u32; 6]).await?;
    let part = data.slice(2..5)?;
    // SAFETY: the kernel is on the lent stream, and touches the 3 elements of `part`.
    unsafe {
        device.stream().then_do_cuda((&data,), move |cuda| {
            let mut part = cuda.view_mut(&part)?;
            let mut launch = cuda.stream().launch_builder(&app.advance);
            launch.arg(&3u32).arg(&4u32).arg(&mut part);
            Ok(launch.launch(threads(3)).map(drop)?)
        })?
    };
    assert_eq!(read(&device, &data).await?, [1, 1, 35, 35, 35, 1]);
    Ok(())
}

/// The closure holds the last handle of the module, which the simulated driver sees unloaded too early.
async fn it_launches_a_kernel_of_its_own_device_by_its_handle(cx: Context) -> Outcome {
    let (device, spec) = (cx.device().await?, ModuleSpec::ptx(ADVANCE_PTX));
    let strangers = other_device()
        .await?
        .load(spec.clone())
        .await?
        .kernel("advance")
        .await?;
    let own = device.load(spec).await?.kernel("advance").await?;
    let data = device.alloc_from([1u32; 3]).await?;
    let address = data.device_ptr().ok_or("no address")?;
    // SAFETY: the kernel is on the lent stream, and touches the 3 elements of `data`.
    let refused = unsafe {
        device.stream().then_do_cuda((&data,), move |cuda| {
            let (mut count, mut salt, mut address) = (3u32, 4u32, address);
            let mut args = [
                (&raw mut count).cast(),
                (&raw mut salt).cast(),
                (&raw mut address).cast(),
            ];
            let stream = cuda.stream().cu_stream();
            launch_kernel(
                cuda.function(&own)?,
                (1, 1, 1),
                (3, 1, 1),
                0,
                stream,
                &mut args,
            )?;
            Ok(cuda.function(&strangers).map(drop))
        })?
    };
    assert_error(refused.await?, ErrorKind::InvalidArgument, &["loaded on"]);
    assert_eq!(read(&device, &data).await?, [35; 3]);
    Ok(())
}

async fn only_declared_bytes_have_views(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, other) = (device.alloc::<u32>(8).await?, device.alloc::<u32>(8).await?);
    let by_pointer = device.alloc::<u32>(1).await?;
    let buffers = vec![
        data.slice(2..6)?.as_read(),
        Arg::new(0u64).writes(&by_pointer),
        Arg::new(Null),
    ];
    // SAFETY: it queues nothing.
    let checked = unsafe {
        device.stream().then_do_cuda(buffers, move |cuda| {
            let bytes = cuda.view(&data.slice(3..6)?.cast::<u8>()?)?;
            let address = bytes.device_ptr(cuda.stream()).0;
            assert_eq!((bytes.len(), Some(address - 12)), (12, data.device_ptr()));
            assert_eq!(cuda.view_mut(&by_pointer)?.len(), 1);
            let refused = ErrorKind::InvalidArgument;
            for outside in [data.slice(1..3)?, data.slice(5..7)?, other.slice(2..6)?] {
                assert_error(cuda.view(&outside), refused, &["declared"]);
            }
            assert_error(cuda.view_mut(&data.slice(2..6)?), refused, &["as written"]);
            Ok(())
        })?
    };
    Ok(checked.await?)
}

async fn bad_declarations_are_refused(cx: Context) -> Outcome {
    let (device, witness) = (cx.device().await?, Witness::default());
    let (stream, far) = (
        device.stream(),
        other_device().await?.alloc::<u32>(1).await?,
    );
    for (arg, word) in [(Arg::new(7u32), "is u32"), (Arg::new(&far), "is on host:0")] {
        let call = witness.closure();
        let closure = |_: &stream_executor::CudaScope| {
            call();
            Ok(())
        };
        // SAFETY: it queues nothing.
        let refused = unsafe { stream.then_do_cuda((Null, arg), closure) };
        assert_error(
            refused,
            ErrorKind::InvalidArgument,
            &["cuda:0", "argument 2", word],
        );
    }
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(stream.synchronize().await?)
}

async fn a_view_on_another_stream_keeps_the_order(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (trouble, stream) = (Trouble::load(cx, &device).await?, device.stream());
    let source = device.alloc_from([5u32; 4]).await?;
    let (middle, end) = (device.alloc(4).await?, device.alloc::<u32>(4).await?);
    trouble.slow_copy(&stream, 20, &source, &middle)?;
    let to = end.clone();
    // SAFETY: the views see the copy through before it returns.
    unsafe {
        stream.then_do_cuda((middle.as_read(), end.as_write()), move |cuda| {
            app.pause(&app.stream, 40, 0).unwrap();
            let (from, mut to) = (cuda.view(&middle)?, cuda.view_mut(&to)?);
            Ok(app.stream.memcpy_dtod(&from, &mut to)?)
        })?
    };
    assert_eq!(stream.download(&end)?.await?, [5; 4]);
    Ok(())
}

async fn it_may_change_the_current_context(cx: Context) -> Outcome {
    let (device, elsewhere) = (cx.device().await?, Application::start(cx, 1)?);
    let (stream, data) = (device.stream(), device.alloc::<u32>(1).await?);
    // SAFETY: it queues nothing.
    unsafe { stream.then_do_cuda((), |_| Ok(elsewhere.context.bind_to_thread()?))? };
    stream.fill(&data, 3)?;
    assert_eq!(stream.download(&data)?.await?, [3]);
    Ok(())
}

/// The slice is written on the application's stream, read on ours, and freed on theirs at once.
async fn cudarc_tracks_the_slices_of_our_context_through_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let context = device.cuda_context().await?;
    assert!(context.is_primary() && context.is_managing_stream_synchronization());
    assert!(outside(|| Ok(CudaContext::new(0)? == context))?);
    let app = Application::with(cx, || Ok(context.default_stream()))?;
    let slice = outside(|| {
        let mut slice = app.stream.clone_htod(&[1u32; 4])?;
        app.advance_late(&app.stream, &mut slice, 2)?;
        Ok(slice)
    })?;
    let data = device.alloc::<u32>(4).await?;
    let to = data.clone();
    // SAFETY: the copy is on the lent stream and writes all of `data`. cudarc orders the slice.
    unsafe {
        device
            .stream()
            .then_do_cuda((data.as_write(),), move |cuda| {
                Ok(cuda
                    .stream()
                    .memcpy_dtod(&slice, &mut cuda.view_mut(&to)?)?)
            })?
    };
    assert_eq!(read(&device, &data).await?, [stepped(1, 2); 4]);
    outside(|| Ok(app.stream.synchronize()?))
}

async fn a_dedicated_stream_lends_one_handle_that_no_other_gets(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(2)).await?;
    let mut dedicated = Vec::new();
    for priority in [Priority::Normal, Priority::High, Priority::Normal] {
        let stream = device.dedicated_stream(StreamConfig::new().priority(priority))?;
        let handle = native(&stream)?.await?;
        assert!(dedicated.iter().all(|(_, other)| *other != handle));
        dedicated.push((stream, handle));
    }
    for _ in 0..20 {
        let shared = Result::<Vec<_>, _>::from_iter((0..4).map(|_| native(&device.stream())))?;
        let shared = try_join_all(shared).await?;
        for (stream, handle) in &dedicated {
            // A stream on a shared native queue gives it up for a callback.
            stream.then_do_host_callback(|| ())?;
            assert_eq!(native(stream)?.await?, *handle);
            assert!(!shared.contains(handle));
        }
    }
    Ok(())
}

async fn it_is_a_native_operation_on_a_timeline(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (from, to) = (device.alloc_from([1u32]).await?, device.alloc(1).await?);
    let timeline = Timeline::record([&device]);
    copy(&device.stream(), &from, &to)?.await?;
    let kinds = Vec::from_iter(timeline.operations().iter().map(Operation::kind));
    assert_eq!(kinds, [OperationKind::Native]);
    Ok(())
}

async fn many_closures_leave_nothing_behind(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let (from, to) = (device.alloc_from([1u32]).await?, device.alloc(1).await?);
    copy(&device.stream(), &from, &to)?.await?;
    let before = sim::control().live();
    for _ in 0..300 {
        copy(&device.stream(), &from, &to)?.await?;
    }
    let after = sim::control().live();
    assert_eq!(after.streams, before.streams);
    assert_eq!(after.context_retains, before.context_retains);
    assert!(after.events <= before.events + 16, "{after:?}");
    assert_eq!(sim::control().calls("cuCtxSynchronize"), 0);
    assert_eq!(sim::control().spinning_waits(), 0);
    Ok(())
}
