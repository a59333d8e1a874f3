//! Kernels on the CPU: Rust closures, and compiled or interpreted kernels with their blocks spread
//! over the cores.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cuda_c::host::{self, Grid, LaunchParams, Runner};
use cuda_c::{outline, ptx};

use super::code::{Code, SharedLibrary};
use super::interpreted::{Interpreted, Origin, resident_blocks};
use super::settings::Settings;
use super::twin;
use crate::backend::{Function, Program, find_kernel, no_such_kernel};
use crate::threads::{self, Interest, foreign};
use crate::types::args::{ArgPack, Pointers, UsedBuffer};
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

pub(in crate::backend) struct HostProgram {
    closures: Vec<Arc<RustForm>>,
    /// The module's source or PTX, if it has either. An error says why that cannot run here.
    code: Option<Result<Code>>,
    /// The kernels that the module's non-Rust forms declare, whether or not they can run here.
    declared: Vec<KernelInfo>,
    /// The most cores that one launch takes.
    cores: usize,
    checks_overwrites: bool,
}

impl HostProgram {
    pub(super) fn load(
        forms: &[Form],
        settings: Settings,
        cores: usize,
        interest: &Interest,
    ) -> Result<Self> {
        let closures = Vec::from_iter(forms.iter().filter_map(|form| match form {
            Form::Rust(closure) => Some(closure.clone()),
            _ => None,
        }));
        let code = Code::load(forms, settings, interest)?;
        let declared = match &code {
            None if closures.is_empty() => {
                return Err(Form::none_runs(forms, "CUDA C, PTX or Rust kernels"));
            }
            Some(Err(error)) if closures.is_empty() => return Err(error.clone()),
            Some(Ok(code)) if code.origin() != Origin::Fatbin => code.kernels().to_vec(),
            // A Rust kernel beside a fatbin is launched by its own signature.
            _ => Self::declared_in(forms),
        };
        Ok(Self {
            closures,
            code,
            declared,
            cores,
            checks_overwrites: settings.checks_overwrites,
        })
    }

    fn code(&self) -> Option<&Code> {
        self.code.as_ref()?.as_ref().ok()
    }

    /// Returns the form of the module that runs here, apart from its Rust kernels.
    pub(in crate::backend) fn origin(&self) -> Option<Origin> {
        self.code().map(Code::origin)
    }

    /// Returns the kernels of that form, even those that need an instruction which the PTX engine
    /// lacks.
    pub(in crate::backend) fn listed(&self) -> &[KernelInfo] {
        self.code().map_or(&[], Code::kernels)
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
            .chain(self.listed())
    }
}

impl Program for HostProgram {
    fn has_variables(&self) -> bool {
        self.code().is_some_and(Code::has_variables)
    }

    fn variable(&self, name: &str) -> Result<Option<(u64, usize)>> {
        let code = self.code.clone().transpose()?;
        Ok(code.and_then(|code| code.variable(name)))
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
        let code = self.code.clone().transpose()?;
        let Some((index, code)) = find_kernel(self.listed(), name)?.zip(code) else {
            let closures = self.closures.iter().map(|closure| &closure.info);
            return Err(no_such_kernel(closures.chain(self.listed())));
        };
        Ok(Arc::new(match code {
            Code::Native(library) => HostFunction::Compiled(Compiled {
                library,
                index,
                cores: self.cores,
                checks_overwrites: self.checks_overwrites,
                was_short: AtomicBool::new(false),
            }),
            Code::Ptx(module) => HostFunction::Interpreted(module.kernel(index, self.cores)?),
        }))
    }
}

pub(in crate::backend) enum HostFunction {
    Rust(Arc<RustForm>, KernelInfo),
    Compiled(Compiled),
    Interpreted(Interpreted),
}

impl Function for HostFunction {
    fn info(&self) -> &KernelInfo {
        match self {
            Self::Rust(_, info) => info,
            Self::Compiled(kernel) => &kernel.library.kernels()[kernel.index],
            Self::Interpreted(kernel) => &kernel.info,
        }
    }

    fn read_only(&self) -> &[usize] {
        match self {
            Self::Interpreted(kernel) => &kernel.read_only,
            Self::Rust(..) | Self::Compiled(_) => &[],
        }
    }

    fn max_resident_blocks(&self, shape: LaunchShape) -> Result<u32> {
        match self {
            // A Rust kernel may stand in for one that the engine would run.
            Self::Rust(..) => Ok(resident_blocks(None, shape)),
            Self::Interpreted(kernel) => Ok(resident_blocks(Some(kernel), shape)),
            Self::Compiled(_) => Err(Error::new(
                ErrorKind::Unsupported,
                "the C++ compiler's code runs one block after another, so it has no cooperative \
                 launches and no clusters: choose `CpuEngine::Ptx`",
            )),
        }
    }

    fn as_rust(&self) -> Option<&RustForm> {
        match self {
            Self::Rust(closure, _) => Some(closure),
            Self::Compiled(_) | Self::Interpreted(_) => None,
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

    /// Runs the kernel to its end, or until it notices that `stop` is set.
    ///
    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
    pub(super) unsafe fn run(
        &self,
        shape: LaunchShape,
        args: &ArgPack,
        stop: &AtomicBool,
    ) -> Result<()> {
        let outcome = match self {
            // SAFETY: the launch was checked against the closure's slices, and the scheduler
            // keeps other operations off them.
            Self::Rust(closure, _) => foreign(|| unsafe { closure.body.run(shape, args) })
                .map_err(|panic| format!("it panicked: {panic}")),
            // SAFETY: the caller's promise.
            Self::Compiled(kernel) => unsafe { kernel.run(shape, args, stop)? },
            // SAFETY: the caller's promise.
            Self::Interpreted(kernel) => unsafe { kernel.run(shape, args, stop)? },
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
    checks_overwrites: bool,
    /// Whether the last launch was short, so that the next begins on one core.
    was_short: AtomicBool,
}

impl Compiled {
    /// Gives the kernel's fault, if it had one. After an outer error no block has run.
    ///
    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
    unsafe fn run(
        &self,
        shape: LaunchShape,
        args: &ArgPack,
        stop: &AtomicBool,
    ) -> Result<Result<(), String>> {
        let describe = |buffer: UsedBuffer| host::Buffer {
            number: buffer.number,
            address: buffer.region.address() as usize,
            len: buffer.region.len,
            is_written: buffer.is_written,
            must_be_written: buffer.is_overwritten && self.checks_overwrites,
            is_declared: buffer.is_declared,
        };
        let buffers = match self.library.is_checked() {
            true => args.buffers().map(describe).collect(),
            false => Vec::new(),
        };
        let mut pointers = Pointers::new();
        let params = LaunchParams {
            grid: shape.grid,
            block: shape.block,
            shared_bytes: shape.shared_bytes,
            args: args.pointers(&mut pointers),
            buffers: &buffers,
        };
        // SAFETY: the caller's promise.
        let grid = unsafe { self.library.grid(self.index, &params) };
        let grid = grid.map_err(Error::from_compiler)?;
        let mut runner = grid.runner().map_err(Error::from_compiler)?;
        match shape.block_count() {
            // SAFETY: the block is the grid's, and this thread has one runner.
            1 if !stop.load(Relaxed) => unsafe { runner.run(0..1) },
            total => self.spread(&grid, &mut runner, total, stop),
        }
        drop(runner);
        Ok(match stop.load(Relaxed) {
            true => Err("it was stopped".to_owned()),
            false => grid.finish(),
        })
    }

    /// Runs the `total` blocks of `grid` with `runner`, and with as many other cores as pay off.
    fn spread(&self, grid: &Grid<'_>, runner: &mut Runner<'_>, total: u64, stop: &AtomicBool) {
        let cores = total.min(self.cores.min(grid.max_runners()) as u64);
        let piece = total.div_ceil(cores * PIECES_PER_CORE);
        let next = AtomicU64::new(0);
        let is_due =
            |first: u64| first < total && !grid.has_faulted_before(first) && !stop.load(Relaxed);
        // Runs pieces until none is left, or `goes_on` says no.
        let run_pieces = |runner: &mut Runner<'_>, goes_on: &dyn Fn() -> bool| loop {
            let first = next.fetch_add(piece, Relaxed);
            if !is_due(first) {
                return;
            }
            // SAFETY: the blocks are of the grid, and each thread has one runner. CUDA runs the
            // blocks of a grid in any order or at once.
            unsafe { runner.run(first..total.min(first + piece)) };
            if !goes_on() {
                return;
            }
        };
        if cores == 1 {
            return run_pieces(runner, &|| true);
        }

        let start = Instant::now();
        let is_short = || start.elapsed() < SHORT_LAUNCH;
        if self.was_short.load(Relaxed) {
            run_pieces(runner, &is_short);
        }
        if is_due(next.load(Relaxed)) {
            let helpers = cores.min(total.div_ceil(piece)) - 1;
            let help = || {
                if let Some(mut helper) = grid.helper() {
                    run_pieces(&mut helper, &|| true);
                }
            };
            threads::share_beside(helpers as usize, &help, || run_pieces(runner, &|| true));
        }
        self.was_short.store(is_short(), Relaxed);
    }
}
