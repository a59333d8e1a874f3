//! Recorded work as a CUDA graph: a chain of nodes, instantiated once.
//!
//! A closure's work is captured straight into the graph, and not into a child, which could not hold the
//! allocations that cuBLAS captures.
//!
//! The driver's graph objects are not thread-safe. A `CudaGraph` is reached only through `&mut`, and
//! is destroyed once nothing else has it. Every call here is in drivers from CUDA 12.0 on, under the
//! name that it has in 13.0.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUstream};

use super::CudaDevice;
use super::attributes::attributes;
use super::capture::Capturing;
use super::context::{Context, Shared};
use super::copy::descriptions;
use super::driver::{Failure, KernelParams, cu, guarded};
use super::module::CudaFunction;
use crate::backend::graph::{Executable, GraphMaker, Node};
use crate::backend::{Function, Route, own};
use crate::threads::DropOnWorker;
use crate::types::args::{ArgPack, Pointers};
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
        let mut objects = Objects {
            context: self.context,
            template: Shared(null_mut()),
            exec: Shared(null_mut()),
            handles: Vec::with_capacity(nodes.len()),
            prints: nodes.iter().any(|node| match node {
                Node::Launch { function, .. } => own::<CudaFunction>(&**function).prints(),
                Node::Copy { .. } | Node::Fill { .. } | Node::Captured(_) => false,
            }),
            nodes: nodes.clone(),
        };
        let (mut template, mut exec) = (null_mut(), null_mut());
        // SAFETY: the caller's promise; the context is current, and the pointers are to live values.
        unsafe {
            if nodes.iter().any(|node| matches!(node, Node::Captured(_))) {
                let capturing = Capturing::begin(self.context)?;
                let last = objects.append_all(capturing.graph, Some(&capturing));
                objects.template = Shared(capturing.end(last)?);
            } else {
                cu!(cuGraphCreate(&mut template, 0))?;
                objects.template = Shared(template);
                objects.append_all(template, None)?;
            }
            cu!(cuGraphInstantiateWithFlags(
                &mut exec,
                objects.template.0,
                0
            ))?;
        }
        objects.exec = Shared(exec);
        Ok(Box::new(CudaGraph(DropOnWorker::new(objects))))
    }
}

impl Objects {
    /// Adds the nodes to `graph`, each behind the one before, and gives the end of that chain.
    ///
    /// # Safety
    /// As for [`GraphMaker::instantiate`], with the context current. `graph` is live and empty. If a
    /// node is captured, it is the graph of `capturing`.
    unsafe fn append_all(
        &mut self,
        graph: CUgraph,
        capturing: Option<&Capturing>,
    ) -> Result<Vec<CUgraphNode>> {
        let (context, mut last) = (self.context, Vec::new());
        for node in &*self.nodes {
            let mut link = |add: &dyn Fn(*mut CUgraphNode, _, _) -> Result<(), Failure>| {
                let (mut new, before) =
                    (null_mut(), last.first().map_or(null(), |_| last.as_ptr()));
                add(&raw mut new, before, last.len()).map(|()| last = vec![new])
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
                            let add = context.driver.add_kernel_node;
                            guarded("cuGraphAddKernelNode", || {
                                add(new, graph, before, count, params)
                            })?;
                            set_attributes(context, *new, *shape)
                        })
                    })?,
                    Node::Copy { src, dst } => {
                        for copy in descriptions((*src, *dst), Route::OnDevice) {
                            link(&|new, before, count| {
                                cu!(cuGraphAddMemcpyNode(
                                    new,
                                    graph,
                                    before,
                                    count,
                                    &copy,
                                    context.raw.0
                                ))
                            })?;
                        }
                    }
                    Node::Fill { pattern, dst } => {
                        let params = memset_params(pattern, *dst);
                        link(&|new, before, count| {
                            cu!(cuGraphAddMemsetNode(
                                new,
                                graph,
                                before,
                                count,
                                &params,
                                context.raw.0
                            ))
                        })?;
                    }
                    Node::Captured(code) => {
                        last = capturing
                            .expect("the caller's promise")
                            .run(&last, &**code)?;
                    }
                }
            }
            self.handles
                .push(Shared(last.last().copied().unwrap_or(null_mut())));
        }
        Ok(last)
    }
}

/// # Safety
/// `node` is a live kernel node of `context`, which is current.
unsafe fn set_attributes(
    context: &Context,
    node: CUgraphNode,
    shape: LaunchShape,
) -> Result<(), Failure> {
    // A node has no attribute for programmatic dependent launch.
    attributes(shape.scheduling, false)
        .iter()
        .try_for_each(|it| {
            // SAFETY: the caller's promise; and the pointer is to a live value.
            guarded("cuGraphKernelNodeSetAttribute", || unsafe {
                (context.driver.set_node_attribute)(node, it.id, &it.value)
            })
        })
}

impl Drop for Objects {
    fn drop(&mut self) {
        if self.template.0.is_null() || !self.context.bind_to_free() {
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
    unsafe fn set_launch(
        &mut self,
        index: usize,
        shape: LaunchShape,
        args: &ArgPack,
    ) -> Result<()> {
        let Node::Launch { function, .. } = &self.0.nodes[index] else {
            unreachable!("only a launch has arguments")
        };
        let (exec, node) = (self.0.exec.0, self.0.handles[index].0);
        self.0.context.bind()?;
        let set = |params: &_| {
            // SAFETY: the caller's promise. Launches that are already queued keep their arguments.
            guarded("cuGraphExecKernelNodeSetParams", || unsafe {
                (self.0.context.driver.set_kernel_node)(exec, node, params)
            })
        };
        Ok(with_kernel_params(&**function, shape, args, set)?)
    }

    fn set_enabled(&mut self, index: usize, is_enabled: bool) -> Result<()> {
        let (exec, node) = (self.0.exec.0, self.0.handles[index].0);
        self.0.context.bind()?;
        // SAFETY: the node is of the template of `exec`, and no other thread uses either.
        Ok(guarded("cuGraphNodeSetEnabled", || unsafe {
            (self.0.context.driver.enable_node)(exec, node, is_enabled.into())
        })?)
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
    let mut room = Pointers::new();
    let pointers = args.pointers(&mut room);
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
