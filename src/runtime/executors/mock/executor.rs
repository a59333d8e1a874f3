//! Taking a Mock's steps, one operation at a time.

use std::sync::Arc;
use std::time::Duration;

use super::callbacks;
use super::simulation::{Job, Simulation};
use crate::backend::Backend;
use crate::backend::mock::{self, Script};
use crate::runtime::call::call;
use crate::runtime::collectives;
use crate::runtime::device::DeviceCore;
use crate::runtime::dispatcher::{Attendance, Dispatcher, Spawner, StreamRef};
use crate::runtime::op::{Op, Runtime};
use crate::runtime::step_loop::{self, Context, Executor};
use crate::runtime::submit::submit;
use crate::runtime::virtual_clock::{Timed, VirtualClock};
use crate::scheduler::{Batch, Nanos, Outcome, Report, Role, Thread};
use crate::threads::Venue;
use crate::types::config::WaitPolicy;
use crate::types::error::Result;
use crate::types::mock::MockStep;
use crate::types::operation::OperationKind;

/// Each operation takes its own time, and other streams may come between any two.
const MAX_BATCH: usize = 1;

impl Simulation {
    /// A dispatcher for `backend`, which is one of this Mock's devices.
    pub(crate) fn open(self: &Arc<Self>, backend: Arc<dyn Backend>) -> Result<Arc<Dispatcher>> {
        let simulation = self.clone();
        let device = DeviceCore::with(backend, Venue::Caller, move || simulation.now());
        let submits_ahead = self.script.hardware.submits_ahead;
        Dispatcher::new(
            device,
            (MAX_BATCH, submits_ahead),
            InVirtualTime(self.clone()),
        )
    }
}

struct InVirtualTime(Arc<Simulation>);

impl Spawner for InVirtualTime {
    fn spawn(&self, stream: StreamRef, role: Role) {
        self.0.push(steps(stream, role, Report::Nothing));
    }

    fn set_alarm(&self, delay: Duration, ring: Box<dyn FnOnce() + Send>) {
        (self.0).schedule(|state| state.agenda.push_alarm(nanos(delay), of_no_device(ring)));
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn attend(&self) -> Option<Attendance> {
        Some(self.0.attend()?)
    }

    fn interrupt(&self, device: &DeviceCore) {
        let is_on_it = |job: &Job| job.device == ordinal(device);
        self.0.schedule(|state| state.agenda.hasten(is_on_it));
    }

    fn virtual_clock(&self) -> Option<Arc<dyn VirtualClock>> {
        Some(self.0.clone())
    }
}

impl VirtualClock for Simulation {
    fn now(&self) -> Duration {
        Simulation::now(self)
    }

    fn run_after(self: Arc<Self>, delay: Duration, work: Timed) {
        self.schedule(|state| state.agenda.push_after(nanos(delay), of_no_device(work)));
    }

    fn set_deadline(self: Arc<Self>, delay: Duration, ring: Timed) -> Box<dyn Send> {
        let mut key = Default::default();
        self.schedule(|state| key = state.agenda.push_deadline(nanos(delay), of_no_device(ring)));
        Box::new(scopeguard::guard(self, move |simulation| {
            let mut _job = None;
            simulation.schedule(|state| _job = state.agenda.cancel_deadline(key));
        }))
    }
}

fn nanos(time: Duration) -> Nanos {
    time.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

fn of_no_device(work: Timed) -> Job {
    Job {
        device: usize::MAX,
        code: Box::new(|_| work()),
    }
}

impl Executor for InVirtualTime {
    fn thread(&mut self) -> Option<Thread> {
        Some(Thread::Own {
            may_spin: false,
            is_in_flood: false,
        })
    }

    fn now(&self, _: &DeviceCore) -> Nanos {
        self.0.script.now()
    }

    fn submit(
        &mut self,
        at: &Context<'_>,
        batch: Box<Batch<Runtime>>,
    ) -> Option<Box<Batch<Runtime>>> {
        count(&self.0.script, at.stream.device(), &batch.ops);
        start(&self.0, at.stream, batch);
        None
    }

    fn begin(&mut self, at: &Context<'_>, batch: &mut Batch<Runtime>) {
        count(&self.0.script, at.stream.device(), &batch.ops);
        let admit = || self.0.script.step(MockStep::Collective);
        collectives::begin(at.stream, batch, admit);
    }

    fn call(
        &mut self,
        at: &Context<'_>,
        batch: Box<Batch<Runtime>>,
    ) -> Option<Box<Batch<Runtime>>> {
        count(&self.0.script, at.stream.device(), &batch.ops);
        if batch.abort.is_some() {
            return call(at.stream, batch);
        }
        let stream = at.stream.clone();
        callbacks::call(&self.0, move || {
            let report = call(&stream, batch).map_or(Report::Nothing, Report::Ran);
            steps(stream, Role::Submitter, report)
        });
        None
    }
}

fn ordinal(device: &DeviceCore) -> usize {
    device.backend.description().ordinal
}

/// The job that makes `report`, and goes on with `role` in `stream`.
fn steps(stream: StreamRef, role: Role, report: Report<Runtime>) -> Job {
    Job {
        device: ordinal(stream.device()),
        code: Box::new(move |simulation| {
            step_loop::run(
                &stream,
                (role, report),
                &mut InVirtualTime(simulation.clone()),
            );
        }),
    }
}

/// Counts the operation that is about to start, and loses `device` if the test wants that now.
fn count(script: &Script, device: &DeviceCore, ops: &[Op]) {
    let counts = ops.iter().any(|op| op.header.kind().is_some());
    if counts && script.is_fatal_operation(ordinal(device)) {
        device.lose(Script::fault());
    }
}

/// Runs `batch` unless it is held, and has the submitter go on when its virtual time is up.
fn start(simulation: &Arc<Simulation>, stream: &StreamRef, batch: Box<Batch<Runtime>>) {
    let device = stream.device();
    let retry = |batch| {
        let stream = stream.clone();
        Job {
            device: ordinal(device),
            code: Box::new(move |simulation| start(simulation, &stream, batch)),
        }
    };
    let Some(mut batch) = simulation.hold_if_asked((device, batch), retry) else {
        return;
    };
    let injected =
        (batch.ops.first_mut()).map_or(Ok(()), |op| inject(&simulation.script, device, op));
    let ((), nanos) = mock::billed(|| match injected {
        // The operation counts as started, so a cancel no longer stops it.
        Ok(()) => {
            let progress = (|| device.is_lost(), &stream.timeline.begun);
            submit(&mut batch, (device, WaitPolicy::Sleep), progress);
        }
        Err(error) => batch.outcome = Outcome::finished(1, Some(error)),
    });
    let job = steps(stream.clone(), Role::Submitter, Report::Ran(batch));
    // A loss is published before it takes this lock, so one or the other sees to the job.
    simulation.schedule(|state| {
        let nanos = if device.is_lost() { 0 } else { nanos };
        state.agenda.push_after(nanos, job);
    });
}

/// Fails if the test wants `op` to.
fn inject(script: &Script, device: &DeviceCore, op: &mut Op) -> Result<()> {
    use OperationKind::*;
    let (kind, step) = match op.header.kind().filter(|_| !device.is_lost()) {
        Some(kind @ (Launch | Replay)) => (kind, MockStep::Launch),
        Some(kind @ (Upload | Download | Copy)) => (kind, MockStep::Copy),
        Some(Fill | Callback | Native | Collective) | None => return Ok(()),
    };
    script.step(step).map_err(|error| {
        if let Some(trace) = &mut op.trace {
            trace.begin(device);
        }
        match op.work.kernel_name() {
            Some(name) => device.failed(format_args!("launch of `{name}`"), error),
            None => device.failed(kind, error),
        }
    })
}
