//! One GPU, or the CPU.

use std::fmt;
use std::sync::Arc;

use super::buffer::{Buffer, Element, byte_len};
use super::device_name::DeviceName;
use super::host_data::Lent;
use super::module::Module;
use super::module_spec::ModuleSpec;
use super::platform::Platform;
use super::stream::Stream;
use crate::queue::{self, DeviceCore, Scope, Storage, StreamCore};
use crate::threads;
use crate::types::config::Priority;
use crate::types::description::DeviceDescription;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::kind::PlatformKind;
use crate::types::stats::MemoryStats;

/// A device, on which to load modules, allocate buffers and make streams.
///
/// It prints as its name, such as `cuda:0`. Two handles are equal if they are of one device.
#[derive(Clone)]
#[doc(alias = "StreamExecutor")]
pub struct Device {
    pub(super) core: Arc<DeviceCore>,
    pub(super) scope: Arc<Scope>,
}

impl Device {
    pub(super) fn new(core: Arc<DeviceCore>, scope: Arc<Scope>) -> Self {
        Self { core, scope }
    }

    /// Opens a device by name, in any letter case. Opening one device twice shares it.
    ///
    /// | Name | Device |
    /// |---|---|
    /// | `auto` | The first CUDA device, or else Host. A `tracing` event says why. |
    /// | `cuda`, `cuda:1`, `host` | A device of that platform; the first, by default. |
    /// | `gpu`, `gpu:1`, `/gpu:1`, `/device:GPU:1`, `cpu` | A device of that type. |
    ///
    /// # Errors
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) for an unknown name or an ordinal out of
    /// range, and [`Unavailable`](ErrorKind::Unavailable) if the platform is absent.
    pub async fn open(name: &str) -> Result<Self> {
        let invalid = |error: Error| error.during(format!("opening {name:?}"));
        let DeviceName { family, ordinal } = DeviceName::parse(name).map_err(invalid)?;
        let open = async |kind| {
            Platform::open(kind)
                .await?
                .device(ordinal.unwrap_or(0))
                .await
        };
        match family.as_str() {
            "auto" if ordinal.is_none() => match open(PlatformKind::Cuda).await {
                Err(reason) if reason.kind() == ErrorKind::Unavailable => {
                    tracing::info!(%reason, "\"auto\" is the Host device");
                    open(PlatformKind::Host).await
                }
                opened => opened,
            },
            "gpu" => open(PlatformKind::Cuda).await,
            "cpu" => open(PlatformKind::Host).await,
            platform => open(platform.parse().map_err(invalid)?).await,
        }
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

    /// Whether it has faulted, so that all its work fails.
    pub fn is_lost(&self) -> bool {
        self.core.check().is_err()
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
        Stream::new(StreamCore::new(
            self.core.clone(),
            self.scope.clone(),
            Priority::Normal,
        ))
    }

    /// Compiles and loads the best form of `spec` that this device can run.
    ///
    /// # Errors
    /// [`Compile`](ErrorKind::Compile) with the compiler's log,
    /// [`Unavailable`](ErrorKind::Unavailable) saying what to install if there is no compiler, and
    /// [`Unsupported`](ErrorKind::Unsupported) if the device runs none of the forms.
    ///
    /// # Cancel safety
    /// Dropping the future discards the module; the compiler still runs to its end.
    #[doc(alias = "LoadModule")]
    pub async fn load(&self, spec: ModuleSpec) -> Result<Module> {
        self.check_open("load")?;
        let program = self
            .core
            .call("load", move |device| device.backend.load(spec.forms()))
            .await?;
        Ok(Module::new(program, self.core.clone()))
    }

    /// A buffer of `len` elements that read as zeros.
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory), which leaves the device usable, and
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) if the size overflows. Short of memory, it
    /// first waits for buffers that have been dropped with work still queued, except in a callback.
    ///
    /// # Cancel safety
    /// Dropping the future frees the memory.
    #[doc(alias = "AllocateArray", alias = "AllocateZeroed")]
    pub async fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_unwritten::<T>(len).await?;
        self.internal_stream()
            .fill(&buffer.cast::<u8>()?, 0)?
            .await?;
        Ok(buffer)
    }

    /// A buffer that holds a copy of `data`.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub async fn alloc_from<T: Element>(
        &self,
        data: impl AsRef<[T]> + Send + 'static,
    ) -> Result<Buffer<T>> {
        let data = Lent::source(data);
        let buffer = self.alloc_unwritten(data.len::<T>()).await?;
        // Freeing a large `Vec` takes time too, so a worker does it.
        self.internal_stream()
            .upload_lent(&buffer, data, drop)?
            .await?;
        Ok(buffer)
    }

    /// The state of its memory pool.
    #[doc(alias = "GetAllocatorStats")]
    pub fn memory_stats(&self) -> MemoryStats {
        self.core.pool.stats()
    }

    /// Gives cached memory back to the system. On CUDA this waits for the GPU's running work.
    ///
    /// # Errors
    /// [`DeviceLost`](ErrorKind::DeviceLost) if the device has faulted.
    pub async fn trim(&self) -> Result<()> {
        let pool = self.core.pool.clone();
        threads::call(move || {
            pool.trim(0);
            Ok(())
        })
        .await?;
        self.core.check()
    }

    /// A buffer with stale contents, which must not reach the user until they are overwritten.
    async fn alloc_unwritten<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.check_open("allocation")?;
        let failed = |error| self.core.failed("allocation", error);
        let lease = match byte_len::<T>(len).map_err(failed)? {
            0 => None,
            // The work that a callback would wait for may be behind that callback.
            bytes => Some(
                self.core
                    .pool
                    .allocate(bytes, !queue::in_callback())
                    .await
                    .map_err(failed)?,
            ),
        };
        Ok(Buffer::new(Storage::new(self.core.clone(), lease), len))
    }

    /// Nobody else has this stream, so nobody can cancel what is queued on it.
    fn internal_stream(&self) -> Stream {
        Stream::new(StreamCore::internal(self.core.clone(), self.scope.clone()))
    }

    fn check_open(&self, action: &str) -> Result<()> {
        self.scope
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
