//! A run of a graph: in one call where the driver has graphs, and else as a list.
//!
//! The scheduler orders the replays of one graph like any conflicting operations, so it hands them to
//! the driver one after another, in call order. A driver's own rule that an executable graph runs
//! once at a time therefore never adds a wait that the scheduler does not know of.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use crate::backend::graph::{Executable, Node};
use crate::backend::{Command, NativeQueue, Route};
use crate::runtime::device::DeviceCore;
use crate::scheduler::Class;
use crate::threads::lock;
use crate::types::args::ArgPack;
use crate::types::error::Result;
use crate::types::signature::KernelInfo;
use crate::types::title::Name;

/// Messages name a graph by this many of its kernels.
const NAMED_KERNELS: usize = 3;

/// The bytes of all the scalars of a graph, end to end.
pub(crate) type Values = SmallVec<[u8; 32]>;

/// An argument that each replay takes from its values.
#[derive(Clone)]
pub(crate) struct Patch {
    pub(crate) argument: usize,
    pub(crate) bytes: Range<usize>,
}

/// What the replays of one graph share. It holds modules, but no memory: each operation does.
pub(crate) struct Plan {
    nodes: Arc<[Node]>,
    name: Name,
    /// The launches that have patches, by their place in `nodes`, in order.
    patched: Vec<(usize, Vec<Patch>)>,
    peers: Vec<Arc<DeviceCore>>,
    /// Locked from a replay's first update to its launch.
    native: Option<Mutex<Native>>,
}

struct Native {
    executable: Box<dyn Executable>,
    /// The values that it has now. An update that fails leaves them unknown.
    values: Option<Values>,
}

impl Plan {
    /// `nodes` were recorded with the values `defaults`, and use the memory of `peers`. Blocks.
    ///
    /// # Safety
    /// The nodes have been checked for `device`, and their memory is alive. If the device
    /// makes graphs, there is a node and each fill is of words.
    pub(crate) unsafe fn new(
        device: &DeviceCore,
        (nodes, peers): (Arc<[Node]>, Vec<Arc<DeviceCore>>),
        patched: Vec<(usize, Vec<Patch>)>,
        defaults: &Values,
    ) -> Result<Self> {
        let maker = device.backend.graph_maker();
        // SAFETY: the caller's promise.
        let executable = maker.map(|maker| unsafe { maker.instantiate(nodes.clone()) });
        let native = executable.transpose()?.map(|executable| Native {
            executable,
            values: Some(defaults.clone()),
        });
        Ok(Self {
            name: name_of(&nodes),
            nodes,
            patched,
            peers,
            native: native.map(Mutex::new),
        })
    }

    /// Fails with the fault of a peer whose memory it uses, if one has had any.
    pub(crate) fn check_peers(&self) -> Result<()> {
        self.peers.iter().try_for_each(|peer| peer.check())
    }
}

fn kernels(nodes: &[Node]) -> impl Iterator<Item = &KernelInfo> {
    nodes.iter().filter_map(|node| match node {
        Node::Launch { function, .. } => Some(function.info()),
        Node::Copy { .. } | Node::Fill { .. } => None,
    })
}

/// The names of the first few different kernels of `nodes`.
fn name_of(nodes: &[Node]) -> Name {
    let mut names = Vec::new();
    for kernel in kernels(nodes) {
        if names.contains(&&*kernel.name) {
            continue;
        }
        if names.len() == NAMED_KERNELS {
            names.push("...");
            break;
        }
        names.push(&kernel.name);
    }
    Name::of(&names.join(", "))
}

/// One run of a graph.
pub(crate) struct Replay {
    plan: Arc<Plan>,
    values: Values,
    /// How much of the list has been submitted. After `OutOfMemory` the operation is submitted again,
    /// and must not repeat those nodes.
    done: usize,
}

impl Replay {
    pub(crate) fn new(plan: Arc<Plan>, values: Values) -> Self {
        Self {
            plan,
            values,
            done: 0,
        }
    }

    /// Submits what has not been submitted yet.
    ///
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit), with the replay's values in its launches.
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        if let Some(native) = &self.plan.native {
            // SAFETY: the caller's promise.
            let launched = unsafe { self.launch(&mut lock(native), queue) };
            return launched.map_err(|error| device.failed("replay", error));
        }
        while let Some(node) = self.plan.nodes.get(self.done) {
            device.check()?;
            // SAFETY: the caller's promise.
            unsafe { self.submit_node(node, queue, device)? };
            self.done += 1;
        }
        Ok(())
    }

    /// Updates the launches whose values differ from the last replay's, then launches the graph.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    unsafe fn launch(&self, native: &mut Native, queue: &mut dyn NativeQueue) -> Result<()> {
        if native.values.as_ref() != Some(&self.values) {
            let old = native.values.take();
            let differs = |Patch { bytes, .. }: &Patch| {
                old.as_ref()
                    .is_none_or(|old| old[bytes.clone()] != self.values[bytes.clone()])
            };
            for (index, patches) in &self.plan.patched {
                if let Node::Launch { args, .. } = &self.plan.nodes[*index]
                    && patches.iter().any(differs)
                {
                    let args = self.apply(patches, args);
                    // SAFETY: the node is a launch, and patches change only values.
                    unsafe { native.executable.set_args(*index, &args)? };
                }
            }
            native.values = Some(self.values.clone());
        }
        // SAFETY: the caller's promise; and the graph now has this replay's values.
        unsafe { queue.replay(&mut *native.executable) }
    }

    /// Submits `node`, the next of the list.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    unsafe fn submit_node(
        &self,
        node: &Node,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let own_args;
        let command = match node {
            Node::Launch {
                function,
                shape,
                args,
            } => {
                let patched = &self.plan.patched;
                own_args = match patched.binary_search_by_key(&self.done, |(index, _)| *index) {
                    Ok(found) => Cow::Owned(self.apply(&patched[found].1, args)),
                    Err(_) => Cow::Borrowed(args),
                };
                Command::Launch {
                    function: &**function,
                    shape: *shape,
                    args: &own_args,
                }
            }
            &Node::Copy { src, dst } => Command::copy(src, dst, Route::OnDevice),
            Node::Fill { pattern, dst } => Command::Fill { pattern, dst: *dst },
        };
        // SAFETY: the caller's promise; the node was checked when it was recorded.
        unsafe { queue.submit(command) }.map_err(|error| match node {
            Node::Launch { function, .. } => device.failed(
                format_args!("replayed launch of `{}`", function.info().name),
                error,
            ),
            Node::Copy { .. } => device.failed("replayed copy", error),
            Node::Fill { .. } => device.failed("replayed fill", error),
        })
    }

    fn apply(&self, patches: &[Patch], args: &ArgPack) -> ArgPack {
        let mut args = args.clone();
        for patch in patches {
            args.set_value(patch.argument, &self.values[patch.bytes.clone()]);
        }
        args
    }

    /// A number that only the replays of its graph share.
    pub(super) fn id(&self) -> u64 {
        Arc::as_ptr(&self.plan).addr() as u64
    }

    pub(super) fn class(&self) -> Class {
        // As a list it takes a call for each node.
        match self.plan.native {
            Some(_) => Class::Command,
            None => Class::Blocking,
        }
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        kernels(&self.plan.nodes)
    }

    pub(super) fn name(&self) -> Name {
        self.plan.name
    }

    pub(super) fn abandon(&self) {
        std::mem::forget(self.plan.clone());
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::backend::host::HostDevice;
    use crate::backend::{Fence, Timestamp};
    use crate::types::error::{Error, ErrorKind};
    use crate::types::region::Region;

    /// Notes the byte of each fill, and touches no memory. It has no memory for its second.
    struct ShortOnce(Vec<u8>);

    impl NativeQueue for ShortOnce {
        unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
            let Command::Fill { pattern, .. } = command else {
                unreachable!("the list has only fills")
            };
            self.0.extend(pattern);
            match self.0.len() {
                2 => Err(Error::new(ErrorKind::OutOfMemory, "short")),
                _ => Ok(()),
            }
        }

        fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
            unreachable!("a replay sets no fence")
        }

        fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
            unreachable!("a replay reads no clock")
        }
    }

    #[test]
    fn list_that_runs_out_of_memory_goes_on_from_that_node() {
        let device = DeviceCore::new(Arc::new(HostDevice::open(0)));
        let fill = |byte| Node::Fill {
            pattern: SmallVec::from_slice(&[byte]),
            dst: Region::NULL,
        };
        let plan = Plan {
            nodes: [1, 2, 3].map(fill).into(),
            name: Name::default(),
            patched: Vec::new(),
            peers: Vec::new(),
            native: None,
        };
        let mut replay = Replay::new(Arc::new(plan), Values::new());
        let mut queue = ShortOnce(Vec::new());
        // SAFETY: this queue touches no memory.
        let submitted = device.making_room(|| unsafe { replay.submit(&mut queue, &device) });
        submitted.unwrap();
        assert_eq!(queue.0, [1, 2, 2, 3]);
    }
}
