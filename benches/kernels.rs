//! CUDA C kernels on Host, beside a plain Rust loop and beside the same kernels in OpenCL C on PoCL.

mod support;

use std::hint::black_box;

use stream_executor::{
    Arg, Buffer, Device, ErrorKind, Kernel, LaunchDims, ModuleSpec, Platform, PlatformKind, Result,
    Stream,
};
use support::{ROUNDS, Samples, report};

const RUNS_PER_ROUND: usize = 3;
const BLOCK: usize = 256;
const SAXPY_LEN: usize = 4 << 20;
/// A grid for a GPU of a few dozen multiprocessors, and one of a few blocks for each core.
const STRIDED_GRIDS: [usize; 2] = [1024, 32];
const SIDE: usize = 512;
const TILE: usize = 16;
const REDUCED_LEN: usize = 1 << 20;

macro_rules! sources {
    ($name:literal) => {
        ModuleSpec::cuda(include_str!(concat!("kernels/", $name, ".cu"))).with(ModuleSpec::opencl(
            include_str!(concat!("kernels/", $name, ".cl")),
        ))
    };
}

/// Small whole numbers, so that every sum is exact in any order, fused or not.
fn numbers(len: usize) -> Vec<f32> {
    Vec::from_iter((0..len).map(|nth| (nth % 13) as f32))
}

/// One kernel on one device. It takes a size, perhaps a factor, its inputs, and an output.
struct Job {
    stream: Stream,
    kernel: Kernel,
    dims: LaunchDims,
    args: Vec<Arg>,
    output: Buffer<f32>,
    runs: usize,
}

#[derive(Clone, Copy)]
enum Work {
    Saxpy,
    StridedSaxpy { grid: usize },
    Matmul,
    Reduce,
}

impl Work {
    async fn prepare(self, device: &Device) -> Result<Job> {
        let (spec, name, dims, output_len) = match self {
            Self::Saxpy => {
                let dims = LaunchDims::new(SAXPY_LEN / BLOCK, BLOCK);
                (sources!("saxpy"), "saxpy", dims, SAXPY_LEN)
            }
            Self::StridedSaxpy { grid } => {
                let dims = LaunchDims::new(grid, BLOCK);
                (sources!("saxpy"), "strided_saxpy", dims, SAXPY_LEN)
            }
            Self::Matmul => {
                let dims = LaunchDims::new((SIDE / TILE, SIDE / TILE), (TILE, TILE));
                (sources!("matmul"), "matmul", dims, SIDE * SIDE)
            }
            Self::Reduce => {
                let blocks = REDUCED_LEN / BLOCK;
                let dims = LaunchDims::new(blocks, BLOCK);
                (sources!("reduce"), "reduce", dims, blocks)
            }
        };
        let input = async |len| device.alloc_from(numbers(len)).await.map(|x| Arg::from(&x));
        let size = |size: usize| Arg::new(size as i32);
        let mut args = match self {
            Self::Saxpy | Self::StridedSaxpy { .. } => {
                vec![size(SAXPY_LEN), Arg::new(2f32), input(SAXPY_LEN).await?]
            }
            Self::Matmul => {
                let len = SIDE * SIDE;
                vec![size(SIDE), input(len).await?, input(len).await?]
            }
            Self::Reduce => vec![size(REDUCED_LEN), input(REDUCED_LEN).await?],
        };
        let output = device.alloc(output_len).await?;
        args.push(Arg::from(&output));
        Ok(Job {
            stream: device.stream(),
            kernel: device.load(spec).await?.kernel(name).await?,
            dims,
            args,
            output,
            runs: 0,
        })
    }

    /// The output after this many runs.
    fn expected(self, runs: usize) -> Vec<f32> {
        match self {
            Self::Saxpy | Self::StridedSaxpy { .. } => {
                Vec::from_iter(numbers(SAXPY_LEN).iter().map(|x| 2.0 * x * runs as f32))
            }
            Self::Matmul => {
                let factor = numbers(SIDE * SIDE);
                let term = |nth, k| factor[nth / SIDE * SIDE + k] * factor[k * SIDE + nth % SIDE];
                Vec::from_iter((0..SIDE * SIDE).map(|nth| (0..SIDE).map(|k| term(nth, k)).sum()))
            }
            Self::Reduce => {
                let values = numbers(REDUCED_LEN);
                Vec::from_iter(values.chunks(BLOCK).map(|block| block.iter().sum()))
            }
        }
    }
}

impl Job {
    async fn run(&mut self) -> Result<()> {
        self.runs += 1;
        // SAFETY: `Work::prepare` gives each kernel buffers of the size that it is told.
        unsafe { (self.stream).launch(&self.kernel, self.dims, self.args.clone())? }.await
    }

    async fn check(&self, work: Work) -> Result<()> {
        let output = self.stream.download(&self.output)?.await?;
        let device = self.stream.device();
        assert!(output == work.expected(self.runs), "wrong on {device}");
        Ok(())
    }
}

async fn beside_a_loop(host: &Device) -> Result<()> {
    let mut job = Work::Saxpy.prepare(host).await?;
    let (x, mut y) = (numbers(SAXPY_LEN), vec![0f32; SAXPY_LEN]);
    let mut plain_loop = async || -> Result<()> {
        let a = black_box(2f32);
        for (y, x) in black_box(&mut y).iter_mut().zip(&x) {
            *y += a * x;
        }
        Ok(())
    };
    let mut rows = ["a Rust loop on one thread", "Host"].map(Samples::new);
    for _ in 0..ROUNDS {
        rows[0].round(RUNS_PER_ROUND, &mut plain_loop).await?;
        (rows[1].round(RUNS_PER_ROUND, async || job.run().await)).await?;
    }
    assert!(y == Work::Saxpy.expected(job.runs), "wrong in Rust");
    job.check(Work::Saxpy).await?;
    report("Saxpy of 4M floats", &rows);
    Ok(())
}

async fn beside_pocl(title: &str, work: Work, host: &Device, pocl: Option<&Device>) -> Result<()> {
    let (mut rows, mut jobs) = (Vec::new(), Vec::new());
    for (name, device) in pocl
        .map(|d| ("PoCL", d))
        .into_iter()
        .chain([("Host", host)])
    {
        rows.push(Samples::new(name));
        jobs.push(work.prepare(device).await?);
    }
    for _ in 0..ROUNDS {
        for (row, job) in rows.iter_mut().zip(&mut jobs) {
            row.round(RUNS_PER_ROUND, async || job.run().await).await?;
        }
    }
    for job in &jobs {
        job.check(work).await?;
    }
    report(title, &rows);
    Ok(())
}

/// PoCL's device for all the cores, which it names `pthread-...`, or from version 4 `cpu-...`.
async fn find_pocl() -> Result<Option<Device>> {
    let platform = match Platform::open(PlatformKind::OpenCl).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(None),
        opened => opened?,
    };
    for ordinal in 0..platform.device_count() {
        let device = platform.device(ordinal).await?;
        let name = device.description().name();
        if name.starts_with("pthread-") || name.starts_with("cpu-") {
            return Ok(Some(device));
        }
    }
    Ok(None)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // As in `cargo bench --bench kernels -- product`: only the tables with that word in their title.
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let is_wanted = |title: &str| filter.as_ref().is_none_or(|word| title.contains(word));

    let (host, pocl) = (Device::open("host").await?, find_pocl().await?);
    for device in pocl.iter().chain([&host]) {
        let about = device.description();
        println!(
            "{device}: {}, {} cores",
            about.name(),
            about.compute_units()
        );
    }
    if pocl.is_none() {
        println!("PoCL: skipped: it is not installed (`apt install pocl-opencl-icd`)");
    }
    if is_wanted("Saxpy of 4M floats") {
        beside_a_loop(&host).await?;
    }
    let strided = STRIDED_GRIDS.map(|grid| {
        let title = format!("Grid-stride saxpy of 4M floats, in {grid} blocks of {BLOCK}");
        (title, Work::StridedSaxpy { grid })
    });
    let with_barriers = [
        (format!("Tiled product of {SIDE} by {SIDE}"), Work::Matmul),
        (
            format!("Tree reduction of 1M in blocks of {BLOCK}"),
            Work::Reduce,
        ),
    ];
    for (title, work) in strided.into_iter().chain(with_barriers) {
        if is_wanted(&title) {
            beside_pocl(&title, work, &host, pocl.as_ref()).await?;
        }
    }
    Ok(())
}
