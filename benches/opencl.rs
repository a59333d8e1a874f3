//! What the library adds to an OpenCL launch, beside the driver's own calls on the same device.

#[path = "support/fixture.rs"]
mod fixture;
mod support;

use std::error::Error;
use std::ptr::null;

use fixture::AddOne;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::CL_DEVICE_TYPE_ALL;
use opencl3::memory::{CL_MEM_COPY_HOST_PTR, ClMem};
use opencl3::program::Program;
use stream_executor::{Device, ErrorKind};
use support::{ROUNDS, Samples, report};

const SOURCE: &str = include_str!("kernels/add_one.cl");
const TRIPS_PER_ROUND: usize = 500;
const PIPELINE: usize = 1000;
const PIPELINES_PER_ROUND: usize = 5;

type Failure = Box<dyn Error>;

/// The driver used directly: buffer objects, and an in-order queue with no profiling.
struct Raw {
    queue: CommandQueue,
    kernel: opencl3::kernel::Kernel,
    buffers: [opencl3::memory::Buffer<u32>; 2],
}

impl Raw {
    fn open(name: &str) -> Result<Self, Failure> {
        let platforms = opencl3::platform::get_platforms()?;
        let device = (platforms.iter())
            .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default())
            .map(opencl3::device::Device::new)
            .find(|device| device.name().is_ok_and(|found| found.trim() == name));
        let context = Context::from_device(&device.ok_or("the device is not listed")?)?;
        let program = Program::create_and_build_from_source(&context, SOURCE, "")?;
        let buffer = |mut value: u32| {
            let value = (&raw mut value).cast();
            // SAFETY: the driver copies the one element before it returns.
            unsafe { opencl3::memory::Buffer::create(&context, CL_MEM_COPY_HOST_PTR, 1, value) }
        };
        Ok(Self {
            queue: CommandQueue::create_default(&context, 0)?,
            kernel: opencl3::kernel::Kernel::create(&program, "add_one")?,
            buffers: [buffer(41)?, buffer(0)?],
        })
    }

    /// Launches `count` times, each with its arguments set, then calls `clFinish`.
    fn run(&self, count: usize) -> Result<(), Failure> {
        for _ in 0..count {
            // SAFETY: the kernel's one thread touches the one element of each buffer.
            unsafe {
                self.kernel.set_arg(0, &self.buffers[0].get())?;
                self.kernel.set_arg(1, &self.buffers[1].get())?;
                (self.queue).enqueue_nd_range_kernel(self.kernel.get(), 1, null(), &1, &1, &[])?;
            }
        }
        Ok(self.queue.finish()?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let device = match Device::open("opencl").await {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("opencl: skipped: {error}");
            return Ok(());
        }
        opened => opened?,
    };
    let name = device.description().name();
    println!("{device}: {name}");
    let raw = Raw::open(name)?;
    let ours = AddOne::new(device.stream(), &AddOne::kernel(&device).await?).await?;

    for (title, launches, runs) in [
        ("One launch and its wait", 1, TRIPS_PER_ROUND),
        ("1000 launches and one wait", PIPELINE, PIPELINES_PER_ROUND),
    ] {
        let mut rows = ["enqueue and clFinish", "launch and await"].map(Samples::new);
        for _ in 0..ROUNDS {
            rows[0].round(runs, async || raw.run(launches)).await?;
            rows[1]
                .round(runs, async || {
                    (1..launches).try_for_each(|_| ours.launch().map(drop))?;
                    ours.launch()?.await
                })
                .await?;
        }
        report(&format!("{title}, on a current-thread runtime"), &rows);
    }
    Ok(ours.check().await?)
}
