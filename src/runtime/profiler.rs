//! NVTX ranges around the calls that submit an operation, for a profiler such as Nsight Systems.
//!
//! Streams share native queues, so a profiler's own rows do not tell them apart. It projects a range
//! onto the GPU work that was launched within it, and so shows which stream that work is of.

use std::marker::PhantomData;

use crate::types::title::{StreamName, Title};

/// Whether a profiler has started this process, and takes its ranges.
pub(super) fn is_attached() -> bool {
    cfg!(feature = "cuda") && std::env::var_os("NVTX_INJECTION64_PATH").is_some()
}

/// The names of an operation's two ranges: its stream's, and its own within that.
pub(super) struct Ranges([String; 2]);

impl Ranges {
    pub(super) fn new(stream: &StreamName, title: Title) -> Self {
        // A profiler adds up the ranges of one name, so a label stands alone.
        let stream = match &stream.label {
            Some(label) => label.to_string(),
            None => stream.to_string(),
        };
        Self([stream, title.to_string()].map(|name| name.replace('\0', " ")))
    }

    pub(super) fn enter(&self) -> Entered {
        #[cfg(feature = "cuda")]
        for name in &self.0 {
            nvtx::range_push!("{name}");
        }
        Entered(PhantomData)
    }
}

/// Ends the ranges when it is dropped. They belong to a thread, so it cannot leave that.
pub(super) struct Entered(PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        #[cfg(feature = "cuda")]
        for _ in 0..2 {
            nvtx::range_pop!();
        }
    }
}
