//! Runs the edge filter over a folder of pictures, in two stages across all devices.
//!
//! Half of the devices blur and the other half find edges, with a peer copy in between.
//!
//! ```sh
//! cargo run --release --example pipeline -- photos out
//! cargo run --release --example pipeline -- --trace trace.json photos out
//! ```

#[allow(dead_code, reason = "this example runs the filter's stages itself")]
mod filter;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use filter::picture::{self, Result};
use filter::tile::Tile;
use filter::{BLUR_REACH, SOBEL_REACH, launch};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use image::{GrayImage, ImageFormat};
use indicatif::ProgressBar;
use stream_executor::{Buffer, Device, DevicePool, PeerStatus, Platform, PoolLease, Timeline};
use tokio::task::spawn_blocking;

const USAGE: &str = "\
usage: pipeline [--host N] [--trace FILE] INPUT OUTPUT

  INPUT         a folder of PNG and JPEG pictures
  OUTPUT        a folder for the results: a.jpg becomes a.jpg.edges.png
  --host N      use N CPU devices (default: all devices of the platform that \"auto\" picks)
  --trace FILE  write a timeline of the devices' work, for Perfetto to open";

/// Enough that some pictures are on the devices while others are decoded and encoded.
const PICTURES_AT_ONCE: usize = 4;

struct Stages {
    blur: DevicePool,
    sobel: DevicePool,
}

impl Stages {
    async fn new(platform: &Platform) -> Result<Self> {
        let report = platform.enable_peer_access().await?;
        for (from, to, status) in report.iter() {
            if let PeerStatus::Failed(why) = status {
                eprintln!("pipeline: no direct copies from device {from} to {to}: {why}");
            }
        }
        let devices =
            try_join_all((0..platform.device_count()).map(|n| platform.device(n))).await?;
        // A single device does both stages.
        let half = devices.len().div_ceil(2);
        let (first, second) = (&devices[..half], &devices[half.min(devices.len() - 1)..]);
        let names =
            |stage: &[Device]| Vec::from_iter(stage.iter().map(Device::to_string)).join(", ");
        println!("blur on {}; edges on {}", names(first), names(second));
        Ok(Self {
            blur: DevicePool::new(first.to_vec(), filter::spec()).await?,
            sobel: DevicePool::new(second.to_vec(), filter::spec()).await?,
        })
    }

    async fn apply(&self, picture: &GrayImage) -> stream_executor::Result<GrayImage> {
        let tiles = stream::iter(Tile::cover(picture));
        let in_flight = |pool: &DevicePool| 2 * pool.devices().len();
        let blurred = self
            .blur
            .map_unordered(tiles, in_flight(&self.blur), |on, tile| {
                blur(on, picture, tile)
            })?;
        let finished = self.sobel.map_unordered(
            blurred,
            in_flight(&self.sobel),
            |on, blurred| async move {
                let (tile, blurred) = blurred?;
                Ok((tile, sobel(on, tile, blurred).await?))
            },
        )?;
        let edges = GrayImage::new(picture.width(), picture.height());
        let paste = async |mut edges, (tile, pixels): (Tile, Vec<u8>)| {
            tile.paste(&pixels, &mut edges);
            Ok(edges)
        };
        finished.try_fold(edges, paste).await
    }
}

async fn blur(
    on: PoolLease,
    picture: &GrayImage,
    tile: Tile,
) -> stream_executor::Result<(Tile, Buffer<u8>)> {
    let size = tile.size_with(SOBEL_REACH);
    let input = on
        .stream()
        .alloc_from(tile.cut(picture, BLUR_REACH + SOBEL_REACH))
        .await?;
    let blurred = on.stream().alloc(size.0 * size.1).await?;
    let kernel = on.module().kernel("blur").await?;
    // SAFETY: `input` is larger than `blurred` by the reach of the blur.
    unsafe { launch(on.stream(), &kernel, size, &input, &blurred) }?.await?;
    Ok((tile, blurred))
}

async fn sobel(on: PoolLease, tile: Tile, blurred: Buffer<u8>) -> stream_executor::Result<Vec<u8>> {
    let size = tile.size_with(0);
    let input = on.stream().alloc(blurred.len()).await?;
    let output = on.stream().alloc(size.0 * size.1).await?;
    let kernel = on.module().kernel("sobel").await?;
    // The library picks the route: the peer link if there is one, and else the host.
    on.stream().copy_to(&blurred, &input)?;
    // SAFETY: `input` is larger than `output` by the reach of the Sobel operator.
    unsafe { launch(on.stream(), &kernel, size, &input, &output) }?;
    on.stream().download(&output)?.await
}

/// Filters one file. The inner error says why it cannot be read, which stops only that file.
async fn process(stages: &Stages, file: PathBuf, output: &Path) -> Result<Result<()>> {
    let mut name = file.file_name().unwrap_or_default().to_owned();
    name.push(".edges.png");
    let target = output.join(name);
    let picture = match spawn_blocking(move || picture::read(&file)).await? {
        Ok(picture) => picture,
        Err(unreadable) => return Ok(Err(unreadable)),
    };
    let edges = stages.apply(&picture).await?;
    spawn_blocking(move || picture::write(&edges, &target, ImageFormat::Png)).await??;
    Ok(Ok(()))
}

async fn process_all(stages: &Stages, files: Vec<PathBuf>, output: &Path) -> Result<()> {
    let (total, mut skipped) = (files.len(), 0);
    let bar = ProgressBar::new(total as u64);
    let mut outcomes = stream::iter(files)
        .map(|file| process(stages, file, output))
        .buffer_unordered(PICTURES_AT_ONCE);
    while let Some(outcome) = outcomes.try_next().await? {
        if let Err(unreadable) = outcome {
            bar.suspend(|| eprintln!("pipeline: skipped: {unreadable}"));
            skipped += 1;
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    println!(
        "{} written to {}, {skipped} skipped",
        total - skipped,
        output.display()
    );
    Ok(())
}

/// A timeline, and the file that it will go to.
struct Trace {
    timeline: Timeline,
    path: PathBuf,
    file: File,
}

impl Trace {
    /// Makes the file at once, so that a bad path is not found only after all the work.
    fn start(path: PathBuf, stages: &Stages) -> Result<Self> {
        let file = File::create(&path).map_err(|error| cannot_write(&path, &error))?;
        let timeline = Timeline::record(stages.blur.devices().iter().chain(stages.sobel.devices()));
        Ok(Self {
            timeline,
            path,
            file,
        })
    }

    async fn finish(mut self) -> Result<()> {
        let json = self.timeline.to_json().await?;
        let written = spawn_blocking(move || self.file.write_all(json.as_bytes())).await?;
        written.map_err(|error| cannot_write(&self.path, &error))?;
        println!("timeline written to {}", self.path.display());
        Ok(())
    }
}

fn cannot_write(path: &Path, error: &std::io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = folder
        .read_dir()?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    // A broken link stays, to be reported. Reading a pipe or a device might never end.
    files.retain(|file| file.is_file() || !file.exists());
    files.sort();
    Ok(files)
}

async fn run() -> Result<()> {
    let (mut host, mut trace, mut folders) = (None, None, Vec::new());
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match &*argument.to_string_lossy() {
            "-h" | "--help" => {
                println!("{USAGE}");
                return Ok(());
            }
            "--host" => {
                let count = arguments.next().and_then(|n| n.to_str()?.parse().ok());
                host = Some(count.ok_or("--host needs a number")?);
            }
            "--trace" => trace = Some(arguments.next().ok_or("--trace needs a file")?),
            flag if flag.starts_with('-') => {
                return Err(format!("there is no option {flag}\n\n{USAGE}").into());
            }
            _ => folders.push(PathBuf::from(argument)),
        }
    }
    let [input, output] = &folders[..] else {
        return Err(format!("give two folders\n\n{USAGE}").into());
    };
    let platform = match host {
        Some(count) => Platform::host(count)?,
        None => Platform::open(Device::open("auto").await?.kind()).await?,
    };
    let files =
        files_in(input).map_err(|error| format!("cannot list {}: {error}", input.display()))?;
    std::fs::create_dir_all(output)
        .map_err(|error| format!("cannot make {}: {error}", output.display()))?;
    let stages = Stages::new(&platform).await?;
    let trace = trace.map(|path| Trace::start(path.into(), &stages));
    let trace = trace.transpose()?;

    let processed = process_all(&stages, files, output).await;
    // A run that failed is the one whose timeline is most wanted.
    let traced = match trace {
        Some(trace) => trace.finish().await,
        None => Ok(()),
    };
    processed.and(traced)?;
    Ok(platform.shutdown().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run()
        .await
        .inspect_err(|error| eprintln!("pipeline: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
