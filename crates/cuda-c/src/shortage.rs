//! Tells a shortage of the machine's from a fault in the source or the installation.
//!
//! A compiler, a shell and the loader give no code for one, only the system's words for it.

use crate::error::ErrorKind::{OutOfMemory, Unavailable};
use crate::error::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    Descriptors,
    Processes,
    Disk,
    Memory,
}

/// What is said of each, in the C locale.
const PHRASES: &[(&str, Shortage)] = &[
    ("Too many open files", Shortage::Descriptors),
    // The loader has no text for EMFILE while it starts a program.
    (": Error 24", Shortage::Descriptors),
    ("Resource temporarily unavailable", Shortage::Processes),
    ("Cannot fork", Shortage::Processes),
    ("No space left on device", Shortage::Disk),
    ("Disk quota exceeded", Shortage::Disk),
    ("File size limit exceeded", Shortage::Disk),
    ("File too large", Shortage::Disk),
    ("Cannot allocate memory", Shortage::Memory),
    ("out of memory", Shortage::Memory),
    ("memory exhausted", Shortage::Memory),
    // The kernel kills the largest process when memory runs out.
    (": Killed", Shortage::Memory),
];

impl Shortage {
    /// The shortage that `message` tells of, in words that it does not merely quote.
    pub(crate) fn named_in(message: &str, is_quoted: impl Fn(&str) -> bool) -> Option<Self> {
        let is_said = |phrase| message.contains(phrase) && !is_quoted(phrase);
        let found = PHRASES.iter().find(|(phrase, _)| is_said(phrase));
        found.map(|&(_, shortage)| shortage)
    }

    pub(crate) fn error(self, message: &str) -> Error {
        let (kind, what) = match self {
            Self::Descriptors => (Unavailable, "file descriptors (see `ulimit -n`)"),
            Self::Processes => (Unavailable, "processes (see `ulimit -u` and `pids.max`)"),
            Self::Disk => (Unavailable, "disk space (TMPDIR can name another folder)"),
            Self::Memory => (OutOfMemory, "memory"),
        };
        let message = message.trim_end();
        Error::new(kind, format!("the system is short of {what}: {message}"))
    }
}

/// An error of `kind`, unless `message` tells of a shortage.
pub fn error_or_shortage(kind: ErrorKind, message: String) -> Error {
    match Shortage::named_in(&message, |_| false) {
        Some(shortage) => shortage.error(&message),
        None => Error::new(kind, message),
    }
}
