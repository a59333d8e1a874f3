//! The devices whose memory a device has used or has asked for, and its access to each.

use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Mutex as AsyncMutex;

use crate::threads::lock;
use crate::types::peers::PeerStatus;

pub(crate) struct Links<Device>(Mutex<Vec<Link<Device>>>);

pub(crate) struct Link<Device> {
    /// Being weak, it also keeps the address from being given to another device.
    peer: Weak<Device>,
    pub(crate) is_enabled: bool,
    /// The lasting answer, once there is one. It is locked for the whole of an attempt.
    pub(crate) verdict: Arc<AsyncMutex<Option<PeerStatus>>>,
}

impl<Device> Links<Device> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Gives `action` the link to `peer`, which is new and not enabled if there was none.
    pub(crate) fn with<T>(
        &self,
        peer: &Arc<Device>,
        action: impl FnOnce(&mut Link<Device>) -> T,
    ) -> T {
        let mut links = lock(&self.0);
        links.retain(|link| link.peer.strong_count() > 0);
        let is_it = |link: &Link<Device>| link.peer.as_ptr() == Arc::as_ptr(peer);
        let index = links.iter().position(is_it).unwrap_or_else(|| {
            links.push(Link {
                peer: Arc::downgrade(peer),
                is_enabled: false,
                verdict: Arc::default(),
            });
            links.len() - 1
        });
        action(&mut links[index])
    }

    pub(crate) fn peers(&self) -> Vec<Arc<Device>> {
        Vec::from_iter(lock(&self.0).iter().filter_map(|link| link.peer.upgrade()))
    }

    pub(crate) fn is_enabled(&self, peer: &Device) -> bool {
        let is_it = |link: &Link<Device>| link.is_enabled && std::ptr::eq(link.peer.as_ptr(), peer);
        lock(&self.0).iter().any(is_it)
    }
}
