//! Pools of memory: reuse, limits and statistics, above a backend's heap.

mod ledger;
mod pool;

pub(crate) use pool::{Lease, MemoryPool};
