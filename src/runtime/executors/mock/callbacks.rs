//! Host callbacks on a Mock.
//!
//! A callback may block, so it runs on a worker. But the history must not depend on how fast it is,
//! so the runner waits for it, and with the runner its runtime, unless it is seen to be blocked.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::simulation::{Job, Simulation};
use crate::threads::{self, OsThread, lock};

/// How often the runner looks at the callback's thread.
const GLANCE: Duration = Duration::from_millis(1);

/// A thread that is asleep at this many glances in a row is blocked, and not just behind a lock that
/// is held briefly.
const GLANCES_ASLEEP: u32 = 5;

/// A callback that is still running after this long may be spinning until the test does something.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// While a host callback is blocked, a paused clock is kept to the pace of the real one, since the
/// callback may be about to end. After this long it is taken to wait for the test.
const PACING: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Call {
    stage: Mutex<Stage>,
    ended: Condvar,
}

#[derive(Default)]
enum Stage {
    #[default]
    Queued,
    Running(OsThread),
    Ended(Job),
    /// The runner has gone on, and the worker must schedule the job itself.
    Abandoned,
}

/// Runs `callback`, and schedules the job that it gives.
pub(super) fn call(simulation: &Arc<Simulation>, callback: impl FnOnce() -> Job + Send + 'static) {
    let call = Arc::new(Call::default());
    let (shared, owner) = (call.clone(), simulation.clone());
    threads::spawn(move || {
        if let queued @ Stage::Queued = &mut *lock(&shared.stage) {
            *queued = Stage::Running(OsThread::current());
        }
        let job = callback();
        let mut stage = lock(&shared.stage);
        if matches!(*stage, Stage::Abandoned) {
            drop(stage);
            owner.schedule(|state| {
                state.blocked -= 1;
                state.agenda.push(job);
            });
        } else {
            *stage = Stage::Ended(job);
            shared.ended.notify_one();
        }
    });

    let (start, mut asleep) = (Instant::now(), 0);
    let mut stage = lock(&call.stage);
    while asleep < GLANCES_ASLEEP && start.elapsed() < LONGEST_WAIT {
        let is_running = |stage: &mut Stage| !matches!(stage, Stage::Ended(_));
        let waited = call.ended.wait_timeout_while(stage, GLANCE, is_running);
        stage = waited.unwrap_or_else(PoisonError::into_inner).0;
        match &*stage {
            Stage::Running(thread) if thread.is_asleep() => asleep += 1,
            Stage::Ended(_) => break,
            _ => asleep = 0,
        }
    }
    if let Stage::Ended(job) = std::mem::replace(&mut *stage, Stage::Abandoned) {
        drop(stage);
        return simulation.push(job);
    }
    // The worker cannot count it out before this has counted it in.
    let mut state = lock(&simulation.state);
    (state.blocked, state.paced_until) = (state.blocked + 1, Instant::now() + PACING);
}
