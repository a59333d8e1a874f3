//! Loaded code.

pub(crate) mod arg;
pub(crate) mod bind;
pub(crate) mod kernel;
pub(crate) mod rust_kernel;
pub(crate) mod spec;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use self::kernel::Kernel;
use crate::api::memory::buffer::{Buffer, Element};
use crate::backend::Program;
use crate::runtime::{DeviceCore, Storage};
use crate::threads::lock;
use crate::types::error::{Error, Result};
use crate::types::region::Region;

/// A module on one device. It stays loaded while one of its kernels or symbols exists or is queued.
///
/// ```
/// use stream_executor::{LaunchShape, ModuleSpec};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let spec = ModuleSpec::rust("clear", |_: LaunchShape, x: &mut [i32]| x.fill(0))
///     .with(ModuleSpec::rust("sort", |_: LaunchShape, x: &mut [i32]| x.sort()));
/// let module = device.load(spec).await?;
/// let (clear, sort) = (module.kernel("clear").await?, module.kernel("sort").await?);
/// assert_eq!((clear.name(), sort.name()), ("clear", "sort"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "ModuleHandle")]
pub struct Module {
    pub(crate) program: Arc<dyn Program>,
    pub(crate) device: Arc<DeviceCore>,
    /// The memory of its variables, if it may have any.
    variables: Option<Arc<Storage>>,
    /// The kernels found so far, by each name that found them.
    kernels: Arc<Mutex<HashMap<String, Kernel>>>,
}

impl Module {
    pub(crate) fn new(program: Arc<dyn Program>, device: Arc<DeviceCore>) -> Self {
        let variables = program
            .has_variables()
            .then(|| Storage::of_variables(device.clone(), program.clone()));
        Self {
            program,
            device,
            variables,
            kernels: Arc::default(),
        }
    }

    /// Finds a kernel by its C++ name, with or without its namespaces, or by its symbol. Asking
    /// again is as cheap as a map lookup.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # use stream_executor::ModuleSpec;
    /// # let device = stream_executor::Device::open("host").await?;
    /// let source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }";
    /// let module = device.load(ModuleSpec::cuda(source)).await?;
    /// assert_eq!(module.kernel("twice").await?.symbol(), "_Z5twicePi");
    ///
    /// let misspelt = module.kernel("thrice").await.unwrap_err();
    /// assert!(misspelt.to_string().contains("twice"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), which lists the kernels, if the name
    /// fits none or several.
    #[doc(alias = "GetKernel", alias = "LoadKernel")]
    pub async fn kernel(&self, name: &str) -> Result<Kernel> {
        self.device.check()?;
        if let Some(kernel) = lock(&self.kernels).get(name) {
            return Ok(kernel.clone());
        }
        let (program, wanted) = (self.program.clone(), name.to_owned());
        let action = format!("lookup of `{name}`");
        let function = self
            .device
            .call(action, move |_| program.clone().function(&wanted))
            .await?;
        let found = Kernel::new(function, self.device.clone(), self.variables.clone());
        // All the names of one kernel give one handle, so that they share its settings.
        let mut kernels = lock(&self.kernels);
        let known = kernels
            .values()
            .find(|known| known.symbol() == found.symbol());
        let kernel = known.unwrap_or(&found).clone();
        kernels.insert(name.to_owned(), kernel.clone());
        Ok(kernel)
    }

    /// Finds a `__device__` or `__constant__` variable by its C++ name, and returns it as a buffer.
    ///
    /// Work on the buffer is ordered against every launch of this module's kernels, on any stream.
    /// Variables do not order those launches against each other, and a skipped launch poisons no
    /// variable. Do not write a variable that is declared `const`: kernels may not see the change.
    ///
    /// ```
    /// use stream_executor::{Device, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("host").await?;
    /// let module = device.load(ModuleSpec::cuda("__constant__ float weights[3];")).await?;
    /// let weights = module.symbol::<f32>("weights").await?;
    /// device.stream().upload(&weights, [0.25, 0.5, 0.25])?;
    /// assert_eq!(device.stream().download(&weights)?.await?, [0.25, 0.5, 0.25]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such variable, or its
    /// size or alignment does not suit `T`. Its type is not checked.
    #[doc(alias = "GetSymbol", alias = "GetUntypedSymbol")]
    pub async fn symbol<T: Element>(&self, name: &str) -> Result<Buffer<T>> {
        let (program, wanted) = (self.program.clone(), name.to_owned());
        let action = format!("lookup of `{name}`");
        let found = self
            .device
            .call(action.clone(), move |_| program.variable(&wanted))
            .await?;
        let Some(((address, len), storage)) = found.zip(self.variables.clone()) else {
            let error = Error::invalid(
                "the module has no `__device__` or `__constant__` variable of that name",
            );
            return Err(self.device.failed(action, error));
        };
        let bytes = Buffer::<u8>::new(
            storage,
            Region {
                block: 0,
                offset: address as usize,
                len,
            },
        );
        bytes.cast().map_err(|error| error.during(action))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module(on {})", self.device)
    }
}
