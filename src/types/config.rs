//! The settings of a device.

use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;
use std::time::Duration;

use super::cpu_engine::CpuEngine;
use super::error::{Error, ErrorKind, Result};
use super::kind::PlatformKind;

/// Which device of a platform to open, and with what settings.
///
/// Settings belong to the device: one that is given here takes effect for every handle of that
/// device, and one that is left out stays as it is. A plain ordinal converts to a config.
///
/// ```
/// use stream_executor::{DeviceConfig, Platform, QueueLimits};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let config = DeviceConfig::new(0)
///     .memory_limit(1 << 30)
///     .queue_limits(QueueLimits::default().stream_operations(64));
/// let device = Platform::host(1)?.device(config).await?;
/// assert_eq!(device.memory_stats().limit(), 1 << 30);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "StreamExecutorConfig")]
pub struct DeviceConfig {
    pub(crate) ordinal: usize,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) cache_limit: Option<usize>,
    pub(crate) cache_timeout: Option<Duration>,
    pub(crate) lanes: Option<usize>,
    pub(crate) queue_limits: Option<QueueLimits>,
    pub(crate) wait_policy: Option<WaitPolicy>,
    pub(crate) watchdog: Option<Duration>,
    pub(crate) callback_threads: Option<usize>,
    pub(crate) kernel_checks: Option<KernelChecks>,
    pub(crate) cpu_engine: Option<CpuEngine>,
    pub(crate) check_overwrites: Option<bool>,
}

impl DeviceConfig {
    /// Takes the settings that `newer` gives, and keeps the others.
    pub(crate) fn update(&mut self, newer: &Self) {
        *self = Self {
            ordinal: newer.ordinal,
            memory_limit: newer.memory_limit.or(self.memory_limit),
            cache_limit: newer.cache_limit.or(self.cache_limit),
            cache_timeout: newer.cache_timeout.or(self.cache_timeout),
            lanes: newer.lanes.or(self.lanes),
            queue_limits: newer.queue_limits.or(self.queue_limits),
            wait_policy: newer.wait_policy.or(self.wait_policy),
            watchdog: newer.watchdog.or(self.watchdog),
            callback_threads: newer.callback_threads.or(self.callback_threads),
            kernel_checks: newer.kernel_checks.or(self.kernel_checks),
            cpu_engine: newer.cpu_engine.or(self.cpu_engine),
            check_overwrites: newer.check_overwrites.or(self.check_overwrites),
        };
    }

    /// The device with this index on its platform.
    pub fn new(ordinal: usize) -> Self {
        Self {
            ordinal,
            ..Self::default()
        }
    }

    /// The most bytes that buffers may take. The default is all of the device's memory.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// The most [cached](crate::MemoryStats::cached) bytes that each of the device's three pools
    /// keeps. Beyond that, what was used longest ago goes back to the system.
    /// [The manual](crate::manual::memory) has the defaults.
    ///
    /// ```
    /// use stream_executor::{DeviceConfig, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Platform::host(1)?.device(DeviceConfig::new(0).cache_limit(4096)).await?;
    /// drop((device.alloc::<u8>(4096).await?, device.alloc::<u8>(1024).await?));
    /// assert_eq!(device.memory_stats().cached(), 1024);
    /// # Ok(()) }
    /// ```
    pub fn cache_limit(mut self, bytes: usize) -> Self {
        self.cache_limit = Some(bytes);
        self
    }

    /// How long cached memory may go unused. It goes back to the system after between one and two
    /// times this. The default is 5 s, and `Duration::MAX` keeps it. Mock ignores the setting, and
    /// keeps its cache.
    ///
    /// ```
    /// use std::time::Duration;
    /// use stream_executor::{DeviceConfig, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let config = DeviceConfig::new(0).cache_timeout(Duration::from_millis(10));
    /// let device = Platform::host(1)?.device(config).await?;
    /// drop(device.alloc::<u8>(4096).await?);
    /// while device.memory_stats().reserved() > 0 {
    ///     tokio::time::sleep(Duration::from_millis(10)).await;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn cache_timeout(mut self, timeout: Duration) -> Self {
        self.cache_timeout = Some(timeout);
        self
    }

    /// Sets the number of native queues that the device's streams share, from 1 to 128.
    ///
    /// A native queue is a CUDA stream, an OpenCL command queue, or the equivalent on Host. A
    /// stream borrows one while it has work on the device, so this is how many streams run at once.
    /// Any more take turns. [`High`](Priority::High) streams share as many again among themselves.
    ///
    /// The default is 8, the number of hardware queues that CUDA uses by default.
    pub fn lanes(mut self, lanes: usize) -> Self {
        self.lanes = Some(lanes);
        self
    }

    /// How much work may be queued.
    pub fn queue_limits(mut self, limits: QueueLimits) -> Self {
        self.queue_limits = Some(limits);
        self
    }

    /// How to trade CPU time for latency while waiting for the device.
    pub fn wait_policy(mut self, policy: WaitPolicy) -> Self {
        self.wait_policy = Some(policy);
        self
    }

    /// Has the device [abandoned](crate::Device::abandon) when one operation has run on it for
    /// longer than `limit`. The fault names the kernel and its stream. By default there is no limit, and
    /// `Duration::MAX` removes one.
    ///
    /// Time in the library's queue, in a callback or behind another stream's work does not count. A
    /// replay counts as one operation. A kernel does count as running while it waits for room on a
    /// GPU, so choose a limit well above all that the streams may run at once.
    ///
    /// To time each kernel apart, the device records an event behind each, which on a GPU adds a
    /// driver call or two to a launch.
    ///
    /// ```
    /// use std::time::Duration;
    /// use stream_executor::{DeviceConfig, LaunchShape, Mock, ModuleSpec};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> stream_executor::Result<()> {
    /// let mock = Mock::builder().build()?;
    /// let device = mock.device(DeviceConfig::new(0).watchdog(Duration::from_secs(30))).await?;
    /// let spec = ModuleSpec::rust("solve", |_: LaunchShape| {});
    /// let solve = device.load(spec).await?.kernel("solve").await?;
    ///
    /// let _never_ends = mock.hold_kernel("solve");
    /// // SAFETY: the kernel touches no memory.
    /// let fault = unsafe { device.stream().launch(&solve, (1, 1), ())? }.await.unwrap_err();
    /// assert_eq!(
    ///     fault.to_string(),
    ///     "mock:0 is lost: the launch of `solve` on stream 1 of mock:0 has run for longer than \
    ///      the watchdog's limit of 30s"
    /// );
    /// # Ok(()) }
    /// ```
    pub fn watchdog(mut self, limit: Duration) -> Self {
        self.watchdog = Some(limit);
        self
    }

    /// The most host callbacks of the device's streams that run at once, each on a thread. Others
    /// wait their turn, first come, first served. The default is 4,096.
    ///
    /// If that many callbacks all wait for one that has not begun, none of them ends. Async callbacks
    /// hold no thread, and do not count.
    ///
    /// ```
    /// use stream_executor::{DeviceConfig, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Platform::host(1)?.device(DeviceConfig::new(0).callback_threads(1)).await?;
    /// static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    /// let is_alone = || ONE_AT_A_TIME.try_lock().is_ok();
    /// let first = device.stream().then_do_host_callback(is_alone)?;
    /// let second = device.stream().then_do_host_callback(is_alone)?;
    /// assert!(first.await? && second.await?);
    /// # Ok(()) }
    /// ```
    pub fn callback_threads(mut self, threads: usize) -> Self {
        self.callback_threads = Some(threads);
        self
    }

    /// What to check as CUDA C runs on the CPU. It governs the modules that are loaded afterwards.
    ///
    /// Only Host and Mock can check. Opening any other device with checks fails with
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub fn kernel_checks(mut self, checks: KernelChecks) -> Self {
        self.kernel_checks = Some(checks);
        self
    }

    /// Makes it a fault if a launch leaves any byte unwritten in a buffer that it gets
    /// [`as_write`](crate::Buffer::as_write). It is off by default.
    ///
    /// Like [`kernel_checks`](Self::kernel_checks), it is only for Host and Mock, and governs the
    /// modules that are loaded afterwards. Those get at least [`KernelChecks::Memory`]. Rust
    /// kernels are not checked.
    ///
    /// ```
    /// use stream_executor::{DeviceConfig, ModuleSpec, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Platform::host(1)?.device(DeviceConfig::new(0).check_overwrites(true)).await?;
    /// let source = "__global__ void ones(int* x) { x[threadIdx.x] = 1; }";
    /// let ones = device.load(ModuleSpec::cuda(source)).await?.kernel("ones").await?;
    ///
    /// let x = device.alloc::<i32>(4).await?;
    /// // SAFETY: three threads stay within four elements.
    /// let launch = unsafe { device.stream().launch(&ones, (1, 3), (x.as_write(),))? };
    /// let fault = launch.await.unwrap_err().to_string();
    /// assert!(fault.contains("nothing was written at offset 12 of argument 1"));
    /// # Ok(()) }
    /// ```
    pub fn check_overwrites(mut self, is_checked: bool) -> Self {
        self.check_overwrites = Some(is_checked);
        self
    }

    /// Chooses how Host and Mock run the CUDA C that is loaded afterwards. Other platforms ignore
    /// the setting. [`CpuEngine`] has an example.
    pub fn cpu_engine(mut self, engine: CpuEngine) -> Self {
        self.cpu_engine = Some(engine);
        self
    }

    pub(crate) fn check(&self, kind: PlatformKind) -> Result<()> {
        let is_cpu = matches!(kind, PlatformKind::Host | PlatformKind::Mock);
        if is_cpu {
            CpuEngine::or_default(self.cpu_engine)?;
        } else if self.check_overwrites == Some(true) {
            let message = "check_overwrites is set, but only Host and Mock can check kernels";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if let Some(checks) = self.kernel_checks
            && checks != KernelChecks::Off
            && !is_cpu
        {
            let message =
                format!("kernel_checks is {checks:?}, but only Host and Mock can check kernels");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if let Some(lanes @ (0 | 129..)) = self.lanes {
            return Err(Error::invalid(format!(
                "lanes is {lanes}, but must be from 1 to 128"
            )));
        }
        if self.watchdog == Some(Duration::ZERO) {
            return Err(Error::invalid("watchdog is 0, but must be some time"));
        }
        if self.callback_threads == Some(0) {
            return Err(Error::invalid(
                "callback_threads is 0, but must be at least 1",
            ));
        }
        let Some(QueueLimits {
            stream,
            device,
            hard,
        }) = self.queue_limits
        else {
            return Ok(());
        };
        for (name, load) in [("stream", stream), ("device", device), ("hard", hard)] {
            for (unit, value) in [("operations", load.operations), ("bytes", load.bytes)] {
                if value == 0 {
                    let message = format!("the limit {name}_{unit} is 0, but must be at least 1");
                    return Err(Error::invalid(message));
                }
            }
        }
        Ok(())
    }
}

impl From<usize> for DeviceConfig {
    fn from(ordinal: usize) -> Self {
        Self::new(ordinal)
    }
}

/// What is checked as CUDA C runs on the CPU. A check that fails stops the access before it
/// happens, and loses the device. Rust kernels are not checked.
///
/// ```
/// use stream_executor::{DeviceConfig, KernelChecks, ModuleSpec, Platform};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let config = DeviceConfig::new(0).kernel_checks(KernelChecks::Memory);
/// let device = Platform::host(1)?.device(config).await?;
/// let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
/// let twice = device.load(ModuleSpec::cuda(source)).await?.kernel("twice").await?;
///
/// let x = device.alloc::<i32>(3).await?;
/// // SAFETY: the check stops the fourth thread before it touches memory.
/// let launch = unsafe { device.stream().launch(&twice, (1, 4), (&x,))? };
/// assert!(launch.await.unwrap_err().to_string().contains("out-of-bounds"));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelChecks {
    /// No access is checked. Host starts with this.
    #[default]
    Off,
    /// Each access must be aligned, and within the launch's buffers, its shared memory, the
    /// thread's own stack or the module's variables. A read-only argument must not be written.
    Memory,
    /// Also, two threads of a block must not touch one byte of shared memory, one with a plain
    /// write, unless a block or warp barrier lies between them.
    MemoryAndRaces,
}

/// How threads wait for a device's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitPolicy {
    /// Spin briefly while spins have been succeeding, then sleep. A worker spins for up to 80 µs. A
    /// future spins on the thread that polls it, for up to 3 µs a poll and 20 µs in all.
    ///
    /// If the same work has lately taken a steady time of up to 4 ms, both sleep through most of it,
    /// and spin again at its end.
    #[default]
    Adaptive,
    /// Poll the driver for as long as work is in flight. That costs a core, and saves the wake-up
    /// after a long kernel. Workers spin on at most half the cores, and on 8 at most; other workers
    /// sleep. A future also spins briefly on its own thread, as under `Adaptive`.
    Spin,
    /// Sleep at once.
    Sleep,
}

/// How urgent a stream's work is. It is a hint, and changes no result.
///
/// A `High` stream never waits for a native queue behind lower work, and on CUDA the GPU schedules
/// its blocks first. When all native queues are busy, a `Normal` stream gets one sooner than a `Low`
/// one. [The manual](crate::manual::ordering#priorities) has the details.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "StreamPriority")]
pub enum Priority {
    /// Background work.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Work that someone is waiting for.
    High,
}

/// The settings of a new stream.
///
/// ```
/// use stream_executor::{Device, Priority, StreamConfig};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let device = Device::open("host").await?;
/// let decode = device.stream_with(StreamConfig::new().priority(Priority::High).label("decode"));
/// assert_eq!(decode.label(), Some("decode"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StreamConfig {
    pub(crate) priority: Priority,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) inline: bool,
    pub(crate) waits_for_memory: bool,
}

impl StreamConfig {
    /// Normal priority, and no label.
    pub fn new() -> Self {
        Self::default()
    }

    /// How urgent the stream's work is.
    #[doc(alias = "SetPriority")]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Names the stream in the errors of its calls, in spans and in timelines.
    #[doc(alias = "SetName")]
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into().into());
        self
    }

    /// Lets the caller's thread make the driver calls, which saves the two hops to a worker and back.
    ///
    /// If nothing is queued on the stream and no worker is busy with it, these are submitted to the
    /// driver within the call: a launch of a compiled kernel, a fill with a pattern of 1, 2 or 4
    /// bytes, a direct copy, a timer, and a replay on CUDA. The first poll of a future
    /// then polls the device for up to 50 µs before it leaves the rest to a worker. The thread's
    /// CUDA context is left as it was.
    ///
    /// This gives up the promise that no call blocks: a driver call may block, and on Host the
    /// kernel itself runs within `launch`. Mock ignores the setting.
    pub fn inline(mut self, inline: bool) -> Self {
        self.inline = inline;
        self
    }

    /// Makes the stream's [allocations](crate::Stream::alloc) wait for other buffers to be freed
    /// when memory is short, instead of failing. A device serves such allocations first come, first
    /// served.
    ///
    /// An allocation still fails at once if it is over the whole limit, if no buffer is left to
    /// wait for, or if it is made in a callback. A wait ends with an error when the stream fails or
    /// is cancelled, the device is lost or the platform is shut down.
    ///
    /// Tasks that hold one buffer while they wait for another can wait for each other for ever.
    /// Allocate once and slice the buffer, or use a timeout.
    ///
    /// ```
    /// use stream_executor::{DeviceConfig, Platform, StreamConfig};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Platform::host(1)?.device(DeviceConfig::new(0).memory_limit(1024)).await?;
    /// let stream = device.stream_with(StreamConfig::new().wait_for_memory(true));
    /// let all = device.alloc::<u8>(1024).await?;
    /// let (next, ()) = tokio::join!(stream.alloc::<u8>(1024), async { drop(all) });
    /// assert_eq!(next?.len(), 1024);
    /// # Ok(()) }
    /// ```
    pub fn wait_for_memory(mut self, wait: bool) -> Self {
        self.waits_for_memory = wait;
        self
    }
}

/// An amount of queued work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) operations: usize,
    pub(crate) bytes: usize,
}

impl AddAssign for Load {
    fn add_assign(&mut self, more: Self) {
        self.operations += more.operations;
        self.bytes += more.bytes;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, less: Self) {
        self.operations -= less.operations;
        self.bytes -= less.bytes;
    }
}

impl Load {
    pub(crate) fn is_under(self, limit: Self) -> bool {
        self.operations < limit.operations && self.bytes < limit.bytes
    }
}

/// Bounds on unfinished work: its operations, and the host memory that its transfers hold.
///
/// At a soft limit, [`Stream::ready`](crate::Stream::ready) and [`reserve`](crate::Stream::reserve)
/// wait. At a hard limit, calls fail with [`QueueFull`](crate::ErrorKind::QueueFull).
///
/// ```
/// use stream_executor::{DeviceConfig, ErrorKind, Platform, QueueLimits};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let limits = QueueLimits::default().hard_operations(1);
/// let device = Platform::host(1)?.device(DeviceConfig::new(0).queue_limits(limits)).await?;
/// let stream = device.stream();
/// stream.then_do_async_callback(std::future::pending::<()>)?;
/// let refused = stream.then_do_host_callback(|| ());
/// assert_eq!(refused.unwrap_err().kind(), ErrorKind::QueueFull);
/// # stream.cancel();
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct QueueLimits {
    pub(crate) stream: Load,
    pub(crate) device: Load,
    pub(crate) hard: Load,
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self {
            stream: Load {
                operations: 1 << 10,
                bytes: 256 << 20,
            },
            device: Load {
                operations: 1 << 16,
                bytes: 1 << 30,
            },
            hard: Load {
                operations: 1 << 20,
                bytes: 16 << 30,
            },
        }
    }
}

impl QueueLimits {
    /// The soft limit on one stream's operations. The default is 1,024.
    pub fn stream_operations(mut self, operations: usize) -> Self {
        self.stream.operations = operations;
        self
    }

    /// The soft limit on one stream's bytes. The default is 256 MiB.
    pub fn stream_bytes(mut self, bytes: usize) -> Self {
        self.stream.bytes = bytes;
        self
    }

    /// The soft limit on the device's operations. The default is 65,536.
    pub fn device_operations(mut self, operations: usize) -> Self {
        self.device.operations = operations;
        self
    }

    /// The soft limit on the device's bytes. The default is 1 GiB.
    pub fn device_bytes(mut self, bytes: usize) -> Self {
        self.device.bytes = bytes;
        self
    }

    /// The hard limit on the device's operations. The default is 1,048,576.
    pub fn hard_operations(mut self, operations: usize) -> Self {
        self.hard.operations = operations;
        self
    }

    /// The hard limit on the device's bytes. The default is 16 GiB.
    ///
    /// A single larger transfer is accepted while no other is queued.
    pub fn hard_bytes(mut self, bytes: usize) -> Self {
        self.hard.bytes = bytes;
        self
    }
}
