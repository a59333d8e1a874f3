//! What goes wrong before a kernel runs, and while it runs.

/// Why a module, a kernel or a launch was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line} of the PTX: ")).unwrap_or_default())]
pub struct Error {
    /// The class of the error.
    pub kind: ErrorKind,
    /// The line of the PTX, counted from 1.
    pub line: Option<u32>,
    /// What is wrong, without the line.
    pub message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The input is not valid PTX, or not a valid fatbin.
    Malformed,
    /// The PTX needs an instruction, a modifier or a function that the interpreter lacks.
    Unsupported,
    /// The input is over one of the interpreter's limits.
    TooLarge,
    /// The module has no such kernel, or the fatbin holds no PTX.
    NotFound,
    /// The kernel cannot be launched with this shape or these arguments.
    InvalidLaunch,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            line: None,
            message: message.into(),
        }
    }

    pub(crate) fn malformed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Malformed, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    /// Gives the error this line, unless it has one.
    pub(crate) fn at(mut self, line: u32) -> Self {
        self.line.get_or_insert(line);
        self
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a launch did not run to its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// The class of the fault.
    pub kind: FaultKind,
    /// What happened, at which line, and in which block and thread. It holds no address, so each
    /// run gives the same words.
    pub message: String,
}

/// The class of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access was out of bounds, or wrote to read-only memory.
    IllegalAddress,
    /// An address was not a multiple of the size of the access.
    MisalignedAddress,
    /// Two threads touched the same shared memory with no barrier between them.
    Race,
    /// An `assert` failed.
    Assert,
    /// The kernel ran `trap` or `brkpt`.
    Trap,
    /// An instruction was used against its rules, as by a call through a bad pointer.
    IllegalInstruction,
    /// Every thread of a block waits for another.
    Deadlock,
    /// A thread's calls nest too deeply.
    StackOverflow,
    /// The launch needs more memory than the interpreter allows itself.
    OutOfMemory,
    /// There was no memory for even one block, so nothing has run.
    NotStarted,
    /// The stop flag was set.
    Stopped,
}
