//! The rows of the GPU table in `docs/performance.md`.

use std::time::{Duration, Instant};

use crate::Result;
use crate::client::{Client, Gpu, Way};
use crate::job::{Data, Job, Memory, advanced};
use crate::meter::Table;
use crate::support::ROUNDS;

const CHAIN: u32 = 1000;
const PAUSE_MS: u32 = 100;
const TASKS: usize = 64;
/// The elements of a request: 16 KiB.
const REQUEST: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Scale {
    rounds: usize,
    /// Empty launches in a round.
    trips: usize,
    /// Chains, transfers or batches of requests in a round.
    runs: usize,
    transfer_mib: usize,
    /// Each task's requests in a batch.
    requests: u32,
}

impl Scale {
    pub(crate) const FULL: Self = Self {
        rounds: ROUNDS,
        trips: 1000,
        runs: 4,
        transfer_mib: 256,
        requests: 25,
    };
    /// The transfer is still large enough for the widest staging.
    pub(crate) const SHORT: Self = Self {
        rounds: 1,
        trips: 50,
        runs: 1,
        transfer_mib: 17,
        requests: 2,
    };
}

/// Tables that can be asked for by one name.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    Launches,
    Transfers,
    Requests,
}

impl Group {
    pub(crate) const ALL: [(&str, Self); 3] = [
        ("launches", Self::Launches),
        ("transfers", Self::Transfers),
        ("requests", Self::Requests),
    ];

    pub(crate) async fn run(self, gpu: &Gpu, scale: Scale) -> Result {
        let pinned = |len| async move || Ok(gpu.device().alloc_pinned::<u32>(len).await?);
        match self {
            Self::Launches => {
                empty_kernel(gpu, scale).await?;
                chain(gpu, scale).await?;
                long_kernel(gpu, scale).await
            }
            Self::Transfers => {
                let len = (scale.transfer_mib << 20) / size_of::<u32>();
                transfers(gpu, scale, "pinned memory", pinned(len)).await?;
                transfers(gpu, scale, "a reused Vec", vec(len)).await
            }
            Self::Requests => {
                requests(gpu, scale, "pinned memory", pinned(REQUEST)).await?;
                requests(gpu, scale, "reused Vecs", vec(REQUEST)).await
            }
        }
    }
}

fn vec(len: usize) -> impl AsyncFn() -> Result<Vec<u32>> {
    async move || Ok(vec![0; len])
}

async fn clients<H: Memory>(
    gpu: &Gpu,
    ways: &[Way],
    memory: impl AsyncFn() -> Result<H>,
) -> Result<Vec<Client<H>>> {
    let mut clients = Vec::new();
    for &way in ways {
        clients.push(gpu.client(way, &memory).await?);
    }
    Ok(clients)
}

async fn empty_kernel(gpu: &Gpu, scale: Scale) -> Result {
    let ways = gpu.ways();
    let (mut table, mut clients) = (Table::new(&ways), clients(gpu, &ways, vec(1)).await?);
    for _ in 0..scale.rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            let work = async || client.run(Job::Empty).await;
            table.round(row, scale.trips, work).await?;
        }
    }
    table.report(
        "An empty kernel, launched and awaited, back to back",
        1,
        "launches",
    );
    Ok(())
}

async fn chain(gpu: &Gpu, scale: Scale) -> Result {
    let ways = [gpu.ways(), vec![Way::Graph(CHAIN)]].concat();
    let (mut table, mut clients) = (Table::new(&ways), clients(gpu, &ways, vec(1)).await?);
    for _ in 0..scale.rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            client.run(Job::Upload).await?;
            let mut chains = 0;
            let work = async || {
                chains += 1;
                client.run(Job::Chain(CHAIN)).await
            };
            table.round(row, scale.runs, work).await?;
            client.run(Job::Download).await?;
            client.check(|start| (0..chains).flat_map(|_| 0..CHAIN).fold(start, advanced))?;
        }
    }
    table.report(
        &format!("{CHAIN} chained launches"),
        CHAIN as usize,
        "launches",
    );
    Ok(())
}

async fn long_kernel(gpu: &Gpu, scale: Scale) -> Result {
    // The GPU's clock may tick coarsely, and drift from the host's.
    let least = Duration::from_millis(PAUSE_MS.into()).mul_f64(0.95);
    let ways = gpu.ways();
    let (mut table, mut clients) = (Table::new(&ways), clients(gpu, &ways, vec(1)).await?);
    for _ in 0..scale.rounds.div_ceil(3) {
        for (row, client) in clients.iter_mut().enumerate() {
            let work = async || {
                let start = Instant::now();
                client.run(Job::Pause(PAUSE_MS)).await?;
                match start.elapsed() {
                    early if early < least => Err(format!("the wait ended after {early:?}").into()),
                    _ => Ok(()),
                }
            };
            table.round(row, 1, work).await?;
        }
    }
    table.report(
        &format!("Awaiting a kernel of {PAUSE_MS} ms"),
        1,
        "launches",
    );
    Ok(())
}

async fn transfers<H: Memory>(
    gpu: &Gpu,
    scale: Scale,
    kind: &str,
    memory: impl AsyncFn() -> Result<H>,
) -> Result {
    let ways = [Way::Raw, Way::Ours { inline: false }];
    let mut clients = clients(gpu, &ways, memory).await?;
    let (mut up, mut down) = (Table::new(&ways), Table::new(&ways));
    for _ in 0..scale.rounds {
        for (row, client) in clients.iter_mut().enumerate() {
            // What an earlier round left, on the device or in the output, must not pass the check.
            for element in client.data().input.as_mut() {
                *element = !*element;
            }
            up.round(row, scale.runs, async || client.run(Job::Upload).await)
                .await?;
            down.round(row, scale.runs, async || client.run(Job::Download).await)
                .await?;
            client.check(|input| input)?;
        }
    }
    let mib = scale.transfer_mib;
    up.report(&format!("An upload of {mib} MiB from {kind}"), mib, "MiB");
    down.report(&format!("A download of {mib} MiB to {kind}"), mib, "MiB");
    Ok(())
}

async fn requests<H: Memory>(
    gpu: &Gpu,
    scale: Scale,
    kind: &str,
    memory: impl AsyncFn() -> Result<H>,
) -> Result {
    let ways = gpu.ways();
    let (mut table, mut crowds) = (Table::new(&ways), Vec::new());
    for &way in &ways {
        crowds.push(clients(gpu, &[way; TASKS], &memory).await?);
    }
    for _ in 0..scale.rounds {
        for (row, crowd) in crowds.iter_mut().enumerate() {
            let batch = async || {
                let spawn = |client| tokio::spawn(serve(client, scale.requests));
                for task in Vec::from_iter(crowd.drain(..).map(spawn)) {
                    crowd.push(task.await??);
                }
                Ok(())
            };
            table.round(row, scale.runs, batch).await?;
            for client in crowd {
                client.check(|input| advanced(input, scale.requests))?;
            }
        }
    }
    let (each, kib) = (scale.requests, (REQUEST * size_of::<u32>()) >> 10);
    let title = format!(
        "{TASKS} tasks of {each} requests: upload, kernel, download of {kib} KiB, in {kind}"
    );
    table.report(&title, TASKS * each as usize, "requests");
    Ok(())
}

/// Makes requests with the salts 1 to `count`, each with new input, and checks one element of each.
async fn serve<H: Memory>(mut client: Client<H>, count: u32) -> Result<Client<H>> {
    const LAST: usize = REQUEST - 1;
    for salt in 1..=count {
        client.data().input.as_mut()[LAST] ^= salt;
        client.run(Job::Request(salt)).await?;
        let Data { input, output } = client.data();
        if output.as_ref()[LAST] != advanced(input.as_ref()[LAST], salt) {
            return Err("a request got a wrong answer".into());
        }
    }
    Ok(client)
}
