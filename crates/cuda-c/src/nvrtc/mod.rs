//! CUDA C for an NVIDIA GPU, through NVRTC.
//!
//! The PTX of a compile lists the kernels, and their mangled names mostly give their signatures.
//! Where they do not, as for `extern "C"`, a second compile asks for them by name.

mod choice;
mod diagnosis;
mod dialect;
mod places;
mod program;
#[cfg(test)]
mod small_float_tests;
#[cfg(test)]
mod tests;
mod toolkit;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use self::choice::Choice;
pub use self::choice::{CPU_ARCHITECTURE, Gpu};
pub use self::diagnosis::{Finding, diagnose};
use self::dialect::Dialect;
pub use self::dialect::JitOptions;
pub use self::places::places_of;
use self::program::{Failure, Nvrtc, Output, Request};
use self::toolkit::Toolkit;
use super::cache::{Cache, Key};
use super::gpu_options::Architecture;
use super::lexer::{self, Code, Kind};
use super::single_flight::{self, IsWanted, SingleFlight};
use super::unit::Unit;
use super::{declarations, exit, mangling, ptx};
use crate::error::Result;
use crate::signature::KernelInfo;
use crate::source::CudaSource;

/// A module that a driver can load.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// A cubin, or PTX that ends in a NUL.
    pub image: Vec<u8>,
    /// In order of name.
    pub kernels: Vec<KernelInfo>,
    /// The `__device__` and `__constant__` variables, as C++ name and symbol.
    pub globals: Vec<(String, String)>,
    /// The version and the path of the NVRTC that made it.
    pub compiler: String,
    /// What the driver must be told when it loads the image.
    pub jit: JitOptions,
}

/// Compiles `source` with the first NVRTC that suits `gpu`, or finds it in the cache.
pub fn compile(source: &CudaSource, gpu: Gpu, is_wanted: IsWanted<'_>) -> Result<Compiled> {
    let unit = Unit::gather(source)?;
    let asked = source.gpu.architecture.as_deref().map(Architecture::parse);
    compile_unit(&unit, choice::choose(gpu, asked.transpose()?)?, is_wanted)
}

/// Compiles `source` to PTX with source lines, for an interpreter. It needs no driver and no GPU.
pub fn compile_for_cpu(source: &CudaSource, is_wanted: IsWanted<'_>) -> Result<Compiled> {
    let mut source = source.clone();
    source.gpu.line_info = true;
    let unit = Unit::gather(&source)?;
    let asked = source.gpu.architecture.as_deref().map(Architecture::parse);
    compile_unit(&unit, choice::for_cpu(asked.transpose()?)?, is_wanted)
}

fn compile_unit(unit: &Unit<'_>, choice: Choice, is_wanted: IsWanted<'_>) -> Result<Compiled> {
    let cache = Cache::open();
    let toolkit = Toolkit::find(&unit.source.include_dirs, choice.nvrtc, cache.as_ref());
    compile_with(unit, choice, &toolkit, cache.as_ref(), is_wanted)
}

fn compile_with(
    unit: &Unit<'_>,
    Choice {
        nvrtc,
        architecture,
    }: Choice,
    toolkit: &Toolkit,
    cache: Option<&Cache>,
    is_wanted: IsWanted<'_>,
) -> Result<Compiled> {
    static COMPILES: SingleFlight<Compiled> = SingleFlight::new();

    let mut key = unit.key("nvrtc").filter(|_| !dialect::names_files(unit));
    if let Some(key) = &mut key {
        key.add_all(&Dialect::Toolkit.options(unit, toolkit, architecture));
        key.add(format!("{:?}", nvrtc.version));
        key.add_file_identity(&nvrtc.path);
        let included = (unit.system_headers.iter()).filter_map(|name| toolkit.locate(name));
        for file in toolkit.landmarks().chain(included) {
            key.add_file_identity(&file);
        }
    }
    let flight = key.as_ref().map(|key| unit.flight_key(key));
    COMPILES.share(flight.as_ref(), is_wanted, |is_wanted| {
        let compilation = Compilation {
            nvrtc,
            architecture,
            unit,
            toolkit,
            cache: cache.zip(key.as_ref()),
            started: Instant::now(),
            is_wanted,
        };
        compilation.compile()
    })
}

/// The kernels in order of name. An instance has the name by which it was asked for.
fn name_kernels(unit: &Unit<'_>, output: &Output) -> Result<Vec<KernelInfo>> {
    let (entries, mut kernels) = (ptx::kernels(&output.ptx), Vec::<KernelInfo>::new());
    for (name, symbol) in unit.source.instances.iter().zip(&output.lowered) {
        let entry = (entries.iter().find(|entry| entry.symbol == *symbol))
            .ok_or_else(|| unit.error(&format!("`{name}` is not a __global__ function")))?;
        if !kernels
            .iter()
            .any(|known| mangling::same_name(&known.name, name))
        {
            let name = name.clone();
            kernels.push(KernelInfo {
                name,
                ..entry.clone()
            });
        }
    }
    let unasked = |entry: &KernelInfo| !output.lowered.contains(&entry.symbol);
    kernels.extend(entries.into_iter().filter(unasked));
    kernels.sort_by(|a, b| (&a.name, &a.symbol).cmp(&(&b.name, &b.symbol)));
    Ok(kernels)
}

/// Puts the likely cause in front of a log that would not name it, and the compiler behind it.
fn explain(unit: &Unit<'_>, nvrtc: &Nvrtc, log: &str) -> String {
    let has_launch = log.contains("<<<") && unit.texts().any(|text| text.contains("<<<"));
    let cause = match has_launch {
        true => {
            "host code with <<<>>> and dynamic parallelism are not supported: keep only device code \
             in the source, and launch from Rust\n"
        }
        false => "",
    };
    format!("{cause}{}\n(compiled by {nvrtc})", log.trim_end())
}

/// Orders the logs of one source in several dialects: the least is likeliest to tell of the source's
/// own faults. A missing header ends a compile at its first error.
fn distance_from_success(log: &str) -> (bool, usize) {
    (
        log.contains("catastrophic error"),
        log.matches("error").count(),
    )
}

/// What one run of NVRTC is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Code,
    Signatures,
}

struct Compilation<'a> {
    nvrtc: &'static Nvrtc,
    architecture: Architecture,
    unit: &'a Unit<'a>,
    toolkit: &'a Toolkit,
    /// With the key of all that the compilation's runs have in common.
    cache: Option<(&'a Cache, &'a Key)>,
    started: Instant,
    is_wanted: IsWanted<'a>,
}

impl Compilation<'_> {
    fn compile(&self) -> Result<Compiled> {
        let instances = &self.unit.source.instances;
        let (dialect, output) = match self.run(Goal::Code, instances, &Dialect::ALL) {
            Ok(accepted) => accepted,
            Err(Failure::Rejected(log)) => {
                return Err(self.unit.error(&explain(self.unit, self.nvrtc, &log)));
            }
            Err(Failure::Broken(error)) => return Err(error),
        };
        let mut kernels = name_kernels(self.unit, &output)?;
        self.complete_signatures(&mut kernels, dialect)?;
        let mut globals = ptx::globals(&output.ptx);
        globals.sort();
        let options = dialect.options(self.unit, self.toolkit, self.architecture);
        Ok(Compiled {
            jit: match self.architecture.is_virtual {
                true => JitOptions::among(&options),
                false => JitOptions::default(),
            },
            image: match self.architecture.is_virtual {
                true => (output.ptx + "\0").into_bytes(),
                false => output.cubin,
            },
            kernels,
            globals,
            compiler: self.nvrtc.to_string(),
        })
    }

    /// Asks for the signatures that symbols did not give. If that fails they stay as they are.
    fn complete_signatures(&self, kernels: &mut [KernelInfo], dialect: Dialect) -> Result<()> {
        // The type of an overloaded name cannot be asked for.
        let names = Vec::from_iter(kernels.iter().map(|kernel| kernel.name.clone()));
        let mut incomplete = Vec::from_iter(kernels.iter_mut().filter(|kernel| {
            !kernel.params.as_deref().is_some_and(mangling::is_complete)
                && names.iter().filter(|&name| *name == kernel.name).count() == 1
        }));
        if incomplete.is_empty() {
            return Ok(());
        }
        let scopes = self.scopes_of_c_kernels();
        let probe = |kernel: &KernelInfo| {
            let scope = scopes.iter().find(|(_, name)| *name == kernel.symbol);
            let scope = scope.map_or("", |(scope, _)| scope);
            let function = format!("decltype({scope}{})", kernel.name);
            format!("&stream_executor::probe<stream_executor::SignatureOf<{function}>>")
        };
        while !incomplete.is_empty() {
            let probes = incomplete.iter().map(|kernel| probe(kernel));
            match self.run(Goal::Signatures, &Vec::from_iter(probes), &[dialect]) {
                Ok((_, output)) => {
                    for (kernel, probe) in incomplete.drain(..).zip(output.lowered) {
                        kernel.params = mangling::probed_params(&probe).or(kernel.params.take());
                    }
                }
                Err(Failure::Rejected(log)) => {
                    tracing::debug!(log, "some signatures stay untyped");
                    // The log quotes each name that cannot be asked for. The rest may be.
                    let count = incomplete.len();
                    incomplete.retain(|kernel| !log.contains(&probe(kernel)));
                    if incomplete.len() == count {
                        break;
                    }
                }
                Err(Failure::Broken(error)) => return Err(error),
            }
        }
        Ok(())
    }

    /// The namespace and name of each `extern "C"` kernel that is in one: its symbol does not tell.
    fn scopes_of_c_kernels(&self) -> Vec<(String, &str)> {
        let mut scopes = Vec::new();
        for text in self.unit.texts() {
            let tokens = lexer::tokens(text).filter(|token| token.kind != Kind::Directive);
            let code = Code::new(tokens.collect());
            let kernels = declarations::find(&code).kernels.into_iter();
            scopes.extend(kernels.map(|kernel| (kernel.scope, code.text(kernel.identifier))));
        }
        scopes
    }

    /// The output in the first of `dialects` that accepts the source, from the cache if it is there.
    fn run(
        &self,
        goal: Goal,
        expressions: &[String],
        dialects: &[Dialect],
    ) -> Result<(Dialect, Output), Failure> {
        let entry = self.cache.map(|(cache, key)| {
            (
                cache,
                key.clone().add([goal as u8]).add_all(expressions).clone(),
            )
        });
        if let Some(found) = entry
            .as_ref()
            .and_then(|(cache, key)| decode(cache.get(key)?))
        {
            return Ok(found);
        }
        let (mut logs, mut tried) = (Vec::new(), None);
        for &dialect in dialects {
            let request = self.request(goal, expressions, dialect);
            if tried.replace(request.headers.clone()).as_ref() == Some(&request.headers) {
                continue;
            }
            match self.run_in_time(request) {
                Ok(output) => {
                    if let Some((cache, key)) = &entry {
                        cache.put(key, &encode(dialect, &output));
                    }
                    return Ok((dialect, output));
                }
                // The assembler comes after all that a dialect could change.
                Err(Failure::Rejected(log)) if !log.starts_with("ptxas") => logs.push(log),
                Err(failure) => return Err(failure),
            }
        }
        let best = logs
            .into_iter()
            .min_by_key(|log| distance_from_success(log));
        Err(Failure::Rejected(best.unwrap_or_default()))
    }

    fn request(&self, goal: Goal, expressions: &[String], dialect: Dialect) -> Request {
        let architecture = Architecture {
            is_virtual: self.architecture.is_virtual || goal == Goal::Signatures,
            ..self.architecture
        };
        let ours = dialect.headers(self.unit, self.toolkit, goal == Goal::Signatures);
        Request {
            name: self.unit.source.name.clone(),
            text: self.unit.text.clone(),
            headers: self.unit.headers.iter().cloned().chain(ours).collect(),
            options: dialect.options(self.unit, self.toolkit, architecture),
            expressions: expressions.to_vec(),
            wants_cubin: !architecture.is_virtual,
            stop: Arc::default(),
        }
    }

    /// NVRTC stops only between steps, and before 12.8 not at all. A compile that is late is left
    /// behind on its own thread, so that its load fails on time. One that nobody wants is waited
    /// for, so that it counts against the caller's bound on threads until it has ended.
    fn run_in_time(&self, request: Request) -> Result<Output, Failure> {
        let (nvrtc, stop) = (self.nvrtc, request.stop.clone());
        let keep_waiting = || {
            let is_wanted = (self.is_wanted)();
            let is_late = self.started.elapsed() >= self.unit.source.time_limit;
            stop.store(is_late || !is_wanted, Relaxed);
            match is_late && is_wanted {
                true => Err(self.unit.timed_out()),
                false => Ok(()),
            }
        };
        if !(self.is_wanted)() {
            return Err(Failure::Broken(single_flight::abandoned()));
        }
        keep_waiting()
            .and_then(|()| exit::run_protected_while(move || nvrtc.compile(&request), keep_waiting))
            .map_err(Failure::Broken)?
    }
}

fn encode(dialect: Dialect, output: &Output) -> Vec<Vec<u8>> {
    let mut fields = vec![
        vec![dialect as u8],
        output.ptx.clone().into(),
        output.cubin.clone(),
    ];
    fields.extend(output.lowered.iter().map(|symbol| symbol.clone().into()));
    fields
}

fn decode(fields: Vec<Vec<u8>>) -> Option<(Dialect, Output)> {
    let mut fields = fields.into_iter();
    let number = fields.next()?;
    let dialect = Dialect::ALL
        .into_iter()
        .find(|&dialect| number == [dialect as u8])?;
    let output = Output {
        ptx: String::from_utf8(fields.next()?).ok()?,
        cubin: fields.next()?,
        lowered: fields
            .map(String::from_utf8)
            .collect::<Result<_, _>>()
            .ok()?,
    };
    Some((dialect, output))
}
