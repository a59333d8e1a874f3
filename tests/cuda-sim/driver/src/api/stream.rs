//! Streams.

use std::collections::VecDeque;
use std::time::Instant;

use cuda_sim::code::Code;

use crate::call::{Outcome, Sim, call};
use crate::clock::Clock;
use crate::ffi::Out;
use crate::state::{Handle, State, Stream};
use crate::timing::timed;
use crate::violation::require;
use crate::work::Work;

const NON_BLOCKING: u32 = 1;

impl State {
    /// The index of an idle stream that has no handle. It is not given again while it has one, or has
    /// work that the host has not seen finish.
    pub(super) fn unnamed_stream(&mut self, device: usize) -> usize {
        // A destroyed stream whose work the host has seen finish gives up its index, so that
        // clocks stay short. Its ticks go on from there: all before them is ordered already.
        let spare = self.streams.iter().enumerate().position(|(index, stream)| {
            stream.handle.is_none()
                && stream.device == device
                && self.seen.count(index) == stream.submitted()
        });
        spare.unwrap_or_else(|| {
            self.streams.push(Stream {
                handle: None,
                device,
                clock: Clock::default(),
                queue: VecDeque::new(),
                finished: 0,
                released: 0,
                free_at: Instant::now(),
                capture: None,
                awaits_nccl: false,
            });
            self.streams.len() - 1
        })
    }
}

impl Sim {
    fn create_stream(&mut self, out: Out<Handle>, flags: u32) -> Outcome {
        require!(
            flags <= NON_BLOCKING,
            "{flags} is not a set of stream flags"
        );
        let device = self.healthy_current()?;
        let handle = self.new_handle();
        let index = self.unnamed_stream(device);
        self.streams[index].handle = Some(handle);
        out.set(handle);
        Ok(())
    }

    /// The index of a stream that can take another entry now. It may block until then.
    pub(super) fn stream_with_room(&mut self, handle: Handle) -> Result<usize, Code> {
        let index = self.stream(handle)?;
        self.make_room(index)?;
        // Another thread may have destroyed it meanwhile.
        self.stream(handle)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(out: Out<Handle>, flags: u32) -> Code {
    timed!(create_stream(out));
    call(c"cuStreamCreate", |sim| sim.create_stream(out, flags))
}

/// The priority is a hint, which a correct program cannot rely on.
#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(out: Out<Handle>, flags: u32, _priority: i32) -> Code {
    timed!(create_stream(out));
    call(c"cuStreamCreateWithPriority", |sim| {
        sim.create_stream(out, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Code {
    timed!(destroy_stream(stream));
    call(c"cuStreamDestroy", |sim| {
        let index = sim.stream(stream)?;
        sim.require_no_launch_in_progress(index);
        sim.streams[index].handle = None;
        sim.streams[index].capture = None;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Code {
    timed!(wait_for_event(stream, event));
    call(c"cuStreamWaitEvent", |sim| {
        require!(flags == 0, "the flags are {flags}, not 0");
        sim.stream(stream)?;
        let record = sim.recorded(event)?;
        let index = sim.stream_with_room(stream)?;
        sim.require_not_capturing(index);
        sim.streams[index].clock.join(&record.clock);
        let origin = sim.next_origin(index, "a wait");
        sim.submit(origin, Work::Wait(record));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Code {
    timed!(query_stream(stream));
    call(c"cuStreamQuery", |sim| {
        let index = sim.stream(stream)?;
        sim.break_capture_of(index)?;
        sim.unsafe_during_capture()?;
        let (device, clock) = (sim.streams[index].device, sim.streams[index].clock.clone());
        sim.poll(device, &clock)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Code {
    timed!(synchronize_stream(stream));
    call(c"cuStreamSynchronize", |sim| {
        let index = sim.stream(stream)?;
        sim.break_capture_of(index)?;
        sim.unsafe_during_capture()?;
        let (device, clock) = (sim.streams[index].device, sim.streams[index].clock.clone());
        sim.tally.spinning_waits += u64::from(!sim.has_finished(&clock));
        sim.wait(device, &clock, None)?;
        sim.flush_printed();
        sim.observe(&clock);
        Ok(())
    })
}
