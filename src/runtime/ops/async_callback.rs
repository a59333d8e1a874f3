//! A user's future, which runs as a task.

use futures::future::BoxFuture;
use tokio::runtime::Handle;

use super::kind::Kind;
use crate::backend::NativeQueue;
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::signature::KernelInfo;

pub(crate) struct AsyncCallback {
    pub(crate) future: BoxFuture<'static, Result<()>>,
    /// With no runtime, the future runs on a worker.
    pub(crate) runtime: Option<Handle>,
    /// Whether it is a test's hold on the stream, which no record shows.
    pub(crate) is_hold: bool,
}

impl Kind for AsyncCallback {
    const OWNS_USER_VALUES: bool = true;

    fn header(&self) -> Header {
        let kind = (!self.is_hold).then_some(OperationKind::Callback);
        Header::new(Class::AsyncCallback, kind, 0)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, _: &mut dyn NativeQueue, _: &DeviceCore) -> Result<()> {
        unreachable!("the scheduler has callbacks called, not submitted")
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}
