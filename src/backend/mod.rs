//! What a platform must provide: allocate, load, and lanes that submit, mark and poll.
//!
//! Backends check nothing that a caller can foresee, and keep nothing alive: the layers above do.
//! Unless it says otherwise, every method may block and is called only on a worker, or
//! within [`Backend::borrow_thread`]. Dropping a
//! backend's object never blocks. An error of kind `DeviceLost` loses the device; any other fails
//! only the call.

pub(crate) mod clock_map;
mod common;
#[cfg_attr(not(feature = "cuda"), path = "cuda/absent.rs")]
pub(crate) mod cuda;
pub(crate) mod graph;
pub(crate) mod host;
pub(crate) mod mock;
#[cfg_attr(not(feature = "opencl"), path = "opencl/absent.rs")]
pub(crate) mod opencl;

use std::any::Any;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use crate::threads::{Interest, spin};
use crate::types::args::ArgPack;
use crate::types::config::{DeviceConfig, Priority, WaitPolicy};
use crate::types::description::DeviceDescription;
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::{Form, RustForm};
use crate::types::hints::{BankConfig, CacheConfig};
use crate::types::region::{Block, Region};
use crate::types::signature::KernelInfo;

/// One device.
pub(crate) trait Backend: Any + Send + Sync {
    /// Does not block.
    fn description(&self) -> &DeviceDescription;

    /// The device's memory. Does not block.
    fn heap(&self) -> Arc<dyn Heap>;

    /// Host memory that the device can copy to and from directly, if it has a use for any.
    /// Does not block.
    fn pinned_heap(&self) -> Option<Arc<dyn Heap>> {
        None
    }

    /// Whether a region's address is an ordinary host pointer. Does not block.
    fn is_host_memory(&self) -> bool;

    /// Whether its native queues run each command to its end within `submit`. Does not block.
    fn is_synchronous(&self) -> bool {
        false
    }

    /// Fails if the next allocation is to be refused, even from the cache. Does not block.
    fn check_allocation(&self) -> Result<()> {
        Ok(())
    }

    /// Whether its driver is given a transfer's own host memory, and so may still touch that if
    /// `submit` loses the device. Does not block.
    fn lends_host_data(&self) -> bool {
        false
    }

    /// Whether a region's address is the one that kernels see. Does not block.
    fn has_addresses(&self) -> bool {
        true
    }

    /// Takes those settings of `config` that are its own. Does not block.
    fn configure(&self, _config: &DeviceConfig) {}

    /// Runs `work`, which may use the device, on a thread that is not ours, and then restores that
    /// thread's driver state. If it cannot do both, it does not run `work`.
    fn borrow_thread(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// The bytes of its memory that no process uses, if the system tells.
    fn free_memory(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Loads the best of `forms` that the device can run. It may give up once `interest` has ended.
    fn load(&self, forms: &[Form], interest: &Interest) -> Result<Arc<dyn Program>>;

    /// A new lane. Does not block: a lane gets its driver objects when it is first used.
    fn native_queue(&self) -> Box<dyn NativeQueue>;

    /// What makes its driver's own graphs, if that has any. Does not block.
    fn graph_maker(&self) -> Option<&dyn graph::GraphMaker> {
        None
    }

    /// Whether it could be given access to the memory of `peer`, another device of its platform.
    fn can_access(&self, peer: &dyn Backend) -> Result<bool>;

    /// Gives or takes away such access; doing either twice is no error. With it, this device's
    /// copies and launches take the peer's regions like its own.
    fn set_peer_access(&self, _peer: &dyn Backend, _enabled: bool) -> Result<()> {
        Ok(())
    }

    /// Passes on the hint, if the device takes it.
    fn set_bank_config(&self, _config: BankConfig) -> Result<()> {
        Ok(())
    }
}

/// A source of memory blocks, aligned to [`BLOCK_ALIGN`](crate::types::region::BLOCK_ALIGN).
pub(crate) trait Heap: Send + Sync {
    /// A block of `bytes`, which is not 0, with unspecified contents.
    fn allocate(&self, bytes: usize) -> Result<Block>;

    /// # Safety
    /// `block` came from this heap's `allocate(bytes)`, and nothing uses it any more.
    unsafe fn free(&self, block: Block, bytes: usize);

    /// The most freed memory worth keeping for reuse. Does not block.
    fn cache_limit(&self) -> usize;
}

/// A loaded module.
pub(crate) trait Program: Send + Sync {
    /// The kernel of that name, which keeps the module loaded.
    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>>;

    /// The module in a form that the device can load again.
    fn binary(&self) -> Result<Vec<u8>> {
        let message = "only an OpenCL module gives its binary back";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Whether [`variable`](Self::variable) might find any. Does not block.
    fn has_variables(&self) -> bool {
        false
    }

    /// The address and size of the variable of that name, which is writable while the module is
    /// loaded.
    fn variable(&self, _name: &str) -> Result<Option<(u64, usize)>> {
        Ok(None)
    }
}

/// A kernel of a loaded module.
pub(crate) trait Function: Any + Send + Sync {
    /// Does not block.
    fn info(&self) -> &KernelInfo;

    /// Refuses a launch that fits its signature and limits, but that its platform cannot make.
    /// Does not block.
    fn check(&self, _shape: LaunchShape, _args: &ArgPack) -> Result<()> {
        Ok(())
    }

    /// Registers for each thread, where known. Does not block.
    fn registers(&self) -> Option<u32> {
        None
    }

    /// Passes on the hint, if the device takes it.
    fn set_cache_config(&self, _config: CacheConfig) -> Result<()> {
        Ok(())
    }

    /// The block size that occupies the device best, where it can tell.
    fn best_block_size(&self, _shared_bytes: u32) -> Result<Option<u32>> {
        Ok(None)
    }

    /// The closure, if the kernel is one. Does not block.
    fn as_rust(&self) -> Option<&RustForm> {
        None
    }
}

/// One piece of work for a lane. No region is empty.
pub(crate) enum Command<'a> {
    Launch {
        function: &'a dyn Function,
        shape: LaunchShape,
        args: &'a ArgPack,
    },
    /// `src` has been read when `submit` returns.
    Upload {
        src: &'a [u8],
        dst: Region,
    },
    /// `dst` has been filled when `submit` returns.
    Download {
        src: Region,
        dst: &'a mut [MaybeUninit<u8>],
    },
    /// `src` is from a pinned heap of this platform, and is in use like a region.
    PinnedUpload {
        src: *const u8,
        dst: Region,
    },
    /// `dst` is from a pinned heap of this platform, and is in use like a region.
    PinnedDownload {
        src: Region,
        dst: *mut u8,
    },
    Copy {
        src: Region,
        dst: Region,
    },
    Fill {
        pattern: &'a [u8],
        dst: Region,
    },
}

/// A native in-order queue. Whatever it is given finishes with no further action from the host.
pub(crate) trait NativeQueue: Send {
    /// Readies an idle lane for the stream that has it next. Does not block.
    fn prepare(&mut self, _priority: Priority, _policy: WaitPolicy) {}

    /// Queues `command`, or runs it. After an error, part of it may still be queued; after
    /// `OutOfMemory`, only a part that can be repeated, since the command is then submitted again.
    ///
    /// # Safety
    /// The command's function is this device's, and its regions are this device's or those of a
    /// peer that it has access to. Its lengths and arguments match, and a launch keeps the promises
    /// of `Stream::launch`. Its function and memory stay alive, and free of conflicting accesses,
    /// until a later mark of this lane is reached.
    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()>;

    /// Queues one run of `graph`, with the arguments that it has now. After an error none of it is
    /// queued.
    ///
    /// # Safety
    /// `graph` is this device's, and stays alive like a command's function. Each of its nodes keeps
    /// the promises of [`submit`](Self::submit).
    unsafe fn replay(&mut self, _graph: &mut dyn graph::Executable) -> Result<()> {
        unreachable!("only a backend with a graph maker has executables")
    }

    /// Calls `code` once with the native queue, in a type of the backend's own, to queue work on it.
    /// An error may come before the call or after it.
    fn lend(&mut self, _code: &mut dyn FnMut(&dyn Any)) -> Result<()> {
        let message = "the platform does not lend its native queues";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// A mark behind everything submitted so far, or `None` if all of that has finished.
    /// Every error is fatal.
    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>>;

    /// Reads the device's clock, behind everything submitted so far.
    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>>;

    /// Makes later commands run after `mark`, which is from a lane of the same device.
    /// Every error is fatal.
    fn wait(&mut self, mark: &dyn Fence) -> Result<()> {
        mark.wait()
    }
}

/// A point in a lane. Every error is fatal.
pub(crate) trait Fence: Any + Send + Sync {
    /// Whether the lane has reached it.
    fn poll(&self) -> Result<bool>;

    /// Whether to poll it for a while before sleeping, when the choice is ours. Does not block.
    fn is_worth_polling(&self) -> bool {
        true
    }

    /// Sleeps until the lane has reached it.
    fn wait(&self) -> Result<()>;
}

impl dyn Fence {
    /// Polls it on a worker, for as long as `policy` and the supply of spin permits allow.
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

    /// Polls it until it is reached, `limit` has passed or the caller `gives_up`.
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
    /// The time since `start`, a stamp of the same device. Both have been passed by a mark.
    fn since(&self, start: &dyn Timestamp) -> Result<Duration>;
}

/// Leaks `memory` if `error` has lost the device whose driver was given it, and else drops it.
pub(crate) fn leak_if_lost<T>(error: &Error, memory: T) {
    if error.kind() == ErrorKind::DeviceLost {
        std::mem::forget(memory);
    }
}

/// Why a platform that the build left out is not there.
#[cfg(not(all(feature = "cuda", feature = "opencl")))]
fn compiled_out(feature: &str) -> Error {
    let message = format!("stream-executor was built without its `{feature}` feature");
    Error::not_installed(message)
}

/// Gets back the concrete type of an object that the same backend made.
fn own<T: Any>(object: &dyn Any) -> &T {
    object
        .downcast_ref()
        .expect("the API refuses objects of another device")
}

/// Finds the kernel that a user means by `name`: its C++ name, its symbol, or its name without
/// namespaces. `None` if there is none; an error if there are several.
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

/// The error for a kernel that is not among `kernels`.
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

/// The NUMA node of a PCI device. Linux writes -1 where it does not know.
fn numa_node(pci_bus_id: &str) -> Option<u32> {
    let path = format!("/sys/bus/pci/devices/{pci_bus_id}/numa_node");
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}
