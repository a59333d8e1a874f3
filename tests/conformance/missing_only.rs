//! The conformance suite's tests of missing libraries, by themselves. CI builds them with other
//! features and with `panic = "abort"`, which for the whole suite would take minutes.

#![allow(dead_code, unused_imports, reason = "the rest of the suite uses those")]

mod harness;
mod kernels;
mod rules {
    pub(crate) mod missing;
}
mod support;

fn main() -> std::process::ExitCode {
    harness::main(rules::missing::cases())
}
