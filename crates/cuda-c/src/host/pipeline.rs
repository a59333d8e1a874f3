//! The steps from source to shared library: preprocess, rewrite, compile, assemble, inspect, link.

use std::fmt::Write;
use std::io;
use std::process::Command;
use std::time::Instant;

use super::checks::{ATTACH, constants, frames, instrument};
use super::image::Image;
use super::linked::Linked;
use super::listing::{Listing, OUR_HEADERS};
use super::object::Object;
use super::process::{Failure, MAX_OUTPUT_BYTES, Scratch};
use super::toolchain::{self, Toolchain};
use super::{RESUME, division, refusals, rewrite, thread_locals};
use crate::cache::{Cache, Key};
use crate::error::{Error, ErrorKind, Result};
use crate::headers;
use crate::shortage::Shortage;
use crate::single_flight::{self, IsWanted};
use crate::unit::{Unit, line_directive};

pub(super) fn compile(
    unit: &Unit<'_>,
    toolchain: &Toolchain,
    cache: Option<&Cache>,
    is_checked: bool,
    is_wanted: IsWanted<'_>,
) -> Result<Image> {
    let started = Instant::now();
    let mut first_error = None;
    // A place that cannot be written, or that fills up, gives way to the next.
    for scratch in Scratch::candidates(cache) {
        let pipeline = scratch.map(|scratch| Pipeline {
            unit,
            toolchain,
            cache,
            is_checked,
            is_wanted,
            scratch,
            started,
        });
        let failure = match pipeline
            .map_err(Failure::Io)
            .and_then(|pipeline| pipeline.run())
        {
            Ok(image) => return Ok(image),
            Err(failure) => failure,
        };
        let shortage = shortage_behind(&failure, unit);
        let is_about_the_place = matches!(
            (&shortage, &failure),
            (Some((Shortage::Disk, _)), _) | (None, Failure::Io(_))
        );
        let error = match shortage {
            Some((shortage, message)) => shortage.error(&message),
            None => report(failure, unit, toolchain),
        };
        if !is_about_the_place {
            return Err(error);
        }
        first_error.get_or_insert(error);
    }
    Err(first_error.expect("there is always a place to try"))
}

/// The shortage that caused `failure`, if one did, with the words that tell of it.
fn shortage_behind(failure: &Failure, unit: &Unit<'_>) -> Option<(Shortage, String)> {
    let message = match failure {
        Failure::Rejected(log) => log.clone(),
        Failure::NotStarted(error) | Failure::Io(error) => error.to_string(),
        Failure::TimedOut | Failure::Abandoned | Failure::TooMuchOutput => return None,
    };
    let is_quoted = |phrase: &str| unit.texts().any(|text| text.contains(phrase));
    Some((Shortage::named_in(&message, is_quoted)?, message))
}

fn report(failure: Failure, unit: &Unit<'_>, toolchain: &Toolchain) -> Error {
    match failure {
        Failure::Abandoned => single_flight::abandoned(),
        Failure::Rejected(log) => unit.error(&log),
        Failure::TimedOut => unit.timed_out(),
        Failure::TooMuchOutput => unit.error(&format!(
            "its macros expand to over {} MiB",
            MAX_OUTPUT_BYTES >> 20
        )),
        Failure::NotStarted(error) => toolchain::unavailable(&format!(
            "`{}` does not start ({error})",
            toolchain.program().display()
        )),
        Failure::Io(error) => Error::new(
            ErrorKind::Unavailable,
            format!(
                "compiling for the CPU needs a writable folder, which TMPDIR can name: {error}"
            ),
        ),
    }
}

struct Pipeline<'a> {
    unit: &'a Unit<'a>,
    toolchain: &'a Toolchain,
    cache: Option<&'a Cache>,
    is_checked: bool,
    is_wanted: IsWanted<'a>,
    scratch: Scratch,
    started: Instant,
}

impl Pipeline<'_> {
    fn run(&self) -> Result<Image, Failure> {
        let preprocessed = self.preprocess()?;
        let listing = Listing::new(&preprocessed);
        let source =
            rewrite::rewrite(&listing, &self.unit.source.instances).map_err(Failure::Rejected)?;
        let explain = |failure| match failure {
            Failure::Rejected(log) => Failure::Rejected(
                (source.assembly.blamed_in(&listing, &log))
                    .unwrap_or_else(|| refusals::explain(&listing, &log)),
            ),
            other => other,
        };

        let is_gnu = Toolchain::is_gnu(&preprocessed);
        let exposed = (self.is_checked && is_gnu).then(|| constants::expose(&source.text));
        let assembly = match exposed.flatten().map(|text| self.translate(&text, is_gnu)) {
            None | Some(Err(Failure::Rejected(_))) => self.translate(&source.text, is_gnu),
            Some(result) => result,
        };
        let (assembly, is_rebased) = assembly.map_err(explain)?;
        self.scratch.write("module.s", division::guard(&assembly))?;
        let mut assembler = self.toolchain.assembler();
        (self.call(assembler.args(["-c", "module.s", "-o", "module.o"]))).map_err(explain)?;

        let object = Object::parse(&std::fs::read(self.scratch.path("module.o"))?)
            .map_err(|error| Failure::NotStarted(io::Error::other(error)))?;
        if object.runs_on_load {
            return Err(Failure::Rejected(
                "error: static constructors and destructors are not supported: a variable outside \
                 a function needs a constant initializer, and no code may run as a module loads"
                    .into(),
            ));
        }
        let mut image = Image::describe(&source, &object).map_err(Failure::Rejected)?;

        let mut linker = self.toolchain.linker();
        if self.is_checked {
            self.build_checker(is_rebased)?;
            linker.arg(instrument::linker_option()).arg("checker.o");
        }
        (self.call(linker.args(["module.o", "-o", "module.so"]))).map_err(explain)?;
        image.library = std::fs::read(self.scratch.path("module.so"))?;
        let linked = Linked::parse(&image.library)
            .map_err(|error| Failure::NotStarted(io::Error::other(error)))?;
        // The linker has dropped the functions that no kernel reaches, and added some of its own.
        let is_called =
            |name: &str| linked.imports(name) && object.imports.iter().any(|i| i == name);
        refusals::check_exits(&listing, is_called).map_err(Failure::Rejected)?;
        if self.is_checked {
            let (_, extension) = frames::listing(is_gnu);
            let sizes = std::fs::read(self.scratch.path("output").with_extension(extension))?;
            frames::check(&String::from_utf8_lossy(&sizes), &image.library)
                .map_err(Failure::Rejected)?;
        }
        Ok(image)
    }

    /// Compiles preprocessed source to assembly, and says whether that is rebased ([`thread_locals`]).
    fn translate(&self, text: &str, is_gnu: bool) -> Result<(Vec<u8>, bool), Failure> {
        self.scratch.write("module.ii", text)?;
        let compile = |arguments: &[&str]| {
            let mut compiler = self.compiler();
            compiler.args(Toolchain::own_options(is_gnu));
            if self.is_checked {
                compiler.args(instrument::compiler_options(is_gnu));
                compiler.arg(frames::listing(is_gnu).0);
            }
            self.call(compiler.args(arguments).args(["-S", "-o", "output"]))?;
            Ok::<_, Failure>(std::fs::read(self.scratch.path("output"))?)
        };
        let prepare = |assembly: Vec<u8>| match self.is_checked {
            true => instrument::prepare_assembly(&assembly),
            false => assembly,
        };
        if thread_locals::APPLIES && is_gnu {
            let assembly = compile(&[thread_locals::OPTIONS, &["module.ii"]].concat())?;
            if let Some(rebased) = thread_locals::rebase(&prepare(assembly), RESUME) {
                return Ok((rebased, true));
            }
        }
        let assembly = if self.is_checked && !is_gnu {
            let unoptimised =
                compile(&["module.ii", "-emit-llvm", "-Xclang", "-disable-llvm-passes"])?;
            let checked = instrument::check_copies(&String::from_utf8_lossy(&unoptimised));
            self.scratch.write("module.ll", checked)?;
            compile(&["module.ll"])?
        } else {
            compile(&["module.ii"])?
        };
        Ok((prepare(assembly), false))
    }

    /// Makes `checker.o`, which is one for all modules that are rebased, and one for the rest.
    fn build_checker(&self, is_rebased: bool) -> Result<(), Failure> {
        let mut key = Key::new("checker");
        key.add([u8::from(is_rebased)]);
        self.toolchain.add_to(&mut key);
        if let Some(object) = self.cache.and_then(|cache| cache.get(&key)?.pop()) {
            return Ok(self.scratch.write("checker.o", object)?);
        }
        for (name, text) in headers::CHECKER {
            self.scratch.write(format!("checker/{name}"), text)?;
        }
        let compile = |options: &[&str]| {
            let mut compiler = self.toolchain.compiler(false);
            compiler.args(instrument::CHECKER_OPTIONS).args(options);
            self.call(compiler.args([
                "-Ichecker",
                "-S",
                "checker/se_checker.cc",
                "-o",
                "checker.s",
            ]))?;
            Ok::<_, Failure>(std::fs::read(self.scratch.path("checker.s"))?)
        };
        let assembly = if is_rebased {
            let rebased = thread_locals::rebase(&compile(thread_locals::OPTIONS)?, ATTACH);
            rebased.map_or_else(|| compile(&[thread_locals::KEEP_BASE]), Ok)?
        } else {
            compile(&[])?
        };
        self.scratch.write("checker.s", assembly)?;
        let mut assembler = self.toolchain.assembler();
        self.call(assembler.args(["-c", "checker.s", "-o", "checker.o"]))?;
        if let Some(cache) = self.cache {
            cache.put(&key, &[std::fs::read(self.scratch.path("checker.o"))?]);
        }
        Ok(())
    }

    fn preprocess(&self) -> Result<String, Failure> {
        let Unit { source, .. } = self.unit;
        for (name, text) in headers::for_host(self.unit) {
            self.scratch
                .write(format!("{OUR_HEADERS}/{name}"), text.as_bytes())?;
        }
        for (name, text) in &self.unit.headers {
            self.scratch
                .write(format!("headers/{name}"), text.as_bytes())?;
        }
        // The source's last line may end in a backslash.
        let mut main = line_directive(&source.name) + &self.unit.text + "\n";
        for (nth, name) in source.instances.iter().enumerate() {
            main += &line_directive(&format!("<instance {name}>"));
            let _ = writeln!(
                main,
                "constexpr auto {} = &{name};",
                rewrite::instance_alias(nth)
            );
        }
        self.scratch.write("source/main.cc", main)?;

        let mut compiler = self.compiler();
        compiler.args(["-E", "source/main.cc", "-Iheaders", "-I", OUR_HEADERS]);
        compiler.args(["-include", headers::START]);
        compiler.args(&self.unit.defines);
        compiler.args(source.fast_math.then_some("-D__USE_FAST_MATH__"));
        if self.is_checked {
            compiler.args(instrument::DEFINES);
        }
        for dir in &self.unit.unseen_dirs {
            compiler.arg("-I").arg(dir);
        }
        let output = self.call(&compiler)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// The compiler, with the options of the source.
    fn compiler(&self) -> Command {
        let mut compiler = self.toolchain.compiler(self.unit.source.fast_math);
        compiler.args(self.unit.source.cpp20.then_some("-std=c++20"));
        compiler
    }

    fn call(&self, command: &Command) -> Result<Vec<u8>, Failure> {
        let left = (self.unit.source.time_limit).saturating_sub(self.started.elapsed());
        self.scratch.run(command, left, self.is_wanted)
    }
}
