//! Recording a graph.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::NoUninit;
use smallvec::SmallVec;

use super::call::Call;
use super::recording::{Recording, Replaceable, Varying};
use super::variables::{GraphBuffer, GraphDims, GraphScalar};
use crate::api::device::Device;
use crate::api::memory::buffer::{Buffer, Element, RawBuffer};
use crate::api::module::arg::{Arg, LaunchArgs};
use crate::api::module::bind::Accesses;
use crate::api::module::kernel::Kernel;
use crate::api::stream::transfers::{Rects, fill_pattern};
use crate::backend::graph::Node;
use crate::runtime::Place;
use crate::runtime::ops::Patch;
use crate::types::dims::LaunchDims;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::rect::Rect;
use crate::types::region::Access;
use crate::types::variable::VariableId;

/// Records the commands of a [`Graph`](crate::Graph), which run in the order of the calls.
///
/// Nothing runs while it records. Each call makes the checks of the [`Stream`](crate::Stream) call
/// of the same name, and one that is refused leaves the builder as it was.
#[must_use = "it does nothing until it is built"]
pub struct GraphBuilder {
    pub(crate) device: Device,
    pub(super) commands: Vec<Recorded>,
    pub(super) recording: Recording,
    pub(super) label: Option<Arc<str>>,
}

pub(super) struct Recorded {
    pub(super) node: Node,
    /// The arguments that it takes from a replay's scalars.
    pub(super) patches: Vec<Patch>,
    pub(super) varying: Option<Varying>,
}

impl Recorded {
    pub(super) fn fixed(node: Node) -> Self {
        Self {
            node,
            patches: Vec::new(),
            varying: None,
        }
    }
}

impl Device {
    /// Starts to record a [`Graph`](crate::Graph) for the streams of this device.
    #[doc(alias = "CreateCommandBuffer")]
    pub fn graph(&self) -> GraphBuilder {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        GraphBuilder {
            device: self.clone(),
            commands: Vec::new(),
            recording: Recording::new(GRAPHS.fetch_add(1, Relaxed), self.core.clone()),
            label: None,
        }
    }
}

impl GraphBuilder {
    /// Names the graph's replays in messages, spans, timelines and profilers.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let mut builder = device.graph();
    /// builder.label("clear");
    /// builder.fill(&device.alloc::<u32>(8).await?, 0)?;
    /// let graph = builder.build().await?;
    ///
    /// let timeline = stream_executor::Timeline::record([&device]);
    /// device.stream().replay(&graph)?.await?;
    /// let replay = &timeline.operations()[0];
    /// assert_eq!((replay.label(), replay.nodes()[0].bytes()), ("clear", 32));
    /// # Ok(()) }
    /// ```
    pub fn label(&mut self, label: impl Into<String>) {
        self.label = Some(label.into().into());
    }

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
        let id = self.variable(self.recording.scalars.len());
        let recording = &mut self.recording;
        let start = recording.defaults.len();
        recording
            .defaults
            .extend_from_slice(bytemuck::bytes_of(&default));
        recording.scalars.push(start..recording.defaults.len());
        GraphScalar { id, default }
    }

    /// Makes `default` a buffer that a replay can replace. In the commands that are recorded from now
    /// on, `default` and its slices and casts then stand for the same parts of the replacement.
    ///
    /// The replacement may have another length, if every command uses the whole buffer.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (usual, other) = (device.alloc::<u32>(2).await?, device.alloc::<u32>(3).await?);
    /// let mut builder = device.graph();
    /// let target = builder.buffer(&usual)?;
    /// builder.fill(&usual, 7)?;
    /// let graph = builder.build().await?;
    ///
    /// let stream = device.stream();
    /// // SAFETY: the graph has no launch.
    /// unsafe { stream.replay_with(&graph, [target.bind(&other)])? };
    /// assert_eq!(stream.download(&other)?.await?, [7; 3]);
    /// assert_eq!(stream.download(&usual)?.await?, [0; 2]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `default` is empty, overlaps another
    /// such buffer, or is used by a command that has been recorded.
    ///
    /// From now on, the builder refuses a buffer that lies only partly in `default`. It also refuses any
    /// of `default` to a CUDA closure, and to [`Arg::reads`] and [`Arg::writes`], whose pointers it cannot
    /// change.
    pub fn buffer<T: Element>(&mut self, default: &Buffer<T>) -> Result<GraphBuffer<T>> {
        let (recording, default) = (&self.recording, default.raw.clone());
        let why = if default.region.len == 0 {
            "it is empty"
        } else if recording.may_move(&default) {
            "it overlaps another"
        } else if recording.buffers.iter().any(|used| used.overlaps(&default)) {
            "an earlier command uses it; call `buffer` first"
        } else {
            let id = self.variable(recording.replaceable.len());
            let (is_divided, element) = (false, PhantomData);
            (self.recording.replaceable).push(Replaceable {
                default,
                is_divided,
            });
            return Ok(GraphBuffer { id, element });
        };
        Err(self.refuse("replaceable buffer", Error::invalid(why)))
    }

    /// A size for this graph's launches that is `default` unless a replay gives another. A replay can
    /// change the grid, the block and the shared memory. With no threads, it skips those launches, which must
    /// then take no elements `as_write`.
    ///
    /// ```
    /// use stream_executor::{Device, LaunchDims, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("auto").await?;
    /// let spec = ModuleSpec::cuda("__global__ void count(int* x) { x[blockIdx.x] += 1; }");
    /// let (count, x) = (device.load(spec).await?.kernel("count").await?, device.alloc::<i32>(3).await?);
    ///
    /// let mut builder = device.graph();
    /// let rows = builder.dims(LaunchDims::new(3, 1));
    /// // SAFETY: each block touches its own element of `x`.
    /// unsafe { builder.launch(&count, rows, (&x,))? };
    /// let graph = builder.build().await?;
    ///
    /// let stream = device.stream();
    /// // SAFETY: likewise.
    /// unsafe { stream.replay_with(&graph, [rows.bind((2, 1))])? };
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&x)?.await?, [2, 2, 1]);
    /// # Ok(()) }
    /// ```
    pub fn dims(&mut self, default: impl Into<LaunchDims>) -> GraphDims {
        let (id, default) = (self.variable(self.recording.dims.len()), default.into());
        let dims = GraphDims { id, default };
        self.recording.dims.push(dims.into());
        dims
    }

    /// Records a run of `kernel`. An argument may also be a [`scalar`](Self::scalar) of this builder, and
    /// the size may be one of its [`dims`](Self::dims).
    ///
    /// # Safety
    /// The launch keeps the promises of [`Stream::launch`](crate::Stream::launch) in every
    /// [`replay`](crate::Stream::replay): with each scalar at its default, and with whatever its
    /// buffers hold then. `replay` is a safe call, so if the kernel trusts a buffer's contents, do
    /// not give the graph to code that is unaware of that.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for what a stream would refuse, and
    /// for a scalar or a size of another graph. The default of a size must have threads.
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        dims: impl Into<LaunchDims>,
        args: impl LaunchArgs,
    ) -> Result<()> {
        self.record(Call::Launch {
            kernel: kernel.clone(),
            dims: Box::new(dims.into()),
            args: args.with_args(<[Arg]>::to_vec),
        })
    }

    /// Records a copy from `src` to `dst`.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the lengths are equal and the
    /// two do not overlap. A graph cannot go through the host, so each must be on this device, or on
    /// one to which it has [peer access](crate::Platform::enable_peer_access).
    pub fn copy_to<T: Element>(&mut self, src: &Buffer<T>, dst: &Buffer<T>) -> Result<()> {
        self.record_copy((src, dst), None)
    }

    /// Records a copy from the rectangle `from` of `src` to the rectangle `to` of `dst`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (matrix, column) = (device.alloc_from([1, 2, 3, 4]).await?, device.alloc::<i32>(2).await?);
    /// let (mut builder, first) = (device.graph(), stream_executor::Rect::new(0..2, 0..1, 2));
    /// builder.copy_2d(&matrix, first, &column, first.packed())?;
    /// device.stream().replay(&builder.build().await?)?;
    /// assert_eq!(device.stream().download(&column)?.await?, [1, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`Stream::copy_2d`](crate::Stream::copy_2d) and [`copy_to`](Self::copy_to).
    pub fn copy_2d<T: Element>(
        &mut self,
        src: &Buffer<T>,
        from: Rect,
        dst: &Buffer<T>,
        to: Rect,
    ) -> Result<()> {
        self.record_copy((src, dst), Some((from, to)))
    }

    fn record_copy<T>(&mut self, (src, dst): (&Buffer<T>, &Buffer<T>), rects: Rects) -> Result<()> {
        self.record(Call::Copy {
            src: src.raw.clone(),
            dst: dst.raw.clone(),
            rects,
            element_size: size_of::<T>(),
        })
    }

    /// Records the writing of `value` to every element of `dst`.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `dst` is on this device.
    pub fn fill<T: Element>(&mut self, dst: &Buffer<T>, value: T) -> Result<()> {
        self.record(Call::Fill {
            pattern: fill_pattern(bytemuck::bytes_of(&value)),
            dst: dst.raw.clone(),
            element_size: size_of::<T>(),
        })
    }

    fn variable(&self, index: usize) -> VariableId {
        let graph = self.recording.id;
        VariableId { graph, index }
    }

    fn record(&mut self, mut call: Call) -> Result<()> {
        let given = Vec::from_iter(call.buffers().into_iter().map(|buffer| buffer.clone()));
        let declared = call.args().iter().flat_map(|arg| &arg.declared);
        let declared = Vec::from_iter(declared.map(|(buffer, _)| buffer.clone()));
        let mut accesses = Accesses::new();
        let checked = call.check((&self.device.core, self.recording.id), &mut accesses);
        let checked = checked.and_then(|node| {
            if node.is_none() && call.variable_dims().is_some() {
                return Err(Error::invalid(
                    "the default of its `GraphDims` has no threads",
                ));
            }
            if call.alters_dims(&self.recording.dims) {
                return Err(Error::invalid(
                    "its size differs from that of its `GraphDims`; make another",
                ));
            }
            self.check_uses(&accesses, &declared)?;
            Ok((node, self.holders_of(&given)?))
        });
        let (Some(node), within) = checked.map_err(|error| self.refuse(&call, error))? else {
            return Ok(());
        };
        let has_rects = matches!(call, Call::Copy { rects: Some(_), .. });
        for (buffer, index) in given.iter().zip(&within) {
            if let Some(whole) = index.map(|index| &mut self.recording.replaceable[index]) {
                whole.is_divided |= has_rects || buffer.region != whole.default.region;
            }
        }
        self.uses(&accesses, given.into_iter().chain(declared));
        drop(accesses);

        let scalars = call.args().iter().enumerate();
        let patches = Vec::from_iter(scalars.filter_map(|(argument, arg)| {
            let bytes = self.recording.scalars[arg.varies?.index].clone();
            Some(Patch { argument, bytes })
        }));
        let scheduling = match &node {
            Node::Launch { shape, .. } => Some(shape.scheduling),
            Node::Copy { .. } | Node::Fill { .. } | Node::Captured(_) => None,
        };
        let varies = call.variable_dims().is_some() || within.iter().any(Option::is_some);
        let varying = varies.then_some(Varying {
            call,
            within,
            scheduling,
        });
        self.commands.push(Recorded {
            node,
            patches,
            varying,
        });
        Ok(())
    }

    /// Records a node that no replay changes. It makes `accesses`, which are to `buffers`.
    pub(crate) fn record_fixed(
        &mut self,
        node: Node,
        accesses: &[(Place<'_>, Access)],
        buffers: Vec<RawBuffer>,
    ) -> Result<()> {
        self.check_uses(accesses, &buffers)?;
        self.uses(accesses, buffers);
        self.commands.push(Recorded::fixed(node));
        Ok(())
    }

    /// Checks a command that makes `accesses`, and in which the addresses of `fixed` cannot be changed.
    fn check_uses(&self, accesses: &[(Place<'_>, Access)], fixed: &[RawBuffer]) -> Result<()> {
        if fixed.iter().any(|buffer| self.recording.may_move(buffer)) {
            return Err(Error::invalid(
                "no replay could change its pointer to a replaceable buffer; copy that to or from a fixed one",
            ));
        }
        (accesses.iter()).try_for_each(|(place, access)| place.check_allows(*access))
    }

    /// Returns for each of `buffers` the index of the replaceable one that it lies in.
    fn holders_of(&self, buffers: &[RawBuffer]) -> Result<SmallVec<[Option<usize>; 8]>> {
        let holder = |buffer: &RawBuffer| match self.recording.holder_of(buffer.place()) {
            None if self.recording.may_move(buffer) => Err(Error::invalid(
                "one of its buffers lies only partly in a replaceable one",
            )),
            holder => Ok(holder),
        };
        buffers.iter().map(holder).collect()
    }

    pub(super) fn uses(
        &mut self,
        accesses: &[(Place<'_>, Access)],
        buffers: impl IntoIterator<Item = RawBuffer>,
    ) {
        let recording = &mut self.recording;
        let uses = accesses
            .iter()
            .map(|&(place, access)| (place, access, recording.holder_of(place)));
        let uses = Vec::from_iter(uses);
        recording.footprint.add(uses.into_iter());
        recording.buffers.extend(buffers);
    }

    /// Puts the refused call in front of the message of `error`, unless that is a device's fault.
    pub(crate) fn refuse(&self, action: impl fmt::Display, error: Error) -> Error {
        match error.kind() {
            ErrorKind::DeviceLost => error,
            _ => error.during(format!("{action} in a graph on {}", self.device)),
        }
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBuilder(on {})", self.device)
    }
}
