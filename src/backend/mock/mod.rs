//! A device for tests. It computes as Host does, and a [`Script`] says what that costs and what
//! fails. Its methods run on the thread that drives the test.

mod native_queue;
mod program;
mod script;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use native_queue::billed;
pub(crate) use script::{Hardware, Script};

use super::host::{HostDevice, SystemHeap};
use super::{Backend, Heap, NativeQueue, Program};
use crate::threads::{Interest, lock};
use crate::types::config::{DeviceConfig, KernelChecks};
use crate::types::description::DeviceDescription;
use crate::types::error::Result;
use crate::types::form::Form;
use crate::types::kind::PlatformKind;
use crate::types::mock::{MockLink, MockStep};
use crate::types::region::Block;

pub(crate) struct MockDevice {
    host: HostDevice,
    description: DeviceDescription,
    script: Arc<Script>,
}

impl MockDevice {
    pub(crate) fn open(ordinal: usize, script: Arc<Script>) -> Self {
        let description = DeviceDescription {
            kind: PlatformKind::Mock,
            ordinal,
            name: "Mock".into(),
            vendor: "stream-executor".into(),
            driver_version: None,
            compute_capability: None,
            compute_units: 1,
            memory_bytes: script.hardware.memory_bytes,
            limits: script.hardware.limits,
            uuid: None,
            pci_bus_id: None,
            numa_node: None,
        };
        let host = HostDevice::open(ordinal).on_one_core();
        host.configure(&DeviceConfig::new(ordinal).kernel_checks(KernelChecks::Memory));
        Self {
            host,
            description,
            script,
        }
    }
}

impl Backend for MockDevice {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn heap(&self) -> Arc<dyn Heap> {
        Arc::new(MockHeap {
            ordinal: self.description.ordinal,
            script: self.script.clone(),
        })
    }

    /// Mock's memory is host memory, but copies must take the routes that they take on a GPU, so
    /// that they cost the same virtual time.
    fn is_host_memory(&self) -> bool {
        false
    }

    fn is_synchronous(&self) -> bool {
        true
    }

    fn check_allocation(&self) -> Result<()> {
        self.script.step(MockStep::Allocation)
    }

    fn configure(&self, config: &DeviceConfig) {
        self.host.configure(config);
    }

    fn stop(&self) {
        self.host.stop();
    }

    fn trim(&self) {
        self.host.trim();
    }

    fn load(&self, forms: &[Form], interest: &Interest) -> Result<Arc<dyn Program>> {
        self.script.step(MockStep::Load)?;
        let program = program::MockProgram::load(&self.host, forms, self.script.clone(), interest)?;
        Ok(Arc::new(program))
    }

    fn native_queue(&self) -> Box<dyn NativeQueue> {
        Box::new(native_queue::MockQueue {
            host: self.host.native_queue(),
            ordinal: self.description.ordinal,
            script: self.script.clone(),
        })
    }

    fn can_access(&self, peer: &dyn Backend) -> Result<bool> {
        self.script.step(MockStep::Peer)?;
        let peer = (peer as &dyn Any).downcast_ref::<Self>();
        Ok(peer.is_some_and(|peer| {
            let (from, to) = (self.description.ordinal, peer.description.ordinal);
            self.script.hardware.link(from, to) != MockLink::Absent
        }))
    }

    fn set_peer_access(&self, _: &dyn Backend, _: bool) -> Result<()> {
        self.script.step(MockStep::Peer)
    }

    fn virtual_copy_time(&self, other: &dyn Backend, bytes: usize) -> Duration {
        let hardware = &self.script.hardware;
        let (from, to) = (self.description.ordinal, other.description().ordinal);
        let (bandwidth, crossings) = match hardware.link(from, to) {
            _ if from == to => (hardware.memory_bandwidth, 1),
            MockLink::Working => (hardware.link_bandwidth(from, to), 1),
            MockLink::Absent | MockLink::Corrupting => (hardware.host_bandwidth, 2),
        };
        let nanos = |rate: u64| (crossings * bytes as u128 * 1_000_000_000).div_ceil(rate.into());
        Duration::from_nanos_u128(bandwidth.map_or(0, nanos))
    }
}

/// Ordinary memory. The script records which device owns each block.
struct MockHeap {
    ordinal: usize,
    script: Arc<Script>,
}

impl Heap for MockHeap {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let block = SystemHeap.allocate(bytes)?;
        lock(&self.script.owners).insert(block, (block + bytes as Block, self.ordinal));
        Ok(block)
    }

    unsafe fn free(&self, block: Block, bytes: usize) {
        lock(&self.script.owners).remove(&block);
        // SAFETY: the caller's promise; `allocate` had the block from this heap.
        unsafe { SystemHeap.free(block, bytes) }
    }

    /// As on CUDA, only the size of the device's memory bounds the cache.
    fn cache_limit(&self) -> usize {
        usize::MAX
    }

    fn gap(&self) -> Option<usize> {
        SystemHeap.gap()
    }
}
