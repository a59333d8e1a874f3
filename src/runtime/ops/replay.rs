//! A run of a graph: in one call where the driver has graphs, and else as a list.

use std::sync::Arc;

use super::plan::{Changes, Plan, Values};
use crate::backend::graph::{Node, is_word_fill};
use crate::backend::{Command, NativeQueue, Route, Timestamp};
use crate::runtime::device::DeviceCore;
use crate::scheduler::Class;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::signature::KernelInfo;
use crate::types::title::Name;

/// A replay that takes more calls than this counts as blocking.
const MAX_QUICK_CALLS: usize = 8;

/// One run of a graph.
pub(crate) struct Replay {
    plan: Arc<Plan>,
    values: Values,
    changes: Changes,
    /// How many nodes have been submitted. After `OutOfMemory` the operation is submitted again, and must
    /// not repeat those.
    done: usize,
    /// The ends of the nodes so far, if they are wanted.
    ends: Option<Vec<NodeEnd>>,
}

/// What a node did, and a reading of the device's clock behind it.
pub(in crate::runtime) struct NodeEnd {
    pub(in crate::runtime) kind: OperationKind,
    pub(in crate::runtime) kernel: Option<Box<str>>,
    pub(in crate::runtime) bytes: usize,
    pub(in crate::runtime) time: Box<dyn Timestamp>,
}

impl Replay {
    pub(crate) fn new(plan: Arc<Plan>, values: Values, changes: Changes) -> Self {
        Self {
            plan,
            values,
            changes,
            done: 0,
            ends: None,
        }
    }

    /// Has it read the clock behind each node, unless the driver runs those by itself.
    pub(in crate::runtime) fn time_nodes(&mut self) {
        self.ends = self.plan.chains.is_empty().then(Vec::new);
    }

    pub(in crate::runtime) fn take_ends(&mut self) -> Vec<NodeEnd> {
        self.ends.take().unwrap_or_default()
    }

    /// Submits what has not been submitted yet.
    ///
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit), with the replay's values and changes.
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let (plan, own) = (&*self.plan, (&self.values, &self.changes));
        let first = (plan.chains).partition_point(|chain| chain.nodes.start < self.done);
        let mut chains = plan.chains[first..].iter().peekable();
        while self.done < plan.nodes.len() {
            if let Some(chain) = chains.next_if(|chain| chain.nodes.start == self.done) {
                // SAFETY: the caller's promise.
                let launched = unsafe { plan.launch(chain, own, queue) };
                launched.map_err(|error| device.failed("replay", error))?;
                self.done = chain.nodes.end;
                continue;
            }
            device.check()?;
            if let Some(node) = &plan.node(self.done, own) {
                // SAFETY: the caller's promise.
                unsafe { submit_node(node, queue, device)? };
                // A reading that fails, short of a fault, leaves the nodes with no times.
                self.ends = self.ends.take().and_then(|mut ends| {
                    let time = queue.timestamp();
                    ends.push(end_of(
                        node,
                        time.map_err(|error| device.failed("timer", error)).ok()?,
                    ));
                    Some(ends)
                });
            }
            self.done += 1;
        }
        Ok(())
    }

    /// A number that only the replays of its graph share.
    pub(super) fn id(&self) -> u64 {
        Arc::as_ptr(&self.plan).addr() as u64
    }

    pub(super) fn class(&self) -> Class {
        let Plan { nodes, chains, .. } = &*self.plan;
        let within: usize = chains.iter().map(|chain| chain.nodes.len()).sum();
        if chains.is_empty() || chains.len() + nodes.len() - within > MAX_QUICK_CALLS {
            return Class::Blocking;
        }
        let starts = [0].into_iter().chain(chains.iter().map(|it| it.nodes.end));
        let ends = chains.iter().map(|it| it.nodes.start).chain([nodes.len()]);
        let mut between = starts.zip(ends).flat_map(|(start, end)| start..end);
        // A fill that the driver has no command for begins with an upload.
        let uploads = |index| match self
            .plan
            .node(index, (&self.values, &self.changes))
            .as_deref()
        {
            Some(Node::Fill { pattern, dst }) => !is_word_fill(pattern, *dst),
            _ => false,
        };
        match between.any(uploads) {
            true => Class::Blocking,
            false => Class::Command,
        }
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        self.plan.kernels()
    }

    pub(super) fn name(&self) -> Name {
        self.plan.name
    }

    pub(in crate::runtime) fn label(&self) -> Option<&str> {
        self.plan.label.as_deref()
    }

    pub(super) fn abandon(&self) {
        std::mem::forget(self.plan.clone());
    }
}

/// # Safety
/// As for [`Replay::submit`]. The node has been checked.
unsafe fn submit_node(node: &Node, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
    let command = match node {
        Node::Launch {
            function,
            shape,
            args,
        } => Command::Launch {
            function: &**function,
            shape: *shape,
            args,
        },
        &Node::Copy { src, dst } => Command::copy(src, dst, Route::OnDevice),
        Node::Fill { pattern, dst } => Command::Fill { pattern, dst: *dst },
        Node::Captured(_) => unreachable!("it is in a chain"),
    };
    // SAFETY: the caller's promise.
    unsafe { queue.submit(command) }.map_err(|error| match describe(node) {
        (kind, Some(kernel), _) => {
            device.failed(format_args!("replayed {kind} of `{kernel}`"), error)
        }
        (kind, None, _) => device.failed(format_args!("replayed {kind}"), error),
    })
}

/// Returns a node's kind, its kernel's name and the bytes that it copies or fills.
fn describe(node: &Node) -> (OperationKind, Option<&str>, usize) {
    match node {
        Node::Launch { function, .. } => (OperationKind::Launch, Some(&function.info().name), 0),
        Node::Copy { dst, .. } => (OperationKind::Copy, None, dst.bytes()),
        Node::Fill { dst, .. } => (OperationKind::Fill, None, dst.len),
        Node::Captured(_) => (OperationKind::Native, None, 0),
    }
}

fn end_of(node: &Node, time: Box<dyn Timestamp>) -> NodeEnd {
    let (kind, kernel, bytes) = describe(node);
    NodeEnd {
        kind,
        kernel: kernel.map(Box::from),
        bytes,
        time,
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use smallvec::SmallVec;

    use super::*;
    use crate::backend::Fence;
    use crate::backend::host::HostDevice;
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
        let (work, values) = (([1, 2, 3].map(fill).into(), Vec::new()), Values::new());
        // SAFETY: the fills are empty.
        let plan = unsafe { Plan::new(&device, work, (Vec::new(), &values), None) }.unwrap();
        let mut replay = Replay::new(Arc::new(plan), values, Changes::new());
        let mut queue = ShortOnce(Vec::new());
        // SAFETY: this queue touches no memory.
        let submitted = device.making_room(|| unsafe { replay.submit(&mut queue, &device) });
        submitted.unwrap();
        assert_eq!(queue.0, [1, 2, 2, 3]);
    }
}
