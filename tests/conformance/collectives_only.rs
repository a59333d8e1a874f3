//! The conformance suite's tests of collectives, by themselves. CI builds them with the `gloo` feature,
//! which for the whole suite would take minutes.

#![allow(dead_code, unused_imports, reason = "the rest of the suite uses those")]

mod collectives;
mod harness;
mod support;

fn main() -> std::process::ExitCode {
    harness::main(collectives::cases())
}
