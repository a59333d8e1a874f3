//! A function that a stream can launch.

use std::fmt;
use std::sync::Arc;

use crate::backend::Function;
use crate::runtime::{DeviceCore, Storage};
use crate::threads::Hint;
use crate::types::dims::{Extent, LaunchDims, LaunchLimits};
use crate::types::error::{Error, Result};
use crate::types::hints::CacheConfig;
use crate::types::signature::{Param, ParamKind};
use crate::types::title::Name;

/// A kernel of a loaded [`Module`](crate::Module), for the streams of that module's device.
///
/// ```
/// use stream_executor::ModuleSpec;
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
/// let twice = device.load(ModuleSpec::cuda(source)).await?.kernel("twice").await?;
/// assert_eq!((twice.name(), twice.arity()), ("twice", Some(1)));
/// assert_eq!(twice.max_threads_per_block(), 1024);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "KernelBase", alias = "TypedKernel", alias = "KernelMetadata")]
pub struct Kernel {
    pub(crate) function: Arc<dyn Function>,
    pub(crate) name: Name,
    pub(crate) device: Arc<DeviceCore>,
    /// The device's limits, less what the kernel itself takes or rules out.
    pub(crate) limits: LaunchLimits,
    /// The memory of its module's variables, if that may have any.
    pub(crate) variables: Option<Arc<Storage>>,
    /// The positions of the parameters that count as `const T*`, whatever the signature says.
    pub(crate) read_only: Arc<[usize]>,
    cache_config: Arc<Hint<CacheConfig>>,
}

impl Kernel {
    pub(crate) fn new(
        function: Arc<dyn Function>,
        device: Arc<DeviceCore>,
        variables: Option<Arc<Storage>>,
    ) -> Self {
        let (info, mut limits) = (function.info(), device.backend.description().limits);
        limits.threads_per_block = limits
            .threads_per_block
            .min(info.max_threads.unwrap_or(u32::MAX));
        limits.shared_bytes = limits
            .shared_bytes
            .saturating_sub(info.static_shared_bytes.unwrap_or(0));
        limits.required_block = info.required_block;
        Self {
            read_only: function.read_only().into(),
            name: Name::of(&info.name),
            function,
            device,
            limits,
            variables,
            cache_config: Arc::default(),
        }
    }

    #[inline]
    pub(crate) fn check_on(&self, device: &Arc<DeviceCore>) -> Result<()> {
        if Arc::ptr_eq(&self.device, device) {
            return Ok(());
        }
        let other = self.device.name_beside(device);
        Err(Error::invalid(format!("the kernel was loaded on {other}")))
    }

    /// Returns the kernel's demangled name, such as `blas::sgemm<32>`. The name has namespaces and
    /// template arguments, and no `__device_stub_` prefix.
    #[doc(alias = "demangled_name")]
    pub fn name(&self) -> &str {
        &self.function.info().name
    }

    /// Returns the kernel's name in the compiled image, which is mangled unless the kernel is
    /// `extern "C"`.
    pub fn symbol(&self) -> &str {
        &self.function.info().symbol
    }

    /// Returns the number of parameters, if the kernel's signature is known.
    #[doc(alias = "Arity")]
    pub fn arity(&self) -> Option<usize> {
        self.function.info().params.as_ref().map(Vec::len)
    }

    /// Returns the type of each parameter, such as `const float*`, if the kernel's signature is
    /// known.
    pub fn param_types(&self) -> Option<Vec<&str>> {
        let params = self.function.info().params.as_ref()?;
        Some(params.iter().map(|param| param.spelling.as_str()).collect())
    }

    /// Returns a handle whose launches count the buffers at these `positions`, from 0, as only
    /// read. It is like giving each of them with [`as_read`](crate::Buffer::as_read) every time, and
    /// a launch makes the same promise: that the kernel does not write them.
    ///
    /// Launches that share such a buffer may overlap, and one that is cancelled does not poison it.
    /// This is for kernels that have no signature, unless [their PTX
    /// proves](crate::manual::ptx#what-a-kernel-reads-and-writes) what they only read.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let source = "__global__ void copy(int* from, int* to) { *to = *from; }";
    /// let module = device.load(stream_executor::ModuleSpec::cuda(source)).await?;
    /// let copy = module.kernel("copy").await?.with_read_only(&[0])?;
    /// let (weights, out) = (device.alloc_from([7]).await?, device.alloc::<i32>(1).await?);
    ///
    /// let stream = device.stream();
    /// stream.then_do_async_callback(std::future::pending::<()>)?;
    /// // SAFETY: the one thread reads the element of `weights`, and writes that of `out`.
    /// unsafe { stream.launch(&copy, (1, 1), (&weights, &out))? };
    /// stream.cancel();
    /// assert_eq!(device.stream().download(&weights)?.await?, [7]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the kernel is known to have no
    /// pointer at one of the positions, or is a Rust kernel that takes a `&mut` slice there.
    pub fn with_read_only(&self, positions: &[usize]) -> Result<Self> {
        if let Some(problem) = positions.iter().find_map(|&at| self.why_not_read_only(at)) {
            let action = format!("stating what `{}` only reads", self.name());
            return Err(self.device.failed(action, Error::invalid(problem)));
        }
        Ok(Self {
            read_only: [&self.read_only, positions].concat().into(),
            ..self.clone()
        })
    }

    fn why_not_read_only(&self, position: usize) -> Option<String> {
        let params = self.function.info().params.as_ref()?;
        let Some(param) = params.get(position) else {
            let count = params.len();
            return Some(format!(
                "positions count from 0, and {position} is past the kernel's {count} parameters"
            ));
        };
        let closure = self.function.as_rust().map(|closure| &closure.info);
        let own = closure.and_then(|info| info.params.as_ref()?.get(position));
        let is_mutable = |own: &&Param| {
            matches!(
                own.kind,
                ParamKind::Pointer {
                    constant: false,
                    ..
                }
            )
        };
        let may_be_pointer = match param.kind {
            ParamKind::Pointer { .. } | ParamKind::Unknown => true,
            ParamKind::Untyped { size } => size == ParamKind::POINTER_BYTES,
            ParamKind::Scalar(_) | ParamKind::Aggregate { .. } | ParamKind::Opaque => false,
        };
        let culprit = own
            .filter(is_mutable)
            .or((!may_be_pointer).then_some(param))?;
        Some(format!(
            "at position {position}, counted from 0, the kernel takes {}",
            culprit.spelling
        ))
    }

    /// The registers that each thread uses. Only CUDA knows.
    pub fn registers_per_thread(&self) -> Option<u32> {
        self.function.registers()
    }

    /// The bytes of static `__shared__` memory that each block uses, if the platform knows.
    #[doc(alias = "shared_memory_bytes")]
    pub fn static_shared_bytes(&self) -> Option<usize> {
        self.function
            .info()
            .static_shared_bytes
            .map(|bytes| bytes as usize)
    }

    /// The most threads that a block of this kernel may have on its device.
    pub fn max_threads_per_block(&self) -> u32 {
        self.limits.threads_per_block
    }

    /// The preference that was last set.
    #[doc(alias = "GetPreferredCacheConfig")]
    pub fn cache_config(&self) -> CacheConfig {
        self.cache_config.get()
    }

    /// Sets a preference for the launches that the device has not been given yet.
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device has faulted.
    #[doc(alias = "SetPreferredCacheConfig")]
    pub async fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        let (hint, function) = (self.cache_config.clone(), self.function.clone());
        let action = format!("setting the cache config of `{}`", self.name());
        self.device
            .call(action, move |_| {
                hint.set(config, || function.set_cache_config(config))
            })
            .await
    }

    /// Returns the block size that keeps the most threads resident, when each block has
    /// `shared_bytes` of dynamic shared memory. A platform with no notion of occupancy gives the
    /// block size of [`LaunchDims::for_len`].
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no block can have that much.
    #[doc(
        alias = "CalculateOccupancy",
        alias = "cuOccupancyMaxPotentialBlockSize"
    )]
    pub async fn best_block_size(&self, shared_bytes: usize) -> Result<u32> {
        let (function, limits) = (self.function.clone(), self.limits);
        let ask = move |_: &DeviceCore| {
            let plain = LaunchDims::for_len(1)
                .shared_bytes(shared_bytes)
                .check(&limits)?;
            let best = match limits.required_block {
                Some(_) => None,
                None => function.best_block_size(shared_bytes as u32)?,
            };
            Ok(best.or(plain.map(|shape| shape.block[0])).unwrap_or(1))
        };
        self.device
            .call(format!("occupancy of `{}`", self.name()), ask)
            .await
    }

    /// Returns how many blocks of this size can run at the same time, each with `shared_bytes` of
    /// dynamic shared memory. That is the largest grid of a [cooperative](LaunchDims::cooperative)
    /// launch with no clusters.
    ///
    /// [The manual](crate::manual::kernels#cooperative-launches-clusters-and-overlap) has an example.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the kernel cannot have such a block,
    /// and [`Unsupported`](crate::ErrorKind::Unsupported) where there are no cooperative launches.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub async fn max_resident_blocks(
        &self,
        block: impl Extent,
        shared_bytes: usize,
    ) -> Result<u32> {
        let dims = LaunchDims::new(1, block).shared_bytes(shared_bytes);
        let (function, limits) = (self.function.clone(), self.limits);
        let ask = move |_: &DeviceCore| {
            let shape = dims.check(&limits)?.expect("the grid has a block");
            function.max_resident_blocks(shape)
        };
        self.device
            .call(format!("occupancy of `{}`", self.name()), ask)
            .await
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name(), self.device)
    }
}
