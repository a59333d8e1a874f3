//! Recorded work as a CUDA graph: a chain of nodes, instantiated once.
//!
//! The driver's graph objects are not thread-safe. A `CudaGraph` is reached only through `&mut`, and
//! is destroyed once nothing else has it. Every call here is in drivers from CUDA 12.0 on, under the
//! name that it has in 13.0.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUstream};

use super::CudaDevice;
use super::attributes::attributes;
use super::context::{Context, Shared};
use super::copy::descriptions;
use super::driver::{Failure, KernelParams, cu, guarded};
use super::module::CudaFunction;
use crate::backend::graph::{Executable, GraphMaker, Node};
use crate::backend::{Function, Route, own};
use crate::threads::DropOnWorker;
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::Result;
use crate::types::region::Region;

pub(super) struct CudaGraph(DropOnWorker<Objects>);

/// The driver's objects for one graph. Dropping this destroys them, which may block.
struct Objects {
    context: &'static Context,
    /// The template lasts as long as `exec`, because an update names one of the template's nodes.
    template: Shared<CUgraph>,
    /// This is null until the template is instantiated.
    exec: Shared<CUgraphExec>,
    /// For each of `nodes`, the last of the driver's nodes that stand for it.
    handles: Vec<Shared<CUgraphNode>>,
    /// The nodes keep their modules loaded until the objects are destroyed.
    nodes: Arc<[Node]>,
    /// Whether a kernel in the graph may call `printf`.
    prints: bool,
}

impl GraphMaker for CudaDevice {
    unsafe fn instantiate(&self, nodes: Arc<[Node]>) -> Result<Box<dyn Executable>> {
        self.context.bind()?;
        let mut template = null_mut();
        // SAFETY: the pointer is to a live value.
        unsafe { cu!(cuGraphCreate(&mut template, 0))? };
        let mut objects = Objects {
            context: self.context,
            template: Shared(template),
            exec: Shared(null_mut()),
            handles: Vec::with_capacity(nodes.len()),
            nodes: nodes.clone(),
            prints: nodes.iter().any(|node| match node {
                Node::Launch { function, .. } => own::<CudaFunction>(&**function).prints(),
                Node::Copy { .. } | Node::Fill { .. } => false,
            }),
        };
        let (mut last, mut exec) = (null_mut(), null_mut());
        for node in &*nodes {
            // SAFETY: the caller's promise; and `last` is from this template.
            last = unsafe { objects.append(node, last)? };
            objects.handles.push(Shared(last));
        }
        // SAFETY: the template is live, and the pointer is to a live value.
        unsafe { cu!(cuGraphInstantiateWithFlags(&mut exec, template, 0))? };
        objects.exec = Shared(exec);
        Ok(Box::new(CudaGraph(DropOnWorker::new(objects))))
    }
}

impl Objects {
    /// Adds `node` behind `last`, and gives the new end of the chain.
    ///
    /// # Safety
    /// As for [`GraphMaker::instantiate`], with the context current. `last` is null or a node of
    /// the template.
    unsafe fn append(&self, node: &Node, mut last: CUgraphNode) -> Result<CUgraphNode, Failure> {
        let (graph, context) = (self.template.0, self.context.raw.0);
        let mut link = |add: &dyn Fn(*mut CUgraphNode, _, _) -> Result<(), Failure>| {
            let (mut new, before) = (null_mut(), last);
            match before.is_null() {
                true => add(&raw mut new, null(), 0)?,
                false => add(&raw mut new, &raw const before, 1)?,
            }
            last = new;
            Ok(())
        };
        // SAFETY: the caller's promise. The driver copies each description before it returns.
        unsafe {
            match node {
                Node::Launch {
                    function,
                    shape,
                    args,
                } => with_kernel_params(&**function, *shape, args, |params| {
                    link(&|new, before, count| {
                        let add = self.context.driver.add_kernel_node;
                        guarded("cuGraphAddKernelNode", || {
                            add(new, graph, before, count, params)
                        })?;
                        // A node has no attribute for programmatic dependent launch.
                        attributes(shape.scheduling, false)
                            .iter()
                            .try_for_each(|it| {
                                let set = self.context.driver.set_node_attribute;
                                guarded("cuGraphKernelNodeSetAttribute", || {
                                    set(*new, it.id, &it.value)
                                })
                            })
                    })
                })?,
                Node::Copy { src, dst } => descriptions((*src, *dst), Route::OnDevice)
                    .try_for_each(|row| {
                        link(&|new, before, count| {
                            cu!(cuGraphAddMemcpyNode(
                                new, graph, before, count, &row, context
                            ))
                        })
                    })?,
                Node::Fill { pattern, dst } => {
                    let params = memset_params(pattern, *dst);
                    link(&|new, before, count| {
                        cu!(cuGraphAddMemsetNode(
                            new, graph, before, count, &params, context
                        ))
                    })?;
                }
            }
        }
        Ok(last)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if !self.context.bind_to_free() {
            return;
        }
        // SAFETY: each replay keeps its graph until it retires. After a fault the calls only fail.
        unsafe {
            if !self.exec.0.is_null() {
                let _ = cu!(cuGraphExecDestroy(self.exec.0));
            }
            let _ = cu!(cuGraphDestroy(self.template.0));
        }
    }
}

impl CudaGraph {
    pub(super) fn prints(&self) -> bool {
        self.0.prints
    }

    /// # Safety
    /// As for [`NativeQueue::replay`](crate::backend::NativeQueue::replay), with the stream's context current. No
    /// other thread uses the graph.
    pub(super) unsafe fn launch(&self, stream: CUstream) -> Result<(), Failure> {
        // SAFETY: the caller's promise.
        unsafe { cu!(cuGraphLaunch(self.0.exec.0, stream)) }
    }
}

impl Executable for CudaGraph {
    unsafe fn set_args(&mut self, index: usize, args: &ArgPack) -> Result<()> {
        let (function, shape) = match &self.0.nodes[index] {
            Node::Launch {
                function, shape, ..
            } => (function, shape),
            Node::Copy { .. } | Node::Fill { .. } => unreachable!("only a launch has arguments"),
        };
        let (exec, node) = (self.0.exec.0, self.0.handles[index].0);
        self.0.context.bind()?;
        let set = |params: &_| {
            // SAFETY: the caller's promise. Launches that are already queued keep their arguments.
            guarded("cuGraphExecKernelNodeSetParams", || unsafe {
                (self.0.context.driver.set_kernel_node)(exec, node, params)
            })
        };
        Ok(with_kernel_params(&**function, *shape, args, set)?)
    }
}

/// Calls `take` with the description of a launch. The function's context must be current.
fn with_kernel_params(
    function: &dyn Function,
    shape: LaunchShape,
    args: &ArgPack,
    take: impl FnOnce(&KernelParams) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let function = own::<CudaFunction>(function);
    function.allow_shared(shape.shared_bytes)?;
    let mut pointers = args.pointers();
    take(&KernelParams {
        function: function.raw.0,
        grid: shape.grid,
        block: shape.block,
        shared_bytes: shape.shared_bytes,
        args: match pointers.is_empty() {
            true => null_mut(),
            false => pointers.as_mut_ptr().cast(),
        },
        extra: null_mut(),
        kernel: null_mut(),
        context: null_mut(),
    })
}

fn memset_params(pattern: &[u8], dst: Region) -> CUDA_MEMSET_NODE_PARAMS {
    let value = match *pattern {
        [byte] => byte.into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        _ => bytemuck::pod_read_unaligned(pattern),
    };
    CUDA_MEMSET_NODE_PARAMS {
        dst: dst.address(),
        pitch: 0,
        value,
        elementSize: pattern.len() as u32,
        width: dst.len / pattern.len(),
        height: 1,
    }
}
