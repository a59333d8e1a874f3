//! Stages that alternate between two GPUs. Each is a kernel, and then a copy to the other GPU.

use stream_executor::cudarc::driver::result::{self, DriverError, event, stream};
use stream_executor::cudarc::driver::sys::{
    CUdeviceptr, CUevent, CUevent_flags, CUevent_wait_flags, CUstream,
};
use stream_executor::{Buffer, Device, Stream, StreamConfig};

use crate::Result;
use crate::job::{SMALL, Step};
use crate::ours::Kernels;
use crate::raw::{Handle, Raw};

/// It is even, so a pass ends in the first GPU's input, where the next one starts.
pub(crate) const STAGES: u32 = 20;
pub(crate) const STAGE_MICROS: u32 = 100;

/// Each stage's work, whose salt is its number, with the GPU that does it and the other one.
fn stages<T>(gpus: &[T; 2]) -> impl Iterator<Item = (Step, &T, &T)> {
    (0..STAGES).map(|salt| {
        let step = Step {
            micros: STAGE_MICROS,
            len: SMALL as u32,
            salt,
        };
        let here = salt as usize % 2;
        (step, &gpus[here], &gpus[1 - here])
    })
}

pub(crate) enum Pipeline {
    Raw([RawSide; 2]),
    Ours(Box<[OurSide; 2]>),
}

impl Pipeline {
    /// Sets the first GPU's input to `data`, which has [`SMALL`] elements.
    pub(crate) async fn write(&self, data: &[u32]) -> Result {
        assert_eq!(data.len(), SMALL);
        match self {
            // SAFETY: the lengths match, and `data` is borrowed until the stream has finished.
            Self::Raw([first, _]) => unsafe {
                first.raw.bind()?;
                result::memcpy_htod_async(first.input, data, first.stream)?;
                stream::synchronize(first.stream)?;
            },
            Self::Ours(gpus) => {
                let [first, _] = &**gpus;
                first.stream.upload(&first.input, data.to_vec())?.await?;
            }
        }
        Ok(())
    }

    /// Gives the first GPU's input.
    pub(crate) async fn read(&self) -> Result<Vec<u32>> {
        match self {
            Self::Raw([first, _]) => {
                let mut data = vec![0; SMALL];
                first.raw.bind()?;
                // SAFETY: the lengths match, and `data` is kept until the stream has finished.
                unsafe {
                    result::memcpy_dtoh_async(&mut data, first.input, first.stream)?;
                    stream::synchronize(first.stream)?;
                }
                Ok(data)
            }
            Self::Ours(gpus) => Ok(gpus[0].stream.download(&gpus[0].input)?.await?),
        }
    }

    /// Queues every stage, and waits for the last.
    pub(crate) async fn pass(&self) -> Result {
        match self {
            Self::Raw(gpus) => {
                for (step, here, there) in stages(gpus) {
                    here.stage(step, there)?;
                }
                // SAFETY: the stream is live, and its context is still current.
                unsafe { stream::synchronize(gpus[1].stream)? };
            }
            Self::Ours(gpus) => {
                let mut last = None;
                // Each kernel reads what the copy before it writes, which is all that orders them.
                for (step, here, there) in stages(gpus) {
                    // SAFETY: both buffers have `step.len` elements.
                    unsafe { (here.kernels).step(&here.stream, step, &here.input, &here.output)? };
                    last = Some(here.stream.copy_to(&here.output, &there.input)?);
                }
                last.expect("there are stages").await?;
            }
        }
        Ok(())
    }
}

/// Our stream and buffers on one of the GPUs.
pub(crate) struct OurSide {
    kernels: Kernels,
    stream: Stream,
    input: Buffer<u32>,
    output: Buffer<u32>,
}

impl OurSide {
    pub(crate) async fn new(device: &Device, inline: bool) -> Result<Self> {
        Ok(Self {
            kernels: Kernels::load(device).await?,
            stream: device.stream_with(StreamConfig::new().inline(inline)),
            input: device.alloc(SMALL).await?,
            output: device.alloc(SMALL).await?,
        })
    }
}

/// The same as driver handles, which last as long as the process.
pub(crate) struct RawSide {
    raw: Raw,
    stream: CUstream,
    /// It is recorded after each copy to the other GPU.
    sent: CUevent,
    input: CUdeviceptr,
    output: CUdeviceptr,
}

impl RawSide {
    const BYTES: usize = SMALL * size_of::<u32>();

    pub(crate) fn new(ordinal: i32) -> Result<Self, DriverError> {
        let raw = Raw::open(ordinal)?;
        // SAFETY: any bits are a `u32`.
        let alloc = || unsafe { result::malloc_sync(Self::BYTES) };
        Ok(Self {
            raw,
            stream: stream::create(stream::StreamKind::NonBlocking)?,
            sent: event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING)?,
            input: alloc()?,
            output: alloc()?,
        })
    }

    /// Queues a stage on this GPU, and leaves its context current.
    fn stage(&self, step: Step, other: &Self) -> Result<(), DriverError> {
        let (here, there) = (self.raw.context(), other.raw.context());
        self.raw.bind()?;
        // SAFETY: the handles are live, every buffer has `step.len` elements, and the events put each
        // stage after the one before.
        unsafe {
            if step.salt > 0 {
                let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
                stream::wait_event(self.stream, other.sent, flags)?;
            }
            (self.raw).step(Handle(self.stream), step, self.input, self.output)?;
            let (to, from) = (other.input, self.output);
            result::memcpy_peer_async(there, to, here, from, Self::BYTES, self.stream)?;
            event::record(self.sent, self.stream)
        }
    }
}
