//! Runs the edge filter over a folder of pictures, in two stages across all devices.
//!
//! Half of the devices blur and the other half find edges, with a peer copy in between.
//!
//! ```sh
//! cargo run --release --example pipeline -- photos out
//! ```

#[allow(dead_code, reason = "this example runs the filter's stages itself")]
mod filter;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use filter::picture::{self, Result};
use filter::tile::Tile;
use filter::{BLUR_REACH, SOBEL_REACH, launch};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use image::{GrayImage, ImageFormat};
use indicatif::ProgressBar;
use stream_executor::{Buffer, Device, DevicePool, PeerStatus, Platform, PoolLease};
use tokio::task::spawn_blocking;

const USAGE: &str = "\
usage: pipeline [--host N] INPUT OUTPUT

  INPUT     a folder of PNG and JPEG pictures
  OUTPUT    a folder for the results: a.jpg becomes a.jpg.edges.png
  --host N  use N CPU devices (default: all devices of the platform that \"auto\" picks)";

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
        .device()
        .alloc_from(tile.cut(picture, BLUR_REACH + SOBEL_REACH))
        .await?;
    let blurred = on.device().alloc(size.0 * size.1).await?;
    let kernel = on.module().kernel("blur").await?;
    // SAFETY: `input` is larger than `blurred` by the reach of the blur.
    unsafe { launch(on.stream(), &kernel, size, &input, &blurred) }?.await?;
    Ok((tile, blurred))
}

async fn sobel(on: PoolLease, tile: Tile, blurred: Buffer<u8>) -> stream_executor::Result<Vec<u8>> {
    let size = tile.size_with(0);
    let input = on.device().alloc(blurred.len()).await?;
    let output = on.device().alloc(size.0 * size.1).await?;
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
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let (platform, input, output) = match &arguments[..] {
        [help] if help == "-h" || help == "--help" => {
            println!("{USAGE}");
            return Ok(());
        }
        [flag, count, input, output] if flag == "--host" => {
            let count = count.to_str().and_then(|count| count.parse().ok());
            (
                Platform::host(count.ok_or("--host needs a number")?)?,
                input,
                output,
            )
        }
        [input, output] if !input.to_string_lossy().starts_with('-') => {
            let kind = Device::open("auto").await?.kind();
            (Platform::open(kind).await?, input, output)
        }
        _ => return Err(format!("give two folders\n\n{USAGE}").into()),
    };
    let (input, output) = (Path::new(input), Path::new(output));
    let files =
        files_in(input).map_err(|error| format!("cannot list {}: {error}", input.display()))?;
    std::fs::create_dir_all(output)
        .map_err(|error| format!("cannot make {}: {error}", output.display()))?;
    let stages = Stages::new(&platform).await?;

    let (total, mut skipped) = (files.len(), 0);
    let bar = ProgressBar::new(total as u64);
    let mut outcomes = stream::iter(files)
        .map(|file| process(&stages, file, output))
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
    Ok(platform.shutdown().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run()
        .await
        .inspect_err(|error| eprintln!("pipeline: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
