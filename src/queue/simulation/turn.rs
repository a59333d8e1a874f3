//! A stream's turn on a Mock, one operation at a time.

use std::sync::Arc;

use super::{Simulation, patience};
use crate::backend::mock::{self, Script};
use crate::queue::device::DeviceCore;
use crate::queue::execute;
use crate::queue::machine::{Batch, Handover, Step};
use crate::queue::op::Work;
use crate::queue::progress::StreamKey;
use crate::queue::pump::{self, Pump};

use crate::types::error::Result;
use crate::types::mock::MockStep;
use crate::types::operation::OperationKind;

pub(in crate::queue) enum Job {
    Turn(StreamKey),
    Sweep(StreamKey),
    /// Goes on with a turn whose operation has had its time.
    Resume(Box<Pump>),
    /// Runs the launch in hand, which has been held.
    Launch(Box<Pump>, Batch),
}

impl Job {
    pub(super) fn run(self, simulation: &Arc<Simulation>) {
        match self {
            Self::Turn(key) => simulation.step(Box::new(Pump::new(key))),
            Self::Sweep(key) => pump::sweep(key),
            Self::Resume(pump) => simulation.step(pump),
            Self::Launch(pump, batch) => simulation.submit(pump, batch),
        }
    }

    pub(super) fn is_on(&self, device: &DeviceCore) -> bool {
        match self {
            Self::Resume(pump) | Self::Launch(pump, _) => std::ptr::eq(&*pump.device, device),
            Self::Turn(_) | Self::Sweep(_) => false,
        }
    }
}

impl Simulation {
    /// Ends the operations that `device`, which is now lost, is running or holding.
    pub(in crate::queue) fn lose(self: &Arc<Self>, device: &DeviceCore) {
        self.schedule(|state| {
            state.agenda.hasten(|job| job.is_on(device));
            for job in state.holds.take(|job| job.is_on(device)) {
                state.agenda.push(job);
            }
        });
    }

    fn step(self: &Arc<Self>, mut pump: Box<Pump>) {
        loop {
            let (step, _) = pump.step(false);
            pump.settle();
            if matches!(step, Step::Submit(_) | Step::Call(..)) {
                self.count_operation(&pump);
            }
            match step {
                Step::Submit(batch) => return self.submit(pump, batch),
                Step::Call(number, None) => {
                    return patience::call(self, move || {
                        pump.handover = pump.call(number, None);
                        Job::Resume(pump)
                    });
                }
                Step::Call(number, abort) => match pump.call(number, abort) {
                    Some(handover) => pump.handover = Some(handover),
                    None => return,
                },
                Step::Settle => {}
                Step::Leave => return,
                Step::Poll(..) | Step::Linger { .. } | Step::Sleep => {
                    unreachable!("a Mock has no marks, and its turns have no patience")
                }
            }
        }
    }

    fn count_operation(&self, pump: &Pump) {
        let counts = pump.hand.iter().any(|op| op.work.summary().is_some());
        let ordinal = pump.device.backend.description().ordinal;
        if counts && self.script.is_fatal_operation(ordinal) {
            pump.device.lose(Script::fault());
        }
    }

    fn submit(self: &Arc<Self>, pump: Box<Pump>, batch: Batch) {
        let Some((mut pump, batch)) = self.hold_if_asked(pump, batch) else {
            return;
        };
        let device = pump.device.clone();
        let (handover, nanos) = mock::billed(|| match self.inject(&pump) {
            // The operation counts as started, so a cancel no longer stops it.
            Ok(()) => execute::submit(batch, &mut pump.hand, &device, || device.is_lost()).0,
            Err(error) => {
                if let Some(trace) = &mut pump.hand[0].trace {
                    trace.begin(&device);
                }
                Handover {
                    lane: Some(batch.lane),
                    begun: 1,
                    error: Some(error),
                    mark: Some(None),
                    is_flood: false,
                }
            }
        });
        pump.handover = Some(handover);
        // A loss is published before it takes this lock, so one or the other sees to the job.
        self.schedule(|state| {
            let nanos = if device.is_lost() { 0 } else { nanos };
            state.agenda.push_after(nanos, Job::Resume(pump));
        });
    }

    /// Fails if the test wants the operation in hand to.
    fn inject(&self, pump: &Pump) -> Result<()> {
        let Some(op) = pump.hand.first().filter(|_| !pump.device.is_lost()) else {
            return Ok(());
        };
        let (kind, step) = match op.work.summary() {
            Some((kind @ (OperationKind::Launch | OperationKind::Replay), _)) => {
                (kind, MockStep::Launch)
            }
            Some((
                kind @ (OperationKind::Upload | OperationKind::Download | OperationKind::Copy),
                _,
            )) => (kind, MockStep::Copy),
            _ => return Ok(()),
        };
        self.script.step(step).map_err(|error| match &op.work {
            Work::Launch { function, .. } => {
                let action = format_args!("launch of `{}`", function.info().name);
                pump.device.failed(action, error)
            }
            _ => pump.device.failed(kind, error),
        })
    }
}
