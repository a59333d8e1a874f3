//! The crate's one error type.

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that must decide what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A file, a macro or an option was refused.
    InvalidArgument,
    /// A compiler or a library is missing, or the machine is short of something other than memory.
    Unavailable,
    /// The compiler or the target cannot do this.
    Unsupported,
    /// The source did not compile, or not in time. The message holds the compiler's log.
    Compile,
    /// The machine is short of memory.
    OutOfMemory,
    /// Nobody wants the result any more.
    Cancelled,
}

/// An error with a kind, and a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// The class of its cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
