//! A closure whose CUDA work becomes a part of a graph.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::{Arc, Mutex, PoisonError};

use super::scope::{ACTION, AnyError, CudaScope, Declared, accesses, declared};
use crate::api::graph::builder::GraphBuilder;
use crate::api::module::arg::{LaunchArgs, Value};
use crate::backend::Backend;
use crate::backend::graph::{Capture, Node};
use crate::runtime::DeviceCore;
use crate::runtime::ops::Kept;
use crate::threads::{foreign, lock};
use crate::types::error::{Error, ErrorKind, Result};

impl GraphBuilder {
    /// Records the CUDA work that `closure` queues, such as a cuBLAS call.
    ///
    /// [`build`](Self::build) calls the closure on a worker, with a stream that is capturing. None of
    /// that work runs then; every replay runs it, with the same arguments. If the device is short of
    /// memory, `build` calls the closure once more. It then drops the closure, so give whatever else the
    /// work uses to [`CudaScope::keep`].
    ///
    /// `buffers` and the closure's errors are as for [`Stream::then_do_cuda`](crate::Stream::then_do_cuda),
    /// but an error or a panic fails `build`. So does a call that a capture forbids, such as a wait for the
    /// stream or for the whole GPU, even if another thread makes it. Make a library's handle beforehand.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Device::open("cuda").await?;
    /// let (x, y) = (device.alloc_from([1, 2, 3]).await?, device.alloc::<i32>(3).await?);
    /// let (mut builder, to) = (device.graph(), y.clone());
    /// // SAFETY: the copy is on the lent stream, reads `x`, and writes all of `y`.
    /// unsafe {
    ///     builder.then_do_cuda((x.as_read(), y.as_write()), move |cuda| {
    ///         Ok(cuda.stream().memcpy_dtod(&cuda.view(&x)?, &mut cuda.view_mut(&to)?)?)
    ///     })?
    /// };
    /// device.stream().replay(&builder.build().await?)?;
    /// assert_eq!(device.stream().download(&y)?.await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// - In every [`replay`](crate::Stream::replay), the work keeps the promises of
    ///   [`launch`](Self::launch) about `buffers`, and touches no other buffer.
    /// - Other memory that it uses stays valid for as long as a value that is given to `keep` does.
    ///   Nothing else uses that memory in a way that conflicts with a replay.
    /// - All its work is on the lent stream, or on streams that this has been made to wait for. A view
    ///   cannot order a call on another stream here, so move a library's handle to the lent one.
    /// - The closure does not end the capture, change nodes that it has not added, or destroy the native
    ///   stream. Once it has returned, nothing queues work there.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) unless the device is a CUDA one.
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for what a stream would refuse, and for a
    /// [replaceable](Self::buffer) buffer.
    #[doc(alias = "cuStreamBeginCapture")]
    pub unsafe fn then_do_cuda<F>(&mut self, buffers: impl LaunchArgs, closure: F) -> Result<()>
    where
        F: FnMut(&CudaScope) -> Result<(), Box<dyn StdError + Send + Sync>> + Send + 'static,
    {
        let device = self.device.core.clone();
        let recorded = buffers.with_args(|args| {
            let (accesses, mut buffers) = (accesses(&device, args)?, Vec::new());
            for arg in args {
                buffers.extend(arg.declared.iter().map(|(buffer, _)| buffer.clone()));
                if let Value::Buffer(buffer, _) = &arg.value {
                    buffers.push(buffer.clone());
                }
            }
            let code = Code {
                device: device.clone(),
                declared: declared(&accesses),
                closure: Box::new(closure),
            };
            let node = Node::Captured(Arc::new(Closure {
                backend: device.backend.clone(),
                code: Mutex::new(Some(code)),
                kept: Kept::default(),
            }));
            self.record_fixed(node, &accesses, buffers)
        });
        recorded.map_err(|error| self.refuse(ACTION, error))
    }
}

/// A closure until its graph has been built, and the values that it has had kept.
struct Closure {
    backend: Arc<dyn Backend>,
    code: Mutex<Option<Code>>,
    kept: Kept,
}

impl Drop for Closure {
    fn drop(&mut self) {
        let code = self.code.get_mut().unwrap_or_else(PoisonError::into_inner);
        let values = (code.take(), std::mem::take(&mut self.kept));
        self.backend.free_later(Box::new(|| drop(values)));
    }
}

type Body = dyn FnMut(&CudaScope) -> Result<(), AnyError> + Send;

struct Code {
    device: Arc<DeviceCore>,
    declared: Declared,
    closure: Box<Body>,
}

impl Capture for Closure {
    fn run(&self, queue: &dyn Any) -> Result<()> {
        let taken = lock(&self.code).take();
        let mut code = taken.expect("one build has it, and finishes last");
        let parts = (
            code.device.clone(),
            code.declared.clone(),
            self.kept.clone(),
        );
        let outcome = foreign(|| CudaScope::lend(parts, queue, &mut code.closure));
        *lock(&self.code) = Some(code);
        match outcome {
            // The error may be about another device, and must not lose this one.
            Ok(Err(error)) if error.kind() == ErrorKind::DeviceLost => {
                Err(error.recast(ErrorKind::Callback, error.to_string()))
            }
            Ok(outcome) => outcome,
            Err(panic) => {
                let message = format!("a {ACTION} panicked: {panic}");
                Err(Error::new(ErrorKind::Callback, message))
            }
        }
    }

    fn finish(&self) {
        let code = lock(&self.code).take();
        let _ = foreign(|| drop(code));
    }
}
