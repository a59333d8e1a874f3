//! Random programs over several streams, two devices and overlapping slices, with gates, events,
//! failures and cancels, equal a sequential model.
//!
//! Whether a cancel catches an operation is a race, so the model does not predict one history. It
//! goes through the program in call order and checks each observed outcome against those that the
//! rules allow, given the outcomes before it. All data must then be exactly the model's.

mod execute;
mod model;
mod program;

use stream_executor::DeviceConfig;

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::Steps;
use crate::support::other_device;

cases![
    random_programs_equal_the_sequential_model.rounds(6),
    so_do_those_with_inline_streams.except(&[Target::Mock], "it has no inline mode")
];

const PROGRAMS: u64 = 60;

async fn random_programs_equal_the_sequential_model(cx: Context) -> Outcome {
    check_programs(cx, false).await
}

fn so_do_those_with_inline_streams(cx: Context) -> Outcome {
    cx.allow_driver_calls();
    cx.runtime().block_on(check_programs(cx, true))
}

async fn check_programs(cx: Context, inline: bool) -> Outcome {
    let lanes = [8, 1, 2][(cx.seed / 2 % 3) as usize];
    let device = cx.configured(DeviceConfig::new(0).lanes(lanes)).await?;
    let kernels = Steps::load(&device).await?;
    let devices = [device, other_device().await?];

    for index in 0..PROGRAMS {
        println!("seed {}, program {index}, {lanes} lanes", cx.seed);
        let program = program::generate(cx.seed.wrapping_mul(PROGRAMS).wrapping_add(index));
        let history = execute::run(&program, &devices, &kernels, inline).await?;
        if let Err(problem) = model::check(&program, &history) {
            for (number, (step, seen)) in program.steps.iter().zip(&history.steps).enumerate() {
                println!("{number:4} {step:?} -> {seen:?}");
            }
            return Err(problem.into());
        }
    }
    Ok(())
}
