//! The jobs through stream-executor.

use stream_executor::{Buffer, Device, Graph, Kernel, ModuleSpec, Result, Stream, StreamConfig};

use crate::job::{BLOCK, Data, Job, KERNELS, Memory, PAUSE};

#[derive(Clone)]
pub(crate) struct Kernels {
    nothing: Kernel,
    advance: Kernel,
    pause: Kernel,
}

impl Kernels {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        let module = device.load(ModuleSpec::ptx(KERNELS)).await?;
        let pause = device.load(ModuleSpec::ptx(PAUSE)).await?;
        Ok(Self {
            nothing: module.kernel("nothing").await?,
            advance: module.kernel("advance").await?,
            pause: pause.kernel("probe_pause").await?,
        })
    }
}

pub(crate) struct Ours {
    kernels: Kernels,
    stream: Stream,
    buffer: Buffer<u32>,
    /// Stands for [`Job::Chain`].
    graph: Option<Graph>,
}

impl Ours {
    pub(crate) async fn new(
        (device, kernels): (&Device, &Kernels),
        inline: bool,
        len: usize,
    ) -> Result<Self> {
        assert!(len > 0, "a chain needs an element");
        Ok(Self {
            kernels: kernels.clone(),
            stream: device.stream_with(StreamConfig::new().inline(inline)),
            buffer: device.alloc(len).await?,
            graph: None,
        })
    }

    /// Records a chain of `launches`, to replay from now on.
    pub(crate) async fn with_graph(mut self, launches: u32) -> Result<Self> {
        let mut builder = self.stream.device().graph();
        for salt in 0..launches {
            // SAFETY: the kernel touches the first element.
            unsafe {
                builder.launch(
                    &self.kernels.advance,
                    (1, BLOCK),
                    (1u32, salt, &self.buffer),
                )?
            };
        }
        self.graph = Some(builder.build().await?);
        Ok(self)
    }

    pub(crate) async fn run<H: Memory>(&self, job: Job, mut data: Data<H>) -> Result<Data<H>> {
        let Self {
            kernels,
            stream,
            buffer,
            graph,
        } = self;
        let advance = |len: u32, salt: u32| {
            let dims = (len.div_ceil(BLOCK), BLOCK);
            // SAFETY: the kernel touches the first `len` elements: one, or all that the buffer has.
            unsafe { stream.launch(&kernels.advance, dims, (len, salt, buffer)) }
        };
        match (job, graph) {
            // SAFETY: the kernel touches no memory.
            (Job::Empty, _) => unsafe { stream.launch(&kernels.nothing, (1, 1), ())? }.await?,
            (Job::Chain(_), Some(graph)) => stream.replay(graph)?.await?,
            (Job::Chain(launches), None) => {
                for salt in 0..launches {
                    advance(1, salt)?;
                }
                stream.synchronize().await?;
            }
            (Job::Pause(milliseconds), _) => {
                // SAFETY: the kernel touches no memory.
                unsafe { stream.launch(&kernels.pause, (1, 1), (milliseconds, 0u32))? }.await?;
            }
            (Job::Upload, _) => data.input = stream.upload(buffer, data.input)?.await?,
            (Job::Download, _) => data.output = stream.download_into(buffer, data.output)?.await?,
            (Job::Request(salt), _) => {
                let input = stream.upload(buffer, data.input)?;
                advance(buffer.len() as u32, salt)?;
                data.output = stream.download_into(buffer, data.output)?.await?;
                data.input = input.await?;
            }
        }
        Ok(data)
    }
}
