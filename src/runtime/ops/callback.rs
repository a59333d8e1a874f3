//! A user's code that runs in stream order: a closure that may block, or a future.

use futures::future::BoxFuture;
use smallbox::{SmallBox, space::S8};
use tokio::runtime::Handle;

use crate::types::error::Result;

/// It is called once at most, and drops the user's closure then. A small one needs no allocation.
pub(crate) type Callback = SmallBox<dyn FnMut() -> Result<()> + Send, S8>;

pub(crate) struct AsyncCallback {
    pub(crate) future: BoxFuture<'static, Result<()>>,
    /// With no runtime, the future runs on a worker.
    pub(crate) runtime: Option<Handle>,
    /// Whether it is a test's hold on the stream, which no record shows.
    pub(crate) is_hold: bool,
}
