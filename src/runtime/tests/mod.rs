//! The runtime on backends that misbehave on request.

mod panics;
mod times;

use std::sync::Arc;

use smallvec::smallvec;

use super::ops::{Fill, Work};
use super::{DeviceCore, QueueClass, StreamCore, on_workers};
use crate::backend::host::HostDevice;
use crate::backend::{Backend, Heap, NativeQueue, Program};
use crate::threads::Interest;
use crate::types::config::StreamConfig;
use crate::types::description::DeviceDescription;
use crate::types::error::Result;
use crate::types::form::Form;
use crate::types::region::Region;

const BYTE: Region = Region {
    len: 1,
    ..Region::NULL
};

/// A device with Host's memory, whose native queues are copies of `queue`.
struct Pretend<Q> {
    host: HostDevice,
    queue: Q,
    /// It is called before each use of a borrowed thread.
    save_state: Box<dyn Fn() + Send + Sync>,
}

impl<Q> Pretend<Q> {
    fn new(queue: Q, save_state: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            host: HostDevice::open(0),
            queue,
            save_state: Box::new(save_state),
        }
    }
}

impl<Q: NativeQueue + Clone + Sync + 'static> Backend for Pretend<Q> {
    fn description(&self) -> &DeviceDescription {
        self.host.description()
    }

    fn heap(&self) -> Arc<dyn Heap> {
        self.host.heap()
    }

    fn is_host_memory(&self) -> bool {
        false
    }

    fn load(&self, _: &[Form], _: &Interest) -> Result<Arc<dyn Program>> {
        unreachable!("these tests load nothing")
    }

    fn native_queue(&self) -> Box<dyn NativeQueue> {
        Box::new(self.queue.clone())
    }

    fn can_access(&self, _: &dyn Backend) -> Result<bool> {
        Ok(false)
    }

    fn borrow_thread(&self, work: &mut dyn FnMut()) {
        (self.save_state)();
        work();
    }
}

fn stream_on(device: Arc<DeviceCore>, config: StreamConfig) -> StreamCore {
    crate::threads::start().unwrap();
    let settings = Some((config, QueueClass::Shared));
    StreamCore::new(&on_workers(device).unwrap(), &Arc::default(), settings).unwrap()
}

/// It is only for a backend that touches no memory.
fn fill() -> Work {
    let (pattern, dst) = (smallvec![0], BYTE);
    Work::Fill(Fill { pattern, dst })
}
