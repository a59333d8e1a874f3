//! Blurs a picture and finds its edges with two CUDA C kernels, on a GPU or on the CPU. An OpenCL
//! device runs their twins in OpenCL C.
//!
//! ```sh
//! cargo run --release --example edges -- photo.png out.png
//! ```

mod filter;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use filter::picture::{self, Result};
use filter::{Filter, STREAMS};
use stream_executor::Device;

const USAGE: &str = "\
usage: edges [--device NAME] [INPUT [OUTPUT]]

  INPUT          a PNG or JPEG (default: a picture made on the spot)
  OUTPUT         a name that ends in .png or .jpg (default: edges.png)
  --device NAME  auto (the default), gpu, host, cuda:1, opencl, ...";

struct Options {
    device: String,
    input: Option<PathBuf>,
    output: PathBuf,
}

impl Options {
    /// Gives `None` if the user asks for help.
    fn parse() -> Result<Option<Self>> {
        let mut device = "auto".to_owned();
        let mut paths = Vec::new();
        let mut arguments = std::env::args_os().skip(1);
        while let Some(argument) = arguments.next() {
            match &*argument.to_string_lossy() {
                "-h" | "--help" => return Ok(None),
                "--device" => {
                    let name = arguments.next().ok_or("--device needs a name")?;
                    device = name.to_string_lossy().into_owned();
                }
                text if text.starts_with('-') || paths.len() == 2 => {
                    return Err(format!("unexpected argument `{text}`\n\n{USAGE}").into());
                }
                _ => paths.push(PathBuf::from(&argument)),
            }
        }
        let mut paths = paths.into_iter();
        Ok(Some(Self {
            device,
            input: paths.next(),
            output: paths.next().unwrap_or_else(|| "edges.png".into()),
        }))
    }
}

async fn run() -> Result<()> {
    let Some(options) = Options::parse()? else {
        println!("{USAGE}");
        return Ok(());
    };
    let format = picture::format_for(&options.output)?;
    let input = match &options.input {
        Some(path) => picture::read(path)?,
        None => picture::sample(),
    };

    let device = Device::open(&options.device).await?;
    println!("device    {device} ({})", device.description().name());
    let filter = Filter::load(&device).await?;

    let start = Instant::now();
    let (edges, timings) = filter.apply(&input).await?;
    let elapsed = start.elapsed();

    let (width, height) = input.dimensions();
    let (tiles, streams) = (timings.tiles, timings.tiles.min(STREAMS));
    println!("picture   {width} x {height}");
    println!("tiles     {tiles}, {streams} at a time");
    for (stage, time) in ["upload", "blur", "sobel", "download"]
        .iter()
        .zip(timings.stages)
    {
        println!("{stage:<9} {time:.2?}");
    }
    println!("in all    {elapsed:.2?} (stages of different tiles overlap)");

    picture::write(&edges, &options.output, format)?;
    println!("wrote     {}", options.output.display());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("edges: {error}");
            ExitCode::FAILURE
        }
    }
}
