//! The device model: several devices, their links, their memory, their kernels and their names.

mod caching;
mod choosing;
mod domains;
mod examples;
mod memory;
mod metadata;
mod names;
mod peers;
mod pool;
mod several;
mod stream_allocation;
mod sweep;

use futures::future::try_join_all;
use stream_executor::{Device, Platform};

use crate::harness::{Case, Context, Environment, Need, Outcome, Target, pocl};

pub(crate) trait Several {
    /// Makes sure that [`several`] finds at least two devices, or reports the case as skipped.
    fn on_several_devices(self) -> Self;

    /// After that, lets a kernel fault on OpenCL too.
    fn with_faults(self) -> Self;
}

impl Several for Case {
    fn on_several_devices(self) -> Self {
        self.needs_on(Target::Cuda, Need::TwoGpus)
            .prepare(uneven_links)
    }

    fn with_faults(self) -> Self {
        self.prepare(|environment| uneven_links(environment).and(pocl::allow_faults(environment)))
    }
}

/// The body's platform, and all its devices. Host gets three.
pub(crate) async fn several(cx: Context) -> Outcome<(Platform, Vec<Device>)> {
    let platform = match cx.target {
        Target::Host => Platform::host(3)?,
        _ => cx.platform().await?,
    };
    let devices = try_join_all((0..platform.device_count()).map(|n| platform.device(n))).await?;
    Ok((platform, devices))
}

/// Three simulated GPUs: 0 and 1 reach each other, 0 reaches 2, and 2 reaches none.
fn uneven_links(environment: &mut Environment) -> Outcome {
    simulate(environment, "yyy,yyn,nny")
}

/// Simulated GPUs with these links: a row for each, of `y` (works), `n` (absent), `x` (corrupts).
fn simulate(environment: &mut Environment, links: &str) -> Outcome {
    environment.set("CUDA_SIM_DEVICES", links.split(',').count().to_string());
    environment.set("CUDA_SIM_LINKS", links);
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    let modules = [
        names::cases(),
        choosing::cases(),
        memory::cases(),
        caching::cases(),
        stream_allocation::cases(),
        metadata::cases(),
        peers::cases(),
        several::cases(),
        domains::cases(),
        pool::cases(),
        sweep::cases(),
        examples::cases(),
    ];
    modules.into_iter().flatten().collect()
}
