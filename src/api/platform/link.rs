//! Peer access: enabling a link, proving that it carries data, and remembering the answer.
//!
//! A driver's word is not enough, since an IOMMU can drop peer writes with no error. Nothing uses a
//! link until a pattern has crossed it in both directions.

use std::sync::Arc;

use crate::backend::HostMemory::Pageable;
use crate::backend::{Command, Route, leak_if_lost};
use crate::memory::{Lease, Shortage};
use crate::runtime::DeviceCore;
use crate::threads::lock;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::peers::PeerStatus;
use crate::types::region::Region;

/// Several pages, and yet nothing beside any memory limit.
const PATTERN_BYTES: usize = 16 << 10;

impl DeviceCore {
    /// Gives this device access to `peer`, another device of its platform. Only a failure that may
    /// pass, such as a lack of memory, is tried again by a later call.
    pub(crate) async fn enable_access(self: Arc<Self>, peer: Arc<Self>) -> Result<PeerStatus> {
        let attempt = self.clone().attempt_access(peer.clone());
        self.unless_lost(peer.unless_lost(attempt)).await
    }

    async fn attempt_access(self: Arc<Self>, peer: Arc<Self>) -> Result<PeerStatus> {
        let mut verdict = self
            .links
            .with(&peer, |link| link.verdict.clone())
            .lock_owned()
            .await;
        self.check().and(peer.check())?;
        if let Some(status) = &*verdict {
            return Ok(status.clone());
        }
        let other = peer.clone();
        let asking = move |device: &Self| device.backend.can_access(&*other.backend);
        if !self.call("peer query", asking).await? {
            return Ok(verdict.insert(PeerStatus::Unsupported).clone());
        }
        let lease = async |device: &Self| {
            let lease = device.pool.allocate(PATTERN_BYTES, Shortage::Fail).await;
            lease.map_err(|error| device.failed("peer check", error))
        };
        let leases = [lease(&self).await?, lease(&peer).await?];
        // The worker owns the lock, so an attempt ends properly even if this future is dropped.
        (self.venue.clone())
            .call(move || {
                let status = self.try_link(&peer, &leases)?;
                self.links
                    .with(&peer, |link| link.is_enabled = status.is_enabled());
                Ok(verdict.insert(status).clone())
            })
            .await
    }

    /// Blocks. `leases` are this device's, then the peer's.
    fn try_link(&self, peer: &Self, leases: &[Lease; 2]) -> Result<PeerStatus> {
        let set_access = |enabled| {
            let changed = self.backend.set_peer_access(&*peer.backend, enabled);
            changed.map_err(|error| self.failed(format_args!("access to {peer}"), error))
        };
        set_access(true)?;
        let [near, far] = leases.each_ref().map(Lease::region);
        let (near, far) = ((self, near), (peer, far));
        // SAFETY: each region is leased from its device for this alone, and access is enabled.
        let carried = unsafe {
            self.carries(near, far, 0)
                .and_then(|ok| Ok(ok && self.carries(far, near, 1)?))
        };
        if self.is_lost() || peer.is_lost() {
            leases.iter().for_each(Lease::abandon);
        }
        if carried? {
            return Ok(PeerStatus::Enabled);
        }
        // The driver would otherwise go on using the link for other libraries' copies.
        set_access(false)?;
        let message = format!("the link from {self} to {peer} corrupts data, so it is not used");
        tracing::warn!("{message}");
        Ok(PeerStatus::Failed(Error::new(
            ErrorKind::Unsupported,
            message,
        )))
    }

    /// Whether a pattern arrives intact when this device copies it from `src` to `dst`.
    ///
    /// # Safety
    /// Each region is its device's, [`PATTERN_BYTES`] long and used by nothing else, and this device
    /// has access to both.
    unsafe fn carries(
        &self,
        (from, src): (&Self, Region),
        (to, dst): (&Self, Region),
        salt: usize,
    ) -> Result<bool> {
        // 251 is prime, so no page of the pattern equals another.
        let pattern: Vec<u8> = (0..PATTERN_BYTES)
            .map(|at| ((at + salt) % 251) as u8)
            .collect();
        let opposite: Vec<u8> = pattern.iter().map(|byte| !byte).collect();
        let mut arrived = vec![0; PATTERN_BYTES];
        let (up, down) = (Route::Upload(Pageable), Route::Download(Pageable));
        let commands = [
            (from, Command::copy(&pattern[..], src, up)),
            (to, Command::copy(&opposite[..], dst, up)),
            (self, Command::copy(src, dst, Route::OnDevice)),
            (to, Command::copy(dst, &raw mut arrived[..], down)),
        ];
        let ran = commands.into_iter().try_for_each(|(device, command)| {
            let mut queue = lock(&device.guest_queue);
            // SAFETY: the caller's promise; and each command has finished before the next begins.
            let submitted = unsafe { queue.submit(command) };
            let fence = queue.fence();
            drop(queue);
            let submitted = submitted.map_err(|error| device.failed("peer check", error));
            submitted.and(device.wait_for(fence))
        });
        if let Err(error) = ran {
            leak_if_lost(&error, (pattern, opposite, arrived));
            return Err(error);
        }
        Ok(arrived == pattern)
    }
}
