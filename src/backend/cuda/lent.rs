//! A CUDA stream while it is lent to a closure, and the errors that cudarc defers meanwhile.
//!
//! Where cudarc cannot return an error, it keeps it in the stream's context handle. The next call
//! through that handle gives the error *instead of doing its work*, even if that is a wait. So no
//! wait that ordering depends on goes through a handle that other code can leave an error in.

use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::{CudaContext, CudaStream, DriverError, SyncOnDrop, result};

use super::interop::describe_error;
use crate::threads::lock;
use crate::types::error::Result;

#[derive(Debug)]
pub(crate) struct LentStream {
    stream: Arc<CudaStream>,
    /// Other streams that views were used on, each through a handle of its own. The list only
    /// grows.
    aliases: Mutex<Vec<Arc<CudaStream>>>,
    first_error: OnceLock<DriverError>,
}

impl LentStream {
    /// The context handle of `stream` serves no other stream that is lent.
    pub(super) fn new(stream: Arc<CudaStream>) -> Self {
        // A deferred error is from an earlier closure, or from the drop of something that it made.
        if let Err(error) = stream.context().check_err() {
            tracing::warn!(error = %describe_error(error), "cudarc kept an error from earlier work");
        }
        Self {
            stream,
            aliases: Mutex::default(),
            first_error: OnceLock::new(),
        }
    }

    pub(crate) fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Returns the first error that cudarc or this type has had to defer.
    pub(crate) fn check(&self) -> Result<()> {
        self.collect();
        let first = self.first_error.get();
        first.map_or(Ok(()), |error| Err(describe_error(*error)))
    }

    /// Puts a call on `other` in the lent stream's order: waits for the lent stream now, and for
    /// `other` when the guard is dropped.
    pub(crate) fn order_call_on<'a>(&'a self, other: &'a CudaStream) -> SyncOnDrop<'a> {
        if other.cu_stream() == self.stream.cu_stream() {
            return SyncOnDrop::Sync(None);
        }
        self.collect();
        // SAFETY: each stream is live, and keeps its context alive.
        unsafe {
            self.note(result::ctx::set_current(self.stream.context().cu_ctx()));
            self.note(result::stream::synchronize(self.stream.cu_stream()));
        }
        let alias = self.alias(other).unwrap_or_else(|| {
            self.note(other.context().check_err());
            other
        });
        // SAFETY: as above.
        self.note(unsafe { result::ctx::set_current(other.context().cu_ctx()) });
        SyncOnDrop::sync_stream(alias)
    }

    /// Wraps `other` in a context handle that only `self` has. Returns `None` if the context is not
    /// a primary one, since such a context has no second handle.
    fn alias<'a>(&'a self, other: &'a CudaStream) -> Option<&'a CudaStream> {
        let mut aliases = lock(&self.aliases);
        if !aliases.iter().any(|alias| **alias == *other) {
            let context = CudaContext::new(other.context().ordinal()).ok();
            let context = context.filter(|context| context == other.context())?;
            // SAFETY: the stream is of this context. The alias names it to the driver only while a
            // guard borrows a live stream that is equal to it.
            aliases.push(unsafe { context.wrap_borrowed_stream(other.cu_stream()) });
        }
        let alias = aliases.iter().find(|alias| ***alias == *other)?;
        // SAFETY: the list keeps it for as long as `self` lives, and an `Arc`'s value does not move.
        Some(unsafe { &*Arc::as_ptr(alias) })
    }

    /// Moves cudarc's deferred errors to `first_error`, so that they make no call skip its work.
    fn collect(&self) {
        for stream in [&self.stream].into_iter().chain(lock(&self.aliases).iter()) {
            self.note(stream.context().check_err());
        }
    }

    fn note(&self, outcome: Result<(), DriverError>) {
        if let Err(error) = outcome {
            self.first_error.get_or_init(|| error);
        }
    }
}
