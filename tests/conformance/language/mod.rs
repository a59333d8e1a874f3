//! CUDA C as people write it, held to values that are worked out here in Rust.

mod accesses;
mod cache;
mod cooperation;
mod corners;
mod declarations;
mod faults;
mod libraries;
mod numbers;
mod overwrites;
mod portable;
mod races;
mod refusals;
mod sources;

use bytemuck::Pod;
use stream_executor::{
    Buffer, Device, DeviceConfig, KernelChecks, LaunchArgs, LaunchDims, Module, ModuleSpec,
    Platform, Result,
};

use crate::harness::{Case, Context, Target};

/// Set in the process of a case that is run again with checks on.
const CHECKED: &str = "STREAM_EXECUTOR_TEST_CHECKED";

pub(crate) fn cases() -> Vec<Case> {
    let kernels = || {
        let modules = [
            declarations::cases(),
            cooperation::cases(),
            corners::cases(),
            numbers::cases(),
            libraries::cases(),
            portable::cases(),
            faults::cases(),
        ];
        modules.into_iter().flatten()
    };
    let again = kernels().map(|case| {
        let case = case.except(&[Target::Mock], "Mock checks memory in the plain run");
        case.variant("checked").prepare(|environment| {
            environment.set(CHECKED, "1");
            Ok(())
        })
    });
    let checked = (again
        .chain(accesses::cases())
        .chain(races::cases())
        .chain(overwrites::cases()))
    .map(|case| case.except(&[Target::Cuda], "kernels are checked only on the CPU"));
    // Mock compiles with Host's code, and these cases compile afresh each time.
    let compiles = [refusals::cases(), sources::cases(), cache::cases()];
    let compiles = (compiles.into_iter().flatten()).map(|case| case.long_on(&[Target::Mock]));
    let reason = "the simulated driver runs only Rust twins, not CUDA C";
    (kernels().chain(checked).chain(compiles))
        .map(|case| case.on_engine("native"))
        .map(|case| case.except(&[Target::Sim], reason))
        .map(|case| case.except(&[Target::OpenCl], "it is about CUDA C itself"))
        .collect()
}

/// A file of `kernels/`.
macro_rules! source {
    ($file:literal) => {
        stream_executor::ModuleSpec::cuda(include_str!(concat!("kernels/", $file))).named($file)
    };
}
use source;

/// A module on the device under test.
struct Loaded {
    device: Device,
    module: Module,
}

impl Loaded {
    async fn new(cx: Context, spec: ModuleSpec) -> Result<Self> {
        if std::env::var_os(CHECKED).is_some() {
            let modes = [KernelChecks::MemoryAndRaces, KernelChecks::Memory];
            return Self::checked(cx, modes[cx.round % 2], spec).await;
        }
        Self::on(cx.device().await?, spec).await
    }

    /// On a device of its own, since a fault loses it.
    async fn checked(cx: Context, checks: KernelChecks, spec: ModuleSpec) -> Result<Self> {
        let config = DeviceConfig::new(0).kernel_checks(checks);
        let platform = match cx.target {
            Target::Mock => Platform::mock(1)?,
            _ => Platform::host(1)?,
        };
        Self::on(platform.device(config).await?, spec).await
    }

    async fn on(device: Device, spec: ModuleSpec) -> Result<Self> {
        let module = device.load(spec).await?;
        Ok(Self { device, module })
    }

    async fn zeros<T: Pod + Send + Sync>(&self, len: usize) -> Result<Buffer<T>> {
        self.device.alloc(len).await
    }

    async fn holding<T: Pod + Send + Sync>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.device.alloc_from(values.to_vec()).await
    }

    async fn read<T: Pod + Send + Sync>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        crate::support::read(&self.device, buffer).await
    }

    /// # Safety
    /// The kernel stays within its buffers.
    async unsafe fn run(
        &self,
        name: &str,
        dims: impl Into<LaunchDims>,
        args: impl LaunchArgs,
    ) -> Result<()> {
        let kernel = self.module.kernel(name).await?;
        // SAFETY: the caller's promise.
        unsafe { self.device.stream().launch(&kernel, dims, args)? }.await
    }

    /// What one thread of a kernel leaves in its only argument, an `int*`.
    ///
    /// # Safety
    /// The kernel touches only the first element.
    async unsafe fn answer(&self, name: &str) -> Result<i32> {
        let out = self.zeros::<i32>(1).await?;
        // SAFETY: the caller's promise.
        unsafe { self.run(name, (1, 1), (&out,)) }.await?;
        Ok(self.read(&out).await?[0])
    }
}

/// What the kernel `answer` of `spec` writes.
///
/// # Safety
/// As for [`Loaded::answer`].
async unsafe fn answer_of(cx: Context, spec: ModuleSpec) -> Result<i32> {
    // SAFETY: the caller's promise.
    unsafe { Loaded::new(cx, spec).await?.answer("answer").await }
}

/// The number of the first line of `source` that holds `text`.
fn line_of(source: &str, text: &str) -> usize {
    let index = source.lines().position(|line| line.contains(text));
    index.expect("the text is in the file") + 1
}

/// Values from -500 to 499 with no pattern to them.
fn scattered(len: usize) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(4);
    (0..len).map(|_| random.i32(-500..500)).collect()
}
