//! Says which NVRTC and which headers a load would use.

use super::choice::{self, Choice, Gpu};
use super::toolkit::{CCCL_LANDMARK, Toolkit};
use crate::cache::Cache;

/// What this machine has of one piece of software.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was looked for.
    pub component: String,
    /// The version and the path of the one that is used, if any is.
    pub found: Option<String>,
    /// What is missing or mismatched, and what to install.
    pub problem: Option<String>,
}

impl Finding {
    fn missing(component: String, problem: String) -> Self {
        Self {
            component,
            found: None,
            problem: Some(problem),
        }
    }
}

/// The finding for NVRTC, and if there is one, that for its headers.
pub fn diagnose(gpu: Gpu) -> Vec<Finding> {
    let component = format!("NVRTC for sm_{}", gpu.number());
    let Choice {
        nvrtc,
        architecture,
    } = match choice::choose(gpu, None) {
        Ok(choice) => choice,
        Err(error) => return vec![Finding::missing(component, error.to_string())],
    };
    let problem = architecture.is_virtual.then(|| {
        format!(
            "it is older than the GPU, so the driver compiles its PTX for {architecture} again: {}",
            choice::advice(gpu.driver.0)
        )
    });
    let compiler = Finding {
        component,
        found: Some(nvrtc.to_string()),
        problem,
    };
    let toolkit = Toolkit::find(&[], nvrtc, Cache::open().as_ref());
    vec![compiler, describe(&toolkit, nvrtc.version.0)]
}

fn describe(toolkit: &Toolkit, major: u32) -> Finding {
    let component = format!("CUDA {major} headers");
    let Some(root) = toolkit.dirs.first() else {
        let problem = format!(
            "this library's own stand in for cuda_fp16.h, cuda_bf16.h and cooperative_groups.h, and \
             the others are missing: {}",
            choice::advice(major)
        );
        return Finding::missing(component, problem);
    };
    let version = toolkit
        .version()
        .map(|(major, minor)| format!("{major}.{minor} "));
    let wheel = |name: &str| match major {
        ..=12 => format!("nvidia-cuda-{name}-cu{major}"),
        _ => format!("'nvidia-cuda-{name}=={major}.*'"),
    };
    let crt = if major <= 12 { "nvcc" } else { "crt" };
    let parts = [
        (CCCL_LANDMARK, "CUB and libcu++", "cccl", "cuda-cccl"),
        ("crt/mma.h", "mma.h and cuda_runtime.h", crt, "cuda-crt"),
    ];
    let missing = parts.into_iter().filter(|(file, ..)| !toolkit.has(file));
    let advice = Vec::from_iter(missing.map(|(_, what, pip, conda)| {
        format!(
            "{what} need `pip install {}` or `conda install {conda}={major}`",
            wheel(pip)
        )
    }));
    Finding {
        component,
        found: Some(format!(
            "{}({})",
            version.unwrap_or_default(),
            root.display()
        )),
        problem: (!advice.is_empty()).then(|| advice.join("; ")),
    }
}
