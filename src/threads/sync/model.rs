//! loom's side of the shim, and the runner of the models.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::LazyLock;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::types::sync::{Mutex, lock};

macro_rules! global {
    ($($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;)*) => {
        loom::lazy_static! { $($(#[$meta])* static ref $name: $type = $value;)* }
    };
}
pub(crate) use global;

macro_rules! local {
    ($($(#[$meta:meta])* static $name:ident: Cell<$type:ty> = const $value:block;)*) => {$(
        $(#[$meta])*
        static $name: $crate::threads::sync::model::Local<$type> = {
            loom::thread_local!(static KEY: Cell<$type> = $value);
            $crate::threads::sync::model::Local(&KEY)
        };
    )*};
}
pub(crate) use local;

/// A thread-local cell, with the shorthands that std's has.
pub(crate) struct Local<T: 'static>(pub(crate) &'static loom::thread::LocalKey<Cell<T>>);

impl<T: Copy> Local<T> {
    pub(crate) fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub(crate) fn with<R>(&self, action: impl FnOnce(&Cell<T>) -> R) -> R {
        self.0.with(action)
    }

    pub(crate) fn set(&self, value: T) {
        self.replace(value);
    }

    pub(crate) fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

/// The surroundings of a model.
#[derive(Clone, Copy, Default)]
pub(crate) struct World {
    /// How often a schedule may interrupt a thread that could go on. `None` is every schedule.
    pub(crate) preemptions: Option<usize>,
    /// The system refuses the pool any more threads than this, counting those that have ended.
    pub(crate) workers: usize,
    /// Whether a sleep with a timeout ends by itself. If not, only a wake-up ends it.
    pub(crate) timeouts: bool,
}

/// One run of a model. Its threads all run on one thread of the system, and so share this.
#[derive(Default)]
struct Run {
    world: World,
    elapsed: Duration,
    spawned: usize,
    workers: Vec<loom::thread::JoinHandle<()>>,
    is_over: bool,
}

thread_local! {
    static RUN: RefCell<Run> = RefCell::default();
}

/// A clock that moves only when it is read, so that a schedule repeats.
pub(crate) fn now() -> Instant {
    /// A future wakes itself once before its eagerness runs out.
    const TICK: Duration = Duration::from_micros(15);
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    RUN.with_borrow_mut(|run| {
        run.elapsed += TICK;
        *START + run.elapsed
    })
}

/// loom's default is too small for an unoptimised step.
const STACK_WORDS: usize = 16 << 10;

/// Starts a thread of the model itself.
pub(crate) fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    let builder = loom::thread::Builder::new().stack_size(STACK_WORDS);
    builder.spawn(body).unwrap()
}

/// Runs `body` under every schedule that `world` allows. One in which no thread can go on fails.
pub(crate) fn check(world: World, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    // `LOOM_MAX_PREEMPTIONS` deepens a search that is bounded.
    builder.preemption_bound = world
        .preemptions
        .map(|bound| builder.preemption_bound.unwrap_or(bound));
    builder.max_branches = 10_000;
    builder.check(move || {
        RUN.set(Run {
            world,
            ..Run::default()
        });
        body();
        // Every order in which the workers end is as good as another.
        loom::skip_branch();
        RUN.with_borrow_mut(|run| run.is_over = true);
        while let Some(worker) = RUN.with_borrow_mut(|run| run.workers.pop()) {
            worker.thread().unpark();
            worker.join().unwrap();
        }
    });
}

/// Has the system give the pool this many threads in all, from now on.
pub(crate) fn allow_workers(workers: usize) {
    RUN.with_borrow_mut(|run| run.world.workers = workers);
}

/// A waker that a thread of the model can sleep on, and that never wakes it for nothing.
#[derive(Default)]
pub(crate) struct Alarm {
    rang: Mutex<bool>,
    bell: loom::sync::Condvar,
}

impl Alarm {
    pub(crate) fn wait(&self) {
        let mut rang = lock(&self.rang);
        while !std::mem::take(&mut *rang) {
            rang = self.bell.wait(rang).unwrap();
        }
    }

    pub(crate) fn ring(&self) {
        *lock(&self.rang) = true;
        self.bell.notify_one();
    }
}

impl Wake for Alarm {
    fn wake(self: std::sync::Arc<Self>) {
        self.ring();
    }
}

/// Polls until ready, and again only after a wake-up.
pub(crate) fn block_on<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let alarm = std::sync::Arc::new(Alarm::default());
    let waker = Waker::from(alarm.clone());
    loop {
        match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => alarm.wait(),
        }
    }
}

/// The pool's threads. A real worker may sleep for ever, but loom waits for every thread to end.
pub(crate) mod thread {
    pub(crate) use loom::thread::{Thread, current};

    use super::*;

    /// Unwinds a worker that sleeps after the model is over.
    struct Over;

    pub(crate) fn park() {
        if RUN.with_borrow(|run| run.is_over) {
            resume_unwind(Box::new(Over));
        }
        loom::thread::park();
    }

    pub(crate) fn park_timeout(timeout: Duration) {
        // Once the model is over, a borrowed thread goes back to the pool whose `park` ends it.
        if RUN.with_borrow(|run| run.world.timeouts || run.is_over) {
            RUN.with_borrow_mut(|run| run.elapsed += timeout);
        } else {
            park();
        }
    }

    /// Only the patrol sleeps, and no model may rely on that, so it sleeps until the model is over.
    pub(crate) fn sleep(_: Duration) {
        while !RUN.with_borrow(|run| run.is_over) {
            loom::thread::park();
        }
        resume_unwind(Box::new(Over));
    }

    pub(crate) struct Builder;

    impl Builder {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn name(self, _: String) -> Self {
            self
        }

        pub(crate) fn stack_size(self, _: usize) -> Self {
            self
        }

        pub(crate) fn spawn(self, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
            if RUN.with_borrow(|run| run.spawned == run.world.workers) {
                return Err(std::io::ErrorKind::WouldBlock.into());
            }
            RUN.with_borrow_mut(|run| run.spawned += 1);
            let worker = spawn(|| match catch_unwind(AssertUnwindSafe(work)) {
                Err(panic) if !panic.is::<Over>() => resume_unwind(panic),
                _ => {}
            });
            RUN.with_borrow_mut(|run| run.workers.push(worker));
            Ok(())
        }
    }
}
