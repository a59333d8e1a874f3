//! One compile: from the caller's source and options to what it can read back.

use std::collections::BTreeMap;
use std::ffi::CString;

use cuda_sim::DriverVersion;

use super::recording::{PROGRAM_NAME, Recording};
use super::{COMPILATION, INVALID_OPTION, SUCCESS, Status, real, request, store};
use crate::violation::violation;

/// How the options begin that change what a kernel computes.
const ARITHMETIC_OPTIONS: [&str; 4] = ["use_fast_math", "fmad", "ftz", "prec-"];

/// The architectures that the NVRTC of each version accepts.
pub(super) fn architectures(version: DriverVersion) -> &'static [u32] {
    match version {
        DriverVersion::V12_0 => &[50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
        DriverVersion::V13_0 => &[75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
    }
}

#[derive(Debug)]
pub(super) struct Source {
    pub(super) text: String,
    pub(super) name: String,
    /// The name and the text of each.
    pub(super) headers: Vec<(String, String)>,
    pub(super) expressions: Vec<String>,
}

/// The outputs as the C API gives them: texts end in a NUL.
#[derive(Debug)]
pub(super) struct Compiled {
    pub(super) status: Status,
    pub(super) log: Vec<u8>,
    pub(super) ptx: Vec<u8>,
    pub(super) cubin: Vec<u8>,
    pub(super) lowered: BTreeMap<String, CString>,
}

impl Compiled {
    fn failed(status: Status, log: &str) -> Self {
        let (cubin, lowered) = Default::default();
        Self {
            status,
            log: terminated(log),
            ptx: terminated(""),
            cubin,
            lowered,
        }
    }
}

fn terminated(text: &str) -> Vec<u8> {
    [text.as_bytes(), b"\0"].concat()
}

/// The options that the simulator looks at, apart from the rest.
#[derive(Debug, Default)]
struct Options {
    architecture: Option<String>,
    defines: Vec<String>,
    others: Vec<String>,
}

impl Options {
    fn parse(options: &[String]) -> Self {
        let mut parsed = Self::default();
        let mut options = options.iter();
        while let Some(option) = options.next() {
            // The value may be joined on, or be the next option.
            let mut value_of = |names: [&str; 2]| {
                let rest = names.iter().find_map(|name| option.strip_prefix(name))?;
                let value = if rest.is_empty() {
                    options.next()?
                } else {
                    rest
                };
                Some(value.trim_start_matches(['=', ' ']).to_owned())
            };
            if let Some(architecture) = value_of(["--gpu-architecture", "-arch"]) {
                parsed.architecture = Some(architecture);
            } else if let Some(define) = value_of(["--define-macro", "-D"]) {
                parsed.defines.push(define);
            } else {
                parsed.others.push(option.clone());
            }
        }
        parsed
    }
}

impl Source {
    pub(super) fn compile(&self, options: &[String], version: DriverVersion) -> Compiled {
        let options = Options::parse(options);
        let architecture = options.architecture.as_deref().unwrap_or("compute_75");
        let known = architecture.split_once('_').filter(|(kind, target)| {
            let number = target.trim_end_matches(['a', 'f']).parse().unwrap_or(0);
            ["sm", "compute"].contains(kind) && architectures(version).contains(&number)
        });
        let Some((kind, target)) = known else {
            let log = "nvrtc: error: invalid value for --gpu-architecture (-arch)\n";
            return Compiled::failed(INVALID_OPTION, log);
        };

        let recording = self.recording(&options);
        let log = recording.log.replace(PROGRAM_NAME, &self.name);
        if recording.status != SUCCESS {
            return Compiled::failed(recording.status, &log);
        }
        let (major, minor) = version.newest_ptx();
        let retarget = |line: &str| match line.split(' ').next() {
            Some(".version") => format!(".version {major}.{minor}\n"),
            Some(".target") => format!(".target sm_{target}\n"),
            _ => format!("{line}\n"),
        };
        let ptx: String = recording.ptx.lines().map(retarget).collect();
        let c_string = |name| CString::new(name).expect("it comes from a C string");
        Compiled {
            status: SUCCESS,
            log: terminated(&log),
            cubin: if kind == "sm" {
                cuda_sim::image::cubin(&ptx)
            } else {
                Vec::new()
            },
            ptx: terminated(&ptx),
            lowered: recording
                .lowered
                .into_iter()
                .map(|(from, to)| (from, c_string(to)))
                .collect(),
        }
    }

    fn recording(&self, options: &Options) -> Recording {
        let key = self.key(options);
        let Some(library) = std::env::var_os("CUDA_SIM_RECORD").filter(|path| !path.is_empty())
        else {
            let found = store::find(&key).unwrap_or_else(|| {
                violation!(
                    "no recording of `{}` (key {key}, defines {:?}, name expressions {:?}). Run this \
                     test once with CUDA_SIM_RECORD=/path/to/libnvrtc.so.13, then commit what \
                     appears in tests/cuda-sim/recordings. The program is:\n{}\n",
                    self.name,
                    options.defines,
                    self.expressions,
                    self.text
                )
            });
            let defines = options.defines.iter().map(|define| format!("-D{define}"));
            request::note(
                &key,
                self,
                &Vec::from_iter(defines.chain(options.others.clone())),
            );
            return found;
        };
        let recording = real::compile(library.as_ref(), self, &options.defines, &options.others);
        // Any other status is about what the key leaves out, such as a bad option.
        if [SUCCESS, COMPILATION].contains(&recording.status) {
            store::save(&key, &recording);
        }
        recording
    }

    /// An FNV-1a hash, which no release of Rust can change.
    fn key(&self, options: &Options) -> String {
        let mut expressions = self.expressions.clone();
        expressions.sort();
        let changes_results = |option: &&String| {
            let name = option.trim_start_matches('-');
            ARITHMETIC_OPTIONS
                .iter()
                .any(|start| name.starts_with(start))
        };
        let arithmetic = options.others.iter().filter(changes_results);
        let settings = Vec::from_iter(options.defines.iter().chain(arithmetic).cloned());
        let parts = [
            self.text.replace("\r\n", "\n"),
            expressions.join("\n"),
            settings.join("\n"),
        ];
        let hash = parts
            .join("\0")
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
        format!("{hash:016x}")
    }
}
