//! The suite's kernels, behind calls that keep every launch within its buffers.

use std::time::Duration;

use stream_executor::{
    Buffer, Completion, Device, Kernel, LaunchDims, LaunchShape, Module, ModuleSpec, Result, Stream,
};

use crate::harness::{Context, ON_PURPOSE, Outcome, Target, pocl};

pub(crate) const ADVANCE_PTX: &str = include_str!("advance.ptx");

pub(crate) fn plain_spec() -> ModuleSpec {
    let twin = ModuleSpec::opencl(include_str!("plain.cl")).named("plain.cl");
    ModuleSpec::cuda(include_str!("plain.cu"))
        .named("plain.cu")
        .with(twin)
}

pub(crate) async fn plain_module(device: &Device) -> Result<Module> {
    device.load(plain_spec()).await
}

/// One kernel of `plain.cu`.
pub(crate) async fn plain(device: &Device, name: &str) -> Result<Kernel> {
    plain_module(device).await?.kernel(name).await
}

/// What `advance` makes of an element with a salt, and `blend` with its source element.
pub(crate) fn stepped(value: u32, salt: u32) -> u32 {
    value.wrapping_mul(31).wrapping_add(salt)
}

/// Checks that `spec` loads, and has a kernel that does what `advance` does.
pub(crate) async fn assert_advances(device: &Device, spec: ModuleSpec) -> Outcome {
    let advance = device.load(spec).await?.kernel("advance").await?;
    let data = device.alloc_from(Vec::from_iter(0..300u32)).await?;
    let stream = device.stream();
    // SAFETY: the kernel touches the first 300 elements.
    unsafe { stream.launch(&advance, LaunchDims::for_len(300), (300u32, 5u32, &data))? };
    let expected = Vec::from_iter((0..300).map(|value| stepped(value, 5)));
    assert_eq!(stream.download(&data)?.await?, expected);
    Ok(())
}

/// Two kernels whose results tell the order they ran in.
#[derive(Clone)]
pub(crate) struct Steps {
    advance: Kernel,
    blend: Kernel,
}

impl Steps {
    pub(crate) async fn load(device: &Device) -> Result<Self> {
        Self::of(&plain_module(device).await?).await
    }

    pub(crate) async fn of(module: &Module) -> Result<Self> {
        Ok(Self {
            advance: module.kernel("advance").await?,
            blend: module.kernel("blend").await?,
        })
    }

    /// Reads and writes `data`.
    pub(crate) fn advance(
        &self,
        stream: &Stream,
        data: &Buffer<u32>,
        salt: u32,
    ) -> Result<Completion<()>> {
        let n = data.len();
        // SAFETY: the kernel touches the first `n` elements.
        unsafe {
            stream.launch(
                &self.advance,
                LaunchDims::for_len(n),
                (n as u32, salt, data),
            )
        }
    }

    /// Reads `from`; reads and writes `to`.
    pub(crate) fn blend(
        &self,
        stream: &Stream,
        from: &Buffer<u32>,
        to: &Buffer<u32>,
    ) -> Result<Completion<()>> {
        let n = from.len().min(to.len());
        // SAFETY: the kernel touches the first `n` elements of each buffer.
        unsafe { stream.launch(&self.blend, LaunchDims::for_len(n), (n as u32, from, to)) }
    }
}

/// Kernels that take a set time or fault: `gpu.cu`, `trouble.cl`, or their Rust forms on Host.
#[derive(Clone)]
pub(crate) struct Trouble {
    slow_copy: Kernel,
    pub(crate) fault: Kernel,
    target: Target,
}

impl Trouble {
    pub(crate) async fn load(cx: Context, device: &Device) -> Result<Self> {
        let spec = match cx.target {
            Target::Host => {
                ModuleSpec::rust("slow_copy", slow_copy).with(ModuleSpec::rust("fault", fault))
            }
            Target::Sim | Target::Cuda => ModuleSpec::cuda(include_str!("gpu.cu")).named("gpu.cu"),
            Target::OpenCl => pocl::trouble(),
            Target::Mock => {
                let time = |shape: LaunchShape| Duration::from_millis(shape.shared_bytes() as u64);
                cx.mock().kernel_time_with("slow_copy", time);
                let copy = |shape, _: u32, n, from: &[u32], to: &mut [u32]| {
                    slow_copy(shape, 0, n, from, to)
                };
                ModuleSpec::rust("slow_copy", copy).with(ModuleSpec::rust("fault", fault))
            }
        };
        let module = device.load(spec).await?;
        Ok(Self {
            slow_copy: module.kernel("slow_copy").await?,
            fault: module.kernel("fault").await?,
            target: cx.target,
        })
    }

    /// Occupies the device for `milliseconds`, using no CPU, and only then copies.
    pub(crate) fn slow_copy(
        &self,
        stream: &Stream,
        milliseconds: u32,
        from: &Buffer<u32>,
        to: &Buffer<u32>,
    ) -> Result<Completion<()>> {
        let n = from.len().min(to.len()) as u32;
        let mut dims = LaunchDims::new(1, 1);
        if self.target == Target::Mock {
            // A Mock sees only a launch's shape when it asks how long that takes.
            dims = dims.shared_bytes(milliseconds as usize);
        }
        // SAFETY: the kernel touches the first `n` elements of each buffer.
        unsafe { stream.launch(&self.slow_copy, dims, (milliseconds, n, from, to)) }
    }

    /// Occupies the device for minutes at least, and would then write `to`.
    pub(crate) fn hang(
        &self,
        stream: &Stream,
        from: &Buffer<u32>,
        to: &Buffer<u32>,
    ) -> Result<Completion<()>> {
        match self.target {
            // Its time is at most its shared memory's size.
            Target::Mock => self.slow_copy(stream, 200_000, from, to),
            _ => self.slow_copy(stream, 3_600_000, from, to),
        }
    }

    pub(crate) fn fault(&self, stream: &Stream) -> Result<Completion<()>> {
        // SAFETY: the kernel touches no memory.
        unsafe { stream.launch(&self.fault, (1, 1), ()) }
    }
}

fn slow_copy(_: LaunchShape, milliseconds: u32, n: u32, from: &[u32], to: &mut [u32]) {
    std::thread::sleep(Duration::from_millis(milliseconds.into()));
    to[..n as usize].copy_from_slice(&from[..n as usize]);
}

fn fault(_: LaunchShape) {
    panic!("{ON_PURPOSE}: a kernel faults");
}
