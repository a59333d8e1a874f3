//! An ordered async queue: launches, events, timers and control.

mod callbacks;
pub(crate) mod cancel_on_drop;
pub(crate) mod completion;
pub(crate) mod event;
pub(crate) mod host_data;
pub(crate) mod timer;
pub(crate) mod transfers;

use std::fmt;
use std::sync::Arc;

use self::completion::Completion;
use self::event::Event;
use self::timer::Timer;
use crate::api::device::Device;
use crate::api::module::arg::{Arg, LaunchArgs, Value};
use crate::api::module::bind::check_launch;
use crate::api::module::kernel::Kernel;
use crate::runtime::ops::{Launch, StartTimer, TimerCell, Work};
use crate::runtime::{self, Oneshot, Place, Refusal, StreamCore};
use crate::threads::prefetch;
use crate::types::config::Priority;
use crate::types::dims::LaunchDims;
use crate::types::error::{Error, Result};
use crate::types::region::Access;

/// An ordered queue of work on one device. A clone is the same queue.
///
/// Each call checks its arguments, queues the work and returns. Work runs in call order, awaited or
/// not, and the queue keeps what it needs alive, so any handle or future may be dropped at any time.
///
/// # Order between streams
/// Two operations on overlapping bytes run in call order unless both only read, whatever their
/// streams and devices. Other work may overlap; an [`Event`] orders it.
///
/// # Failure
/// An operation that fails, such as a callback that panics, fails its stream for good: all later
/// work is skipped, and gets the same error. So does a stream that waits for an event behind it.
/// Other streams go on; take a new one.
///
/// Bytes that failed work should have written are *poisoned*: an operation that reads them fails,
/// until a fill, an upload or a copy overwrites them. A device fault fails the whole device.
///
/// # Errors
/// A call that is refused returns `Err` at once, and leaves the stream and all data as they were:
/// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for its arguments;
/// - [`QueueFull`](crate::ErrorKind::QueueFull) at a [hard limit](crate::QueueLimits);
/// - [`Shutdown`](crate::ErrorKind::Shutdown) once its platform is shut down;
/// - the first cause, if the stream is already known to have failed.
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<StreamCore>);

impl Stream {
    pub(crate) fn new(core: StreamCore) -> Self {
        Self(Arc::new(core))
    }

    /// The device that it runs on.
    #[doc(alias = "parent")]
    pub fn device(&self) -> Device {
        Device::new(self.0.dispatcher().clone(), self.0.group.clone())
    }

    /// Returns this stream's id, which is unique on its device, and which spans and
    /// [records](crate::Operation::stream) show. Ids count from 1, in the order in which streams are made.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The priority that it was made with.
    pub fn priority(&self) -> Priority {
        self.0.config.priority
    }

    /// The label that it was made with.
    pub fn label(&self) -> Option<&str> {
        self.0.config.label.as_deref()
    }

    /// Queues a run of `kernel`.
    ///
    /// `args` is a tuple, or a `Vec<`[`Arg`]`>`. As far as the kernel's form tells, the
    /// call checks their count, their sizes, float against integer against pointer, and that a
    /// pointer to a scalar gets a buffer of that very type (or of `u8`). Mind Rust's defaults: a bare
    /// `1` is `i32`, and `1.0` is `f64`.
    ///
    /// A buffer counts as read if its parameter is `const T*`, and else as read and written, unless
    /// it is given [`as_read`](crate::Buffer::as_read) or [`as_write`](crate::Buffer::as_write). It may
    /// be another device's once [peer access](crate::Platform::enable_peer_access) is enabled.
    ///
    /// # Safety
    /// With these dimensions and arguments the kernel has no undefined behaviour. In particular:
    /// - it touches only the buffers given or declared, within their bounds, its own shared and
    ///   local memory, and its module's variables;
    /// - it writes no buffer that counts as read, and all of each that is given `as_write`;
    /// - its threads do not race, with each other or, on a module's variables, with other launches;
    /// - where the signature is not known, `args` match it.
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The message names the value and the limit.
    #[doc(alias = "ThenLaunch")]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        dims: impl Into<LaunchDims>,
        args: impl LaunchArgs,
    ) -> Result<Completion<()>> {
        prefetch::shared(&self.0);
        let dims = dims.into();
        args.with_args(|args| self.launch_checked(kernel, dims, args))
    }

    fn launch_checked(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        args: &[Arg],
    ) -> Result<Completion<()>> {
        prefetch::shared(&kernel.function);
        for arg in args {
            if let Value::Buffer(buffer, _) = &arg.value {
                prefetch::shared(buffer.place().storage);
            }
        }
        self.0.prefetch();
        let action = fmt::from_fn(|f| write!(f, "launch of `{}`", kernel.name()));
        let refuse = |error| self.refuse(&action, error);
        let (mut pack, mut accesses) = Default::default();
        let shape = check_launch(
            self.0.device(),
            None,
            kernel,
            dims,
            args,
            (&mut pack, &mut accesses),
        )
        .map_err(refuse)?;
        let (work, accesses) = match shape {
            Some(shape) => (
                Work::Launch(Launch {
                    function: kernel.function.clone(),
                    shape,
                    args: pack,
                }),
                &accesses[..],
            ),
            None => (Work::Marker, &[][..]),
        };
        self.enqueue(&action, work, accesses, Oneshot::unit())
    }

    /// An event for all that is queued now. On a stream that has failed, the event is failed.
    ///
    /// # Errors
    /// [`Shutdown`](crate::ErrorKind::Shutdown) once the platform is shut down.
    #[doc(alias = "ThenRecordEvent", alias = "RecordEvent")]
    pub fn record(&self) -> Result<Event> {
        self.0
            .group
            .check()
            .map_err(|error| self.refuse("record", error))?;
        Ok(Event::new(self.0.record()))
    }

    /// Holds later work until `event`, of any device or platform. If the event fails, so does this
    /// stream.
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    #[doc(alias = "ThenWaitFor", alias = "WaitFor")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let queued = self
            .0
            .enqueue_unanswered(Work::Marker, Some(event.dependency.clone()));
        queued.map_err(|refusal| self.explain("wait", refusal))
    }

    /// Queues a reading of the device's clock, to measure from.
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    #[doc(alias = "ThenStartTimer")]
    pub fn start_timer(&self) -> Result<Timer> {
        let start = Arc::new(TimerCell::new());
        let queued = self
            .0
            .enqueue_unanswered(Work::StartTimer(StartTimer(start.clone())), None);
        queued.map_err(|refusal| self.explain("timer", refusal))?;
        Ok(Timer {
            stream: self.clone(),
            start,
        })
    }

    /// Resolves when all that is queued now has, and fails if the stream has by then. No limit
    /// refuses it.
    #[must_use = "it does nothing unless it is awaited"]
    #[doc(alias = "BlockHostUntilDone")]
    pub fn synchronize(&self) -> Completion<()> {
        Completion(runtime::observe(&self.0.record()))
    }

    /// Waits while the stream or its device is at a [soft limit](crate::QueueLimits). Tasks pass in
    /// the order in which they began to wait. Await it before queueing, for backpressure.
    ///
    /// # Errors
    /// The stream's failure, or [`Shutdown`](crate::ErrorKind::Shutdown), as soon as either happens.
    ///
    /// # Cancel safety
    /// Dropping the future gives up its place in line. One that is kept but not polled holds up
    /// those behind it for about half a second, and is then overtaken.
    pub async fn ready(&self) -> Result<()> {
        self.0.ready().await
    }

    /// Fails the stream with [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// Work that the device has not been given is skipped, and a running async callback is aborted.
    /// Work that has started, a running host callback included, keeps its real outcome.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Keeps `value`, such as a permit or a lease, until all that is queued now has ended or been
    /// skipped. Nothing refuses it: it works on a stream that has failed or is cancelled.
    ///
    /// A worker then drops the value, and the stream waits for that. With nothing queued, this call
    /// drops it. A fault of the device releases it too, so it does not protect memory.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// let permit = std::sync::Arc::new(());
    /// stream.then_do_async_callback(std::future::pending::<()>)?;
    /// stream.keep(permit.clone());
    /// assert_eq!(std::sync::Arc::strong_count(&permit), 2);
    /// # stream.cancel();
    /// # Ok(()) }
    /// ```
    pub fn keep(&self, value: impl Send + 'static) {
        self.0.keep(Box::new(value));
    }

    /// Queues `work`, whose arguments have been checked.
    #[inline(always)]
    pub(crate) fn enqueue<T: Send + 'static>(
        &self,
        action: impl fmt::Display,
        work: Work,
        accesses: &[(Place<'_>, Access)],
        oneshot: Arc<Oneshot<T>>,
    ) -> Result<Completion<T>> {
        let queued = self.0.enqueue(work, accesses, oneshot);
        queued
            .map(Completion)
            .map_err(|refusal| self.explain(action, refusal))
    }

    /// Says in `error` which call it refuses.
    pub(crate) fn refuse(&self, action: impl fmt::Display, error: Error) -> Error {
        error.during(match self.label() {
            None => format!("{action} on {}", self.0.device()),
            Some(label) => format!("{action} on {}, stream {label:?}", self.0.device()),
        })
    }

    pub(crate) fn explain(&self, action: impl fmt::Display, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Failed(cause) => cause,
            Refusal::Closed(error) => self.refuse(action, error),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.label() {
            None => write!(f, "Stream(on {})", self.0.device()),
            Some(label) => write!(f, "Stream({label:?} on {})", self.0.device()),
        }
    }
}
