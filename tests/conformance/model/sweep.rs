//! Fails each driver call of a program on two GPUs in turn.
//!
//! Whatever fails, every future resolves, none with wrong data, each closure is dropped once, and
//! nothing leaks unless a device is lost.

use cuda_sim::code;
use stream_executor::{Device, Result};

use super::simulate;
use crate::harness::{Context, Environment, Outcome, Target, cases, sim};
use crate::kernels::{Steps, stepped};
use crate::support::{Witness, eventually, pattern};

/// More than the program makes, its polls aside; the last round checks that.
const CALLS: usize = 260;

const INJECTED: &str = "only the simulated driver fails on request";

cases![
    any_call_may_run_out_of_memory
        .only(&[Target::Sim], INJECTED)
        .prepare(two_prompt_gpus)
        .rounds(CALLS),
    any_call_may_report_a_fault
        .only(&[Target::Sim], INJECTED)
        .prepare(two_prompt_gpus)
        .rounds(CALLS),
];

/// Work that is done at once needs few polls, which keeps the count of calls nearly fixed.
fn two_prompt_gpus(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_SCHEDULE", "eager");
    simulate(environment, "yy,ny")
}

async fn any_call_may_run_out_of_memory(cx: Context) -> Outcome {
    sweep(cx, code::OUT_OF_MEMORY).await
}

async fn any_call_may_report_a_fault(cx: Context) -> Outcome {
    sweep(cx, code::ILLEGAL_ADDRESS).await
}

async fn sweep(cx: Context, failure: code::Code) -> Outcome {
    let (control, witness, mut devices) = (sim::control(), Witness::default(), Vec::new());
    let nth = (cx.round % CALLS) as u64 + 1;
    control.fail_any_call(nth, failure);
    let outcome = program(cx, &witness, &mut devices).await;
    let was_reached = control.total_calls() >= nth;
    assert!(outcome.is_ok() || was_reached, "{outcome:?}");
    assert!(
        nth < CALLS as u64 || !was_reached,
        "the program makes over {CALLS} calls"
    );
    witness.all_dropped().await;

    for device in &devices {
        eventually("all memory is given up", || {
            device.memory_stats().count() == 0
        })
        .await;
    }
    let leaks_are_allowed = failure != code::OUT_OF_MEMORY || devices.iter().any(Device::is_lost);
    let before_teardown = control.total_calls();
    drop(devices);
    // A free that is itself made to fail has to leak.
    if !leaks_are_allowed && outcome.is_err() && before_teardown >= nth {
        eventually("the driver has everything back", || {
            let live = control.live();
            (live.device_bytes, live.pinned_bytes, live.modules) == (0, 0, 0)
        })
        .await;
    }
    Ok(())
}

/// Each result is either an error or right.
async fn program(cx: Context, witness: &Witness, devices: &mut Vec<Device>) -> Result<()> {
    let platform = cx.platform().await?;
    for ordinal in 0..2 {
        devices.push(platform.device(ordinal).await?);
    }
    let (steps, input) = (Steps::load(&devices[0]).await?, pattern(64, 1));
    let expected = Vec::from_iter(input.iter().map(|&value| stepped(stepped(value, 1), 2)));
    let (near, far) = (
        devices[0].alloc::<u32>(64).await?,
        devices[1].alloc::<u32>(64).await?,
    );
    for _ in 0..2 {
        let (first, second, third) = (
            devices[0].stream(),
            devices[0].stream(),
            devices[1].stream(),
        );
        let pinned = devices[1].alloc_pinned::<u32>(64).await?;
        let timer = first.start_timer()?;
        let upload = first.upload(&near, witness.watch(input.clone()))?;
        steps.advance(&first, &near, 1)?;
        let elapsed = timer.stop()?;
        steps.advance(&second, &near, 2)?;
        third.copy_to(&near, &far)?;
        let callback = third.then_do_host_callback(witness.closure())?;
        let (staged, direct) = (second.download(&near)?, third.download_into(&far, pinned)?);

        let (staged, direct) = (staged.await, direct.await);
        assert!(staged.as_ref().is_ok_and(|data| *data == expected) || staged.is_err());
        assert!(direct.as_ref().is_ok_and(|data| **data == expected) || direct.is_err());
        let others = [
            upload.await.map(drop),
            elapsed.await.map(drop),
            callback.await,
        ];
        others
            .into_iter()
            .chain([staged.map(drop), direct.map(drop)])
            .collect::<Result<()>>()?;
        platform.enable_peer_access().await?;
    }
    platform.shutdown().await
}
