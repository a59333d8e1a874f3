//! The queue owns what is in flight: dropping, aborting or forgetting anything is safe.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use stream_executor::ErrorKind;
use tokio::sync::oneshot;

use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{
    Gate, Witness, assert_pending, assert_same, eventually, pattern, poll_once, read, settle,
};

cases![
    canary_survives_an_aborted_task_and_its_dropped_handles,
    forgotten_future_keeps_its_inputs_alive,
    dropping_the_stream_cancels_nothing,
    dropped_download_keeps_its_destination_until_it_is_done,
    new_buffer_survives_a_write_pending_on_a_dropped_one,
    new_buffer_survives_a_kernel_running_on_a_dropped_one,
    module_stays_loaded_while_its_kernel_runs,
    slice_keeps_the_allocation_alive,
    unclaimed_results_are_dropped_once,
    abandoned_allocations_come_back,
    inline_arrays_may_move,
    host_data_that_changes_its_answer_is_harmless,
    value_that_uses_the_stream_when_dropped_does_not_deadlock,
];

async fn canary_survives_an_aborted_task_and_its_dropped_handles(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (hand_over, handed) = oneshot::channel();
    let task = tokio::spawn(async move {
        let device = cx.device().await?;
        let steps = Steps::load(&device).await?;
        let data = device.alloc::<u32>(4096).await?;
        let stream = device.stream();
        let gate = Gate::on(&stream)?;
        let launch = steps.advance(&stream, &data, 1)?;
        hand_over.send((gate, stream.record()?)).ok();
        launch.await
    });
    let (gate, done) = handed.await?;
    task.abort();
    assert!(task.await.is_err_and(|error| error.is_cancelled()));

    let canary = device.alloc_from(pattern(4096, 1)).await?;
    gate.open();
    done.await?;
    assert_same(&read(&device, &canary).await?, &pattern(4096, 1));
    drop(canary);
    eventually("the memory comes back", || {
        device.memory_stats().in_use() == 0
    })
    .await;
    Ok(())
}

async fn forgotten_future_keeps_its_inputs_alive(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (input, output) = (device.alloc(4096).await?, device.alloc(4096).await?);
    let stream = device.stream();
    let witness = Witness::default();

    let gate = Gate::on(&stream)?;
    let mut upload = stream.upload(&input, witness.watch(pattern(4096, 1)))?;
    let mut launch = steps.blend(&stream, &input, &output)?;
    assert_pending(&mut upload);
    assert_pending(&mut launch);
    std::mem::forget((upload, launch));
    drop((input, steps, stream));

    let canary = device.alloc_from(pattern(4096, 2)).await?;
    assert_eq!(witness.drops(), 0);
    gate.open();
    assert_same(&read(&device, &output).await?, &pattern(4096, 1));
    assert_same(&read(&device, &canary).await?, &pattern(4096, 2));
    Ok(())
}

async fn dropping_the_stream_cancels_nothing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let witness = Witness::default();
    let gate = Gate::on(&stream)?;
    stream.then_do_host_callback(witness.closure())?;
    stream.fill(&data, 3)?;
    let download = stream.download(&data)?;
    drop((stream, data, device));

    settle().await;
    gate.open();
    assert_eq!(download.await?, [3]);
    assert_eq!(witness.calls(), 1);
    Ok(())
}

async fn dropped_download_keeps_its_destination_until_it_is_done(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1 << 20).await?;
    let stream = device.stream();
    let witness = Witness::default();
    let gate = Gate::on(&stream)?;
    drop(stream.download_into(&data, witness.watch(vec![0; 1 << 20]))?);
    drop(stream.download(&data)?);

    settle().await;
    assert_eq!(witness.drops(), 0);
    gate.open();
    stream.synchronize().await?;
    witness.all_dropped().await;
    Ok(())
}

async fn new_buffer_survives_a_write_pending_on_a_dropped_one(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (old_stream, new_stream) = (device.stream(), device.stream());
    let old = device.alloc::<u32>(4096).await?;
    let gate = Gate::on(&old_stream)?;
    let stale_write = old_stream.fill(&old, 0xdead)?;
    drop(old);

    let new = device.alloc::<u32>(4096).await?;
    new_stream.fill(&new, 7)?.await?;
    gate.open();
    stale_write.await?;
    assert_same(&new_stream.download(&new)?.await?, &[7; 4096]);
    Ok(())
}

async fn new_buffer_survives_a_kernel_running_on_a_dropped_one(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (junk, old) = (
        device.alloc_from([0xdead; 64]).await?,
        device.alloc(64).await?,
    );
    let stream = device.stream();
    trouble.slow_copy(&stream, 100, &junk, &old)?;
    settle().await;
    drop(old);

    let (zeroed, filled) = (
        device.alloc::<u32>(64).await?,
        device.alloc_from([7u32; 64]).await?,
    );
    stream.synchronize().await?;
    assert_eq!(read(&device, &zeroed).await?, [0; 64]);
    assert_eq!(read(&device, &filled).await?, [7; 64]);
    Ok(())
}

async fn module_stays_loaded_while_its_kernel_runs(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (from, to) = (device.alloc_from([5]).await?, device.alloc(1).await?);
    let stream = device.stream();
    let (trouble, steps) = (
        Trouble::load(cx, &device).await?,
        Steps::load(&device).await?,
    );
    trouble.slow_copy(&stream, 100, &from, &to)?;
    steps.advance(&stream, &to, 1)?;
    drop((trouble, steps));
    assert_eq!(stream.download(&to)?.await?, [stepped(5, 1)]);
    Ok(())
}

async fn slice_keeps_the_allocation_alive(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let tail = device.alloc_from([1u32, 2, 3, 4]).await?.slice(2..)?;
    let _would_reuse_it = device.alloc_from([9u32; 4]).await?;
    assert_eq!(read(&device, &tail).await?, [3, 4]);
    Ok(())
}

async fn unclaimed_results_are_dropped_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let witness = Witness::default();
    let queue = || {
        let (first, second) = (witness.watch(()), witness.watch(()));
        Outcome::Ok((
            stream.then_do_host_callback(|| first)?,
            stream.then_do_async_callback(|| async { second })?,
            stream.upload(&data, witness.watch(vec![1]))?,
            stream.download_into(&data, witness.watch(vec![0]))?,
        ))
    };

    let gate = Gate::on(&stream)?;
    drop(queue()?);
    let dropped_once_resolved = queue()?;
    gate.open();
    stream.synchronize().await?;
    drop(dropped_once_resolved);
    witness.all_dropped().await;
    Ok(())
}

async fn abandoned_allocations_come_back(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let witness = Witness::default();
    for _ in 0..20 {
        drop(poll_once(&mut Box::pin(device.alloc::<u32>(1 << 16))));
        let data = witness.watch(vec![1u32; 1 << 16]);
        drop(poll_once(&mut Box::pin(device.alloc_from(data))));
    }
    witness.all_dropped().await;
    let fresh = device.alloc::<u32>(1 << 16).await?;
    assert_same(&read(&device, &fresh).await?, &vec![0; 1 << 16]);
    drop(fresh);
    eventually("the memory comes back", || {
        device.memory_stats().in_use() == 0
    })
    .await;
    Ok(())
}

async fn inline_arrays_may_move(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(64).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    // The vector moves the futures each time it grows.
    let mut transfers = Vec::new();
    for value in 0..50 {
        let upload = stream.upload(&data, [value; 64])?;
        transfers.push((value, upload, stream.download_into(&data, [0; 64])?));
    }
    gate.open();
    for (value, upload, download) in transfers {
        assert_eq!((upload.await?, download.await?), ([value; 64], [value; 64]));
    }
    Ok(())
}

/// Lends its first four elements once, and fewer or more after that.
struct Fickle {
    data: Vec<u32>,
    later_len: usize,
    asked: AtomicUsize,
}

impl Fickle {
    fn new(value: u32, later_len: usize) -> Self {
        Self {
            data: vec![value; 8],
            later_len,
            asked: AtomicUsize::new(0),
        }
    }

    fn next_len(&self) -> usize {
        match self.asked.fetch_add(1, Relaxed) {
            0 => 4,
            _ => self.later_len,
        }
    }
}

impl AsRef<[u32]> for Fickle {
    fn as_ref(&self) -> &[u32] {
        &self.data[..self.next_len()]
    }
}

impl AsMut<[u32]> for Fickle {
    fn as_mut(&mut self) -> &mut [u32] {
        let len = self.next_len();
        &mut self.data[..len]
    }
}

async fn host_data_that_changes_its_answer_is_harmless(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for later_len in [0, 8] {
        let whole = device.alloc::<u32>(8).await?;
        let half = whole.slice(..4)?;
        let stream = device.stream();
        stream.upload(&half, Fickle::new(1, later_len))?.await?;
        assert_eq!(read(&device, &whole).await?, [1, 1, 1, 1, 0, 0, 0, 0]);

        let filled = stream.download_into(&half, Fickle::new(2, later_len))?;
        assert_eq!(filled.await?.data, [1, 1, 1, 1, 2, 2, 2, 2]);

        // Either answer may set the length, and a mismatch may be refused.
        match device.alloc_from(Fickle::new(3, later_len)).await {
            Ok(buffer) => assert_eq!(read(&device, &buffer).await?, vec![3; buffer.len()]),
            Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidArgument),
        }
    }
    Ok(())
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

async fn value_that_uses_the_stream_when_dropped_does_not_deadlock(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let witness = Witness::default();
    let (healthy, cancelled) = (device.stream(), device.stream());
    let gates = (Gate::on(&healthy)?, Gate::on(&cancelled)?);
    for stream in [&healthy, &cancelled] {
        let (again, data) = (stream.clone(), data.clone());
        let value = (
            OnDrop(move || drop(again.fill(&data, 1))),
            witness.watch(()),
        );
        stream.then_do_host_callback(|| value)?;
    }
    cancelled.cancel();
    drop(gates);
    witness.all_dropped().await;
    assert_eq!(healthy.download(&data)?.await?, [1]);
    Ok(())
}
