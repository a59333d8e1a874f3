//! CUDA C for the CPU, through the system's C++ compiler.
//!
//! `pipeline.rs` makes a shared library of a source, and `blocks.rs`, the block runner, runs its
//! kernels.

mod abi;
mod blocks;
mod checks;
mod division;
mod first_fault;
mod grid;
mod image;
mod launch;
mod linked;
mod listing;
mod lockstep;
mod object;
mod pipeline;
mod process;
mod refusals;
mod rewrite;
mod shared;
mod shifts;
mod stack_pool;
mod stacks;
#[cfg(test)]
pub(super) mod tests;
mod thread_locals;
mod toolchain;
mod volatiles;
mod warp;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::blocks::Entry;
pub use self::blocks::Runner;
use self::checks::Checks;
pub use self::grid::Grid;
use self::image::Image;
pub use self::launch::{Buffer, LaunchParams, MAX_BLOCK_THREADS, MAX_SHARED_BYTES};
use self::linked::{Data, Linked};
use self::process::Scratch;
pub use self::stack_pool::release_idle_stacks;
use self::stacks::Guarded;
use self::toolchain::Toolchain;
use super::cache::Cache;
use super::loader_message;
use super::shortage::error_or_shortage;
use super::single_flight::{IsWanted, SingleFlight};
use super::unit::Unit;
use crate::error::{Error, ErrorKind, Result};
use crate::signature::KernelInfo;
use crate::source::CudaSource;

const RESUME: &str = "stream_executor_resume";

/// What is checked as a module's kernels run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckLevel {
    /// No access is checked.
    Off,
    /// Each access must be aligned, and within memory that the launch may touch.
    Memory,
    /// Also, the threads of a block must not race on shared memory.
    MemoryAndRaces,
}

/// A loaded module, with variables of its own. Dropping it may block.
#[derive(Debug)]
pub struct Library {
    kernels: Vec<KernelInfo>,
    entries: Vec<Entry>,
    globals: Vec<Global>,
    checks: Option<Checks>,
    _code: libloading::Library,
}

#[derive(Debug)]
struct Global {
    name: String,
    address: *mut u8,
    size: usize,
    /// A `const` variable may be in read-only memory, so callers get a copy, which they may write.
    _copy: Option<Guarded>,
}

// SAFETY: the pointers are into memory that the library owns, and it only hands them out.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

/// The version and the path of the C++ compiler that a build would use.
pub fn describe_compiler() -> Result<String> {
    Toolchain::find()?.describe()
}

/// Whether there is a C++ compiler to build with.
pub fn has_compiler() -> bool {
    Toolchain::find().is_ok()
}

/// Compiles `source`, or finds it in the cache, and loads it. None of its code runs.
pub fn build(source: &CudaSource, checks: CheckLevel, is_wanted: IsWanted<'_>) -> Result<Library> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        let message = "CUDA C runs on the CPU only on x86-64 and AArch64";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if checks != CheckLevel::Off && !cfg!(target_os = "linux") {
        let message = "kernels can be checked only on Linux: set `KernelChecks::Off`";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let unit = Unit::gather(source)?;
    build_with(
        &unit,
        &Toolchain::find()?,
        Cache::open().as_ref(),
        checks,
        is_wanted,
    )
}

fn build_with(
    unit: &Unit<'_>,
    toolchain: &Toolchain,
    cache: Option<&Cache>,
    checks: CheckLevel,
    is_wanted: IsWanted<'_>,
) -> Result<Library> {
    /// Each gives an image, and whether that is from the cache.
    static COMPILES: SingleFlight<(Arc<Image>, bool)> = SingleFlight::new();

    // One build serves with and without the search for races.
    let is_checked = checks != CheckLevel::Off;
    let mut key = unit.key(if is_checked { "checked host" } else { "host" });
    if let Some(key) = &mut key {
        toolchain.add_to(key);
    }
    let entry = cache.zip(key.as_ref());
    let load = |may_reuse: bool| -> Result<_> {
        let mut flight = key.as_ref().map(|key| unit.flight_key(key));
        let flight = flight.as_mut().map(|key| &*key.add([u8::from(may_reuse)]));
        let (image, cached) = COMPILES.share(flight, is_wanted, |is_wanted| {
            let stored = entry.filter(|_| may_reuse);
            if let Some(image) = stored.and_then(|(cache, key)| Image::decode(cache.get(key)?)) {
                return Ok((Arc::new(image), true));
            }
            let image = pipeline::compile(unit, toolchain, cache, is_checked, is_wanted)?;
            if let Some((cache, key)) = entry {
                cache.put(key, &image.encode());
            }
            Ok((Arc::new(image), false))
        })?;
        tracing::debug!(source = unit.source.name, cached, "loading for the CPU");
        Ok((Library::load(&image, cache, checks), cached))
    };
    let loaded = match load(true)? {
        // An entry from a machine that shares the cache may need libraries that this one lacks.
        (Err(_), true) => load(false)?.0,
        (loaded, _) => loaded,
    };
    loaded.map_err(|failure| match failure {
        NotLoaded::System(cause) => {
            let message = format!("cannot load the compiled `{}`: {cause}", unit.source.name);
            error_or_shortage(ErrorKind::Unavailable, message)
        }
        NotLoaded::Stray(name) => unit.error(&format!(
            "error: the variable `{name}` is not within the module's own data"
        )),
    })
}

enum NotLoaded {
    System(String),
    /// The source gives this variable an address that is not the module's to hand out.
    Stray(String),
}

impl From<String> for NotLoaded {
    fn from(cause: String) -> Self {
        Self::System(cause)
    }
}

impl Library {
    fn load(image: &Image, cache: Option<&Cache>, checks: CheckLevel) -> Result<Self, NotLoaded> {
        let code = open(&image.library, cache)?;
        let address = |symbol: &str| {
            // SAFETY: the symbol is only taken as an address.
            let found = unsafe { code.get::<*mut c_void>(symbol) };
            found
                .map(|address| *address)
                .map_err(|error| loader_message(&error))
        };
        // SAFETY: `include/host/se_fiber.h` defines it with this type, and `code` outlives the copy.
        let resume =
            *unsafe { code.get::<abi::Resume>(RESUME) }.map_err(|error| loader_message(&error))?;
        let entries = image.kernels.iter().map(|kernel| {
            let start = address(&kernel.entry)? as usize;
            Ok(Entry {
                resume,
                start,
                may_wait: kernel.may_wait,
                prints: image.prints,
            })
        });
        let linked = Linked::parse(&image.library).map_err(|error| error.to_string())?;
        let data = linked.data(RESUME, resume as usize);
        let globals = image.variables.iter().enumerate().map(|(nth, name)| {
            let record = address(&format!("{}{nth}", rewrite::VARIABLE))?;
            // SAFETY: `data` is of `code`, which is loaded.
            unsafe { Global::new(name, record.cast(), &data) }
        });
        let finds_races = checks == CheckLevel::MemoryAndRaces;
        let checks =
            (checks != CheckLevel::Off).then(|| Checks::new(&code, &image.library, finds_races));
        Ok(Self {
            checks: checks.transpose()?,
            kernels: image.kernels.iter().map(image::Kernel::describe).collect(),
            entries: entries.collect::<Result<_, String>>()?,
            globals: globals.collect::<Result<_, NotLoaded>>()?,
            _code: code,
        })
    }

    /// The kernels, in order of name.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// Prepares a launch of the kernel at this index of [`kernels`](Self::kernels). Nothing runs yet.
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory) if the process is short of address space.
    ///
    /// # Safety
    /// `params` must be within the limits that it states, and its arguments must fit the kernel's
    /// parameters. The kernel must touch only memory that it may.
    #[inline]
    pub unsafe fn grid<'a>(
        &'a self,
        kernel: usize,
        params: &'a LaunchParams<'a>,
    ) -> Result<Grid<'a>> {
        // SAFETY: the caller's promises are passed on, and `self` keeps the code loaded.
        unsafe { Grid::new(&self.entries[kernel], self.checks.as_ref(), params) }
    }

    /// Whether its kernels check their accesses against [`LaunchParams::buffers`].
    pub fn is_checked(&self) -> bool {
        self.checks.is_some()
    }

    /// Whether it has any `__device__` or `__constant__` variable.
    pub fn has_globals(&self) -> bool {
        !self.globals.is_empty()
    }

    /// The address and size of a `__device__` or `__constant__` variable, by its C++ name.
    pub fn global(&self, name: &str) -> Option<(*mut u8, usize)> {
        let mut globals = self.globals.iter();
        let global = globals.find(|global| super::mangling::same_name(&global.name, name))?;
        Some((global.address, global.size))
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        if self.entries.iter().any(|entry| entry.may_wait) {
            release_idle_stacks();
        }
    }
}

impl Global {
    /// The source decides what `record` holds, so none of it is trusted.
    ///
    /// # Safety
    /// `data` must be of a library that is loaded.
    unsafe fn new(
        name: &str,
        record: *const abi::Variable,
        data: &Data,
    ) -> Result<Self, NotLoaded> {
        let stray = || NotLoaded::Stray(name.to_owned());
        if !data.can_read(record.addr(), size_of::<abi::Variable>()) {
            return Err(stray());
        }
        // SAFETY: it is readable, as just checked, and any bytes are a valid record.
        let abi::Variable {
            address,
            size,
            is_const,
        } = unsafe { record.read_unaligned() };
        let is_const = is_const != 0;
        let is_own = match is_const {
            true => data.can_read(address.addr(), size),
            false => data.can_write(address.addr(), size),
        };
        if !is_own {
            return Err(stray());
        }
        let copy = is_const.then(|| Guarded::new(size)).transpose();
        let copy = copy.map_err(|error| error.to_string())?;
        if let Some(copy) = &copy {
            // SAFETY: both hold `size` bytes, and the copy is new.
            unsafe { copy.start().copy_from_nonoverlapping(address, size) };
        }
        Ok(Self {
            name: name.to_owned(),
            address: copy.as_ref().map_or(address, Guarded::start),
            size,
            _copy: copy,
        })
    }
}

/// Loads a library from a path that this process has never used. For a path that it knows, the
/// loader gives the library that it has, even though the file has been replaced.
fn open(library: &[u8], cache: Option<&Cache>) -> Result<libloading::Library, String> {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    // A folder's random name repeats if the application seeds `fastrand`. The address of the count
    // tells two copies of this crate apart.
    let name = format!("module-{:p}-{}.so", &OPENED, OPENED.fetch_add(1, Relaxed));
    let mut causes = Vec::new();
    for scratch in Scratch::candidates(cache) {
        let written = scratch.and_then(|scratch| scratch.write(&name, library).map(|()| scratch));
        let opened = written
            .map_err(|error| error.to_string())
            .and_then(|scratch| {
                // SAFETY: an image is made only of an object that runs no code as it loads or unloads.
                unsafe { libloading::Library::new(scratch.path(&name)) }
                    .map_err(|error| loader_message(&error))
            });
        match opened {
            Ok(code) => return Ok(code),
            Err(cause) => causes.push(cause),
        }
    }
    Err(causes.join("; "))
}
