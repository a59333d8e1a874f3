//! What it costs to launch a kernel and await it, beside `spawn_blocking` of nothing.
//!
//! It measures Host, and the first CUDA device if there is one.

mod support;

use std::error::Error;

use stream_executor::{Buffer, Completion, Device, ErrorKind, Kernel, ModuleSpec, Stream};
use support::{ROUNDS, Samples, report};

const SOURCE: &str = include_str!("kernels/add_one.cu");
const TRIPS_PER_ROUND: usize = 1000;

type Failure = Box<dyn Error>;

struct Contender {
    stream: Stream,
    kernel: Kernel,
    from: Buffer<u32>,
    to: Buffer<u32>,
}

impl Contender {
    async fn open(name: &str) -> stream_executor::Result<Self> {
        let device = Device::open(name).await?;
        let module = device
            .load(ModuleSpec::cuda(SOURCE).named("add_one.cu"))
            .await?;
        Ok(Self {
            kernel: module.kernel("add_one").await?,
            from: device.alloc_from([41]).await?,
            to: device.alloc(1).await?,
            stream: device.stream(),
        })
    }

    fn launch(&self) -> stream_executor::Result<Completion<()>> {
        // SAFETY: the kernel's one thread touches the one element of each buffer.
        unsafe {
            self.stream
                .launch(&self.kernel, (1, 1), (&self.from, &self.to))
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let mut contenders = Vec::new();
    let mut rows = vec![Samples::new("spawn_blocking of nothing")];
    for name in ["host", "cuda"] {
        match Contender::open(name).await {
            Ok(contender) => {
                let device = contender.stream.device();
                println!("{device}: {}", device.description().name());
                rows.push(Samples::new(format!("launch and await on {device}")));
                contenders.push(contender);
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                println!("{name}: skipped: {error}")
            }
            Err(error) => return Err(error.into()),
        }
    }

    for _ in 0..ROUNDS {
        rows[0]
            .round(TRIPS_PER_ROUND, async || {
                tokio::task::spawn_blocking(|| ()).await
            })
            .await?;
        for (contender, row) in contenders.iter().zip(&mut rows[1..]) {
            row.round(TRIPS_PER_ROUND, async || contender.launch()?.await)
                .await?;
        }
    }
    for contender in &contenders {
        assert_eq!(contender.stream.download(&contender.to)?.await?, [42]);
    }
    report(
        "Round trips, back to back, on a current-thread runtime",
        &rows,
    );
    Ok(())
}
