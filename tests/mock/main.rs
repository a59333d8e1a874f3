//! What only Mock does: virtual time, faults on demand, seeds, stand-ins and the log.
//!
//! That it keeps the rules of every platform is for the conformance suite's `mock` target.

mod collectives;
mod faults;
mod hardware;
mod history;
mod kernels;
mod recovery;
mod runtimes;
mod time;
mod timeline;

use std::fmt::Debug;

use stream_executor::{
    Buffer, Completion, Device, ErrorKind, Kernel, LaunchShape, ModuleSpec, Result, Stream,
};

/// A Rust kernel of that name which adds one to each element.
async fn counter(device: &Device, name: &str) -> Result<Kernel> {
    let add = |_: LaunchShape, data: &mut [u32]| data.iter_mut().for_each(|x| *x += 1);
    let module = device.load(ModuleSpec::rust(name, add)).await?;
    module.kernel(name).await
}

/// Launches a kernel that keeps within its one buffer.
fn run(stream: &Stream, kernel: &Kernel, data: &Buffer<u32>) -> Result<Completion<()>> {
    // SAFETY: these tests' kernels are Rust closures, or do not run.
    unsafe { stream.launch(kernel, (1, 1), (data,)) }
}

#[track_caller]
fn assert_error(result: Result<impl Debug>, kind: ErrorKind, words: &[&str]) {
    let error = result.expect_err("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no `{word}` in: {error}");
    }
}
