//! Ends the process when a rule is broken.

use std::cell::Cell;
use std::fmt::Arguments;
use std::io::Write;

thread_local! {
    static CALL: Cell<&'static str> = const { Cell::new("a call of `Control`") };
}

/// Names the function that this thread is in, for the message.
pub(crate) fn entering(call: &'static str) {
    CALL.set(call);
}

pub(crate) fn report(message: Arguments<'_>) -> ! {
    let seed = std::env::var("CUDA_SIM_SEED").unwrap_or_else(|_| "0".to_owned());
    let line = format!(
        "\n{} in {}: {message} (seed {seed})\n",
        cuda_sim::VIOLATION,
        CALL.get()
    );
    // One write keeps the line whole among other threads' output; if it fails, the abort remains.
    let _ = std::io::stderr().write_all(line.as_bytes());
    std::process::abort()
}

/// Prints the message and aborts.
macro_rules! violation {
    ($($message:tt)*) => { $crate::violation::report(format_args!($($message)*)) };
}

/// Prints the message and aborts, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::violation::violation!($($message)*)
        }
    };
}

pub(crate) use {require, violation};
