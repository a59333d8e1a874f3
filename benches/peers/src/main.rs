//! Times the CUDA path beside raw cudarc, cudarc in `spawn_blocking`, and `cuda-async`.
//!
//! ```sh
//! cargo run --release --manifest-path benches/peers/Cargo.toml [-- --short launches]
//! .ci/peers model [--ours] [FACTOR] [ROW]...    # on the simulated driver's timing model
//! ```

mod client;
mod driver;
mod job;
mod meter;
mod ours;
mod peer;
mod pipeline;
mod raw;
mod request;
mod rows;
#[allow(dead_code, reason = "the other benchmarks share it")]
#[path = "../../support/mod.rs"]
mod support;

use std::process::ExitCode;

use client::Gpu;
use driver::Driver;
use rows::{ROWS, Row, Scale};

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const USAGE: &str = "\
usage: peers [--short] [GROUP | ROW]...

It prints the tables of the groups and rows that are named, or else all of them.

  --short  small sizes and few rounds, only to check that everything runs

The groups, and the rows of each:";

fn print_usage() {
    eprintln!("{USAGE}");
    for group in ROWS.chunk_by(|one, next| one.group == next.group) {
        let names = Vec::from_iter(group.iter().map(|row| row.name));
        eprintln!("  {:<11}{}", group[0].group, names.join(" "));
    }
}

async fn measure(is_short: bool, rows: &[Row]) -> Result {
    let gpu = Gpu::open().await?;
    let driver = gpu.driver();
    let caveat = || {
        driver.print_caveat();
        if is_short {
            println!("SHORT RUN: these are not the sizes that the documentation names.");
        }
    };
    caveat();
    let name = gpu.device().description().name();
    let cores = std::thread::available_parallelism()?;
    println!(
        "{} ({name}), {cores} cores, a current-thread runtime unless a table names another",
        gpu.device()
    );
    if let Some(reason) = gpu.why_no_cuda_async() {
        println!("cuda-async: skipped: {reason}");
    }
    let scale = match driver {
        _ if is_short => Scale::SHORT,
        Driver::Model(_) => Scale::MODEL,
        Driver::Real | Driver::Simulated => Scale::FULL,
    };
    let mut figures = Vec::new();
    for row in rows {
        figures.push((row.name, row.run(&gpu, scale).await?));
    }
    meter::summarise(&figures);
    if driver.runs_kernels() {
        println!("Every result was right.");
    }
    caveat();
    Ok(())
}

fn main() -> ExitCode {
    let (mut is_short, mut names) = (false, Vec::new());
    for argument in std::env::args_os().skip(1) {
        match argument.to_str() {
            Some("--short") => is_short = true,
            Some(name) if ROWS.iter().any(|row| row.is_named(name)) => names.push(name.to_owned()),
            _ => {
                print_usage();
                return ExitCode::from(2);
            }
        }
    }
    let mut rows = ROWS.to_vec();
    rows.retain(|row| names.is_empty() || names.iter().any(|name| row.is_named(name)));
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(measure(is_short, &rows))
    };
    let outcome = run().inspect_err(|error| eprintln!("peers: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
