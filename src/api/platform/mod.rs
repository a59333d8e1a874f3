//! A family of devices.

pub(crate) mod device_name;
pub(crate) mod gpu_id;
mod link;
mod opening;
mod peers;
pub(crate) mod registry;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::{Arc, Mutex};

use self::opening::{Intent, open_fresh, open_mock, open_shared};
use crate::api::device::Device;
use crate::api::mock::Mock;
use crate::backend::{cuda, host, opencl};
use crate::runtime::{self, DeviceCore, Dispatcher, Journal, ShutdownGroup, Simulation};
use crate::threads::{self, lock};
use crate::types::config::DeviceConfig;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::finding::Finding;
use crate::types::kind::PlatformKind;

/// The most devices of a Host or Mock platform. It is far more than the GPUs of any machine.
pub(crate) const MAX_VIRTUAL_DEVICES: usize = 256;

/// The devices of one kind, and a way to shut down all work that was started through them.
///
/// ```
/// use stream_executor::{Platform, PlatformKind};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let platform = match Platform::open(PlatformKind::Cuda).await {
///     Ok(cuda) => cuda,
///     Err(_) => Platform::host(2)?,
/// };
/// for ordinal in 0..platform.device_count() {
///     let device = platform.device(ordinal).await?;
///     println!("{}", device.description());
///     assert_eq!((device.kind(), device.ordinal()), (platform.kind(), ordinal));
/// }
/// platform.shutdown().await
/// # }
/// ```
#[derive(Clone)]
pub struct Platform(Arc<PlatformState>);

struct PlatformState {
    kind: PlatformKind,
    /// Whether its devices are the process's real ones, which all who open them share.
    is_shared: bool,
    devices: Box<[Mutex<Option<Arc<Dispatcher>>>]>,
    has_reopened: AtomicBool,
    group: Arc<ShutdownGroup>,
    /// A Mock's log.
    mock: Option<(Arc<Simulation>, Arc<Journal>)>,
}

impl Platform {
    /// Loads the driver of a platform. Its devices are shared with all other code in this process
    /// that opens them. [`Host`](PlatformKind::Host) has one device. [`Mock`](PlatformKind::Mock)
    /// has one too, which is fresh each time.
    ///
    /// ```
    /// use stream_executor::{Device, Platform, PlatformKind};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = Platform::open(PlatformKind::Host).await?;
    /// assert_eq!(platform.device_count(), 1);
    /// assert_eq!(platform.device(0).await?, Device::open("host").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the machine has no such driver or no such device.
    pub async fn open(kind: PlatformKind) -> Result<Self> {
        threads::start()?;
        let count = match kind {
            PlatformKind::Cuda => threads::call(cuda::device_count).await,
            PlatformKind::OpenCl | PlatformKind::OpenClAltera => {
                threads::call(move || opencl::device_count(kind)).await
            }
            PlatformKind::Host => Ok(1),
            PlatformKind::Mock => return Self::mock(1),
        };
        let count = count.map_err(|error| error.during(format!("opening {kind}")))?;
        Ok(Self::new(kind, count, true))
    }

    /// Reports on each piece of software that a platform needs: where it was found, or what to
    /// install if it is missing or mismatched. This opens no device.
    ///
    /// For CUDA that is the driver, and NVRTC and its headers for each kind of GPU. For Host and Mock
    /// it is the C++ compiler.
    ///
    /// ```
    /// use stream_executor::{Platform, PlatformKind};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// for finding in Platform::diagnose(PlatformKind::Cuda).await? {
    ///     println!("{finding}");
    /// }
    /// let host = Platform::diagnose(PlatformKind::Host).await?;
    /// assert_eq!((host[0].component(), host[0].problem()), ("C++ compiler", None));
    /// assert!(host[0].found().is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if no thread can be started.
    pub async fn diagnose(kind: PlatformKind) -> Result<Vec<Finding>> {
        let diagnose = move || match kind {
            PlatformKind::Cuda => cuda::diagnose(),
            PlatformKind::Host | PlatformKind::Mock => vec![host::diagnose()],
            PlatformKind::OpenCl | PlatformKind::OpenClAltera => {
                let found = opencl::device_count(kind).map(|count| format!("devices: {count}"));
                vec![Finding::of(&format!("{kind} driver"), found)]
            }
        };
        threads::call(move || Ok(diagnose())).await
    }

    /// Makes a fresh platform of `devices` CPU devices, isolated from every other platform.
    ///
    /// ```
    /// use stream_executor::Platform;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let (ours, theirs) = (Platform::host(4)?, Platform::host(1)?);
    /// assert_eq!(ours.device_count(), 4);
    /// assert_ne!(ours.device(0).await?, theirs.device(0).await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `devices` is from 1 to 256.
    pub fn host(devices: usize) -> Result<Self> {
        if !(1..=MAX_VIRTUAL_DEVICES).contains(&devices) {
            return Err(Error::invalid(format!(
                "opening Host: {devices} devices were asked for, but it has from 1 to {MAX_VIRTUAL_DEVICES}"
            )));
        }
        threads::start()?;
        Ok(Self::new(PlatformKind::Host, devices, false))
    }

    fn new(kind: PlatformKind, count: usize, is_shared: bool) -> Self {
        let devices = (0..count).map(|_| Mutex::default()).collect();
        Self(Arc::new(PlatformState {
            kind,
            is_shared,
            devices,
            has_reopened: AtomicBool::new(false),
            group: Arc::default(),
            mock: None,
        }))
    }

    /// A fresh [`Mock`] of `devices` devices with the default hardware, isolated from every other.
    /// [`Mock::of`] gives its controls.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `devices` is from 1 to 256.
    pub fn mock(devices: usize) -> Result<Self> {
        Ok(Mock::builder().devices(devices).build()?.platform())
    }

    pub(crate) fn of_mock(count: usize, simulation: Arc<Simulation>) -> Result<Self> {
        let mock = (simulation, Arc::default());
        let open = |ordinal| Ok(Mutex::new(Some(open_mock(&mock, ordinal)?)));
        Ok(Self(Arc::new(PlatformState {
            kind: PlatformKind::Mock,
            is_shared: false,
            devices: (0..count).map(open).collect::<Result<_>>()?,
            has_reopened: AtomicBool::new(false),
            group: Arc::default(),
            mock: Some(mock),
        })))
    }

    pub(crate) fn mock_parts(&self) -> Option<(Arc<Simulation>, Arc<Journal>)> {
        self.0.mock.clone()
    }

    /// The devices that are open, which on a Mock is all of them.
    pub(crate) fn opened(&self) -> impl Iterator<Item = Arc<DeviceCore>> {
        self.dispatchers()
            .map(|dispatcher| dispatcher.device.clone())
    }

    fn dispatchers(&self) -> impl Iterator<Item = Arc<Dispatcher>> {
        self.0.devices.iter().filter_map(|slot| lock(slot).clone())
    }

    pub(crate) fn has_lost_a_device(&self) -> bool {
        self.0.has_reopened.load(SeqCst) || self.opened().any(|core| core.is_lost())
    }

    /// Which platform this is.
    pub fn kind(&self) -> PlatformKind {
        self.0.kind
    }

    /// Returns the number of devices, which is at least one.
    #[doc(alias = "VisibleDeviceCount")]
    pub fn device_count(&self) -> usize {
        self.0.devices.len()
    }

    /// Opens a device, by its ordinal or with a [`DeviceConfig`].
    ///
    /// ```
    /// use stream_executor::{DeviceConfig, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = Platform::host(2)?;
    /// let first = platform.device(0).await?;
    /// let second = platform.device(DeviceConfig::new(1).memory_limit(1 << 20)).await?;
    /// assert_eq!((first.ordinal(), second.memory_stats().limit()), (0, 1 << 20));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for an ordinal or a setting out of range,
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device has faulted, and
    /// [`Shutdown`](crate::ErrorKind::Shutdown) after [`shutdown`](Self::shutdown).
    #[doc(alias = "ExecutorForDevice", alias = "GetExecutor")]
    pub async fn device(&self, config: impl Into<DeviceConfig>) -> Result<Device> {
        self.configured(config.into(), Intent::Open).await
    }

    /// Opens a new device in place of one that is lost, by its ordinal or with a [`DeviceConfig`]. From
    /// then on [`device`](Self::device) gives the new one. If the device is not lost, this gives that,
    /// so any number of tasks may call it for one loss.
    ///
    /// The new device has the settings of the old, and nothing else: no buffers, modules, peer access or
    /// failure domain. The old one is [abandoned](Device::abandon), and its handles stay lost.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = stream_executor::Platform::host(2)?;
    /// let old = platform.device(1).await?;
    /// old.abandon("it has stopped answering");
    ///
    /// let new = platform.reopen(1).await?;
    /// assert_eq!(new.stream().download(&new.alloc_from([7u32]).await?)?.await?, [7]);
    /// assert!(old.is_lost() && platform.device(1).await? == new);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) on CUDA, where a lost GPU needs a new process. On OpenCL,
    /// the driver's error if it will not make a new context. Otherwise as for [`device`](Self::device).
    pub async fn reopen(&self, config: impl Into<DeviceConfig>) -> Result<Device> {
        self.configured(config.into(), Intent::Reopen).await
    }

    async fn configured(&self, config: DeviceConfig, intent: Intent) -> Result<Device> {
        let (kind, ordinal) = (self.kind(), config.ordinal);
        let opened = async {
            config.check(kind)?;
            if config.watchdog.is_some() {
                let refused = |error| format!("cannot start the watchdog's thread: {error}");
                threads::timer::start()
                    .map_err(|error| Error::new(ErrorKind::Unavailable, refused(error)))?;
            }
            self.dispatcher(ordinal, intent).await
        };
        let dispatcher = opened
            .await
            .map_err(|error| error.during(format!("{intent} {kind} device {ordinal}")))?;
        dispatcher.configure(&config);
        Ok(Device::new(dispatcher, self.0.group.clone()))
    }

    pub(crate) async fn core(&self, ordinal: usize) -> Result<Arc<DeviceCore>> {
        Ok(self.dispatcher(ordinal, Intent::Open).await?.device.clone())
    }

    async fn dispatcher(&self, ordinal: usize, intent: Intent) -> Result<Arc<Dispatcher>> {
        threads::fork::check()?;
        self.check_open()?;
        let Some(slot) = self.0.devices.get(ordinal) else {
            let last = self.device_count() - 1;
            return Err(Error::invalid(format!(
                "there is no such device; the ordinals are 0 to {last}"
            )));
        };
        let current = lock(slot).clone();
        let dispatcher = match current {
            Some(open) if intent == Intent::Open || !open.device.is_lost() => open,
            old => {
                let new = self.successor(ordinal, intent, old.as_deref()).await?;
                let mut slot = lock(slot);
                // Another task may have been quicker.
                if slot.as_ref().map(Arc::as_ptr) == old.as_ref().map(Arc::as_ptr) {
                    *slot = None;
                }
                slot.get_or_insert(new).clone()
            }
        };
        // This pairs with the fence in `shut_down`.
        fence(SeqCst);
        dispatcher.device.check()?;
        Ok(dispatcher)
    }

    /// Opens the device that is to take the place of `lost`, or to be the first with its ordinal.
    async fn successor(
        &self,
        ordinal: usize,
        intent: Intent,
        lost: Option<&Dispatcher>,
    ) -> Result<Arc<Dispatcher>> {
        let (kind, lost) = (self.kind(), lost.map(|lost| &lost.device));
        let settings = lost.map(|lost| lock(&lost.settings).clone());
        if let Some(lost) = lost {
            opening::check_replaceable(kind, lost.check())?;
            // A shutdown can no longer find it, so nothing must be left to wait for.
            lost.abandon("it has been reopened".to_owned());
            self.0.has_reopened.store(true, SeqCst);
        }
        let open = if self.0.is_shared {
            open_shared
        } else {
            open_fresh
        };
        match &self.0.mock {
            Some(mock) => open_mock(mock, ordinal).inspect(|new| opening::inherit(new, settings)),
            None => threads::call(move || open(kind, ordinal, (intent, settings))).await,
        }
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.0.group.check()
    }

    /// Refuses new work on every handle that came from this platform, then waits until each
    /// operation from those handles has resolved. Handles that came from another `Platform` go on
    /// working, even if they are of the same devices.
    ///
    /// New work is refused from this call on, polled or not. An operation's failure is reported by
    /// its own future, not here.
    ///
    /// ```
    /// use stream_executor::{ErrorKind, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = Platform::host(1)?;
    /// let stream = platform.device(0).await?.stream();
    /// let queued = stream.then_do_host_callback(|| 42)?;
    /// platform.shutdown().await?;
    ///
    /// assert_eq!(queued.await?, 42);
    /// let refused = stream.then_do_host_callback(|| 43);
    /// assert_eq!(refused.unwrap_err().kind(), ErrorKind::Shutdown);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the future is awaited in a
    /// callback that the shutdown would wait for.
    pub fn shutdown(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.shut_down(false)
    }

    /// Like [`shutdown`](Self::shutdown), but first [cancels](crate::Stream::cancel) every stream,
    /// so that it waits only for work that has started.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = stream_executor::Platform::host(1)?;
    /// let stream = platform.device(0).await?.stream();
    /// let endless = stream.then_do_async_callback(std::future::pending::<()>)?;
    /// platform.force_shutdown().await?;
    /// assert!(endless.await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn force_shutdown(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.shut_down(true)
    }

    fn shut_down(&self, force: bool) -> impl Future<Output = Result<()>> + Send + use<> {
        self.0.group.close();
        // Either this sees a device that is being opened, or that device's streams see the shutdown.
        fence(SeqCst);
        runtime::shut_down(&self.0.group, &Vec::from_iter(self.dispatchers()), force)
    }
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Platform")
            .field("kind", &self.kind())
            .field("devices", &self.device_count())
            .finish()
    }
}
