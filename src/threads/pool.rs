//! Pools of workers, which grow while jobs wait and shrink when idle.
//!
//! The process has one pool, which owns the threads. Each device has a pool that borrows threads from
//! that one for as long as it is busy, so that busy devices share no lock.
//!
//! Any job may block, so no job may wait for another to end before it starts. The invariant: while
//! a job is queued, some worker is *searching*, that is, bound to look at the queue without first
//! doing anything that can block, or else a new worker has been asked for. A searcher that turns to
//! work recruits its own replacement, so threads are added one at a time, and only as fast as they
//! fail to empty the queue.
//!
//! That alone would let a flood of jobs that wait for one lock take any number of threads. So a job of
//! a pool that borrows says when it [blocks](Worker::blocking), and the pool adds no thread while a few
//! workers have not said so. They may yet be stuck in a user's destructor, so if no job starts for a
//! while, an alarm adds a thread after all. The same alarm asks again for one that was refused.
//!
//! In a flood of very short jobs a second worker would only fight the first for their locks. So it
//! *stands by*: it remains the searcher, but looks at the queue only now and then.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{self as plain, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::foreign::foreign;
use super::spin::{self, ALERT_SPIN, Backoff, LINGER, Permit};
use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::thread::{self, Thread};
use super::sync::{OrderedGuard, OrderedMutex, Rank, global, now};
use super::{fork, os_thread, timer};
use crate::types::error::{Error, ErrorKind, Result};

/// An idle thread exits after this long, unless no other is idle.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// An idle thread that was borrowed goes back after this long. A device that has work more often
/// never touches the process's pool, unless threads are short.
const KEEP_BORROWED: Duration = Duration::from_millis(20);

/// Jobs that start more often than this are a flood. A launch on a GPU takes longer.
const FLOOD_INTERVAL: Duration = Duration::from_micros(3);

/// A worker looks for a flood each time that other workers have started this many jobs.
const FLOOD_SAMPLE: u32 = 16;

/// How often a worker that stands by looks. If a job of a flood blocks, the next may wait twice this.
const STANDBY: Duration = Duration::from_micros(200);

/// A pool that borrows adds threads at once only while fewer workers than this are not known to block.
/// They share one scheduler's lock, so more would gain nothing.
const MAX_UNBLOCKED: usize = 4;

/// How long jobs wait for a thread that was withheld or refused. It is many time slices, so that a
/// busy machine does not pass for workers that are stuck.
const RETRY: Duration = Duration::from_millis(100);

/// A queue that a flood has grown beyond this gives its memory back when a worker leaves.
const MAX_IDLE_CAPACITY: usize = 4096;

/// Compilers and callbacks expect a main thread's stack. Untouched pages cost nothing.
const STACK_BYTES: usize = 8 << 20;

/// Work for a pool.
pub(crate) trait Job: Send + Sized + 'static {
    fn run(self, worker: &mut Worker<'_, Self>);

    /// Starts to fetch what the job will need, when only `ahead` others are before it.
    fn prefetch(&self, _ahead: usize) {}

    /// Whether it would only wait for a lock, as the pool's other workers may be doing.
    fn is_locked_out(&self) -> bool {
        false
    }
}

type Closure = Box<dyn FnOnce() + Send>;

impl Job for Closure {
    fn run(self, _: &mut Worker<'_, Self>) {
        self();
    }
}

global! {
    static PROCESS_POOL: Arc<WorkerPool<Closure>> = WorkerPool::new(Source::System);
    static BRIEF_POOL: Arc<WorkerPool<Closure>> = WorkerPool::borrowing();
    static IS_SHORT: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));
    static IS_STARTED: OrderedMutex<bool> = OrderedMutex::new(Rank::Startup, false);
}

/// Makes sure of one worker, which stays for the life of the process.
///
/// After that, a failure to add a thread only delays jobs.
pub(crate) fn start() -> Result<()> {
    fork::check()?;
    let mut is_started = IS_STARTED.lock();
    if !*is_started {
        let added = PROCESS_POOL.recruit(PROCESS_POOL.state.lock());
        added.map_err(|error| {
            let message = format!("cannot start a worker thread: {error}");
            Error::new(ErrorKind::Unavailable, message)
        })?;
        fork::watch();
        *is_started = true;
    }
    // The timer is needed when the system refuses threads, and so cannot wait until then for its own.
    let _ = timer::start();
    Ok(())
}

/// Runs `work` on a worker of the process's pool.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) {
    PROCESS_POOL.push(Box::new(work));
}

/// Like [`spawn`], for a caller that may hold a lock, and so must not run a `tracing` subscriber.
pub(crate) fn spawn_quietly(work: impl FnOnce() + Send + 'static) {
    let _ = PROCESS_POOL.try_push(Box::new(work));
}

/// Like [`spawn_quietly`], for work that should not block, and of which there may be a flood.
pub(crate) fn spawn_brief(work: impl FnOnce() + Send + 'static) {
    let _ = BRIEF_POOL.try_push(Box::new(work));
}

/// Whether jobs wait in the process's pool since the system refused it a thread. Borrowed threads
/// then go back after each job, so that all pools take turns with the threads that there are.
fn is_short() -> bool {
    IS_SHORT.load(Ordering::Relaxed)
}

fn report(recruited: io::Result<()>) {
    if let Err(error) = recruited {
        let message = "cannot add a worker thread; queued work waits for a busy one";
        let _ = foreign(|| tracing::warn!(%error, "{message}"));
    }
}

/// Where a pool gets its threads.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    System,
    ProcessPool,
}

pub(crate) struct WorkerPool<J> {
    state: CachePadded<OrderedMutex<State<J>>>,
    /// Whether a job is queued, for spinners to read without the lock.
    has_jobs: AtomicBool,
    source: Source,
    blockers: CachePadded<Blockers>,
}

/// Whoever writes one of these then reads the other, so at least one of two sees the other's write.
#[derive(Default)]
struct Blockers {
    /// How many workers have said that they block.
    count: plain::AtomicUsize,
    /// Whether a thread has been withheld because they were too few.
    is_withholding: plain::AtomicBool,
}

#[repr(C)]
struct State<J> {
    jobs: VecDeque<J>,
    /// How many jobs have been started. It wraps around.
    started: u32,
    searching: usize,
    /// Whether a new worker has been asked for, and has not begun.
    is_recruiting: bool,
    has_alarm: bool,
    workers: usize,
    /// The most recently idle is woken first, so that the others time out.
    sleepers: Vec<Thread>,
    /// The searcher that stands by.
    standby: Option<Thread>,
}

impl<J: Job> WorkerPool<J> {
    /// A pool that borrows its threads from the process's.
    pub(crate) fn borrowing() -> Arc<Self> {
        Self::new(Source::ProcessPool)
    }

    fn new(source: Source) -> Arc<Self> {
        let state = State {
            jobs: VecDeque::new(),
            started: 0,
            searching: 0,
            is_recruiting: false,
            has_alarm: false,
            workers: 0,
            sleepers: Vec::new(),
            standby: None,
        };
        Arc::new(Self {
            state: CachePadded::new(OrderedMutex::new(Rank::Workers, state)),
            has_jobs: AtomicBool::new(false),
            source,
            blockers: CachePadded::default(),
        })
    }

    pub(crate) fn push(self: &Arc<Self>, job: J) {
        report(self.try_push(job));
    }

    /// Queues `job`. An error says that it has to wait for a busy thread.
    fn try_push(self: &Arc<Self>, job: J) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.jobs.is_empty() {
            self.has_jobs.store(true, Ordering::Relaxed);
        }
        state.jobs.push_back(job);
        self.keep_a_searcher(state)
    }

    fn keep_a_searcher(self: &Arc<Self>, mut state: OrderedGuard<'_, State<J>>) -> io::Result<()> {
        if state.jobs.is_empty() || state.searching > 0 {
            return Ok(());
        }
        if let Some(sleeper) = state.sleepers.pop() {
            state.searching += 1;
            drop(state);
            sleeper.unpark();
        } else if !state.is_recruiting {
            match self.withholds(&state) {
                true => self.set_alarm(state),
                false => self.recruit(state)?,
            }
        } else if self.source == Source::ProcessPool && is_short() {
            // Its request is still waiting, and the system may have a thread by now.
            drop(state);
            PROCESS_POOL.keep_a_searcher(PROCESS_POOL.state.lock())?;
        }
        Ok(())
    }

    /// Whether enough of the workers, all of which are running jobs, should soon be done with theirs.
    fn withholds(&self, state: &State<J>) -> bool {
        if self.source == Source::System || state.workers < MAX_UNBLOCKED {
            return false;
        }
        self.blockers.is_withholding.store(true, SeqCst);
        state.workers >= MAX_UNBLOCKED + self.blockers.count.load(SeqCst)
    }

    /// Has the pool look again in a while, and add a thread if no job has started by then.
    fn set_alarm(self: &Arc<Self>, mut state: OrderedGuard<'_, State<J>>) {
        if std::mem::replace(&mut state.has_alarm, true) {
            return;
        }
        let (pool, started) = (self.clone(), state.started);
        drop(state);
        timer::after(RETRY, move || {
            let mut state = pool.state.lock();
            state.has_alarm = false;
            let is_unattended = state.searching == 0 && state.sleepers.is_empty();
            let could_run = (state.jobs.front()).is_some_and(|job| !job.is_locked_out());
            let is_stuck = could_run && state.started == started && is_unattended;
            let _ = match is_stuck && !state.is_recruiting {
                true => pool.recruit(state),
                false => pool.keep_a_searcher(state),
            };
        });
    }

    fn recruit(self: &Arc<Self>, mut state: OrderedGuard<'_, State<J>>) -> io::Result<()> {
        state.is_recruiting = true;
        drop(state);
        let pool = self.clone();
        match self.source {
            Source::ProcessPool => PROCESS_POOL.try_push(Box::new(move || pool.work()))?,
            Source::System => {
                let builder = thread::Builder::new().name("stream-executor".into());
                let spawned = builder.stack_size(STACK_BYTES).spawn(move || {
                    os_thread::mark_as_ours();
                    spin::cores();
                    pool.work();
                });
                spawned.inspect_err(|_| {
                    let mut state = self.state.lock();
                    state.is_recruiting = false;
                    IS_SHORT.store(!state.jobs.is_empty(), Ordering::Relaxed);
                    self.set_alarm(state);
                })?;
            }
        }
        Ok(())
    }

    /// Runs jobs until there has been none for a while.
    fn work(self: &Arc<Self>) {
        let mut worker = Worker {
            pool: self,
            is_searching: true,
            has_spun: false,
            backoff: Backoff::new(),
            alert_backoff: Backoff::new(),
        };
        let mut state = self.state.lock();
        (state.is_recruiting, state.searching) = (false, state.searching + 1);
        state.workers += 1;
        let mut pace = Pace::from(state.started);
        loop {
            let is_spare = pace.is_flood(state.started);
            if is_spare && state.standby.is_none() {
                state.standby = Some(thread::current());
                drop(state);
                thread::park_timeout(STANDBY);
                state = self.state.lock();
                state.standby = None;
                continue;
            }
            let Some(job) = state.jobs.pop_front_if(|_| !is_spare) else {
                match self.sleep(state) {
                    Some(woken) => state = woken,
                    None => return,
                }
                continue;
            };
            (state.jobs.iter().zip(1..=2)).for_each(|(job, ahead)| job.prefetch(ahead));
            state.started = state.started.wrapping_add(1);
            pace.own = pace.own.wrapping_add(1);
            if state.jobs.is_empty() {
                self.has_jobs.store(false, Ordering::Relaxed);
                if self.source == Source::System && is_short() {
                    IS_SHORT.store(false, Ordering::Relaxed);
                }
            }
            worker.leave_search(state);
            // The panic hook has reported a panic; the worker lives on.
            let _ = foreign(|| job.run(&mut worker));
            state = worker.search();
            if self.source == Source::ProcessPool && is_short() {
                (state.searching, state.workers) = (state.searching - 1, state.workers - 1);
                return report(self.keep_a_searcher(state));
            }
        }
    }

    /// Sleeps until recruited as a searcher, or gives `None` if the thread is to leave the pool.
    fn sleep<'a>(
        &'a self,
        mut state: OrderedGuard<'a, State<J>>,
    ) -> Option<OrderedGuard<'a, State<J>>> {
        let (limit, to_keep) = match self.source {
            Source::System => (KEEP_ALIVE, 1),
            Source::ProcessPool => (KEEP_BORROWED, 0),
        };
        let (me, deadline) = (thread::current(), now() + limit);
        // The flood is over, and the next job must not wait for the standby's next look.
        if let Some(standby) = state.standby.as_ref().filter(|_| state.jobs.is_empty()) {
            standby.unpark();
        }
        state.searching -= 1;
        state.sleepers.push(me.clone());
        while let Some(place) = (state.sleepers.iter()).rposition(|each| each.id() == me.id()) {
            let left = deadline.saturating_duration_since(now());
            if left.is_zero() && state.sleepers.len() > to_keep {
                state.sleepers.remove(place);
                state.workers -= 1;
                state.jobs.shrink_to(MAX_IDLE_CAPACITY);
                return None;
            }
            drop(state);
            match left.is_zero() {
                true => thread::park(),
                false => thread::park_timeout(left),
            }
            state = self.state.lock();
        }
        Some(state)
    }
}

/// One worker's measure of how fast its pool's jobs are started.
struct Pace {
    since: Instant,
    /// The pool's count of started jobs then.
    before: u32,
    /// How many this worker has started since.
    own: u32,
}

impl Pace {
    fn from(started: u32) -> Self {
        Self {
            since: now(),
            before: started,
            own: 0,
        }
    }

    /// Whether other workers are keeping up with a flood, now that the pool's count is `started`.
    fn is_flood(&mut self, started: u32) -> bool {
        let all = started.wrapping_sub(self.before);
        if all.wrapping_sub(self.own) < FLOOD_SAMPLE {
            return false;
        }
        let last = std::mem::replace(self, Self::from(started));
        self.since - last.since < FLOOD_INTERVAL * all
    }
}

/// A job's view of the thread that runs it.
pub(crate) struct Worker<'pool, J> {
    pool: &'pool Arc<WorkerPool<J>>,
    is_searching: bool,
    /// Whether a spin has ended in vain since the last work.
    has_spun: bool,
    backoff: Backoff,
    alert_backoff: Backoff,
}

impl<'pool, J: Job> Worker<'pool, J> {
    /// Spins for `limit` at most until `ready` holds, and says whether it does. Gives up as soon as
    /// another job is queued.
    ///
    /// The worker may now be searching: the job must end, or call
    /// [`stop_searching`](Self::stop_searching), before it does anything that can block.
    pub(crate) fn linger(&mut self, limit: Duration, ready: impl Fn() -> bool) -> bool {
        let pool = self.pool;
        let done = || ready() || pool.has_jobs.load(Ordering::Relaxed) || is_short();
        if done() {
            return ready();
        }
        if !std::mem::replace(&mut self.is_searching, true) {
            pool.state.lock().searching += 1;
        }
        if !std::mem::replace(&mut self.has_spun, true)
            && let Some(permit) = Permit::take_while_idle()
            && self.backoff.attempt()
            && spin::until(limit, || done() || permit.is_revoked())
        {
            self.backoff.paid_off();
        }
        ready()
    }

    /// Spins until `ready` holds, which another worker has said is near, and says whether it does.
    /// That worker has a permit for both. Gives up as soon as another job is queued.
    pub(crate) fn expect(&mut self, ready: impl Fn() -> bool) -> bool {
        if self.alert_backoff.attempt()
            && spin::until(ALERT_SPIN, || ready() || self.is_in_demand())
        {
            self.alert_backoff.paid_off();
        }
        ready()
    }

    /// Whether other jobs are waiting.
    pub(crate) fn is_in_demand(&self) -> bool {
        self.pool.has_jobs.load(Ordering::Relaxed) || is_short()
    }

    /// Says that the worker may well block until the result is dropped. Something other than the pool
    /// must bound how many workers say so at once.
    pub(crate) fn blocking(&self) -> impl Sized + use<'pool, J> {
        let blockers = &*self.pool.blockers;
        blockers.count.fetch_add(1, SeqCst);
        if blockers.is_withholding.load(SeqCst) {
            let state = self.pool.state.lock();
            blockers.is_withholding.store(false, SeqCst);
            report(self.pool.keep_a_searcher(state));
        }
        scopeguard::guard((), |()| _ = blockers.count.fetch_sub(1, SeqCst))
    }

    /// Says that the worker is about to do work that may block.
    pub(crate) fn stop_searching(&mut self) {
        if self.is_searching {
            self.leave_search(self.pool.state.lock());
        }
    }

    fn leave_search(&mut self, mut state: OrderedGuard<'_, State<J>>) {
        (self.is_searching, self.has_spun) = (false, false);
        state.searching -= 1;
        report(self.pool.keep_a_searcher(state));
    }

    /// Spins briefly for a job, and then locks the pool, as a searcher.
    fn search(&mut self) -> OrderedGuard<'pool, State<J>> {
        self.linger(LINGER, || false);
        let mut state = self.pool.state.lock();
        state.searching += usize::from(!std::mem::replace(&mut self.is_searching, true));
        state
    }
}
