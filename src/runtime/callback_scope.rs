//! Running a user's callback or destructor, and noticing when one awaits its own stream.

use std::cell::Cell;
use std::fmt::Display;

use crate::scheduler::Address;
use crate::threads::foreign;
use crate::threads::sync::local;
use crate::types::error::{Error, ErrorKind, Result};

/// A callback's stream, and its number there.
pub(super) type Position = (Address, u64);

local! {
    /// The callback that this thread is running or polling.
    static CURRENT: Cell<Option<Position>> = const { Cell::new(None) };
}

pub(crate) fn in_callback() -> bool {
    CURRENT.get().is_some()
}

/// Whether the first `count` operations of `stream` include the callback that is running here.
pub(super) fn is_within(stream: Address, count: u64) -> bool {
    CURRENT
        .get()
        .is_some_and(|(own, number)| own == stream && number < count)
}

pub(super) fn own_stream_error() -> Error {
    Error::invalid(
        "a callback awaited its own stream, which cannot go on until the callback ends \
         (the destructor of a value that the stream holds counts as one)",
    )
}

/// Has this thread count as within the callback `at`, or within none, until the result is dropped.
#[inline]
pub(super) fn enter(at: Option<Position>) -> impl Sized {
    scopeguard::guard(CURRENT.replace(at), |outer| CURRENT.set(outer))
}

/// Runs a callback on `device`, or one poll of one. A panic becomes an error.
pub(super) fn run<T>(at: Position, device: &impl Display, code: impl FnOnce() -> T) -> Result<T> {
    let _scope = enter(Some(at));
    foreign(code).map_err(|message| {
        Error::new(
            ErrorKind::Callback,
            format!("callback on {device}: it panicked: {message}"),
        )
    })
}
