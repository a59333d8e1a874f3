//! What a device is.

use std::fmt;

use super::dims::LaunchLimits;
use super::kind::PlatformKind;

/// The fixed facts about a device. It prints as one line that describes the physical device.
#[derive(Clone, Debug)]
pub struct DeviceDescription {
    pub(crate) kind: PlatformKind,
    pub(crate) ordinal: usize,
    pub(crate) name: String,
    pub(crate) vendor: String,
    pub(crate) driver_version: Option<(u32, u32)>,
    pub(crate) compute_capability: Option<(u32, u32)>,
    pub(crate) compute_units: usize,
    pub(crate) memory_bytes: usize,
    pub(crate) limits: LaunchLimits,
    pub(crate) uuid: Option<String>,
    pub(crate) pci_bus_id: Option<String>,
    pub(crate) numa_node: Option<u32>,
}

impl DeviceDescription {
    /// The model, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the vendor.
    #[doc(alias = "device_vendor")]
    pub fn vendor(&self) -> &str {
        &self.vendor
    }

    /// The major and minor version of the API that the driver offers, such as CUDA `(13, 0)`.
    pub fn driver_version(&self) -> Option<(u32, u32)> {
        self.driver_version
    }

    /// The major and minor version of a CUDA device's architecture.
    #[doc(alias = "cuda_compute_capability")]
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        self.compute_capability
    }

    /// Multiprocessors, or CPU cores.
    #[doc(alias = "core_count")]
    pub fn compute_units(&self) -> usize {
        self.compute_units
    }

    /// The size of the device's memory, free or not.
    #[doc(alias = "device_memory_size")]
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// The most threads in a block.
    #[doc(alias = "threads_per_block_limit")]
    pub fn max_threads_per_block(&self) -> u32 {
        self.limits.threads_per_block
    }

    /// The largest block along each axis.
    #[doc(alias = "thread_dim_limit")]
    pub fn max_block(&self) -> [u32; 3] {
        self.limits.block
    }

    /// The largest grid along each axis.
    #[doc(alias = "block_dim_limit")]
    pub fn max_grid(&self) -> [u32; 3] {
        self.limits.grid
    }

    /// The most shared memory for a block, static and dynamic together.
    #[doc(alias = "shared_memory_per_block")]
    pub fn max_shared_bytes(&self) -> usize {
        self.limits.shared_bytes as usize
    }

    /// A CUDA device's UUID as `nvidia-smi -L` prints it: `GPU-` or, for a MIG instance, `MIG-`, and
    /// then 32 hexadecimal digits in five groups. Unlike an ordinal, it is the same in every process.
    ///
    /// ```
    /// use stream_executor::Device;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("auto").await?;
    /// if let Some(uuid) = device.description().uuid() {
    ///     assert_eq!(Device::open(uuid).await?, device);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn uuid(&self) -> Option<&str> {
        self.uuid.as_deref()
    }

    /// The device's PCI address, such as `0000:3b:00.0`.
    pub fn pci_bus_id(&self) -> Option<&str> {
        self.pci_bus_id.as_deref()
    }

    /// The NUMA node that its bus is attached to, where the system tells.
    #[doc(alias = "BusAdjacency")]
    pub fn numa_node(&self) -> Option<u32> {
        self.numa_node
    }

    /// The name that messages use and that opens the device: `cuda:0`.
    pub(crate) fn label(&self) -> String {
        self.kind.device_name(self.ordinal)
    }
}

impl fmt::Display for DeviceDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device: {}, name: {}", self.ordinal, self.name)?;
        if let Some(id) = &self.pci_bus_id {
            write!(f, ", pci bus id: {id}")?;
        }
        if let Some((major, minor)) = self.compute_capability {
            write!(f, ", compute capability: {major}.{minor}")?;
        }
        Ok(())
    }
}

/// The identifiers of a GPU that can be read without opening it.
#[derive(Clone, Debug)]
pub(crate) struct GpuIdentity {
    pub(crate) uuid: String,
    /// The UUID of the card, which differs from `uuid` for a MIG instance.
    pub(crate) card_uuid: String,
    pub(crate) pci_bus_id: Option<String>,
}
