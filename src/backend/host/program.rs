//! Kernels on the CPU: Rust closures, and CUDA C with its blocks spread over the cores.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cuda_c::host::{self, CheckLevel, FirstFault, LaunchParams, Library, Stacks};
use cuda_c::{gpu_options, outline, ptx};

use super::twin;
use crate::backend::{Function, Program, find_kernel, no_such_kernel};
use crate::threads::{self, DropOnWorker, Interest, foreign};
use crate::types::args::ArgPack;
use crate::types::config::KernelChecks;
use crate::types::dims::{LaunchLimits, LaunchShape};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::{Form, RustForm};
use crate::types::signature::KernelInfo;

/// A launch shorter than this is over before another core could wake and join it.
const SHORT_LAUNCH: Duration = Duration::from_micros(40);

/// Each core's share of a grid is cut into this many pieces, to even out unequal blocks.
const PIECES_PER_CORE: u64 = 8;

// Launches are checked against these limits, and compiled kernels have room for no more.
const _: () = assert!(
    LaunchLimits::SM_90.threads_per_block <= host::MAX_BLOCK_THREADS
        && LaunchLimits::SM_90.shared_bytes <= host::MAX_SHARED_BYTES
);

type SharedLibrary = Arc<DropOnWorker<Library>>;

pub(in crate::backend) struct HostProgram {
    closures: Vec<Arc<RustForm>>,
    /// The compiled source, if there is source. An error says why there is no compiler.
    library: Option<Result<SharedLibrary>>,
    /// The kernels that the module's non-Rust forms declare, whether or not they can run here.
    declared: Vec<KernelInfo>,
    /// The most cores that one launch takes.
    cores: usize,
}

impl HostProgram {
    pub(super) fn load(
        forms: &[Form],
        checks: KernelChecks,
        cores: usize,
        interest: &Interest,
    ) -> Result<Self> {
        let (mut closures, mut sources) = (Vec::new(), Vec::new());
        for form in forms {
            match form {
                Form::Rust(closure) => closures.push(closure.clone()),
                Form::Cuda(source) => {
                    // Only one source is compiled here, but a GPU may take any of them.
                    gpu_options::check(&source.gpu).map_err(Error::from_compiler)?;
                    sources.push(source);
                }
                Form::Cubin(_)
                | Form::Fatbin(_)
                | Form::Ptx(_)
                | Form::OpenCl(_)
                | Form::OpenClBinary(_) => {}
            }
        }
        // Source for one architecture is likely to hold instructions that only a GPU has.
        let source = sources
            .into_iter()
            .min_by_key(|source| source.gpu.architecture.is_some());
        let checks = match checks {
            KernelChecks::Off => CheckLevel::Off,
            KernelChecks::Memory => CheckLevel::Memory,
            KernelChecks::MemoryAndRaces => CheckLevel::MemoryAndRaces,
        };
        let build = |source| match host::build(source, checks, &|| interest.is_alive()) {
            Ok(library) => Ok(Arc::new(DropOnWorker::new(library))),
            Err(error) => Err(Error::from_compiler(error)),
        };
        let library: Option<Result<SharedLibrary>> = source.map(build);
        let declared = match &library {
            None if closures.is_empty() => {
                return Err(Form::none_runs(forms, "CUDA C or Rust kernels"));
            }
            Some(Err(error)) if closures.is_empty() || error.kind() != ErrorKind::Unavailable => {
                return Err(error.clone());
            }
            Some(Ok(library)) => library.kernels().to_vec(),
            None | Some(Err(_)) => Self::declared_in(forms),
        };
        Ok(Self {
            closures,
            library,
            declared,
            cores,
        })
    }

    /// The kernels that can be read from `forms` with no compiler. PTX comes first, since it is exact.
    pub(in crate::backend) fn declared_in(forms: &[Form]) -> Vec<KernelInfo> {
        let in_ptx = forms.iter().find_map(|form| match form {
            Form::Ptx(text) => Some(ptx::kernels(text)),
            _ => None,
        });
        let in_source = |form: &Form| match form {
            Form::Cuda(source) => Some(outline::kernels(source)),
            _ => None,
        };
        in_ptx
            .or_else(|| forms.iter().find_map(in_source))
            .unwrap_or_default()
    }

    /// Returns the module's Rust kernels and its declared kernels.
    pub(in crate::backend) fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.closures
            .iter()
            .map(|closure| &closure.info)
            .chain(&self.declared)
    }
}

impl Program for HostProgram {
    fn has_variables(&self) -> bool {
        matches!(&self.library, Some(Ok(library)) if library.has_globals())
    }

    fn variable(&self, name: &str) -> Result<Option<(u64, usize)>> {
        let found = self
            .library
            .clone()
            .transpose()?
            .and_then(|library| library.global(name));
        Ok(found.map(|(address, size)| (address as u64, size)))
    }

    fn function(self: Arc<Self>, name: &str) -> Result<Arc<dyn Function>> {
        if let Some(closure) = self
            .closures
            .iter()
            .find(|closure| closure.info.name == name)
        {
            // If the name is overloaded, it is not known which kernel the closure stands in for.
            let index = find_kernel(&self.declared, name).ok().flatten();
            return HostFunction::rust(closure, index.map(|index| &self.declared[index]));
        }
        let library = self.library.clone().transpose()?;
        let compiled = library
            .as_ref()
            .map_or(&[][..], |library| library.kernels());
        match find_kernel(compiled, name)?.zip(library.clone()) {
            Some((index, library)) => {
                let was_short = AtomicBool::new(false);
                Ok(Arc::new(HostFunction::Compiled(Compiled {
                    library,
                    index,
                    cores: self.cores,
                    was_short,
                })))
            }
            None => Err(no_such_kernel(
                self.closures.iter().map(|c| &c.info).chain(compiled),
            )),
        }
    }
}

pub(in crate::backend) enum HostFunction {
    Rust(Arc<RustForm>, KernelInfo),
    Compiled(Compiled),
}

impl Function for HostFunction {
    fn info(&self) -> &KernelInfo {
        match self {
            Self::Rust(_, info) => info,
            Self::Compiled(kernel) => &kernel.library.kernels()[kernel.index],
        }
    }

    fn as_rust(&self) -> Option<&RustForm> {
        match self {
            Self::Rust(closure, _) => Some(closure),
            Self::Compiled(_) => None,
        }
    }
}

impl HostFunction {
    /// Makes a kernel of `closure`. `declared` is the module's kernel of the same name, if it has
    /// one.
    pub(in crate::backend) fn rust(
        closure: &Arc<RustForm>,
        declared: Option<&KernelInfo>,
    ) -> Result<Arc<dyn Function>> {
        let info = twin::describe(&closure.info, declared.unwrap_or(&closure.info))?;
        Ok(Arc::new(Self::Rust(closure.clone(), info)))
    }

    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
    pub(super) unsafe fn run(&self, shape: LaunchShape, args: &ArgPack) -> Result<()> {
        let outcome = match self {
            // SAFETY: the launch was checked against the closure's slices, and the scheduler
            // keeps other operations off them.
            Self::Rust(closure, _) => foreign(|| unsafe { closure.body.run(shape, args) })
                .map_err(|panic| format!("it panicked: {panic}")),
            // SAFETY: the caller's promise.
            Self::Compiled(kernel) => unsafe { kernel.run(shape, args) },
        };
        outcome.map_err(|fault| {
            Error::new(
                ErrorKind::DeviceLost,
                format!("kernel `{}`: {fault}", self.info().name),
            )
        })
    }
}

pub(in crate::backend) struct Compiled {
    library: SharedLibrary,
    index: usize,
    cores: usize,
    /// Whether the last launch was short, so that the next begins on one core.
    was_short: AtomicBool,
}

impl Compiled {
    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
    unsafe fn run(&self, shape: LaunchShape, args: &ArgPack) -> Result<(), String> {
        let fault = FirstFault::new();
        let buffers = args.buffers().map(|buffer| host::Buffer {
            number: buffer.number,
            address: buffer.region.address() as usize,
            len: buffer.region.len,
            is_written: buffer.is_written,
            is_declared: buffer.is_declared,
        });
        let buffers = match self.library.is_checked() {
            true => buffers.collect(),
            false => Vec::new(),
        };
        let run_blocks = |blocks: Range<u64>, stacks: &mut Stacks| {
            let params = LaunchParams {
                grid: shape.grid,
                block: shape.block,
                shared_bytes: shape.shared_bytes,
                args: &args.pointers(),
                buffers: &buffers,
            };
            // SAFETY: the caller's promise. CUDA runs the blocks of a grid in any order or at once.
            unsafe {
                self.library
                    .run(self.index, &params, blocks, stacks, &fault)
            }
        };
        let total = shape.block_count();
        let threads = shape.block.iter().product::<u32>() as usize;
        let cores = total.min(self.cores.min(Stacks::max_helpers(threads)) as u64);
        if cores == 1 {
            run_blocks(0..total, &mut Stacks::reserve(threads));
            return fault.into_result();
        }

        let piece = total.div_ceil(cores * PIECES_PER_CORE);
        let next = AtomicU64::new(0);
        let is_due = |first: u64| first < total && !fault.precedes(first);
        // Runs pieces until none is left, or `goes_on` says no.
        let run_pieces = |mut stacks: Stacks, goes_on: &dyn Fn() -> bool| loop {
            let first = next.fetch_add(piece, Relaxed);
            if !is_due(first) {
                return;
            }
            run_blocks(first..total.min(first + piece), &mut stacks);
            if !goes_on() {
                return;
            }
        };
        let start = Instant::now();
        let is_short = || start.elapsed() < SHORT_LAUNCH;
        if self.was_short.load(Relaxed) {
            run_pieces(Stacks::reserve(threads), &is_short);
        }
        if is_due(next.load(Relaxed)) {
            let helpers = cores.min(total.div_ceil(piece)) - 1;
            threads::share(helpers as usize, &|| {
                if let Some(stacks) = Stacks::reserve_as_helper(threads) {
                    run_pieces(stacks, &|| true);
                }
            });
        }
        // Blocks are left over only if no helper could reserve stacks.
        if is_due(next.load(Relaxed)) {
            run_pieces(Stacks::reserve(threads), &|| true);
        }
        self.was_short.store(is_short(), Relaxed);
        fault.into_result()
    }
}
