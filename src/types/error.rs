//! The crate's one error type.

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
    /// The device faulted. This is the one fatal kind: nothing more runs on that device.
    DeviceLost,
    /// The platform was shut down, or the runtime of an async callback is gone.
    Shutdown,
}

/// An error with a [kind](Self::kind) and a message that names its cause.
///
/// Work that fails because earlier work did gets a clone of that first error.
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
    Described { kind: ErrorKind, message: String },
    #[error("{0}")]
    NotInstalled(String),
    #[error("{action}: {cause}")]
    During { action: String, cause: Error },
    #[error("{0}")]
    Other(#[source] Box<dyn StdError + Send + Sync>),
}

impl Error {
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
            Cause::During { cause, .. } => cause.kind(),
            Cause::Other(_) => ErrorKind::Callback,
        }
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Cause::Described { kind, message }))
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
            Cause::During { cause, .. } => cause.is_not_installed(),
            Cause::Described { .. } | Cause::Other(_) => false,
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
            Cause::During { cause, .. } => cause.source(),
            cause => cause.source(),
        }
    }
}
