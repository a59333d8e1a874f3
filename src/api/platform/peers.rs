//! Peer access and failure domains among a platform's devices.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};

use super::Platform;
use crate::runtime::{DeviceCore, Loss};
use crate::threads::lock;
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

    /// Has the devices with these `ordinals` lost together from now on, so that they can wait for
    /// each other with no host in between.
    ///
    /// By default a device is given work only once the host has seen that its producers on other
    /// devices have ended well. Within one failure domain, a GPU is given it at once, with a wait
    /// for the producer. If that producer faults, the work runs on rubbish and may write anywhere,
    /// which is why the fault loses the whole domain. No future of such work gives `Ok`.
    ///
    /// A domain cannot be left while its devices are open, and two that share a device become one.
    /// A device that is lost with its domain may still be running. So a device outside the domain is
    /// lost too if such a one has ever written to its memory by peer access. Only CUDA gains speed;
    /// other platforms just lose the devices together.
    ///
    /// ```
    /// use stream_executor::{ErrorKind, Mock};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let mock = Mock::builder().devices(3).build()?;
    /// let (second, third) = (mock.device(1).await?, mock.device(2).await?);
    /// mock.platform().share_failure_domain(&[0, 1]).await?;
    ///
    /// mock.lose(0)?;
    /// assert_eq!(second.lost().await.kind(), ErrorKind::DeviceLost);
    /// assert!(!third.is_lost());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`device`](Self::device), for any of the ordinals. Nothing has changed then.
    ///
    /// # Cancel safety
    /// If the future is dropped, nothing has changed.
    pub async fn share_failure_domain(&self, ordinals: &[usize]) -> Result<()> {
        /// Two calls at once must not leave half of a domain unaware of the other half.
        static MERGING: Mutex<()> = Mutex::new(());

        let open = async |&ordinal: &usize| {
            let action = format!(
                "sharing a failure domain with {} device {ordinal}",
                self.kind()
            );
            (self.core(ordinal).await).map_err(|error| error.during(action))
        };
        let chosen = futures::future::try_join_all(ordinals.iter().map(open)).await?;
        let merging = lock(&MERGING);
        let domain_of = |device: &Arc<DeviceCore>| device.links.peers(|link| link.shares_failure);
        let mut members = Vec::from_iter(chosen.iter().flat_map(domain_of));
        members.extend(chosen);
        members.sort_by_key(Arc::as_ptr);
        members.dedup_by_key(|device| Arc::as_ptr(device));
        for device in &members {
            for peer in members.iter().filter(|peer| !Arc::ptr_eq(peer, device)) {
                device.links.with(peer, |link| link.shares_failure = true);
            }
        }
        drop(merging);
        // A fault since the devices were opened has not reached the new members.
        for device in &members {
            device
                .check()
                .unwrap_or_else(|fault| device.lose_domain(Loss::Fault, &fault));
        }
        Ok(())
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
