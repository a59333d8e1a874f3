//! A current device for each task, for code ported from `GetDevice` and `SetDevice`.

use std::cell::RefCell;

use super::Device;
use crate::types::error::{Error, Result};

tokio::task_local! {
    static CURRENT: RefCell<Device>;
}

impl Device {
    /// Runs `future` with this as the [current](Self::current) device.
    ///
    /// The setting belongs to the future, not to a thread: it follows the task wherever that is
    /// polled. Scopes nest. A spawned task or a callback does not inherit it, and nothing else in
    /// this crate reads it.
    ///
    /// ```
    /// use stream_executor::{Device, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = Platform::host(2)?;
    /// let (first, second) = (platform.device(0).await?, platform.device(1).await?);
    /// let ported = async {
    ///     assert_eq!(Device::current()?.ordinal(), 0);
    ///     second.make_current()?;
    ///     tokio::task::yield_now().await;
    ///     assert_eq!(Device::current()?.ordinal(), 1);
    ///     Ok(())
    /// };
    /// first.scope(ported).await
    /// # }
    /// ```
    #[doc(alias = "ScopedActivateExecutorContext")]
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(RefCell::new(self.clone()), future)
    }

    /// The current device of the [scope](Self::scope) that this code runs in.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) outside any scope.
    #[doc(alias = "GetDevice")]
    pub fn current() -> Result<Self> {
        CURRENT
            .try_with(|current| current.borrow().clone())
            .map_err(|_| no_scope())
    }

    /// Makes this the current device for the rest of the [scope](Self::scope) that this code runs in.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) outside any scope.
    #[doc(alias = "SetDevice")]
    pub fn make_current(&self) -> Result<()> {
        CURRENT
            .try_with(|current| drop(current.replace(self.clone())))
            .map_err(|_| no_scope())
    }
}

fn no_scope() -> Error {
    Error::invalid("this task has no current device: run its future in `Device::scope`")
}
