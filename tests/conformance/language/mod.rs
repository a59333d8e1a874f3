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

use crate::harness::{Case, Context, Environment, Outcome, Target, sim};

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
    let checks = || {
        let modules = [accesses::cases(), races::cases(), overwrites::cases()];
        modules.into_iter().flatten()
    };
    let compiles = || {
        let modules = [refusals::cases(), sources::cases(), cache::cases()];
        modules.into_iter().flatten()
    };

    let ptx_only = || portable::ptx_only_cases().into_iter();
    let on_gpus = ptx_only().map(|case| case.only(&Target::CUDA_BACKEND, "it needs PTX"));
    let plain = kernels()
        .chain(on_gpus)
        .map(|case| case.once_on(&[Target::Sim]).prepare(use_our_headers));
    let again = kernels().map(|case| {
        let case = case.except(&[Target::Mock], "Mock checks memory in the plain run");
        case.variant("checked").env(CHECKED, "1")
    });
    let checked = again.chain(checks());
    let checked =
        checked.map(|case| case.only(&Target::CPU, "kernels are checked only on the CPU"));
    // Mock compiles with Host's code, and these cases compile afresh each time.
    let compiled = compiles().map(|case| {
        let case = case.except(&[Target::Sim], "the simulated NVRTC compiles nothing");
        case.long_on(&[Target::Mock])
    });
    let native = (plain.chain(checked).chain(compiled)).map(|case| case.on_engine("native"));

    // The engine always checks memory. Mock's run also looks for races, which there must not be.
    let on_ptx = kernels().chain(ptx_only()).map(|case| {
        case.prepare(|environment| {
            if environment.target == Target::Mock {
                environment.set(CHECKED, "1");
            }
            Ok(())
        })
    });
    let compiled =
        compiles().map(|case| case.except(&[Target::Mock], "Mock compiles as Host does"));
    let on_ptx = on_ptx
        .chain(checks())
        .chain(compiled)
        .chain(portable::toolkit_cases())
        .map(Case::on_ptx);
    (native.chain(on_ptx))
        .map(|case| case.except(&[Target::OpenCl], "it is about CUDA C itself"))
        .collect()
}

/// A recording must not depend on whether NVIDIA's headers are installed. So the simulated driver
/// runs the library's own, while the PTX engine on the CPU runs NVIDIA's if there are any.
fn use_our_headers(environment: &mut Environment) -> Outcome {
    if environment.target == Target::Sim {
        sim::hide_real_nvrtc(environment);
    }
    Ok(())
}

/// Whether this process runs CUDA C on the CPU's PTX engine.
fn is_on_ptx() -> bool {
    std::env::var_os("STREAM_EXECUTOR_CPU_ENGINE").is_some_and(|engine| engine == "ptx")
}

/// Whether NVRTC compiles the CUDA C of this process.
fn uses_nvrtc(cx: Context) -> bool {
    is_on_ptx() || Target::CUDA_BACKEND.contains(&cx.target)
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
