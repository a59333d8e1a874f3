//! What it costs to load CUDA C that is in the disk cache, beside compiling it.
//!
//! It measures Host, and the first CUDA device if there is one.

mod support;

use std::error::Error;

use stream_executor::{Device, ErrorKind, ModuleSpec};
use support::{ROUNDS, Samples, report};

const SOURCE: &str = include_str!("kernels/add_one.cu");
const CACHED_LOADS_PER_ROUND: usize = 20;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("STREAM_EXECUTOR_CACHE_DIR", folder.path().join("cache")) };
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    for name in ["host", "cuda"] {
        match runtime.block_on(measure(name)) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                println!("\nskipped {name}: {error}")
            }
            result => result?,
        }
    }
    Ok(())
}

async fn measure(name: &str) -> stream_executor::Result<()> {
    let device = Device::open(name).await?;
    let load = async |version: u32| {
        let spec = ModuleSpec::cuda(SOURCE).define("VERSION", version);
        device.load(spec).await.map(drop)
    };
    let (mut compiled, mut cached) = (
        Samples::new("compile and load"),
        Samples::new("load from the cache"),
    );
    let mut version = 0;
    for _ in 0..ROUNDS {
        let load_new = async || {
            version += 1;
            load(version).await
        };
        compiled.round(1, load_new).await?;
        cached
            .round(CACHED_LOADS_PER_ROUND, async || load(1).await)
            .await?;
    }
    report(
        &format!("Loading one small kernel on {device}"),
        &[compiled, cached],
    );
    Ok(())
}
