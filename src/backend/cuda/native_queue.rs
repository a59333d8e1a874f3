//! The native queue of CUDA, which is a CUDA stream.

use std::any::Any;
use std::sync::Arc;

use cudarc::driver::sys::CUstream;

use super::context::{Context, Shared};
use super::driver::cu;
use super::event::{Event, fatal};
use super::graph::CudaGraph;
use super::module::CudaFunction;
use super::staging::{BoundStream, Staging};
use super::{copy, interop};
use crate::backend::HostMemory::{Pageable, Pinned};
use crate::backend::common::fill_by_doubling;
use crate::backend::graph::Executable;
use crate::backend::{Command, Fence, NativeQueue, Route, Timestamp, leak_if_lost, own};
use crate::threads;
use crate::types::config::{Priority, WaitPolicy};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;

pub(super) struct CudaQueue {
    context: &'static Context,
    /// A CUDA stream's priority is fixed, so there are two, indexed by `is_high_priority`.
    streams: [Option<Shared<CUstream>>; 2],
    is_high_priority: bool,
    policy: WaitPolicy,
    staging: Staging,
    /// Whether all that was submitted is known to have finished.
    is_idle: bool,
    /// Whether a kernel that may print has been submitted since the queue was last idle.
    may_have_printed: bool,
    /// An event on an application's stream, which serves as this queue's fence. Our own stream is
    /// told to wait for the event only if more work follows.
    imported_end: Option<Arc<Event>>,
    /// The error after which the stream must not be touched again.
    fault: Option<Error>,
}

impl CudaQueue {
    pub(super) fn new(context: &'static Context) -> Self {
        let (streams, policy, staging) = Default::default();
        Self {
            context,
            streams,
            is_high_priority: false,
            policy,
            staging,
            is_idle: true,
            may_have_printed: false,
            imported_end: None,
            fault: None,
        }
    }

    /// Binds the context, and gives the stream to queue something on.
    fn bind_stream(&mut self) -> Result<BoundStream> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        if let Some(event) = self.imported_end.take() {
            self.wait(&*event)?;
        }
        self.context.bind()?;
        let stream = match &mut self.streams[usize::from(self.is_high_priority)] {
            Some(stream) => stream.0,
            none => {
                none.insert(self.context.take_stream(self.is_high_priority)?)
                    .0
            }
        };
        self.is_idle = false;
        Ok(BoundStream {
            context: self.context,
            stream,
            policy: self.policy,
        })
    }

    /// # Safety
    /// As for [`NativeQueue::submit`].
    unsafe fn fill(&mut self, on: BoundStream, pattern: &[u8], dst: Region) -> Result<()> {
        let (address, count) = (dst.address(), dst.len / pattern.len());
        let is_aligned = address.is_multiple_of(pattern.len() as u64);
        // SAFETY: the caller's promise; every write below is within `dst`.
        unsafe {
            match *pattern {
                [byte] => cu!(cuMemsetD8Async(address, byte, count, on.stream))?,
                [a, b] if is_aligned => cu!(cuMemsetD16Async(
                    address,
                    u16::from_ne_bytes([a, b]),
                    count,
                    on.stream
                ))?,
                [a, b, c, d] if is_aligned => {
                    cu!(cuMemsetD32Async(
                        address,
                        u32::from_ne_bytes([a, b, c, d]),
                        count,
                        on.stream
                    ))?;
                }
                _ => {
                    let (seed, copies) = fill_by_doubling(pattern, dst);
                    let (from, to) = (seed[..].into(), dst.part(0, seed.len()).into());
                    let uploaded = self.staging.upload(on, from, to);
                    uploaded.inspect_err(|error| leak_if_lost(error, seed))?;
                    for (from, to) in copies {
                        copy::queue(on.stream, (from.into(), to.into()), Route::OnDevice)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl NativeQueue for CudaQueue {
    fn prepare(&mut self, priority: Priority, policy: WaitPolicy) {
        (self.is_high_priority, self.policy, self.is_idle) =
            (priority == Priority::High, policy, true);
        (self.imported_end, self.may_have_printed) = (None, false);
    }

    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
        let on = self.bind_stream()?;
        // SAFETY: the caller's promise.
        unsafe {
            match command {
                Command::Launch {
                    function,
                    shape,
                    args,
                } => {
                    let function = own::<CudaFunction>(function);
                    self.may_have_printed |= function.prints();
                    function.launch(on.stream, shape, args)?;
                }
                Command::Copy { src, dst, route } => match route {
                    Route::Upload(Pageable) => self.staging.upload(on, src, dst)?,
                    Route::Download(Pageable) => {
                        self.staging.download(on, src, dst)?;
                        // A fence flushes what kernels have printed, and an idle queue makes no fence.
                        self.is_idle = !self.may_have_printed;
                    }
                    Route::OnDevice | Route::Upload(Pinned) | Route::Download(Pinned) => {
                        copy::queue(on.stream, (src, dst), route)?;
                    }
                },
                Command::Fill { pattern, dst } => self.fill(on, pattern, dst)?,
            }
        }
        Ok(())
    }

    unsafe fn replay(&mut self, graph: &mut dyn Executable) -> Result<()> {
        let on = self.bind_stream()?;
        let graph = own::<CudaGraph>(graph);
        self.may_have_printed |= graph.prints();
        // SAFETY: the caller's promise. The graph is borrowed mutably, so no other thread uses it.
        unsafe { graph.launch(on.stream) }.map_err(Into::into)
    }

    fn lend(&mut self, code: &mut dyn FnMut(&dyn Any)) -> Result<()> {
        let was_idle = self.is_idle;
        match interop::lend(self.bind_stream()?, code) {
            Ok(Some(event)) if was_idle => self.imported_end = Some(Arc::new(event)),
            Ok(Some(event)) => self.wait(&event)?,
            Ok(None) => {}
            Err(error) => {
                self.fault = Some(error.clone()).filter(|e| e.kind() == ErrorKind::DeviceLost);
                return Err(error);
            }
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        if self.is_idle {
            return Ok(None);
        }
        if let Some(event) = &self.imported_end {
            return Ok(Some(event.clone()));
        }
        let on = self.bind_stream()?;
        // SAFETY: a `BoundStream` is live, and its context is current.
        match unsafe { Event::record(self.context, on.stream, false) } {
            Ok(mut event) => {
                event.flushes_output = self.may_have_printed;
                Ok(Some(Arc::new(event)))
            }
            Err(failure) if failure.kind() == ErrorKind::DeviceLost => Err(failure.into()),
            // No event could be recorded, so this waits for the whole stream instead.
            Err(_) => {
                // SAFETY: as above.
                unsafe { cu!(cuStreamSynchronize(on.stream)) }.map_err(fatal)?;
                cuda_c::stdout::flush();
                Ok(None)
            }
        }
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        let on = self.bind_stream()?;
        // SAFETY: a `BoundStream` is live, and its context is current.
        Ok(Box::new(unsafe {
            Event::record(self.context, on.stream, true)?
        }))
    }

    fn wait(&mut self, fence: &dyn Fence) -> Result<()> {
        let queued = self.bind_stream().and_then(|on| {
            // SAFETY: both handles are live, and the event has been recorded.
            unsafe { cu!(cuStreamWaitEvent(on.stream, own::<Event>(fence).raw.0, 0)) }
                .map_err(Into::into)
        });
        match queued {
            Err(error) if error.kind() != ErrorKind::DeviceLost => fence.wait(),
            queued => queued,
        }
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        let (context, streams, staging) = (
            self.context,
            self.streams,
            std::mem::take(&mut self.staging),
        );
        if streams.iter().all(Option::is_none) || self.fault.is_some() {
            return;
        }
        threads::spawn(move || {
            for (stream, is_high_priority) in streams.into_iter().zip([false, true]) {
                let Some(stream) = stream else { continue };
                // SAFETY: the stream lives as long as the process.
                let query = |()| unsafe { cu!(cuStreamQuery(stream.0)) };
                if context.bind().and_then(query).is_err() {
                    // After a fault, the driver may still touch the stream and the staging.
                    return;
                }
                context.return_stream(stream, is_high_priority);
            }
            // SAFETY: the streams that used the staging are idle.
            unsafe { staging.free(context) };
        });
    }
}
