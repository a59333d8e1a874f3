//! Modules and kernels that run on the PTX engine.

use std::sync::Once;
use std::sync::atomic::AtomicBool;

use cuda_c::source::CudaSource;
use cuda_c::{mangling, nvrtc, stdout};

use super::settings::Settings;
use crate::threads::{self, DropOnWorker, Interest};
use crate::types::args::ArgPack;
use crate::types::config::KernelChecks;
use crate::types::dims::LaunchShape;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::signature::KernelInfo;

/// The most static shared memory that a kernel may have on any GPU.
const MAX_STATIC_SHARED_BYTES: usize = 48 << 10;

/// The form of a module that its code has come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::backend) enum Origin {
    Source,
    Ptx,
    Fatbin,
}

pub(super) struct PtxModule {
    module: DropOnWorker<ptx::Module>,
    pub(super) origin: Origin,
    pub(super) kernels: Vec<KernelInfo>,
    /// The C++ name and the symbol of each variable that is the user's own.
    variables: Vec<(String, String)>,
    settings: Settings,
}

impl PtxModule {
    /// Opens a form that is PTX or a fatbin.
    pub(super) fn open(form: &Form, settings: Settings) -> Result<Self> {
        match form {
            Form::Ptx(text) => Self::new(text, Origin::Ptx, settings),
            Form::Fatbin(image) => {
                let text = ptx::ptx_in_fatbin(image).map_err(from_engine)?;
                Self::new(&text, Origin::Fatbin, settings)
            }
            _ => unreachable!("no other form holds PTX"),
        }
    }

    /// Has NVRTC make PTX of `source`, and opens that.
    pub(super) fn compile(
        source: &CudaSource,
        settings: Settings,
        interest: &Interest,
    ) -> Result<Self> {
        let made = nvrtc::compile_for_cpu(source, &|| interest.is_alive())
            .map_err(Error::from_compiler)?;
        let text = String::from_utf8_lossy(&made.image);
        // The compiler knows more of the signatures than the PTX tells.
        let module = Self {
            kernels: made.kernels,
            ..Self::new(&text, Origin::Source, settings)?
        };
        // NVRTC has not run its assembler, which would refuse bad inline PTX and too much shared
        // memory. What the engine merely lacks fails only the kernel that needs it.
        let decoded = (0..module.kernels.len()).map(|index| module.kernel(index, 1));
        let mut errors = decoded.filter_map(Result::err);
        match errors.find(|error| error.kind() == ErrorKind::Compile) {
            Some(error) => Err(error),
            None => Ok(module),
        }
    }

    fn new(text: &str, origin: Origin, settings: Settings) -> Result<Self> {
        warn_if_unoptimised();
        let module = ptx::Module::open(text).map_err(from_engine)?;
        let named = |(symbol, _): (&str, _)| {
            cuda_c::ptx::users_name(symbol).map(|name| (name, symbol.to_owned()))
        };
        Ok(Self {
            kernels: module.signatures().iter().map(describe).collect(),
            variables: module.variables().into_iter().filter_map(named).collect(),
            module: DropOnWorker::new(module),
            origin,
            settings,
        })
    }

    pub(super) fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    /// Looks up the address and size of a variable, by its C++ name or its symbol.
    pub(super) fn variable(&self, name: &str) -> Option<(u64, usize)> {
        let mut listed = self.variables.iter();
        let (_, symbol) =
            listed.find(|(cpp, symbol)| symbol == name || mangling::same_name(cpp, name))?;
        let variable = self.module.variable(symbol)?;
        Some((variable.address as u64, variable.size))
    }

    /// Decodes the kernel at `index`, for launches that take up to `cores` cores.
    pub(super) fn kernel(&self, index: usize, cores: usize) -> Result<Interpreted> {
        let mut info = self.kernels[index].clone();
        let kernel = self.module.kernel(&info.symbol).map_err(from_engine)?;
        let shared_bytes = kernel.static_shared_bytes();
        if shared_bytes > MAX_STATIC_SHARED_BYTES {
            let message = format!(
                "`{}` has {shared_bytes} bytes of static shared memory, which is over the limit of \
                 {MAX_STATIC_SHARED_BYTES}",
                info.name
            );
            return Err(Error::new(ErrorKind::Compile, message));
        }
        info.static_shared_bytes = Some(shared_bytes as u32);
        Ok(Interpreted {
            read_only: info.untyped_where(|index| kernel.only_reads(index)),
            kernel: DropOnWorker::new(kernel),
            info,
            settings: self.settings,
            cores,
        })
    }
}

/// Returns how many blocks of `shape` the engine keeps running side by side, of `kernel` or else of the
/// smallest kernel.
pub(in crate::backend) fn resident_blocks(kernel: Option<&Interpreted>, shape: LaunchShape) -> u32 {
    let (kernel, threads) = (kernel.map(|it| &*it.kernel), shape.block_threads() as usize);
    ptx::max_resident_blocks(kernel, threads, shape.shared_bytes()) as u32
}

fn describe(signature: &ptx::Signature) -> KernelInfo {
    let sizes = Vec::from_iter(signature.parameters.iter().map(|parameter| parameter.size));
    let required_threads =
        (signature.required_block).and_then(|axes| axes.into_iter().try_fold(1, u32::checked_mul));
    KernelInfo {
        max_threads: required_threads.or(signature.max_threads),
        required_block: signature.required_block,
        ..mangling::describe(&signature.name, Some(&sizes))
    }
}

fn from_engine(error: ptx::Error) -> Error {
    let kind = match error.kind {
        ptx::ErrorKind::Malformed => ErrorKind::Compile,
        ptx::ErrorKind::Unsupported | ptx::ErrorKind::NotFound => ErrorKind::Unsupported,
        ptx::ErrorKind::TooLarge | ptx::ErrorKind::InvalidLaunch => ErrorKind::InvalidArgument,
    };
    Error::new(kind, error.to_string())
}

fn warn_if_unoptimised() {
    static WARNING: Once = Once::new();
    if !ptx::IS_OPTIMISED {
        WARNING.call_once(|| {
            tracing::warn!(
                "the PTX engine was built without optimisation, which makes it far slower: put \
                 `opt-level = 3` under `[profile.dev.package.stream-executor-ptx]` in Cargo.toml"
            );
        });
    }
}

pub(in crate::backend) struct Interpreted {
    kernel: DropOnWorker<ptx::Kernel>,
    pub(super) info: KernelInfo,
    /// The positions of the untyped parameters that the kernel is proved only to read through.
    pub(super) read_only: Vec<usize>,
    settings: Settings,
    cores: usize,
}

impl Interpreted {
    /// Runs the whole grid, unless `stop` is set first. The outer error says that nothing has run, and
    /// the inner one is a fault.
    ///
    /// # Safety
    /// As for [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
    pub(super) unsafe fn run(
        &self,
        shape: LaunchShape,
        args: &ArgPack,
        stop: &AtomicBool,
    ) -> Result<Result<(), String>> {
        let sizes = self.kernel.signature().parameters.iter().map(|p| p.size);
        if !sizes.eq(args.iter().map(|arg| arg.bytes.len())) {
            return Ok(Err(
                "its arguments do not have the sizes of its parameters".to_owned()
            ));
        }
        // SAFETY: the caller keeps the buffers alive, and other operations off them.
        let launch = unsafe { ptx::Launch::new(&self.kernel, self.config(shape, args)) };
        let launch = launch.map_err(from_engine)?;
        let helpers = shape.block_count().min(self.cores as u64) - 1;
        threads::share(helpers as usize, &|| launch.work(stop));
        let report = launch.finish();
        stdout::write(&report.output);
        match report.result {
            Err(fault) if fault.kind == ptx::FaultKind::NotStarted => {
                return Err(Error::new(ErrorKind::OutOfMemory, fault.to_string()));
            }
            Err(fault) => return Ok(Err(fault.to_string())),
            Ok(()) => {}
        }
        let mut uses = args.buffers().zip(report.buffers);
        Ok(
            match uses.find_map(|(buffer, used)| Some((buffer, used.first_unwritten?))) {
                Some((buffer, offset)) => Err(format!(
                    "nothing was written at offset {offset} of argument {} ({} bytes), which was \
                 passed with `as_write`",
                    buffer.number, buffer.region.len
                )),
                None => Ok(()),
            },
        )
    }

    fn config(&self, shape: LaunchShape, args: &ArgPack) -> ptx::LaunchConfig {
        let signature = self.kernel.signature();
        let mut arguments = vec![0; signature.parameter_bytes];
        for (parameter, arg) in signature.parameters.iter().zip(args.iter()) {
            arguments[parameter.offset..][..parameter.size].copy_from_slice(arg.bytes);
        }
        let buffers = args.buffers().map(|buffer| ptx::Buffer {
            address: buffer.region.address() as usize,
            size: buffer.region.len,
            origin: match buffer.is_declared {
                true => ptx::Origin::Declared(buffer.number),
                false => ptx::Origin::Argument(buffer.number),
            },
            is_writable: buffer.is_written,
            record_writes: buffer.is_overwritten && self.settings.checks_overwrites,
        });
        ptx::LaunchConfig {
            grid: shape.grid,
            block: shape.block,
            dynamic_shared_bytes: shape.shared_bytes as usize,
            arguments,
            buffers: buffers.collect(),
            find_races: self.settings.checks() == KernelChecks::MemoryAndRaces,
            lacks_grid_workspace: false,
        }
    }
}
