//! Graphs and executable graphs, and the rule that one thread uses each at a time.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

use cuda_sim::code::Code;

use crate::call::{Outcome, Sim, call};
use crate::clock::Clock;
use crate::state::{Handle, State, stale};
use crate::violation::{self, require};
use crate::work::{Copy, Fill, Kernel};

#[derive(Debug)]
pub(crate) struct Graph {
    /// The one whose context was current when it was made.
    pub(crate) device: usize,
    /// Each after those that it depends on.
    pub(crate) nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) handle: Handle,
    /// The places of the nodes that it depends on.
    pub(crate) after: Vec<usize>,
    pub(crate) task: Task,
    /// Only an executable graph can have a node that is not.
    pub(crate) is_enabled: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Task {
    Kernel(Kernel),
    Copy(Copy),
    Fill(Fill),
}

#[derive(Debug)]
pub(crate) struct Exec {
    pub(crate) device: usize,
    pub(crate) template: Handle,
    /// Its own copy, which later changes to the template do not reach.
    pub(crate) nodes: Vec<Node>,
    /// The end of its latest launch, which comes after all the others.
    pub(crate) launches: Clock,
}

impl State {
    /// A graph of this thread's context, or the device's sticky error.
    pub(crate) fn graph(&mut self, handle: Handle) -> Result<&mut Graph, Code> {
        let found = self.graphs.get(&handle);
        let device = found.unwrap_or_else(|| stale("graph", handle)).device;
        self.owned_by_current("graph", device)?;
        Ok(self.graphs.get_mut(&handle).expect("it was just found"))
    }

    /// The nodes of such a graph.
    pub(crate) fn nodes(&mut self, handle: Handle) -> Result<&mut Vec<Node>, Code> {
        Ok(&mut self.graph(handle)?.nodes)
    }

    /// An executable graph of this thread's context, or the device's sticky error.
    pub(crate) fn exec(&mut self, handle: Handle) -> Result<&mut Exec, Code> {
        let found = self.execs.get(&handle);
        let device = found
            .unwrap_or_else(|| stale("executable graph", handle))
            .device;
        self.owned_by_current("executable graph", device)?;
        Ok(self.execs.get_mut(&handle).expect("it was just found"))
    }
}

/// The place of the node `handle` among `nodes`.
pub(crate) fn place_of(nodes: &[Node], handle: Handle) -> usize {
    // Handles only grow.
    let found = nodes.binary_search_by_key(&handle, |node| node.handle);
    found.unwrap_or_else(|_| stale("node of this graph", handle))
}

/// Runs a driver function on `object`, a graph or an executable one, which is not thread-safe.
///
/// The claim is made outside the simulator's lock, which would otherwise keep calls apart.
pub(crate) fn call_on(
    object: Handle,
    name: &'static CStr,
    body: impl FnOnce(&mut Sim) -> Outcome,
) -> Code {
    static IN_USE: Mutex<BTreeSet<Handle>> = Mutex::new(BTreeSet::new());
    let in_use = || IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    violation::entering(name.to_str().expect("names are ASCII"));
    require!(
        in_use().insert(object),
        "graph objects are not thread-safe, and another thread is in a call on {object:#x}"
    );
    let code = call(name, body);
    in_use().remove(&object);
    code
}
