//! The factories behind device names.

use std::cmp::Reverse;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::Platform;
use super::device_name::DeviceName;
use super::gpu_id::GpuId;
use crate::api::device::Device;
use crate::threads::lock;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::kind::PlatformKind;

/// Gives the name that `auto` stands for.
const OVERRIDE: &str = "STREAM_EXECUTOR_DEVICE";

/// Joins the errors of two attempts.
const AND_THEN: &str = "and then";

/// The types that `auto` tries, in order.
const AUTO_TYPES: [&str; 2] = ["GPU", "CPU"];

/// Each platform's type and priority. Only CUDA is a "GPU": that name promises that CUDA C runs.
const BUILT_IN: [(PlatformKind, &str, i32); 5] = [
    (PlatformKind::Cuda, "GPU", 200),
    (PlatformKind::Host, "CPU", 100),
    (PlatformKind::OpenCl, "ACCELERATOR", 50),
    (PlatformKind::OpenClAltera, "ACCELERATOR", 40),
    (PlatformKind::Mock, "TEST", 0),
];

/// A named way to open devices of one type.
#[derive(Clone)]
pub struct DeviceFactory {
    name: String,
    device_type: String,
    priority: i32,
    source: DeviceSource,
}

#[derive(Clone)]
enum DeviceSource {
    Platform(PlatformKind),
    Custom(Arc<dyn Fn() -> BoxFuture<'static, Result<Vec<Device>>> + Send + Sync>),
}

impl DeviceFactory {
    /// A factory whose devices, of a type such as `"GPU"` or `"CPU"`, are those that `open` gives.
    ///
    /// `open` is called each time that one is asked for. It should give an
    /// [`Unavailable`](ErrorKind::Unavailable) error, or no devices, to let a factory of lower
    /// priority serve instead. It must not ask for its own name or type.
    pub fn new<F>(
        name: impl Into<String>,
        device_type: impl Into<String>,
        priority: i32,
        open: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<Device>>> + Send + 'static,
    {
        let source = DeviceSource::Custom(Arc::new(move || open().boxed()));
        Self {
            name: name.into(),
            device_type: device_type.into().to_ascii_uppercase(),
            priority,
            source,
        }
    }

    /// The name that opens its devices, such as `cuda`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its devices, in upper case.
    pub fn device_type(&self) -> &str {
        &self.device_type
    }

    /// Returns the priority. A device type is served by the factory with the highest priority that
    /// has devices.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// All its devices that open, of which there is at least one.
    async fn devices(&self) -> Result<Vec<Device>> {
        let devices = match &self.source {
            DeviceSource::Custom(open) => open().await?,
            DeviceSource::Platform(kind) => {
                let platform = Platform::open(*kind).await?;
                let all = (0..platform.device_count()).map(|ordinal| platform.device(ordinal));
                let (mut devices, mut failure) = (Vec::new(), None);
                for opened in join_all(all).await {
                    match opened {
                        Ok(device) => devices.push(device),
                        Err(error) => failure = Some(error.after(failure, AND_THEN)),
                    }
                }
                if let Some(reason) = failure {
                    if devices.is_empty() {
                        return Err(reason);
                    }
                    tracing::warn!(%reason, "a device is left out of the list");
                }
                devices
            }
        };
        match devices.is_empty() {
            true => Err(Error::new(
                ErrorKind::Unavailable,
                format!("{} has no devices", self.name),
            )),
            false => Ok(devices),
        }
    }

    async fn device(&self, ordinal: Option<usize>) -> Result<Device> {
        // A platform need not open its other GPUs, each of which takes time and memory.
        if let DeviceSource::Platform(kind) = self.source {
            let platform = Platform::open(kind).await?;
            return match ordinal {
                Some(ordinal) => platform.device(ordinal).await,
                None => first_that_opens(&platform).await,
            };
        }
        let ordinal = ordinal.unwrap_or(0);
        let devices = self.devices().await?;
        devices.get(ordinal).cloned().ok_or_else(|| {
            let (name, last) = (&self.name, devices.len() - 1);
            Error::invalid(format!(
                "{name} has no device {ordinal}; the ordinals are 0 to {last}"
            ))
        })
    }
}

/// Passes over a GPU that is full, has faulted, or is in exclusive mode and taken.
async fn first_that_opens(platform: &Platform) -> Result<Device> {
    let mut failure = None;
    for ordinal in 0..platform.device_count() {
        match platform.device(ordinal).await {
            Ok(device) => {
                if let Some(reason) = failure {
                    tracing::warn!(%reason, "{device} is the first that opens");
                }
                return Ok(device);
            }
            Err(error) => failure = Some(error.after(failure, AND_THEN)),
        }
    }
    Err(failure.expect("a platform has a device"))
}

impl fmt::Debug for DeviceFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "DeviceFactory({}, {}, priority {})",
            self.name, self.device_type, self.priority
        )
    }
}

/// A factory with its devices, or with why it has none.
#[derive(Clone, Debug)]
pub struct Listing {
    factory: DeviceFactory,
    devices: Result<Vec<Device>>,
}

impl Listing {
    /// The factory that was asked.
    pub fn factory(&self) -> &DeviceFactory {
        &self.factory
    }

    /// Returns the factory's devices, without those that do not open.
    ///
    /// # Errors
    /// Why none could be opened, such as a missing driver.
    pub fn devices(&self) -> Result<&[Device], &Error> {
        self.devices.as_deref()
    }
}

/// Device factories by name, type and priority. It starts with one for each platform:
///
/// | Name | Type | Priority |
/// |---|---|---|
/// | `cuda` | GPU | 200 |
/// | `host` | CPU | 100 |
/// | `opencl` | ACCELERATOR | 50 |
/// | `opencl+altera` | ACCELERATOR | 40 |
/// | `mock` | TEST | 0 |
///
/// `auto` is the best GPU, or else the best CPU. An application adds factories to decide, in one
/// place, what its libraries get:
///
/// ```
/// use stream_executor::{Device, DeviceConfig, DeviceFactory, Platform, Registry};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// Registry::global().register(DeviceFactory::new("small", "CPU", 150, || async {
///     let config = DeviceConfig::new(0).memory_limit(1 << 20);
///     Ok(vec![Platform::host(1)?.device(config).await?])
/// }))?;
/// assert_eq!(Device::open("/cpu:0").await?.memory_stats().limit(), 1 << 20);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Registry {
    /// Highest priority first; among equals, the first registered.
    factories: Mutex<Vec<DeviceFactory>>,
}

impl Default for Registry {
    fn default() -> Self {
        let factories = BUILT_IN.map(|(kind, device_type, priority)| DeviceFactory {
            name: kind.to_string().to_ascii_lowercase(),
            device_type: device_type.to_owned(),
            priority,
            source: DeviceSource::Platform(kind),
        });
        Self {
            factories: Mutex::new(factories.into()),
        }
    }
}

impl Registry {
    /// The registry that [`Device::open`] uses. `Registry::default()` makes a separate one.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Registry> = LazyLock::new(Registry::default);
        &GLOBAL
    }

    /// Adds a factory.
    ///
    /// # Errors
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) if its name or type is not a word of letters,
    /// digits, `_`, `-` and `+`, or would make a name mean two things.
    #[doc(alias = "Register", alias = "RegisterPlatform")]
    pub fn register(&self, factory: DeviceFactory) -> Result<()> {
        let (name, device_type) = (&factory.name, &factory.device_type);
        let refuse = |why| {
            Err(Error::invalid(format!(
                "registering {name:?} of type {device_type:?}: {why}"
            )))
        };
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-+".contains(c))
        };
        if !is_word(name) || !is_word(device_type) {
            return refuse("each must be a word of letters, digits, `_`, `-` and `+`");
        }
        let mut factories = lock(&self.factories);
        let names = || factories.iter().map(DeviceFactory::name).chain(["auto"]);
        let types = factories
            .iter()
            .map(DeviceFactory::device_type)
            .chain([device_type.as_str()]);
        if names()
            .chain(types)
            .any(|taken| taken.eq_ignore_ascii_case(name))
        {
            return refuse("the name is taken");
        }
        if names().any(|taken| taken.eq_ignore_ascii_case(device_type)) {
            return refuse("the type is taken as a name");
        }
        factories.push(factory);
        factories.sort_by_key(|factory| Reverse(factory.priority));
        Ok(())
    }

    /// Opens the devices of every factory, and lists them by priority.
    #[doc(alias = "AddDevices", alias = "ListAllPhysicalDevices")]
    pub async fn list(&self) -> Vec<Listing> {
        let listings = self.snapshot().into_iter().map(|factory| async move {
            Listing {
                devices: factory.devices().await,
                factory,
            }
        });
        join_all(listings).await
    }

    /// Opens a device by a factory's name or by a type, as [`Device::open`] does.
    ///
    /// # Errors
    /// As for [`Device::open`].
    #[doc(alias = "PlatformWithName", alias = "NewDevice")]
    pub async fn open(&self, name: &str) -> Result<Device> {
        let is_auto = name.trim().eq_ignore_ascii_case("auto");
        match std::env::var_os(OVERRIDE).filter(|chosen| is_auto && !chosen.is_empty()) {
            None => self.open_named(name).await,
            Some(chosen) => {
                let chosen = chosen.to_string_lossy();
                tracing::info!("\"auto\" is {chosen:?}, as {OVERRIDE} says");
                self.open_named(&chosen)
                    .await
                    .map_err(|error| error.during(format!("{OVERRIDE} is {chosen:?}")))
            }
        }
    }

    async fn open_named(&self, name: &str) -> Result<Device> {
        let refuse = |error: Error| error.during(format!("opening {name:?}"));
        let factories = self.snapshot();
        let called = |word: &str| -> Vec<&DeviceFactory> {
            let fits = |f: &&DeviceFactory| {
                f.name.eq_ignore_ascii_case(word) || f.device_type.eq_ignore_ascii_case(word)
            };
            factories.iter().filter(fits).collect()
        };
        // A factory may have a name such as `gpu-a`.
        if let Some(id) = GpuId::parse(name).filter(|_| called(name.trim()).is_empty()) {
            return id.open().await.map_err(refuse);
        }
        let DeviceName { family, ordinal } = DeviceName::parse(name).map_err(refuse)?;
        let candidates = match (family.as_str(), ordinal) {
            ("auto", None) => AUTO_TYPES.map(called).concat(),
            (family, _) => called(family),
        };

        let mut absent: Option<Error> = None;
        let mut is_worrying = false;
        for factory in candidates {
            match &absent {
                Some(reason) if is_worrying => {
                    tracing::warn!(%reason, "{name:?} falls back to {}", factory.name);
                }
                Some(reason) => tracing::info!(%reason, "{name:?} falls back to {}", factory.name),
                None => {}
            }
            // A GPU that is full or has faulted is no more use to "auto" than an absent one.
            let is_optional =
                family == "auto" && matches!(factory.source, DeviceSource::Platform(_));
            match factory.device(ordinal).await {
                Err(reason) if reason.kind() == ErrorKind::Unavailable || is_optional => {
                    let is_cuda =
                        matches!(factory.source, DeviceSource::Platform(PlatformKind::Cuda));
                    is_worrying = is_cuda && !reason.is_not_installed();
                    absent = Some(reason.after(absent, AND_THEN));
                }
                opened => return opened,
            }
        }
        Err(absent.unwrap_or_else(|| {
            let mut types: Vec<_> = factories.iter().map(|f| f.device_type.to_ascii_lowercase()).collect();
            types.sort_unstable();
            types.dedup();
            let names: Vec<_> = factories.iter().map(DeviceFactory::name).collect();
            let (names, types) = (names.join(", "), types.join(", "));
            refuse(Error::invalid(format!(
                "there is no such device; give auto, a name ({names}) or a type ({types}), the last two with `:N` if need be, or a GPU's UUID or PCI address"
            )))
        }))
    }

    fn snapshot(&self) -> Vec<DeviceFactory> {
        lock(&self.factories).clone()
    }
}
