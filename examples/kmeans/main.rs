//! Finds the main colours of a picture by k-means, with its pixels split between ranks.
//!
//! Alone, it uses all the devices of this machine. Under torchrun or Slurm, each process is one rank.
//! Either way it finishes if a rank is lost.
//!
//! ```sh
//! cargo run --release --example kmeans -- photo.jpg
//! cargo run --release --example kmeans -- --host 4 --lose 2 photo.jpg
//! ```

mod fit;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use fit::{Model, Pixel};
use futures::future::{join_all, try_join_all};
use stream_executor::{Communicator, Device, Platform, Rendezvous};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Finds the main colours of a picture by k-means, on all devices or across machines.
#[derive(Parser)]
struct Settings {
    /// A PNG or JPEG picture, which every process must have [default: a made-up one]
    picture: Option<PathBuf>,
    /// How many colours to find
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=64))]
    colours: u8,
    /// Use N CPU devices [default: all devices of the platform that "auto" picks]
    #[arg(long, value_name = "N")]
    host: Option<usize>,
    /// Have this rank give up its device after the first step
    #[arg(long, value_name = "RANK")]
    lose: Option<usize>,
}

fn read(path: &Path) -> image::ImageResult<Vec<Pixel>> {
    let picture = image::ImageReader::open(path)?
        .with_guessed_format()?
        .decode()?;
    Ok(picture.into_rgb8().as_chunks().0.to_vec())
}

fn made_up() -> Vec<Pixel> {
    let pixel =
        |at: u32| [at % 256, at / 256 % 256, at % 256 * (at / 512) / 256].map(|it| it as u8);
    (0..512 * 256).map(pixel).collect()
}

/// The ranks that this process has.
async fn ranks(settings: &Settings) -> Result<Vec<Communicator>> {
    let platform = match settings.host {
        Some(count) => Platform::host(count)?,
        None => Platform::open(Device::open("auto").await?.kind()).await?,
    };
    if ["RANK", "SLURM_PROCID"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
    {
        let rendezvous = Rendezvous::from_env()?;
        let device = platform
            .device(rendezvous.local_rank().unwrap_or(0) % platform.device_count())
            .await?;
        return Ok(vec![Communicator::join(&device, rendezvous).await?]);
    }
    let devices =
        try_join_all((0..platform.device_count()).map(|ordinal| platform.device(ordinal))).await?;
    Ok(Communicator::local(&devices).await?)
}

async fn run(settings: Settings) -> Result<()> {
    let pixels = match &settings.picture {
        Some(path) => read(path).map_err(|error| format!("{}: {error}", path.display()))?,
        None => made_up(),
    };
    let part = async |rank: Communicator| {
        let (number, mut model) = (rank.rank(), Model::new(&pixels, settings.colours.into()));
        if number == 0 {
            println!(
                "{} pixels over {} ranks, by {}",
                pixels.len(),
                rank.size(),
                rank.engine()
            );
        }
        if fit::fit(rank, &pixels, &mut model, settings.lose == Some(number)).await? {
            let mut palette = Vec::from_iter(model.counts.into_iter().zip(model.centres));
            palette.sort_by(|a, b| b.cmp(a));
            for (count, [red, green, blue]) in palette.into_iter().filter(|colour| colour.0 > 0) {
                let share = 100.0 * count as f64 / pixels.len() as f64;
                println!("#{red:02x}{green:02x}{blue:02x} {share:5.1}%");
            }
        }
        stream_executor::Result::<()>::Ok(())
    };
    let outcomes = join_all(ranks(&settings).await?.into_iter().map(part)).await;
    let outcome = outcomes
        .into_iter()
        .reduce(|first, next| first.or(next))
        .unwrap_or(Ok(()));
    Ok(outcome.map_err(|error| format!("every rank of this process has failed: {error}"))?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run(Settings::parse())
        .await
        .inspect_err(|error| eprintln!("kmeans: {error}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
