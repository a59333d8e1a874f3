//! Fails each step of one program on two GPUs in turn: each call to the simulated driver, and each
//! step and operation of a Mock.
//!
//! Whatever fails, every future resolves, none with wrong data, each closure is dropped once, and
//! nothing leaks unless a device is lost.

use std::any::Any;
use std::time::Duration;

use cuda_sim::code;
use futures::future::{BoxFuture, FutureExt, TryFutureExt, join_all};
use stream_executor::{
    Buffer, Completion, Device, ErrorKind, Graph, HostBuffer, LaunchDims, Mock, MockLink, MockStep,
    PeerStatus, Platform, Result,
};

use super::simulate;
use crate::harness::{Context, Environment, Outcome, Target, cases, sim};
use crate::kernels::{Steps, plain_module, stepped};
use crate::support::{Witness, eventually, pattern};

/// More than the program makes, its polls aside; the last round checks that.
const CALLS: usize = 300;

const LEN: usize = 64;

const DRIVER: &str = "it fails the calls of the simulated driver";
const STEPS: &str = "it fails the steps of a Mock";

cases![
    any_call_may_run_out_of_memory
        .only(&[Target::Sim], DRIVER)
        .prepare(two_prompt_gpus)
        .rounds(CALLS)
        .long_on(&[Target::Sim]),
    any_call_may_report_a_fault
        .only(&[Target::Sim], DRIVER)
        .prepare(two_prompt_gpus)
        .rounds(CALLS)
        .long_on(&[Target::Sim]),
    any_step_may_fail.only(&[Target::Mock], STEPS),
    either_device_may_be_lost_at_any_operation.only(&[Target::Mock], STEPS),
];

/// Work that is done at once needs few polls, which keeps the count of calls nearly fixed.
fn two_prompt_gpus(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_SCHEDULE", "eager");
    simulate(environment, "yy,ny")
}

async fn any_call_may_run_out_of_memory(cx: Context) -> Outcome {
    fail_a_call(cx, code::OUT_OF_MEMORY).await
}

async fn any_call_may_report_a_fault(cx: Context) -> Outcome {
    fail_a_call(cx, code::ILLEGAL_ADDRESS).await
}

async fn fail_a_call(cx: Context, failure: code::Code) -> Outcome {
    let (control, mut run) = (sim::control(), Run::default());
    let nth = (cx.round % CALLS) as u64 + 1;
    control.fail_any_call(nth, failure);
    let outcome = async { run.program(&cx.platform().await?).await }.await;
    let was_reached = control.total_calls() >= nth;
    assert!(outcome.is_ok() || was_reached, "{outcome:?}");
    assert!(
        nth < CALLS as u64 || !was_reached,
        "the program makes over {CALLS} calls"
    );

    let devices = run.tear_down().await;
    let leaks_are_allowed = failure != code::OUT_OF_MEMORY || devices.iter().any(Device::is_lost);
    drop(devices);
    // A failure that is still to come may hit a free, which then has to leak.
    if !leaks_are_allowed && was_reached {
        eventually("the driver has everything back", || {
            let live = control.live();
            [
                live.device_bytes,
                live.pinned_bytes,
                live.modules,
                live.graphs,
            ] == [0; 4]
        })
        .await;
    }
    Ok(())
}

/// The same machine as the simulated one, on which work takes long enough to overlap.
fn two_mock_gpus(cx: Context) -> Result<Mock> {
    let builder = Mock::builder().devices(2).seed(cx.seed);
    let builder = builder.link(1, 0, MockLink::Absent).host_bandwidth(1 << 30);
    let mock = builder.build()?;
    mock.kernel_time("advance", Duration::from_nanos(300));
    Ok(mock)
}

/// Runs the program, and checks what must hold however it ends. Also tells which devices are lost.
async fn run_on(mock: &Mock) -> (Result<()>, Vec<bool>) {
    let mut run = Run::default();
    let outcome = run.program(&mock.platform()).await;
    let devices = run.tear_down().await;
    mock.assert_no_leaks().await;
    (outcome, devices.iter().map(Device::is_lost).collect())
}

async fn any_step_may_fail(cx: Context) -> Outcome {
    let unharmed = two_mock_gpus(cx)?;
    run_on(&unharmed).await.0?;
    for (step, kind) in [
        (MockStep::Allocation, ErrorKind::OutOfMemory),
        (MockStep::Launch, ErrorKind::Unavailable),
        (MockStep::Copy, ErrorKind::Unavailable),
        (MockStep::Load, ErrorKind::Compile),
        (MockStep::Peer, ErrorKind::Unavailable),
    ] {
        assert!(unharmed.steps(step) > 0, "the program has no {step:?}");
        for nth in 1..=unharmed.steps(step) {
            println!("{step:?} {nth}");
            let mock = two_mock_gpus(cx)?;
            mock.fail_nth(step, nth)?;
            let (outcome, lost) = run_on(&mock).await;
            assert_eq!(outcome.map_err(|error| error.kind()), Err(kind));
            assert_eq!(lost, [false; 2]);
        }
    }
    Ok(())
}

async fn either_device_may_be_lost_at_any_operation(cx: Context) -> Outcome {
    let unharmed = two_mock_gpus(cx)?;
    run_on(&unharmed).await.0?;
    for device in 0..2 {
        let log = unharmed.log();
        let operations = log.iter().filter(|entry| entry.device() == device).count();
        assert!(operations > 0, "the program leaves device {device} idle");
        for nth in 1..=operations as u64 {
            println!("device {device}, operation {nth}");
            let mock = two_mock_gpus(cx)?;
            mock.lose_at(device, nth)?;
            let (outcome, lost) = run_on(&mock).await;
            assert_eq!(
                outcome.map_err(|error| error.kind()),
                Err(ErrorKind::DeviceLost)
            );
            assert_eq!(lost, [device == 0, device == 1]);
        }
    }
    Ok(())
}

/// What one run of the program has made.
#[derive(Default)]
struct Run {
    witness: Witness,
    devices: Vec<Device>,
    /// Kept to the end, so that no free is among the program's calls.
    handles: Vec<Box<dyn Any + Send>>,
}

type Futures = Vec<BoxFuture<'static, Result<()>>>;

impl Run {
    /// Gives the first error. Each result is either an error or right.
    async fn program(&mut self, platform: &Platform) -> Result<()> {
        for ordinal in 0..2 {
            self.devices.push(platform.device(ordinal).await?);
        }
        let module = plain_module(&self.devices[0]).await?;
        let (steps, advance) = (Steps::of(&module).await?, module.kernel("advance").await?);
        let near = self.devices[0].alloc::<u32>(LEN).await?;
        let far = self.devices[1].alloc::<u32>(LEN).await?;
        let mut builder = self.devices[0].graph();
        builder.fill(&near.slice(..1)?, 5)?;
        // SAFETY: the kernel touches the `LEN` elements of the buffer.
        unsafe {
            builder.launch(
                &advance,
                LaunchDims::for_len(LEN),
                (LEN as u32, 3u32, &near),
            )?
        };
        let graph = builder.build().await?;
        self.handles.push(Box::new((module, graph.clone())));

        // The copy between the devices goes through the host, and then directly.
        for round in 0..2 {
            let pinned = self.devices[1].alloc_pinned::<u32>(LEN).await?;
            let mut futures = Futures::new();
            let queued = self.queue(round, (&steps, &graph), [&near, &far], pinned, &mut futures);
            let results = join_all(futures).await;
            queued.and(results.into_iter().collect::<Result<()>>())?;
            for (.., status) in platform.enable_peer_access().await?.iter() {
                if let PeerStatus::Failed(error) = status {
                    return Err(error.clone());
                }
            }
        }
        platform.shutdown().await
    }

    /// Queues a chain over three streams, as far as the first refusal.
    fn queue(
        &self,
        round: u32,
        (steps, graph): (&Steps, &Graph),
        [near, far]: [&Buffer<u32>; 2],
        pinned: HostBuffer<u32>,
        futures: &mut Futures,
    ) -> Result<()> {
        fn done<T: Send + 'static>(future: Completion<T>) -> BoxFuture<'static, Result<()>> {
            future.map_ok(drop).boxed()
        }
        let input = pattern(LEN, round);
        let mut expected = Vec::from_iter(input.iter().map(|&x| stepped(stepped(x, 1), 2)));
        expected[0] = 5;
        expected.iter_mut().for_each(|x| *x = stepped(*x, 3));
        let check = move |data: &[u32]| assert_eq!(data, expected);

        let [first, second, third] = [0, 0, 1].map(|device| self.devices[device].stream());
        let timer = first.start_timer()?;
        futures.push(done(first.upload(near, self.witness.watch(input))?));
        futures.push(done(steps.advance(&first, near, 1)?));
        futures.push(done(timer.stop()?));
        futures.push(done(steps.advance(&second, near, 2)?));
        futures.push(done(first.replay(graph)?));
        futures.push(done(third.copy_to(near, far)?));
        futures.push(done(third.then_do_host_callback(self.witness.closure())?));
        let (staged, own) = (second.download(near)?, check.clone());
        futures.push(staged.map_ok(move |data| own(&data)).boxed());
        let direct = third.download_into(far, pinned)?;
        futures.push(direct.map_ok(move |data| check(&data)).boxed());
        let (event, closure) = (third.record()?, self.witness.closure());
        futures.push(event.clone().boxed());
        second.wait(&event)?;
        futures.push(done(second.then_do_async_callback(|| async { closure() })?));
        Ok(())
    }

    /// Drops all but the devices, and waits until each closure and buffer has gone.
    async fn tear_down(self) -> Vec<Device> {
        drop(self.handles);
        self.witness.all_dropped().await;
        for device in &self.devices {
            eventually("all memory is given up", || {
                device.memory_stats().count() == 0
            })
            .await;
        }
        self.devices
    }
}
