//! An ordered async queue: launches, events, timers and control.

mod callbacks;
pub(crate) mod cancel_on_drop;
pub(crate) mod completion;
pub(crate) mod event;
pub(crate) mod host_data;
pub(crate) mod room;
mod strided;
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
/// Each call checks its arguments, enqueues the work and returns. Work runs in call order, whether
/// or not it is awaited. The queue keeps alive what the work needs, so any handle or future may be
/// dropped at any time. [The manual](crate::manual::ordering) has the full rules.
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let (stream, numbers) = (device.stream(), device.alloc::<i32>(4).await?);
/// stream.upload(&numbers, [1, 2, 3, 4])?;
/// stream.fill(&numbers.slice(..2)?, 0)?;
/// // The download runs after the upload and the fill, so only its future needs an `await`.
/// assert_eq!(stream.download(&numbers)?.await?, [0, 0, 3, 4]);
/// # Ok(()) }
/// ```
///
/// # Order between streams
/// Two operations on overlapping bytes run in call order unless both only read, whatever their
/// streams and devices. Other work may overlap; an [`Event`] orders it.
///
/// # Failure
/// An operation that fails, such as a callback that panics, fails its stream for good: all later
/// work is skipped, and gets the same error. A stream that waits for an event behind the operation
/// fails too. Other streams are not affected, so make a new stream to go on.
///
/// Bytes that failed work should have written are *poisoned*: an operation that reads them fails,
/// until a fill, an upload or a copy overwrites them, or a launch takes them
/// [`as_write`](crate::Buffer::as_write) or [`as_scratch`](crate::Buffer::as_scratch). A device fault
/// fails the whole device.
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

    /// Returns the device that this stream runs on.
    #[doc(alias = "parent")]
    pub fn device(&self) -> Device {
        Device::new(self.0.dispatcher().clone(), self.0.group.clone())
    }

    /// Returns this stream's id, which is unique on its device, and which spans and
    /// [records](crate::Operation::stream) show. Ids count from 1, in the order in which streams are made.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Returns the priority from this stream's [`StreamConfig`](crate::StreamConfig).
    pub fn priority(&self) -> Priority {
        self.0.config.priority
    }

    /// Returns the label from this stream's [`StreamConfig`](crate::StreamConfig).
    pub fn label(&self) -> Option<&str> {
        self.0.config.label.as_deref()
    }

    /// Queues a run of `kernel`.
    ///
    /// `args` is a tuple, or a `Vec<`[`Arg`]`>`. Where the kernel's signature is known, the call
    /// checks the number of arguments, their sizes, and whether each is a float, an integer or a
    /// pointer. A pointer to a scalar needs a buffer of that same type, or of `u8`. Mind Rust's
    /// defaults: a bare `1` is `i32`, and `1.0` is `f64`.
    ///
    /// A buffer counts as read if its parameter is `const T*`, and otherwise as read and written.
    /// [`as_read`](crate::Buffer::as_read) and [`as_write`](crate::Buffer::as_write) override that.
    /// For PTX, see [what a kernel reads and writes](crate::manual::ptx#what-a-kernel-reads-and-writes).
    /// A buffer may be another device's once [peer access](crate::Platform::enable_peer_access) is
    /// enabled.
    ///
    /// ```
    /// use stream_executor::{ErrorKind, LaunchDims, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// let twice = device.load(ModuleSpec::cuda(source)).await?.kernel("twice").await?;
    /// let (stream, x) = (device.stream(), device.alloc_from([1, 2, 3]).await?);
    ///
    /// // SAFETY: the one block has 3 threads, and each touches its own element of `x`.
    /// unsafe { stream.launch(&twice, LaunchDims::new(1, 3), (&x,))? };
    /// assert_eq!(stream.download(&x)?.await?, [2, 4, 6]);
    ///
    /// // SAFETY: the kernel does not run, because a float is refused for a pointer.
    /// let refused = unsafe { stream.launch(&twice, (1, 3), (1.0f32,)) };
    /// assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// With these dimensions and arguments the kernel has no undefined behaviour. In particular:
    /// - it touches only the buffers given or declared, within their bounds, its own shared and
    ///   local memory, and its module's variables;
    /// - it writes no buffer that counts as read, and all of each that is given `as_write`;
    /// - its threads do not race, with each other or, on a module's variables, with other launches;
    /// - where the signature is not known, `args` match it;
    /// - if the launch is [programmatic](LaunchDims::programmatic), then wherever that applies, the
    ///   kernel executes `griddepcontrol.wait` before it ends, and before any access that conflicts
    ///   with earlier work.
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
                prefetch::whole(buffer.place().storage);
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
        let Some(shape) = shape else {
            return self.enqueue(&action, || Work::Marker, &[], Oneshot::unit());
        };
        let launch = || {
            Work::Launch(Launch {
                function: kernel.function.clone(),
                name: kernel.name,
                shape,
                args: pack,
            })
        };
        self.enqueue(&action, launch, &accesses, Oneshot::unit())
    }

    /// Returns an event that covers all the work that is queued now. If the stream has failed, the
    /// event fails with the same error.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// stream.then_do_host_callback(|| ())?;
    /// let event = stream.record()?;
    /// // The event does not cover later work, such as this callback that never ends.
    /// stream.then_do_async_callback(std::future::pending::<()>)?;
    /// assert!(event.await.is_ok());
    /// # stream.cancel();
    /// # Ok(()) }
    /// ```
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

    /// Holds this stream's later work until `event` has completed. The event may be from any device
    /// or platform. If the event fails, so does this stream.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (producer, consumer) = (device.stream(), device.stream());
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// producer.then_do_host_callback(move || sender.send(42))?;
    ///
    /// consumer.wait(&producer.record()?)?;
    /// let received = consumer.then_do_host_callback(move || receiver.try_recv())?;
    /// assert_eq!(received.await?, Ok(42));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    #[doc(alias = "ThenWaitFor", alias = "WaitFor")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let queued = self
            .0
            .enqueue_unanswered(Work::Marker, Some(event.dependency.clone()));
        self.note_queued();
        queued.map_err(|refusal| self.explain("wait", refusal))
    }

    /// Queues a timestamp from the device's clock, which [`Timer::stop`] measures from.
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

    /// Returns a future that resolves once all the work that is queued now has ended. The future
    /// fails if the stream has failed by then. No queue limit refuses this call.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// stream.then_do_host_callback(move || sender.send("done"))?;
    /// stream.synchronize().await?;
    /// assert_eq!(receiver.try_recv(), Ok("done"));
    /// # Ok(()) }
    /// ```
    #[must_use = "it does nothing unless it is awaited"]
    #[doc(alias = "BlockHostUntilDone")]
    pub fn synchronize(&self) -> Completion<()> {
        Completion(runtime::observe(&self.0.record()))
    }

    /// Fails the stream with [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// Work that has not been submitted to the device is skipped, and a running async callback or
    /// collective is aborted. Other work that has started, a running host callback included, keeps its real outcome.
    ///
    /// ```
    /// use stream_executor::ErrorKind;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// stream.then_do_async_callback(std::future::pending::<()>)?;
    /// let behind = stream.then_do_host_callback(|| println!("this never runs"))?;
    /// stream.cancel();
    /// assert_eq!(behind.await.unwrap_err().kind(), ErrorKind::Cancelled);
    /// # Ok(()) }
    /// ```
    pub fn cancel(&self) {
        self.0.cancel();
        self.wake_allocations();
    }

    /// Keeps `value`, such as a permit or a lease, until all that is queued now has ended or been
    /// skipped. Nothing refuses it: it works on a stream that has failed or is cancelled.
    ///
    /// A worker then drops `value`, and later work waits for that drop. With nothing queued, this
    /// call drops `value` itself. A device fault releases `value` too, so do not use this to
    /// protect memory that the device accesses.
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
        work: impl FnOnce() -> Work,
        accesses: &[(Place<'_>, Access)],
        oneshot: Arc<Oneshot<T>>,
    ) -> Result<Completion<T>> {
        // A future is too large to move cheaply, so nothing comes between making it and returning it.
        scopeguard::defer!(self.note_queued());
        match self.0.enqueue(work, accesses, oneshot) {
            Ok(future) => Ok(Completion(future)),
            Err(refusal) => Err(self.explain(action, refusal)),
        }
    }

    /// Puts the refused call, the device and the label in front of the message of `error`.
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
