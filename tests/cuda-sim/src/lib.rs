//! The test's side of a strict simulated CUDA driver.
//!
//! The driver itself is the shared library that the `cuda-sim-driver` package builds. This crate
//! exports no CUDA symbol and holds no simulator state, so a test can link it freely.
//!
//! ```no_run
//! use cuda_sim::{Config, Nvrtc, Schedule};
//!
//! let installed = cuda_sim::install("target/tmp/cuda-sim", Nvrtc::Simulated)?;
//! let config = Config::new(7).devices(2).schedule(Schedule::Late);
//! let mut child = std::process::Command::new("target/debug/examples/quickstart");
//! assert!(installed.apply(&config, &mut child).status()?.success());
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod code;
mod config;
mod control;
mod env;
pub mod image;
mod install;
pub mod nccl;
mod rng;
pub mod twin;
pub mod twins;

pub use config::{Config, DriverVersion, FailingCall, Fault, Link, MAX_DEVICES, Schedule};
pub use control::{Control, Hooks, Live};
pub use install::{Installation, LIBRARY_FILE, Nvrtc, install};
pub use rng::Rng;

/// How the line starts that the simulator prints on stderr before it aborts the process.
pub const VIOLATION: &str = "cuda-sim: violation";
