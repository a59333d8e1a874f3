//! Has tests take turns on a GPU that admits one process at a time.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::case::{Failure, Outcome, cases};
use super::context::Context;
use super::target::Target;
use super::{icd, machine, run_errand};

cases![print_compute_mode];

const EXCLUSIVE: &str = "a GPU is exclusive";

/// Waits until no other test uses the GPU, if `target` has one in exclusive-process mode. The turn
/// lasts as long as the guard.
pub(super) fn take_turn(target: Target) -> Outcome<Option<MutexGuard<'static, ()>>> {
    static TURN: Mutex<()> = Mutex::new(());
    Ok(is_exclusive(target)?.then(|| TURN.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// A child asks the driver, because the child's environment decides which driver that is.
fn is_exclusive(target: Target) -> Outcome<bool> {
    static ANSWERS: [OnceLock<Result<bool, String>>; Target::ALL.len()] =
        [const { OnceLock::new() }; Target::ALL.len()];
    let may_have_a_gpu = match target {
        Target::Sim | Target::Cuda => true,
        Target::OpenCl => icd::library().is_some(),
        Target::Host | Target::Mock => false,
    };
    let ask = || {
        let printed = run_errand(target, &cases()[0]).map_err(|failure| failure.0)?;
        let is_exclusive = printed.lines().any(|line| line == EXCLUSIVE);
        if is_exclusive {
            let name = target.name();
            eprintln!("note: the GPU is in exclusive-process mode, so tests on {name} take turns");
        }
        Ok(is_exclusive)
    };
    Ok(may_have_a_gpu && (ANSWERS[target as usize].get_or_init(ask).clone()).map_err(Failure)?)
}

fn print_compute_mode(cx: Context) -> Outcome {
    cx.allow_driver_calls();
    if machine::has_exclusive_gpu() {
        println!("{EXCLUSIVE}");
    }
    Ok(())
}
