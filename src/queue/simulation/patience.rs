//! Host callbacks on a Mock.
//!
//! A callback may block, so it runs on a worker. But the history must not depend on how fast it is,
//! so the driver waits for it, and with the driver its runtime, unless it is seen to be blocked.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Job, Simulation};
use crate::threads::{self, lock};

/// How often the driver looks at the callback's thread.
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
    progress: Mutex<Progress>,
    ended: Condvar,
}

#[derive(Default)]
enum Progress {
    #[default]
    Queued,
    Running(ThreadId),
    Ended(Job),
    /// The driver has gone on, and the worker must schedule the job itself.
    Abandoned,
}

/// Runs `callback`, and schedules the job that it gives.
pub(super) fn call(simulation: &Arc<Simulation>, callback: impl FnOnce() -> Job + Send + 'static) {
    let call = Arc::new(Call::default());
    let (shared, owner) = (call.clone(), simulation.clone());
    threads::spawn(move || {
        if let queued @ Progress::Queued = &mut *lock(&shared.progress) {
            *queued = Progress::Running(ThreadId::current());
        }
        let job = callback();
        let mut progress = lock(&shared.progress);
        if matches!(*progress, Progress::Abandoned) {
            drop(progress);
            owner.schedule(|state| {
                state.blocked -= 1;
                state.agenda.push(job);
            });
        } else {
            *progress = Progress::Ended(job);
            shared.ended.notify_one();
        }
    });

    let (start, mut asleep) = (Instant::now(), 0);
    let mut progress = lock(&call.progress);
    while asleep < GLANCES_ASLEEP && start.elapsed() < LONGEST_WAIT {
        let is_running = |progress: &mut Progress| !matches!(progress, Progress::Ended(_));
        let waited = call.ended.wait_timeout_while(progress, GLANCE, is_running);
        progress = waited.unwrap_or_else(PoisonError::into_inner).0;
        match &*progress {
            Progress::Running(thread) if thread.is_asleep() => asleep += 1,
            Progress::Ended(_) => break,
            _ => asleep = 0,
        }
    }
    if let Progress::Ended(job) = std::mem::replace(&mut *progress, Progress::Abandoned) {
        drop(progress);
        return simulation.push(job);
    }
    // The worker cannot count it out before this has counted it in.
    let mut state = lock(&simulation.state);
    (state.blocked, state.paced_until) = (state.blocked + 1, Instant::now() + PACING);
}

/// A thread as the system knows it.
struct ThreadId(Option<std::path::PathBuf>);

impl ThreadId {
    fn current() -> Self {
        Self(std::fs::read_link("/proc/thread-self").ok())
    }

    /// Whether it waits for something other than a core or a disk. Where the system does not tell,
    /// every thread seems to.
    fn is_asleep(&self) -> bool {
        let read = |path| std::fs::read(std::path::Path::new("/proc").join(path).join("stat")).ok();
        // The state follows the thread's name, which is in brackets and may hold anything.
        let state = self.0.as_ref().and_then(read).and_then(|stat| {
            let name_end = stat.iter().rposition(|&byte| byte == b')')?;
            stat.get(name_end + 2).copied()
        });
        state.is_none_or(|state| state == b'S')
    }
}
