//! Graphs. A launch holds the device like one kernel, for as long as all the nodes take together.

use std::collections::BTreeMap;

use cuda_sim::code::Code;

use super::{Call, Nanos, costs};
use crate::ffi::{In, Out};
use crate::state::Handle;

/// What a node's time depends on.
pub(crate) enum Node {
    Kernel {
        function: Handle,
        params: In<In<u8>>,
        extra: In<In<u8>>,
    },
    /// A copy or a fill of this many bytes.
    Transfer(usize),
}

/// Graphs and executable graphs alike. A node's handle is its place in its graph, counted from 1.
#[derive(Default)]
pub(super) struct Graphs {
    node_times: BTreeMap<Handle, Vec<Nanos>>,
    last_handle: Handle,
}

impl Graphs {
    fn nodes(&mut self, graph: Handle) -> &mut Vec<Nanos> {
        self.node_times.entry(graph).or_default()
    }

    fn add(&mut self, nodes: Vec<Nanos>) -> Handle {
        self.last_handle += 1;
        self.node_times.insert(self.last_handle, nodes);
        self.last_handle
    }
}

impl Call {
    fn node_time(self, node: Node) -> Nanos {
        let work = match node {
            Node::Kernel {
                function,
                params,
                extra,
            } => self.duration(function, params, extra),
            Node::Transfer(bytes) => self.scaled(costs::moving(bytes)),
        };
        work + self.scaled(costs::GRAPH_NODE)
    }

    fn edit(self, change: impl FnOnce(&mut Graphs)) -> Code {
        change(&mut self.model.graphs.lock());
        self.charge(costs::GRAPH_EDIT)
    }

    pub(crate) fn create_graph(self, out: Out<Handle>) -> Code {
        self.edit(|graphs| out.set(graphs.add(Vec::new())))
    }

    pub(crate) fn destroy_graph(self, graph: Handle) -> Code {
        self.edit(|graphs| drop(graphs.node_times.remove(&graph)))
    }

    pub(crate) fn add_node(self, out: Out<Handle>, graph: Handle, node: Node) -> Code {
        let time = self.node_time(node);
        self.edit(|graphs| {
            let nodes = graphs.nodes(graph);
            nodes.push(time);
            out.set(nodes.len());
        })
    }

    pub(crate) fn set_node_attribute(self) -> Code {
        self.charge(costs::GRAPH_EDIT)
    }

    pub(crate) fn set_node(self, graph: Handle, place: Handle, node: Node) -> Code {
        let time = self.node_time(node);
        self.edit(|graphs| graphs.nodes(graph)[place - 1] = time)
    }

    pub(crate) fn instantiate(self, out: Out<Handle>, graph: Handle) -> Code {
        self.edit(|graphs| {
            let nodes = graphs.nodes(graph).clone();
            out.set(graphs.add(nodes));
        })
    }

    pub(crate) fn launch_graph(self, graph: Handle, stream: Handle) -> Code {
        let duration = self.model.graphs.lock().nodes(graph).iter().sum();
        self.queue_kernel(stream, duration)
    }
}
