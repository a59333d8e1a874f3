//! Where work waits for a test, and the test for that work.

use tokio::sync::SetOnce;

#[derive(Debug, Default)]
pub(crate) struct Latch {
    pub(super) reached: SetOnce<()>,
    pub(super) released: SetOnce<()>,
}

impl Latch {
    /// Resolves once work has come to the latch.
    pub(crate) async fn reached(&self) {
        self.reached.wait().await;
    }

    /// Waits at the latch until it is released.
    pub(crate) async fn pass(&self) {
        let _ = self.reached.set(());
        self.released.wait().await;
    }
}
