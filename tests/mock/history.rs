//! Seeds, and the log.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join_all;
use stream_executor::{
    ErrorKind, Mock, MockStep, ModuleSpec, Operation, OperationKind, Result, StreamConfig,
};
use tokio::runtime::Builder;

use crate::{counter, run};

/// Six tasks share two devices and a buffer. Gives the log, and the order of the callbacks.
async fn busy_program(seed: u64) -> Result<(Vec<Operation>, Vec<u32>)> {
    let builder = Mock::builder().devices(2).seed(seed);
    let mock = builder.host_bandwidth(1 << 30).build()?;
    mock.kernel_time("slow", Duration::from_micros(3));
    mock.platform().enable_peer_access().await?;
    let shared = mock.device(0).await?.alloc::<u32>(16).await?;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let tasks = (0..6).map(|task| {
        let (mock, shared, calls) = (mock.clone(), shared.clone(), calls.clone());
        tokio::spawn(async move {
            let device = mock.device(task as usize % 2).await?;
            let kernel = counter(&device, ["quick", "slow", "quick"][task as usize % 3]).await?;
            let (stream, own) = (device.stream(), device.alloc::<u32>(16).await?);
            for _ in 0..4 {
                run(&stream, &kernel, &own)?;
                let (now, later) = (calls.clone(), calls.clone());
                stream.then_do_host_callback(move || now.lock().unwrap().push(task))?;
                stream.copy_to(&own, &shared)?;
                let callback = async move || later.lock().unwrap().push(task);
                stream.then_do_async_callback(callback)?;
                stream.download(&own)?.await?;
            }
            Result::<_>::Ok(())
        })
    });
    for outcome in try_join_all(tasks).await.unwrap() {
        outcome?;
    }
    let calls = calls.lock().unwrap().clone();
    Ok((mock.log(), calls))
}

fn history(seed: u64, paused: bool) -> (Vec<Operation>, Vec<u32>) {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(paused).build().unwrap();
    runtime.block_on(busy_program(seed)).unwrap()
}

#[test]
fn one_seed_gives_one_history_and_other_seeds_give_others() {
    let mut orders = HashSet::new();
    for seed in 0..10 {
        let first = history(seed, true);
        assert_eq!(first.0.len(), 7 + 6 * 4 * 5);
        assert_eq!(first, history(seed, true), "seed {seed}");
        assert_eq!(first, history(seed, true), "seed {seed}");
        orders.insert(first.1);
    }
    assert!(orders.len() >= 9, "{} orders", orders.len());
}

#[test]
fn the_history_is_the_same_on_a_running_clock() {
    for seed in 0..10 {
        assert_eq!(history(seed, true), history(seed, false), "seed {seed}");
    }
}

#[tokio::test]
async fn seeds_reach_every_interleaving_of_two_streams() -> Result<()> {
    let mut seen = HashSet::new();
    for seed in 0..100 {
        let mock = Mock::builder().seed(seed).build()?;
        let device = mock.device(0).await?;
        let (a, b) = (device.alloc::<u8>(1).await?, device.alloc(1).await?);
        let (one, other) = (device.stream(), device.stream());
        mock.take_log();
        for value in 0..2u8 {
            one.fill(&a, value)?;
            other.fill(&b, value)?;
        }
        one.synchronize().await.and(other.synchronize().await)?;
        seen.insert(Vec::from_iter(mock.log().iter().map(Operation::stream)));
    }
    assert_eq!(seen.len(), 6);
    Ok(())
}

#[tokio::test]
async fn blocks_run_in_one_order() -> Result<()> {
    let source = "__global__ void arrive(unsigned* next, unsigned* order) {
        for (volatile int i = 0; i < 2000; i = i + 1) {}
        order[atomicAdd(next, 1)] = blockIdx.x;
    }";
    let device = Mock::builder().build()?.device(0).await?;
    let module = device.load(ModuleSpec::cuda(source)).await?;
    let (next, order) = (
        device.alloc::<u32>(1).await?,
        device.alloc::<u32>(2000).await?,
    );
    let stream = device.stream();
    // SAFETY: each of 2,000 blocks writes one element.
    unsafe { stream.launch(&module.kernel("arrive").await?, (2000, 1), (&next, &order))? };
    assert_eq!(stream.download(&order)?.await?, Vec::from_iter(0..2000u32));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_log_tells_what_ran_where_and_when() -> Result<()> {
    let mock = Mock::builder().devices(2).host_bandwidth(1000).build()?;
    mock.kernel_time("step", Duration::from_millis(5));
    let device = mock.device(1).await?;
    let kernel = counter(&device, "step").await?;
    let data = device.alloc_from([1u32, 2]).await?;
    let stream = device.stream_with(StreamConfig::new().label("main"));
    mock.fail_nth(MockStep::Copy, 1)?;
    run(&stream, &kernel, &data)?;
    stream.download(&data)?;
    stream.fill(&data, 0)?;
    stream.synchronize().await.unwrap_err();

    let log = mock.log();
    let rows = Vec::from_iter(log.iter().map(|op| {
        let times = [op.queued(), op.start(), op.end()].map(|time| time.as_millis());
        let place = (op.device(), op.stream(), op.stream_label().unwrap());
        (
            (op.kind(), op.label(), op.bytes()),
            place,
            times,
            op.failure(),
        )
    }));
    let (main, failed) = ((1, stream.id(), "main"), Some(ErrorKind::Unavailable));
    let expected = [
        (
            (OperationKind::Upload, "", 8),
            (1, 0, "allocation"),
            [0, 0, 8],
            None,
        ),
        ((OperationKind::Launch, "step", 0), main, [8, 8, 13], None),
        ((OperationKind::Download, "", 8), main, [8, 13, 13], failed),
    ];
    assert_eq!(rows, expected);
    assert_eq!(mock.take_log(), log);
    assert!(mock.log().is_empty());
    Ok(())
}

#[tokio::test]
async fn streams_that_wake_together_do_so_alike_whatever_other_streams_there_were() -> Result<()> {
    let fan_out = async |seed| {
        let mock = Mock::builder().seed(seed).build()?;
        mock.kernel_time("step", Duration::from_nanos(5));
        let device = mock.device(0).await?;
        let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
        // Dropping these in order reverses the places that the next streams get in the library.
        let streams = Vec::from_iter((0..6).map(|_| device.stream()));
        run(&streams[0], &kernel, &data)?;
        let reads = streams[1..].iter().map(|stream| stream.download(&data));
        try_join_all(reads.collect::<Result<Vec<_>>>()?).await?;
        let log = mock.log();
        drop(data);
        mock.assert_no_leaks().await;
        Result::<_>::Ok(log)
    };
    for seed in 0..10 {
        assert_eq!(fan_out(seed).await?, fan_out(seed).await?, "seed {seed}");
    }
    Ok(())
}
