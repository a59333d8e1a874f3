//! Drives the machine: takes its lock, and has workers carry out what it decides.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::device::DeviceCore;
use super::execute;
use super::inline;
use super::machine::{Batch, Effects, Handover, Machine, Retired, Sleep, Step};
use super::op::Op;
use super::progress::{Progress, StreamKey};
use crate::backend::Mark;
use crate::threads::spin::{Backoff, Permit, WORKER_SPIN};
use crate::threads::sync::{IS_MODEL, Mutex, global, lock};
use crate::threads::{self, Job, Worker, foreign, prefetch};
use crate::types::config::WaitPolicy;

/// How long unmarked work waits for more to share its mark, while someone waits for earlier work:
/// about the time of one CUDA launch.
const MARK_DELAY: Duration = Duration::from_micros(3);

/// A task that has not answered its wake-up after this long is taken for abandoned. A runtime that
/// is merely busy gets to it far sooner.
const TICK: Duration = Duration::from_millis(250);

global! {
    static MACHINE: Mutex<Machine> = Mutex::new(Machine::new());
}

/// Runs `change` under the machine's lock, and its effects after.
#[inline]
pub(super) fn with_machine<T>(change: impl FnOnce(&mut Machine, &mut Effects) -> T) -> T {
    let mut effects = Effects::default();
    let mut machine = lock(&MACHINE);
    let result = change(&mut machine, &mut effects);
    if effects.is_empty() {
        // It owns nothing, and its destructor would cost as much as a small change.
        std::mem::forget(effects);
    } else {
        let starts_ticker = effects.needs_ticks && machine.claim_ticker();
        drop(machine);
        apply(effects, starts_ticker);
    }
    result
}

/// Starts to fetch what admitting to `stream`, or taking its next step, will write.
#[inline]
pub(super) fn fetch_machine(stream: &Progress) {
    if !IS_MODEL {
        prefetch::lines(std::ptr::from_ref::<Mutex<Machine>>(&MACHINE).addr(), 1);
    }
    stream.bookmarks.iter().for_each(|line| line.fetch(1));
}

#[inline(never)]
fn apply(effects: Effects, starts_ticker: bool) {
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
    pub(super) stream: Arc<Progress>,
    pub(super) device: Arc<DeviceCore>,
    pub(super) policy: WaitPolicy,
    /// How many callbacks in a row nobody has waited for.
    pub(super) unwatched: usize,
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
            unwatched: 0,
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

    /// Hands what is in hand to the batch's lane, for the next step to report.
    pub(super) fn submit(&mut self, batch: Batch) {
        let is_stopped = || self.stream.has_failed();
        let (handover, reached) = execute::submit(batch, &mut self.hand, &self.device, is_stopped);
        (self.handover, self.reached) = (Some(handover), reached);
    }

    pub(super) fn settle(&mut self) {
        execute::settle(&mut self.retired, &self.stream, &self.device);
    }

    fn take_turn(&mut self, worker: &mut Worker) -> Option<Role> {
        let key = self.stream.key;
        let may_spin = self.policy != WaitPolicy::Sleep;
        let mut patient = may_spin;
        let mut polling = Backoff::new();
        loop {
            let (step, signals) = self.step(patient);
            if !matches!(step, Step::Linger { .. } | Step::Leave) || !self.retired.is_empty() {
                worker.resume();
            }
            self.settle();
            let signalled = || self.stream.signals() != signals;
            patient = match step {
                Step::Submit(batch) => {
                    if batch.needs_sleeper {
                        threads::push(Job::Keyed(sleeper, key));
                    }

                    self.submit(batch);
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
                Step::Linger { in_a_hurry } => {
                    let is_signalled =
                        worker.linger(if in_a_hurry { MARK_DELAY } else { WORKER_SPIN }, signalled);
                    if is_signalled {
                        fetch_machine(&self.stream);
                        self.stream.fetch_newcomer();
                    }
                    is_signalled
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
        let polled = mark.poll_for(limit, &signalled);
        if !matches!(polled, Ok(false)) || signalled() {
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
}
