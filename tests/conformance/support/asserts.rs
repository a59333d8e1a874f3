//! Assertions about errors, large data and things that must not happen yet.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use stream_executor::{Error, ErrorKind, Result};

use crate::harness::time_limit;

/// Asserts that `result` is an error of `kind` whose message holds each of `words`.
#[track_caller]
pub(crate) fn assert_error<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let Err(error) = result else {
        panic!("expected {kind:?} with {words:?}, but got Ok");
    };
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no `{word}` in: {error}");
    }
    error
}

/// The result of work that may be refused at once or fail later, whichever happens.
pub(crate) async fn failure_of<T>(call: Result<impl Future<Output = Result<T>>>) -> Result<T> {
    call?.await
}

/// `assert_eq!` for data too large to print.
#[track_caller]
pub(crate) fn assert_same<T: PartialEq + Debug>(actual: &[T], expected: &[T]) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    if actual != expected {
        let at = actual
            .iter()
            .zip(expected)
            .take_while(|(a, b)| a == b)
            .count();
        panic!("element {at} is {:?}, not {:?}", actual[at], expected[at]);
    }
}

pub(crate) fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[track_caller]
pub(crate) fn assert_pending(future: &mut (impl Future + Unpin)) {
    assert!(poll_once(future).is_pending(), "resolved too early");
}

/// Gives work that must not run the chance to. A slow machine can only make a bug slip past the
/// assertion that follows, never make correct code fail it.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(25)).await;
}

/// Waits for something that has no future of its own, and fails if it never happens.
pub(crate) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    // It gives up before the harness does, which could not say what was awaited.
    let limit = time_limit().expect("the harness has read it");
    let deadline = Instant::now() + (limit * 2 / 3).min(Duration::from_secs(60));
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
