//! Peer access among a platform's devices.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Platform;
use crate::runtime::DeviceCore;
use crate::types::error::{ErrorKind, Result};
use crate::types::peers::{PeerAccessMap, PeerReport, PeerStatus};

/// Enough for every pair of 8 GPUs at once. Each takes a worker thread while it runs.
const PAIRS_AT_ONCE: usize = 64;

impl Platform {
    /// Asks which devices could be given access to which others' memory. It opens every device and
    /// enables nothing. A device that is lost has no links.
    ///
    /// # Errors
    /// [`Shutdown`](ErrorKind::Shutdown) after a shutdown, or the driver's error.
    #[doc(alias = "GetPeerAccessMap")]
    pub async fn peer_access_map(&self) -> Result<PeerAccessMap> {
        let answers = self.for_each_pair(|from, to| async move {
            from.call("peer query", move |from| {
                from.backend.can_access(&*to.backend)
            })
            .await
        });
        let mut map: BTreeMap<_, _> = (0..self.device_count())
            .map(|own| ((own, own), true))
            .collect();
        for (pair, answer) in answers.await? {
            let is_lost = answer
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::DeviceLost);
            map.insert(pair, !is_lost && answer?);
        }
        Ok(PeerAccessMap(map))
    }

    /// Opens every device, and enables every link that there is, all at once. Each link is proved by
    /// sending a pattern over it, and one that fails does not stop the others.
    ///
    /// Over an enabled link, [`copy_to`](crate::Stream::copy_to) is direct, and a kernel may take
    /// the other device's buffers. The call may be repeated, and made from many tasks. It retries
    /// only the links that failed for a reason that may be temporary. A link stays enabled while
    /// both devices are open, and this platform keeps them open.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = stream_executor::Platform::host(2)?;
    /// let report = platform.enable_peer_access().await?;
    /// assert_eq!(report.iter().count(), 2);
    /// for (from, to, status) in report.iter() {
    ///     assert!(status.is_enabled(), "{from} to {to}: {status:?}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Shutdown`](ErrorKind::Shutdown) after a shutdown. Other failures are in the report.
    ///
    /// # Cancel safety
    /// If the future is dropped, each link is either enabled and proved, or left for the next call.
    #[doc(alias = "EnablePeerAccess", alias = "EnablePeerAccessTo")]
    pub async fn enable_peer_access(&self) -> Result<PeerReport> {
        let answers = self.for_each_pair(DeviceCore::enable_access).await?;
        let statuses = answers
            .into_iter()
            .map(|(pair, status)| (pair, status.unwrap_or_else(PeerStatus::Failed)));
        Ok(PeerReport(statuses.collect()))
    }

    /// Runs `action` on each ordered pair of different devices. A device that does not open fails
    /// only its own pairs.
    async fn for_each_pair<T, F: Future<Output = Result<T>>>(
        &self,
        action: impl Fn(Arc<DeviceCore>, Arc<DeviceCore>) -> F,
    ) -> Result<BTreeMap<(usize, usize), Result<T>>> {
        let count = self.device_count();
        let devices = futures::future::join_all((0..count).map(|ordinal| self.core(ordinal))).await;
        self.check_open()
            .map_err(|error| error.during(format!("peer access on {}", self.kind())))?;
        let pairs = (0..count).flat_map(|from| (0..count).map(move |to| (from, to)));
        let attempts: Vec<_> = pairs
            .filter(|(from, to)| from != to)
            .map(|(from, to)| {
                let attempt = devices[from]
                    .clone()
                    .and_then(|from| Ok(action(from, devices[to].clone()?)));
                async move { ((from, to), async { attempt?.await }.await) }
            })
            .collect();
        Ok(stream::iter(attempts)
            .buffer_unordered(PAIRS_AT_ONCE)
            .collect()
            .await)
    }
}
