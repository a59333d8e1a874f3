//! Building graphs, node by node.

use cuda_sim::code::Code;
use cuda_sim::twin::Dims;

use super::launch::read_launch;
use super::pitched::MemcpyParams;
use super::transfer::checked_fill;
use crate::call::{Outcome, Sim, call};
use crate::ffi::{In, Out};
use crate::graph::{Graph, Node, Task, call_on, place_of};
use crate::state::{Handle, State};
use crate::timing::{self, timed};
use crate::violation::require;
use crate::work::Kernel;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct KernelParams {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    params: In<In<u8>>,
    extra: In<In<u8>>,
    /// The library's kernel and its context, which are read only if `function` is null.
    _from_library: [Handle; 2],
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
struct MemsetParams {
    to: u64,
    pitch: usize,
    value: u32,
    element_size: u32,
    width: usize,
    height: usize,
}

impl KernelParams {
    pub(super) fn timed(self) -> timing::Node {
        timing::Node::Kernel {
            function: self.function,
            params: self.params,
            extra: self.extra,
        }
    }
}

impl MemsetParams {
    fn timed(self) -> timing::Node {
        timing::Node::Transfer(self.width * self.height * self.element_size as usize)
    }
}

impl Sim {
    /// Checks a kernel node's description, and copies the arguments that it points to.
    pub(super) fn read_kernel_node(&mut self, params: In<KernelParams>) -> Result<Kernel, Code> {
        let given = params.get(0);
        self.load_function(given.function)?;
        let dims = Dims {
            grid: given.grid,
            block: given.block,
            shared_bytes: given.shared_bytes,
        };
        let function = self.function(given.function);
        Ok(read_launch(function, dims, given.params, given.extra))
    }
}

impl State {
    /// Requires that `context` is the graph's, and that `len` bytes at each address are allocated.
    fn check_transfer(&mut self, context: Handle, addresses: &[u64], len: usize) -> Outcome {
        self.owned_by_current("node", self.context(context))?;
        for address in addresses {
            self.memory.locate(*address, len, "the node");
        }
        Ok(())
    }

    fn add_node(
        &mut self,
        (out, graph): (Out<Handle>, Handle),
        dependencies: Vec<Handle>,
        task: Task,
    ) -> Outcome {
        let node = self.push_node(graph, dependencies, task);
        node.map(|node| out.set(node))
    }

    pub(super) fn push_node(
        &mut self,
        graph: Handle,
        dependencies: Vec<Handle>,
        task: Task,
    ) -> Result<Handle, Code> {
        let handle = self.new_handle();
        let nodes = self.nodes(graph)?;
        let mut after = Vec::from_iter(dependencies.iter().map(|each| place_of(nodes, *each)));
        after.sort_unstable();
        after.dedup();
        require!(
            after.len() == dependencies.len(),
            "a dependency is listed twice"
        );
        nodes.push(Node {
            handle,
            after,
            task,
            is_enabled: true,
        });
        Ok(handle)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(out: Out<Handle>, flags: u32) -> Code {
    timed!(create_graph(out));
    call(c"cuGraphCreate", |sim| {
        require!(flags == 0, "the flags are {flags}, not 0");
        let (device, nodes) = (sim.healthy_current()?, Vec::new());
        let handle = sim.new_handle();
        sim.graphs.insert(handle, Graph { device, nodes });
        out.set(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> Code {
    timed!(destroy_graph(graph));
    call_on(graph, c"cuGraphDestroy", |sim| {
        sim.graph(graph)?;
        sim.graphs.remove(&graph);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddKernelNode_v2(
    out: Out<Handle>,
    graph: Handle,
    dependencies: In<Handle>,
    count: usize,
    params: In<KernelParams>,
) -> Code {
    timed!(add_node(out, graph, params.get(0).timed()));
    call_on(graph, c"cuGraphAddKernelNode", |sim| {
        let task = Task::Kernel(sim.read_kernel_node(params)?);
        sim.add_node((out, graph), dependencies.to_vec(count), task)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddMemcpyNode(
    out: Out<Handle>,
    graph: Handle,
    dependencies: In<Handle>,
    count: usize,
    params: In<MemcpyParams>,
    context: Handle,
) -> Code {
    timed!(add_node(
        out,
        graph,
        timing::Node::Transfer(params.get(0).bytes())
    ));
    call_on(graph, c"cuGraphAddMemcpyNode", |sim| {
        let copy = params.get(0).between_devices();
        for side in [copy.to, copy.from] {
            sim.check_transfer(context, &[side.address], copy.span(side))?;
        }
        sim.add_node((out, graph), dependencies.to_vec(count), Task::Copy(copy))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddMemsetNode(
    out: Out<Handle>,
    graph: Handle,
    dependencies: In<Handle>,
    count: usize,
    params: In<MemsetParams>,
    context: Handle,
) -> Code {
    timed!(add_node(out, graph, params.get(0).timed()));
    call_on(graph, c"cuGraphAddMemsetNode", |sim| {
        let given = params.get(0);
        let (size, value) = (given.element_size as usize, given.value.to_le_bytes());
        require!(
            matches!(size, 1 | 2 | 4),
            "an element has {size} bytes, not 1, 2 or 4"
        );
        require!(given.width > 0 && given.height > 0, "the node is empty");
        let pitch = if given.height == 1 { 0 } else { given.pitch };
        let fill = checked_fill(given.to, pitch, &value[..size], given.width, given.height);
        sim.check_transfer(context, &[fill.to], fill.span())?;
        sim.add_node((out, graph), dependencies.to_vec(count), Task::Fill(fill))
    })
}
