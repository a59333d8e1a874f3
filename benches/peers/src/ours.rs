//! The jobs through stream-executor.

use stream_executor::{
    Buffer, Completion, Device, Graph, Kernel, ModuleSpec, Result, Stream, StreamConfig,
};

use crate::job::{BLOCK, Data, Job, KERNELS, Memory, Step};

#[derive(Clone)]
pub(crate) struct Kernels {
    nothing: Kernel,
    advance: Kernel,
    advance_slowly: Kernel,
}

impl Kernels {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        let module = device.load(ModuleSpec::ptx(KERNELS)).await?;
        Ok(Self {
            nothing: module.kernel("nothing").await?,
            advance: module.kernel("advance").await?,
            advance_slowly: module.kernel("advance_slowly").await?,
        })
    }

    /// # Safety
    /// Both buffers have `step.len` elements at least.
    pub(crate) unsafe fn step(
        &self,
        stream: &Stream,
        step: Step,
        from: &Buffer<u32>,
        to: &Buffer<u32>,
    ) -> Result<Completion<()>> {
        let args = (step.micros, step.len, step.salt, from.as_read(), to);
        // SAFETY: the kernel reads `step.len` elements of `from`, and writes as many of `to`.
        unsafe { stream.launch(&self.advance_slowly, (step.grid(), BLOCK), args) }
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
        match (job, graph) {
            // SAFETY: the kernel touches no memory.
            (Job::Empty, _) => unsafe { stream.launch(&kernels.nothing, (1, 1), ())? }.await?,
            (Job::Chain(_), Some(graph)) => stream.replay(graph)?.await?,
            (Job::Chain(launches), None) => {
                for salt in 0..launches {
                    // SAFETY: the kernel touches the first element.
                    unsafe { stream.launch(&kernels.advance, (1, BLOCK), (1u32, salt, buffer))? };
                }
                stream.synchronize().await?;
            }
            (Job::Pause(micros), _) => {
                // SAFETY: the step touches no element.
                unsafe { kernels.step(stream, Step::pause(micros), buffer, buffer)? }.await?;
            }
            (Job::Upload, _) => data.input = stream.upload(buffer, data.input)?.await?,
            (Job::Download, _) => data.output = stream.download_into(buffer, data.output)?.await?,
        }
        Ok(data)
    }
}
