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
use crate::types::config::StreamConfig;
use crate::types::counters::Counters;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, Result};
use crate::types::hints::BankConfig;
use crate::types::kind::PlatformKind;

/// A device, on which to load modules, allocate buffers and make streams.
///
/// It prints as its name, such as `cuda:0`. Two handles are equal if they are of one device.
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
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for an unknown name or an ordinal out of
    /// range, and [`Unavailable`](crate::ErrorKind::Unavailable) if the platform is absent.
    pub async fn open(name: &str) -> Result<Self> {
        Registry::global().open(name).await
    }

    /// Its platform.
    pub fn kind(&self) -> PlatformKind {
        self.description().kind
    }

    /// Its index on its platform.
    #[doc(alias = "device_ordinal")]
    pub fn ordinal(&self) -> usize {
        self.description().ordinal
    }

    /// What it is, and its limits.
    #[doc(alias = "GetDeviceDescription")]
    pub fn description(&self) -> &DeviceDescription {
        self.core.backend.description()
    }

    /// The bytes of its memory that are free now. Freed buffers that this library keeps for reuse
    /// ([`MemoryStats::cached`](crate::MemoryStats::cached)) do not count as free.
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
            let at_most = total.saturating_sub(ours.in_use() + ours.cached());
            Ok(device
                .backend
                .free_memory()?
                .map_or(at_most, |free| free.min(at_most)))
        };
        self.core.call("asking for the free memory", ask).await
    }

    /// Whether it has faulted, so that all its work fails.
    pub fn is_lost(&self) -> bool {
        self.core.is_lost()
    }

    /// Its first fault, if it has had one.
    pub fn fault(&self) -> Option<Error> {
        self.core.check().err()
    }

    /// Waits until the device faults, and gives the fault. On a healthy device it never resolves.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn lost(&self) -> Error {
        self.core.lost().await
    }

    /// A new stream. It is plain data: an idle stream holds no thread and no driver object.
    #[doc(alias = "CreateStream")]
    pub fn stream(&self) -> Stream {
        self.stream_with(StreamConfig::new())
    }

    /// A new stream with a priority or a label.
    pub fn stream_with(&self, config: StreamConfig) -> Stream {
        let stream = self.stream_in(QueueClass::Shared, config);
        stream.expect("only a dedicated stream can be refused")
    }

    pub(crate) fn stream_in(&self, class: QueueClass, config: StreamConfig) -> Result<Stream> {
        StreamCore::new(&self.dispatcher, &self.group, Some((config, class))).map(Stream::new)
    }

    /// A new stream that keeps one native stream for life, as NCCL needs, and as suits a library
    /// handle that is bound to a stream. It works on every platform.
    ///
    /// It is apart from the [lanes](crate::DeviceConfig::lanes) that other streams share, so it
    /// neither waits for one nor keeps one from them. Work on another stream that depends on its
    /// work goes to the device only once that has finished. A GPU may still put its native stream in
    /// one hardware queue with others: CUDA has 8, unless `CUDA_DEVICE_MAX_CONNECTIONS` says more.
    ///
    /// ```
    /// use stream_executor::{Device, StreamConfig};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("auto").await?;
    /// let collectives = device.dedicated_stream(StreamConfig::new().label("collectives"))?;
    /// collectives.fill(&device.alloc::<f32>(4).await?, 1.0)?.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`QueueFull`](crate::ErrorKind::QueueFull) if the device has 32. One counts until it has been
    /// dropped and its work has ended.
    pub fn dedicated_stream(&self, config: StreamConfig) -> Result<Stream> {
        self.stream_in(QueueClass::Dedicated, config)
            .map_err(|error| self.core.failed("making a dedicated stream", error))
    }

    /// Compiles and loads the best form of `spec` that this device can run.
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

    /// The width of its shared-memory banks that was last asked for.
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

    /// How much work the device has queued, running and behind it, for a metrics exporter.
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
