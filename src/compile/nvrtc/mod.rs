//! CUDA C for an NVIDIA GPU, through NVRTC.
//!
//! The PTX of a compile lists the kernels, and their mangled names mostly give their signatures.
//! Where they do not, as for `extern "C"`, a second compile asks for them by name.

mod program;
#[cfg(test)]
mod tests;
mod toolkit;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use self::program::{Failure, Nvrtc, Output, Request};
use self::toolkit::Toolkit;
use super::cache::{Cache, Key};
use super::exit::{self, Chore};
use super::lexer::{self, Code, Kind};
use super::unit::Unit;
use super::{declarations, headers, mangling, ptx};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::signature::KernelInfo;
use crate::types::source::CudaSource;

/// NVRTC recurses on nested expressions, and expects the stack of a main thread or more.
const STACK_BYTES: usize = 64 << 20;
/// How long an exiting process waits for a compile, which cannot be interrupted.
const EXIT_PATIENCE: Duration = Duration::from_secs(120);
/// NVRTC makes statics as it goes, most of them early on. This often, and then ever less so, the
/// waiting thread moves our exit hook ahead of their destructors.
const FIRST_PAUSE: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(crate) struct Compiled {
    /// A cubin, or PTX that ends in a NUL.
    pub(crate) image: Vec<u8>,
    pub(crate) kernels: Vec<KernelInfo>,
    /// The `__device__` and `__constant__` variables, as C++ name and symbol.
    pub(crate) globals: Vec<(String, String)>,
}

/// Compiles for a device of the given compute capability.
pub(crate) fn compile(source: &CudaSource, capability: (u32, u32)) -> Result<Compiled> {
    let unit = Unit::gather(source)?;
    let toolkit = Toolkit::find(&source.include_dirs, &Nvrtc::get()?.path);
    compile_with(unit, capability, toolkit, Cache::open())
}

fn compile_with(
    unit: Unit<'_>,
    capability: (u32, u32),
    toolkit: Toolkit,
    cache: Option<Cache>,
) -> Result<Compiled> {
    let (nvrtc, source) = (Nvrtc::get()?, unit.source);
    let wanted = capability.0 * 10 + capability.1;
    let Some(&arch) = nvrtc.archs.iter().filter(|&&arch| arch <= wanted).max() else {
        let (major, minor) = nvrtc.version;
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "NVRTC {major}.{minor} no longer compiles for sm_{wanted}: install an older one"
            ),
        ));
    };
    let job = Job {
        toolkit,
        cache,
        started: Instant::now(),
        nvrtc,
        unit,
        arch,
    };
    let goal = if arch == wanted {
        Goal::Cubin
    } else {
        Goal::Ptx
    };
    let output = job
        .run(source.instances.clone(), goal)
        .map_err(|failure| match failure {
            Failure::Rejected(log) => job.unit.error(&explain(&job.unit, log)),
            Failure::Broken(error) => error,
        })?;
    let mut kernels = name_kernels(&job.unit, &output)?;
    job.complete_signatures(&mut kernels)?;
    let mut globals = ptx::globals(&output.ptx);
    globals.sort();
    let image = match goal == Goal::Cubin {
        true => output.cubin,
        false => (output.ptx + "\0").into_bytes(),
    };
    Ok(Compiled {
        image,
        kernels,
        globals,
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

/// Puts the likely cause in front of a log that would not name it.
fn explain(unit: &Unit<'_>, log: String) -> String {
    if log.contains("<<<") && unit.texts().any(|text| text.contains("<<<")) {
        return "host code with <<<>>> and dynamic parallelism are not supported: keep only device \
                code in the source, and launch from Rust\n"
            .to_owned() + &log;
    }
    log
}

/// What one run of NVRTC is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Cubin,
    Ptx,
    Signatures,
}

struct Job<'a> {
    nvrtc: &'static Nvrtc,
    unit: Unit<'a>,
    toolkit: Toolkit,
    cache: Option<Cache>,
    arch: u32,
    started: Instant,
}

impl Job<'_> {
    /// Asks for the signatures that symbols did not give. If that fails they stay as they are.
    fn complete_signatures(&self, kernels: &mut [KernelInfo]) -> Result<()> {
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
            match self.run(probes.collect(), Goal::Signatures) {
                Ok(output) => {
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

    fn run(&self, expressions: Vec<String>, goal: Goal) -> Result<Output, Failure> {
        let options = self.options(goal);
        let cached = self.cache.as_ref().zip(self.key(&options, &expressions));
        if let Some(output) = (cached.as_ref()).and_then(|(cache, key)| decode(cache.get(key)?)) {
            return Ok(output);
        }
        let ours = headers::for_nvrtc(&self.unit, goal == Goal::Signatures, |header| {
            self.toolkit.has(header)
        });
        let output = self.run_in_time(Request {
            name: self.unit.source.name.clone(),
            text: self.unit.text.clone(),
            headers: self.unit.headers.iter().cloned().chain(ours).collect(),
            options,
            expressions,
            wants_cubin: goal == Goal::Cubin,
            deadline: self.started.checked_add(self.unit.source.time_limit),
        })?;
        if let Some((cache, key)) = cached {
            let lowered = output.lowered.iter().map(String::as_bytes);
            let fields = [output.ptx.as_bytes(), &output.cubin].into_iter();
            cache.put(&key, &Vec::from_iter(fields.chain(lowered)));
        }
        Ok(output)
    }

    fn options(&self, goal: Goal) -> Vec<String> {
        let target = if goal == Goal::Cubin { "sm" } else { "compute" };
        let mut options = vec![
            format!("--gpu-architecture={target}_{}", self.arch),
            format!("--pre-include={}", headers::START),
            "--std=c++17".into(),
            // Host cannot tell a function with no qualifier from a `__device__` one either.
            "--device-as-default-execution-space".into(),
            "--disable-warnings".into(),
        ];
        if self.unit.source.fast_math {
            options.push("--use_fast_math".into());
        }
        let dirs = self.toolkit.dirs.iter().chain(&self.unit.unseen_dirs);
        options.extend(dirs.map(|dir| format!("--include-path={}", dir.display())));
        options.extend_from_slice(&self.unit.defines);
        options
    }

    fn key(&self, options: &[String], expressions: &[String]) -> Option<Key> {
        let mut key = self.unit.key("nvrtc")?;
        key.add_all(options).add_all(expressions);
        key.add(format!("{:?}", self.nvrtc.version));
        key.add_file_identity(&self.nvrtc.path);
        for file in self.toolkit.landmarks() {
            key.add_file_identity(&file);
        }
        Some(key)
    }

    /// NVRTC stops only between steps, and before 12.8 not at all. So it gets a thread of its own,
    /// which is left behind if it is late.
    fn run_in_time(&self, request: Request) -> Result<Output, Failure> {
        let (nvrtc, (sender, receiver)) = (self.nvrtc, mpsc::channel());
        std::thread::Builder::new()
            .name("se-nvrtc".into())
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let listed = exit::list(Chore::Await(Instant::now() + EXIT_PATIENCE));
                let result = nvrtc.compile(&request);
                exit::overtake_destructors();
                drop(listed);
                sender.send(result).ok()
            })
            .map_err(|error| {
                let message = format!("cannot start a thread for NVRTC: {error}");
                Failure::Broken(Error::new(ErrorKind::OutOfMemory, message))
            })?;
        let mut pause = FIRST_PAUSE;
        loop {
            let left = (self.unit.source.time_limit).saturating_sub(self.started.elapsed());
            let received = receiver.recv_timeout(pause.min(left));
            exit::overtake_destructors();
            match received {
                Ok(result)
                    if result.is_ok() || self.started.elapsed() < self.unit.source.time_limit =>
                {
                    return result;
                }
                Err(RecvTimeoutError::Timeout) if pause < left => pause += pause / 128,
                _ => return Err(Failure::Broken(self.unit.timed_out())),
            }
        }
    }
}

fn decode(fields: Vec<Vec<u8>>) -> Option<Output> {
    let mut fields = fields.into_iter();
    Some(Output {
        ptx: String::from_utf8(fields.next()?).ok()?,
        cubin: fields.next()?,
        lowered: fields
            .map(String::from_utf8)
            .collect::<Result<_, _>>()
            .ok()?,
    })
}
