//! A stream that captures closures' work into a graph, to which other nodes are added by hand.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use cudarc::driver::sys::{CUgraph, CUgraphNode, CUstream};

use super::context::{Context, Shared};
use super::driver::{cu, guarded, guarded_code};
use super::interop::{Loan, is_capturing};
use super::staging::BoundStream;
use crate::backend::graph::Capture;
use crate::types::config::WaitPolicy;
use crate::types::error::{Error, Result};

/// `CU_STREAM_CAPTURE_STATUS_ACTIVE`.
const ACTIVE: u32 = 1;
/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
const REPLACE: u32 = 1;

/// It is used on the thread that began it, and must be [ended](Self::end).
pub(super) struct Capturing {
    context: &'static Context,
    stream: CUstream,
    /// The capture owns it until it ends.
    pub(super) graph: CUgraph,
}

impl Capturing {
    /// Begins a capture on an idle stream. Its mode is relaxed, so that it forbids nothing to other
    /// threads. The context must be current.
    pub(super) fn begin(context: &'static Context) -> Result<Self> {
        let stream = context.take_stream(false)?;
        // SAFETY: the stream is ours alone, and lives as long as the process.
        let begun = unsafe {
            cu!(cuStreamBeginCapture_v2(
                stream.0,
                CU_STREAM_CAPTURE_MODE_RELAXED
            ))
        };
        begun.inspect_err(|_| context.return_stream(stream, false))?;
        let capturing = Self {
            context,
            stream: stream.0,
            graph: null_mut(),
        };
        match capturing.state() {
            Ok((graph, _)) => Ok(Self { graph, ..capturing }),
            // SAFETY: no node is named.
            Err(error) => Err(unsafe { capturing.end(Err(error)) }.expect_err("it is given one")),
        }
    }

    /// Returns the graph, and the nodes behind which the stream's next work would be captured.
    fn state(&self) -> Result<(CUgraph, Vec<CUgraphNode>)> {
        let (mut status, mut graph, mut last, mut count) = (0, null_mut(), null(), 0);
        let get = self.context.driver.capture_info;
        // SAFETY: the stream is live, and the pointers are to live values.
        guarded("cuStreamGetCaptureInfo", || unsafe {
            get(
                self.stream,
                &mut status,
                null_mut(),
                &mut graph,
                &mut last,
                &mut count,
            )
        })?;
        if status != ACTIVE {
            return Err(Error::invalid(
                "the capture of a CUDA closure was broken, as by a wait for its stream or for the whole GPU",
            ));
        }
        // SAFETY: the driver's list lasts until the next call on the stream.
        let last = (0..count).map(|index| unsafe { *last.add(index) });
        Ok((graph, last.collect()))
    }

    /// # Safety
    /// `nodes` are of its graph.
    unsafe fn follow(&self, nodes: &[CUgraphNode]) -> Result<()> {
        let set = self.context.driver.set_capture_dependencies;
        let first = nodes.first().map_or(null(), |_| nodes.as_ptr());
        // SAFETY: the caller's promise.
        Ok(guarded("cuStreamUpdateCaptureDependencies", || unsafe {
            set(self.stream, first, nodes.len(), REPLACE)
        })?)
    }

    /// Captures the work of `code` behind the nodes `before`, and gives the nodes that end it.
    ///
    /// # Safety
    /// `before` are of its graph, and `code` keeps the promises of `GraphBuilder::then_do_cuda`.
    pub(super) unsafe fn run(
        &self,
        before: &[CUgraphNode],
        code: &dyn Capture,
    ) -> Result<Vec<CUgraphNode>> {
        // SAFETY: the caller's promise.
        unsafe { self.follow(before)? };
        let loan = Loan::new(BoundStream {
            context: self.context,
            stream: self.stream,
            policy: WaitPolicy::default(),
        });
        let ran = guarded_code(|| code.run(&loan));
        self.context.bind()?;
        ran.and_then(|()| Ok(self.state()?.1))
    }

    /// Ends the capture. It gives the graph, unless there has been an error in place of its `last` nodes.
    ///
    /// # Safety
    /// Those are of its graph, and each other node leads to one of them.
    pub(super) unsafe fn end(self, last: Result<Vec<CUgraphNode>>) -> Result<CUgraph> {
        let mut graph = null_mut();
        // SAFETY: the caller's promise; the stream is live, and nobody else gets a graph that is destroyed.
        unsafe {
            let joined = last.and_then(|last| self.follow(&last));
            self.context.bind()?;
            let ended = cu!(cuStreamEndCapture(self.stream, &mut graph));
            if matches!(is_capturing(self.stream), Ok(false)) {
                self.context.return_stream(Shared(self.stream), false);
            }
            if joined.is_err() && ended.is_ok() {
                let _ = cu!(cuGraphDestroy(graph));
            }
            joined?;
            Ok(ended.map(|()| graph)?)
        }
    }
}
