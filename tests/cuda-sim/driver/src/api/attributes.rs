//! The attributes of launches and of kernel nodes. Clusters and programmatic dependent launch are
//! checked, but change nothing in how a kernel runs.

use cuda_sim::code::{self, Code};

use crate::call::{Outcome, call};
use crate::ffi::In;
use crate::graph::{Task, place_of};
use crate::state::{Handle, stale};
use crate::timing::timed;
use crate::violation::{require, violation};
use crate::work::Kernel;

const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

/// `CUlaunchAttributeValue`, as words.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Value([u32; 16]);

/// `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Attribute {
    id: u32,
    value: Value,
}

impl Attribute {
    pub(super) fn apply(self, kernel: &mut Kernel, architecture: u32) -> Outcome {
        let (id, words, grid) = (self.id, self.value.0, kernel.dims.grid);
        require!(
            id == COOPERATIVE || architecture >= 90,
            "launch attribute {id} needs sm_90, but the device is sm_{architecture}"
        );
        match id {
            COOPERATIVE => {
                let blocks = grid.iter().map(|&axis| axis as usize).product::<usize>();
                if words[0] != 0 && blocks > kernel.max_resident_blocks {
                    return Err(code::COOPERATIVE_LAUNCH_TOO_LARGE);
                }
                kernel.is_cooperative = words[0] != 0;
            }
            CLUSTER_DIMENSION => {
                let cluster = &words[..3];
                let divides = |(axis, size): (&u32, u32)| *axis <= 8 && size.is_multiple_of(*axis);
                require!(
                    cluster.iter().zip(grid).all(divides) && cluster.iter().product::<u32>() <= 8,
                    "a cluster of {cluster:?} is over 8 blocks, or does not divide {grid:?}"
                );
            }
            PROGRAMMATIC_STREAM_SERIALIZATION => require!(
                kernel.target >= 90,
                "a kernel for sm_{} cannot wait for the one that it is to overlap",
                kernel.target
            ),
            _ => violation!("launch attribute {id} is not simulated"),
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphKernelNodeSetAttribute(node: Handle, id: u32, value: In<Value>) -> Code {
    timed!(set_node_attribute());
    call(c"cuGraphKernelNodeSetAttribute", |sim| {
        require!(
            id != PROGRAMMATIC_STREAM_SERIALIZATION,
            "launch attribute {id} is not for a node"
        );
        let mut graphs = sim.graphs.iter();
        let owner = graphs.find(|(_, graph)| graph.nodes.iter().any(|it| it.handle == node));
        let (&graph, _) = owner.unwrap_or_else(|| stale("node", node));
        let (architecture, value) = (sim.config.architecture, value.get(0));
        let nodes = sim.nodes(graph)?;
        let place = place_of(nodes, node);
        let Task::Kernel(kernel) = &mut nodes[place].task else {
            violation!("{node:#x} is not a kernel node")
        };
        Attribute { id, value }.apply(kernel, architecture)
    })
}
