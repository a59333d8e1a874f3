//! Doing a worker's part on the caller's thread, for a stream that has asked for it.

use std::sync::Arc;
use std::time::Duration;

use super::device::DeviceCore;
use super::machine::{Machine, Step};
use super::progress::Progress;
use super::pump::{Pump, with_machine};
use crate::threads::spin::WORKER_SPIN;
use crate::types::config::WaitPolicy;

/// How often the minder looks. Work that nobody awaits or depends on retires up to twice this late.
const MINDER_TICK: Duration = Duration::from_millis(1);

/// One call takes no more steps than this, however much other threads queue meanwhile. It is enough
/// to poll and retire, one by one, the marks of a full lane.
const MOST_STEPS: usize = 24;

/// An inline stream, and the policy of its device when an operation was queued.
#[derive(Clone)]
pub(super) struct Inline {
    pub(super) stream: Arc<Progress>,
    pub(super) device: Arc<DeviceCore>,
    pub(super) policy: WaitPolicy,
}

impl Inline {
    /// Submits what has just been admitted. Admission has claimed the turn.
    pub(super) fn submit(&self) {
        self.take_turn(|| false);
    }

    /// Polls the device briefly while the caller `waits`, unless a worker has the stream. If the
    /// caller still waits afterwards, a worker has it.
    pub(super) fn wait(&self, waits: impl Fn() -> bool) {
        if with_machine(|machine, _| machine.claim_turn(&self.stream)) {
            self.take_turn(waits);
        }
    }

    fn take_turn(&self, waits: impl Fn() -> bool) {
        let mut pump = Pump::of(self.stream.clone(), self.device.clone(), self.policy);
        let mut has_left = false;
        let backend = &self.device.backend;
        backend.borrow_thread(&mut || has_left = self.run(&mut pump, &waits));
        if !has_left {
            let key = self.stream.key;
            pump.report(|machine, _, effects| machine.resume(key, effects));
        }
        pump.recycle();
    }

    /// Says whether the turn has been given up.
    fn run(&self, pump: &mut Pump, waits: impl Fn() -> bool) -> bool {
        let (key, mut patience) = (self.stream.key, WORKER_SPIN);
        for _ in 0..MOST_STEPS {
            let waits = waits();
            let step = pump.report(|machine, pump, effects| {
                machine.step_inline(key, waits, (&mut pump.hand, &mut pump.retired), effects)
            });
            pump.settle();
            match step {
                Step::Submit(batch) => pump.submit(batch),
                Step::Poll(count, mark) => {
                    if self.policy == WaitPolicy::Sleep || !mark.is_worth_polling() {
                        return false;
                    }
                    let start = std::time::Instant::now();
                    let polled = mark.poll_for(patience, || false);
                    if !matches!(polled.map_err(|error| self.device.lose(error)), Ok(true)) {
                        return false;
                    }
                    patience = patience.saturating_sub(start.elapsed());
                    pump.reached = Some(count);
                }
                Step::Settle => {}
                Step::Leave => return true,
                Step::Call(..) | Step::Linger { .. } | Step::Sleep => {
                    unreachable!("those are for workers")
                }
            }
        }
        false
    }
}

/// The minder's role.
pub(super) fn mind() {
    loop {
        std::thread::sleep(MINDER_TICK);
        if !with_machine(Machine::mind) {
            break;
        }
    }
}
