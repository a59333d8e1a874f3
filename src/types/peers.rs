//! What is known of the links between a platform's devices, which are named by their ordinals.
//!
//! A link has a direction: access *from* one device *to* another's memory.

use std::collections::BTreeMap;

use super::error::Error;

/// Which devices could be given access to which others' memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerAccessMap(pub(crate) BTreeMap<(usize, usize), bool>);

impl PeerAccessMap {
    /// Whether `from` could access `to`. A device can access itself, and none that does not exist.
    #[doc(alias = "CanEnablePeerAccessTo")]
    pub fn can_access(&self, from: usize, to: usize) -> bool {
        self.0.get(&(from, to)) == Some(&true)
    }

    /// Every ordered pair, a device with itself included, as `(from, to, can_access)`.
    pub fn iter(&self) -> impl Iterator<Item = (usize, usize, bool)> {
        self.0.iter().map(|(&(from, to), &can)| (from, to, can))
    }
}

/// The outcome of enabling one link. Copies work whatever the outcome; only their route differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerStatus {
    /// It is enabled, and has carried a test pattern.
    Enabled,
    /// The hardware has no such link.
    Unsupported,
    /// It could not be enabled, or it corrupted the pattern, as the error says.
    Failed(Error),
}

impl PeerStatus {
    /// Whether it is [`Enabled`](Self::Enabled).
    pub fn is_enabled(&self) -> bool {
        matches!(self, Self::Enabled)
    }
}

/// The outcome of enabling peer access, for each ordered pair of different devices.
#[derive(Clone, Debug)]
pub struct PeerReport(pub(crate) BTreeMap<(usize, usize), PeerStatus>);

impl PeerReport {
    /// Returns the status of the link from one device to another, or `None` if the ordinals are
    /// equal or either does not exist.
    pub fn status(&self, from: usize, to: usize) -> Option<&PeerStatus> {
        self.0.get(&(from, to))
    }

    /// Every link, as `(from, to, status)`.
    pub fn iter(&self) -> impl Iterator<Item = (usize, usize, &PeerStatus)> {
        self.0
            .iter()
            .map(|(&(from, to), status)| (from, to, status))
    }
}
