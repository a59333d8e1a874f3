//! The contenders, behind one interface.

use stream_executor::Device;

use crate::Result;
use crate::job::{Data, Job, Memory};
use crate::ours::{Kernels, Ours};
use crate::peer::{Peer, Waiter};
use crate::raw::Raw;

#[derive(Clone, Copy)]
pub(crate) enum Way {
    Raw,
    SpawnBlocking,
    #[cfg(feature = "cuda-async")]
    CudaAsync,
    Ours {
        inline: bool,
    },
    /// A chain of this many launches, replayed.
    Graph(u32),
}

impl Way {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw cudarc, blocking",
            Self::SpawnBlocking => "cudarc in spawn_blocking",
            #[cfg(feature = "cuda-async")]
            Self::CudaAsync => "cuda-async",
            Self::Ours { inline: false } => "stream-executor",
            Self::Ours { inline: true } => "stream-executor, inline",
            Self::Graph(_) => "stream-executor, as a graph",
        }
    }
}

/// The first GPU, as each contender has it.
pub(crate) struct Gpu {
    device: Device,
    kernels: Kernels,
    raw: Raw,
    #[cfg(feature = "cuda-async")]
    cuda_async: std::result::Result<std::sync::Arc<cuda_core::Context>, String>,
}

impl Gpu {
    pub(crate) async fn open() -> Result<Self> {
        // This comes first, as it gives an error where cudarc would panic.
        let device = Device::open("cuda:0").await?;
        Ok(Self {
            kernels: Kernels::load(&device).await?,
            device,
            raw: Raw::open()?,
            #[cfg(feature = "cuda-async")]
            cuda_async: cuda_core::Context::new(0)
                .map_err(|error| format!("it needs a driver of CUDA 13.0 or later: {error}")),
        })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn why_no_cuda_async(&self) -> Option<&str> {
        #[cfg(feature = "cuda-async")]
        return self.cuda_async.as_ref().err().map(String::as_str);
        #[cfg(not(feature = "cuda-async"))]
        Some("this was built without `--features cuda-async`")
    }

    /// Every contender, with the baseline first.
    pub(crate) fn ways(&self) -> Vec<Way> {
        let mut ways = vec![Way::Raw, Way::SpawnBlocking];
        #[cfg(feature = "cuda-async")]
        ways.extend(self.cuda_async.is_ok().then_some(Way::CudaAsync));
        ways.extend([false, true].map(|inline| Way::Ours { inline }));
        ways
    }

    /// A client whose device buffer holds its input, which `memory` gives and this fills.
    pub(crate) async fn client<H: Memory>(
        &self,
        way: Way,
        memory: impl AsyncFn() -> Result<H>,
    ) -> Result<Client<H>> {
        let (mut input, output) = (memory().await?, memory().await?);
        for (element, index) in input.as_mut().iter_mut().zip(1u32..) {
            *element = index.wrapping_mul(2_654_435_761);
        }
        let len = input.as_ref().len();
        let peer = |waiter| Peer::new(self.raw, waiter, len);
        let ours = |inline| Ours::new((&self.device, &self.kernels), inline, len);
        let engine = match way {
            Way::Raw => Engine::Peer(peer(Waiter::Blocking)?),
            Way::SpawnBlocking => Engine::Peer(peer(Waiter::SpawnBlocking)?),
            #[cfg(feature = "cuda-async")]
            Way::CudaAsync => {
                Engine::Peer(peer(Waiter::Blocking)?.with_cuda_async(&self.cuda_async.clone()?))
            }
            Way::Ours { inline } => Engine::Ours(ours(inline).await?),
            Way::Graph(launches) => Engine::Ours(ours(false).await?.with_graph(launches).await?),
        };
        let data = Some(Data { input, output });
        let mut client = Client { engine, data };
        client.run(Job::Upload).await?;
        Ok(client)
    }
}

#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost one contender a load"
)]
enum Engine {
    Peer(Peer),
    Ours(Ours),
}

/// One task's stream, device buffer and host memory.
pub(crate) struct Client<H> {
    engine: Engine,
    data: Option<Data<H>>,
}

impl<H: Memory> Client<H> {
    pub(crate) async fn run(&mut self, job: Job) -> Result {
        let data = self.data.take().expect("no job has failed");
        self.data = Some(match &mut self.engine {
            Engine::Peer(peer) => peer.run(job, data).await?,
            Engine::Ours(ours) => ours.run(job, data).await?,
        });
        Ok(())
    }

    pub(crate) fn data(&mut self) -> &mut Data<H> {
        self.data.as_mut().expect("no job has failed")
    }

    /// Fails unless each element of the output is what `expected` makes of that of the input.
    pub(crate) fn check(&mut self, expected: impl Fn(u32) -> u32) -> Result {
        let Data { input, output } = self.data();
        let mut pairs = input.as_ref().iter().zip(output.as_ref());
        match pairs.position(|(&input, &output)| output != expected(input)) {
            None => Ok(()),
            Some(index) => Err(format!("element {index} of a result is wrong").into()),
        }
    }
}
