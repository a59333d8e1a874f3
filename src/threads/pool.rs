//! One pool of workers for the process. It grows while jobs wait, and shrinks when idle.
//!
//! Any job may block, so no job may wait for another to end before it starts. The invariant: while
//! a job is queued, some worker is *searching*, that is, bound to look at the queue without first
//! doing anything that can block. A searcher that turns to work recruits its own replacement, so
//! threads are added one at a time, and only as fast as they fail to empty the queue.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use super::foreign;
use super::spin::{self, Backoff, Permit, WORKER_SPIN};
use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::thread::{self, Thread};
use super::sync::{Mutex, MutexGuard, global, lock, now};
use crate::types::error::{Error, ErrorKind, Result};

/// An idle worker exits after this long, unless no other is idle.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// Compilers and callbacks expect a main thread's stack. Untouched pages cost nothing.
const STACK_BYTES: usize = 8 << 20;

pub(crate) enum Job {
    Once(Box<dyn FnOnce() + Send>),
    /// A function of a key, which needs no allocation.
    Keyed(fn(&mut Worker, usize), usize),
}

struct Pool {
    jobs: VecDeque<Job>,
    /// The most recently idle is woken first, so that the others time out.
    sleepers: Vec<Thread>,
    searching: usize,
}

global! {
    static POOL: Mutex<Pool> = Mutex::new(Pool {
        jobs: VecDeque::new(),
        sleepers: Vec::new(),
        searching: 0,
    });

    /// Whether `Pool::jobs` has any, for spinners to read without the lock.
    static HAS_JOBS: AtomicBool = AtomicBool::new(false);

    static STARTED: Mutex<bool> = Mutex::new(false);
}

/// Makes sure of one worker, which stays for the life of the process.
///
/// After that, a failure to add a thread only delays jobs.
pub(crate) fn start() -> Result<()> {
    let mut started = lock(&STARTED);
    if !*started {
        add_thread(lock(&POOL)).map_err(|error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot start a worker thread: {error}"),
            )
        })?;
        *started = true;
    }
    Ok(())
}

pub(crate) fn push(job: Job) {
    let mut pool = lock(&POOL);
    pool.jobs.push_back(job);
    HAS_JOBS.store(true, Ordering::Relaxed);
    keep_a_searcher(pool);
}

fn keep_a_searcher(mut pool: MutexGuard<'_, Pool>) {
    if pool.jobs.is_empty() || pool.searching > 0 {
        return;
    }
    if let Some(sleeper) = pool.sleepers.pop() {
        pool.searching += 1;
        drop(pool);
        sleeper.unpark();
    } else if let Err(error) = add_thread(pool) {
        tracing::warn!(%error, "cannot add a worker thread; queued work waits for a busy one");
    }
}

fn add_thread(mut pool: MutexGuard<'_, Pool>) -> std::io::Result<()> {
    pool.searching += 1;
    drop(pool);
    let builder = thread::Builder::new()
        .name("stream-executor".into())
        .stack_size(STACK_BYTES);
    builder.spawn(work).map(drop).inspect_err(|_| {
        let mut pool = lock(&POOL);
        // A worker that went to sleep meanwhile counted on the new one, and takes its place.
        match pool.sleepers.pop() {
            Some(sleeper) => sleeper.unpark(),
            None => pool.searching -= 1,
        }
    })
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is one of the pool's.
pub(crate) fn is_worker() -> bool {
    IS_WORKER.get()
}

fn work() {
    IS_WORKER.set(true);
    spin::cores();
    let mut worker = Worker {
        searching: true,
        spun: false,
        backoff: Backoff::new(),
    };
    while let Some(job) = worker.next_job() {
        // The panic hook has reported a panic; the worker lives on.
        let _ = foreign(|| match job {
            Job::Once(work) => work(),
            Job::Keyed(work, key) => work(&mut worker, key),
        });
    }
}

/// A job's view of the thread that runs it.
pub(crate) struct Worker {
    searching: bool,
    /// Whether a spin has ended in vain since the last work.
    spun: bool,
    backoff: Backoff,
}

impl Worker {
    /// Spins for `limit` at most until `ready` holds, and says whether it does. Gives up as soon as
    /// another job is queued.
    ///
    /// The worker is now searching: the job must end, or call [`resume`](Self::resume), before it
    /// does anything that can block.
    pub(crate) fn linger(&mut self, limit: Duration, ready: impl Fn() -> bool) -> bool {
        if !self.searching {
            self.searching = true;
            lock(&POOL).searching += 1;
        }
        let done = || ready() || HAS_JOBS.load(Ordering::Relaxed);
        if !done()
            && !std::mem::replace(&mut self.spun, true)
            && let Some(_permit) = Permit::take()
            && self.backoff.attempt()
            && spin::until(limit, done)
        {
            self.backoff.paid_off();
        }
        ready()
    }

    /// Stops searching, to do work.
    pub(crate) fn resume(&mut self) {
        if self.searching {
            self.stop_searching(lock(&POOL));
        }
    }

    fn stop_searching(&mut self, mut pool: MutexGuard<'_, Pool>) {
        (self.searching, self.spun) = (false, false);
        pool.searching -= 1;
        keep_a_searcher(pool);
    }

    /// Waits for a job. `None` means that the thread should exit.
    fn next_job(&mut self) -> Option<Job> {
        self.linger(WORKER_SPIN, || false);
        let mut pool = lock(&POOL);
        loop {
            if let Some(job) = pool.jobs.pop_front() {
                HAS_JOBS.store(!pool.jobs.is_empty(), Ordering::Relaxed);
                self.stop_searching(pool);
                return Some(job);
            }
            pool = sleep(pool)?;
        }
    }
}

/// Sleeps until recruited as a searcher, or gives `None` after [`KEEP_ALIVE`].
fn sleep(mut pool: MutexGuard<'static, Pool>) -> Option<MutexGuard<'static, Pool>> {
    let me = thread::current();
    let deadline = now() + KEEP_ALIVE;
    pool.searching -= 1;
    pool.sleepers.push(me.clone());
    while let Some(place) = pool
        .sleepers
        .iter()
        .rposition(|sleeper| sleeper.id() == me.id())
    {
        let left = deadline.saturating_duration_since(now());
        let others_idle = pool.sleepers.len() > 1;
        if left.is_zero() && others_idle {
            pool.sleepers.remove(place);
            return None;
        }
        drop(pool);
        if left.is_zero() {
            thread::park()
        } else {
            thread::park_timeout(left)
        }
        pool = lock(&POOL);
    }
    Some(pool)
}
