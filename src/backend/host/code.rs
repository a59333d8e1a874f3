//! Choosing the form of a module that runs on the CPU, and the engine that runs it.

use std::sync::Arc;
use std::time::Instant;

use cuda_c::gpu_options;
use cuda_c::host::{self, CheckLevel, Library};
use cuda_c::source::CudaSource;

use super::interpreted::{Origin, PtxModule};
use super::settings::Settings;
use crate::threads::{DropOnWorker, Interest};
use crate::types::config::KernelChecks;
use crate::types::cpu_engine::CpuEngine;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::form::Form;
use crate::types::signature::KernelInfo;

pub(super) type SharedLibrary = Arc<DropOnWorker<Library>>;

/// The part of a module that is not Rust, loaded by one of the two engines.
#[derive(Clone)]
pub(super) enum Code {
    Native(SharedLibrary),
    Ptx(Arc<PtxModule>),
}

impl Code {
    /// Loads the source among `forms`, or else their PTX. Returns `None` if they have neither.
    ///
    /// The outer error is a fault in the source, which fails the load. The inner one says why no
    /// form can run here, which a module's Rust kernels can make up for.
    pub(super) fn load(
        forms: &[Form],
        settings: Settings,
        interest: &Interest,
    ) -> Result<Option<Result<Self>>> {
        let mut passed_over = None;
        if let Some(source) = best_source(forms)? {
            match Self::compile(source, settings, interest) {
                Ok(code) => return Ok(Some(Ok(code))),
                Err(error) if error.is_platform_limitation() => passed_over = Some(error),
                Err(error) => return Err(error),
            }
        }
        for form in images(forms) {
            match PtxModule::open(form, settings) {
                Ok(module) => return Ok(Some(Ok(Self::Ptx(Arc::new(module))))),
                Err(error) => passed_over = Some(error.after(passed_over, "and of the next form")),
            }
        }
        Ok(passed_over.map(Err))
    }

    fn compile(source: &CudaSource, settings: Settings, interest: &Interest) -> Result<Self> {
        let through_ptx = || PtxModule::compile(source, settings, interest).map(Arc::new);
        let engine = CpuEngine::or_default(settings.engine)?;
        if engine == CpuEngine::Ptx {
            return through_ptx().map(Self::Ptx);
        }
        let checks = match settings.checks() {
            KernelChecks::Off => CheckLevel::Off,
            KernelChecks::Memory => CheckLevel::Memory,
            KernelChecks::MemoryAndRaces => CheckLevel::MemoryAndRaces,
        };
        let start = Instant::now();
        let first = match host::build(source, checks, &|| interest.is_alive()) {
            Ok(library) => return Ok(Self::Native(Arc::new(DropOnWorker::new(library)))),
            Err(error) => Error::from_compiler(error),
        };
        // The engines differ in some results, so a busy machine must not change which one runs.
        let is_lasting = match first.kind() {
            ErrorKind::Compile => start.elapsed() < source.time_limit,
            ErrorKind::Unavailable => !host::has_compiler(),
            kind => kind == ErrorKind::Unsupported,
        };
        if engine == CpuEngine::Native || !is_lasting {
            return Err(first);
        }
        tracing::debug!(source = source.name, %first, "trying the PTX engine");
        through_ptx().map(Self::Ptx).map_err(|second| {
            let kind = match second.is_platform_limitation() {
                true => first.kind(),
                false => second.kind(),
            };
            let message = format!(
                "{first}\nThe PTX engine, which runs inline PTX, wmma and CUB too, was tried next: \
                 {second}"
            );
            Error::new(kind, message)
        })
    }

    pub(super) fn origin(&self) -> Origin {
        match self {
            Self::Native(_) => Origin::Source,
            Self::Ptx(module) => module.origin,
        }
    }

    pub(super) fn kernels(&self) -> &[KernelInfo] {
        match self {
            Self::Native(library) => library.kernels(),
            Self::Ptx(module) => &module.kernels,
        }
    }

    pub(super) fn has_variables(&self) -> bool {
        match self {
            Self::Native(library) => library.has_globals(),
            Self::Ptx(module) => module.has_variables(),
        }
    }

    /// Looks up the address and size of a variable.
    pub(super) fn variable(&self, name: &str) -> Option<(u64, usize)> {
        match self {
            Self::Native(library) => library.global(name).map(|(at, size)| (at as u64, size)),
            Self::Ptx(module) => module.variable(name),
        }
    }
}

fn best_source(forms: &[Form]) -> Result<Option<&CudaSource>> {
    let sources = forms.iter().filter_map(|form| match form {
        Form::Cuda(source) => Some(source),
        _ => None,
    });
    // Only one source is compiled here, but a GPU may take any of them.
    for source in sources.clone() {
        gpu_options::check(&source.gpu).map_err(Error::from_compiler)?;
    }
    // Source for one architecture is likely to hold instructions that only a GPU has.
    Ok(sources.min_by_key(|source| source.gpu.architecture.is_some()))
}

/// Returns the forms that may hold PTX, best first. PTX for a later GPU than the engine imitates is
/// likely to hold instructions that the engine lacks.
fn images(forms: &[Form]) -> Vec<&Form> {
    let rank = |form: &Form| match form {
        Form::Ptx(text) if cuda_c::ptx::target(text) > Some(cuda_c::nvrtc::CPU_ARCHITECTURE) => {
            Some(2)
        }
        Form::Ptx(_) => Some(0),
        Form::Fatbin(_) => Some(1),
        _ => None,
    };
    let mut images = Vec::from_iter(forms.iter().filter(|form| rank(form).is_some()));
    images.sort_by_key(|form| rank(form));
    images
}
