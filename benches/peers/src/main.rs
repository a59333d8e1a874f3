//! Times the CUDA path beside raw cudarc, cudarc in `spawn_blocking`, and `cuda-async`.
//!
//! ```sh
//! cargo run --release --manifest-path benches/peers/Cargo.toml [-- --short launches]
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
use rows::{Group, Scale};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "\
usage: peers [--short] [launches] [transfers] [requests]

It prints the groups of tables that are named, or else all of them.

  --short  small sizes and few rounds, only to check that everything runs";

async fn measure(is_short: bool, groups: &[Group]) -> Result {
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
    for group in groups {
        group.run(&gpu, scale).await?;
    }
    println!("\nEvery row ran, and every result was right.");
    caveat();
    Ok(())
}

fn main() -> ExitCode {
    let (mut is_short, mut groups) = (false, Vec::new());
    for argument in std::env::args_os().skip(1) {
        match Group::ALL.iter().find(|(name, _)| argument == *name) {
            Some(&(_, group)) => groups.push(group),
            None if argument == "--short" => is_short = true,
            None => {
                eprintln!("{USAGE}");
                return ExitCode::from(2);
            }
        }
    }
    if groups.is_empty() {
        groups.extend(Group::ALL.map(|(_, group)| group));
    }
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(measure(is_short, &groups))
    };
    let outcome = run().inspect_err(|error| eprintln!("peers: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
