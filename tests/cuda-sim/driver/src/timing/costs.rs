//! What things cost before the factor is applied. The README says where each figure comes from.

/// Nanoseconds, which only [`Call::scaled`](super::Call::scaled) turns into a time.
#[derive(Clone, Copy)]
pub(super) struct Cost(pub(super) f64);

pub(super) const LAUNCH: Cost = Cost(3300.0);
/// From the end of a call until its work can start.
pub(super) const LATENCY: Cost = Cost(4000.0);
/// The call that queues a copy or a fill.
pub(super) const TRANSFER: Cost = Cost(3000.0);
/// Recording an event, having a stream wait for one, or queueing the write of a flag.
pub(super) const RECORD: Cost = Cost(800.0);
/// A query, and the least that a synchronise takes.
pub(super) const QUERY: Cost = Cost(300.0);
/// Getting or setting the context or the capture mode.
pub(super) const THREAD_STATE: Cost = Cost(50.0);
/// Allocating or freeing device memory or pinned memory.
pub(super) const ALLOCATION: Cost = Cost(100_000.0);
/// Allocating or freeing in stream order.
pub(super) const ORDERED_ALLOCATION: Cost = Cost(1000.0);
/// Creating or destroying a stream.
pub(super) const STREAM: Cost = Cost(1000.0);
/// Creating or destroying an event.
pub(super) const EVENT: Cost = Cost(300.0);
/// Each call that builds, changes or destroys a graph.
pub(super) const GRAPH_EDIT: Cost = Cost(1000.0);
/// The device's time for each node of a graph, beside the node's own work.
pub(super) const GRAPH_NODE: Cost = Cost(800.0);
/// An NCCL call that moves data, or the end of a group of them.
pub(super) const NCCL_CALL: Cost = Cost(4000.0);

/// The device's time for NCCL to make `hops` between ranks, and to send `bytes` over each link at
/// 370 GB/s. The two hops of a small all-reduce between two ranks come to 6 µs.
pub(super) fn communicating(hops: usize, bytes: usize) -> Cost {
    Cost(4800.0 + 600.0 * hops as f64 + bytes as f64 / 370.0)
}

/// The device's time for a copy or a fill, at 25 GB/s.
pub(super) fn moving(bytes: usize) -> Cost {
    Cost(bytes as f64 / 25.0)
}
