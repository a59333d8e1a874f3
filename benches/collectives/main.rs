//! Times all-reduces between two ranks, beside raw calls of the same engine.
//!
//! ```sh
//! cargo bench --features gloo --bench collectives -- gloo   # two processes, on loopback
//! cargo bench --workspace --bench collectives -- model      # NCCL's stand-in, on the timing model
//! cargo bench --bench collectives -- nccl                   # NCCL, on two GPUs
//! ```

mod gloo;
mod nccl;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

fn on_the_model() -> Result {
    let folder = tempfile::tempdir()?;
    let installation = cuda_sim::install(folder.path(), cuda_sim::Nvrtc::Absent)?;
    installation.add_nccl()?;
    let mut command = Command::new(std::env::current_exe()?);
    installation.apply(&cuda_sim::Config::new(0).devices(2), &mut command);
    println!(
        "TIMING MODEL: these figures are from a model of the driver and of NCCL, not from a GPU."
    );
    let status = command.env("CUDA_SIM_TIMING", "1").arg("nccl").status()?;
    Ok(status
        .success()
        .then_some(())
        .ok_or("the run on the model has failed")?)
}

fn main() -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    match std::env::args()
        .skip(1)
        .find(|it| it != "--bench")
        .as_deref()
    {
        Some("gloo") => runtime.block_on(gloo::measure()),
        Some("nccl") => runtime.block_on(nccl::measure()),
        Some("model") | None => on_the_model(),
        Some(other) => Err(format!("{other:?} is not `gloo`, `model` or `nccl`").into()),
    }
}
