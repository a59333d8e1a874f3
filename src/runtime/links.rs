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
    /// Whether the device has been given work that writes to the peer's memory.
    pub(crate) is_written: bool,
    /// Whether the two are lost together.
    pub(crate) shares_failure: bool,
    /// Whether a copy between the two has gone through the host.
    pub(crate) has_detoured: bool,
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
                is_written: false,
                shares_failure: false,
                has_detoured: false,
                verdict: Arc::default(),
            });
            links.len() - 1
        });
        action(&mut links[index])
    }

    /// The peers whose links are `chosen`.
    pub(crate) fn peers(&self, chosen: impl Fn(&Link<Device>) -> bool) -> Vec<Arc<Device>> {
        let links = lock(&self.0);
        let chosen = links.iter().filter(|link| chosen(link));
        chosen.filter_map(|link| link.peer.upgrade()).collect()
    }

    /// Whether there is a link to `peer` that is `such`.
    pub(crate) fn is(&self, peer: &Device, such: impl Fn(&Link<Device>) -> bool) -> bool {
        let is_it = |link: &Link<Device>| std::ptr::eq(link.peer.as_ptr(), peer) && such(link);
        lock(&self.0).iter().any(is_it)
    }
}
