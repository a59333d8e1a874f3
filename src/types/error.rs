//! The crate's one error type.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that must decide what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was refused for one of its arguments. Nothing changed.
    InvalidArgument,
    /// A driver, library, compiler or device is missing from this machine.
    Unavailable,
    /// The platform is present but cannot do this.
    Unsupported,
    /// A module did not compile. The message holds the compiler's log.
    Compile,
    /// An allocation failed. The device stays usable.
    OutOfMemory,
    /// The device's queue is at its hard limit. Await [`Stream::ready`](crate::Stream::ready).
    QueueFull,
    /// The stream was cancelled before the operation started.
    Cancelled,
    /// A callback panicked, or returned an [`Error::other`].
    Callback,
    /// The device faulted or was abandoned. This is the one fatal kind: nothing more runs on that device.
    DeviceLost,
    /// The platform was shut down, or the runtime of an async callback is gone.
    Shutdown,
    /// [Another rank](Error::rank) of a communicator has died, left, cancelled or failed.
    RankFailed,
    /// A communicator's deadline has passed. [`Error::rank`] names the rank that was waited for.
    TimedOut,
    /// [A rank](Error::rank) of a communicator has made another call than the rest.
    Mismatch,
}

/// An error with a [kind](Self::kind) and a message that names its cause.
///
/// Work that fails because earlier work did gets a clone of that first error. If it fails on
/// [poison](Self::is_poison), the message says so before it gives that error's.
///
/// ```
/// use stream_executor::{Device, ErrorKind};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let device = Device::open("host").await?;
/// let x = device.alloc::<u32>(4).await?;
/// let error = device.stream().upload(&x, [1, 2, 3]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidArgument);
/// assert_eq!(
///     error.to_string(),
///     "upload on host:0: the source has 3 elements, but the destination has 4"
/// );
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Error(Arc<Cause>);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{message}")]
    Described {
        kind: ErrorKind,
        message: String,
        driver_code: Option<i32>,
    },
    #[error("{0}")]
    NotInstalled(String),
    #[error("{action}: {cause}")]
    During { action: String, cause: Error },
    #[error("{cause}")]
    Blamed { rank: usize, cause: Error },
    #[error("{poison}: {cause}")]
    Poisoned {
        poison: Box<dyn Account>,
        cause: Error,
    },
    #[error("{0}")]
    Other(#[source] Box<dyn StdError + Send + Sync>),
}

/// What is known of some poison.
pub(super) trait Account: Any + fmt::Debug + fmt::Display + Send + Sync {}

impl Error {
    /// Makes an error of any kind, for a [`DeviceFactory`](crate::DeviceFactory), a callback or a
    /// test to return. Its kind changes nothing: a callback that returns `DeviceLost` fails only its
    /// stream.
    ///
    /// ```
    /// use stream_executor::{Error, ErrorKind};
    ///
    /// let error = Error::new(ErrorKind::Unavailable, "the licence server is down");
    /// assert_eq!(error.kind(), ErrorKind::Unavailable);
    /// assert_eq!(error.to_string(), "the licence server is down");
    /// ```
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::from_driver(kind, message.into(), None)
    }

    /// Wraps an error of your own, or a message, to return from a callback.
    ///
    /// Its kind is [`ErrorKind::Callback`], and [`source`](StdError::source) gives it back.
    ///
    /// ```
    /// use stream_executor::{Error, ErrorKind};
    ///
    /// let error = Error::other("checksum mismatch");
    /// assert_eq!(error.kind(), ErrorKind::Callback);
    /// ```
    pub fn other(source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self(Arc::new(Cause::Other(source.into())))
    }

    /// Returns the kind of the first cause.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            Cause::Described { kind, .. } => *kind,
            Cause::NotInstalled(_) => ErrorKind::Unavailable,
            Cause::During { cause, .. }
            | Cause::Poisoned { cause, .. }
            | Cause::Blamed { cause, .. } => cause.kind(),
            Cause::Other(_) => ErrorKind::Callback,
        }
    }

    /// Returns whether work failed because it read [poisoned](crate::Stream#failure) bytes, or came
    /// behind work that did. Nothing is wrong with that work: it succeeds on a new stream once the
    /// bytes have been overwritten.
    ///
    /// The message names the argument, and the operation and stream that should have written it.
    /// The [kind](Self::kind) is that of their failure.
    ///
    /// ```
    /// use stream_executor::ErrorKind;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Platform::host(1)?.device(0).await?;
    /// let (stream, x) = (device.stream(), device.alloc::<u32>(4).await?);
    /// stream.then_do_async_callback(std::future::pending::<()>)?;
    /// let fill = stream.fill(&x, 1)?;
    /// stream.cancel();
    /// assert!(!fill.await.unwrap_err().is_poison());
    ///
    /// let error = device.stream().download(&x)?.await.unwrap_err();
    /// assert_eq!((error.is_poison(), error.kind()), (true, ErrorKind::Cancelled));
    /// assert_eq!(
    ///     error.to_string(),
    ///     "download on stream 2 of host:0: its source is poisoned, because the fill on stream 1 \
    ///      of host:0 should have written it, and failed: the stream on host:0 was cancelled"
    /// );
    /// # Ok(()) }
    /// ```
    pub fn is_poison(&self) -> bool {
        match &*self.0 {
            Cause::Poisoned { .. } => true,
            Cause::During { cause, .. } | Cause::Blamed { cause, .. } => cause.is_poison(),
            Cause::Described { .. } | Cause::NotInstalled(_) | Cause::Other(_) => false,
        }
    }

    /// Returns the status that a driver gave, if the first cause is one: a `CUresult`, which is
    /// positive, or an OpenCL error code, which is negative.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// const ECC_UNCORRECTABLE: i32 = 214;
    /// let code = device.fault().and_then(|fault| fault.driver_code());
    /// assert_ne!(code, Some(ECC_UNCORRECTABLE), "this GPU needs a reset");
    /// # Ok(()) }
    /// ```
    pub fn driver_code(&self) -> Option<i32> {
        match &*self.0 {
            Cause::Described { driver_code, .. } => *driver_code,
            Cause::During { cause, .. }
            | Cause::Poisoned { cause, .. }
            | Cause::Blamed { cause, .. } => cause.driver_code(),
            Cause::NotInstalled(_) | Cause::Other(_) => None,
        }
    }

    /// Returns the rank that has made a [communicator](crate::Communicator) fail, if that is the first
    /// cause and one rank is to blame.
    ///
    /// ```
    /// use stream_executor::{Communicator, ErrorKind, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// # let devices = [host.device(0).await?, host.device(1).await?];
    /// let mut ranks = Communicator::local(&devices).await?;
    /// drop(ranks.pop());
    /// let error = ranks[0].barrier(&devices[0].stream())?.await.unwrap_err();
    /// assert_eq!((error.kind(), error.rank()), (ErrorKind::RankFailed, Some(1)));
    /// # Ok(()) }
    /// ```
    pub fn rank(&self) -> Option<usize> {
        match &*self.0 {
            Cause::Blamed { rank, .. } => Some(*rank),
            Cause::During { cause, .. } | Cause::Poisoned { cause, .. } => cause.rank(),
            Cause::Described { .. } | Cause::NotInstalled(_) | Cause::Other(_) => None,
        }
    }

    /// The same error, as the fault of `rank` if there is one.
    #[cold]
    pub(crate) fn blaming(self, rank: Option<usize>) -> Self {
        match rank {
            Some(rank) => Self(Arc::new(Cause::Blamed { rank, cause: self })),
            None => self,
        }
    }

    #[cold]
    pub(crate) fn from_driver(kind: ErrorKind, message: String, driver_code: Option<i32>) -> Self {
        Self(Arc::new(Cause::Described {
            kind,
            message,
            driver_code,
        }))
    }

    /// Another kind and message for the same cause, with the same driver's code.
    #[cold]
    pub(crate) fn recast(&self, kind: ErrorKind, message: String) -> Self {
        Self::from_driver(kind, message, self.driver_code())
    }

    pub(super) fn poisoned(poison: impl Account, cause: Self) -> Self {
        let poison = Box::new(poison);
        Self(Arc::new(Cause::Poisoned { poison, cause }))
    }

    /// The parts that [`poisoned`](Self::poisoned) was given, if that made it.
    pub(super) fn as_poisoned(&self) -> Option<(&dyn Any, &Self)> {
        match &*self.0 {
            Cause::Poisoned { poison, cause } => Some((&**poison, cause)),
            _ => None,
        }
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Takes over an error of the CUDA C compiler's. A `From` would put that type in the public API.
    #[cold]
    pub(crate) fn from_compiler(error: cuda_c::Error) -> Self {
        let kind = match error.kind() {
            cuda_c::ErrorKind::InvalidArgument => ErrorKind::InvalidArgument,
            cuda_c::ErrorKind::Unavailable => ErrorKind::Unavailable,
            cuda_c::ErrorKind::Unsupported => ErrorKind::Unsupported,
            cuda_c::ErrorKind::Compile => ErrorKind::Compile,
            cuda_c::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            cuda_c::ErrorKind::Cancelled => ErrorKind::Cancelled,
        };
        Self::new(kind, error.to_string())
    }

    /// An `Unavailable` error for a driver that is not there at all, as opposed to one that fails.
    #[cold]
    pub(crate) fn not_installed(message: String) -> Self {
        Self(Arc::new(Cause::NotInstalled(message)))
    }

    pub(crate) fn is_not_installed(&self) -> bool {
        match &*self.0 {
            Cause::NotInstalled(_) => true,
            Cause::During { cause, .. } | Cause::Blamed { cause, .. } => cause.is_not_installed(),
            Cause::Described { .. } | Cause::Poisoned { .. } | Cause::Other(_) => false,
        }
    }

    /// Whether a load has failed through no fault of the module's, so that another form may load.
    /// For example, a compiler is missing or switched off, or the GPU is too old for the form.
    pub(crate) fn is_platform_limitation(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported)
    }

    /// Puts the `earlier` error, if another way was tried first, in front of the message.
    #[cold]
    pub(crate) fn after(self, earlier: Option<Self>, link: &str) -> Self {
        match earlier {
            Some(earlier) => self.during(format!("{earlier}; {link}")),
            None => self,
        }
    }

    /// Puts what was being done, such as "upload on cuda:0", in front of the message.
    #[cold]
    pub(crate) fn during(self, action: impl Into<String>) -> Self {
        let action = action.into();
        Self(Arc::new(Cause::During {
            action,
            cause: self,
        }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Keeps line breaks, so that a compiler's log is readable when `main` returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &*self.0 {
            Cause::During { cause, .. }
            | Cause::Poisoned { cause, .. }
            | Cause::Blamed { cause, .. } => cause.source(),
            cause => cause.source(),
        }
    }
}
