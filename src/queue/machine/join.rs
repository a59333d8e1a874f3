//! Joins: one edge that stands for many.
//!
//! If each of M streams reads what N others write, there are M times N conflicts. With a join
//! between them there are M plus N edges. A join is a stream of its own with one empty operation,
//! so waiting, waking and failing work as they do for any other. It needs no lane.

use std::sync::Arc;

use super::{Effects, Machine};
use crate::queue::device::DeviceCore;
use crate::queue::hazards::Edges;
use crate::queue::op::{Op, Work};
use crate::queue::progress::Edge;
use crate::types::config::StreamConfig;

impl Machine {
    /// Joins `edges`, which are to work on memory of `device`: if that is lost, so is the memory.
    pub(super) fn join(
        &mut self,
        device: &Arc<DeviceCore>,
        edges: Edges,
        effects: &mut Effects,
    ) -> Edge {
        let inherits = edges.iter().any(|edge| edge.inherits > 0).into();
        // In a scope of its own, no shutdown cancels it.
        let progress = self.add_stream(device.clone(), Arc::default(), &StreamConfig::new());
        let stream = &mut self.streams[progress.key];
        (stream.is_join, stream.orphaned) = (true, true);
        let mut op = Op::new(Work::Nothing);
        op.edges = edges;
        self.admit(progress.key, op, &[], effects);
        Edge {
            stream: progress,
            count: 1,
            inherits,
        }
    }
}
