//! Building graphs, node by node.

use cuda_sim::code::Code;
use cuda_sim::twin::Dims;

use super::device::MAX_PITCH;
use super::launch::read_launch;
use super::transfer::checked_fill;
use crate::call::{Outcome, Sim, call};
use crate::ffi::{In, Out};
use crate::graph::{Graph, Node, Task, call_on, place_of};
use crate::state::{Handle, State};
use crate::timing::{self, timed};
use crate::violation::require;
use crate::work::Kernel;

const DEVICE_MEMORY: u32 = 2;
const UNIFIED_MEMORY: u32 = 4;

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

/// `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct MemcpyParams {
    from: CopyEnd,
    to: CopyEnd,
    width: usize,
    height: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CopyEnd {
    x: usize,
    y: usize,
    z: usize,
    lod: usize,
    memory_type: u32,
    _host: usize,
    device: u64,
    _array: Handle,
    reserved: usize,
    pitch: usize,
    _height: usize,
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

impl MemcpyParams {
    fn timed(self) -> timing::Node {
        timing::Node::Transfer(self.width * self.height * self.depth)
    }
}

impl CopyEnd {
    /// Where its one row of `width` bytes starts.
    fn start(self, width: usize) -> u64 {
        require!(
            [DEVICE_MEMORY, UNIFIED_MEMORY].contains(&self.memory_type) && self.y | self.z == 0,
            "only a copy node within the first row of device memory is simulated"
        );
        require!(
            self.lod | self.reserved == 0,
            "a level of detail or a reserved field is not 0"
        );
        let (needed, pitch) = (self.x + width, self.pitch);
        require!(
            pitch == 0 || (needed..=MAX_PITCH).contains(&pitch),
            "a pitch of {pitch} is not between the row's {needed} bytes and {MAX_PITCH}"
        );
        self.device + self.x as u64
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
        });
        out.set(handle);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(out: Out<Handle>, flags: u32) -> Code {
    timed!(create_graph(out));
    call(c"cuGraphCreate", |sim| {
        require!(flags == 0, "the flags are {flags}, not 0");
        let (device, nodes) = (sim.healthy_current()?, Some(Vec::new()));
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
    timed!(add_node(out, graph, params.get(0).timed()));
    call_on(graph, c"cuGraphAddMemcpyNode", |sim| {
        let given = params.get(0);
        let (len, rows) = (given.width, given.height.saturating_mul(given.depth));
        require!(len > 0 && rows > 0, "the node is empty");
        require!(rows == 1, "only a copy node of one row is simulated");
        let (to, from) = (given.to.start(len), given.from.start(len));
        sim.check_transfer(context, &[to, from], len)?;
        let task = Task::Copy { to, from, len };
        sim.add_node((out, graph), dependencies.to_vec(count), task)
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
