//! The traits that a platform implements: a [`Heap`] allocates memory, a [`Program`] is a loaded
//! module, and a [`NativeQueue`] runs commands and reports their end through a [`Fence`].
//!
//! A backend does not check arguments or keep resources alive, because the layers above do both.
//! Unless its documentation says otherwise, a method may block, and is called only on a worker or
//! within [`Backend::borrow_thread`]. Dropping a backend's object never blocks.
//!
//! An error of kind `DeviceLost` loses the device, and any other error fails only the call. Where
//! "every error is fatal", an error of any kind loses the device.

pub(crate) mod clock_map;
pub(crate) mod common;
#[cfg_attr(not(feature = "cuda"), path = "cuda/absent.rs")]
pub(crate) mod cuda;
pub(crate) mod graph;
pub(crate) mod host;
pub(crate) mod mock;
#[cfg_attr(not(feature = "opencl"), path = "opencl/absent.rs")]
pub(crate) mod opencl;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::threads::{self, Interest, spin};
use crate::types::args::ArgPack;
use crate::types::config::{DeviceConfig, Priority, WaitPolicy};
use crate::types::description::DeviceDescription;
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::{Form, RustForm};
use crate::types::hints::{BankConfig, CacheConfig};
use crate::types::region::{Block, Region};
use crate::types::rows::Rows;
use crate::types::signature::KernelInfo;

/// One open device of a platform.
pub(crate) trait Backend: Any + Send + Sync {
    /// Returns the device's name and limits. Does not block.
    fn description(&self) -> &DeviceDescription;

    /// Returns the source of the device's memory. Does not block.
    fn heap(&self) -> Arc<dyn Heap>;

    /// Returns the source of host memory that the device can copy to and from directly, if the
    /// platform has such memory. Does not block.
    fn pinned_heap(&self) -> Option<Arc<dyn Heap>> {
        None
    }

    /// Whether a region's address is an ordinary host pointer. Does not block.
    fn is_host_memory(&self) -> bool;

    /// Whether a command has finished when [`NativeQueue::submit`] returns. Does not block.
    fn is_synchronous(&self) -> bool {
        false
    }

    /// Whether [`NativeQueue::wait`] takes the fences of this platform's other devices too. Does not
    /// block.
    fn waits_for_peers(&self) -> bool {
        false
    }

    /// Whether a transfer of pageable memory is first copied to or from pinned memory, which every
    /// device of the platform can use. Does not block.
    fn stages_transfers(&self) -> bool {
        false
    }

    /// Fails if the next allocation must be refused, even if the memory pool could serve it from
    /// its cache. Mock injects failures here. Does not block.
    fn check_allocation(&self) -> Result<()> {
        Ok(())
    }

    /// Whether transfers give the caller's host memory to the driver, without staging. If so, the
    /// driver may still touch that memory after `submit` has lost the device. Does not block.
    fn lends_host_data(&self) -> bool {
        false
    }

    /// Whether a region's address is the one that kernels see. Does not block.
    fn has_addresses(&self) -> bool {
        true
    }

    /// Fails if `region`, which is not empty, can be seen not to be this device's memory.
    fn check_foreign(&self, _region: Region) -> Result<()> {
        Ok(())
    }

    /// Pins host memory that is not from a heap, if the platform gains by that, and returns whether it
    /// has. Every device of the platform may then read it, and write it if it `is_written`.
    ///
    /// # Safety
    /// `region` is not empty. It stays mapped, and allows those accesses, until it has been unpinned.
    unsafe fn pin(&self, _region: Region, _is_written: bool) -> Result<bool> {
        Ok(false)
    }

    /// Undoes [`pin`](Self::pin), and returns whether it could.
    ///
    /// # Safety
    /// `region` was pinned, and no command uses it any more.
    unsafe fn unpin(&self, _region: Region) -> bool {
        true
    }

    /// Has a worker run `task`, which frees an application's memory and may block. Does not block.
    fn free_later(&self, task: Box<dyn FnOnce() + Send>) {
        threads::spawn(|| drop(threads::foreign(task)));
    }

    /// Applies the settings in `config` that belong to this platform. Does not block.
    fn configure(&self, _config: &DeviceConfig) {}

    /// Gives back the memory that the backend keeps for later commands, outside its heaps.
    fn trim(&self) {}

    /// Says that the device has been abandoned, so that kernels which can be stopped should stop.
    /// Does not block.
    fn stop(&self) {}

    /// Runs `work`, which may use the device, on an application's thread, and then restores that
    /// thread's driver state. If the state cannot be saved, `work` is not run.
    fn borrow_thread(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// Returns how many bytes of device memory no process is using, if the system reports that.
    fn free_memory(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Loads the best of `forms` that the device can run. The load may stop early once nobody
    /// waits for it, which `interest` reports.
    fn load(&self, forms: &[Form], interest: &Interest) -> Result<Arc<dyn Program>>;

    /// Creates a native queue. Does not block, because the queue gets its driver objects on first
    /// use.
    fn native_queue(&self) -> Box<dyn NativeQueue>;

    /// Returns the builder of native graphs, if the driver has graphs. Does not block.
    fn graph_maker(&self) -> Option<&dyn graph::GraphMaker> {
        None
    }

    /// Whether this device can be given access to the memory of `peer`, which is another device of
    /// the same platform.
    fn can_access(&self, peer: &dyn Backend) -> Result<bool>;

    /// Enables or disables access to the peer's memory. Doing either twice is not an error. While
    /// access is enabled, this device's copies and launches accept the peer's regions.
    fn set_peer_access(&self, _peer: &dyn Backend, _enabled: bool) -> Result<()> {
        Ok(())
    }

    /// Returns the virtual time that this device takes to move `bytes` to or from the memory of
    /// `other`, which may be itself, by the best route. Does not block.
    fn virtual_copy_time(&self, _other: &dyn Backend, _bytes: usize) -> Duration {
        Duration::ZERO
    }

    /// Gives the hint to the driver, if the driver supports it.
    fn set_bank_config(&self, _config: BankConfig) -> Result<()> {
        Ok(())
    }
}

/// A source of memory blocks, aligned to [`BLOCK_ALIGN`](crate::types::region::BLOCK_ALIGN).
pub(crate) trait Heap: Send + Sync {
    /// Allocates a block with unspecified contents. `bytes` is not 0.
    fn allocate(&self, bytes: usize) -> Result<Block>;

    /// # Safety
    /// `block` came from this heap's `allocate(bytes)`, and nothing uses it any more.
    unsafe fn free(&self, block: Block, bytes: usize);

    /// Returns how many freed bytes the memory pool keeps for reuse, by default. Does not block.
    fn cache_limit(&self) -> usize;

    /// Returns how many bytes to leave unused between two buffers that share a block, which is a
    /// multiple of the alignment, or `None` if buffers cannot share one. If they can, a block plus
    /// an aligned offset must serve as a block in every command. Does not block.
    fn gap(&self) -> Option<usize> {
        Some(0)
    }
}

/// A loaded module.
pub(crate) trait Program: Send + Sync {
    /// Looks up the kernel called `name`. The result keeps the module loaded.
    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>>;

    /// Returns the module in a form that the device can load again.
    fn binary(&self) -> Result<Vec<u8>> {
        let message = "only an OpenCL module gives its binary back";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Whether [`variable`](Self::variable) might find a variable. Does not block.
    fn has_variables(&self) -> bool {
        false
    }

    /// Looks up the address and size of a global variable. The variable is writable while the
    /// module is loaded.
    fn variable(&self, _name: &str) -> Result<Option<(u64, usize)>> {
        Ok(None)
    }
}

/// A kernel of a loaded module.
pub(crate) trait Function: Any + Send + Sync {
    /// Returns the kernel's names, signature and limits. Does not block.
    fn info(&self) -> &KernelInfo;

    /// Returns the positions of the parameters that the signature leaves untyped, and that the
    /// kernel is proved only to read through. Does not block.
    fn read_only(&self) -> &[usize] {
        &[]
    }

    /// Refuses a launch that fits the kernel's signature and limits, but that the platform cannot
    /// run. Does not block.
    fn check(&self, _shape: LaunchShape, _args: &ArgPack) -> Result<()> {
        Ok(())
    }

    /// Refuses a launch that needs blocks to run at the same time, if the platform cannot promise
    /// that. Does not block.
    fn check_residency(&self, shape: LaunchShape) -> Result<()> {
        let (blocks, limit) = (shape.block_count(), self.max_resident_blocks(shape)?);
        match shape.scheduling.is_cooperative() && blocks > limit.into() {
            true => Err(Error::invalid(format!(
                "a cooperative grid of {blocks} blocks is over the limit of {limit}"
            ))),
            false => Ok(()),
        }
    }

    /// Returns how many blocks of `shape` can run at the same time. It may block only if the backend
    /// has its own [`check_residency`](Self::check_residency).
    fn max_resident_blocks(&self, shape: LaunchShape) -> Result<u32>;

    /// Returns how many registers each thread uses, if that is known. Does not block.
    fn registers(&self) -> Option<u32> {
        None
    }

    /// Gives the hint to the driver, if the driver supports it.
    fn set_cache_config(&self, _config: CacheConfig) -> Result<()> {
        Ok(())
    }

    /// Returns the block size with the best occupancy, if the driver can compute one.
    fn best_block_size(&self, _shared_bytes: u32) -> Result<Option<u32>> {
        Ok(None)
    }

    /// Returns the closure, if this is a Rust kernel. Does not block.
    fn as_rust(&self) -> Option<&RustForm> {
        None
    }
}

/// One piece of work for a native queue. No region in a command is empty.
pub(crate) enum Command<'a> {
    Launch {
        function: &'a dyn Function,
        shape: LaunchShape,
        args: &'a ArgPack,
    },
    /// The two sides have the same width and count, and do not overlap.
    Copy {
        src: Rows,
        dst: Rows,
        route: Route,
    },
    Fill {
        pattern: &'a [u8],
        dst: Region,
    },
}

/// Where the two sides of a copy are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Both are device memory.
    OnDevice,
    /// The source is host memory.
    Upload(HostMemory),
    /// The destination is host memory.
    Download(HostMemory),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostMemory {
    /// It is pinned for this platform, and stays in use until the command ends.
    Pinned,
    /// It has been read or written when `submit` returns.
    Pageable,
}

impl Command<'_> {
    pub(crate) fn copy(src: impl Into<Rows>, dst: impl Into<Rows>, route: Route) -> Self {
        let (src, dst) = (src.into(), dst.into());
        Self::Copy { src, dst, route }
    }
}

/// A driver's in-order queue, such as a CUDA stream. Work that has been submitted to a native queue
/// finishes with no further action from the host.
pub(crate) trait NativeQueue: Send {
    /// Prepares an idle queue for the stream that uses it next. Does not block.
    fn prepare(&mut self, _priority: Priority, _policy: WaitPolicy) {}

    /// Queues `command`, or runs it. After an error, part of the command may still be queued. After
    /// `OutOfMemory` the command is submitted again, so any such part must be safe to repeat.
    ///
    /// # Safety
    /// - The command's function belongs to this device. Its regions belong to this device, or to a
    ///   peer that this device has access to.
    /// - Lengths and arguments match, and a launch keeps the promises of `Stream::launch`.
    /// - The function and the memory stay alive, and free of conflicting accesses, until a later
    ///   fence of this queue is reached.
    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()>;

    /// Queues one run of `graph`, with its current arguments. After an error, no part of the graph
    /// is queued.
    ///
    /// # Safety
    /// `graph` is this device's, and stays alive like a command's function. Each of its nodes keeps
    /// the promises of [`submit`](Self::submit).
    unsafe fn replay(&mut self, _graph: &mut dyn graph::Executable) -> Result<()> {
        unreachable!("only a backend with a graph maker has executables")
    }

    /// Calls `code` once, so that it can submit work to the driver's queue directly. The argument's
    /// type depends on the backend. If this returns an error, `code` may or may not have run.
    fn lend(&mut self, _code: &mut dyn FnMut(&dyn Any)) -> Result<()> {
        let message = "the platform does not lend its native queues";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Returns a fence behind everything submitted so far, or `None` if all of that has finished.
    /// Every error is fatal.
    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>>;

    /// Queues a reading of the device's clock, behind everything submitted so far.
    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>>;

    /// Makes later commands run after `fence`, which is from a queue of the same device, or of a
    /// peer if the backend [allows that](Backend::waits_for_peers). Every error is fatal.
    fn wait(&mut self, fence: &dyn Fence) -> Result<()> {
        fence.wait()
    }
}

/// A point in a native queue, which is reached when all work before it has finished. Every error is
/// fatal.
pub(crate) trait Fence: Any + Send + Sync {
    /// Whether the fence has been reached.
    fn poll(&self) -> Result<bool>;

    /// Whether `WaitPolicy::Adaptive` should poll for a while before it sleeps. Does not block.
    fn is_worth_polling(&self) -> bool {
        true
    }

    /// Sleeps until the fence is reached.
    fn wait(&self) -> Result<()>;
}

impl dyn Fence {
    /// Polls the fence for as long as `policy` allows, and returns whether it was reached. Without
    /// a free spin permit, this returns `false` at once.
    pub(crate) fn poll_by(&self, policy: WaitPolicy, gives_up: impl Fn() -> bool) -> Result<bool> {
        let limit = match policy {
            WaitPolicy::Adaptive => self.is_worth_polling().then_some(spin::WORKER_SPIN),
            WaitPolicy::Spin => Some(Duration::MAX),
            WaitPolicy::Sleep => None,
        };
        match limit.and_then(|limit| Some((limit, spin::Permit::take()?))) {
            Some((limit, _permit)) => self.poll_for(limit, gives_up),
            None => Ok(false),
        }
    }

    /// Polls until the fence is reached, `limit` has passed or `gives_up` returns true.
    pub(crate) fn poll_for(&self, limit: Duration, gives_up: impl Fn() -> bool) -> Result<bool> {
        let mut polled = Ok(false);
        spin::until(limit, || {
            polled = self.poll();
            !matches!(polled, Ok(false)) || gives_up()
        });
        polled
    }
}

/// A reading of a device's clock.
pub(crate) trait Timestamp: Any + Send + Sync {
    /// Returns the time since `start`, which is a timestamp of the same device. The caller has seen
    /// a fence reached behind each of the two.
    fn since(&self, start: &dyn Timestamp) -> Result<Duration>;
}

/// Drops `memory`, which a driver has been given. If `error` has lost the device, the driver may
/// still touch `memory`, so it is leaked instead.
pub(crate) fn leak_if_lost<T>(error: &Error, memory: T) {
    if error.kind() == ErrorKind::DeviceLost {
        std::mem::forget(memory);
    }
}

/// Returns the error for a platform whose Cargo feature is off.
#[cfg(not(all(feature = "cuda", feature = "opencl")))]
fn compiled_out(feature: &str) -> Error {
    let message = format!("stream-executor was built without its `{feature}` feature");
    Error::not_installed(message)
}

/// Downcasts an object that the calling backend has made to its concrete type.
fn own<T: Any>(object: &dyn Any) -> &T {
    object
        .downcast_ref()
        .expect("the API refuses objects of another device")
}

/// Finds the kernel that a user means by `name`: its C++ name, its symbol, or its name without
/// namespaces. Returns `None` if no kernel fits, and an error if several do.
fn find_kernel(kernels: &[KernelInfo], name: &str) -> Result<Option<usize>> {
    use cuda_c::mangling::same_name;

    let unqualified = |kernel: &KernelInfo| {
        let scopes = kernel
            .name
            .split('<')
            .next()
            .and_then(|plain| plain.rfind("::"));
        scopes.is_some_and(|at| same_name(&kernel.name[at + 2..], name))
    };
    let tests: [&dyn Fn(&KernelInfo) -> bool; 3] = [
        &|kernel| kernel.symbol == name,
        &|kernel| same_name(&kernel.name, name),
        &unqualified,
    ];
    for test in tests {
        let found: Vec<usize> = (0..kernels.len()).filter(|&i| test(&kernels[i])).collect();
        match found[..] {
            [] => {}
            [one] => return Ok(Some(one)),
            _ => {
                let both = |&i: &usize| format!("`{}` (`{}`)", kernels[i].name, kernels[i].symbol);
                let all = found.iter().map(both).collect::<Vec<_>>().join(", ");
                return Err(Error::invalid(format!(
                    "the name fits several kernels; give a full name or a symbol: {all}"
                )));
            }
        }
    }
    Ok(None)
}

/// Returns the error for a kernel that is not among `kernels`.
fn no_such_kernel<'a>(kernels: impl Iterator<Item = &'a KernelInfo>) -> Error {
    let names: Vec<String> = kernels.map(|kernel| format!("`{}`", kernel.name)).collect();
    Error::invalid(match names.len() {
        0 => "the module has no kernel of that name".to_owned(),
        _ => format!(
            "the module has no kernel of that name; it has {}",
            names.join(", ")
        ),
    })
}

/// Reads the NUMA node of a PCI device. Linux reports an unknown node as -1, which gives `None`.
fn numa_node(pci_bus_id: &str) -> Option<u32> {
    let path = format!("/sys/bus/pci/devices/{pci_bus_id}/numa_node");
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}
