//! The options that only NVRTC takes. Every platform checks them, so that a test on the CPU fails
//! where a GPU would.

use std::fmt;

use crate::error::{Error, Result};
use crate::source::GpuOptions;

/// No GPU gives a thread more.
const MAX_REGISTERS: u32 = 255;

/// A name such as `sm_90a` or `compute_80`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Architecture {
    /// Whether it stands for PTX, which the driver compiles, and not for machine code.
    pub(crate) is_virtual: bool,
    /// 90 for compute capability 9.0.
    pub(crate) number: u32,
    /// `a` has the features of this capability alone, and `f` those of its family.
    pub(crate) suffix: Option<char>,
}

impl Architecture {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        let parse = || {
            let (kind, rest) = name.split_once('_')?;
            let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
            let architecture = Self {
                is_virtual: kind == "compute",
                number: digits
                    .parse()
                    .ok()
                    .filter(|number| (10..1000).contains(number))?,
                suffix: rest[digits.len()..].chars().next(),
            };
            (architecture.to_string() == name).then_some(architecture)
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "{name:?} is not a GPU architecture, such as `sm_90a` or `compute_80`"
            ))
        })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_virtual { "compute" } else { "sm" };
        write!(
            f,
            "{kind}_{}{}",
            self.number,
            String::from_iter(self.suffix)
        )
    }
}

/// The name of an option of NVRTC's, without its dashes and its value.
pub(crate) fn option_name(option: &str) -> &str {
    let option = option.trim_start_matches('-');
    option.split(['=', ' ']).next().unwrap_or(option)
}

/// Refuses options that no NVRTC would take.
pub fn check(options: &GpuOptions) -> Result<()> {
    if let Some(name) = &options.architecture {
        Architecture::parse(name)?;
    }
    if let Some(count) = options.max_registers
        && !(1..=MAX_REGISTERS).contains(&count)
    {
        return Err(Error::invalid(format!(
            "the register limit is {count}, but must be from 1 to {MAX_REGISTERS}"
        )));
    }
    for option in &options.others {
        if !option.starts_with('-') || option.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "{option:?} is not an option of NVRTC's, such as `--fmad=false`"
            )));
        }
        if matches!(option_name(option), "arch" | "gpu-architecture") {
            return Err(Error::invalid(format!(
                "{option:?} names an architecture: give that to `ModuleSpec::architecture`"
            )));
        }
    }
    Ok(())
}
