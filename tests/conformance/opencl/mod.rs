//! What only OpenCL has: its forms of module, its argument info, and its drivers' differences.

mod arguments;
mod drivers;
mod modules;
mod slices;

use stream_executor::{Device, Kernel, ModuleSpec, Result};

use crate::harness::{Case, Target};

pub(crate) fn cases() -> Vec<Case> {
    let modules = [
        modules::cases(),
        arguments::cases(),
        slices::cases(),
        drivers::cases(),
    ];
    let only = |case: Case| case.only(&[Target::OpenCl], "it is about OpenCL itself");
    Vec::from_iter(modules.into_iter().flatten().map(only))
}

/// The kernel `k` of `source`.
async fn kernel(device: &Device, source: &str) -> Result<Kernel> {
    device
        .load(ModuleSpec::opencl(source))
        .await?
        .kernel("k")
        .await
}
