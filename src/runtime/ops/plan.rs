//! What the replays of one graph share: its nodes, and the driver's graphs that stand for them.
//!
//! The scheduler orders the replays of one graph like any conflicting operations, so it hands them to
//! the driver one after another, in call order. A driver's own rule that an executable graph runs
//! once at a time therefore never adds a wait that the scheduler does not know of.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use crate::backend::NativeQueue;
use crate::backend::graph::{Executable, GraphMaker, Node};
use crate::runtime::device::DeviceCore;
use crate::threads::lock;
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::Result;
use crate::types::signature::KernelInfo;
use crate::types::title::Name;

/// Messages name a graph with no label by this many of its kernels.
const NAMED_KERNELS: usize = 3;

/// The bytes of all the scalars of a graph, end to end.
pub(crate) type Values = SmallVec<[u8; 32]>;

/// The nodes that one replay has in place of the graph's own, by index, in order. `None` skips one.
pub(crate) type Changes = Vec<(usize, Option<Node>)>;

/// An argument that each replay takes from its values.
#[derive(Clone)]
pub(crate) struct Patch {
    pub(crate) argument: usize,
    pub(crate) bytes: Range<usize>,
}

/// It holds modules, but no memory: each operation does.
pub(crate) struct Plan {
    pub(super) nodes: Arc<[Node]>,
    pub(super) label: Option<Arc<str>>,
    pub(super) name: Name,
    /// The nodes that can differ between replays, by index, in order, with the patches of each.
    variable: Vec<(usize, Vec<Patch>)>,
    peers: Vec<Arc<DeviceCore>>,
    /// The driver's graphs, in order. A driver changes a copy or a fill in place only within narrow
    /// limits, so one that is variable goes between two graphs, as an ordinary command.
    pub(super) chains: Vec<Chain>,
}

/// Consecutive nodes, as a graph of the driver's.
pub(super) struct Chain {
    pub(super) nodes: Range<usize>,
    /// Locked from a replay's first update to its launch.
    state: Mutex<State>,
}

struct State {
    executable: Box<dyn Executable>,
    /// The values that it has now, if it is known to have those and no other change.
    values: Option<Values>,
    launches: Vec<VariableLaunch>,
}

/// What the driver's graph has now for one node. An update that fails leaves that part unknown.
struct VariableLaunch {
    index: usize,
    current: Option<(LaunchShape, ArgPack)>,
    is_enabled: Option<bool>,
}

impl Plan {
    /// `nodes` were recorded with the values `defaults`, and use the memory of `peers`. Blocks.
    ///
    /// # Safety
    /// The nodes have been checked for `device`, and their memory is alive. If the device makes graphs,
    /// each fill that is not `variable` is of words.
    pub(crate) unsafe fn new(
        device: &DeviceCore,
        (nodes, peers): (Arc<[Node]>, Vec<Arc<DeviceCore>>),
        (variable, defaults): (Vec<(usize, Vec<Patch>)>, &Values),
        label: Option<Arc<str>>,
    ) -> Result<Self> {
        let mut plan = Self {
            name: label.as_deref().map_or_else(|| name_of(&nodes), Name::of),
            label,
            nodes,
            variable,
            peers,
            chains: Vec::new(),
        };
        if let Some(maker) = device.backend.graph_maker() {
            let variable = plan.variable.iter().map(|(index, _)| *index);
            let apart = variable.filter(|&index| !matches!(plan.nodes[index], Node::Launch { .. }));
            let mut start = 0;
            for end in Vec::from_iter(apart.chain([plan.nodes.len()])) {
                if start < end {
                    // SAFETY: the caller's promise; and no variable fill is among these nodes.
                    let chain = unsafe { plan.chain(maker, start..end, defaults)? };
                    plan.chains.push(chain);
                }
                start = end + 1;
            }
        }
        for node in &*plan.nodes {
            if let Node::Captured(code) = node {
                code.finish();
            }
        }
        Ok(plan)
    }

    /// # Safety
    /// As for [`GraphMaker::instantiate`].
    unsafe fn chain(
        &self,
        maker: &dyn GraphMaker,
        nodes: Range<usize>,
        defaults: &Values,
    ) -> Result<Chain> {
        let variable = self
            .variable
            .iter()
            .filter(|(index, _)| nodes.contains(index));
        let launches = variable.map(|&(index, _)| VariableLaunch {
            index,
            current: launch_of(Some(Cow::Borrowed(&self.nodes[index]))),
            is_enabled: Some(true),
        });
        let state = Mutex::new(State {
            launches: launches.collect(),
            // SAFETY: the caller's promise.
            executable: unsafe { maker.instantiate(self.nodes[nodes.clone()].into())? },
            values: Some(defaults.clone()),
        });
        Ok(Chain { nodes, state })
    }

    /// Fails with the fault of a peer whose memory it uses, if one has had any.
    pub(crate) fn check_peers(&self) -> Result<()> {
        self.peers.iter().try_for_each(|peer| peer.check())
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        kernels(&self.nodes)
    }

    /// Returns node `index` as it is in a replay, or `None` if that skips it.
    pub(super) fn node<'a>(
        &'a self,
        index: usize,
        (values, changes): (&Values, &'a Changes),
    ) -> Option<Cow<'a, Node>> {
        let node = match find(changes, index) {
            Some(changed) => changed.as_ref()?,
            None => &self.nodes[index],
        };
        let Some(patches) = find(&self.variable, index).filter(|it| !it.is_empty()) else {
            return Some(Cow::Borrowed(node));
        };
        let mut node = node.clone();
        if let Node::Launch { args, .. } = &mut node {
            for patch in patches {
                args.set_value(patch.argument, &values[patch.bytes.clone()]);
            }
        }
        Some(Cow::Owned(node))
    }

    /// Updates the launches of `chain` that differ from the last replay's, and then queues it.
    ///
    /// # Safety
    /// As for [`NativeQueue::replay`], with these values and changes, which have been checked.
    pub(super) unsafe fn launch(
        &self,
        chain: &Chain,
        (values, changes): (&Values, &Changes),
        queue: &mut dyn NativeQueue,
    ) -> Result<()> {
        let state = &mut *lock(&chain.state);
        if state.values.as_ref() != Some(values) || !changes.is_empty() {
            state.values = None;
            for launch in &mut state.launches {
                let wanted = launch_of(self.node(launch.index, (values, changes)));
                let (index, is_enabled) = (launch.index - chain.nodes.start, wanted.is_some());
                if launch.is_enabled.take() != Some(is_enabled) {
                    state.executable.set_enabled(index, is_enabled)?;
                }
                launch.is_enabled = Some(is_enabled);
                if let Some((shape, args)) = &wanted
                    && launch.current != wanted
                {
                    launch.current = None;
                    // SAFETY: the caller's promise; and the node is a launch.
                    unsafe { state.executable.set_launch(index, *shape, args)? };
                    launch.current = wanted;
                }
            }
            state.values = changes.is_empty().then(|| values.clone());
        }
        // SAFETY: the caller's promise; and the graph now has this replay's values.
        unsafe { queue.replay(&mut *state.executable) }
    }
}

/// Looks up a node's entry in a list that is in order.
fn find<T>(entries: &[(usize, T)], index: usize) -> Option<&T> {
    let found = entries.binary_search_by_key(&index, |(index, _)| *index);
    found.ok().map(|at| &entries[at].1)
}

fn launch_of(node: Option<Cow<'_, Node>>) -> Option<(LaunchShape, ArgPack)> {
    match node?.into_owned() {
        Node::Launch { shape, args, .. } => Some((shape, args)),
        Node::Copy { .. } | Node::Fill { .. } | Node::Captured(_) => None,
    }
}

fn kernels(nodes: &[Node]) -> impl Iterator<Item = &KernelInfo> {
    nodes.iter().filter_map(|node| match node {
        Node::Launch { function, .. } => Some(function.info()),
        Node::Copy { .. } | Node::Fill { .. } | Node::Captured(_) => None,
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
