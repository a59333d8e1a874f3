//! Three textbook kernels, with their inputs and what they must compute.

use stream_executor::{Arg, Buffer, Device, Kernel, LaunchDims, ModuleSpec, Result, Stream};

pub(crate) const BLOCK: usize = 256;
const TILE: usize = 16;

macro_rules! sources {
    ($name:literal) => {
        ModuleSpec::cuda(include_str!(concat!("../kernels/", $name, ".cu"))).with(
            ModuleSpec::opencl(include_str!(concat!("../kernels/", $name, ".cl"))),
        )
    };
}

/// Small whole numbers, so that every sum is exact in any order, fused or not.
pub(crate) fn numbers(len: usize) -> Vec<f32> {
    Vec::from_iter((0..len).map(|nth| (nth % 13) as f32))
}

/// One kernel on one device. It takes a size, perhaps a factor, its inputs, and an output.
pub(crate) struct Job {
    stream: Stream,
    kernel: Kernel,
    dims: LaunchDims,
    args: Vec<Arg>,
    output: Buffer<f32>,
    pub(crate) runs: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Saxpy { len: usize },
    StridedSaxpy { len: usize, grid: usize },
    Matmul { side: usize },
    Reduce { len: usize },
}

impl Work {
    pub(crate) async fn prepare(self, device: &Device) -> Result<Job> {
        let (spec, name, dims, output_len) = match self {
            Self::Saxpy { len } => {
                let dims = LaunchDims::new(len / BLOCK, BLOCK);
                (sources!("saxpy"), "saxpy", dims, len)
            }
            Self::StridedSaxpy { len, grid } => {
                let dims = LaunchDims::new(grid, BLOCK);
                (sources!("saxpy"), "strided_saxpy", dims, len)
            }
            Self::Matmul { side } => {
                let dims = LaunchDims::new((side / TILE, side / TILE), (TILE, TILE));
                (sources!("matmul"), "matmul", dims, side * side)
            }
            Self::Reduce { len } => {
                let blocks = len / BLOCK;
                let dims = LaunchDims::new(blocks, BLOCK);
                (sources!("reduce"), "reduce", dims, blocks)
            }
        };
        let input = async |len| device.alloc_from(numbers(len)).await.map(|x| Arg::from(&x));
        let size = |size: usize| Arg::new(size as i32);
        let mut args = match self {
            Self::Saxpy { len } | Self::StridedSaxpy { len, .. } => {
                vec![size(len), Arg::new(2f32), input(len).await?]
            }
            Self::Matmul { side } => {
                let len = side * side;
                vec![size(side), input(len).await?, input(len).await?]
            }
            Self::Reduce { len } => vec![size(len), input(len).await?],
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
    pub(crate) fn expected(self, runs: usize) -> Vec<f32> {
        match self {
            Self::Saxpy { len } | Self::StridedSaxpy { len, .. } => {
                Vec::from_iter(numbers(len).iter().map(|x| 2.0 * x * runs as f32))
            }
            Self::Matmul { side } => {
                let factor = numbers(side * side);
                let term = |nth, k| factor[nth / side * side + k] * factor[k * side + nth % side];
                Vec::from_iter((0..side * side).map(|nth| (0..side).map(|k| term(nth, k)).sum()))
            }
            Self::Reduce { len } => {
                let values = numbers(len);
                Vec::from_iter(values.chunks(BLOCK).map(|block| block.iter().sum()))
            }
        }
    }
}

impl Job {
    pub(crate) async fn run(&mut self) -> Result<()> {
        self.runs += 1;
        // SAFETY: `Work::prepare` gives each kernel buffers of the size that it is told.
        unsafe { (self.stream).launch(&self.kernel, self.dims, self.args.clone())? }.await
    }

    pub(crate) async fn check(&self, work: Work) -> Result<()> {
        let output = self.stream.download(&self.output)?.await?;
        let device = self.stream.device();
        assert!(output == work.expected(self.runs), "wrong on {device}");
        Ok(())
    }
}
