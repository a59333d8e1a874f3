//! The contenders, behind one interface.

use stream_executor::Device;

use crate::Result;
use crate::driver::Driver;
use crate::job::{Data, Job, Memory, scramble};
use crate::ours::{Kernels, Ours};
use crate::peer::{Peer, Waiter};
use crate::raw::Raw;
use crate::request::Server;

#[derive(Clone, Copy)]
pub(crate) enum Way {
    Raw,
    /// In `spawn_blocking`, with a synchronise that spins.
    SpawnBlocking,
    /// In `spawn_blocking`, asleep on a blocking event. It makes only whole requests.
    Asleep,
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
            Self::Asleep => "cudarc in spawn_blocking, asleep",
            #[cfg(feature = "cuda-async")]
            Self::CudaAsync => "cuda-async",
            Self::Ours { inline: false } => "stream-executor",
            Self::Ours { inline: true } => "stream-executor, inline",
            Self::Graph(_) => "stream-executor, as a graph",
        }
    }

    /// Whether it is plain cudarc, as every baseline is.
    pub(crate) fn is_raw(self) -> bool {
        matches!(self, Self::Raw | Self::SpawnBlocking | Self::Asleep)
    }
}

/// The first GPU, as each contender has it.
pub(crate) struct Gpu {
    device: Device,
    kernels: Kernels,
    raw: Raw,
    driver: Driver,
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
            raw: Raw::open(0)?,
            driver: Driver::loaded(),
            #[cfg(feature = "cuda-async")]
            cuda_async: cuda_core::Context::new(0)
                .map_err(|error| format!("it needs a driver of CUDA 13.0 or later: {error}")),
        })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn driver(&self) -> Driver {
        self.driver
    }

    /// Fails unless each element of `output` is what `expected` makes of that of `input`. On the timing
    /// model there is nothing to check.
    pub(crate) fn check(
        &self,
        input: &[u32],
        output: &[u32],
        expected: impl Fn(u32) -> u32,
    ) -> Result {
        if !self.driver.runs_kernels() {
            return Ok(());
        }
        match (0..input.len()).find(|&index| output[index] != expected(input[index])) {
            None => Ok(()),
            Some(index) => Err(format!("element {index} of a result is wrong").into()),
        }
    }

    pub(crate) fn why_no_cuda_async(&self) -> Option<&str> {
        #[cfg(feature = "cuda-async")]
        return self.cuda_async.as_ref().err().map(String::as_str);
        #[cfg(not(feature = "cuda-async"))]
        Some("this was built without `--features cuda-async`")
    }

    /// Every contender that runs jobs, with the baseline first.
    pub(crate) fn ways(&self) -> Vec<Way> {
        [vec![Way::Raw, Way::SpawnBlocking], self.async_ways()].concat()
    }

    /// The contenders that block no thread of the caller's.
    pub(crate) fn async_ways(&self) -> Vec<Way> {
        let mut ways = Vec::new();
        #[cfg(feature = "cuda-async")]
        ways.extend(self.cuda_async.is_ok().then_some(Way::CudaAsync));
        ways.extend([false, true].map(|inline| Way::Ours { inline }));
        ways
    }

    pub(crate) fn server(&self, way: Way) -> Result<Server> {
        Ok(match way {
            Way::Raw => Server::Raw(self.raw),
            Way::Asleep => Server::Asleep(self.raw),
            #[cfg(feature = "cuda-async")]
            Way::CudaAsync => Server::CudaAsync(self.raw, self.cuda_async.clone()?),
            Way::Ours { inline } => Server::Ours {
                device: self.device.clone(),
                kernels: Box::new(self.kernels.clone()),
                inline,
            },
            Way::SpawnBlocking | Way::Graph(_) => unreachable!("it makes no requests"),
        })
    }

    pub(crate) async fn clients<H: Memory>(
        &self,
        ways: &[Way],
        memory: impl AsyncFn() -> Result<H>,
    ) -> Result<Vec<Client<H>>> {
        let mut clients = Vec::new();
        for &way in ways {
            clients.push(self.client(way, &memory).await?);
        }
        Ok(clients)
    }

    /// A client whose device buffer holds its input, which `memory` gives and this fills.
    async fn client<H: Memory>(
        &self,
        way: Way,
        memory: impl AsyncFn() -> Result<H>,
    ) -> Result<Client<H>> {
        let (mut input, output) = (memory().await?, memory().await?);
        scramble(input.as_mut());
        let len = input.as_ref().len();
        let peer = |waiter| Peer::new(self.raw, waiter, len);
        let ours = |inline| Ours::new((&self.device, &self.kernels), inline, len);
        let engine = match way {
            Way::Raw => Engine::Peer(peer(Waiter::Blocking)?),
            Way::SpawnBlocking => Engine::Peer(peer(Waiter::SpawnBlocking)?),
            Way::Asleep => unreachable!("it runs no jobs"),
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

/// Gives a client pageable memory.
pub(crate) fn vec(len: usize) -> impl AsyncFn() -> Result<Vec<u32>> {
    async move || Ok(vec![0; len])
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
}
