//! What checks cost a tiled matrix product on Host, beside the same kernel unchecked.
//!
//! It fails if checking memory takes over 30 times as long.

mod support;

use std::error::Error;

use stream_executor::{
    Buffer, DeviceConfig, Kernel, KernelChecks, ModuleSpec, Platform, Result, Stream,
};
use support::{ROUNDS, Samples, report};

const SOURCE: &str = include_str!("kernels/matmul.cu");
const SIDE: usize = 128;
const TILE: usize = 16;
const MAX_SLOWDOWN: f64 = 30.0;

struct Contender {
    stream: Stream,
    kernel: Kernel,
    factor: Buffer<f32>,
    product: Buffer<f32>,
}

impl Contender {
    async fn open(checks: KernelChecks, factor: &[f32]) -> Result<Self> {
        let config = DeviceConfig::new(0).kernel_checks(checks);
        let device = Platform::host(1)?.device(config).await?;
        let module = device.load(ModuleSpec::cuda(SOURCE)).await?;
        Ok(Self {
            stream: device.stream(),
            kernel: module.kernel("matmul").await?,
            factor: device.alloc_from(factor.to_vec()).await?,
            product: device.alloc(SIDE * SIDE).await?,
        })
    }

    async fn square(&self) -> Result<()> {
        let dims = ((SIDE / TILE, SIDE / TILE), (TILE, TILE));
        let args = (SIDE as i32, &self.factor, &self.factor, &self.product);
        // SAFETY: each buffer holds a whole matrix.
        unsafe { self.stream.launch(&self.kernel, dims, args)? }.await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    // Small whole numbers, so that every sum is exact.
    let factor = Vec::from_iter((0..SIDE * SIDE).map(|nth| (nth % 13) as f32));
    let element = |nth: usize| -> f32 {
        let terms =
            (0..SIDE).map(|k| factor[nth / SIDE * SIDE + k] * factor[k * SIDE + nth % SIDE]);
        terms.sum()
    };
    let expected = Vec::from_iter((0..SIDE * SIDE).map(element));

    let modes = [
        KernelChecks::Off,
        KernelChecks::Memory,
        KernelChecks::MemoryAndRaces,
    ];
    let mut rows = modes.map(|checks| Samples::new(format!("KernelChecks::{checks:?}")));
    let mut contenders = Vec::new();
    for checks in modes {
        contenders.push(Contender::open(checks, &factor).await?);
    }
    for _ in 0..ROUNDS {
        for (row, contender) in rows.iter_mut().zip(&contenders) {
            row.round(1, async || contender.square().await).await?;
        }
    }
    for Contender {
        stream, product, ..
    } in &contenders
    {
        assert!(
            stream.download(product)?.await? == expected,
            "a wrong product"
        );
    }

    let speeds = report(
        &format!("A tiled product of {SIDE} by {SIDE} matrices"),
        &rows,
    );
    let [memory, races] = [1, 2].map(|nth| speeds[nth].recip());
    println!("\nChecking memory takes {memory:.1} times as long, and with races {races:.1} times.");
    match memory <= MAX_SLOWDOWN {
        true => Ok(()),
        false => Err(format!("the limit is {MAX_SLOWDOWN} times").into()),
    }
}
