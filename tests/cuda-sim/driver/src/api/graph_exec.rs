//! Instantiating graphs, and launching them.
//!
//! A launch turns each node into an entry of a stream. The first chain of nodes goes to the stream
//! that was named, and every other branch to one of its own, so that the clocks order two nodes only
//! if the graph does.

use std::sync::{Arc, OnceLock};

use cuda_sim::code::Code;

use super::graph::KernelParams;
use crate::call::{Outcome, Sim};
use crate::clock::Clock;
use crate::ffi::{In, Out};
use crate::graph::{Exec, Node, Task, call_on, place_of};
use crate::state::{Handle, Record, State};
use crate::timing::timed;
use crate::violation::{require, violation};
use crate::work::Work;

impl State {
    /// Whether the device of `stream` still takes work. A fault is for a later call to report.
    fn takes_work(&self, stream: usize) -> bool {
        self.devices[self.streams[stream].device].fault.is_none()
    }

    /// Makes what `stream` is given next wait for the work in `clock`.
    fn order_after(&mut self, stream: usize, clock: &Clock) {
        if self.takes_work(stream) && self.streams[stream].clock.first_missing(clock).is_some() {
            self.streams[stream].clock.join(clock);
            let origin = self.next_origin(stream, "a wait within a graph");
            let (clock, time) = (clock.clone(), OnceLock::new());
            self.submit(origin, Work::Wait(Arc::new(Record { clock, time })));
        }
    }

    fn submit_task(&mut self, stream: usize, task: Task) {
        match task {
            _ if !self.takes_work(stream) => {}
            Task::Kernel(kernel) => self.submit_kernel(stream, kernel),
            Task::Copy(copy) => {
                let origin = self.next_origin(stream, "a copy node");
                self.submit_device_rows(origin, copy);
            }
            Task::Fill(fill) => {
                let origin = self.next_origin(stream, "a fill node");
                self.claim_reachable(&origin, fill.to, fill.span());
                self.submit(origin, Work::Fill(fill));
            }
        }
    }
}

impl Sim {
    fn launch_graph(&mut self, exec: Handle, home: usize) -> Outcome {
        let Exec {
            nodes, launches, ..
        } = self.exec(exec)?;
        let (nodes, launches) = (nodes.clone(), launches.clone());
        self.order_after(home, &launches);
        let start = self.streams[home].clock.clone();
        // For each node: where it ends, and its stream until another node follows it there.
        let mut ends: Vec<(Clock, Option<usize>)> = Vec::new();
        for Node {
            after,
            task,
            is_enabled,
            ..
        } in nodes
        {
            let chain = after.iter().find_map(|place| ends[*place].1.take());
            let stream = match chain {
                Some(stream) => stream,
                None if ends.is_empty() => home,
                None => {
                    let device = self.streams[home].device;
                    self.unnamed_stream(device)
                }
            };
            self.order_after(stream, &start);
            for place in after {
                self.order_after(stream, &ends[place].0);
            }
            if is_enabled {
                self.submit_task(stream, task);
            }
            ends.push((self.streams[stream].clock.clone(), Some(stream)));
        }
        for (end, _) in ends.iter().filter(|end| end.1.is_some()) {
            self.order_after(home, end);
        }
        let end = self.streams[home].clock.clone();
        self.execs
            .get_mut(&exec)
            .expect("it was just found")
            .launches = end;
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) -> Code {
    timed!(instantiate(out, graph));
    call_on(graph, c"cuGraphInstantiateWithFlags", |sim| {
        require!(flags == 0, "the flags {flags} are not simulated");
        let exec = Exec {
            nodes: sim.nodes(graph)?.clone(),
            device: sim.current(),
            template: graph,
            launches: Clock::default(),
        };
        let (device, handle) = (exec.device, sim.new_handle());
        sim.execs.insert(handle, exec);
        out.set(handle);
        sim.maybe_drain(device);
        Ok(())
    })
}

/// Launches that are already queued have their own copies, and do not change.
#[unsafe(no_mangle)]
extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    exec: Handle,
    node: Handle,
    params: In<KernelParams>,
) -> Code {
    timed!(set_node(exec, node, params.get(0).timed()));
    call_on(exec, c"cuGraphExecKernelNodeSetParams", |sim| {
        let mut kernel = sim.read_kernel_node(params)?;
        // A node is destroyed with its graph.
        let template = sim.exec(exec)?.template;
        sim.graph(template)?;
        let nodes = &mut sim.exec(exec)?.nodes;
        let place = place_of(nodes, node);
        let Task::Kernel(old) = &mut nodes[place].task else {
            violation!("{node:#x} is not a kernel node")
        };
        // The node keeps its attributes.
        kernel.is_cooperative = old.is_cooperative;
        *old = kernel;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphNodeSetEnabled(exec: Handle, node: Handle, is_enabled: u32) -> Code {
    timed!(set_node_attribute());
    call_on(exec, c"cuGraphNodeSetEnabled", |sim| {
        let template = sim.exec(exec)?.template;
        sim.graph(template)?;
        let nodes = &mut sim.exec(exec)?.nodes;
        let place = place_of(nodes, node);
        nodes[place].is_enabled = is_enabled != 0;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(exec: Handle, stream: Handle) -> Code {
    timed!(launch_graph(exec, stream));
    call_on(exec, c"cuGraphLaunch", |sim| {
        let index = sim.stream_with_room(stream)?;
        sim.break_capture_of(index)?;
        sim.launch_graph(exec, index)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(exec: Handle) -> Code {
    timed!(destroy_graph(exec));
    call_on(exec, c"cuGraphExecDestroy", |sim| {
        sim.exec(exec)?;
        let gone = sim.execs.remove(&exec).expect("it was just found");
        sim.require_unused("the executable graph", &gone.launches);
        sim.maybe_drain(gone.device);
        Ok(())
    })
}
