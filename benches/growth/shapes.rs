//! Ways to queue very much. Each queues all of it behind a gate, opens that, and checks the result.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::FutureExt;
use stream_executor::{
    Buffer, Device, DeviceConfig, ErrorKind, Kernel, LaunchShape, ModuleSpec, Platform,
    QueueLimits, Stream,
};
use tokio::sync::oneshot;

use super::Outcome;

pub(crate) struct Shape {
    pub(crate) name: &'static str,
    /// The smaller number of items.
    pub(crate) size: usize,
    pub(crate) run: fn(Rig) -> Pin<Box<dyn Future<Output = Outcome>>>,
}

macro_rules! shapes {
    ($($name:literal, $size:literal, $run:ident;)*) => {
        &[$(Shape { name: $name, size: $size, run: |rig| Box::pin($run(rig)) }),*]
    };
}

pub(crate) const SHAPES: &[Shape] = shapes![
    "operations on one stream", 100_000, one_stream;
    "operations that alternate between two streams", 100_000, two_streams;
    "operations that are cancelled", 100_000, cancelled;
    "streams that wait for one event", 10_000, one_event;
    "streams that write one buffer", 10_000, writers;
    "streams that read one buffer", 10_000, readers;
    "streams that wait for room, and are cancelled", 10_000, waiting_for_room;
    "slices written, then whole reads, on two streams", 10_000, slices_then_reads;
    "slices written, then whole reads, a stream each", 10_000, scatter_then_gather;
    "whole reads, then slices written, a stream each", 10_000, gather_then_scatter;
    "slices appended, each with a read of all so far", 10_000, prefixes;
    "buffers dropped, and one that needs their room", 10_000, dropped_buffers;
];

/// What the buffer holds once the gate is open, and what the shapes write over it.
const FIRST: u32 = 1;
const SECOND: u32 = 2;

pub(crate) struct Rig {
    size: usize,
    platform: Platform,
    device: Device,
    /// An element for each item. All work on it waits for the gate.
    data: Buffer<u32>,
    gated: Stream,
    gate: oneshot::Sender<()>,
    /// Takes the same time for any length, and counts the times that both ends held its argument.
    probe: Kernel,
    matches: Arc<AtomicUsize>,
}

fn unlimited() -> QueueLimits {
    QueueLimits::default().hard_operations(usize::MAX)
}

impl Rig {
    pub(crate) async fn new(size: usize) -> Outcome<Self> {
        let platform = Platform::host(1)?;
        let config = DeviceConfig::new(0).queue_limits(unlimited());
        let device = platform.device(config).await?;
        let matches = Arc::new(AtomicUsize::new(0));
        let counter = matches.clone();
        let spec = ModuleSpec::rust("probe", move |_: LaunchShape, value: u32, data: &[u32]| {
            let holds = data[0] == value && data[data.len() - 1] == value;
            counter.fetch_add(holds.into(), Relaxed);
        });
        let probe = device.load(spec).await?.kernel("probe").await?;
        let data = device.alloc_from(vec![0; size]).await?;
        let (gated, (gate, opened)) = (device.stream(), oneshot::channel());
        gated.then_do_async_callback(|| opened)?;
        gated.fill(&data, FIRST)?;
        Ok(Self {
            size,
            platform,
            device,
            data,
            gated,
            gate,
            probe,
            matches,
        })
    }

    fn read(&self, stream: &Stream, data: &Buffer<u32>, expected: u32) -> Outcome {
        // SAFETY: the kernel is safe Rust.
        unsafe { stream.launch(&self.probe, (1, 1), (expected, data))? };
        Ok(())
    }

    fn write(&self, stream: &Stream, index: usize) -> Outcome {
        stream.fill(&self.data.slice(index..=index)?, SECOND)?;
        Ok(())
    }

    /// Opens the gate, waits for all the work, and checks that so many `reads` were right.
    async fn finish(self, reads: usize) -> Outcome {
        drop(self.gate);
        self.platform.shutdown().await?;
        assert_eq!(self.matches.load(Relaxed), reads);
        Ok(())
    }
}

async fn one_stream(rig: Rig) -> Outcome {
    let size = rig.size;
    (0..size).try_for_each(|_| rig.read(&rig.gated, &rig.data, FIRST))?;
    rig.finish(size).await
}

async fn two_streams(rig: Rig) -> Outcome {
    let (pairs, cell) = (rig.size / 2, rig.data.slice(..1)?);
    let (writer, reader) = (rig.device.stream(), rig.device.stream());
    for value in 0..pairs as u32 {
        writer.fill(&cell, value)?;
        rig.read(&reader, &cell, value)?;
    }
    rig.finish(pairs).await
}

async fn cancelled(rig: Rig) -> Outcome {
    let (stream, cell) = (rig.device.stream(), rig.data.slice(..1)?);
    let fills = Vec::from_iter((0..rig.size).map(|_| stream.fill(&cell, SECOND)));
    stream.cancel();
    for fill in fills {
        assert_eq!(fill?.await.unwrap_err().kind(), ErrorKind::Cancelled);
    }
    rig.finish(0).await
}

async fn one_event(rig: Rig) -> Outcome {
    let (size, event) = (rig.size, rig.gated.record()?);
    let other = rig.device.alloc::<u32>(1).await?;
    for _ in 0..size {
        let stream = rig.device.stream();
        stream.wait(&event)?;
        rig.read(&stream, &other, 0)?;
    }
    rig.finish(size).await
}

async fn writers(rig: Rig) -> Outcome {
    let (size, cell) = (rig.size, rig.data.slice(..1)?);
    for value in 0..size as u32 {
        let stream = rig.device.stream();
        stream.fill(&cell, value)?;
        rig.read(&stream, &cell, value)?;
    }
    rig.finish(size).await
}

async fn readers(rig: Rig) -> Outcome {
    let size = rig.size;
    (0..size).try_for_each(|_| rig.read(&rig.device.stream(), &rig.data, FIRST))?;
    rig.device.stream().fill(&rig.data, SECOND)?;
    rig.finish(size).await
}

async fn waiting_for_room(rig: Rig) -> Outcome {
    let config = DeviceConfig::new(0).queue_limits(unlimited().device_operations(1));
    let device = rig.platform.device(config).await?;
    let streams = Vec::from_iter((0..rig.size).map(|_| device.stream()));
    let mut waits = Vec::from_iter(streams.iter().map(|stream| Box::pin(stream.ready())));
    assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
    streams.iter().for_each(Stream::cancel);
    for wait in waits {
        assert_eq!(wait.await.unwrap_err().kind(), ErrorKind::Cancelled);
    }
    rig.finish(0).await
}

async fn slices_then_reads(rig: Rig) -> Outcome {
    let (size, writer, reader) = (rig.size, rig.device.stream(), rig.device.stream());
    (0..size).try_for_each(|index| rig.write(&writer, index))?;
    (0..size).try_for_each(|_| rig.read(&reader, &rig.data, SECOND))?;
    rig.finish(size).await
}

async fn scatter_then_gather(rig: Rig) -> Outcome {
    let size = rig.size;
    (0..size).try_for_each(|index| rig.write(&rig.device.stream(), index))?;
    (0..size).try_for_each(|_| rig.read(&rig.device.stream(), &rig.data, SECOND))?;
    rig.finish(size).await
}

async fn gather_then_scatter(rig: Rig) -> Outcome {
    let size = rig.size;
    (0..size).try_for_each(|_| rig.read(&rig.device.stream(), &rig.data, FIRST))?;
    (0..size).try_for_each(|index| rig.write(&rig.device.stream(), index))?;
    rig.read(&rig.gated, &rig.data, SECOND)?;
    rig.finish(size + 1).await
}

/// A cache that grows by a row at each step, as in a decoder, read from 16 streams in turn.
async fn prefixes(rig: Rig) -> Outcome {
    let (size, readers) = (rig.size, [(); 16].map(|()| rig.device.stream()));
    for (index, reader) in (0..size).zip(readers.iter().cycle()) {
        rig.write(&rig.gated, index)?;
        rig.read(reader, &rig.data.slice(..=index)?, SECOND)?;
    }
    rig.finish(size).await
}

async fn dropped_buffers(rig: Rig) -> Outcome {
    let size = rig.size;
    let config = DeviceConfig::new(0).memory_limit(8 * size);
    let device = rig.platform.device(config).await?;
    for _ in 0..size {
        rig.read(&rig.gated, &device.alloc(1).await?, 0)?;
    }
    let mut large = Box::pin(device.alloc::<u32>(size));
    assert!((&mut large).now_or_never().is_none());
    drop(rig.gate);
    large.await?;
    assert_eq!(rig.matches.load(Relaxed), size);
    Ok(())
}
