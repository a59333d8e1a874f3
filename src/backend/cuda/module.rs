//! Loaded modules and their kernels.

use std::cell::LazyCell;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_c::mangling;
use cudarc::driver::sys::CUfunction_attribute::{
    self, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CU_FUNC_ATTRIBUTE_NUM_REGS, CU_FUNC_ATTRIBUTE_PTX_VERSION, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
};
use cudarc::driver::sys::{CUfunc_cache, CUfunction, CUmodule, CUstream};

use super::attributes::{LaunchConfig, attributes};
use super::context::{Context, Shared};
use super::driver::{Failure, Reflection, code, cu, guarded};
use crate::backend::{Function, Program, find_kernel, no_such_kernel, own};
use crate::threads::DropOnWorker;
use crate::types::args::{ArgPack, Pointers};
use crate::types::description::DeviceDescription;
use crate::types::dims::{LaunchShape, Scheduling};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::hints::CacheConfig;
use crate::types::signature::KernelInfo;

/// The shared memory that a block may have without its kernel opting in to more.
const PLAIN_SHARED_BYTES: u32 = 48 << 10;

/// The first compute capability that has clusters and programmatic dependent launch.
const HOPPER: (u32, u32) = (9, 0);

/// A module in the driver. Dropping it unloads it, which may block.
pub(super) struct Loaded {
    pub(super) context: &'static Context,
    pub(super) raw: Shared<CUmodule>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.context.bind_to_free() {
            // SAFETY: each launch keeps its module until it retires.
            let _ = unsafe { cu!(cuModuleUnload(self.raw.0)) };
        }
    }
}

/// What is known about a module from its form, without the driver.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) kernels: Vec<KernelInfo>,
    /// Each variable's C++ name and symbol.
    pub(super) globals: Vec<(String, String)>,
    /// Whether the image is binary, so that only the driver knows its kernels and variables.
    pub(super) is_binary: bool,
    /// For a cubin, the symbol and block size of each kernel that accepts only one block size.
    pub(super) required_blocks: Vec<(String, [u32; 3])>,
    /// Whether a kernel may call `printf`.
    pub(super) prints: bool,
    /// The text of a module that was given as PTX.
    pub(super) ptx: Option<Arc<str>>,
}

pub(super) struct CudaModule {
    loaded: DropOnWorker<Loaded>,
    contents: Contents,
    /// The PTX as the PTX engine reads it, once a kernel has needed that.
    parsed: OnceLock<Option<DropOnWorker<ptx::Module>>>,
    /// The device's limit on a block's shared memory.
    max_shared_bytes: u32,
    multiprocessors: u32,
    compute_capability: (u32, u32),
}

impl CudaModule {
    /// Asks the driver for the kernels of a binary image, if the driver can list them.
    pub(super) fn new(
        loaded: Loaded,
        mut contents: Contents,
        device: &DeviceDescription,
    ) -> Result<Self> {
        if contents.is_binary
            && let Some(reflection) = &loaded.context.driver.reflection
        {
            contents.kernels = list_kernels(&loaded, reflection)?;
        }
        Ok(Self {
            loaded: DropOnWorker::new(loaded),
            contents,
            parsed: OnceLock::new(),
            max_shared_bytes: device.limits.shared_bytes,
            multiprocessors: device.compute_units as u32,
            compute_capability: device.compute_capability.unwrap_or_default(),
        })
    }

    /// Returns the untyped parameters that a kernel's PTX proves it only to read through. The PTX
    /// in a fatbin proves nothing, since the GPU may run a cubin that was compiled otherwise.
    fn read_only(&self, info: &KernelInfo) -> Vec<usize> {
        let parse = || {
            ptx::Module::open(self.contents.ptx.as_ref()?)
                .ok()
                .map(DropOnWorker::new)
        };
        let decode = || {
            self.parsed
                .get_or_init(parse)
                .as_ref()?
                .kernel(&info.symbol)
                .ok()
        };
        let kernel = LazyCell::new(decode);
        info.untyped_where(|index| kernel.as_ref().is_some_and(|k| k.only_reads(index)))
    }
}

fn list_kernels(module: &Loaded, reflection: &Reflection) -> Result<Vec<KernelInfo>, Failure> {
    let mut count = 0;
    // SAFETY: the module is loaded, the list has room for `count`, and names live with the module.
    unsafe {
        guarded("cuModuleGetFunctionCount", || {
            (reflection.count)(&mut count, module.raw.0)
        })?;
        let mut functions = vec![null_mut(); count as usize];
        if count > 0 {
            guarded("cuModuleEnumerateFunctions", || {
                (reflection.enumerate)(functions.as_mut_ptr(), count, module.raw.0)
            })?;
        }
        let describe = |function| {
            let mut name = std::ptr::null();
            guarded("cuFuncGetName", || (reflection.name)(&mut name, function))?;
            Ok(mangling::describe(
                &CStr::from_ptr(name).to_string_lossy(),
                None,
            ))
        };
        functions.into_iter().map(describe).collect()
    }
}

/// The driver has no count of parameters: it refuses the index after the last.
fn param_sizes(function: CUfunction, reflection: &Reflection) -> Result<Vec<usize>, Failure> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is loaded, and the pointers are to live values.
        match guarded("cuFuncGetParamInfo", || unsafe {
            (reflection.param)(function, sizes.len(), &mut offset, &mut size)
        }) {
            Ok(()) => sizes.push(size),
            Err(failure) if failure.code() == code::INVALID_VALUE => return Ok(sizes),
            Err(failure) => return Err(failure),
        }
    }
}

impl Program for CudaModule {
    fn has_variables(&self) -> bool {
        self.contents.is_binary || !self.contents.globals.is_empty()
    }

    fn variable(&self, name: &str) -> Result<Option<(u64, usize)>> {
        let mut listed = self.contents.globals.iter();
        let listed = listed.find(|(cpp, symbol)| symbol == name || mangling::same_name(cpp, name));
        let symbol = listed
            .map(|(_, symbol)| symbol.as_str())
            .or(self.contents.is_binary.then_some(name));
        let Some(symbol) = symbol.and_then(|symbol| CString::new(symbol).ok()) else {
            return Ok(None);
        };
        let (mut address, mut size) = (0, 0);
        self.loaded.context.bind()?;
        // SAFETY: the module is loaded, the name ends in a NUL, and the pointers are to live values.
        match unsafe {
            cu!(cuModuleGetGlobal_v2(
                &mut address,
                &mut size,
                self.loaded.raw.0,
                symbol.as_ptr()
            ))
        } {
            Ok(()) => Ok(Some((address, size))),
            Err(failure) if failure.code() == code::NOT_FOUND => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>> {
        let (context, kernels) = (self.loaded.context, &self.contents.kernels);
        let missing = || no_such_kernel(kernels.iter());
        // A driver that cannot list a binary image still finds a kernel by its symbol.
        let mut info = match find_kernel(kernels, name)? {
            Some(index) => kernels[index].clone(),
            None => mangling::describe(name, None),
        };
        let symbol = CString::new(info.symbol.as_str()).map_err(|_| missing())?;
        let mut raw = null_mut();
        context.bind()?;
        // SAFETY: the module is loaded, and the name ends in a NUL.
        match unsafe {
            cu!(cuModuleGetFunction(
                &mut raw,
                self.loaded.raw.0,
                symbol.as_ptr()
            ))
        } {
            Err(failure) if failure.code() == code::NOT_FOUND => return Err(missing()),
            found => found?,
        }
        if let (None, Some(reflection)) = (&info.params, &context.driver.reflection) {
            let sizes = param_sizes(raw, reflection)?;
            info.params = mangling::describe(&info.symbol, Some(&sizes)).params;
        }
        let mut blocks = self.contents.required_blocks.iter();
        if let Some((_, block)) = blocks.find(|(symbol, _)| *symbol == info.symbol) {
            info.required_block = Some(*block);
        }
        let attribute = |which: CUfunction_attribute| {
            let mut value = 0;
            // SAFETY: the function is loaded, and the pointer is to a live value.
            unsafe { cu!(cuFuncGetAttribute(&mut value, which, raw)) }.map(|()| Some(value as u32))
        };
        info.static_shared_bytes = attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        info.max_threads = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(Arc::new(CudaFunction {
            read_only: self.read_only(&info),
            module: self,
            raw: Shared(raw),
            info,
            registers: attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            may_overlap: attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION)? >= Some(HOPPER.0 * 10),
            has_opted_in: AtomicBool::new(false),
        }))
    }
}

pub(super) struct CudaFunction {
    module: Arc<CudaModule>,
    pub(super) raw: Shared<CUfunction>,
    info: KernelInfo,
    read_only: Vec<usize>,
    registers: Option<u32>,
    /// Whether it was compiled for an architecture that has `griddepcontrol`. An older kernel cannot
    /// wait for the one ahead, even on a GPU that would overlap them.
    may_overlap: bool,
    has_opted_in: AtomicBool,
}

impl Function for CudaFunction {
    fn info(&self) -> &KernelInfo {
        &self.info
    }

    fn read_only(&self) -> &[usize] {
        &self.read_only
    }

    /// The size of a cooperative grid is left to the driver, since asking for its limit may block.
    fn check_residency(&self, shape: LaunchShape) -> Result<()> {
        let (major, minor) = self.module.compute_capability;
        if shape.scheduling.cluster().is_some() && (major, minor) < HOPPER {
            let message =
                format!("clusters need compute capability 9.0, but the GPU has {major}.{minor}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    fn max_resident_blocks(&self, shape: LaunchShape) -> Result<u32> {
        let mut on_each = 0;
        self.module.loaded.context.bind()?;
        self.allow_shared(shape.shared_bytes)?;
        // SAFETY: the function is loaded, and the pointer is to a live value.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut on_each,
                self.raw.0,
                shape.block_threads() as i32,
                shape.shared_bytes as usize
            ))?
        };
        Ok(on_each as u32 * self.module.multiprocessors)
    }

    fn registers(&self) -> Option<u32> {
        self.registers
    }

    fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        let config = match config {
            CacheConfig::NoPreference => CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE,
            CacheConfig::PreferShared => CUfunc_cache::CU_FUNC_CACHE_PREFER_SHARED,
            CacheConfig::PreferL1 => CUfunc_cache::CU_FUNC_CACHE_PREFER_L1,
            CacheConfig::PreferEqual => CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL,
        };
        self.module.loaded.context.bind()?;
        // SAFETY: the function is loaded.
        unsafe { cu!(cuFuncSetCacheConfig(self.raw.0, config)) }.map_err(Into::into)
    }

    fn best_block_size(&self, shared_bytes: u32) -> Result<Option<u32>> {
        let (mut grid, mut block) = (0, 0);
        self.module.loaded.context.bind()?;
        self.allow_shared(shared_bytes)?;
        // SAFETY: the function is loaded, and the pointers are to live values.
        unsafe {
            cu!(cuOccupancyMaxPotentialBlockSize(
                &mut grid,
                &mut block,
                self.raw.0,
                None,
                shared_bytes as usize,
                0
            ))?
        };
        Ok((block > 0).then_some(block as u32))
    }
}

impl CudaFunction {
    /// Whether the kernel may call `printf`.
    pub(super) fn prints(&self) -> bool {
        self.module.contents.prints
    }

    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit), with the stream's context current.
    pub(super) unsafe fn launch(
        &self,
        stream: CUstream,
        shape: LaunchShape,
        args: &ArgPack,
    ) -> Result<(), Failure> {
        self.allow_shared(shape.shared_bytes)?;
        let ([gx, gy, gz], [bx, by, bz]) = (shape.grid, shape.block);
        let mut room = Pointers::new();
        let pointers = args.pointers(&mut room);
        let params = if pointers.is_empty() {
            null_mut()
        } else {
            pointers.as_mut_ptr().cast()
        };
        if shape.scheduling != Scheduling::default() {
            let attributes = attributes(shape.scheduling, self.may_overlap);
            let config = LaunchConfig {
                grid: shape.grid,
                block: shape.block,
                shared_bytes: shape.shared_bytes,
                stream,
                attributes: attributes.as_ptr(),
                count: attributes.len() as u32,
            };
            let launch = self.module.loaded.context.driver.launch_with_attributes;
            // SAFETY: as below.
            return guarded("cuLaunchKernelEx", || unsafe {
                launch(&config, self.raw.0, params, null_mut())
            });
        }
        // SAFETY: the caller's promise. The driver only reads the parameters, and before it returns.
        unsafe {
            cu!(cuLaunchKernel(
                self.raw.0,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shape.shared_bytes,
                stream,
                params,
                null_mut()
            ))
        }
    }

    /// Opts in to all the shared memory there is, once a launch needs more than the default. Asking
    /// for all of it means that no other thread can lower the setting under a launch.
    pub(super) fn allow_shared(&self, dynamic_bytes: u32) -> Result<(), Failure> {
        let static_bytes = self.info.static_shared_bytes.unwrap_or(0);
        if static_bytes + dynamic_bytes > PLAIN_SHARED_BYTES
            && !self.has_opted_in.load(Ordering::Acquire)
        {
            let max_bytes = (self.module.max_shared_bytes - static_bytes) as i32;
            // SAFETY: the function is loaded.
            unsafe {
                cu!(cuFuncSetAttribute(
                    self.raw.0,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    max_bytes
                ))?
            };
            self.has_opted_in.store(true, Ordering::Release);
        }
        Ok(())
    }
}

/// Returns the driver's handle of `function`, which is a kernel of a CUDA device.
pub(crate) fn raw_function(function: &dyn Function) -> CUfunction {
    own::<CudaFunction>(function).raw.0
}
