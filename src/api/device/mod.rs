//! One GPU, or the CPU.

mod current;
mod opencl;
pub(crate) mod pool;

use std::fmt;
use std::sync::Arc;

use crate::api::module::Module;
use crate::api::module::spec::ModuleSpec;
use crate::api::platform::registry::Registry;
use crate::api::stream::Stream;
use crate::runtime::{DeviceCore, Dispatcher, QueueClass, ShutdownGroup, StreamCore};
use crate::types::backlog::Backlog;
use crate::types::config::StreamConfig;
use crate::types::counters::Counters;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, Result};
use crate::types::hints::BankConfig;
use crate::types::kind::PlatformKind;

/// A device, on which to load modules, allocate buffers and make streams.
///
/// It prints as its name, such as `cuda:0`. Two handles are equal if they are of one device.
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let device = stream_executor::Device::open("auto").await?;
/// println!("running on {device}: {}", device.description());
///
/// let x = device.alloc_from([1u32, 2, 3]).await?;
/// let stream = device.stream();
/// assert_eq!(stream.download(&x)?.await?, [1, 2, 3]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "StreamExecutor")]
pub struct Device {
    pub(crate) core: Arc<DeviceCore>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) group: Arc<ShutdownGroup>,
}

impl Device {
    pub(crate) fn new(dispatcher: Arc<Dispatcher>, group: Arc<ShutdownGroup>) -> Self {
        Self {
            core: dispatcher.device.clone(),
            dispatcher,
            group,
        }
    }

    /// Opens a device by name, in any letter case. Opening one real device twice shares it.
    ///
    /// | Name | Device |
    /// |---|---|
    /// | `auto` | The first CUDA device that opens, or else Host; a `tracing` event says why. |
    /// | `cuda`, `cuda:1`, `host` | A device of that platform; by default, the first that opens. |
    /// | `gpu`, `gpu:1`, `/gpu:1`, `/device:GPU:1`, `cpu` | A device of that type. |
    /// | `GPU-8f6c2a1e-…`, `MIG-0b5d…` | The CUDA device whose [UUID](DeviceDescription::uuid) is that, or begins so. |
    /// | `0000:3b:00.0`, `3B:00.0` | The CUDA device at that PCI address. |
    ///
    /// A UUID or a PCI address may follow `cuda:` or `gpu:`. A driver or a GPU that is there but is
    /// passed over, because it fails or another process has it, is a `tracing` warning.
    ///
    /// The environment variable `STREAM_EXECUTOR_DEVICE`, if set, gives the name that `auto` stands
    /// for. Names are those of the global [`Registry`], to which an application can add.
    ///
    /// ```
    /// use stream_executor::{Device, ErrorKind};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("cpu").await?;
    /// assert_eq!(device.to_string(), "host:0");
    /// assert_eq!(Device::open("host").await?, device);
    /// assert_eq!(Device::open("abacus").await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for an unknown name or an ordinal out of
    /// range, and [`Unavailable`](crate::ErrorKind::Unavailable) if the platform is absent.
    pub async fn open(name: &str) -> Result<Self> {
        Registry::global().open(name).await
    }

    /// Returns the kind of this device's platform.
    pub fn kind(&self) -> PlatformKind {
        self.description().kind
    }

    /// Returns this device's index on its platform.
    #[doc(alias = "device_ordinal")]
    pub fn ordinal(&self) -> usize {
        self.description().ordinal
    }

    /// Returns this device's model, sizes and limits.
    #[doc(alias = "GetDeviceDescription")]
    pub fn description(&self) -> &DeviceDescription {
        self.core.backend.description()
    }

    /// Returns how many bytes of this device's memory are free now. Freed buffers that this library
    /// keeps for reuse ([`MemoryStats::cached`](crate::MemoryStats::cached)) do not count as free.
    ///
    /// CUDA and Host take other processes into account. OpenCL cannot tell what they use.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Device::open("auto").await?;
    /// assert!(device.free_memory().await? <= device.description().memory_bytes());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device has faulted.
    #[doc(alias = "DeviceMemoryUsage", alias = "cuMemGetInfo")]
    pub async fn free_memory(&self) -> Result<usize> {
        let ask = |device: &DeviceCore| {
            let (total, ours) = (
                device.backend.description().memory_bytes,
                device.pool.stats(),
            );
            let at_most = total.saturating_sub(ours.reserved());
            Ok(device
                .backend
                .free_memory()?
                .map_or(at_most, |free| free.min(at_most)))
        };
        self.core.call("asking for the free memory", ask).await
    }

    /// Returns whether the device has faulted, so that all its work fails.
    pub fn is_lost(&self) -> bool {
        self.core.is_lost()
    }

    /// Returns the device's first fault, if it has had one.
    pub fn fault(&self) -> Option<Error> {
        self.core.check().err()
    }

    /// Waits until the device faults, and gives the fault. On a healthy device it never resolves.
    ///
    /// ```
    /// use stream_executor::{ErrorKind, Mock};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let mock = Mock::builder().build()?;
    /// let device = mock.device(0).await?;
    /// mock.lose(0)?;
    /// assert_eq!(device.lost().await.kind(), ErrorKind::DeviceLost);
    /// assert!(device.is_lost());
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn lost(&self) -> Error {
        self.core.lost().await
    }

    /// Gives up on the device, whose work may never end. It is lost from now on, with a fault that
    /// gives `reason`, and so is its [failure domain](crate::Platform::share_failure_domain).
    ///
    /// Unlike a fault, this waits for nothing that has started, and it also helps a device that is lost
    /// already. Every future of the device's work fails promptly, as does work on other devices that
    /// depends on it. The memory that such work may still touch is leaked, and a thread that is stuck
    /// stays so. [The manual](crate::manual::operating#hangs) has the details.
    ///
    /// ```
    /// use stream_executor::{ErrorKind, LaunchShape, ModuleSpec, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = Platform::host(1)?;
    /// let device = platform.device(0).await?;
    /// let spec = ModuleSpec::rust("stuck", |_: LaunchShape| loop { std::thread::park() });
    /// let stuck = device.load(spec).await?.kernel("stuck").await?;
    /// // SAFETY: the kernel touches no memory.
    /// let launch = unsafe { device.stream().launch(&stuck, (1, 1), ())? };
    ///
    /// device.abandon("it has stopped answering");
    /// assert_eq!(launch.await.unwrap_err().kind(), ErrorKind::DeviceLost);
    /// platform.force_shutdown().await
    /// # }
    /// ```
    pub fn abandon(&self, reason: &str) {
        self.core.abandon(format!("it was abandoned: {reason}"));
    }

    /// Makes a stream. Streams are cheap: an idle stream holds no thread and no driver object.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (first, second) = (device.stream(), device.stream());
    /// assert_ne!(first.id(), second.id());
    /// assert_eq!(first.device(), device);
    /// # Ok(()) }
    /// ```
    #[doc(alias = "CreateStream")]
    pub fn stream(&self) -> Stream {
        self.stream_with(StreamConfig::new())
    }

    /// Makes a stream with the settings in `config`, such as a priority or a label.
    pub fn stream_with(&self, config: StreamConfig) -> Stream {
        let stream = self.stream_in(QueueClass::Shared, config);
        stream.expect("only a dedicated stream can be refused")
    }

    pub(crate) fn stream_in(&self, class: QueueClass, config: StreamConfig) -> Result<Stream> {
        StreamCore::new(&self.dispatcher, &self.group, Some((config, class))).map(Stream::new)
    }

    /// Makes a stream that keeps one native stream for life. That suits a library handle that is
    /// bound to a stream, such as cuBLAS's. This works on every platform.
    ///
    /// The stream has a native queue of its own, apart from [those that other streams
    /// share](crate::DeviceConfig::lanes). So it never waits for a native queue, and never keeps
    /// one from another stream. Work on another stream that depends on this stream's work is
    /// submitted only once that work has finished. A GPU may still put the native stream in one
    /// hardware queue with others: CUDA has 8, unless `CUDA_DEVICE_MAX_CONNECTIONS` says more.
    ///
    /// ```
    /// use stream_executor::{Device, StreamConfig};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("auto").await?;
    /// let blas = device.dedicated_stream(StreamConfig::new().label("blas"))?;
    /// let x = device.alloc::<f32>(4).await?;
    /// blas.fill(&x, 1.0)?;
    /// assert_eq!(device.stream().download(&x)?.await?, [1.0; 4]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`QueueFull`](crate::ErrorKind::QueueFull) if the device already has 32 dedicated streams. A
    /// stream counts until it has been dropped and its work has ended.
    pub fn dedicated_stream(&self, config: StreamConfig) -> Result<Stream> {
        self.stream_in(QueueClass::Dedicated, config)
            .map_err(|error| self.core.failed("making a dedicated stream", error))
    }

    /// Compiles and loads the best form of `spec` that this device can run.
    ///
    /// ```
    /// use stream_executor::ModuleSpec;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// let module = device.load(ModuleSpec::cuda(source)).await?;
    /// assert_eq!(module.kernel("twice").await?.name(), "twice");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Compile`](crate::ErrorKind::Compile) with the compiler's log,
    /// [`Unavailable`](crate::ErrorKind::Unavailable) saying what to install if there is no compiler, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device runs none of the forms.
    ///
    /// # Cancel safety
    /// Dropping the future discards the module. Loads of one CUDA C source that overlap in time share
    /// a compile, which is told to stop once all their futures are dropped. The CPU's compiler stops
    /// at once. NVRTC first ends its current step, or before 12.8 the whole compile, and until then it
    /// counts among the 128 loads that a device runs at once.
    #[doc(alias = "LoadModule")]
    pub async fn load(&self, spec: ModuleSpec) -> Result<Module> {
        self.check_open("load")?;
        let program = self.core.load(spec.into_forms()).await?;
        Ok(Module::new(program, self.core.clone()))
    }

    /// Returns the width of shared-memory banks that was last asked for.
    #[doc(alias = "GetDeviceSharedMemoryConfig")]
    pub fn bank_config(&self) -> BankConfig {
        self.core.bank_config.get()
    }

    /// Asks for a width of shared-memory banks, for later launches. See [`BankConfig`] for where it
    /// has no effect.
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device has faulted.
    #[doc(alias = "SetDeviceSharedMemoryConfig")]
    pub async fn set_bank_config(&self, config: BankConfig) -> Result<()> {
        let set = move |device: &DeviceCore| {
            device
                .bank_config
                .set(config, || device.backend.set_bank_config(config))
        };
        self.core.call("setting the bank config", set).await
    }

    /// Returns how much work the device has queued, in flight and ended, for a metrics exporter.
    /// Its cost does not grow with the number of streams or of operations.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Platform::host(1)?.device(0).await?;
    /// let data = device.alloc_from([1u32, 2, 3]).await?;
    /// let counters = device.counters();
    /// assert_eq!((counters.done(), counters.uploaded_bytes()), (1, 12));
    /// # Ok(()) }
    /// ```
    pub fn counters(&self) -> Counters {
        self.dispatcher.counters()
    }

    /// Lists the device's unfinished operations, with what each waits for. Print it to explain a stall.
    /// It calls no driver, so it answers however stuck the device is. New work waits while it looks at
    /// every stream, so for regular readings use [`counters`](Self::counters).
    ///
    /// ```
    /// use stream_executor::{OperationState, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Platform::host(1)?.device(0).await?;
    /// let (writer, reader, x) = (device.stream(), device.stream(), device.alloc::<u32>(4).await?);
    /// writer.then_do_async_callback(std::future::pending::<()>)?;
    /// writer.fill(&x, 1)?;
    /// reader.download(&x)?;
    ///
    /// let backlog = device.backlog();
    /// println!("{backlog}");
    /// let download = backlog.operations().iter().find(|it| it.stream() == reader.id()).unwrap();
    /// assert_eq!(download.state(), OperationState::WaitsForStream);
    /// assert_eq!(download.awaited_stream(), Some((device.kind(), 0, writer.id())));
    /// # writer.cancel();
    /// # Ok(()) }
    /// ```
    pub fn backlog(&self) -> Backlog {
        self.dispatcher.backlog()
    }

    pub(crate) fn check_open(&self, action: &str) -> Result<()> {
        self.group
            .check()
            .map_err(|error| self.core.failed(action, error))?;
        self.core.check()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.core, &other.core)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
