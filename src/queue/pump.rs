//! Drives the machine: takes its lock, and has workers carry out what it decides.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures::future::AbortRegistration;
use tracing::{Instrument, Span};

use super::callback::{self, Task};
use super::device::DeviceCore;
use super::execute;
use super::inline;
use super::machine::{Effects, Handover, Machine, Retired, Sleep, Step};
use super::op::{Op, Work};
use super::progress::{Progress, StreamKey};
use crate::backend::Mark;
use crate::threads::spin::{self, Backoff, Permit, WORKER_SPIN};
use crate::threads::sync::{Mutex, global, lock};
use crate::threads::{self, Job, Worker, foreign};
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// How long unmarked work waits for more to share its mark: about the time of one CUDA launch.
const MARK_DELAY: Duration = Duration::from_micros(3);

/// A task that has not answered its wake-up after this long is taken for abandoned. A runtime that
/// is merely busy gets to it far sooner.
const TICK: Duration = Duration::from_millis(250);

global! {
    static MACHINE: Mutex<Machine> = Mutex::new(Machine::new());
}

/// Runs `change` under the machine's lock, and its effects after.
pub(super) fn with_machine<T>(change: impl FnOnce(&mut Machine, &mut Effects) -> T) -> T {
    let mut effects = Effects::default();
    let mut machine = lock(&MACHINE);
    let result = change(&mut machine, &mut effects);
    let starts_ticker = effects.needs_ticks && machine.claim_ticker();
    drop(machine);
    if starts_ticker {
        threads::spawn(tick);
    }
    if effects.starts_minder {
        threads::spawn(inline::mind);
    }
    for key in effects.turns {
        threads::push(Job::Keyed(turn, key));
    }
    for key in effects.sweeps {
        threads::push(Job::Keyed(|_, key| sweep(key), key));
    }
    for (simulation, job) in effects.simulated {
        simulation.push(job);
    }
    // A panic in foreign code must not end the turn that happens to be here.
    for waker in effects.wakers {
        let _ = foreign(|| waker.wake());
    }
    for handle in effects.aborts {
        let _ = foreign(|| handle.abort());
    }
    for value in effects.garbage {
        let _ = foreign(|| drop(value));
    }
    result
}

fn tick() {
    loop {
        std::thread::sleep(TICK);
        if !with_machine(Machine::tick) {
            break;
        }
    }
}

fn turn(worker: &mut Worker, key: StreamKey) {
    Pump::new(key).run(worker, Role::Turn);
}

fn sleeper(worker: &mut Worker, key: StreamKey) {
    Pump::new(key).run(worker, Role::Sleeper);
}

pub(super) fn sweep(key: StreamKey) {
    while let Some((replies, cause)) = with_machine(|machine, effects| machine.sweep(key, effects))
    {
        for reply in replies {
            let _ = foreign(|| reply.resolve(Err(cause.clone())));
            let _ = foreign(|| drop(reply));
        }
    }
}

enum Role {
    Turn,
    Sleeper,
}

/// One worker's dealings with one stream.
pub(super) struct Pump {
    stream: Arc<Progress>,
    pub(super) device: Arc<DeviceCore>,
    policy: WaitPolicy,
    /// The operations that the worker is running.
    pub(super) hand: Vec<Op>,
    pub(super) retired: Retired,
    /// What to tell the machine at the next step.
    pub(super) handover: Option<Handover>,
    pub(super) reached: Option<u64>,
}

thread_local! {
    /// The empty lists of this thread's last pump, which spare the next two allocations.
    static SPARE: Cell<[Vec<Op>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

impl Pump {
    pub(super) fn new(key: StreamKey) -> Self {
        let (stream, device, policy) = with_machine(|machine, _| machine.context(key));
        Self::of(stream, device, policy)
    }

    pub(super) fn of(stream: Arc<Progress>, device: Arc<DeviceCore>, policy: WaitPolicy) -> Self {
        let [hand, ops] = SPARE.try_with(Cell::take).unwrap_or_default();
        let retired = Retired {
            ops,
            observers: Vec::new(),
        };
        Self {
            stream,
            device,
            policy,
            hand,
            retired,
            handover: None,
            reached: None,
        }
    }

    /// Ends a pump that has nothing in hand, and nothing to settle.
    pub(super) fn recycle(self) {
        let _ = SPARE.try_with(|spare| spare.set([self.hand, self.retired.ops]));
    }

    fn run(mut self, worker: &mut Worker, first: Role) {
        let mut role = Some(first);
        while let Some(current) = role {
            role = match current {
                Role::Turn => self.take_turn(worker),
                Role::Sleeper => self.sleep(),
            };
        }
        self.recycle();
    }

    /// Tells the machine what has happened since the last step, and decides the next.
    pub(super) fn report<T>(
        &mut self,
        decide: impl FnOnce(&mut Machine, &mut Self, &mut Effects) -> T,
    ) -> T {
        let key = self.stream.key;
        with_machine(|machine, effects| {
            if let Some(handover) = self.handover.take() {
                machine.hand_in(key, &mut self.hand, handover, effects);
            }
            if let Some(count) = self.reached.take() {
                machine.reached(key, count);
            }
            decide(machine, self, effects)
        })
    }

    /// The turn's next step, and the stream's count of signals at that instant.
    pub(super) fn step(&mut self, patient: bool) -> (Step, u64) {
        let key = self.stream.key;
        self.report(|machine, pump, effects| {
            let step = machine.step(key, patient, (&mut pump.hand, &mut pump.retired), effects);
            (step, pump.stream.signals())
        })
    }

    pub(super) fn settle(&mut self) {
        execute::settle(&mut self.retired, &self.stream, &self.device);
    }

    fn take_turn(&mut self, worker: &mut Worker) -> Option<Role> {
        let key = self.stream.key;
        let may_spin = self.policy != WaitPolicy::Sleep;
        let (mut patient, mut unmarked) = (may_spin, false);
        let mut polling = Backoff::new();
        loop {
            let (step, signals) = self.step(patient);
            if !matches!(step, Step::Linger | Step::Leave) || !self.retired.is_empty() {
                worker.resume();
            }
            self.settle();
            let signalled = || self.stream.signals() != signals;
            patient = match step {
                Step::Submit(batch) => {
                    if batch.needs_sleeper {
                        threads::push(Job::Keyed(sleeper, key));
                    }
                    unmarked = !batch.needs_mark;
                    let (handover, reached) =
                        execute::submit(batch, &mut self.hand, &self.device, || {
                            self.stream.has_failed()
                        });
                    (self.handover, self.reached) = (Some(handover), reached);
                    may_spin
                }
                Step::Call(number, abort) => {
                    self.handover = Some(self.call(number, abort)?);
                    may_spin
                }
                Step::Poll(count, mark) => {
                    let is_reached = self.poll(&*mark, &mut polling, signalled);
                    let patient = is_reached || signalled();
                    self.reached = is_reached.then_some(count);
                    patient
                }
                Step::Linger => {
                    worker.linger(if unmarked { MARK_DELAY } else { WORKER_SPIN }, signalled)
                }
                Step::Settle => patient,
                Step::Sleep => return Some(Role::Sleeper),
                Step::Leave => return None,
            };
        }
    }

    /// Polls `mark` for as long as the policy allows, and says whether it is reached.
    fn poll(&self, mark: &dyn Mark, backoff: &mut Backoff, signalled: impl Fn() -> bool) -> bool {
        let Some(_permit) = Permit::take() else {
            return false;
        };
        let limit = match self.policy {
            WaitPolicy::Spin => Duration::MAX,
            _ if mark.is_worth_polling() && backoff.attempt() => WORKER_SPIN,
            _ => return false,
        };
        let mut polled = Ok(false);
        if spin::until(limit, || {
            polled = mark.poll();
            !matches!(polled, Ok(false)) || signalled()
        }) {
            backoff.paid_off();
        }
        // A fault signals the stream.
        polled
            .map_err(|error| self.device.lose(error))
            .unwrap_or(false)
    }

    fn sleep(&mut self) -> Option<Role> {
        let key = self.stream.key;
        loop {
            let next = self.report(|machine, pump, effects| {
                machine.sleep_step(key, &mut pump.retired, effects)
            });
            self.settle();
            match next {
                Sleep::On(count, mark) => {
                    let waited = mark.wait().map_err(|error| self.device.lose(error));
                    self.reached = waited.is_ok().then_some(count);
                }
                Sleep::Settle => {}
                Sleep::TakeTurn => return Some(Role::Turn),
                Sleep::Leave => return None,
            }
        }
    }

    /// Runs the callbacks in hand, as far as the first failure. An async one takes the turn along to
    /// its runtime, and gives `None`.
    pub(super) fn call(
        &mut self,
        first: u64,
        mut abort: Option<AbortRegistration>,
    ) -> Option<Handover> {
        let finished = |begun, error| Handover {
            lane: None,
            begun,
            error,
            mark: (begun > 0).then_some(None),
        };
        let key = self.stream.key;
        for (index, number) in (0..self.hand.len()).zip(first..) {
            if self.stream.has_failed() {
                return Some(finished(index, None));
            }
            if let Some(before) = index.checked_sub(1) {
                // Its future is gone, and this callback may wait for its value to be dropped.
                let _ = foreign(|| drop(self.hand[before].reply.take()));
            }
            let op = &mut self.hand[index];
            let span = op
                .trace
                .as_mut()
                .map(|trace| trace.begin(&self.device).clone());
            match (std::mem::replace(&mut op.work, Work::Nothing), abort.take()) {
                (Work::Callback(code), _) => {
                    let outcome = callback::run((key, number), &self.device, || {
                        let _entered = span.map(Span::entered);
                        code()
                    });
                    if let Err(error) = outcome.flatten() {
                        return Some(finished(index + 1, Some(error)));
                    }
                }
                (
                    Work::AsyncCallback {
                        future, runtime, ..
                    },
                    Some(abort),
                ) => {
                    let future = match span {
                        Some(span) => Box::pin(future.instrument(span)),
                        None => future,
                    };
                    let mut hand = std::mem::take(&mut self.hand);
                    let report = move |outcome: Result<()>| {
                        with_machine(|machine, effects| {
                            machine.hand_in(key, &mut hand, finished(1, outcome.err()), effects);
                            machine.resume(key, effects);
                        });
                    };
                    Task::new(future, abort, (key, number), self.device.clone(), report)
                        .spawn(runtime);
                    return None;
                }
                _ => unreachable!("only callbacks are called"),
            }
        }
        Some(finished(self.hand.len(), None))
    }
}
