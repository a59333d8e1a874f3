//! Events.

use std::sync::{Arc, OnceLock};

use cuda_sim::code::{self, Code};

use crate::call::{Outcome, call, call_since};
use crate::ffi::Out;
use crate::state::{Event, Handle, Record, State};
use crate::timing::timed;
use crate::violation::{require, violation};
use crate::work::Work;

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

impl State {
    /// The latest record of an event, or the sticky error of its device.
    ///
    /// The real driver counts an unrecorded event as complete, which hides the missing record.
    pub(super) fn recorded(&mut self, handle: Handle) -> Result<Arc<Record>, Code> {
        let event = self.event(handle);
        let (device, mut record) = (event.device, event.record.clone());
        // cudarc gives each slice two such events, and waits on them before their first record.
        if !event.timed && !event.blocking && self.has_application {
            record.get_or_insert_default();
        }
        self.healthy(device)?;
        Ok(record.unwrap_or_else(|| violation!("the event {handle:#x} has never been recorded")))
    }

    fn elapsed(&mut self, milliseconds: Out<f32>, start: Handle, end: Handle) -> Outcome {
        let mut times = Vec::new();
        for handle in [start, end] {
            let event = self.event(handle);
            let (device, record) = (event.device, event.record.clone().filter(|_| event.timed));
            // This call need not report a fault, so it does not.
            let current = self.current();
            require!(
                current == device,
                "wrong context: the event belongs to device {device}, but device {current} is current"
            );
            times.push(record.ok_or(code::INVALID_HANDLE)?.time.get().copied());
        }
        let [Some(start), Some(end)] = times[..] else {
            return Err(code::NOT_READY);
        };
        let seconds = (end - start.min(end)).as_secs_f64() - (start - end.min(start)).as_secs_f64();
        milliseconds.set((seconds * 1e3) as f32);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(out: Out<Handle>, flags: u32) -> Code {
    timed!(create_event(out, flags & BLOCKING_SYNC != 0));
    call(c"cuEventCreate", |sim| {
        require!(
            flags <= BLOCKING_SYNC | DISABLE_TIMING,
            "event flags {flags} are not simulated"
        );
        let device = sim.healthy_current()?;
        let (timed, blocking) = (flags & DISABLE_TIMING == 0, flags & BLOCKING_SYNC != 0);
        let handle = sim.new_handle();
        sim.events.insert(
            handle,
            Event {
                device,
                timed,
                blocking,
                record: None,
            },
        );
        out.set(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Code {
    timed!(destroy_event(event));
    call(c"cuEventDestroy", |sim| {
        let device = sim.event(event).device;
        sim.owned_by_current("event", device)?;
        require!(
            !sim.sleepers.contains(&Some(event)),
            "another thread is asleep on this event"
        );
        sim.events.remove(&event);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Code {
    timed!(record(event, stream));
    call(c"cuEventRecord", |sim| {
        let index = sim.stream_with_room(stream)?;
        let device = sim.event(event).device;
        sim.owned_by_current("event", device)?;
        sim.require_not_capturing(index);
        let origin = sim.next_origin(index, "a record");
        let record = Arc::new(Record {
            clock: origin.clock.clone(),
            time: OnceLock::new(),
        });
        sim.event(event).record = Some(record.clone());
        sim.submit(origin, Work::Record(record));
        Ok(())
    })
}

/// The one call on an event that `cuda.h` allows with no current context.
#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Code {
    timed!(query_event(event));
    call(c"cuEventQuery", |sim| {
        let record = sim.recorded(event)?;
        sim.unsafe_during_capture()?;
        let device = sim.event(event).device;
        sim.poll(device, &record.clock)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Code {
    timed!(synchronize_event(event));
    call(c"cuEventSynchronize", |sim| {
        sim.current();
        let record = sim.recorded(event)?;
        sim.unsafe_during_capture()?;
        let Event {
            device, blocking, ..
        } = *sim.event(event);
        sim.tally.spinning_waits += u64::from(!blocking && !sim.has_finished(&record.clock));
        sim.wait(device, &record.clock, Some(event))?;
        sim.flush_printed();
        sim.observe(&record.clock);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    timed!(elapsed(milliseconds, start, end));
    call(c"cuEventElapsedTime", |sim| {
        sim.elapsed(milliseconds, start, end)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    timed!(elapsed(milliseconds, start, end));
    call_since(12080, c"cuEventElapsedTime", |sim| {
        sim.elapsed(milliseconds, start, end)
    })
}
