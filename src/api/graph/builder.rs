//! Recording a graph.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::NoUninit;

use super::scalar::{GraphScalar, ScalarId};
use super::{Graph, Recording};
use crate::api::device::Device;
use crate::api::memory::buffer::{Buffer, Element};
use crate::api::module::arg::{Arg, LaunchArgs, Value};
use crate::api::module::bind::check_launch;
use crate::api::module::kernel::Kernel;
use crate::api::stream::transfers::{check_copy, fill_pattern};
use crate::backend::graph::{Node, fill_by_doubling, is_word_fill};
use crate::runtime::DeviceCore;
use crate::runtime::ops::{Patch, Plan};
use crate::types::dims::LaunchDims;
use crate::types::error::{Error, Result};
use crate::types::region::{Access, Region};

/// A replay orders each range on the caller's thread and under the device's lock, which for this many
/// takes tens of milliseconds. It leaves room for the weights of the largest models.
const MAX_RANGES: usize = 1 << 16;

const BUILDING: &str = "building a graph";

/// Records the commands of a [`Graph`], which run in the order of the calls.
///
/// Nothing runs while it records. Each call makes the checks of the [`Stream`](crate::Stream) call
/// of the same name, and one that is refused leaves the builder as it was.
#[must_use = "it does nothing until it is built"]
pub struct GraphBuilder {
    device: Device,
    /// The recorded commands, each with the arguments that it takes from a replay.
    commands: Vec<(Node, Vec<Patch>)>,
    recording: Recording,
}

impl Device {
    /// Starts to record a [`Graph`] for the streams of this device.
    #[doc(alias = "CreateCommandBuffer")]
    pub fn graph(&self) -> GraphBuilder {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        let (scalars, defaults, footprint, buffers) = Default::default();
        GraphBuilder {
            device: self.clone(),
            commands: Vec::new(),
            recording: Recording {
                id: GRAPHS.fetch_add(1, Relaxed),
                device: self.core.clone(),
                scalars,
                defaults,
                footprint,
                buffers,
            },
        }
    }
}

impl GraphBuilder {
    /// An argument for this graph's launches that is `default` unless a replay gives another value.
    /// It may be a number or a struct.
    ///
    /// ```
    /// use stream_executor::{Device, LaunchShape, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("host").await?;
    /// let spec = ModuleSpec::rust("add", |_: LaunchShape, x: u32, sum: &mut [u32]| sum[0] += x);
    /// let add = device.load(spec).await?.kernel("add").await?;
    /// let sum = device.alloc::<u32>(1).await?;
    ///
    /// let mut builder = device.graph();
    /// let x = builder.scalar(1u32);
    /// // SAFETY: the kernel is safe Rust.
    /// unsafe { builder.launch(&add, (1, 1), (x, &sum))? };
    /// let graph = builder.build().await?;
    ///
    /// let stream = device.stream();
    /// // SAFETY: likewise, whatever `x` is.
    /// unsafe { stream.replay_with(&graph, [x.bind(20)])? };
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&sum)?.await?, [21]);
    /// # Ok(()) }
    /// ```
    pub fn scalar<T: NoUninit>(&mut self, default: T) -> GraphScalar<T> {
        let recording = &mut self.recording;
        let id = ScalarId {
            graph: recording.id,
            index: recording.scalars.len(),
        };
        let start = recording.defaults.len();
        recording
            .defaults
            .extend_from_slice(bytemuck::bytes_of(&default));
        recording.scalars.push(start..recording.defaults.len());
        GraphScalar { id, default }
    }

    /// Records a run of `kernel`. An argument may also be a [`scalar`](Self::scalar) of this builder.
    ///
    /// # Safety
    /// The launch keeps the promises of [`Stream::launch`](crate::Stream::launch) in every
    /// [`replay`](crate::Stream::replay): with each scalar at its default, and with whatever its
    /// buffers hold then. `replay` is a safe call, so if the kernel trusts a buffer's contents, do
    /// not give the graph to code that is unaware of that.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for what a stream would refuse, and
    /// for a scalar of another graph.
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        dims: impl Into<LaunchDims>,
        args: impl LaunchArgs,
    ) -> Result<()> {
        let dims = dims.into();
        args.with_args(|args| self.record_launch(kernel, dims, args))
    }

    fn record_launch(&mut self, kernel: &Kernel, dims: LaunchDims, args: &[Arg]) -> Result<()> {
        let graph = Some(self.recording.id);
        let (mut pack, mut accesses) = Default::default();
        let shape = check_launch(
            &self.device.core,
            graph,
            kernel,
            dims,
            args,
            (&mut pack, &mut accesses),
        )
        .map_err(|error| self.refuse(format_args!("launch of `{}`", kernel.name()), error))?;
        let Some(shape) = shape else {
            return Ok(());
        };
        let (recording, mut patches) = (&mut self.recording, Vec::new());
        recording.footprint.add(&accesses);
        for (argument, arg) in args.iter().enumerate() {
            let declared = arg.declared.iter().map(|(buffer, _)| buffer.clone());
            recording.buffers.extend(declared);
            if let Value::Buffer(buffer, _) = &arg.value {
                recording.buffers.push(buffer.clone());
            }
            patches.extend(arg.varies.map(|id| Patch {
                argument,
                bytes: recording.scalars[id.index].clone(),
            }));
        }
        let node = Node::Launch {
            function: kernel.function.clone(),
            shape,
            args: pack,
        };
        self.commands.push((node, patches));
        Ok(())
    }

    /// Records a copy from `src` to `dst`.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the lengths are equal and the
    /// two do not overlap. A graph cannot go through the host, so each must be on this device, or on
    /// one to which it has [peer access](crate::Platform::enable_peer_access).
    pub fn copy_to<T: Element>(&mut self, src: &Buffer<T>, dst: &Buffer<T>) -> Result<()> {
        check_copy((&src.raw, &dst.raw), None, size_of::<T>())
            .map_err(|error| self.refuse("copy", error))?;
        for (side, buffer) in [("source", &src.raw), ("destination", &dst.raw)] {
            if let Some(place) = buffer.out_of_reach(&self.device.core) {
                let message = format!("the {side} is {place}; copy it on a stream");
                return Err(self.refuse("copy", Error::invalid(message)));
            }
            buffer.device().check()?;
        }
        if !dst.is_empty() {
            self.uses(src, Access::Read);
            self.uses(dst, Access::Overwrite);
            let (src, dst) = (src.raw.region.into(), dst.raw.region.into());
            self.commands.push((Node::Copy { src, dst }, Vec::new()));
        }
        Ok(())
    }

    /// Records the writing of `value` to every element of `dst`.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `dst` is on this device.
    pub fn fill<T: Element>(&mut self, dst: &Buffer<T>, value: T) -> Result<()> {
        dst.raw
            .check_on(&self.device.core)
            .map_err(|error| self.refuse("fill", error))?;
        if !dst.is_empty() {
            self.uses(dst, Access::Overwrite);
            let (pattern, dst) = (fill_pattern(bytemuck::bytes_of(&value)), dst.raw.region);
            self.commands
                .push((Node::Fill { pattern, dst }, Vec::new()));
        }
        Ok(())
    }

    /// Makes the graph. On CUDA the driver compiles it, on a worker.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it uses more than 65,536 separate
    /// ranges of memory. Slices that adjoin and are used alike count as one.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the device has no room for it,
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) after a fault, and
    /// [`Shutdown`](crate::ErrorKind::Shutdown) once the platform is shut down.
    ///
    /// # Cancel safety
    /// Dropping the future discards the graph.
    #[doc(alias = "cuGraphInstantiate")]
    pub async fn build(mut self) -> Result<Graph> {
        self.device.check_open(BUILDING)?;
        if self.commands.is_empty() {
            let recording = Arc::new(self.recording);
            return Ok(Graph {
                recording,
                plan: None,
            });
        }
        if self.device.core.backend.graph_maker().is_some() {
            let replaced = self.replace_odd_fills().await;
            replaced.map_err(|error| error.during(BUILDING))?;
        }
        let ranges = self.recording.footprint.accesses().count();
        if ranges > MAX_RANGES {
            let message = format!(
                "its {ranges} separate ranges of memory are over the limit of {MAX_RANGES}; split it"
            );
            return Err(self.device.core.failed(BUILDING, Error::invalid(message)));
        }
        self.recording.footprint.exclude_itself(&self.device.core);
        let (nodes, patches): (Vec<_>, Vec<_>) = self.commands.into_iter().unzip();
        let patched = patches.into_iter().enumerate();
        let patched = Vec::from_iter(patched.filter(|(_, patches)| !patches.is_empty()));
        // The worker holds the memory too, in case this future is dropped.
        let (nodes, recording) = (Arc::<[Node]>::from(nodes), Arc::new(self.recording));
        let make = move |device: &DeviceCore| {
            let work = (nodes.clone(), recording.footprint.peers(device));
            // SAFETY: each node was checked and added to the footprint, and no odd fill is left.
            let plan = unsafe { Plan::new(device, work, patched.clone(), &recording.defaults)? };
            Ok(Graph {
                recording: recording.clone(),
                plan: Some(Arc::new(plan)),
            })
        };
        self.device.core.call(BUILDING, make).await
    }

    /// Turns each fill that a driver's graph has no node for into copies: one from a seed that the
    /// graph keeps on the device, then some that double what is filled.
    async fn replace_odd_fills(&mut self) -> Result<()> {
        let mut seeds = HashMap::<Vec<u8>, Region>::new();
        for command in std::mem::take(&mut self.commands) {
            let (dst, (bytes, doublings)) = match &command.0 {
                Node::Fill { pattern, dst } if !is_word_fill(pattern, *dst) => {
                    (*dst, fill_by_doubling(pattern, *dst))
                }
                _ => {
                    self.commands.push(command);
                    continue;
                }
            };
            let seed = match seeds.get(&bytes) {
                Some(seed) => *seed,
                None => {
                    let buffer = self.device.alloc_from(bytes.clone()).await?;
                    self.uses::<u8>(&buffer, Access::Read);
                    *seeds.entry(bytes).or_insert(buffer.raw.region)
                }
            };
            let copies = [(seed, dst.part(0, seed.len))].into_iter().chain(doublings);
            self.commands.extend(copies.map(|(src, dst)| {
                (
                    Node::Copy {
                        src: src.into(),
                        dst: dst.into(),
                    },
                    Vec::new(),
                )
            }));
        }
        Ok(())
    }

    fn uses<T>(&mut self, buffer: &Buffer<T>, access: Access) {
        let recording = &mut self.recording;
        recording.footprint.add(&[(buffer.raw.place(), access)]);
        recording.buffers.push(buffer.raw.clone());
    }

    /// Puts the refused call in front of the message of `error`.
    fn refuse(&self, action: impl fmt::Display, error: Error) -> Error {
        error.during(format!("{action} in a graph on {}", self.device))
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBuilder(on {})", self.device)
    }
}
