//! NVIDIA GPUs, through cudarc's bindings to the driver, which is loaded at run time.

mod context;
mod describe;
mod driver;
mod event;
mod heap;
mod lane;
mod load;
mod module;
mod staging;

use std::sync::Arc;

use self::context::Context;
use self::driver::Driver;
use super::{Backend, Heap, Lane, Program};
use crate::types::description::DeviceDescription;
use crate::types::error::Result;
use crate::types::form::Form;

/// The number of GPUs, which is not 0. Blocks.
pub(crate) fn device_count() -> Result<usize> {
    Ok(Driver::get()?.device_count)
}

pub(crate) struct CudaDevice {
    context: &'static Context,
    description: DeviceDescription,
}

impl CudaDevice {
    /// Blocks.
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let context = Context::of(Driver::get()?, ordinal)?;
        Ok(Self {
            context,
            description: describe::describe(context, ordinal)?,
        })
    }
}

impl Backend for CudaDevice {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn heap(&self) -> Arc<dyn Heap> {
        Arc::new(heap::DeviceHeap(self.context))
    }

    fn is_host_memory(&self) -> bool {
        false
    }

    fn load(&self, forms: &[Form]) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(load::best(
            self.context,
            &self.description,
            forms,
        )?))
    }

    fn lane(&self) -> Box<dyn Lane> {
        Box::new(lane::CudaLane::new(self.context))
    }
}
