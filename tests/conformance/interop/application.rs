//! An application that uses cudarc, on threads of its own, and short forms of our side's calls.

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use stream_executor::{Buffer, Completion, Result, Stream};

use crate::harness::{Case, Context, Environment, Outcome, Target, sim};
use crate::kernels::ADVANCE_PTX;

const PAUSE_PTX: &str = include_str!("../../bundle/probe/pause.ptx");

/// Milliseconds that outlast any test. Only the simulated driver is given such a kernel.
pub(super) const FOREVER: u32 = 3_600_000;

pub(super) trait OnCuda {
    fn on_cuda(self) -> Self;

    /// With two linked GPUs, and streams deep enough to take work behind a kernel that never ends.
    fn on_the_simulator(self) -> Self;
}

impl OnCuda for Case {
    fn on_cuda(self) -> Self {
        self.only(&Target::CUDA_BACKEND, "cudarc is for CUDA")
    }

    fn on_the_simulator(self) -> Self {
        self.only(&[Target::Sim], "it steers the simulated driver")
            .prepare(two_deep_devices)
    }
}

fn two_deep_devices(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_DEVICES", "2");
    environment.set("CUDA_SIM_LINKS", "yy,yy");
    environment.set("CUDA_SIM_QUEUE_DEPTH", "1024");
    environment.set("CUDA_SIM_DRAINING", "false");
    Ok(())
}

/// Runs `code` where it may call the driver, which a runtime's threads may not.
pub(super) fn outside<T: Send>(code: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    std::thread::scope(|scope| scope.spawn(code).join().expect("a panic ends the process"))
}

/// A context, a stream and two kernels. It is never dropped, since that would call the driver.
pub(super) struct Application {
    pub(super) context: Arc<CudaContext>,
    pub(super) stream: Arc<CudaStream>,
    pub(super) advance: CudaFunction,
    pause: CudaFunction,
}

impl Application {
    /// One that knows nothing of the library, and has a stream of its own.
    pub(super) fn start(cx: Context, ordinal: usize) -> Outcome<&'static Self> {
        Self::with(cx, || Ok(CudaContext::new(ordinal)?.new_stream()?))
    }

    pub(super) fn with(
        cx: Context,
        stream: impl FnOnce() -> Outcome<Arc<CudaStream>> + Send,
    ) -> Outcome<&'static Self> {
        if cx.target == Target::Sim {
            sim::control().allow_application();
        }
        outside(|| {
            let stream = stream()?;
            let context = stream.context().clone();
            let load = |ptx, name| context.load_module(Ptx::from_src(ptx))?.load_function(name);
            Ok(&*Box::leak(Box::new(Self {
                advance: load(ADVANCE_PTX, "advance")?,
                pause: load(PAUSE_PTX, "probe_pause")?,
                context,
                stream,
            })))
        })
    }

    /// Keeps `stream` busy, and then faults with `code` unless that is 0.
    pub(super) fn pause(&self, stream: &CudaStream, milliseconds: u32, code: u32) -> Outcome {
        let mut launch = stream.launch_builder(&self.pause);
        // SAFETY: the kernel touches no memory.
        unsafe { launch.arg(&milliseconds).arg(&code).launch(threads(1))? };
        Ok(())
    }

    /// After a pause, steps each element with `salt`.
    pub(super) fn advance_late(
        &self,
        stream: &CudaStream,
        data: &mut CudaSlice<u32>,
        salt: u32,
    ) -> Outcome {
        self.pause(stream, 20, 0)?;
        let (count, mut launch) = (data.len() as u32, stream.launch_builder(&self.advance));
        // SAFETY: the kernel touches the first `count` elements.
        unsafe {
            launch
                .arg(&count)
                .arg(&salt)
                .arg(data)
                .launch(threads(count))?
        };
        Ok(())
    }

    /// Like `advance_late`, on a buffer by its address. The caller orders it, and keeps the buffer.
    pub(super) fn advance_buffer(&self, data: &Buffer<u32>, salt: u32) -> Outcome {
        self.pause(&self.stream, 20, 0)?;
        let (count, address) = (data.len() as u32, data.device_ptr().ok_or("no address")?);
        let mut launch = self.stream.launch_builder(&self.advance);
        // SAFETY: the kernel touches the first `count` elements.
        unsafe {
            launch
                .arg(&count)
                .arg(&salt)
                .arg(&address)
                .launch(threads(count))?
        };
        Ok(())
    }

    /// Queues a closure that keeps its native stream busy before it writes `data`.
    pub(super) fn pause_in_closure(
        &'static self,
        stream: &Stream,
        (milliseconds, code): (u32, u32),
        data: &Buffer<u32>,
    ) -> Result<Completion<()>> {
        // SAFETY: the kernel is on the lent stream, and touches no memory.
        unsafe {
            stream.then_do_cuda((data,), move |cuda| {
                let paused = self.pause(cuda.stream(), milliseconds, code);
                Ok(paused.map_err(|failure| format!("{failure:?}"))?)
            })
        }
    }
}

pub(super) fn threads(count: u32) -> LaunchConfig {
    LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (count, 1, 1),
        shared_mem_bytes: 0,
    }
}

/// Copies through cudarc, in a closure.
pub(super) fn copy(
    stream: &Stream,
    from: &Buffer<u32>,
    to: &Buffer<u32>,
) -> Result<Completion<()>> {
    assert_eq!(from.len(), to.len());
    let (buffers, from, to) = ((from.as_read(), to.as_write()), from.clone(), to.clone());
    // SAFETY: the copy is on the lent stream, reads `from`, and writes all of `to`.
    unsafe {
        stream.then_do_cuda(buffers, move |cuda| {
            let (from, mut to) = (cuda.view(&from)?, cuda.view_mut(&to)?);
            Ok(cuda.stream().memcpy_dtod(&from, &mut to)?)
        })
    }
}

/// The handle of the native stream that a closure is lent.
pub(super) fn native(stream: &Stream) -> Result<Completion<usize>> {
    // SAFETY: it queues nothing.
    unsafe { stream.then_do_cuda((), |cuda| Ok(cuda.stream().cu_stream() as usize)) }
}
