//! Stream capture of kernels, fills and copies within device memory, and the calls that break it.

use cuda_sim::code::{self, Code};

use crate::call::{Outcome, ThreadState, call};
use crate::ffi::{In, Out};
use crate::graph::{Graph, Task};
use crate::state::{Capture, Handle, State, stale};
use crate::timing::timed;
use crate::violation::{require, violation};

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

    /// Adds `task` to the graph of the capturing `stream`, behind what it has captured so far.
    pub(super) fn capture(&mut self, stream: usize, task: Task) -> Outcome {
        let capture = self.capture_of(stream);
        let (graph, before) = (capture.graph, capture.last.clone());
        let node = self.push_node(graph, before, task)?;
        self.capture_of(stream).last = vec![node];
        Ok(())
    }

    fn capture_of(&mut self, stream: usize) -> &mut Capture {
        let capture = self.streams[stream].capture.as_mut();
        capture.unwrap_or_else(|| violation!("the stream is not capturing"))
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
        let (graph, device) = (sim.new_handle(), sim.streams[index].device);
        let nodes = Vec::new();
        sim.graphs.insert(graph, Graph { device, nodes });
        sim.streams[index].capture = Some(Capture {
            graph,
            last: Vec::new(),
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
        let captured = sim.graphs.remove(&capture.graph);
        let captured = captured.unwrap_or_else(|| stale("graph of this capture", capture.graph));
        if capture.mode != RELAXED && capture.thread != this_thread() {
            return Err(code::STREAM_CAPTURE_WRONG_THREAD);
        }
        if capture.broken {
            return Err(code::STREAM_CAPTURE_INVALIDATED);
        }
        let mut is_followed = vec![false; captured.nodes.len()];
        for place in captured.nodes.iter().flat_map(|node| &node.after) {
            is_followed[*place] = true;
        }
        let mut nodes = captured.nodes.iter().zip(is_followed);
        if !nodes.all(|(node, is_followed)| is_followed || capture.last.contains(&node.handle)) {
            return Err(code::STREAM_CAPTURE_UNJOINED);
        }
        sim.graphs.insert(capture.graph, captured);
        graph.set(capture.graph);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: Handle,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<Handle>,
    dependencies: Out<usize>,
    count: Out<usize>,
) -> Code {
    call(c"cuStreamGetCaptureInfo", |sim| {
        let index = sim.stream(stream)?;
        match &sim.streams[index].capture {
            None => status.set(0),
            Some(capture) if capture.broken => status.set(2),
            Some(capture) => {
                status.set(1);
                id.set_if_wanted(capture.graph as u64);
                graph.set_if_wanted(capture.graph);
                dependencies.set_if_wanted(capture.last.as_ptr() as usize);
                count.set_if_wanted(capture.last.len());
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamUpdateCaptureDependencies(
    stream: Handle,
    dependencies: In<Handle>,
    count: usize,
    replaces: u32,
) -> Code {
    call(c"cuStreamUpdateCaptureDependencies", |sim| {
        require!(replaces == 1, "only replacing the set is simulated");
        let index = sim.stream(stream)?;
        if !sim.is_capturing(index)? {
            return Err(code::ILLEGAL_STATE);
        }
        sim.capture_of(index).last = dependencies.to_vec(count);
        Ok(())
    })
}
