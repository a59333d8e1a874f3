//! The plain values with which a test describes a Mock.

/// The link from one Mock device to another's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MockLink {
    /// Peer access can be enabled, and works.
    #[default]
    Working,
    /// There is no peer access; copies go through the host.
    Absent,
    /// Peer access can be enabled, but writes over it are dropped with no error.
    Corrupting,
}

/// A kind of step that a Mock can be told to [fail](crate::Mock::fail_nth).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MockStep {
    /// An allocation of one byte or more, pinned ones too. It fails with
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    Allocation,
    /// A launch or a replay. It fails its stream with
    /// [`Unavailable`](crate::ErrorKind::Unavailable).
    Launch,
    /// An upload, a download or a copy, that of [`alloc_from`](crate::Device::alloc_from) included.
    /// It fails its stream with [`Unavailable`](crate::ErrorKind::Unavailable).
    Copy,
    /// The load of a module. It fails with [`Compile`](crate::ErrorKind::Compile).
    Load,
    /// Asking whether there is a link, or enabling or disabling one. It fails with
    /// [`Unavailable`](crate::ErrorKind::Unavailable).
    Peer,
    /// One rank's part in a collective. It fails its stream with
    /// [`Unavailable`](crate::ErrorKind::Unavailable), and the other ranks with
    /// [`RankFailed`](crate::ErrorKind::RankFailed).
    Collective,
}
