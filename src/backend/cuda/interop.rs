//! The bridge to cudarc's safe layer. It lends our CUDA streams to closures, and orders them behind
//! an application's streams, events and slices.

use std::any::Any;
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUstream, CUstreamCaptureStatus};
use cudarc::driver::{CudaContext, CudaEvent, CudaSlice, CudaStream, DevicePtrMut, DriverError};

use super::CudaDevice;
use super::context::{Context, Shared};
use super::driver::{Failure, code, cu, guarded_code};
use super::event::Event;
use super::lent::LentStream;
use super::staging::BoundStream;
use crate::backend::{Backend, own};
use crate::threads::{foreign, lock};
use crate::types::error::{Error, ErrorKind, Result};

/// `CU_STREAM_PER_THREAD`, which names a different stream on each thread.
const PER_THREAD: usize = 2;

pub(super) fn is_per_thread(stream: &CudaStream) -> bool {
    stream.cu_stream() as usize == PER_THREAD
}

impl CudaDevice {
    /// Downcasts `backend`, or fails if it is of another platform. Does not block.
    pub(crate) fn of(backend: &dyn Backend) -> Result<&Self> {
        (backend as &dyn Any).downcast_ref().ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "only a CUDA device works with cudarc",
            )
        })
    }

    /// Returns the application's cudarc handle to this GPU's context. Blocks.
    pub(crate) fn safe_context(&self) -> Result<Arc<CudaContext>> {
        self.context.bind()?;
        let made = guarded_code(|| foreign(|| self.context.safe(None)));
        made.map_err(|panic| Error::new(ErrorKind::Unavailable, panic))?
    }

    /// Fails unless `context` is this GPU's primary one. Does not block.
    pub(crate) fn check_context(&self, context: &CudaContext) -> Result<()> {
        if context.cu_ctx() == self.context.raw.0 {
            return Ok(());
        }
        Err(Error::invalid(match context.ordinal() {
            ordinal if ordinal != self.context.ordinal => format!("it belongs to cuda:{ordinal}"),
            _ => "its context is not the primary one, which `CudaContext::new` gives".to_owned(),
        }))
    }

    /// Fails unless `stream` is in this GPU's context, and is the same stream on every thread.
    /// Does not block.
    pub(crate) fn check_stream(&self, stream: &CudaStream) -> Result<()> {
        self.check_context(stream.context())?;
        if is_per_thread(stream) {
            return Err(Error::invalid(
                "the per-thread stream is a different stream on each thread; use `new_stream`",
            ));
        }
        Ok(())
    }
}

impl Context {
    /// Returns the cudarc context handle of the `lent` stream, or the application's for `None`.
    ///
    /// cudarc treats all these handles as one context, but stores deferred errors in each
    /// separately. No handle is ever dropped, so a caller's drop never reaches the driver.
    fn safe(&self, lent: Option<CUstream>) -> Result<Arc<CudaContext>> {
        let (mut handles, key) = (lock(&self.safe), lent.map(|stream| stream.addr()));
        if let Some(context) = handles.get(&key) {
            return Ok(context.clone());
        }
        let context = self.fresh()?;
        // cudarc orders a slice's uses across streams only while it owns a stream, and lent ones do
        // not count. With tracking off, making the first does not wait for the whole GPU.
        // SAFETY: no slice is made meanwhile, since nobody else has the context yet.
        let stream = unsafe {
            context.disable_event_tracking();
            let stream = context.new_stream();
            context.enable_event_tracking();
            stream
        };
        let stream = stream.map_err(|error| Failure::of("cuStreamCreate", error))?;
        // cudarc only has to count the stream, so a native queue may use it later.
        self.return_stream(Shared(stream.cu_stream()), false);
        std::mem::forget(stream);
        handles.insert(key, context.clone());
        Ok(context)
    }

    /// Creates a cudarc context handle whose deferred errors no other handle sees.
    fn fresh(&self) -> Result<Arc<CudaContext>, Failure> {
        CudaContext::new(self.ordinal).map_err(|error| Failure::of("CudaContext::new", error))
    }
}

/// A native queue's stream, which is lent for one call with its context current.
pub(crate) struct Loan {
    on: BoundStream,
    end: Cell<Option<Event>>,
}

/// Calls `code` with a [`Loan`] of the stream. `code` must not unwind, and must run as [`foreign`]
/// code, since it may change the current context.
///
/// If `code` has called [`Loan::end_with`], it has queued nothing, and this returns the event with
/// which its work ends. After `DeviceLost`, the stream must not be used again.
pub(super) fn lend(on: BoundStream, code: &mut dyn FnMut(&dyn Any)) -> Result<Option<Event>> {
    let loan = Loan::new(on);
    guarded_code(|| code(&loan));
    on.context.bind()?;
    // SAFETY: a `BoundStream` is live, and its context is current.
    if !unsafe { is_capturing(on.stream) }? {
        return Ok(loan.end.take());
    }
    // The capture must end, or the queue's fences and its later work would go into the graph.
    let mut graph = null_mut();
    // SAFETY: as above; and nobody else gets the graph. A broken capture ends too, with an error.
    unsafe {
        if cu!(cuStreamEndCapture(on.stream, &mut graph)).is_ok() {
            cu!(cuGraphDestroy(graph))?;
        } else if is_capturing(on.stream)? {
            // Only the stream that began a capture can end it, and until then no fence can be
            // recorded.
            return Err(Error::new(
                ErrorKind::DeviceLost,
                "a CUDA closure left its stream in a capture that began on another stream",
            ));
        }
    }
    Err(Error::invalid(
        "it left the stream capturing, so its work has not run",
    ))
}

/// # Safety
/// `stream` is a live stream of the current context.
pub(super) unsafe fn is_capturing(stream: CUstream) -> Result<bool, Failure> {
    let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut status = none;
    // SAFETY: the caller's promise; and the pointer is to a live value.
    unsafe { cu!(cuStreamIsCapturing(stream, &mut status))? };
    Ok(status != none)
}

/// The streams, events and slices that these methods take have passed the checks of [`CudaDevice`].
impl Loan {
    pub(super) fn new(on: BoundStream) -> Self {
        let end = Cell::new(None);
        Self { on, end }
    }

    /// Downcasts the argument that `NativeQueue::lend` passes on CUDA.
    pub(crate) fn of(queue: &dyn Any) -> &Self {
        own(queue)
    }

    /// Wraps the stream in cudarc's type.
    pub(crate) fn stream(&self) -> Result<LentStream> {
        let context = self.on.context.safe(Some(self.on.stream))?;
        // SAFETY: the stream is of this context, and is never destroyed.
        let stream = unsafe { context.wrap_borrowed_stream(self.on.stream) };
        Ok(LentStream::new(stream))
    }

    /// Makes the loan end when all work now in `stream` has finished. The GPU is not told to wait,
    /// because that could hold up the streams that share a hardware queue with the lent one.
    pub(crate) fn end_with(&self, stream: &CudaStream) -> Result<()> {
        self.end.set(Some(self.record_on(stream)?));
        Ok(())
    }

    fn record_on(&self, stream: &CudaStream) -> Result<Event> {
        // SAFETY: the stream is live and of the current context.
        unsafe {
            if is_capturing(stream.cu_stream())? {
                return Err(Error::invalid("the stream is capturing a graph"));
            }
            Ok(Event::record(self.on.context, stream.cu_stream(), false)?)
        }
    }

    /// Puts later work behind the latest record of `event`.
    pub(crate) fn follow_event(&self, event: &CudaEvent) -> Result<()> {
        // The query fails on a record within a capture, which a wait would make our stream join.
        // SAFETY: the event and the stream are live.
        unsafe {
            match cu!(cuEventQuery(event.cu_event())) {
                Err(failure) if failure.code() == code::NOT_READY => {
                    Ok(cu!(cuStreamWaitEvent(self.on.stream, event.cu_event(), 0))?)
                }
                reached => Ok(reached?),
            }
        }
    }

    /// Puts later work behind every use of `slice` that cudarc knows of, and gives its address.
    pub(crate) fn follow_slice<T>(&self, slice: &mut CudaSlice<T>) -> Result<u64> {
        // The slice's stream holds its allocation, and all its uses if cudarc does not track them.
        let event = self.record_on(slice.stream())?;
        // SAFETY: the stream is live and of the current context, and the event is recorded.
        unsafe { cu!(cuStreamWaitEvent(self.on.stream, event.raw.0, 0))? };
        let context = self.on.context.fresh()?;
        // SAFETY: the stream is of this context, and is never destroyed.
        let stream = unsafe { context.wrap_borrowed_stream(self.on.stream) };
        let (address, _) = slice.device_ptr_mut(&stream);
        let waited = context.check_err();
        waited.map_err(|error| Failure::of("cuStreamWaitEvent", error))?;
        Ok(address)
    }
}

/// Converts an error that an application's code got from cudarc. The message takes a driver call,
/// so it is made here. The error may be about any device, so the result is never `DeviceLost`: a
/// fault shows at the native queue's next call.
pub(crate) fn describe_error(error: DriverError) -> Error {
    let failure = Failure::of("a call through cudarc", error);
    let kind = match failure.kind() {
        ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Callback,
    };
    Error::from(failure).recast(kind, failure.to_string())
}
