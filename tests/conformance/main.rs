//! The conformance suite: the contract of every platform, with one body for all of them.
//!
//! `docs/testing.md` says how to run it and how to add to it.

mod collectives;
mod examples;
mod harness;
mod installations;
mod interop;
mod kernels;
mod language;
mod model;
mod opencl;
mod operations;
mod property;
mod recovery;
mod rules;
mod service;
mod support;

fn main() -> std::process::ExitCode {
    let groups = [
        operations::cases(),
        rules::cases(),
        recovery::cases(),
        model::cases(),
        collectives::cases(),
        language::cases(),
        property::cases(),
        opencl::cases(),
        interop::cases(),
        installations::cases(),
        examples::cases(),
        service::cases(),
    ];
    harness::main(groups.into_iter().flatten().collect())
}
