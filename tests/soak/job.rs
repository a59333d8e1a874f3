//! The work: clients that start jobs and end them rudely, and jobs that check their own results.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use stream_executor::{
    Buffer, Device, ErrorKind, Kernel, LaunchDims, ModuleSpec, Result, Stream, StreamConfig,
};
use tokio::time::timeout;

use super::Outcome;

/// The most elements in a job's buffer.
const LEN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Finished,
    Aborted,
    TimedOut,
    Cancelled,
}

const ENDINGS: [Ending; 4] = [
    Ending::Finished,
    Ending::Aborted,
    Ending::TimedOut,
    Ending::Cancelled,
];

pub(crate) struct Service {
    device: Device,
    advance: Kernel,
    blend: Kernel,
    /// Read by every job and never written. Each element is its index.
    weights: Buffer<u32>,
    /// An element for each client, which its jobs advance. An abort cancels nothing that is queued,
    /// so this must always equal `balances`, whose lock is held across each call on it.
    ledger: Buffer<u32>,
    balances: Mutex<Vec<u32>>,
    /// Long-lived streams, which many jobs share. Every fourth is inline.
    streams: [Stream; 16],
    /// Every closure holds a reference.
    pub(crate) witness: Arc<()>,
    pub(crate) operations: AtomicU64,
    endings: [AtomicU64; ENDINGS.len()],
    checks: AtomicU64,
    /// How long a recent job took, in microseconds, so that aborts land anywhere within one.
    usual: AtomicU64,
}

/// What the kernels make of an element.
fn stepped(value: u32, salt: u32) -> u32 {
    value.wrapping_mul(31).wrapping_add(salt)
}

impl Service {
    pub(crate) async fn new(device: Device, clients: usize) -> Result<Self> {
        let twin = ModuleSpec::opencl(include_str!("../conformance/kernels/plain.cl"));
        let spec = ModuleSpec::cuda(include_str!("../conformance/kernels/plain.cu"));
        let module = device.load(spec.named("plain.cu").with(twin)).await?;
        Ok(Self {
            advance: module.kernel("advance").await?,
            blend: module.kernel("blend").await?,
            weights: device.alloc_from(Vec::from_iter(0..LEN as u32)).await?,
            ledger: device.alloc(clients).await?,
            balances: Mutex::new(vec![0; clients]),
            streams: std::array::from_fn(|at| {
                device.stream_with(StreamConfig::new().inline(at % 4 == 0))
            }),
            witness: Arc::default(),
            operations: AtomicU64::new(0),
            endings: Default::default(),
            checks: AtomicU64::new(0),
            usual: AtomicU64::new(1000),
            device,
        })
    }

    /// Runs one job after another, until the service has queued `operations`.
    pub(crate) async fn client(
        self: Arc<Self>,
        id: usize,
        mut rng: Rng,
        operations: u64,
    ) -> Outcome {
        while self.operations.load(Relaxed) < operations {
            let job = self.clone().job(id, rng.fork());
            let time_limit = Duration::from_micros(rng.u64(..=self.usual.load(Relaxed)));
            let ending = match rng.u8(..8) {
                0 => {
                    let task = tokio::spawn(job);
                    tokio::time::sleep(time_limit).await;
                    task.abort();
                    // A panic has ended the process.
                    task.await.unwrap_or(Ok(Ending::Aborted))
                }
                1 => timeout(time_limit, job)
                    .await
                    .unwrap_or(Ok(Ending::TimedOut)),
                _ => {
                    let start = Instant::now();
                    let ending = job.await;
                    self.usual
                        .store(start.elapsed().as_micros() as u64, Relaxed);
                    ending
                }
            };
            self.endings[ending? as usize].fetch_add(1, Relaxed);
        }
        Ok(())
    }

    async fn job(self: Arc<Self>, client: usize, mut rng: Rng) -> Result<Ending> {
        let (len, cancels) = (rng.usize(2..=LEN), rng.u8(..16) == 0);
        let (data, mut model) = (self.device.alloc(len).await?, vec![0; len]);
        let streams = [(); 2].map(|()| match cancels || rng.bool() {
            true => (self.device).stream_with(StreamConfig::new().inline(rng.u8(..4) == 0)),
            false => self.streams[rng.usize(..self.streams.len())].clone(),
        });
        for _ in 0..rng.usize(1..4) {
            streams[0].ready().await?;
            for _ in 0..rng.usize(1..24) {
                let stream = &streams[rng.usize(..2)];
                self.step(stream, (&data, &mut model), &mut rng)?;
            }
            if rng.u8(..8) == 0 {
                self.replay_twice(&streams, (&data, &mut model), rng.u32(..))
                    .await?;
            }
            let download = streams[0].download(&data)?;
            self.operations.fetch_add(1, Relaxed);
            if cancels {
                streams[rng.usize(..2)].cancel();
            } else {
                self.post(&streams[1], client, rng.u32(..))?;
            }
            match download.await {
                Err(error) if cancels && error.kind() == ErrorKind::Cancelled => {}
                outcome => self.check(outcome?, &model),
            }
            if cancels {
                return Ok(Ending::Cancelled);
            }
        }
        if rng.u16(..500) == 0 {
            self.audit().await?;
        }
        Ok(Ending::Finished)
    }

    /// Queues one random operation on a part of `data`, and does the same to its `model`.
    fn step(
        &self,
        stream: &Stream,
        (data, model): (&Buffer<u32>, &mut [u32]),
        rng: &mut Rng,
    ) -> Result<()> {
        let (start, salt) = (rng.usize(..model.len()), rng.u32(..));
        let range: Range<usize> = start..rng.usize(start + 1..=model.len());
        let (part, len) = (data.slice(range.clone())?, range.len());
        let witness = self.witness.clone();
        match rng.u8(..16) {
            0..2 => {
                stream.fill(&part, salt)?;
                model[range].fill(salt);
            }
            2..4 => {
                model[range.clone()].fill_with(|| rng.u32(..));
                stream.upload(&part, model[range].to_vec())?;
            }
            4..6 => {
                let len = len.min(start);
                stream.copy_to(&data.slice(..len)?, &part.slice(..len)?)?;
                model.copy_within(..len, start);
            }
            6..9 => {
                let (weights, dims) =
                    (self.weights.slice(range.clone())?, LaunchDims::for_len(len));
                // SAFETY: the kernel touches the `len` elements of each buffer.
                unsafe { stream.launch(&self.blend, dims, (len as u32, &weights, &part))? };
                range.for_each(|at| model[at] = stepped(model[at], at as u32));
            }
            9 => drop(stream.then_do_host_callback(move || witness)?),
            10 => drop(stream.then_do_async_callback(|| async move {
                tokio::task::yield_now().await;
                witness
            })?),
            11 => drop(stream.start_timer()?.stop()?),
            12 => stream.wait(&self.streams[rng.usize(..self.streams.len())].record()?)?,
            _ => {
                self.launch_advance(stream, &part, salt)?;
                range.for_each(|at| model[at] = stepped(model[at], salt));
            }
        }
        self.operations.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Records a graph that reads the weights, and replays it on both `streams`.
    async fn replay_twice(
        &self,
        streams: &[Stream; 2],
        (data, model): (&Buffer<u32>, &mut [u32]),
        salt: u32,
    ) -> Result<()> {
        let (len, mut builder) = (data.len(), self.device.graph());
        let (dims, weights) = (LaunchDims::for_len(len), self.weights.slice(..len)?);
        // SAFETY: the kernels touch the `len` elements of each buffer.
        unsafe {
            builder.launch(&self.advance, dims, (len as u32, salt, data))?;
            builder.launch(&self.blend, dims, (len as u32, &weights, data))?;
        }
        let graph = builder.build().await?;
        for stream in streams {
            stream.replay(&graph)?;
            for (at, value) in (0..).zip(&mut *model) {
                *value = stepped(stepped(*value, salt), at);
            }
        }
        self.operations.fetch_add(2, Relaxed);
        Ok(())
    }

    fn launch_advance(&self, stream: &Stream, data: &Buffer<u32>, salt: u32) -> Result<()> {
        let (dims, len) = (LaunchDims::for_len(data.len()), data.len() as u32);
        // SAFETY: the kernel touches the `len` elements of the buffer.
        unsafe { stream.launch(&self.advance, dims, (len, salt, data)) }.map(drop)
    }

    fn post(&self, stream: &Stream, client: usize, salt: u32) -> Result<()> {
        let own = self.ledger.slice(client..=client)?;
        let mut balances = self.balances.lock().unwrap();
        self.launch_advance(stream, &own, salt)?;
        balances[client] = stepped(balances[client], salt);
        self.operations.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Reads the whole ledger while every client writes its part.
    pub(crate) async fn audit(&self) -> Result<()> {
        let (download, expected) = {
            let balances = self.balances.lock().unwrap();
            (
                self.device.stream().download(&self.ledger)?,
                balances.clone(),
            )
        };
        self.check(download.await?, &expected);
        Ok(())
    }

    fn check(&self, actual: Vec<u32>, expected: &[u32]) {
        assert_eq!(actual, expected, "a download is wrong");
        self.checks.fetch_add(1, Relaxed);
    }

    /// Fails if the run never tried one of the ways for a job to end.
    pub(crate) fn check_variety(&self) -> Outcome {
        let never = |ending: &&Ending| self.endings[**ending as usize].load(Relaxed) == 0;
        match ENDINGS.iter().find(never) {
            Some(ending) => Err(format!("no job ended as {ending:?}").into()),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [finished, aborted, timed_out, cancelled] =
            self.endings.each_ref().map(|count| count.load(Relaxed));
        write!(
            f,
            "{} operations, {} downloads checked; jobs: {finished} finished, {aborted} aborted, \
             {timed_out} timed out, {cancelled} cancelled",
            self.operations.load(Relaxed),
            self.checks.load(Relaxed),
        )
    }
}
