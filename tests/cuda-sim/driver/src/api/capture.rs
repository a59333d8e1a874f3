//! Stream capture, as far as other calls can break it. Captured work is checked and dropped.

use cuda_sim::code::{self, Code};

use crate::call::{Outcome, ThreadState, call};
use crate::ffi::Out;
use crate::graph::Graph;
use crate::state::{Capture, Handle, State};
use crate::timing::timed;
use crate::violation::require;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

impl State {
    /// Refuses a "potentially unsafe" call if a capture forbids it, and breaks that capture.
    pub(super) fn unsafe_during_capture(&mut self) -> Outcome {
        let mode = ThreadState::get().capture_mode;
        let mut outcome = Ok(());
        for capture in self
            .streams
            .iter_mut()
            .filter_map(|stream| stream.capture.as_mut())
        {
            let own = capture.thread == this_thread() && capture.mode != RELAXED;
            if mode != RELAXED && own || mode == GLOBAL && capture.mode == GLOBAL {
                capture.broken = true;
                outcome = Err(code::STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        outcome
    }

    /// Refuses a call that no mode allows on a capturing stream, and breaks the capture.
    pub(super) fn break_capture_of(&mut self, stream: usize) -> Outcome {
        let Some(capture) = &mut self.streams[stream].capture else {
            return Ok(());
        };
        capture.broken = true;
        Err(code::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// Whether work for `stream` goes into a graph instead of running.
    pub(super) fn is_capturing(&self, stream: usize) -> Result<bool, Code> {
        match &self.streams[stream].capture {
            Some(capture) if capture.broken => Err(code::STREAM_CAPTURE_INVALIDATED),
            capture => Ok(capture.is_some()),
        }
    }

    pub(super) fn require_not_capturing(&self, stream: usize) {
        require!(
            self.streams[stream].capture.is_none(),
            "events in a capture are not simulated"
        );
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) -> Code {
    timed!(exchange_capture_mode(mode));
    call(c"cuThreadExchangeStreamCaptureMode", |_| {
        let wanted = mode.get(0);
        require!(wanted <= RELAXED, "{wanted} is not a capture mode");
        mode.set(ThreadState::get().capture_mode);
        ThreadState::update(|thread| thread.capture_mode = wanted);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Code {
    call(c"cuStreamBeginCapture", |sim| {
        require!(mode <= RELAXED, "{mode} is not a capture mode");
        let index = sim.stream(stream)?;
        if sim.streams[index].capture.is_some() {
            return Err(code::ILLEGAL_STATE);
        }
        sim.streams[index].capture = Some(Capture {
            mode,
            thread: this_thread(),
            broken: false,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Code {
    call(c"cuStreamEndCapture", |sim| {
        let index = sim.stream(stream)?;
        let capture = sim.streams[index]
            .capture
            .take()
            .ok_or(code::ILLEGAL_STATE)?;
        graph.set(0);
        if capture.mode != RELAXED && capture.thread != this_thread() {
            return Err(code::STREAM_CAPTURE_WRONG_THREAD);
        }
        if capture.broken {
            return Err(code::STREAM_CAPTURE_INVALIDATED);
        }
        let handle = sim.new_handle();
        let captured = Graph {
            device: sim.streams[index].device,
            nodes: None,
        };
        sim.graphs.insert(handle, captured);
        graph.set(handle);
        Ok(())
    })
}
