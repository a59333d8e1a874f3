//! Times the CUDA path beside raw cudarc, cudarc in `spawn_blocking`, and `cuda-async`.
//!
//! ```sh
//! cargo run --release --manifest-path benches/peers/Cargo.toml [-- --short]
//! ```

mod client;
mod job;
mod meter;
mod ours;
mod peer;
mod raw;
mod rows;
#[allow(dead_code, reason = "the other benchmarks share it")]
#[path = "../../support/mod.rs"]
mod support;

use std::process::ExitCode;

use client::Gpu;
use rows::Scale;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "\
usage: peers [--short]

  --short  small sizes and few rounds, only to check that everything runs";

async fn measure(is_short: bool) -> Result {
    let gpu = Gpu::open().await?;
    let is_simulated = raw::is_simulated();
    let caveat = || {
        if is_simulated {
            println!("SIMULATED DRIVER: no GPU was used, and these times mean nothing.");
        } else if is_short {
            println!("SHORT RUN: these are not the sizes that the documentation names.");
        }
    };
    caveat();
    let name = gpu.device().description().name();
    let cores = std::thread::available_parallelism()?;
    println!(
        "{} ({name}), {cores} cores, a current-thread runtime",
        gpu.device()
    );
    if let Some(reason) = gpu.why_no_cuda_async() {
        println!("cuda-async: skipped: {reason}");
    }
    let scale = if is_short { Scale::SHORT } else { Scale::FULL };
    rows::all(&gpu, scale).await?;
    println!("\nEvery row ran, and every result was right.");
    caveat();
    Ok(())
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let is_short = match &arguments[..] {
        [] => false,
        [flag] if flag == "--short" => true,
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(measure(is_short))
    };
    let outcome = run().inspect_err(|error| eprintln!("peers: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
