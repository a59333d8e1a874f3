//! Pools of memory: reuse, limits and statistics, above a backend's heap.
//!
//! A pool gets *segments* from its heap and splits them into *spans*, each of which is free or
//! belongs to one [`Lease`]. A segment with no lease is *idle*, and the idle segments are the cache.
//!
//! [`segments`] and [`ledger`] are plain data. [`pool`] adds the lock and the calls of the heap,
//! [`waiting`] the requests that wait for memory, and [`timer`] the clock for idle memory.

mod ledger;
mod pool;
mod segments;
#[cfg(test)]
mod tests;
mod waiting;

pub(crate) use pool::{Lease, MemoryPool};
pub(crate) use waiting::Shortage;
