//! Picks an NVRTC whose output this driver and this GPU can use.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::Path;

use super::places::Machine;
use super::program::Nvrtc;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu_options::Architecture;
use crate::shortage::error_or_shortage;

/// The oldest architecture that NVRTC 13 compiles for.
const OLDEST_FOR_13: u32 = 75;

/// The newest architecture whose instructions the PTX engine has.
pub const CPU_ARCHITECTURE: u32 = 89;
/// The release of CUDA that is advised where there is no driver to suit.
const NEWEST_MAJOR: u32 = 13;

/// What a compile is for. Both are a major and a minor version.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    /// The release of CUDA that the driver is of.
    pub driver: (u32, u32),
    /// The GPU's compute capability.
    pub capability: (u32, u32),
}

/// An NVRTC, and the architecture to ask it for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    pub(super) nvrtc: &'static Nvrtc,
    pub(super) architecture: Architecture,
}

impl Gpu {
    /// 90 for compute capability 9.0.
    pub(super) fn number(self) -> u32 {
        self.capability.0 * 10 + self.capability.1
    }

    /// The newest major version of CUDA that serves it.
    fn best_major(self) -> u32 {
        match self.number() < OLDEST_FOR_13 {
            true => 12,
            false => self.driver.0,
        }
    }

    /// What to compile for when the user asks for `asked`: that, or its PTX if only that runs here.
    fn adapt(self, asked: Architecture) -> Result<Architecture> {
        let is_same_family = asked.number / 10 == self.capability.0;
        let runs = match asked.suffix {
            Some('a') => asked.number == self.number(),
            Some(_) => is_same_family && asked.number <= self.number(),
            None => asked.number <= self.number(),
        };
        if !runs {
            let message = format!(
                "the source is for {asked}, but the GPU is sm_{}",
                self.number()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Architecture {
            is_virtual: asked.is_virtual || !is_same_family,
            ..asked
        })
    }
}

/// How to get NVRTC and its headers of one major version.
pub(super) fn advice(major: u32) -> String {
    let wheels = match major {
        ..=12 => format!("nvidia-cuda-nvrtc-cu{major} nvidia-cuda-runtime-cu{major}"),
        _ => format!("'nvidia-cuda-nvrtc=={major}.*' 'nvidia-cuda-runtime=={major}.*'"),
    };
    format!(
        "install the CUDA {major} toolkit, or `pip install {wheels}` in an active virtual \
         environment, or `conda install cuda-nvrtc={major} cuda-cudart-dev={major}`"
    )
}

/// The first NVRTC that can compile for `asked`, or else for the GPU itself. One that is older than
/// the GPU serves only if there is no other, since the driver must then compile its PTX.
pub(super) fn choose(gpu: Gpu, asked: Option<Architecture>) -> Result<Choice> {
    let own = Architecture {
        is_virtual: false,
        number: gpu.number(),
        suffix: None,
    };
    let wanted = asked.map_or(Ok(own), |asked| gpu.adapt(asked))?;
    search(wanted, gpu.driver, asked.is_none()).map_err(|(kind, reasons)| {
        let message = format!(
            "compiling CUDA C for a GPU needs NVRTC, but {reasons}: {}; PTX and cubins load without it",
            advice(gpu.best_major())
        );
        error_or_shortage(kind, message)
    })
}

/// The first NVRTC that makes PTX for `asked`, or else for the PTX engine's own architecture.
pub(super) fn for_cpu(asked: Option<Architecture>) -> Result<Choice> {
    let wanted = Architecture {
        is_virtual: true,
        number: asked.map_or(CPU_ARCHITECTURE, |asked| asked.number),
        suffix: asked.and_then(|asked| asked.suffix),
    };
    let any_driver = (u32::MAX, 0);
    search(wanted, any_driver, false).map_err(|(kind, reasons)| {
        let message = format!(
            "running CUDA C on the PTX engine needs NVRTC, but {reasons}: {}",
            advice(NEWEST_MAJOR)
        );
        error_or_shortage(kind, message)
    })
}

/// The first NVRTC that compiles for `wanted` and suits `driver`. With `may_be_older`, one that
/// makes PTX for an earlier architecture is the last resort. The error says why none serves.
fn search(
    wanted: Architecture,
    driver: (u32, u32),
    may_be_older: bool,
) -> Result<Choice, (ErrorKind, String)> {
    let (mut reasons, mut names, mut older) = (Vec::new(), HashSet::new(), None);
    let (mut kind, mut seen) = (ErrorKind::Unavailable, HashSet::new());
    for file in Machine::real().libraries() {
        // The loader would only find again what has been passed over under that name.
        if !names.insert(file.file_name().map(OsStr::to_owned)) && file.is_relative() {
            continue;
        }
        // Links give one library several paths. Only the loader knows where a bare name leads.
        let real = file
            .is_absolute()
            .then(|| file.canonicalize().ok())
            .flatten();
        if real.clone().is_some_and(|real| !seen.insert(real)) {
            continue;
        }
        // A library is never unloaded, so a file whose name rules it out is not loaded at all.
        let opened = match real.as_deref().and_then(major_in_name) {
            Some(major) if major > driver.0 => Err(too_new(
                format_args!("NVRTC {major} ({})", file.display()),
                driver,
            )),
            _ => Nvrtc::open(&file),
        };
        let reason = match opened {
            Ok(None) => continue,
            Err(reason) => reason,
            Ok(Some(nvrtc)) if real.is_none() && !seen.insert(nvrtc.path.clone()) => continue,
            Ok(Some(nvrtc)) if nvrtc.version.0 > driver.0 => too_new(nvrtc, driver),
            Ok(Some(nvrtc)) => {
                let choice = |architecture| Choice {
                    nvrtc,
                    architecture,
                };
                let Some(reason) = objection(nvrtc, wanted, driver) else {
                    return Ok(choice(wanted));
                };
                let below = nvrtc
                    .archs
                    .iter()
                    .filter(|&&number| number < wanted.number)
                    .max();
                let ptx = below.filter(|_| may_be_older).map(|&number| Architecture {
                    is_virtual: true,
                    number,
                    suffix: None,
                });
                let ptx = ptx.filter(|&ptx| objection(nvrtc, ptx, driver).is_none());
                (older, kind) = (older.or(ptx.map(choice)), ErrorKind::Unsupported);
                format!("{nvrtc} {reason}")
            }
        };
        tracing::debug!(reason, "passing over an NVRTC");
        reasons.push(reason);
    }
    older.ok_or_else(|| {
        if reasons.is_empty() {
            reasons.push(
                "there is no libnvrtc on the library path, under CUDA_HOME, CUDA_PATH, VIRTUAL_ENV or \
                 CONDA_PREFIX, or in /usr/local/cuda"
                    .to_owned(),
            );
        }
        (kind, reasons.join(", and "))
    })
}

fn too_new(nvrtc: impl Display, (major, minor): (u32, u32)) -> String {
    format!("{nvrtc} is too new for the driver, which is of CUDA {major}.{minor}")
}

fn major_in_name(file: &Path) -> Option<u32> {
    let version = file.file_name()?.to_str()?.strip_prefix("libnvrtc.so.")?;
    version.split('.').next()?.parse().ok()
}

/// Why `nvrtc` cannot compile for `architecture`, if it cannot.
fn objection(nvrtc: &Nvrtc, architecture: Architecture, driver: (u32, u32)) -> Option<String> {
    let since = match architecture.suffix {
        None => (0, 0),
        Some('a') => (12, 0),
        Some(_) => (12, 9),
    };
    if !nvrtc.archs.contains(&architecture.number) || nvrtc.version < since {
        return Some(format!("does not compile for {architecture}"));
    }
    // A driver loads the cubins of its whole major version, but no PTX that is newer than itself.
    (architecture.is_virtual && nvrtc.version > driver).then(|| {
        format!(
            "makes PTX that is too new for the driver, which is of CUDA {}.{}",
            driver.0, driver.1
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architecture_runs_only_where_its_features_are() {
        for (asked, capability, compiled) in [
            ("sm_90a", (9, 0), Some("sm_90a")),
            ("sm_90a", (10, 0), None),
            ("sm_90a", (8, 9), None),
            ("sm_100f", (10, 3), Some("sm_100f")),
            ("sm_100f", (12, 0), None),
            ("sm_80", (8, 6), Some("sm_80")),
            ("sm_80", (9, 0), Some("compute_80")),
            ("sm_86", (8, 0), None),
            ("compute_90", (9, 0), Some("compute_90")),
        ] {
            let gpu = Gpu {
                driver: (13, 0),
                capability,
            };
            let adapted = gpu.adapt(Architecture::parse(asked).unwrap());
            let name = adapted.ok().map(|architecture| architecture.to_string());
            assert_eq!(name.as_deref(), compiled, "{asked} on {capability:?}");
        }
    }
}
