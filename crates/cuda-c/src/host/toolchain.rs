//! The system's C++ compiler, and how each step calls it.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::process::Scratch;
use crate::cache::Key;
use crate::error::{Error, ErrorKind, Result};

/// A compiler tells its version in milliseconds, even from a cold disk in far less than this.
const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

/// Flags that g++ and clang++ both take, for preprocessing and compiling alike.
const LANGUAGE: &[&str] = &[
    "-std=c++17",
    "-O3",
    "-w",
    "-fPIC",
    "-fsigned-char",
    "-fno-exceptions",
    "-fvisibility=hidden",
    // Kernels reinterpret memory freely.
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-trapping-math",
    // Fibers must not skip their guard page, and do not keep a shadow stack or a canary.
    "-fstack-clash-protection",
    "-fno-stack-protector",
    #[cfg(target_arch = "x86_64")]
    "-fcf-protection=none",
    // One section a symbol shows what each kernel uses, and lets the linker drop host code.
    "-ffunction-sections",
    "-fdata-sections",
    // A GPU survives both; here they would kill the process. `include/host/se_faults.h` has the handlers.
    "-fsanitize=integer-divide-by-zero,return",
    // A GPU saturates both; here they would give another value.
    "-fsanitize=float-cast-overflow,shift-exponent",
    "-fno-sanitize-recover=all",
    "-Wno-narrowing",
];

const LINK: &[&str] = if cfg!(target_os = "macos") {
    &["-dynamiclib", "-Wl,-dead_strip"]
} else {
    &[
        "-shared",
        "-Wl,--gc-sections,--as-needed,-z,defs,-Bsymbolic",
    ]
};

#[derive(Clone, Debug)]
pub(super) struct Toolchain {
    program: PathBuf,
    /// The rest of `CXX`, as in `ccache g++`.
    arguments: Vec<OsString>,
}

impl Toolchain {
    /// The compiler that `CXX` names, else the first of the usual ones on `PATH`.
    pub(super) fn find() -> Result<Self> {
        let (found, problem) = match std::env::var_os("CXX").filter(|cxx| !cxx.is_empty()) {
            Some(cxx) => (
                Self::named(&cxx),
                format!("CXX is {cxx:?}, which is not one"),
            ),
            None => (
                (["c++", "g++", "clang++"].iter()).find_map(|name| Self::named(name.as_ref())),
                "there is no `c++` on PATH".to_owned(),
            ),
        };
        found.ok_or_else(|| unavailable(&problem))
    }

    /// `command` is a program, whose path may have spaces, or else a program and its arguments.
    pub(super) fn named(command: &OsStr) -> Option<Self> {
        if let Some(program) = locate(command) {
            let arguments = Vec::new();
            return Some(Self { program, arguments });
        }
        let mut words = command.to_str()?.split_whitespace().map(OsString::from);
        Some(Self {
            program: locate(&words.next()?)?,
            arguments: words.collect(),
        })
    }

    pub(super) fn program(&self) -> &Path {
        &self.program
    }

    /// The first line of what it says of its version, and its path.
    pub(super) fn describe(&self) -> Result<String> {
        let program = self.program.display();
        let asked = Scratch::candidates(None)
            .flatten()
            .next()
            .map(|scratch| scratch.run(self.command().arg("--version"), VERSION_TIMEOUT, &|| true));
        let Some(Ok(said)) = asked else {
            return Err(unavailable(&format!("`{program} --version` fails")));
        };
        let said = String::from_utf8_lossy(&said);
        Ok(format!(
            "{} ({program})",
            said.lines().next().unwrap_or_default()
        ))
    }

    pub(super) fn add_to(&self, key: &mut Key) {
        key.add_file_identity(&self.program);
        for argument in &self.arguments {
            key.add(argument.as_encoded_bytes());
            if let Some(wrapped) = locate(argument) {
                key.add_file_identity(&wrapped);
            }
        }
        key.add_all(&cpu_flags());
        key.add(std::env::consts::ARCH).add(std::env::consts::OS);
    }

    pub(super) fn compiler(&self, fast_math: bool) -> Command {
        let mut command = self.command();
        command.args(LANGUAGE).args(cpu_flags());
        // Without fusing, results are the same from every compiler and on every processor.
        command.arg(match fast_math {
            true => "-ffp-contract=fast",
            false => "-ffp-contract=off",
        });
        command
    }

    /// Whether it was g++ that made `preprocessed`, and not clang++.
    pub(super) fn is_gnu(preprocessed: &str) -> bool {
        preprocessed.contains("using stream_executor_is_gnu")
    }

    /// The options that only one of the two takes.
    pub(super) fn own_options(is_gnu: bool) -> &'static [&'static str] {
        match is_gnu {
            // g++ would conclude that a call which switches fibers leaves static variables alone,
            // and keep `__shared__` ones in registers across it.
            true => &["-fno-ipa-reference"],
            false => &[],
        }
    }

    pub(super) fn assembler(&self) -> Command {
        self.command()
    }

    pub(super) fn linker(&self) -> Command {
        let mut command = self.command();
        command.args(LINK);
        command
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("LC_ALL", "C");
        // These would let in headers that the cache key does not cover.
        command.env_remove("CPATH").env_remove("CPLUS_INCLUDE_PATH");
        command
    }
}

pub(super) fn unavailable(problem: &str) -> Error {
    Error::new(
        ErrorKind::Unavailable,
        format!(
            "running CUDA C on the CPU needs a C++17 compiler, but {problem}: install g++ or \
             clang++ (`apt install g++`, `xcode-select --install`), or set CXX to one"
        ),
    )
}

/// The absolute path of a program, as a shell would find it.
fn locate(name: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        (path.metadata()).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = if name.as_encoded_bytes().contains(&b'/') {
        Some(PathBuf::from(name)).filter(is_program)
    } else {
        let dirs = std::env::var_os("PATH")?;
        std::env::split_paths(&dirs)
            .map(|dir| dir.join(name))
            .find(is_program)
    };
    std::path::absolute(found?).ok()
}

/// Named one by one, since `-march=native` would mean something else on each machine that shares a
/// cache. AVX2 has the masked stores that vectorise `if (i < n)`.
fn cpu_flags() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let features = [
        ("-mavx2", is_x86_feature_detected!("avx2")),
        ("-mfma", is_x86_feature_detected!("fma")),
        ("-mpopcnt", is_x86_feature_detected!("popcnt")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let features: [(&str, bool); 0] = [];
    let present = features.into_iter().filter(|&(_, present)| present);
    present.map(|(flag, _)| flag).collect()
}
